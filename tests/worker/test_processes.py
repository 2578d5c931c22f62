import itertools
import random
import signal

import anyio
import pytest

from onhand.capabilities import Queue, QueueDraft, QueueStats
from tests.support.cli import onhand
from tests.support.waiting import until
from tests.support.workers import WorkerProcesses

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


def handled(folder):
    path = folder / "handled"
    return path.read_text().splitlines() if path.exists() else []


class TestKilled:
    @pytest.fixture
    def onhand_settings(self, engine_settings):
        return engine_settings

    @pytest.mark.load
    async def test_every_message_is_handled_in_order_and_poison_ends_dead(
        self, onhand_runtime, onhand_settings, tmp_path, size
    ):
        count, kills = size((400, 2), (10_000, 30))
        queue = await onhand_runtime.require(Queue)
        await queue.create_queue("jobs", visibility=size(1, 2), max_attempts=50, backoff=0)
        keys = [*(f"p{n}" for n in range(19)), None]
        for start in range(0, count, 200):
            batch = [QueueDraft(n, partition_key=keys[n % 20]) for n in range(start, start + 200)]
            await queue.publish_many("jobs", batch)
        # Another tenant's, since a few attempts suit them and not what random kills may hit.
        poisoned = queue.for_tenant("poisoned")
        await poisoned.create_queue("jobs", visibility=1, max_attempts=size(2, 5), backoff=0)
        await poisoned.publish_many("jobs", ["fails", "kills"], partition_key="p")
        chance, killed = random.Random(7), 0

        async def finished():
            nonlocal killed
            workers.keep(3)
            if len(handled(tmp_path)) > (killed + 1) * count / (kills + 2) and killed < kills:
                chance.choice(workers.running).kill()
                killed += 1
            await anyio.sleep(0.05)
            stats = await queue.stats("jobs"), await poisoned.stats("jobs")
            return stats == (QueueStats(), QueueStats(dead=2)) and killed == kills

        with WorkerProcesses(onhand_settings, tmp_path, "tests.worker.jobs:job") as workers:
            await until(finished, patience=size(240, 1500))
        lines = [line.split() for line in handled(tmp_path)]
        assert {int(n) for _, n in lines} == set(range(count))
        for first, key in enumerate(keys[:-1]):
            in_order = (int(n) for found, n in lines if found == key)
            assert [n for n, _ in itertools.groupby(in_order)] == list(range(first, count, 20))
        fails, kills_worker = await poisoned.list_dead_letters("jobs")
        assert (fails.payload, fails.attempts) == ("fails", size(2, 5))
        assert (kills_worker.payload, kills_worker.lapses) == ("kills", size(2, 5))


async def test_message_that_kills_takes_no_bystander_to_the_dead_letters(
    onhand_runtime, onhand_settings, tmp_path
):
    queue = await onhand_runtime.require(Queue)
    await queue.create_queue("jobs", visibility=1, max_attempts=2)
    await queue.publish_many("jobs", [1, "kills", 2])

    async def finished():
        workers.keep(1)
        stats = await queue.stats("jobs")
        return not (stats.ready or stats.leased or stats.delayed)

    with WorkerProcesses(onhand_settings, tmp_path, "tests.worker.jobs:job") as workers:
        await until(finished)
    assert [entry.payload for entry in await queue.list_dead_letters("jobs")] == ["kills"]
    assert set(handled(tmp_path)) == {"None 1", "None 2"}


async def test_a_signal_finishes_what_it_can_and_a_second_returns_the_rest(
    onhand_runtime, onhand_settings, tmp_path
):
    queue = await onhand_runtime.require(Queue)
    await queue.publish_many("slow", ["soon", "never", "waiting"])
    arguments = "tests.worker.jobs", "--concurrency=2", "--grace=600"
    with WorkerProcesses(onhand_settings, tmp_path, *arguments) as workers:
        worker = workers.start()
        await until(lambda: len(handled(tmp_path)) == 2)
        worker.send_signal(signal.SIGTERM)
        await until(lambda: "Stopping" in workers.log.read_text())
        (tmp_path / "soon").touch()
        await until(lambda: "ended soon" in handled(tmp_path))
        worker.send_signal(signal.SIGINT)
        assert worker.wait(120) == 0
    left = await queue.list_messages("slow")
    assert [(m.payload, m.state, m.attempts) for m in left] == [
        ("never", "ready", 0),
        ("waiting", "ready", 0),
    ]
    assert "Traceback" not in workers.log.read_text()


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["no.such.module"], "can't load no.such.module"),
        (["json"], "json holds no consumer"),
        (["--concurrency=0"], "concurrency must be"),
    ],
)
def test_worker_that_cannot_start_says_why(arguments, complaint, onhand_settings):
    done = onhand("worker", *arguments, settings=onhand_settings)
    assert (done.returncode, complaint in done.stderr) == (1, True)
