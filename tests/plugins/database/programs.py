"""What the tests run in other processes."""

import itertools
import json
import os
import sys
import tempfile
from pathlib import Path

import anyio

from onhand import ContextBuilder, OnhandError
from onhand.capabilities import KeyValue, Schema, Thread
from tests.plugins.database.common import ITEMS, add, names, opened


async def increment(settings, times):
    async with ContextBuilder(settings, only=["database", "kv"]).build() as runtime:
        kv = await runtime.require(KeyValue)
        return await _from_five_tasks(times, lambda _: kv.increment("counters", "hits"))


async def push(settings, times, label):
    async with ContextBuilder(settings).build() as runtime, runtime.context(thread_id="t") as ctx:
        thread = await ctx.require(Thread)
        await _from_five_tasks(times, lambda n: thread.state.push("log", f"{label} {n}"))


async def migrate(settings):
    """Whether it was this process that ran the migration."""
    runs = []

    def migration(db):
        runs.append(add("seed")(db))

    async with opened(settings, ITEMS, Schema("seeds", [migration])):
        return bool(runs)


async def write_until_killed(settings, label):
    """Prints the name of each write that is acknowledged. A write adds two rows."""
    numbers = itertools.count()

    async def keep_writing(database):
        while True:
            name = f"{label} {next(numbers)}"
            await database.write(lambda db, name=name: (add(name)(db), add(name)(db)))
            print(name, flush=True)

    async with opened(settings, ITEMS) as database, anyio.create_task_group() as tasks:
        for _ in range(8):
            tasks.start_soon(keep_writing, database)


async def write_as_ordinary_user(settings, user):
    with tempfile.TemporaryDirectory() as folder:
        await _try_to_write({"data_dir": folder})  # imports all it needs while it still may
    if user:
        os.setgroups([])
        os.setgid(user["group"])
        os.setuid(user["user"])
    assert os.geteuid() != 0
    return await _try_to_write(settings)


async def fill_the_disk(settings):
    """Runs with a data folder on a disk of a few megabytes."""
    ballast = Path(settings["data_dir"]) / "ballast"
    outcomes = {}

    async def write(database, label, size):
        try:
            await database.write(add(label.ljust(size)))
            outcomes[label] = "ok"
        except OnhandError as error:
            outcomes[label] = f"{type(error).__name__}: {error}"

    def fill():
        with ballast.open("wb", buffering=0) as file:
            file.write(bytes(20_000_000))  # the disk takes what it can

    fill()
    outcomes["first start"] = await _try_to_write(settings)
    ballast.unlink()
    async with opened(settings, ITEMS) as database:
        await write(database, "before", 0)
        fill()
        await write(database, "when full", 100_000)
        outcomes["read when full"] = await names(database)
        ballast.unlink()
        async with anyio.create_task_group() as tasks:
            for label, size in (("after", 0), ("huge", 20_000_000), ("beside", 0)):
                tasks.start_soon(write, database, label, size)
    async with opened(settings) as database:
        outcomes["stored"] = await names(database)
        outcomes["integrity"] = await database.read(lambda db: db.value("PRAGMA integrity_check"))
    return outcomes


async def _try_to_write(settings):
    try:
        async with opened(settings, ITEMS) as database:
            await database.write(add("new"))
    except OnhandError as error:
        return str(error)
    return "ok"


async def _from_five_tasks(times, operation):
    numbers, results = iter(range(times)), []

    async def work():
        for n in numbers:
            results.append(await operation(n))

    async with anyio.create_task_group() as tasks:
        for _ in range(5):
            tasks.start_soon(work)
    return results


if __name__ == "__main__":
    print("ready", flush=True)
    sys.stdin.read()
    print(json.dumps(anyio.run(globals()[sys.argv[1]], *json.loads(sys.argv[2]))))
