"""An application that prints wherever it can, and says when its service closes."""

import os
import subprocess
import sys
from collections.abc import AsyncIterator

from onhand import Capability, Context, ContextBuilder, Toolset, provides, tool

print("noise at import", flush=True)


class Engine(Capability, name="engine"):
    pass


@provides(Engine)
async def engine() -> AsyncIterator[Engine]:
    os.write(1, b"noise at build\n")
    yield Engine()
    print("engine closed")


def shout() -> str:
    print("noise from a tool")
    subprocess.run("echo noise from a child; cat", shell=True, check=True)
    return f"read {sys.stdin.read()!r}"


def whoami(ctx: Context) -> str:
    return f"{ctx.tenant} {ctx.thread_id}"


@tool(permission="books:audit")
def audit() -> str:
    return "audited"


builder = ContextBuilder().provide(engine).require(Engine)
tools = Toolset([shout, whoami, audit])
