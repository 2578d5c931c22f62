import os
import shutil
from functools import partial

import anyio
import pytest
from pydantic_ai.workspaces import (
    SupportsCommands,
    WorkspaceOutputLimitError,
    WorkspaceTimeoutError,
    WorkspaceUnavailableError,
)
from pydantic_ai.workspaces import Workspace as HostWorkspace
from pydantic_ai.workspaces.conformance import WorkspaceBackendSuite

from onhand import ContextBuilder
from onhand.capabilities import Sandbox, Workspace
from onhand.integrations.pydantic_ai import as_workspace, bind
from tests.support.sandboxed import Sleeper
from tests.support.waiting import until

pytestmark = pytest.mark.anyio


@pytest.fixture
async def runtime(settings):
    async with ContextBuilder(settings).build() as runtime:
        yield runtime


@pytest.fixture
async def ctx(runtime):
    async with runtime.context(tenant="acme") as ctx:
        yield ctx


@pytest.fixture
def workspace(ctx):
    return HostWorkspace(as_workspace(ctx))


class TestTheHostsSuite(WorkspaceBackendSuite):
    if os.geteuid() == 0:  # For root it skips itself, and a skip fails CI.
        test_permission_denied_uses_builtin_error = None

    @pytest.fixture
    def backend(self, ctx):
        return as_workspace(ctx)

    @pytest.fixture
    def fresh_backend(self, ctx):
        return partial(as_workspace, ctx)

    @pytest.fixture
    async def attach_backend(self, runtime):
        async with runtime.context(tenant="acme") as later:
            await later.require(Workspace)
            yield lambda ref: as_workspace(later, ref=ref)

    @pytest.fixture
    def destroy_environment(self):
        async def destroy(backend):
            shutil.rmtree(await backend.working_dir())

        return destroy


async def test_tenant_reaches_no_other_by_path_link_command_or_ref(runtime, workspace):
    await workspace.write_text("plan.txt", "acme's")
    path = await workspace.resolve("plan.txt")
    async with runtime.context(tenant="globex") as ctx:
        with bind(ctx):
            other = HostWorkspace(as_workspace())
        assert (await other.run(["ln", "-s", path, "link"])).exit_code == 0
        climbing = "/".join([await other.working_dir(), "..", *path.split("/")[-2:]])
        for name in (path, "link", climbing):
            assert not await other.backend.exists(await other.resolve(name))
            with pytest.raises(PermissionError):
                await other.read_bytes(name)
            with pytest.raises(PermissionError):
                await other.write_bytes(name, b"globex's")
        with pytest.raises(PermissionError):
            await other.backend.read_bytes(climbing)
        assert (await other.run(["cat", path])).exit_code == 1
        with pytest.raises(WorkspaceUnavailableError, match="not of this context's workspace"):
            await as_workspace(ctx, ref=workspace.ref).read_bytes(path)
    assert await workspace.read_text("plan.txt") == "acme's"


async def test_changes_are_tracked_and_protected_paths_hold(ctx, workspace):
    await workspace.write_text("a.txt", "a")
    assert (await ctx.require(Workspace)).files_changed == {"a.txt"}
    with pytest.raises(PermissionError, match="read-only"):
        await workspace.write_text(".git/hooks/pre-commit", "#!/bin/sh")


async def test_folder_of_several_pages_is_listed_whole(ctx, workspace):
    folder = (await ctx.require(Workspace)).folder
    for number in range(1001):
        (folder / str(number)).touch()
    assert len(await workspace.list_dir(".")) == 1001


async def test_background_process_is_a_job_that_can_be_stopped(ctx, workspace):
    sleeper = Sleeper()
    assert (await workspace.run(f"{sleeper} & echo started", shell=True)).stdout == "started\n"
    [job] = await (await ctx.require(Sandbox)).list_jobs()
    assert (await job.status()).state == "running"
    await job.stop(grace=0)
    await until(lambda: not sleeper.processes())


