import shutil
import subprocess

import pytest

from onhand import ServiceError
from tests.support.options import program
from tests.support.sandboxed import first_line

pytestmark = pytest.mark.anyio

GIT = "git -c user.name=test -c user.email=test@example.com"


@pytest.fixture
def anyio_backend():
    return "asyncio"


def git_init(folder):
    subprocess.run([program("git", install="git"), "init", "--quiet", folder], check=True)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize("place", [".", "nested"])
async def test_hooks_and_config_cannot_be_changed_or_replaced(open_sandbox, root, place):
    git_init(root / place)
    before = contents(root)
    async with open_sandbox() as sandbox:
        for script in [
            "echo x > .git/hooks/pre-commit",
            "echo x >> .git/config",
            "git config core.fsmonitor x",
            "echo ../elsewhere > .git/commondir",
            "rm .git/config",
            "ln .git/config alias",
            "mv .git/hooks .git/old",
            "mv .git old",
            'mv "$PWD" "$PWD-old"',
        ]:
            assert not (await sandbox.run(script, cwd=place)).ok, script
    assert contents(root) == before


async def test_paths_are_protected_if_python_lacks_o_path(open_sandbox, root, monkeypatch):
    monkeypatch.delattr("os.O_PATH", raising=False)
    git_init(root)
    async with open_sandbox() as sandbox:
        assert (await sandbox.run("touch a")).ok
        assert "Read-only" in (await sandbox.run("touch .git/hooks/pre-commit")).stderr


async def test_commits_work_and_one_without_a_message_returns(open_sandbox, root, provider):
    git_init(root)
    async with open_sandbox(provider) as sandbox:
        refused = await sandbox.run(f"touch a && git add a && {GIT} commit")
        assert (refused.exit_code, refused.timed_out) == (1, False)
        assert "empty commit message" in refused.stderr
        script = (
            f"{GIT} commit -qm first && git switch -qc other && git gc -q && git log --format=%s"
        )
        assert (await sandbox.run(script)).stdout == "first\n"


async def test_missing_hooks_and_config_cannot_be_made(open_sandbox, root):
    git_init(root)
    shutil.rmtree(root / ".git/hooks")
    (root / ".git/config").unlink()
    async with open_sandbox() as sandbox:
        await sandbox.run("mkdir .git/hooks; echo x > .git/hooks/pre-commit; echo x > .git/config")
    assert contents(root / ".git/hooks") == {}
    assert (root / ".git/config").read_text() == ""


async def test_linked_hooks_cannot_be_pointed_elsewhere(open_sandbox, root):
    git_init(root)
    (root / ".git/hooks").rename(root / "hooks")
    (root / ".git/hooks").symlink_to("../hooks")
    before = contents(root)
    async with open_sandbox() as sandbox:
        assert not (await sandbox.run("rm .git/hooks")).ok
        assert not (await sandbox.run("touch hooks/pre-commit")).ok
    assert contents(root) == before


async def test_git_folder_under_another_name_gets_no_new_controls(open_sandbox, root):
    git_init(root)
    (root / ".git").rename(root / "store")
    (root / ".git").write_text("gitdir: store\n")
    shutil.rmtree(root / "store/hooks")
    async with open_sandbox() as sandbox:
        assert (await sandbox.run("mv store/HEAD HEAD")).ok
        for name in "commondir", "config", "hooks/pre-commit":
            assert not (await sandbox.run(f"mkdir -p store/hooks; echo x > store/{name}")).ok
        assert (await sandbox.run(f"mv HEAD store && {GIT} commit --allow-empty -m first")).ok
    assert not (root / "store/commondir").exists()


async def test_submodule_and_worktree_work_and_get_no_new_controls(open_sandbox, root, tmp_path):
    git_init(root)
    git_init(tmp_path / "origin")
    commit = f"{GIT} commit -q --allow-empty -m next"
    setup = f"""(cd ../origin && {commit}) && {commit} && git worktree add -q tree
        git -c protocol.file.allow=always submodule -q add "$PWD/../origin" vendor/lib
        git config extensions.worktreeConfig true"""
    subprocess.run(["sh", "-ec", setup], cwd=root, check=True)
    missing = ["modules/vendor/lib/commondir", "config.worktree", "worktrees/tree/config.worktree"]
    async with open_sandbox() as sandbox:
        for name in missing:
            assert not (await sandbox.run(f"echo x > .git/{name}")).ok, name
        work = f"(cd vendor/lib && {commit}) && (cd tree && {commit}) && git status -s vendor"
        assert (await sandbox.run(work)).stdout == "AM vendor/lib\n"
    assert [name for name in missing if (root / ".git" / name).exists()] == []


