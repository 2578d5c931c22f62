import itertools
import signal
from contextlib import ExitStack
from pathlib import Path

import anyio
import pytest

from onhand import ContextBuilder, LockLost
from onhand.capabilities import Locks
from tests.support.actors import actor, start_together, wait_for_start

pytestmark = [pytest.mark.anyio, pytest.mark.load]


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def take_turns(runtime, journal, rounds):
    locks = await runtime.require(Locks)

    async def work():
        for _ in range(rounds):
            async with locks.hold("job") as token:
                with Path(journal).open("a", buffering=1) as file:
                    print("enter", token, file=file)
                    await anyio.sleep(0.001)
                    print("leave", token, file=file)

    wait_for_start()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(work)
        tasks.start_soon(work)


async def hold_for_ever(runtime):
    locks = await runtime.require(Locks)
    try:
        async with locks.hold("job", ttl=2) as token:
            print(token)
            await anyio.sleep_forever()
    except LockLost:
        print("lost")


async def test_holders_in_four_processes_never_overlap(backend_settings, tmp_path, size):
    journal, rounds = tmp_path / "journal", size(10, 250)
    with ExitStack() as stack:
        actors = [
            stack.enter_context(actor(take_turns, backend_settings, str(journal), rounds))
            for _ in range(4)
        ]
        await start_together(actors)
        for each in actors:
            await each.output()
    steps = [line.split() for line in journal.read_text().splitlines()]
    tokens = [int(token) for _, token in steps[::2]]
    assert len(tokens) == 8 * rounds
    assert steps == [[step, str(token)] for token in tokens for step in ("enter", "leave")]
    assert all(earlier < later for earlier, later in itertools.pairwise(tokens))


async def test_holder_paused_past_its_lease_gets_lock_lost(backend_settings):
    async with ContextBuilder(backend_settings).build() as runtime:
        locks = await runtime.require(Locks)
        with actor(hold_for_ever, backend_settings) as holder:
            first = int(await holder.line())
            holder.send_signal(signal.SIGSTOP)
            # SQLite's write lock stays with a process that is paused in the middle of a renewal.
            with anyio.move_on_after(15):
                while await locks.get("job"):  # noqa: ASYNC110 - another process's state
                    await anyio.sleep(0.05)
            holder.send_signal(signal.SIGCONT)
            async with locks.hold("job", wait=60) as second:
                assert await holder.output() == "lost\n"
                assert (await locks.get("job")).token == second > first


async def test_killed_holders_lock_frees_itself(backend_settings):
    async with ContextBuilder(backend_settings).build() as runtime:
        locks = await runtime.require(Locks)
        with actor(hold_for_ever, backend_settings) as holder:
            first = int(await holder.line())
        async with locks.hold("job", wait=60) as second:
            assert second > first
