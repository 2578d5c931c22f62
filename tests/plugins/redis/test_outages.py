from collections import Counter
from contextlib import ExitStack, suppress
from functools import partial

import anyio
import pytest

from onhand import ContextBuilder, LockLost, StorageError
from onhand.capabilities import KeyValue, Locks, StreamAborted, Streams
from tests.support.actors import actor, start_together, wait_for_start
from tests.support.redis import DURABLE, PASSWORD, running_redis

pytestmark = pytest.mark.anyio

TIMEOUT = 2
PATIENCE = 30  # what a busy machine may add to it


@pytest.fixture
def relayed(redis_settings, redis_server, relay):
    # The URL asks redis-py to send a command again, which onhand must overrule.
    url = redis_server.url_for(port=relay.port) + "?retry_on_timeout=true"
    return {**redis_settings, "redis": {"url": url, "timeout": TIMEOUT}}


async def until_it_works(operation):
    with anyio.fail_after(120):
        while True:
            with suppress(StorageError):
                return await operation()
            await anyio.sleep(0.01)


async def count(runtime, rounds):
    kv = await runtime.require(KeyValue)
    wait_for_start()
    for _ in range(rounds):
        await kv.increment("ns", "integer")
        await kv.increment("ns", "float", 0.5)  # not on the server, but by compare-and-set


@pytest.mark.load
async def test_four_processes_lose_no_increment(redis_settings, size):
    rounds = size(50, 500)
    with ExitStack() as stack:
        actors = [stack.enter_context(actor(count, redis_settings, rounds)) for _ in range(4)]
        await start_together(actors)
        for each in actors:
            await each.output()
    async with ContextBuilder(redis_settings).build() as runtime:
        totals = await (await runtime.require(KeyValue)).get_many("ns", ["integer", "float"])
    assert totals == {"integer": 4 * rounds, "float": 2 * rounds}


class Load:
    """Numbered writes from several tasks, and what became of each."""

    def __init__(self, kv, streams, id):
        self.kv, self.streams, self.id = kv, streams, id
        self.sent, self.acknowledged, self.errors = 0, [], []

    async def write_for_ever(self):
        while True:
            self.sent = n = self.sent + 1
            try:
                with anyio.fail_after(2 * TIMEOUT + PATIENCE):
                    await self.kv.increment("counts", str(n))
                    await self.streams.append(self.id, n)
                self.acknowledged.append(n)
            except StorageError as error:
                self.errors.append(str(error))
                await anyio.sleep(0.01)

    async def wait_for(self, outcomes, more):
        goal = len(outcomes) + more
        with anyio.fail_after(120):
            while len(outcomes) < goal:  # noqa: ASYNC110 - a count, which no event announces
                await anyio.sleep(0.01)

    async def check(self):
        keys = [key async for key in self.kv.keys("counts")]
        assert {await self.kv.get("counts", key) for key in keys} == {1}
        chunks = Counter([chunk.data async for chunk in self.streams.read(self.id, follow=False)])
        assert set(chunks.values()) == {1}
        assert set(self.acknowledged) <= set(chunks) <= set(map(int, keys))
        assert all("the Redis server at" in text and PASSWORD not in text for text in self.errors)


async def survive(settings, interrupt, restore, outages):
    """Nothing acknowledged is lost, nothing is applied twice, and the same runtime goes on."""
    async with ContextBuilder(settings).build() as runtime:
        kv, streams = await runtime.require(KeyValue), await runtime.require(Streams)
        load = Load(kv, streams, (await streams.create("ns")).id)
        async with anyio.create_task_group() as tasks:
            for _ in range(12):  # more than there are connections
                tasks.start_soon(load.write_for_ever)
            for _ in range(outages):
                await load.wait_for(load.acknowledged, 30)
                interrupt()
                await load.wait_for(load.errors, 12)
                await anyio.to_thread.run_sync(restore)
            await load.wait_for(load.acknowledged, 30)
            tasks.cancel_scope.cancel()
        await until_it_works(load.check)
    return load.errors


