import itertools
import json
import random
import subprocess
import sys

import pytest
from pydantic import create_model

from onhand import (
    Auth,
    ContextBuilder,
    InvalidInput,
    LimitExceeded,
    Misconfigured,
    Org,
    Toolset,
    Unavailable,
    User,
    tool,
)
from onhand.capabilities import Database, Thread, Threads
from onhand_plugins.threads.store import DatabaseThreads
from onhand_plugins.threads.tables import SCHEMA

pytestmark = pytest.mark.anyio

HOUR = 3600


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def onhand_settings(engine_settings):
    return engine_settings


@pytest.fixture
async def expiring(engine_settings):
    async with ContextBuilder(
        {**engine_settings, "threads": {"idle_ttl": HOUR}}
    ).build() as runtime:
        yield runtime


async def let_pass(runtime, seconds):
    sql = "UPDATE onhand_threads SET expires_at = expires_at - ?"
    await (await runtime.require(Database)).write(lambda db: db.execute(sql, seconds))


async def row_counts(runtime):
    return await (await runtime.require(Database)).read(
        lambda db: [db.value(f"SELECT COUNT(*) FROM {table}") for table in SCHEMA.tables]
    )


@tool
async def remember(n: int, thread: Thread) -> int:
    """Remember a number."""
    return await thread.state.push("numbers", n)


async def test_thread_exists_only_where_the_context_has_a_thread_id(onhand_runtime):
    async with onhand_runtime.context() as ctx:
        assert Toolset([remember]).available(ctx) == []
        with pytest.raises(Unavailable, match=r"no thread id.*thread_id="):
            await ctx.require(Thread)
        async with ctx.child(thread_id="chat") as child:
            assert (await remember.execute({"n": 1}, context=child)).output == 1


async def test_callers_with_one_thread_id_each_have_their_own(onhand_runtime):
    callers = [None, Auth(User("a")), Auth(User("a"), Org("x")), Auth(User("b"), Org("x"))]
    for _, (n, auth) in itertools.product(range(2), enumerate(callers)):
        async with onhand_runtime.context(thread_id="chat", auth=auth) as ctx:
            await remember.execute({"n": n}, context=ctx)
    for n, auth in enumerate(callers):
        async with onhand_runtime.context(thread_id="chat", auth=auth) as ctx:
            thread = await ctx.require(Thread)
            assert (thread.id, thread.user_id) == ("chat", auth and auth.user.id)
            assert await thread.state.get("numbers") == [n, n]


async def test_created_event_belongs_to_the_call_that_first_wrote(onhand_context, onhand_events):
    for call_id in "first", "second":
        await Toolset([remember]).call(onhand_context, "remember", {"n": 1}, call_id=call_id)
    [event] = onhand_events.matching("thread.*")
    assert (event.type, event.call_id) == ("thread.created", "first")


async def test_state_follows_a_dict_through_random_operations(onhand_context, onhand_runtime):
    state, model, choose = (await onhand_context.require(Thread)).state, {}, random.Random(0)
    for n in range(150):
        key, keep = choose.choice("ab"), choose.choice([None, None, None, 0, 2, 150])
        values = [n] * choose.choice([0, 1, 3, 120])
        match choose.choice(["extend", "extend", "pop", "set", "delete"]):
            case "extend":
                whole = model.get(key, []) + values
                model[key] = whole if keep is None else whole[max(0, len(whole) - keep) :]
                assert await state.extend(key, values, keep) == len(model[key])
            case "pop":
                assert await state.pop(key) == (model[key].pop() if model.get(key) else None)
            case "set":
                model[key] = values
                await state.set(key, values)
            case "delete":
                assert await state.delete(key) == (model.pop(key, None) is not None)
        assert await state.get(key) == model.get(key)
        assert await state.last(key, 5) == model.get(key, [])[-5:]
    assert await row_counts(onhand_runtime) == [1, len(model), sum(map(len, model.values()))]


async def test_destroy_leaves_no_rows(onhand_context, onhand_runtime):
    thread = await onhand_context.require(Thread)
    await thread.state.extend("k", range(10))
    await thread.destroy()
    assert await row_counts(onhand_runtime) == [0, 0, 0]


