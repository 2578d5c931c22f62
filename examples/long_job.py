"""A tool queues a long job and returns at once. A worker does it, and a client follows its stream.

    python -m examples.long_job        # all three in one process

The worker could as well be a process of its own, on any machine that has the database:

    onhand worker examples.long_job
"""

import anyio
from pydantic import BaseModel

from onhand import ContextBuilder, Toolset, tool
from onhand.capabilities import Queue, QueueMessage, Streams
from onhand.worker import consumer, run_worker


class Search(BaseModel):
    below: int
    stream_id: str


@tool
async def count_primes(below: int, queue: Queue, streams: Streams) -> str:
    """Start counting the primes below a number, and get the id of the stream of results."""
    stream = await streams.create("prime-counts", ttl=24 * 3600)
    await queue.publish("prime-counts", Search(below=below, stream_id=stream.id))
    return stream.id


@consumer("prime-counts")
async def search(job: Search, streams: Streams, message: QueueMessage) -> None:
    """A message can come twice, so an attempt goes on from what the stream already holds."""
    if (stream := await streams.get(job.stream_id)) is None or stream.state != "open":
        return
    progress = {"checked": 0, "primes": 0}
    try:
        async for chunk in streams.read(job.stream_id, follow=False):
            progress = chunk.data
        while (start := progress["checked"]) < job.below:
            end = min(start + 25_000, job.below)
            found = await anyio.to_thread.run_sync(primes_between, start, end)
            progress = {"checked": end, "primes": progress["primes"] + found}
            await streams.append(job.stream_id, progress)
    except Exception:
        if message.attempts == message.max_attempts:
            await streams.abort(job.stream_id, "the job kept failing")
        raise
    await streams.close(job.stream_id)


def primes_between(start: int, end: int) -> int:
    return sum(all(n % d for d in range(2, int(n**0.5) + 1)) for n in range(max(start, 2), end))


async def main() -> None:
    async with (
        ContextBuilder({"project": "long-job"}).build() as runtime,
        run_worker(runtime, [search]),
        runtime.context(tenant="acme") as ctx,
    ):
        result = await Toolset([count_primes]).call(ctx, "count_primes", '{"below": 100000}')
        print(f"The tool answered at once: {result.text}")
        async for chunk in (await ctx.require(Streams)).read(result.output):
            print("{primes:,} primes below {checked:,}".format(**chunk.data), flush=True)


if __name__ == "__main__":
    anyio.run(main)
