"""What each plugin, tool, key and open context costs when there are ten times as many."""

import gc
import random
import sys
import tracemalloc
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

import psutil

from benchmarks.harness import Figure, duration, race, repeat
from onhand import Context, ContextBuilder, Inject, Toolset, provides, tool
from onhand.capabilities import KeyValue

PLUGIN = """
from onhand import Capability, Settings, hookimpl, provides, tool
class Service(Capability, name="service{n}"): ...
class Own(Settings, section="{name}"):
    size: int = 1
@provides(Service)
def provider(settings: Own) -> Service:
    return Service()
@tool(name="tool{n}")
async def use(service: Service): ...
onhand_providers = hookimpl(lambda: [provider])
onhand_tools = hookimpl(lambda: [use])
"""


def install_plugins(folder, count):
    """Each in a distribution of its own, in a folder of their own."""
    site = folder / f"site{count}"
    for n in range(count):
        name = f"scale{count}_{n}"
        info = site / f"{name}-1.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[scale]\n{name} = {name}\n")
        (site / f"{name}.py").write_text(PLUGIN.format(n=n, name=name))


@asynccontextmanager
async def plugins(folder, count):
    path, sys.path = sys.path, [str(folder / f"site{count}")]  # no other distribution is scanned
    try:
        async with ContextBuilder({"data_dir": folder}, groups=["scale"]).build() as runtime:
            assert len(runtime.tools) == count
            yield
    finally:
        sys.path = path
        for n in range(count):
            sys.modules.pop(f"scale{count}_{n}", None)


@asynccontextmanager
async def tools(runtime, count):
    async def add(a: int, b: int, ctx: Context) -> int:
        """Add two numbers."""
        return a + b

    toolset = Toolset(tool(add, name=f"add{n}") for n in range(count))
    async with runtime.context() as ctx:
        for schema in toolset.schemas(ctx, "mcp"):
            assert (await toolset.call(ctx, schema["name"], '{"a": 1, "b": 2}')).output == 3
        yield


class Connection:
    pass


@provides(Connection, scope="context")
async def connection() -> AsyncIterator[Connection]:
    yield Connection()


@tool
async def query(connection: Inject[Connection], kv: KeyValue): ...


@asynccontextmanager
async def contexts(runtime, count):
    async with AsyncExitStack() as stack:
        for n in range(count):
            ctx = await stack.enter_async_context(runtime.context(tenant=str(n)))
            assert (await query.execute(context=ctx)).ok
        yield


def growth(what, cost, per_item, show):
    (few, small), (many, large) = per_item.items()
    detail = f"{show(small)} at {few:,}, {show(large)} at {many:,}"
    return Figure(
        f"{cost} for each {what}, at ten times as many", large / small, "times", detail, at_most=1.5
    )


def size(amount):
    return f"{amount / 1000:.3g} kB"


async def scale(what, hold, few):
    async def once(count):
        async with hold(count):
            pass

    counts = few, few * 10
    times = await race({count: partial(once, count) for count in counts}, rounds=7)
    yield growth(what, "Time", {count: times[count] / count for count in counts}, duration)
    memory = {}
    for count in counts:
        gc.collect()
        tracemalloc.start()
        async with hold(count):
            gc.collect()
            memory[count] = tracemalloc.get_traced_memory()[0] / count
        tracemalloc.stop()
    yield growth(what, "Memory", memory, size)


async def keys(folder):
    value, chance, stores, memory = {"text": "x" * 190}, random.Random(0), {}, {}
    async with AsyncExitStack() as stack:
        for count in 100_000, 1_000_000:
            before = psutil.Process().memory_info().rss
            builder = ContextBuilder({"data_dir": folder / str(count)})
            kv = stores[count] = await (await stack.enter_async_context(builder.build())).require(
                KeyValue
            )
            for start in range(0, count, 1000):
                await kv.set_many("ns", {f"{n:07}": value for n in range(start, start + 1000)})
            on_disk = sum(file.stat().st_size for file in (folder / str(count)).iterdir())
            memory[count] = (psutil.Process().memory_info().rss - before + on_disk) / count

        async def get(count, _):
            assert await stores[count].get("ns", f"{chance.randrange(count):07}") == value

        async def set_value(count, _):
            await stores[count].set("ns", f"{chance.randrange(count):07}", value)

        for name, operation, times_each in ("get", get, 1000), ("set", set_value, 100):
            times = await race({n: repeat(partial(operation, n), times_each) for n in stores})
            per_item = {count: times[count] / times_each for count in stores}
            yield growth("stored key", f"Time of a {name}", per_item, duration)
    yield growth("stored key", "Memory and disk", memory, size)


async def measure(folder):
    for count in 20, 200:
        install_plugins(folder, count)
    async with ContextBuilder({"data_dir": folder}).provide(connection).build() as runtime:
        for what, hold, few in [
            ("plugin", partial(plugins, folder), 20),
            ("tool", partial(tools, runtime), 100),
            ("open context", partial(contexts, runtime), 1000),
        ]:
            async for figure in scale(what, hold, few):
                yield figure
    async for figure in keys(folder):
        yield figure