async def test_later_context_can_end_a_background_process_and_then_the_job_ends(runtime, workspace):
    sleeper = Sleeper()
    pid = (await workspace.run(f"{sleeper} & echo $!", shell=True)).stdout
    async with runtime.context(tenant="acme") as later:
        assert (await as_workspace(later).run(f"kill {pid}", shell=True)).exit_code == 0
        [job] = await (await later.require(Sandbox)).list_jobs()
        assert (await job.wait()).exit_code == 0
    assert not sleeper.processes()
    assert (await workspace.run(["echo", "again"])).stdout == "again\n"


async def test_command_whose_job_is_stopped_ends_and_is_not_repeated(ctx, workspace):
    async def stop():
        await until(partial(workspace.exists, "written"))
        [job] = await (await ctx.require(Sandbox)).list_jobs()
        await job.stop(grace=0)

    async with anyio.create_task_group() as group:
        group.start_soon(stop)
        script = "echo one >> runs; touch written; sleep 99"
        assert (await workspace.run(script, shell=True)).exit_code == 137
    assert await workspace.read_text("runs") == "one\n"


async def test_unconfined_sandbox_runs_parallel_commands(settings):
    builder = ContextBuilder({**settings, "providers": {"sandbox": "unconfined"}})
    said = {}

    async def say(word):
        said[word] = (await backend.run(["printf", word])).stdout

    async with builder.build() as runtime, runtime.context() as ctx:
        backend = as_workspace(ctx)
        async with anyio.create_task_group() as group:
            for word in "abcdefgh":
                group.start_soon(say, word)
    assert said == {word: word for word in "abcdefgh"}


async def test_timeout_ends_the_command_and_keeps_its_output(workspace):
    sleeper = Sleeper()
    with pytest.raises(WorkspaceTimeoutError) as caught:
        await workspace.run(f"echo begun && : > begun; {sleeper}", shell=True, timeout=1)
    assert caught.value.stdout == "begun\n" or not await workspace.exists("begun")
    assert not sleeper.processes()


async def test_cancelled_command_leaves_no_process_and_no_file(ctx, workspace):
    sleeper = Sleeper()
    async with anyio.create_task_group() as group:
        group.start_soon(partial(workspace.run, f": > begun; {sleeper}", shell=True))
        await until(partial(workspace.exists, "begun"))
        group.cancel_scope.cancel()
    assert not sleeper.processes()
    assert "command" not in (await (await ctx.require(Sandbox)).run("ls -R /tmp/.onhand*")).stdout


async def test_wildcard_that_clears_tmp_does_not_find_the_commands_own_files(workspace):
    found = await workspace.run("echo /tmp/onhand_*; ls -d /tmp/.onhand_*", shell=True)
    assert (found.exit_code, found.stdout.splitlines()[0]) == (0, "/tmp/onhand_*")


@pytest.mark.parametrize(
    "script", ["head -c 10485761 /dev/zero", "head -c 11M /dev/zero; sleep 99"]
)
async def test_output_past_the_limit_is_an_error(workspace, script):
    with pytest.raises(WorkspaceOutputLimitError, match="10 MiB"):
        await workspace.run(script, shell=True)


async def test_output_and_variables_are_only_the_commands_own(workspace):
    script = 'echo "exit 9"; echo overflow >&2; printf %s "$PATH$ODD"; kill -9 $$'
    env = {"PATH": "/nowhere", "TMPDIR": "/nowhere", "ODD": "{ '$(x)\"\n"}
    result = await workspace.run(script, shell=True, env=env)
    assert (result.exit_code, result.stderr) == (137, "overflow\n")
    assert result.stdout == "exit 9\n/nowhere{ '$(x)\"\n"


async def test_without_a_sandbox_it_has_files_and_no_commands(settings):
    builder = ContextBuilder({**settings, "disable": ["sandbox"]})
    async with builder.build() as runtime, runtime.context() as ctx:
        backend = as_workspace(ctx)
        await HostWorkspace(backend).write_text("a.txt", "a")
        assert await (await ctx.require(Workspace)).read_text("a.txt") == "a"
        assert not isinstance(backend, SupportsCommands)


async def test_without_a_workspace_it_says_what_to_set():
    async with ContextBuilder().build() as runtime, runtime.context() as ctx:
        with pytest.raises(WorkspaceUnavailableError, match=r"workspace\.root"):
            await as_workspace(ctx).working_dir()
