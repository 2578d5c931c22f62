"""Several processes on one database, and processes that die."""

from collections import Counter

import pytest

from onhand.capabilities import Thread
from tests.plugins.database.common import names, opened, processes, program_command, run_together

pytestmark = pytest.mark.anyio


def test_six_processes_open_one_new_database_and_increment_50_times_each(engine_settings):
    results = run_together(*[program_command("increment", engine_settings, 50)] * 6)
    assert sorted(n for result in results for n in result) == list(range(1, 301))


@pytest.mark.load
def test_four_processes_on_one_server_lose_no_increment(postgresql_settings, size):
    each = size(100, 2000)
    results = run_together(*[program_command("increment", postgresql_settings, each)] * 4)
    assert sorted(n for result in results for n in result) == list(range(1, 4 * each + 1))


@pytest.mark.load
async def test_four_processes_lose_no_thread_push(engine_settings, onhand_runtime, size):
    each = size(50, 2000)
    run_together(*(program_command("push", engine_settings, each, label) for label in "abcd"))
    async with onhand_runtime.context(thread_id="t") as ctx:
        log = await (await ctx.require(Thread)).state.get("log")
    assert sorted(log) == sorted(f"{label} {n}" for label in "abcd" for n in range(each))


@pytest.mark.load
async def test_acknowledged_writes_survive_kill_9_and_none_is_half_done(engine_settings, size):
    acknowledged = set()
    for turn in range(size(1, 10)):
        commands = (
            program_command("write_until_killed", engine_settings, f"{turn}{label}")
            for label in "ab"
        )
        with processes(*commands) as writers:
            for writer in writers:
                acknowledged.update(writer.stdout.readline() for _ in range(50 + 7 * turn))
                writer.kill()
                acknowledged.update(line for line in writer.stdout if line.endswith("\n"))
    async with opened(engine_settings) as database:
        stored = Counter(await names(database))
    assert {line.strip() for line in acknowledged} <= stored.keys()
    assert set(stored.values()) == {2}
