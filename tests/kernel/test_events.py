import asyncio
import json
from datetime import UTC, datetime

import anyio
import pytest

from onhand import InvalidInput, UsageError
from onhand.testing import EventRecorder
from tests.support.fakes import builder, gather

pytestmark = pytest.mark.anyio


@pytest.fixture
async def runtime():
    async with builder().build() as runtime:
        yield runtime


async def test_listener_hears_matching_events_until_removed(runtime):
    async with runtime.context() as ctx:
        heard = []
        remove = ctx.on("file.*", lambda event: heard.append(event.data))
        await ctx.emit("file.changed", 1)
        await ctx.emit("profile.changed", 2)
        remove()
        await ctx.emit("file.changed", 3)
    assert heard == [1]


async def test_childs_events_rise_to_the_parent_and_the_runtime_in_one_sequence(runtime):
    everything = EventRecorder(runtime)
    async with runtime.context() as ctx, ctx.child() as child, runtime.context() as other:
        of_parent, of_child = EventRecorder(ctx, "?"), EventRecorder(child, "?")
        await child.emit("a")
        await ctx.emit("b")
        await other.emit("c")
    assert (of_parent.types, of_child.types) == (["a", "b"], ["a"])
    assert [(e.sequence, e.type) for e in everything.events if e.session_id == ctx.session.id] == [
        *enumerate(["session.started", "a", "b", "session.completed"], 1)
    ]


async def test_event_converts_to_json_without_its_context(runtime):
    async with runtime.context() as ctx:
        events = EventRecorder(ctx)
        await ctx.emit("x", {"at": datetime(2027, 1, 1, tzinfo=UTC), "odd": object(), "n": 1e999})
    loaded = json.loads(events.events[0].to_json())
    assert list(loaded) == ["type", "data", "session_id", "call_id", "sequence", "time"]
    assert loaded["data"] == {"at": "2027-01-01T00:00:00Z", "odd": "<object>", "n": None}


async def test_failing_and_slow_listeners_harm_nobody(caplog):
    heard, go = [], anyio.Event()

    async def slow(event):
        await go.wait()
        heard.append(event.data)

    async def failing(event):
        raise KeyError

    async with builder().build() as runtime, runtime.context() as ctx:
        for listener in lambda event: 1 / 0, failing, slow:
            ctx.on("n", listener)
        for n in range(3):
            await ctx.emit("n", n)
        assert heard == []
        go.set()
    assert heard == [0, 1, 2]
    assert len(caplog.records) == 6


async def test_subscription_ends_with_the_context(runtime):
    opening = runtime.context()
    ctx = await opening.__aenter__()

    async def follow():
        async with ctx.subscribe() as events:
            return [event.type async for event in events]

    async def work():
        await ctx.emit("a")
        await anyio.sleep(0.01)
        await opening.__aexit__(None, None, None)

    assert (await gather(follow(), work()))[0] == ["a", "session.completed"]
    assert await follow() == []


async def test_slow_subscriber_loses_the_oldest_and_is_told(runtime):
    async with runtime.context() as ctx, ctx.subscribe("n", buffer=3) as events:
        for n in range(10):
            await ctx.emit("n", n)
        events.close()
        assert ([event.data async for event in events], events.missed) == ([7, 8, 9], 7)


@pytest.mark.parametrize("error", [asyncio.CancelledError, SystemExit])
async def test_sync_listener_cannot_cancel_or_end_the_emitter(runtime, caplog, error):
    def listener(event):
        raise error

    async with runtime.context() as ctx:
        ctx.on("ping", listener)
        await ctx.emit("ping")
    assert caplog.messages == ["A listener for ping failed"]


async def test_subscription_that_could_give_nothing_is_refused(runtime):
    async with runtime.context() as ctx:
        with pytest.raises(UsageError, match="async with"):
            await anext(ctx.subscribe())
        with pytest.raises(InvalidInput, match="buffer"):
            ctx.subscribe(buffer=0)
