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