@pytest.mark.load
async def test_durable_server_killed_under_load_loses_and_repeats_nothing(on, size):
    with running_redis(**DURABLE) as server:
        settings = on(server.url, timeout=TIMEOUT)
        errors = await survive(settings, server.kill, server.start, size(1, 10))
    assert any("can't be reached" in text for text in errors)


@pytest.mark.load
async def test_stalled_connection_ends_every_call_and_repeats_nothing(relayed, relay, size):
    errors = await survive(relayed, relay.stall, relay.resume, size(1, 5))
    assert any("did not answer within 2 s" in text for text in errors)


async def test_write_whose_answer_is_lost_is_reported_and_not_sent_again(relayed, relay):
    async with ContextBuilder(relayed).build() as runtime:
        kv = await runtime.require(KeyValue)
        for operation, by, total in [(b"increment", 1, 1), (b"swap", 0.5, 1.5)]:
            relay.lose_answer_to(operation)
            with pytest.raises(StorageError, match="may or may not have been applied"):
                await kv.increment("ns", "k", by)
            assert await kv.get("ns", "k") == total


async def test_holder_behind_a_stalled_connection_stops_before_another_begins(
    relayed, relay, redis_settings
):
    steps = []

    async def be_cut_off(locks, task_status):
        with suppress(LockLost):
            async with locks.hold("job", ttl=2):
                relay.stall()
                task_status.started()
                try:
                    await anyio.sleep_forever()
                finally:
                    steps.append("first stops")
        steps.append("first is told")

    async with (
        ContextBuilder(relayed).build() as first,
        ContextBuilder(redis_settings).build() as second,
        anyio.create_task_group() as tasks,
    ):
        await tasks.start(be_cut_off, await first.require(Locks))
        async with (await second.require(Locks)).hold("job", wait=60):
            steps.append("second begins")
            relay.resume()
    assert steps[0] == "first stops"
    assert len(steps) == 3


async def test_server_that_forgets_its_data_ends_leases_but_tokens_go_on_increasing(on):
    with running_redis() as server:
        async with ContextBuilder(on(server.url)).build() as runtime:
            locks, tokens = await runtime.require(Locks), []

            async def hold_through_a_restart():
                async with locks.hold("job") as token:
                    tokens.append(token)
                    server.kill()
                    server.start()

            with pytest.raises(LockLost):
                await hold_through_a_restart()
            async with locks.hold("job", wait=0) as token:
                assert token > tokens[0]


async def test_follower_is_woken_without_polling_also_after_a_cut(relayed, relay, redis_settings):
    relayed["redis"]["poll_interval"] = 1000

    async def write_later(id):
        await anyio.sleep(0.2)
        await writing.append(id, "news")

    async with (
        ContextBuilder(relayed).build() as near,
        ContextBuilder(redis_settings).build() as far,
    ):
        writing = await far.require(Streams)
        id = (await writing.create("ns")).id
        reader = (await near.require(Streams)).read(id)
        for _ in range(2):
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(write_later, id)
                assert (await until_it_works(partial(anext, reader))).data == "news"
            relay.cut()


async def test_full_server_refuses_writes_whole_and_lets_data_be_deleted(on):
    with running_redis() as server:
        async with ContextBuilder(on(server.url)).build() as runtime:
            kv = await runtime.require(KeyValue)
            await kv.set("ns", "old", 1)
            server.command("CONFIG", "SET", "maxmemory", 1)
            with pytest.raises(StorageError, match="out of memory"):
                await kv.set_many("ns", {"old": 2, "new": 2})
            assert await kv.get_many("ns", ["old", "new"]) == {"old": 1}
            assert await kv.delete_namespace("ns") == 1


async def test_full_server_still_shows_a_stream_whose_writer_died(on):
    with running_redis() as server:
        async with ContextBuilder(on(server.url)).build() as runtime:
            streams = await runtime.require(Streams)
            id = (await streams.create("ns")).id
            await streams.append(id, "kept")
            await streams.renew_writer(id, 0.001)
            server.command("CONFIG", "SET", "maxmemory", 1)
            reader = streams.read(id)
            assert (await anext(reader)).data == "kept"
            with pytest.raises(StreamAborted, match="writer died"):
                await anext(reader)
            assert [info.state for info in (await streams.list_streams()).items] == ["aborted"]
            assert await streams.delete(id)
