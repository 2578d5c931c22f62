"""Runs an async function of a test module in another process, with a runtime of its own."""

import json
import subprocess
import sys
from contextlib import contextmanager

import anyio

from tests.support.docs import ROOT

PROGRAM = """
import asyncio, importlib, json, sys
from onhand import ContextBuilder

async def main(module, name, settings, arguments):
    async with ContextBuilder(settings).build() as runtime:
        await getattr(importlib.import_module(module), name)(runtime, *arguments)

asyncio.run(main(*json.loads(sys.argv[1])))
"""


class Actor(subprocess.Popen):
    async def line(self):
        """The next line that it prints."""
        line = await anyio.to_thread.run_sync(self.stdout.readline, abandon_on_cancel=True)
        return line.strip()

    async def output(self):
        """The rest of what it prints, once it has ended without an error."""
        output = await anyio.to_thread.run_sync(self.stdout.read, abandon_on_cancel=True)
        assert self.wait() == 0
        return output

    def tell(self, line):
        print(line, file=self.stdin, flush=True)


@contextmanager
def actor(function, settings, *arguments):
    """The process that awaits `function(runtime, *arguments)`. It is killed after the block."""
    task = json.dumps([function.__module__, function.__name__, settings, arguments])
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with Actor([sys.executable, "-u", "-c", PROGRAM, task], cwd=ROOT, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for_start():
    """For an actor: says that it is ready, and blocks until `start_together` answers."""
    print("ready")
    input()


async def start_together(actors):
    for each in actors:
        assert await each.line() == "ready"
    for each in actors:
        each.tell("go")
