"""Times contenders in interleaved rounds, and states each result beside its target."""

import asyncio
import gc
import importlib
import random
import statistics
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Figure:
    """`value` is a ratio or an amount, and `detail` gives the measurements behind it."""

    what: str
    value: float
    unit: str
    detail: str = ""
    at_least: float | None = None
    at_most: float | None = None

    @property
    def met(self):
        too_low = self.at_least is not None and self.value < self.at_least
        return not too_low and (self.at_most is None or self.value <= self.at_most)

    @property
    def target(self):
        if self.at_least is not None:
            return f"≥ {self.at_least:g}"
        return "none" if self.at_most is None else f"≤ {self.at_most:g}"


async def race(contenders, rounds=15):
    """Each contender's median seconds for a round. A contender does one round and checks it."""
    samples = {name: [] for name in contenders}
    order, shuffle = list(contenders), random.Random(0).shuffle
    for name in order:
        await contenders[name]()  # warms it up
    gc.collect()
    for _ in range(rounds):
        shuffle(order)
        for name in order:
            start = time.perf_counter()
            await contenders[name]()
            samples[name].append(time.perf_counter() - start)
            await asyncio.sleep(0)
    return {name: statistics.median(times) for name, times in samples.items()}


def repeat(operation, count, tasks=1):
    """A contender that awaits `operation(n)` for each n below `count`, from `tasks` tasks."""

    async def share(first):
        for n in range(first, count, tasks):
            await operation(n)

    async def run():
        await asyncio.gather(*map(share, range(tasks)))

    return run


def speedup(what, times, peer, operations, at_least=None):
    """How many times as fast `times["onhand"]` is as `times[peer]`."""
    ours, theirs = times["onhand"] / operations, times[peer] / operations
    detail = f"{duration(ours)} against {duration(theirs)}"
    return Figure(f"{what}, against {peer}", theirs / ours, "times as fast", detail, at_least)


def duration(seconds):
    for unit, scale in ("µs", 1e6), ("ms", 1e3):
        if seconds * scale < 999:
            return f"{seconds * scale:.3g} {unit}"
    return f"{seconds:.3g} s"


def measure_module(name):
    """The figures of one benchmark module, measured in a temporary folder."""

    async def collect(folder):
        return [
            figure async for figure in importlib.import_module(f"benchmarks.{name}").measure(folder)
        ]

    with tempfile.TemporaryDirectory() as folder:
        return asyncio.run(collect(Path(folder)))
