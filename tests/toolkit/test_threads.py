import threading

import anyio
import pytest

from onhand.toolkit import ThreadPool
from tests.support.fakes import gather
from tests.support.waiting import until

pytestmark = pytest.mark.anyio


def threads_named(name):
    return [thread for thread in threading.enumerate() if thread.name == name]


async def test_no_job_is_lost_while_threads_keep_timing_out():
    pool = ThreadPool("fleeting", 3, idle=0.001)

    async def client(n):
        for _ in range(50):
            assert await pool.run(lambda: n) == n
            await anyio.sleep(n / 4000)

    await gather(*map(client, range(8)))
    await until(lambda: not threads_named("fleeting"))


async def test_closing_ends_idle_threads():
    pool, barrier = ThreadPool("closing", 2), threading.Barrier(2, timeout=30)
    await gather(pool.run(barrier.wait), pool.run(barrier.wait))
    assert len(threads_named("closing")) == 2
    await pool.close(timeout=30)
    assert threads_named("closing") == []
