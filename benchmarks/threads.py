"""Conversation history beside openai-agents' `SQLiteSession`. Both sync every commit to disk."""

import os
import sqlite3
from contextlib import closing

from benchmarks.harness import Figure, duration, race, repeat, speedup
from onhand import Auth, ContextBuilder, Org, User
from onhand.capabilities import Database, Thread

os.environ["OPENAI_AGENTS_DISABLE_TRACING"] = "1"

from agents import SQLiteSession

PEER = "SQLiteSession"
APPENDS = 640
READS = 640
HISTORY = 1000
CALLER = Auth(User("user-0123456789"), Org("org-0123456789"))


def message(n):
    """About 200 bytes of JSON."""
    return {"role": "user", "content": f"{n:08} {'word ' * 32}"}


async def measure(folder):
    async with ContextBuilder({"data_dir": folder}).build() as runtime:
        for tasks, target in (64, 4), (1, None):
            yield await appends(runtime, folder, tasks, target)
        for tasks in 1, 64:
            yield await reads(runtime, folder, tasks)
        yield await growth(runtime)
        await check_durability(runtime, folder)


def conversation(runtime, name):
    return runtime.context(thread_id=f"thrd_{name:_>32}", auth=CALLER)


async def appends(runtime, folder, tasks, target):
    with closing(SQLiteSession(f"append-{tasks}", folder / "peer.db")) as session:
        async with conversation(runtime, f"append-{tasks}") as ctx:
            state = (await ctx.require(Thread)).state
            ours = repeat(lambda n: state.push("messages", message(n)), APPENDS, tasks)
            theirs = repeat(lambda n: session.add_items([message(n)]), APPENDS, tasks)
            times = await race({"onhand": ours, PEER: theirs}, rounds=7)
            expected = sorted(message(n)["content"] for n in range(APPENDS) for _ in range(8))
            for stored in await state.get("messages"), await session.get_items():
                assert sorted(item["content"] for item in stored) == expected
    return speedup(f"Append to a history, {tasks} at once", times, PEER, APPENDS, target)


async def reads(runtime, folder, tasks):
    history = [message(n) for n in range(HISTORY)]
    expected = history[-20:]

    def checked(read):
        async def operation(_):
            assert await read() == expected

        return repeat(operation, READS, tasks)

    with closing(SQLiteSession(f"read-{tasks}", folder / "peer.db")) as session:
        async with conversation(runtime, f"read-{tasks}") as ctx:
            state = (await ctx.require(Thread)).state
            await state.extend("messages", history)
            await session.add_items(history)
            ours = checked(lambda: state.last("messages", 20))
            theirs = checked(lambda: session.get_items(limit=20))
            times = await race({"onhand": ours, PEER: theirs}, rounds=9)
    return speedup(f"Read the last 20 of {HISTORY:,}, {tasks} at once", times, PEER, READS, 2)


async def growth(runtime):
    """A sliding window holds each list at its size, so that every round meets the same one."""
    async with conversation(runtime, "growth") as ctx:
        state = (await ctx.require(Thread)).state

        async def contender(size):
            for start in range(0, size, 10_000):
                await state.extend(str(size), map(message, range(start, min(size, start + 10_000))))

            async def push(n):
                assert await state.push(str(size), message(n), keep=size) == size

            return repeat(push, 200)

        times = await race({size: await contender(size) for size in (10, 100_000)})
    short, long = times[10] / 200, times[100_000] / 200
    detail = f"{duration(long)} against {duration(short)}"
    what = "Append at 100,000 items, against at 10"
    return Figure(what, long / short, "times the cost", detail, at_most=1.5)


async def check_durability(runtime, folder):
    """The peer leaves `synchronous` at SQLite's default, so both must show WAL and FULL."""
    pragmas = ("PRAGMA journal_mode", "PRAGMA synchronous")
    database = await runtime.require(Database)
    ours = await database.write(lambda db: [db.value(pragma) for pragma in pragmas])
    with closing(sqlite3.connect(folder / "peer.db")) as peer:
        theirs = [peer.execute(pragma).fetchone()[0] for pragma in pragmas]
    assert ours == theirs == ["wal", 2]