@pytest.mark.parametrize("target", ["check", "hooks", "scripts/check"])
async def test_dangling_hooks_target_cannot_be_made(open_sandbox, root, target):
    git_init(root)
    for hook, name in ("pre-commit", target), ("pre-push", f"{target}-too"):
        (root / ".git/hooks" / hook).symlink_to(f"../../{name}")
    write = f"mkdir -p scripts; rm -rf {target}; echo x > {target}"
    async with open_sandbox() as sandbox:
        first = await sandbox.start("sleep 90")
        second = await sandbox.start(f"echo up; until [ -e go ]; do sleep 0.01; done; {write}")
        await first_line(second)
        await first.stop(0)
        assert (await sandbox.run(f"touch go && {GIT} commit --allow-empty -m first")).ok
        assert (await second.wait(60)).exit_code == 1
    assert not any((root / name).exists() for name in (target, f"{target}-too"))


async def test_users_empty_file_is_not_taken_for_a_stand_in(open_sandbox, root):
    git_init(root)
    (root / "check").touch(0o444)
    (root / ".git/hooks/pre-commit").symlink_to("../../check")
    async with open_sandbox() as sandbox:
        assert not (await sandbox.run("rm -f check")).ok
    assert (root / "check").exists()


async def test_no_stand_in_is_made_outside_the_workspace(open_sandbox, root, tmp_path):
    git_init(outside := tmp_path / "outside")
    git_init(root / "hooked")
    (root / "hooked/.git/hooks/pre-commit").symlink_to(outside / "missing")
    (root / ".git").write_text(f"gitdir: {outside}/.git\n")
    (root / "linked").mkdir()
    (root / "linked/.git").symlink_to(outside / ".git")
    before = contents(outside)
    async with open_sandbox() as sandbox:
        await sandbox.start("sleep 90")
        assert contents(outside) == before


async def test_repository_is_made_only_where_the_settings_allow(open_sandbox, root):
    async with open_sandbox() as sandbox:
        for script in "git init", "rmdir .git", "mv .git old", "mkdir -p .git/hooks":
            assert not (await sandbox.run(script)).ok, script
    assert contents(root) == {}
    async with open_sandbox(allow_git_init=True) as sandbox:
        assert (await sandbox.run("git init")).ok
        assert not (await sandbox.run("touch .git/hooks/pre-commit")).ok


async def test_stand_in_stays_while_any_runtime_needs_it(open_sandbox, root):
    async with open_sandbox() as one, open_sandbox() as other:
        job = await one.start("echo up; until [ -e go ]; do sleep 0.01; done; mkdir -p .git/hooks")
        await first_line(job)
        await other.run("true")
        (root / "go").touch()
        assert (await job.wait(60)).exit_code == 1
    assert list(contents(root)) == [root / "go"]


async def test_config_file_cannot_be_changed_or_moved_with_its_folder(open_sandbox, root):
    config = root / "etc/agent/onhand.toml"
    config.parent.mkdir(parents=True)
    config.write_text("project = 'mine'\n")
    async with open_sandbox(config=config) as sandbox:
        for script in f"echo >> {config}", f"rm {config}", "mv etc/agent etc/b", "mv etc b":
            assert not (await sandbox.run(script)).ok, script
        assert (await sandbox.run("touch etc/agent/other")).ok
    assert config.read_text() == "project = 'mine'\n"


async def test_link_in_place_of_a_protected_path_is_never_mounted(open_sandbox, root, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "canary").touch()
    (root / "vendor").mkdir()
    async with open_sandbox(read_only=[root / "vendor"]) as sandbox:
        (root / "vendor").rmdir()
        (root / "vendor").symlink_to(outside)
        with pytest.raises(ServiceError, match="can't keep vendor read-only"):
            await sandbox.run("ls vendor")
