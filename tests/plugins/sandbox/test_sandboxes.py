from pathlib import Path

import anyio
import pytest

from onhand import Conflict, ContextBuilder, InvalidInput, LimitExceeded, NotFound
from onhand.capabilities import Sandboxes
from tests.support.sandboxed import Sleeper, first_line
from tests.support.waiting import until

pytestmark = pytest.mark.anyio


@pytest.fixture
async def sandboxes(build):
    async with build(max_sandboxes=3) as runtime:
        yield await runtime.require(Sandboxes)


def files_in(folder):
    return {path for path in folder.rglob("*") if not path.is_dir()}


async def test_whole_life_of_a_sandbox_leaves_nothing_behind(sandboxes, tmp_path):
    before, sleeper = files_in(tmp_path), Sleeper()
    inputs = {"src/count.sh": "while :; do echo >> count; sleep 0.01; done", "data": b"\xff\0"}
    first = await sandboxes.create(files=inputs, metadata={"task": "7"})
    assert (await first.run("pwd; wc -c < data; touch count")).stdout == "/workspace\n2\n"

    async def counts_past(sandbox, count):
        with anyio.fail_after(60):
            while len(await sandbox.read_bytes("count")) <= count:  # noqa: ASYNC110
                await anyio.sleep(0.01)

    job = await first.start(f"{sleeper} & setsid sh src/count.sh & wait")
    await counts_past(first, 0)

    await first.pause()
    count = len(await first.read_bytes("count"))
    await anyio.sleep(0.2)
    assert len(await first.read_bytes("count")) == count
    [info] = await sandboxes.list_sandboxes()
    assert (info.id, info.state, info.metadata) == (first.id, "paused", {"task": "7"})
    with pytest.raises(Conflict, match="paused"):
        await first.run("true")

    await (await sandboxes.connect(first.id)).resume()
    await counts_past(first, count)

    snapshot = await first.snapshot()
    second = await sandboxes.create(snapshot_id=snapshot.id, files={"extra": "é"})
    copied = len(await second.read_bytes("count"))
    await counts_past(first, copied + 2)
    assert len(await second.read_bytes("count")) == copied > count
    assert (await second.read_bytes("data"), await second.read_text("extra")) == (b"\xff\0", "é")
    assert not (await first.run("test -e extra")).ok

    assert (await first.destroy(), await first.destroy()) == (True, False)
    await second.destroy()
    assert await sandboxes.delete_snapshot(snapshot.id)
    assert not (await job.status()).running
    assert (sleeper.processes(), files_in(tmp_path)) == ([], before)
    assert (await sandboxes.list_sandboxes()).items == []
    assert (await sandboxes.list_snapshots()).items == []
    for use in first.run("true"), first.read_bytes("data"), sandboxes.connect(first.id):
        with pytest.raises(NotFound):
            await use


async def test_one_shot_run_needs_no_workspace_and_keeps_nothing(tmp_path):
    async with ContextBuilder({"data_dir": tmp_path}, only=["sandbox"]).build() as runtime:
        sandboxes = await runtime.require(Sandboxes)
        result = await sandboxes.run("cat a -", files={"a": "1"}, stdin="2")
        assert (result.stdout, len(await sandboxes.list_sandboxes())) == ("12", 0)


async def test_pause_right_after_a_start_holds_and_destroy_ends_the_paused(sandboxes):
    sleeper = Sleeper()
    async with await sandboxes.create() as sandbox:
        await sandbox.start(f"while :; do {sleeper} & sleep 0.005; done")
        await sandbox.pause()
        await sandbox.snapshot()
        await anyio.sleep(0.05)
        paused = sleeper.processes()
        await anyio.sleep(0.2)
        assert sleeper.processes() == paused != []
    assert sleeper.processes() == []


async def test_running_command_waits_out_a_pause(sandboxes):
    sandbox, started, results = await sandboxes.create(), anyio.Event(), []

    async def run():
        script = "echo; until [ -e go ]; do sleep 0.01; done"
        results.append(await sandbox.run(script, on_stdout=lambda _: started.set()))

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(run)
        await started.wait()
        await sandbox.pause()
        await sandbox.write_text("go", "")
        await anyio.sleep(0.1)
        assert results == []
        await sandbox.resume()
        await until(lambda: results)
    assert results[0].ok


