import pytest

from examples import long_job
from onhand.capabilities import Queue, Streams
from onhand.worker import run_worker

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def test_client_follows_the_job_that_a_tool_queued(capsys):
    await long_job.main()
    first, *progress = capsys.readouterr().out.splitlines()
    assert first.startswith("The tool answered at once: stream_")
    assert (len(progress), progress[-1]) == (4, "9,592 primes below 100,000")


async def test_second_attempt_goes_on_where_the_first_failed(
    onhand_context, onhand_runtime, monkeypatch
):
    primes_between, starts = long_job.primes_between, []

    def fail_once(start, end):
        starts.append(start)
        if len(starts) == 2:
            raise OSError
        return primes_between(start, end)

    monkeypatch.setattr(long_job, "primes_between", fail_once)
    await (await onhand_context.require(Queue)).create_queue("prime-counts", backoff=0)
    result = await long_job.count_primes.execute({"below": 30_000}, context=onhand_context)
    streams = await onhand_context.require(Streams)
    async with run_worker(onhand_runtime, [long_job.search]):
        counts = [chunk.data["primes"] async for chunk in streams.read(result.output)]
    assert (starts, counts) == ([0, 25_000, 25_000], [2762, 3245])
