import asyncio
import errno
import os
import signal
import subprocess
import sys
import threading
import time

import anyio
import pytest

from onhand import (
    Conflict,
    ContextBuilder,
    InvalidInput,
    Misconfigured,
    StorageError,
    Unavailable,
)
from onhand.capabilities import Workspace
from onhand_plugins.workspace import disk, paths
from tests.support.options import program

pytestmark = pytest.mark.anyio


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


@pytest.fixture
def outside(tmp_path):
    (tmp_path / "root-outside").mkdir()
    (tmp_path / "root-outside/canary").write_text("safe")
    return tmp_path / "root-outside"


@pytest.fixture
def onhand_settings(root):
    return {"workspace": {"root": root}}


@pytest.fixture
async def workspace(onhand_context):
    return await onhand_context.require(Workspace)


def builder(root, config=None, **workspace):
    settings = {"data_dir": root.parent / "data", "workspace": {"root": root, **workspace}}
    return ContextBuilder(settings, config=config, only=["workspace"])


def child(root, body):
    """A process that runs `body` with its own runtime's `workspace`."""
    script = f"""
import anyio
from onhand import ContextBuilder
from onhand.capabilities import Workspace
async def main():
    settings = {{"data_dir": {str(root.parent / "data")!r}, "workspace": {{"root": {str(root)!r}}}}}
    async with ContextBuilder(settings, only=["workspace"]).build() as rt, rt.context() as ctx:
        workspace = await ctx.require(Workspace)
        {body}
anyio.run(main)
"""
    return subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE)


async def test_without_a_root_the_report_gives_the_fix():
    async with ContextBuilder().build() as runtime:
        status = next(c for c in runtime.report().capabilities if c.name == "workspace")
    assert (status.available, status.reason) == (False, "workspace.root is not set")
    assert "ONHAND_WORKSPACE__ROOT" in status.fix


async def test_data_dir_inside_the_root_fails_the_build_even_through_a_link(root, tmp_path):
    (tmp_path / "link").symlink_to(root)
    settings = {"data_dir": tmp_path / "link/data", "workspace": {"root": root}}
    with pytest.raises(Misconfigured, match=r"inside workspace\.root"):
        async with ContextBuilder(settings).build():
            pass


async def test_root_that_is_a_file_fails_the_build(outside):
    with pytest.raises(Misconfigured, match="not a folder"):
        async with builder(outside / "canary").build():
            pass


async def test_tenant_gets_no_workspace_by_default(onhand_runtime, workspace):
    async with onhand_runtime.context(tenant="acme") as ctx:
        assert not ctx.has(Workspace)
        with pytest.raises(Unavailable, match=r"workspace\.tenants"):
            await ctx.require(Workspace)
    with pytest.raises(Unavailable):
        workspace.for_tenant("acme")


@pytest.mark.parametrize(("tenants", "seen"), [("separate", 1), ("shared", 3)])
async def test_tenants_get_a_subfolder_each_or_share_the_root(root, tenants, seen):
    async with builder(root, tenants=tenants).build() as runtime:
        for tenant in "a", "b", None:
            async with runtime.context(tenant=tenant) as ctx:
                workspace = await ctx.require(Workspace)
                await workspace.write_text(f"by {tenant}", "")
                assert (workspace.folder.parent if seen == 1 else workspace.folder) == root
        assert len(await workspace.list_files()) == seen


async def test_links_never_lead_outside(workspace, root, outside):
    (root / "file").symlink_to(outside / "canary")
    (root / "folder").symlink_to("../root-outside")
    (root / "dangling").symlink_to(outside / "new")
    (root / "loop").symlink_to("loop")
    for path in "file", "folder/canary", "folder/a/b", "dangling", "loop/../folder/canary", "~/x":
        for operation in workspace.read_bytes, lambda path: workspace.write_text(path, "changed"):
            with pytest.raises((InvalidInput, LookupError)):
                await operation(path)
    with pytest.raises(InvalidInput):
        await workspace.list_files("folder")
    assert await workspace.remove("folder", recursive=True)
    assert [(p.name, p.read_text()) for p in outside.iterdir()] == [("canary", "safe")]


async def test_link_swapped_in_after_the_check_is_not_followed(
    workspace, root, outside, monkeypatch
):
    locate = paths.locate

    def locate_then_swap(*arguments, **options):
        (root / "d").unlink(missing_ok=True)
        place = locate(*arguments, **options)
        (root / "d").symlink_to(outside)
        return place

    monkeypatch.setattr(paths, "locate", locate_then_swap)
    with pytest.raises(InvalidInput):
        await workspace.write_text("d/canary", "changed")
    with pytest.raises(LookupError):
        await workspace.read_text("d/canary")
    assert not await workspace.remove("d/canary")
    assert (outside / "canary").read_text() == "safe"


