from contextlib import ExitStack
from datetime import UTC, date, datetime
from zoneinfo import ZoneInfo

import anyio
import pytest

from onhand import Conflict, ContextBuilder, InvalidInput, LimitExceeded
from onhand.capabilities import Database, TaskActor, TaskFilter, Tasks
from onhand_plugins.tasks.activity import count_by_day
from onhand_plugins.tasks.queries import select_next
from tests.support.actors import actor, start_together, wait_for_start

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def onhand_settings(engine_settings):
    return engine_settings


@pytest.fixture
async def tasks(onhand_runtime):
    return await onhand_runtime.require(Tasks)


async def create_many(tasks, count):
    async def create(share):
        for _ in share:
            await tasks.create("work")

    async with anyio.create_task_group() as group:
        for first in range(8):
            group.start_soon(create, range(first, count, 8))


async def claim_all(runtime, name):
    tasks = await runtime.require(Tasks)
    wait_for_start()
    while task := await tasks.claim(TaskActor("agent", name)):
        print(task.id)
        await anyio.sleep(0.005)  # its work, during which the others get their turns


@pytest.mark.load
async def test_eight_processes_claim_each_task_exactly_once(tasks, engine_settings, size):
    count = size(200, 1000)
    await create_many(tasks, count)
    with ExitStack() as stack:
        actors = [stack.enter_context(actor(claim_all, engine_settings, str(n))) for n in range(8)]
        await start_together(actors)
        claimed = [
            (int(line), str(n))
            for n, each in enumerate(actors)
            for line in (await each.output()).split()
        ]
    stored = await tasks.list_tasks(TaskFilter(status="in_progress"), limit=1000)
    assert sorted(claimed) == [(task.id, task.assignee.id) for task in stored]
    assert [(task.id, task.version) for task in stored] == [(n + 1, 2) for n in range(count)]
    assert len({name for _, name in claimed}) > 1


async def test_long_cycle_is_refused_in_a_short_message(tasks):
    for n in range(60):
        await tasks.create("step", depends_on=[n] if n else [])
    with pytest.raises(Conflict, match=r"cycle 1 -> 60 -> 59 -> .* -> \.\.\. -> 2 -> 1$"):
        await tasks.update(1, depends_on=[60])


async def test_batch_past_the_limit_is_refused_whole(sqlite_settings):
    async with ContextBuilder(sqlite_settings).build() as runtime:
        tasks = await runtime.require(Tasks)
        await create_many(tasks, 1001)
        with pytest.raises(LimitExceeded, match="at most 1,000 tasks"):
            await tasks.close_many(TaskFilter(status="open"))
        await tasks.close(1)
        assert len(await tasks.close_many(TaskFilter(status="open"))) == 1000


async def test_finding_the_next_task_takes_no_longer_in_a_longer_list(sqlite_settings):
    def steps(db):
        taken = []
        db.raw.set_progress_handler(lambda: taken.append(1), 1)
        try:
            assert select_next(db, "", TaskFilter(), TaskActor("agent", "bot")).id == 1
        finally:
            db.raw.set_progress_handler(None, 1)
        return len(taken)

    async with ContextBuilder(sqlite_settings).build() as runtime:
        tasks, database = await runtime.require(Tasks), await runtime.require(Database)
        await create_many(tasks, 2)
        among_few = await database.write(steps)
        await create_many(tasks, 100)
        assert await database.write(steps) <= among_few


async def test_forged_cursor_is_refused(tasks):
    for sort, cursor in [
        ("created", f'["created ASC",{2**63},1]'),
        ("created", '["created ASC","1",1]'),
        ("title", '["title ASC","\\u0000",1]'),
        ("due", '["due ASC",NaN,1]'),
        ("due", "null"),
    ]:
        with pytest.raises(InvalidInput, match="cursor"):
            await tasks.list_tasks(sort=sort, cursor=cursor)


async def test_activity_follows_a_day_of_25_hours(tasks, onhand_runtime, monkeypatch):
    def at(day, hour, minute):
        return datetime(2027, 10, day, hour, minute, tzinfo=UTC).timestamp()

    times = [at(30, 21, 59), at(30, 22, 0), at(31, 22, 59), at(31, 23, 0)]
    await create_many(tasks, len(times))

    def count(db):
        sql = "UPDATE onhand_tasks_changes SET changed_at = ? WHERE task_id = ?"
        db.execute_many(sql, [(time, n + 1) for n, time in enumerate(times)])
        with monkeypatch.context() as patch:
            patch.setattr(db, "now", lambda: times[-1])
            return count_by_day(db, "", 3, ZoneInfo("Europe/Berlin"))

    days = await (await onhand_runtime.require(Database)).write(count)
    assert [(day.day, day.created) for day in days] == [
        (date(2027, 10, 30), 1),
        (date(2027, 10, 31), 2),
        (date(2027, 11, 1), 1),
    ]
