import os
import random
import subprocess
import sys
import time

import pytest

from onhand import ContextBuilder
from tests.services import SETTINGS
from tests.support.cli import as_environment
from tests.support.docs import ROOT
from tests.trust import checkpoints
from tests.trust.writer import TENANT, WRITERS

pytestmark = [pytest.mark.anyio, pytest.mark.load]


def write_until_killed(settings, first, pause):
    """The acknowledged writes of a process that is killed once every service is at work."""
    with subprocess.Popen(
        [sys.executable, "-m", "tests.trust.writer", str(first)],
        cwd=ROOT,
        env={**os.environ, **as_environment(settings)},
        stdout=subprocess.PIPE,
        text=True,
    ) as writer:
        try:
            lines = []
            while {line.split()[0] for line in lines} != set(WRITERS):
                lines.append(writer.stdout.readline())
                assert lines[-1], "the writer ended by itself"
            time.sleep(pause)
        finally:
            writer.kill()
        return [line.split() for line in lines + writer.stdout.readlines()]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.pgvector
async def test_sigkill_loses_nothing_that_was_acknowledged(engine_settings, size, tmp_path):
    settings = engine_settings | checkpoints.settings(tmp_path / "work")
    chance, acknowledged = random.Random(0), {name: set() for name in WRITERS}
    for round in range(size(3, 1000)):
        for name, n in write_until_killed(settings, round * 10_000, chance.random() / 20):
            acknowledged[name].add(int(n))
    print("acknowledged writes:", {name: len(numbers) for name, numbers in acknowledged.items()})
    async with ContextBuilder(settings | SETTINGS).build() as runtime:
        async with runtime.context(tenant=TENANT) as ctx:
            for name, service in WRITERS.items():
                assert not acknowledged[name] - await service.read(ctx), name