async def test_write_keeps_links_mode_and_owner(workspace, root):
    (root / "f").write_text("old")
    (root / "link").symlink_to("f")
    if os.geteuid() == 0:
        os.chown(root / "f", 1234, 4321)
    (root / "f").chmod(0o750)
    before = (root / "f").stat()
    await workspace.write_text(root / "link", "new")
    after = (root / "f").stat()
    assert ((root / "link").is_symlink(), (root / "f").read_text()) == (True, "new")
    assert (after.st_uid, after.st_gid) == (before.st_uid, before.st_gid)
    assert after.st_mode == before.st_mode
    assert [entry.kind for entry in await workspace.list_files()] == ["file", "link"]


async def test_write_does_not_reach_outside_through_a_hard_link(workspace, root, outside):
    (root / "f").hardlink_to(outside / "canary")
    await workspace.write_text("f", "new")
    assert (outside / "canary").read_text() == "safe"


async def test_full_disk_leaves_the_old_file_and_nothing_else(workspace, root, monkeypatch):
    def no_space(_):
        raise OSError(errno.ENOSPC, "No space left on device", str(root))

    (root / "f").write_text("old")
    monkeypatch.setattr(os, "fsync", no_space)
    with pytest.raises(StorageError, match=r"^can't use f: No space left on device$"):
        await workspace.write_text("f", "new")
    assert [(p.name, p.read_text()) for p in root.iterdir()] == [("f", "old")]


async def test_named_pipe_is_refused_without_waiting(workspace, root):
    os.mkfifo(root / "pipe")
    with pytest.raises(InvalidInput, match="special file"):
        await workspace.read_bytes("pipe")


async def test_git_controls_cannot_be_reached_by_another_way(workspace, root):
    subprocess.run([program("git", install="git"), "init", "-q", root], check=True)
    (root / "alias").symlink_to(".git/hooks")
    await workspace.write_text("staged/config", "")
    config = (root / ".git/config").read_text()
    for attempt in (
        lambda: workspace.write_text("alias/pre-commit", ""),
        lambda: workspace.write_text(".GIT/Config", ""),
        lambda: workspace.write_text(".git/commondir", "../staged"),
        lambda: workspace.write_text(".git/modules/lib/config", ""),
        lambda: workspace.write_text("lib/.git", "gitdir: ../staged"),
        lambda: workspace.rename(".git", "git"),
        lambda: workspace.rename("staged", ".git/modules/lib"),
        lambda: workspace.remove(".git", recursive=True),
        lambda: workspace.remove(".git/config"),
    ):
        with pytest.raises(InvalidInput, match=r"read-only|out of \.git"):
            await attempt()
    assert await workspace.read_text(".git/config") == config
    await workspace.write_text(".git/info/exclude", "*.log\n")


async def test_folder_that_the_hooks_link_to_is_read_only(workspace, root):
    (root / ".git").mkdir()
    (root / ".git/hooks").symlink_to("../githooks")
    with pytest.raises(InvalidInput, match="read-only"):
        await workspace.write_text("githooks/pre-commit", "")


@pytest.mark.parametrize("repository", [".", "lib"])
@pytest.mark.parametrize(
    ("link", "target", "real"),
    [
        (".git/hooks/pre-commit", "../../scripts/check", "scripts/check"),
        (".git/hooks", "../scripts", "scripts/check"),
        (".git/config", "../scripts/check", "scripts/check"),
        (".git", "scripts", "scripts/commondir"),
    ],
)
async def test_what_a_git_control_links_to_is_read_only(
    workspace, root, repository, link, target, real
):
    link, real = root / repository / link, root / repository / real
    for path in link, real:
        path.parent.mkdir(parents=True, exist_ok=True)
    real.write_text("safe")
    link.symlink_to(target)
    with pytest.raises(InvalidInput, match="read-only"):
        await workspace.write_text(real, "")
    with pytest.raises(InvalidInput, match="read-only"):
        await workspace.rename(real.parent, "moved")
    assert any(map(real.is_relative_to, await workspace.read_only_paths()))


async def test_git_folder_kept_under_another_name_has_read_only_controls(workspace, root):
    subprocess.run([program("git", install="git"), "init", "-q", "--bare", root / ".b"], check=True)
    (root / ".git").write_text("gitdir: ./.b\n")
    for path in ".b/hooks/pre-commit", ".b/config", ".b/commondir":
        with pytest.raises(InvalidInput, match="read-only"):
            await workspace.write_text(path, "")
    assert {root / ".b/hooks", root / ".b/config"} <= set(await workspace.read_only_paths())
    await workspace.write_text(".b/info/exclude", "*.log\n")


