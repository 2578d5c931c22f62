import gc
import threading

import anyio
import pytest

from onhand import Context, ContextCancelled, LimitExceeded, provides, tool
from onhand.capabilities import KeyValue
from onhand.testing import EventRecorder
from tests.support.fakes import Cache, builder
from tests.support.waiting import until

pytestmark = pytest.mark.anyio


async def test_background_write_lands_though_everything_closes(onhand_builder):
    async def job():
        await anyio.sleep(0.05)
        await (await ctx.require(KeyValue)).set("ns", "k", "landed")

    async with onhand_builder.build() as runtime, runtime.context() as ctx:
        ctx.wait_until(job())
        gc.collect()
    async with onhand_builder.build() as runtime:
        assert await (await runtime.require(KeyValue)).get("ns", "k") == "landed"


async def test_leaving_does_not_wait_and_services_stay_open_for_the_work():
    log, go = [], anyio.Event()

    @provides(Cache, scope="context")
    async def cache():
        yield Cache()
        log.append("closed")

    @tool
    async def use(cache: Cache):
        await go.wait()
        return "used"

    async def job():
        log.append((await use.execute(context=child)).text)
        async with child.child() as grandchild:
            log.append((await use.execute(context=grandchild)).text)

    async with builder(cache).build() as runtime:
        async with runtime.context() as ctx, ctx.child() as child:
            child.wait_until(job)
            await anyio.wait_all_tasks_blocked()
        assert log == []
        go.set()
        await until(lambda: "closed" in log)
    assert log == ["used", "used", "closed"]


async def test_plain_function_runs_on_a_thread_and_a_lambda_may_give_an_awaitable():
    log = []

    async def note():
        log.append("awaited")

    async with builder().build() as runtime, runtime.context() as ctx:
        ctx.wait_until(lambda: log.append(threading.current_thread().name))
        ctx.wait_until(lambda: note())
    assert sorted(log) == ["awaited", "onhand-tool"]


async def test_failure_is_an_event_without_its_message(caplog):
    async def job():
        raise KeyError("hunter2")

    async with builder().build() as runtime, runtime.context() as ctx:
        events = EventRecorder(runtime, "background.*")
        ctx.wait_until(job)
    assert events.data("background.error") == [{"error": "KeyError"}]
    assert "hunter2" in caplog.text


async def test_work_is_capped_and_cancelled_at_the_deadline(caplog):
    async with builder(max_background=2, drain_timeout=0.05).build() as runtime:
        async with runtime.context() as ctx:
            ctx.wait_until(anyio.sleep_forever)
            ctx.wait_until(anyio.sleep_forever)
            with pytest.raises(LimitExceeded, match="max_background"):
                ctx.wait_until(anyio.sleep_forever())
    assert "Cancelling 2 background jobs" in caplog.text
    assert "closed" in repr(ctx)


@pytest.mark.parametrize(
    ("child", "outcomes"),
    [
        ({}, {None: "rolled back"}),
        ({"tenant": "other"}, {None: "committed", "other": "rolled back"}),
    ],
)
async def test_work_cancelled_at_the_deadline_rolls_back_the_services_it_could_use(child, outcomes):
    seen = {}

    @provides(Cache, scope="context")
    async def transaction(ctx: Context):
        try:
            yield Cache()
            seen[ctx.tenant] = "committed"
        except ContextCancelled:
            seen[ctx.tenant] = "rolled back"

    async with builder(transaction, drain_timeout=0).build() as runtime:
        async with runtime.context() as ctx, ctx.child(**child) as inner:
            await ctx.get(Cache)
            await inner.get(Cache)
            inner.wait_until(anyio.sleep_forever)
    assert seen == outcomes
