"""The services with PostgreSQL 10 ms away: round trips, times, due schedules and idle followers."""

import asyncio
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import partial

from benchmarks.harness import Figure, duration, race
from onhand import ContextBuilder
from onhand.capabilities import QueueDestination, Schedules, Streams
from tests.support.engines import with_database
from tests.support.postgres import running_postgres
from tests.support.relay import Relay
from tests.support.waiting import until
from tests.support.workers import WorkerProcesses
from tests.trust.round_trips import LIMITS, count, operations

DELAY = 0.01
RUNS = 1000
FOLLOWERS = 1000


async def round_trips(relay, settings):
    async def timed(operation):
        return f"{duration((await race({0: operation}, rounds=9))[0])} with the database 10 ms away"

    async with ContextBuilder(settings).build() as runtime:
        singles, batches = await operations(runtime)
        for name, operation in singles.items():
            detail = await timed(operation)
            trips = await count(relay, operation)
            yield Figure(name, trips, "round trips", detail, at_most=LIMITS[name])
        for name, batch in batches.items():
            detail = await timed(partial(batch, 100))
            few, many = [await count(relay, partial(batch, size)) for size in (10, 100)]
            unit = "round trip" if many == 1 else "round trips"
            yield Figure(f"100 {name}", many, unit, detail, at_most=few)


async def due_together(server, settings, folder, workers):
    """The seconds from when the runs are due until the last one's message is stored."""
    settings = settings | {"project": f"workers_{workers}"}
    published = f"SELECT COUNT(*) FROM onhand_{settings['project']}.onhand_queue_messages"
    async with ContextBuilder(with_database(settings, url=server.url)).build() as runtime:
        schedules = await runtime.require(Schedules)
        with WorkerProcesses(settings, folder) as processes:
            processes.log.write_text("")
            processes.keep(workers)
            await until(lambda: processes.started() == workers)
            due = datetime.now(UTC) + timedelta(seconds=15)
            for n in range(RUNS):
                own = schedules.for_tenant(f"tenant {n}")
                await own.create("report", QueueDestination("q"), at=due, missed="skip")
            await asyncio.sleep((due - datetime.now(UTC)).total_seconds())
            while server.sql(published) != [(RUNS,)]:  # noqa: ASYNC110 - nothing announces it
                await asyncio.sleep(0.1)
            return (datetime.now(UTC) - due).total_seconds()


async def follow_idle_streams(settings):
    async def follow(stream_id):
        return [chunk.data async for chunk in streams.read(stream_id)]

    async with ContextBuilder(settings).build() as runtime:
        streams = await runtime.require(Streams)
        made = await asyncio.gather(*(streams.create("ns") for _ in range(FOLLOWERS)))
        following = asyncio.gather(*(follow(info.id) for info in made))
        await asyncio.sleep(10)
        began, used = time.perf_counter(), time.process_time()
        await asyncio.sleep(10)
        share = (time.process_time() - used) / (time.perf_counter() - began)
        await asyncio.gather(*(streams.close(info.id) for info in made))
        assert await following == [[]] * FOLLOWERS
    return 100 * share


def idle_share(settings):
    return asyncio.run(follow_idle_streams(settings))


async def measure(folder):
    with running_postgres() as server, Relay(server.port, DELAY) as relay:
        settings = {"data_dir": folder, "database": {"url": server.url_for(port=relay.port)}}
        async for figure in round_trips(relay, settings):
            yield figure
        one, four = [await due_together(server, settings, folder, workers) for workers in (1, 4)]
        what = f"{RUNS:,} tenants' runs that are due together"
        yield Figure(f"{what}, one worker", one, "s", "10 ms away", at_most=10)
        detail = f"{duration(four)} against {duration(one)}"
        yield Figure(f"{what}, four workers", four / one, "times as long", detail, at_most=1)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            share = process.submit(idle_share, settings).result()
        what = f"{FOLLOWERS:,} idle followers of streams"
        yield Figure(what, share, "% of a core", "10 ms away, over 10 s", at_most=10)
