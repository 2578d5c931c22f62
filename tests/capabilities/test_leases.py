import anyio
import pytest
from trio.testing import MockClock

from onhand import StorageError
from onhand.capabilities._leases import keep_renewing

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "trio", {"clock": MockClock(autojump_threshold=0)}


async def longest_gap(*answers):
    """The longest lease that these answers need, where a number is the time that one takes."""
    waiting, last_asked, gaps = list(answers), anyio.current_time(), []

    async def renew():
        nonlocal last_asked
        asked, answer = anyio.current_time(), waiting.pop(0)
        if isinstance(answer, Exception):
            raise answer
        await anyio.sleep(answer)
        gaps.append(anyio.current_time() - last_asked)
        last_asked = asked
        return bool(waiting)

    await keep_renewing(renew, 30, last_asked)
    return max(gaps)


async def test_slow_answers_keep_a_lease():
    assert await longest_gap(14, 14, 14, 14) < 30


async def test_a_try_that_hangs_leaves_time_for_another():
    assert await longest_gap(0, 1000, 1) < 30


async def test_an_outage_is_outlasted_and_reported_once(caplog):
    assert await longest_gap(*[StorageError("away")] * 10, 0) < 30
    assert ["away" in record.getMessage() for record in caplog.records] == [True]
