"""A 1 GB stream, written while a reader follows it, and the peak memory of the whole process."""

import asyncio
import multiprocessing
import random
import re
import time
import zlib
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.harness import Figure
from onhand import ContextBuilder
from onhand.capabilities import Streams

CHUNK_BYTES = 1_000_000
CHUNKS = 1000


async def pass_through(settings):
    """The seconds it takes, after checking the size and the checksum of what the reader got."""
    block = random.Random(0).randbytes(CHUNK_BYTES - 4)

    async def write():
        checksum = 0
        async with streams.writer(info.id) as writer:
            for n in range(CHUNKS):
                chunk = n.to_bytes(4) + block
                checksum = zlib.crc32(chunk, checksum)
                await writer.write(chunk)
        return CHUNKS * CHUNK_BYTES, checksum

    async def read():
        size = checksum = 0
        async for piece in streams.download(info.id):
            size, checksum = size + len(piece), zlib.crc32(piece, checksum)
        return size, checksum

    async with ContextBuilder(settings).build() as runtime:
        streams = await runtime.require(Streams)
        info = await streams.create("benchmark", kind="bytes")
        start = time.perf_counter()
        written, followed = await asyncio.gather(write(), read())
        elapsed = time.perf_counter() - start
        assert written == followed == await read()  # the last with all of it waiting
        assert await streams.delete(info.id)
    return elapsed


def run(settings):
    elapsed = asyncio.run(pass_through(settings))
    # Not getrusage, whose peak includes that of the process that started this one.
    peak = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return elapsed, int(peak[1]) * 1024 / 1e6


def figure(engine, settings):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        elapsed, peak = process.submit(run, settings).result()
    detail = f"{CHUNKS * CHUNK_BYTES / 1e6 / elapsed:.0f} MB/s in 1 MB chunks"
    return Figure(f"Peak memory for a 1 GB stream on {engine}", peak, "MB", detail, at_most=100)


async def measure(folder):
    # Imported here, so that pytest is no part of the process that is measured.
    from tests.support.postgres import running_postgres

    yield figure("SQLite", {"data_dir": folder})
    with running_postgres() as server:
        yield figure("PostgreSQL", {"data_dir": folder, "database": {"url": server.url}})
