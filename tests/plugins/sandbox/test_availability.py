import shutil

import pytest

from onhand import ContextBuilder, Misconfigured
from onhand.capabilities import Sandbox, Sandboxes

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def install_bwrap(tmp_path, monkeypatch):
    """Makes a script the only bwrap on PATH."""
    folder = tmp_path / "bin"
    folder.mkdir()
    (folder / "nsenter").symlink_to(shutil.which("nsenter"))
    monkeypatch.setenv("PATH", str(folder))

    def install(script):
        (folder / "bwrap").write_text(f"#!/bin/sh\n{script}\n")
        (folder / "bwrap").chmod(0o755)

    return install


def status_of(runtime, key):
    return next(status for status in runtime.report().capabilities if status.key is key)


@pytest.mark.parametrize(
    ("script", "reason", "fix"),
    [
        (None, "not on PATH", "install the package bubblewrap"),
        ("echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1", "uid map", "AppArmor"),
        ("echo 'bwrap: Unknown option --ro-bind-fd' >&2; exit 1", "Unknown option", "newer"),
        ("exit 0", "can't run here", "unconfined"),
    ],
)
async def test_without_a_working_bwrap_there_is_no_sandbox(
    build, install_bwrap, script, reason, fix
):
    if script:
        install_bwrap(script)
    async with build() as runtime, runtime.context() as ctx:
        for key in Sandbox, Sandboxes:
            assert not ctx.has(key)
            assert reason in status_of(runtime, key).reason
            assert fix in status_of(runtime, key).fix
    with pytest.raises(Misconfigured, match=reason):
        async with build("bubblewrap"):
            pass


async def test_probe_runs_once_and_only_when_someone_asks(install_bwrap, tmp_path):
    log = tmp_path / "probes"
    install_bwrap(f"echo probed >> {log}")
    async with ContextBuilder().build() as runtime:
        assert not log.exists()
        runtime.report()
    assert log.read_text() == "probed\n"


async def test_unconfined_says_that_it_confines_nothing(build):
    async with build("unconfined") as runtime, runtime.context() as ctx:
        assert not (await ctx.require(Sandbox)).confined
        assert "Confines nothing" in status_of(runtime, Sandbox).detail


async def test_report_names_what_the_settings_open(build, tmp_path):
    (shared := tmp_path / "shared").mkdir()
    async with build(network=True, writable=[shared], env={"TOKEN": "hush"}) as runtime:
        detail = status_of(runtime, Sandbox).detail
        assert "the host's network" in detail
        assert f"also writes {shared}" in detail
        assert "hush" not in str(runtime.report())
