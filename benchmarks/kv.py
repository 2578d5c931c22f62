"""kv on SQLite, with 200-byte JSON values, and how long its writes hold up the event loop."""

import asyncio
import statistics
import time

import diskcache
from key_value.aio.stores.disk import DiskStore
from langgraph.store.sqlite.aio import AsyncSqliteStore

from benchmarks.harness import Figure, race, repeat, speedup
from onhand import ContextBuilder
from onhand.capabilities import KeyValue

VALUE = {"text": "x" * 180, "n": 1}
KEYS = 640


def reading(get):
    async def read(n):
        assert await get(str(n)) == VALUE

    return repeat(read, KEYS)


async def loop_lag(work):
    """How late a timer of 1 ms is, each time, while `work` runs."""
    lags, running = [], asyncio.ensure_future(work())
    while not running.done():
        start = time.perf_counter()
        await asyncio.sleep(0.001)
        lags.append(time.perf_counter() - start - 0.001)
    await running
    return lags


async def measure(folder):
    async with (
        ContextBuilder({"data_dir": folder}).build() as runtime,
        DiskStore(directory=folder / "py-key-value") as disk,
        AsyncSqliteStore.from_conn_string(str(folder / "langgraph.db")) as langgraph,
    ):
        kv = await runtime.require(KeyValue)
        await langgraph.setup()
        assert await (await langgraph.conn.execute("PRAGMA synchronous")).fetchone() == (2,)  # FULL
        writes = {
            "onhand": lambda n: kv.set("ns", str(n), VALUE),
            "LangGraph": lambda n: langgraph.aput(("ns",), str(n), VALUE),
        }
        for tasks, count, target in (1, 128, 3), (64, KEYS * 2, 1):
            times = await race(
                {name: repeat(write, count, tasks) for name, write in writes.items()}
            )
            what = "kv set, one at a time" if tasks == 1 else f"kv set, from {tasks} tasks"
            yield speedup(what, times, "LangGraph", count, at_least=target)
        assert (await langgraph.aget(("ns",), "7")).value == VALUE

        with diskcache.Cache(folder / "diskcache") as cache:

            async def get_blocking(key):
                return cache.get(key)

            for n in range(KEYS):
                await disk.put(str(n), VALUE, collection="ns")
                cache.set(str(n), VALUE)
            reads = {
                "onhand": lambda key: kv.get("ns", key),
                "py-key-value": lambda key: disk.get(key, collection="ns"),
                "diskcache": get_blocking,
            }
            times = await race({name: reading(get) for name, get in reads.items()}, rounds=31)
        yield speedup("kv get", times, "py-key-value", KEYS, at_least=2)
        yield speedup("kv get", times, "diskcache", KEYS)

        lags = await loop_lag(repeat(writes["onhand"], 64_000, 64))
        detail = f"{len(lags):,} samples, median {statistics.median(lags) * 1000:.2g} ms"
        worst = statistics.quantiles(lags, n=100)[98] * 1000
        yield Figure(
            "Event loop lag while 64 tasks write, 99th percentile", worst, "ms", detail, at_most=5
        )