async def test_mistaken_arguments_are_refused_by_name(onhand_context):
    async def later(value):
        return value

    thread = await onhand_context.require(Thread)
    state = thread.state
    for operation, cause in [
        (state.extend("k", "text"), "use push"),
        (state.extend("k", create_model("Message", role=(str, "user"))()), "use push"),
        (state.extend("k", bytearray(b"text")), "use push"),
        (state.extend("k", None), "use push"),
        (state.extend("k", {"role": "user"}), "use push"),
        (state.push("k", 1, keep=-1), "keep"),
        (state.last("k", 1.5), "count"),
        (state.set("", 1), "key is empty"),
        (state.increment("k", True), "by"),
        (state.update("k", later), "plain function"),
        (thread.set_metadata(["a"]), "mapping"),
    ]:
        with pytest.raises(InvalidInput, match=cause):
            await operation
    with pytest.raises(LimitExceeded, match="1,000,000"):
        await state.extend("k", itertools.count())
    assert await thread.info() is None


async def test_idle_thread_is_absent_before_any_sweep(expiring):
    threads = await expiring.require(Threads)
    async with expiring.context(thread_id="chat") as ctx:
        thread = await ctx.require(Thread)
        await thread.state.push("k", 1)
        await thread.state.set("n", 1)
        await thread.set_metadata({"a": 1})
        info = await thread.info()
        assert (info.expires_at - info.updated_at).total_seconds() == pytest.approx(HOUR, abs=1)
    await let_pass(expiring, HOUR + 1)
    async with expiring.context(thread_id="chat") as ctx:
        thread = await ctx.require(Thread)
        state = thread.state
        assert (await state.get("n"), await state.get("k"), await state.pop("k")) == (None,) * 3
        assert (await state.last("k", 1), await state.length("k")) == ([], 0)
        assert await thread.empty()
        assert not await threads.list_threads(None)
        assert not await threads.list_all_threads()
        created = []
        ctx.on("thread.created", created.append)
        await state.push("k", 2)
        assert (await state.items(), await thread.get_metadata()) == ([("k", [2])], {})
        assert len(created) == 1


async def test_requests_reads_delay_expiry_but_an_operators_do_not(expiring):
    threads = await expiring.require(Threads)
    for thread_id in "used", "inspected":
        await threads.open(thread_id).state.push("k", 1)
    await let_pass(expiring, HOUR * 0.7)
    async with expiring.context(thread_id="used") as ctx:
        assert await (await ctx.require(Thread)).state.last("k", 1) == [1]
    assert await threads.open("inspected").state.last("k", 1) == [1]
    await let_pass(expiring, HOUR * 0.7)
    assert [info.id for info in await threads.list_threads(None)] == ["used"]


async def test_sweep_frees_the_expired_threads_of_every_tenant(onhand_runtime):
    database = await onhand_runtime.require(Database)
    await database.migrate(SCHEMA)
    threads = DatabaseThreads(database, HOUR)  # the plugin's would also sweep by itself
    for n in range(60):
        await threads.for_tenant(f"tenant {n % 3}").open(str(n)).state.extend("k", [1, 2])
    await let_pass(onhand_runtime, HOUR + 1)
    await threads.open("fresh").state.push("k", 1)
    assert await threads.sweep() == 60
    assert await row_counts(onhand_runtime) == [1, 1, 1]


async def test_idle_ttl_must_be_positive(sqlite_settings):
    with pytest.raises(Misconfigured, match=r"threads\.idle_ttl"):
        async with ContextBuilder({**sqlite_settings, "threads": {"idle_ttl": 0}}).build():
            pass


WRITER = """
import json, sys, anyio
from onhand import ContextBuilder
from onhand.capabilities import Thread

async def main(settings, name, count):
    builder = ContextBuilder(json.loads(settings), only=["database", "threads"])
    async with builder.build() as runtime, runtime.context(thread_id="test") as ctx:
        state = (await ctx.require(Thread)).state
        for n in range(int(count)):
            await state.push("log", [name, n])
            await state.increment("count")

anyio.run(main, *sys.argv[1:])
"""


@pytest.mark.load
async def test_processes_share_one_new_thread(engine_settings, onhand_context, size):
    names, count = size("ab", "abcdef"), size(30, 500)
    command = [sys.executable, "-c", WRITER, json.dumps(engine_settings)]
    writers = [subprocess.Popen([*command, name, str(count)]) for name in names]
    assert [writer.wait(600) for writer in writers] == [0] * len(names)
    state = (await onhand_context.require(Thread)).state
    log = await state.get("log")
    assert await state.get("count") == len(log) == len(names) * count
    for name in names:
        assert [n for writer, n in log if writer == name] == list(range(count))
