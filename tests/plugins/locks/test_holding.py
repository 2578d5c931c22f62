"""What `hold` does around any backend: shown on SQLite, with its faults injected."""

import asyncio

import anyio
import pytest

from onhand import ContextBuilder, LockLost, StorageError
from onhand.capabilities import Database, Locks, LockTimeout

pytestmark = pytest.mark.anyio


@pytest.fixture
async def locks(onhand_runtime):
    return await onhand_runtime.require(Locks)


async def test_lease_renews_itself_through_a_failed_renewal(locks):
    renew, outcomes, renewed = locks.renew_lease, [], anyio.Event()

    async def fail_once(*arguments):
        outcomes.append(await renew(*arguments) if outcomes else None)
        if len(outcomes) == 1:
            raise StorageError("down")
        renewed.set()
        return outcomes[-1]

    locks.renew_lease = fail_once
    async with locks.hold("job", ttl=3):
        before = await locks.get("job")
        await renewed.wait()
        assert (await locks.get("job")).expires_at > before.expires_at
    assert outcomes[:2] == [None, True]


async def test_block_is_cancelled_when_the_store_stops_answering(locks):
    locks.renew_lease = lambda *_: anyio.sleep_forever()
    with pytest.raises(LockLost):
        async with locks.hold("job", ttl=0.2):
            await anyio.sleep_forever()


async def test_lease_that_vanished_is_reported_as_the_block_ends(locks, onhand_runtime):
    database = await onhand_runtime.require(Database)
    with pytest.raises(LockLost):
        async with locks.hold("job"):
            await database.write(lambda db: db.execute("DELETE FROM onhand_locks"))


async def test_failed_release_does_not_fail_work_that_was_protected(locks, caplog):
    async def fail(*_):
        raise StorageError("down")

    locks.release_lease = fail
    async with locks.hold("job"):
        pass
    assert "Could not release the lock 'job'" in caplog.text


async def test_error_of_a_block_keeps_the_one_that_led_to_it(locks):
    async def fail():
        async with locks.hold("job"):
            try:
                raise KeyError
            finally:
                raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError) as caught:
        await fail()
    assert isinstance(caught.value.__context__, KeyError)
    assert not caught.value.__suppress_context__


@pytest.mark.parametrize("count", [1, 2])
async def test_blocks_own_exception_group_comes_out_as_it_is(locks, count):
    group = ExceptionGroup("the block's", [KeyError(n) for n in range(count)])
    with pytest.raises(ExceptionGroup) as caught:
        async with locks.hold("job"):
            raise group
    assert caught.value is group


@pytest.mark.parametrize("wait", [0, 0.01])
async def test_wait_limit_holds_behind_a_task_of_the_same_runtime(locks, wait):
    async def contend():
        with pytest.raises(LockTimeout):
            async with locks.hold("job", wait):
                pass

    async with locks.hold("job"), anyio.create_task_group() as tasks:
        tasks.start_soon(contend)
    async with locks.hold("job", wait=0):
        assert await locks.get("job")


async def test_caller_cancelled_while_acquiring_leaves_no_lease(locks):
    acquire = locks.acquire_lease

    async def cancel_meanwhile(*arguments):
        scope.cancel()
        return await acquire(*arguments)

    locks.acquire_lease = cancel_meanwhile
    with anyio.CancelScope() as scope:
        async with locks.hold("job"):
            await anyio.sleep_forever()
    assert await locks.get("job") is None


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_asyncio_timeout_releases_the_lock(locks):
    async def overstay():
        async with asyncio.timeout(None) as limit, locks.hold("job"):
            limit.reschedule(0)
            await anyio.sleep_forever()

    with pytest.raises(TimeoutError):
        await overstay()
    assert await locks.get("job") is None


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_runtime_that_takes_a_lock_again_and_again_starves_nobody(backend_settings):
    async def be_greedy(locks, task_status):
        async with locks.hold("job"):
            task_status.started()
        while True:
            async with locks.hold("job"):
                await anyio.sleep(0.3)

    builder = ContextBuilder(backend_settings)
    async with builder.build() as greedy, builder.build() as patient:
        locks = await patient.require(Locks)
        async with anyio.create_task_group() as tasks:
            await tasks.start(be_greedy, await greedy.require(Locks))
            async with locks.hold("job", wait=30) as token:
                assert (await locks.get("job")).token == token
                tasks.cancel_scope.cancel()


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_sweep_forgets_old_locks_but_not_their_tokens(engine_settings):
    async with ContextBuilder(engine_settings).build() as runtime:
        locks, database = await runtime.require(Locks), await runtime.require(Database)
        for name in ("old", "recent", "held"):
            await locks.acquire_lease(name, "me", 600, 0)
        for name in ("old", "recent"):
            await locks.release_lease(name, "me")
        age = "UPDATE onhand_locks SET token = 7 WHERE name <> 'recent'"
        await database.write(lambda db: db.execute(age))
        await locks.sweep()
        rows = dict(await database.read(lambda db: db.all("SELECT name, token FROM onhand_locks")))
        assert (sorted(rows), rows[""]) == (["", "held", "recent"], 7)
