import anyio
import pytest

from tests.plugins.database.common import PATIENCE, Gate, opened
from tests.support.engines import with_database

pytestmark = pytest.mark.anyio

NEVER = 3600
CHANNEL = "any 'text' \0 ü" * 1000


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


@pytest.fixture
def onhand_settings(engine_settings):
    return with_database(engine_settings, poll_interval=NEVER)


async def is_woken(watcher, within):
    with anyio.move_on_after(within):
        await watcher.wait()
        return True
    return False


async def settle(database, watcher):
    """PostgreSQL's listener wakes everyone once, when it has connected."""
    if database.dialect == "postgresql":
        assert await is_woken(watcher, PATIENCE)


@pytest.mark.parametrize("quick", [False, True])
async def test_a_notification_before_the_wait_wakes_it_once(database, quick):
    async with database.watch(CHANNEL) as watcher:
        await settle(database, watcher)
        await database.write(lambda db: db.notify(CHANNEL), quick=quick)
        assert await is_woken(watcher, PATIENCE)
        assert not await is_woken(watcher, 0.05)


async def test_a_write_that_outlasts_its_caller_still_wakes_watchers(database):
    gate = Gate()
    async with database.watch("mine") as watcher:
        await settle(database, watcher)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(database.write, lambda db: (db.notify("mine"), gate.wait()))
            await gate.reached()
            tasks.cancel_scope.cancel()
        assert not await is_woken(watcher, 0.05)
        gate.open()
        assert await is_woken(watcher, PATIENCE)


async def test_other_channels_and_failed_writes_wake_nobody(database):
    async with database.watch("mine") as watcher:
        await settle(database, watcher)
        await database.write(lambda db: db.notify("another"))
        with pytest.raises(ZeroDivisionError):
            await database.write(lambda db: (db.notify("mine"), 1 / 0))
        assert not await is_woken(watcher, 0.05)


async def test_a_wait_ends_at_its_timeout_or_at_the_polling_interval(database, engine_settings):
    async with opened(with_database(engine_settings, poll_interval=0.01)) as polling:
        with anyio.fail_after(PATIENCE):
            async with database.watch("a") as patient, polling.watch("a") as impatient:
                for _ in range(3):
                    await patient.wait(0.01)
                    await impatient.wait(NEVER)


async def test_postgresql_wakes_another_runtime_even_from_one_that_then_ends(postgresql_settings):
    settings = with_database(postgresql_settings, poll_interval=NEVER)
    async with opened(settings) as reader, reader.watch(CHANNEL) as watcher:
        await settle(reader, watcher)
        async with opened({**settings, "project": settings["project"] + "_2"}) as stranger:
            await stranger.write(lambda db: db.notify(CHANNEL))
        assert not await is_woken(watcher, 0.05)
        async with opened(settings) as writer:
            await writer.write(lambda db: db.notify("first"))
            await writer.write(lambda db: db.notify(CHANNEL))
        assert await is_woken(watcher, PATIENCE)
