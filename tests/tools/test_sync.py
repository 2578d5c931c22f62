import contextvars
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from onhand import Context, ContextCancelled, Toolset, UsageError, provides, tool
from onhand.capabilities import KeyValue
from tests.support.fakes import Cache, builder, gather
from tests.support.waiting import until

pytestmark = pytest.mark.anyio

variable = contextvars.ContextVar("variable")


@tool
def where():
    return threading.current_thread().name, variable.get(None)


@tool
def count(ctx: Context) -> int:
    kv = ctx.run_async(ctx.require, KeyValue)
    return ctx.run_async(kv.increment, "ns", "n", by=1)


async def test_two_sync_tools_meet_at_a_barrier():
    meet, ctx = tool(threading.Barrier(2, timeout=30).wait), Context()
    results = await gather(meet.execute(context=ctx), meet.execute(context=ctx))
    assert sorted(result.output for result in results) == [0, 1]


async def test_sync_tool_sees_the_callers_variables():
    token = variable.set("mine")
    assert (await where.execute(context=Context())).output == ("onhand-tool", "mine")
    variable.reset(token)


async def test_more_sync_tools_than_threads_can_all_use_storage(onhand_context):
    results = await gather(*(count.execute(context=onhand_context) for _ in range(100)))
    assert sorted(result.output for result in results) == list(range(1, 101))


async def test_pool_is_bounded_also_by_abandoned_threads():
    release, started = threading.Event(), []

    @tool(timeout=0.2)
    def stuck(ctx: Context):
        started.append(1)
        release.wait(30)
        try:
            ctx.run_async(anyio.sleep, 0)
        except ContextCancelled:
            started.pop()

    async with builder(max_threads=2).build() as runtime, runtime.context() as ctx:
        results = await gather(*(stuck.execute(context=ctx) for _ in range(5)))
        assert [result.error.kind for result in results] == ["timeout"] * 5
        await until(lambda: len(started) == 2)
        release.set()
        await until(lambda: not started)


async def test_sync_tool_may_call_another_when_the_pool_is_full():
    @tool
    def outer(ctx: Context):
        return ctx.run_async(where.execute, context=ctx).ok

    async with builder(max_threads=1).build() as runtime, runtime.context() as ctx:
        assert (await outer.execute(context=ctx)).output is True


async def test_blocking_methods_refuse_the_event_loop():
    async with builder().build() as runtime, runtime.context() as ctx:
        for blocking in (
            lambda: where.execute_sync(context=ctx),
            lambda: ctx.run_async(anyio.sleep, 0),
        ):
            with pytest.raises(UsageError, match="await the async form"):
                blocking()
        with pytest.raises(UsageError, match="write `async with`"), runtime.context():
            pass


def test_sync_program_runs_a_sync_tool_on_its_own_thread():
    def program():
        variable.set("mine")
        with builder().build_sync() as runtime, runtime.context() as ctx, ctx.child() as child:
            return [where.execute_sync(context=c).output for c in (ctx, child, Context())]

    assert (
        contextvars.copy_context().run(program) == [(threading.current_thread().name, "mine")] * 3
    )


def test_many_request_threads_share_one_runtime(onhand_builder):
    tools, done = Toolset([count]), []

    def request(n):
        with runtime.context(tenant=f"t{n % 2}") as ctx:
            ctx.wait_until(lambda: done.append(n))
            assert tools.call_sync(ctx, "nothing").error.kind == "unknown_tool"
            return tools.call_sync(ctx, "count").output

    with onhand_builder.build_sync() as runtime, ThreadPoolExecutor(16) as threads:
        counts = list(threads.map(request, range(200)))
    assert sorted(counts) == sorted([*range(1, 101)] * 2)
    assert len(done) == 200


def test_sync_contexts_exception_reaches_its_providers():
    seen = []

    @provides(Cache, scope="context")
    async def transaction():
        try:
            yield Cache()
        except KeyError:
            seen.append("rolled back")

    with pytest.raises(KeyError), builder(transaction).build_sync() as runtime:  # noqa: PT012
        with runtime.context() as ctx:
            ctx.run_async(ctx.get, Cache)
            raise KeyError
    assert seen == ["rolled back"]


def test_abandoned_thread_does_not_delay_exit():
    program = """
import anyio, time, onhand
stuck = onhand.tool(name="stuck", timeout=0.05)(lambda: time.sleep(600))
print(anyio.run(lambda: stuck.execute(context=onhand.Context())).error.kind)
"""
    assert subprocess.check_output([sys.executable, "-c", program], timeout=120) == b"timeout\n"


async def test_background_work_of_a_sync_tool_stays_in_the_pool():
    threads = set()

    @tool
    def spawn(ctx: Context):
        for _ in range(20):
            ctx.wait_until(lambda: threads.add(threading.current_thread()))

    async with builder(max_threads=2).build() as runtime, runtime.context() as ctx:
        await spawn.execute(context=ctx)
    assert 1 <= len(threads) <= 2
