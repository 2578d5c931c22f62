import json
from contextlib import ExitStack

import anyio
import pytest

from onhand import ContextBuilder
from onhand.capabilities import StreamAborted, Streams
from tests.support.actors import actor, start_together, wait_for_start

pytestmark = [pytest.mark.anyio, pytest.mark.load]


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
async def streams(backend_settings):
    async with ContextBuilder(backend_settings).build() as runtime:
        yield await runtime.require(Streams)


async def append_numbers(runtime, id, name, count):
    streams = await runtime.require(Streams)
    ends = {}

    async def work(task):
        for n in range(count):
            ends[await streams.append(id, [name, task, n])] = [name, task, n]

    wait_for_start()
    async with anyio.create_task_group() as tasks:
        for task in range(2):
            tasks.start_soon(work, task)
    print(json.dumps(list(ends.items())))


async def write_and_linger(runtime, id):
    async with (await runtime.require(Streams)).writer(id, lease=2) as writer:
        await writer.write("before the crash")
        await anyio.sleep_forever()


async def test_follower_of_three_processes_skips_and_repeats_nothing(
    streams, backend_settings, size
):
    id, count = (await streams.create("ns")).id, size(30, 1000)
    acknowledged = []

    async def close_after(actors):
        await start_together(actors)
        for each in actors:
            acknowledged.extend(json.loads(await each.output()))
        await streams.close(id)

    with ExitStack() as stack:
        actors = [
            stack.enter_context(actor(append_numbers, backend_settings, id, name, count))
            for name in "abc"
        ]
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(close_after, actors)
            seen = [[chunk.end, chunk.data] async for chunk in streams.read(id)]
    assert len(seen) == 6 * count
    assert seen == sorted(acknowledged)


async def test_follower_learns_that_its_writer_was_killed(streams, backend_settings):
    id = (await streams.create("ns")).id
    reader = streams.read(id)
    with actor(write_and_linger, backend_settings, id):
        assert (await anext(reader)).data == "before the crash"
    with pytest.raises(StreamAborted, match="writer died"):
        await anext(reader)
