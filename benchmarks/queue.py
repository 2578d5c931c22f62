"""The queue against persist-queue and pgqueuer, and what a backlog does to a receive.

Every contender syncs each commit to disk. A cycle publishes, receives and acks one batch.
"""

import asyncio
import json
import statistics
import time
from contextlib import asynccontextmanager
from datetime import timedelta
from uuid import uuid4

import asyncpg
import persistqueue
from persistqueue.serializers import json as json_serializer
from pgqueuer import AsyncpgPoolDriver, Queries
from pgqueuer.ports.repository import EntrypointExecutionParameter

from benchmarks.harness import Figure, duration, race, repeat, speedup
from onhand import ContextBuilder
from onhand.capabilities import Queue, QueueStats
from tests.support.postgres import running_postgres

TASKS = 64
CYCLES = 640
CONNECTIONS = 10
BACKLOGS = 1000, 1_000_000


def payload(n):
    return {"n": n, "text": "x" * 180}


@asynccontextmanager
async def open_queue(settings):
    async with ContextBuilder(settings, only=["database", "queue"]).build() as runtime:
        yield await runtime.require(Queue)


def contender(cycle, batch):
    """A round of cycles from all tasks, which checks that every message came back once."""

    async def one_round():
        seen = []

        async def step(n):
            seen.extend(await cycle([payload(n * batch + k) for k in range(batch)]))

        await repeat(step, CYCLES, TASKS)()
        assert sorted(value["n"] for value in seen) == list(range(CYCLES * batch))

    return one_round


def onhand_cycle(queue):
    async def cycle(payloads):
        await queue.publish_many("jobs", payloads)
        received = []
        while missing := len(payloads) - len(received):
            received += await queue.receive_many("jobs", missing)
        assert not await queue.ack_many(received)
        return [message.payload for message in received]

    return cycle


def persist_queue_cycle(peer):
    def cycle(payloads):
        peer.put(*payloads)
        item = peer.get(raw=True)
        assert peer.ack(item)
        return [item["data"]]

    return lambda payloads: asyncio.to_thread(cycle, payloads)  # one hop for all three steps


def pgqueuer_cycle(queries):
    entrypoints, manager = {"jobs": EntrypointExecutionParameter(concurrency_limit=0)}, uuid4()

    async def cycle(payloads):
        count = len(payloads)
        encoded = [json.dumps(value).encode() for value in payloads]
        await queries.enqueue(["jobs"] * count, encoded, [0] * count)
        jobs = []
        while missing := count - len(jobs):
            jobs += await queries.dequeue(missing, entrypoints, manager, None, timedelta(minutes=1))
        await queries.log_jobs([(job, "successful", None) for job in jobs])
        return [json.loads(job.payload) for job in jobs]

    return cycle


async def against_persist_queue(folder):
    peer = persistqueue.SQLiteAckQueue(
        str(folder / "peer"), multithreading=True, serializer=json_serializer
    )
    assert peer._putter.execute("PRAGMA synchronous").fetchone() == (2,)  # FULL, as onhand's
    theirs = contender(persist_queue_cycle(peer), 1)

    async def theirs_from_empty():
        await theirs()
        peer.clear_acked_data(max_delete=CYCLES, keep_latest=0)  # or each get would scan them

    async with open_queue({"data_dir": folder}) as queue:
        ours = contender(onhand_cycle(queue), 1)
        times = await race({"onhand": ours, "persist-queue": theirs_from_empty}, rounds=9)
    peer.close()
    return speedup("SQLite: publish, receive, ack; 64 tasks", times, "persist-queue", CYCLES, 4)


async def against_pgqueuer(folder, url, batch):
    database = {"url": url, "pool_size": CONNECTIONS}
    async with (
        open_queue({"data_dir": folder, "database": database}) as queue,
        asyncpg.create_pool(url, min_size=CONNECTIONS, max_size=CONNECTIONS) as pool,
    ):
        queries = Queries(AsyncpgPoolDriver(pool))
        await queries.install()
        cycles = {"onhand": onhand_cycle(queue), "pgqueuer": pgqueuer_cycle(queries)}
        times = await race({name: contender(c, batch) for name, c in cycles.items()}, rounds=7)
        await queries.uninstall()
    what = f"PostgreSQL: publish, receive, ack in batches of {batch}; 64 tasks"
    return speedup(what, times, "pgqueuer", CYCLES * batch, 1)


async def with_backlog(engine, settings):
    """Times receives alone, in interleaved rounds that keep both backlogs at their size."""
    async with (
        open_queue({**settings, "project": "short"}) as short,
        open_queue({**settings, "project": "long"}) as long,
    ):
        samples = {short: [], long: []}
        for queue, backlog in zip(samples, BACKLOGS, strict=True):
            for n in range(backlog // 1000):
                await queue.publish_many("jobs", [payload(n)] * 1000, priority=n % 3)
        for _ in range(15):
            for queue, times in samples.items():
                start = time.perf_counter()
                received = [await queue.receive("jobs") for _ in range(50)]
                times.append((time.perf_counter() - start) / 50)
                assert not await queue.ack_many(received)
                await queue.publish_many("jobs", [payload(0)] * 50)
        for queue, backlog in zip(samples, BACKLOGS, strict=True):
            assert await queue.stats("jobs") == QueueStats(ready=backlog)
    few, many = map(statistics.median, samples.values())
    what = f"{engine}: a receive with {BACKLOGS[1]:,} waiting, against {BACKLOGS[0]:,}"
    detail = f"{duration(many)} against {duration(few)}"
    return Figure(what, many / few, "times the cost", detail, at_most=2)


async def measure(folder):
    yield await against_persist_queue(folder)
    yield await with_backlog("SQLite", {"data_dir": folder})
    with running_postgres() as server:
        for batch in (1, 10):
            yield await against_pgqueuer(folder, server.url, batch)
        yield await with_backlog(
            "PostgreSQL", {"data_dir": folder, "database": {"url": server.url}}
        )