async def test_nested_git_repository_can_go_as_a_whole(workspace, root):
    (root / "lib/.git/hooks").mkdir(parents=True)
    await workspace.rename("lib", "old")
    assert await workspace.remove("old", recursive=True)


async def test_config_file_and_the_way_to_it_are_read_only(root):
    (root / "etc").mkdir()
    (root / "etc/onhand.toml").write_text("")
    (root / "conf").symlink_to("etc")
    async with builder(root, root / "conf/onhand.toml").build() as rt, rt.context() as ctx:
        workspace = await ctx.require(Workspace)
        for attempt in (
            lambda: workspace.write_text("etc/onhand.toml", "x"),
            lambda: workspace.rename("etc", "old"),
            lambda: workspace.remove("conf"),
        ):
            with pytest.raises(InvalidInput, match="read-only"):
                await attempt()
        await workspace.write_text("conf/other", "")
        assert await workspace.read_only_paths() == [root / "etc/onhand.toml"]


async def test_sandbox_is_told_of_nested_repositories_and_submodules(workspace, root):
    for name in ".git/HEAD", ".git/modules/lib/HEAD", ".git/modules/lib/config", "lib/.git":
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    (root / "app/.git").mkdir(parents=True)
    assert {str(path.relative_to(root)) for path in await workspace.read_only_paths()} == {
        f"{git}/{control}"
        for git in (".git", ".git/modules/lib", "app/.git")
        for control in ("config", "hooks", "commondir")
    } | {"lib/.git"}


async def test_context_knows_what_it_read_and_changed(
    onhand_runtime, onhand_events, workspace, root
):
    (root / "a").write_text("")
    (root / "link").symlink_to("a")
    await workspace.read_text("link")
    await workspace.make_folder(".")
    await workspace.remove("absent")
    with pytest.raises(InvalidInput):
        await workspace.write_text(".git/config", "")
    assert (workspace.files_read, workspace.files_changed) == ({"a"}, set())
    await workspace.write_text("./b", "")
    await workspace.rename("b", "d/c")
    await workspace.remove("link")
    assert workspace.files_changed == {"b", "d/c", "link"}
    assert [(data["path"], data["change"]) for data in onhand_events.data("file.changed")] == [
        *(("b", "written"), ("b", "removed"), ("d/c", "made"), ("link", "removed"))
    ]
    async with onhand_runtime.context() as other:
        assert not (await other.require(Workspace)).files_changed


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_cancelled_writer_keeps_the_lock_until_its_write_has_landed(
    workspace, root, monkeypatch
):
    writing, go_on, write = threading.Event(), threading.Event(), disk.write

    def slow_write(*arguments):
        writing.set()
        go_on.wait(60)
        write(*arguments)

    async def writer():
        async with workspace.lock("f"):
            await workspace.write_text("f", "late")

    monkeypatch.setattr(disk, "write", slow_write)
    task = asyncio.create_task(writer())
    await anyio.to_thread.run_sync(writing.wait, 60)
    task.cancel()
    with pytest.raises(Conflict):
        async with workspace.lock("f", wait=0.05):
            pass
    go_on.set()
    async with workspace.lock("f"):
        assert ((root / "f").read_text(), workspace.files_changed) == ("late", {"f"})
    await asyncio.wait([task])
    assert task.cancelled()


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_lock_holds_across_processes_until_its_holder_dies(root):
    (root / "link").symlink_to("f")
    hold = "async with workspace.lock('link'): print(flush=True); await anyio.sleep(250)"
    async with builder(root).build() as runtime, runtime.context() as ctx:
        workspace = await ctx.require(Workspace)
        with child(root, hold) as holder:
            try:
                assert holder.stdout.readline()
                with pytest.raises(Conflict):
                    async with workspace.lock("f", wait=0.05):
                        pass
            finally:
                holder.kill()
        async with workspace.lock("f", wait=60):
            assert os.listdir(root) == ["link"]  # noqa: PTH208


@pytest.mark.load
def test_killing_a_writer_leaves_the_old_file_or_the_new_one(root, size):
    versions = [bytes([n]) * (4_000_000 + n) for n in range(3)]
    write = "await workspace.write_bytes('f', bytes([n % 3]) * (4_000_000 + n % 3))"
    (root / "f").write_bytes(versions[2])
    for attempt in range(size(3, 40)):
        with child(root, f"for n in range(10**9): {write}") as writer:
            try:
                deadline = time.monotonic() + 120
                while not list(root.glob(".onhand-*")):  # until a write is under way
                    assert time.monotonic() < deadline
                    time.sleep(0.0005)
                time.sleep(attempt * 0.001)
            finally:
                writer.kill()
        assert writer.returncode == -signal.SIGKILL
        assert versions.count((root / "f").read_bytes()) == 1
        for leftover in root.glob(".onhand-*"):
            leftover.unlink()
