"""An upgrade from 0.1.0 that is killed, or that a real 0.1.0 process runs through."""

import json
import os
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from onhand import Auth, ContextBuilder, User
from onhand.capabilities import KeyValue, Queue
from tests.release import messages
from tests.release.restoring import check_whole_and_writable, restore_database
from tests.release.stored import CONTENTS, FOLDER
from tests.services import SERVICES, SETTINGS
from tests.support.cli import as_environment
from tests.support.docs import ROOT
from tests.support.waiting import until
from tests.support.workers import WorkerProcesses

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.pgvector,
    pytest.mark.parametrize("anyio_backend", ["asyncio"]),
]

RELEASE = FOLDER / "0.1.0"
WHEEL = Path(__file__).with_name("wheels") / "onhand-0.1.0-py3-none-any.whl"
OLD_SETTINGS = {"providers": SETTINGS["providers"]}
TENANT = "org:upgraded"


@pytest.fixture
def old_project(engine_settings, request):
    return restore_database(RELEASE, engine_settings, request)


@pytest.fixture
def released(tmp_path, monkeypatch):
    """Has the Python processes that the test starts run 0.1.0, from its wheel."""
    with zipfile.ZipFile(WHEEL) as wheel:
        wheel.extractall(tmp_path / "released")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "released"))


def old_onhand(*arguments, settings):
    environment = {**os.environ, **as_environment(settings | OLD_SETTINGS)}
    command = [sys.executable, "-m", "onhand", *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def old_workers(settings, folder):
    return WorkerProcesses(settings | OLD_SETTINGS, folder, "tests.release.old_worker")


async def until_handled(n, settings):
    """Uses only kv, which has no new migration, so that waiting upgrades nothing."""
    async with ContextBuilder(settings).build() as runtime, runtime.context(tenant=TENANT) as ctx:
        kv = await ctx.require(KeyValue)
        await until(lambda: kv.has("handled", str(n)))


@pytest.mark.load
async def test_a_killed_upgrade_finishes_at_the_next_start(old_project, size, tmp_path):
    seen, kills = tmp_path / "statements.json", 0
    command = [sys.executable, "-m", "tests.release.killed_upgrade", seen, str(size(25, 1))]
    environment = {**os.environ, **as_environment(old_project | SETTINGS)}
    while True:
        done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
        if done.returncode != -signal.SIGKILL:
            break
        kills += 1
    print("kills:", kills)
    assert done.returncode == 0, done.stdout + done.stderr
    assert kills >= 3
    assert any("ADD COLUMN caller" in statement for statement in json.loads(seen.read_text()))
    await check_whole_and_writable(RELEASE, old_project)
    async with ContextBuilder(old_project | SETTINGS).build() as runtime:
        async with runtime.context(tenant=TENANT) as ctx:
            for name, service in SERVICES.items():
                await service.write(ctx, 1)
                assert await service.read(ctx) == {1}, name


async def test_an_old_worker_works_on_and_never_runs_a_message_with_a_caller(
    old_project, released, tmp_path
):
    with old_workers(old_project, tmp_path) as workers:
        worker = workers.start()
        done = old_onhand(
            "queue", "publish", "writes", "1", "--tenant", TENANT, settings=old_project
        )
        assert done.returncode == 0, done.stderr
        await until_handled(1, old_project)

        async with ContextBuilder(old_project | SETTINGS).build() as runtime:
            async with runtime.context(auth=Auth(User("ann")), tenant=TENANT) as ctx:
                async with runtime.context(tenant="org:new") as other:
                    for service in SERVICES.values():  # Using each one is the upgrade.
                        await service.write(other, 1)
                queue = await ctx.require(Queue)
                await queue.publish("refunds", 3, caller=ctx)
                await until(lambda: "upgrade_onhand_to_receive" in workers.log.read_text())
                await queue.publish("writes", 2)
                await until_handled(2, old_project)

                assert worker.poll() is None
                worker.terminate()
                assert worker.wait() == 0
                assert not await (await ctx.require(KeyValue)).has("handled", "3")
                message = await queue.receive("refunds")
                assert (message.payload, message.attempts) == (3, 1)
                assert message.caller.auth.user.id == "ann"
                await message.ack()

    restarted = old_onhand("queue", "list", settings=old_project)
    assert restarted.returncode == 1
    assert "upgrade the queue plugin" in restarted.stderr
    await check_whole_and_writable(RELEASE, old_project, CONTENTS | {TENANT: {1, 2}})


async def test_leased_delayed_and_dead_messages_are_migrated(old_project, released):
    environment = {**os.environ, **as_environment(old_project)}
    subprocess.run([sys.executable, messages.__file__], env=environment, check=True)
    assert old_onhand("queue", "list", settings=old_project).returncode == 0
    async with ContextBuilder(old_project).build() as runtime:
        await messages.check(runtime)


async def test_what_it_wrote_to_redis_is_whole(redis_settings, released, tmp_path):
    with old_workers(redis_settings, tmp_path) as workers:
        workers.start()
        old_onhand("queue", "publish", "writes", "1", "--tenant", TENANT, settings=redis_settings)
        await until_handled(1, redis_settings)
    await check_whole_and_writable(RELEASE, redis_settings, {TENANT: {1}})