async def test_snapshot_keeps_modes_and_links_and_outlasts_the_runtime(build, tmp_path):
    (canary := tmp_path / "canary").write_text("canary")
    async with build() as runtime:
        sandbox = await (await runtime.require(Sandboxes)).create(files={"tool": "echo ran"})
        await sandbox.run(f"chmod 750 tool; ln -s {canary} link; mkfifo pipe; mkdir empty")
        snapshot = await sandbox.snapshot()
    async with build() as runtime:
        sandboxes = await runtime.require(Sandboxes)
        assert (await sandboxes.list_snapshots()).items == [snapshot]
        assert (await sandboxes.list_sandboxes()).items == []
        script = "./tool; stat -c %a tool; readlink link; stat -c %F pipe empty; cat link"
        result = await sandboxes.run(script, snapshot_id=snapshot.id)
    assert result.stdout.split() == ["ran", "750", str(canary), "fifo", "directory"]


async def test_file_access_never_leads_outside(sandboxes, tmp_path):
    (canary := tmp_path / "canary").write_text("canary")
    sandbox = await sandboxes.create(files={"real": "own", "binary": b"\xff"})
    await sandbox.run(f"ln -s {canary} out; ln -s {tmp_path} up; ln -s real in; mkfifo pipe")
    assert await sandbox.read_text("in") == await sandbox.read_text("/workspace/real") == "own"
    for path in "out", "up/canary", "../tmp/x", str(canary), "pipe", ".", "real/x", "", "\0":
        with pytest.raises(InvalidInput):
            await sandbox.read_bytes(path)
        with pytest.raises(InvalidInput):
            await sandbox.write_bytes(path, b"changed")
    assert canary.read_text() == "canary"
    with pytest.raises(NotFound, match="missing"):
        await sandbox.read_bytes("missing")
    with pytest.raises(InvalidInput, match="encoding"):
        await sandbox.read_text("binary")
    await sandbox.run("truncate -s 1G huge")
    with pytest.raises(LimitExceeded, match="256 MiB"):
        await sandbox.read_bytes("huge")


async def test_refused_creation_leaves_no_sandbox(sandboxes):
    with pytest.raises(InvalidInput, match="outside"):
        await sandboxes.create(files={"fine": "1", "../escape": "2"})
    for unknown in f"snapshot_{'0' * 32}", "..", "", "\0":
        with pytest.raises(NotFound):
            await sandboxes.create(snapshot_id=unknown)
        assert not await sandboxes.delete_snapshot(unknown)
    created = [(await sandboxes.create()).id for _ in range(3)]
    with pytest.raises(LimitExceeded, match="max_sandboxes"):
        await sandboxes.create()
    assert [info.id for info in await sandboxes.list_sandboxes()] == created


async def test_tenants_see_only_their_own_sandboxes_and_snapshots(build):
    async with build() as runtime:
        async with runtime.context(tenant="a") as ctx:
            sandbox = await (await ctx.require(Sandboxes)).create()
            snapshot = await sandbox.snapshot()
        for tenant in "b", None:
            async with runtime.context(tenant=tenant) as ctx:
                others = await ctx.require(Sandboxes)
                assert len(await others.list_sandboxes()) == len(await others.list_snapshots()) == 0
                assert not await others.delete_snapshot(snapshot.id)
                for use in others.connect(sandbox.id), others.create(snapshot_id=snapshot.id):
                    with pytest.raises(NotFound):
                        await use
        assert await others.for_tenant("a").connect(sandbox.id) is sandbox


async def test_runtime_destroys_what_is_left_even_if_paused_or_very_deep(build, tmp_path):
    sleeper = Sleeper()
    async with build() as runtime:
        sandbox = await (await runtime.require(Sandboxes)).create()
        assert (await sandbox.run(f"mkdir -p {Path(*'d' * 1200)}")).ok
        await first_line(await sandbox.start(f"echo; {sleeper}"))
        await sandbox.pause()
    assert (sleeper.processes(), list((tmp_path / "data/sandbox").iterdir())) == ([], [])


async def test_argument_of_the_wrong_kind_is_named(sandboxes):
    sandbox = await sandboxes.create(files={"a": "1"})
    snapshot = await sandbox.snapshot()
    for use, cause in [
        (lambda: sandbox.read_text("a", "nope"), "'nope' is not a text encoding"),
        (lambda: sandbox.run("true", env=["A=1"]), "env must be a mapping"),
        (lambda: sandbox.run("echo", on_stdout="log"), "on_stdout must be a function"),
        (lambda: sandboxes.create(files=["a"]), "files must be a mapping"),
        (lambda: sandboxes.create(snapshot_id=snapshot), "id must be a string"),
        (lambda: sandboxes.delete_snapshot(snapshot), "id must be a string"),
    ]:
        with pytest.raises(InvalidInput, match=cause):
            await use()
    assert len(await sandboxes.list_sandboxes()) == 1
