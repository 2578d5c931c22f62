"""A small schema, and ways to reach it from this process and from others."""

import json
import subprocess
import sys
import threading
from contextlib import ExitStack, asynccontextmanager, contextmanager
from pathlib import Path

import anyio

from onhand import ContextBuilder
from onhand.capabilities import Database, Schema
from tests.support.waiting import until

PATIENCE = 60

# Nothing is unique but the id, so that a write which was applied twice would show.
ITEMS = Schema(
    "items",
    tables=["items"],
    migrations=[["CREATE TABLE items (id {serial}, name {text} NOT NULL, n {integer})"]],
)


def add(name, n=None):
    return lambda db: db.execute("INSERT INTO items (name, n) VALUES (?, ?)", name, n)


async def names(database):
    rows = await database.read(lambda db: db.all("SELECT name FROM items ORDER BY id"))
    return [name for (name,) in rows]


@asynccontextmanager
async def opened(settings, *schemas):
    """The database of a runtime of its own."""
    async with ContextBuilder(settings, only=["database"]).build() as runtime:
        database = await runtime.require(Database)
        for schema in schemas:
            await database.migrate(schema)
        yield database


class Gate:
    """Holds a database function at `wait()` until the test opens it."""

    def __init__(self):
        self._reached = threading.Event()
        self._open = threading.Event()

    def wait(self, *_):
        self._reached.set()
        assert self._open.wait(PATIENCE)

    async def reached(self):
        await until(self._reached.is_set)

    def open(self):
        self._open.set()


async def all_waiting(database, *operations):
    """The result or the error's type of each, when on SQLite they all wait behind one write."""
    gate, outcomes = Gate(), {}

    async def run(index):
        try:
            outcomes[index] = await operations[index]()
        except Exception as error:
            outcomes[index] = type(error)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(database.write, gate.wait)
        await gate.reached()
        for index in range(len(operations)):
            tasks.start_soon(run, index)
            await anyio.wait_all_tasks_blocked()  # so that they wait in this order
        gate.open()
    return [outcomes[index] for index in range(len(operations))]


def program_command(name, settings, *arguments):
    """The command that runs a function of programs.py."""
    module = "tests.plugins.database.programs"
    return [sys.executable, "-m", module, name, json.dumps([settings, *arguments])]


@contextmanager
def processes(*commands):
    """Processes that have all said that they are ready, and been told to go at once."""
    with ExitStack() as stack:
        started = []
        for command in commands:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            process = subprocess.Popen(command, cwd=Path(__file__).parents[3], **pipes)
            started.append(stack.enter_context(process))
            stack.callback(process.kill)
        for process in started:
            assert process.stdout.readline() == "ready\n"
        for process in started:
            process.stdin.close()
        yield started


def run_together(*commands):
    """What each process gave, as JSON."""
    with processes(*commands) as started:
        outputs = [process.stdout.read() for process in started]
        assert [process.wait() for process in started] == [0] * len(started)
    return [json.loads(output) for output in outputs]
