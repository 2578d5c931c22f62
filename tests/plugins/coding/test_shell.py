import re
import socket
import subprocess

import anyio
import pytest

from tests.support.options import program
from tests.support.sandboxed import Sleeper
from tests.support.waiting import until

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("_needs_sandbox")]


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server


@pytest.fixture
def onhand_settings(onhand_settings, listener):
    return {**onhand_settings, "coding": {"ports": [listener.getsockname()[1]]}}


async def start(model, command, **more):
    return (await model.ok("bash", command=command, background=True, **more)).split()[2]


async def test_command_gives_both_streams_in_order_and_its_exit_code(model, onhand_events):
    await model.ok("write_file", file_path="f", content="one\n")
    onhand_events.events.clear()
    text = await model.ok("bash", command="cat f; echo two >&2; printf three; exit 3")
    assert text == "one\ntwo\nthree\n[exit code 3]"
    assert "".join(data["text"] for data in onhand_events.data("tool.chunk")) == "one\ntwo\nthree"


async def test_flood_of_output_keeps_its_start_and_end_and_counts_the_rest(model):
    flood = "printf START; head -c 30000000 /dev/zero | tr '\\0' x; echo BOOM; exit 3"
    text = await model.ok("bash", command=flood)
    assert len(text) < 30_100
    assert (text[:6], text[-19:]) == ("STARTx", "xBOOM\n[exit code 3]")
    left_out = int(re.search(r"\[([\d,]+) characters left out\]", text)[1].replace(",", ""))
    assert left_out + sum(map(len, re.findall("xx+", text))) == 30_000_000


async def test_timeout_gives_the_output_so_far_and_leaves_no_process(model):
    sleeper = Sleeper()
    for timeout in 0.5, 20:  # a loaded machine may not get as far as the echo in the first
        text = await model.ok("bash", command=f"{sleeper} & echo started; wait", timeout=timeout)
        assert not sleeper.processes()
        if "started" in text:
            break
    assert text == f"started\n[killed: timed out after {timeout} s]"


async def test_cancelled_command_leaves_no_process(model):
    sleeper = Sleeper()
    model.ctx.on("tool.chunk", lambda _: model.ctx.cancel())
    result = await model.call("bash", command=f"{sleeper} & echo started; wait")
    assert (result.error.kind, sleeper.processes()) == ("cancelled", [])


async def test_commands_that_would_wait_for_a_person_return(model, root):
    subprocess.run([program("git", install="git"), "init", "-q", root], check=True)
    assert await model.ok("bash", command="cat") == "[exit code 0]"
    commit = "touch f; git add f; git -c user.name=a -c user.email=a@example.com commit"
    assert (await model.ok("bash", command=commit)).endswith("[exit code 1]")


async def test_change_by_a_command_is_noticed_by_write_file(model):
    await model.ok("write_file", file_path="f", content="mine")
    await model.ok("bash", command="echo formatted > f")
    assert "has changed" in await model.refused("write_file", file_path="f", content="stale")


async def test_job_outlives_its_context_and_each_line_is_shown_once(onhand_runtime, model_in, root):
    script = "echo first; until [ -e go ]; do sleep 0.01; done; echo second; exit 4"
    async with onhand_runtime.context(thread_id="t") as ctx:
        model = model_in(onhand_runtime, ctx)
        job = await start(model, script)
        with anyio.fail_after(60):
            while (text := await model.ok("job_output", job_id=job, wait=0.01)) == "[running]":
                pass
        assert text == "first\n[running]"
    (root / "go").touch()
    async with onhand_runtime.context(thread_id="t") as ctx:
        text = await model_in(onhand_runtime, ctx).ok("job_output", job_id=job, wait=60)
        assert text == "second\n[exit code 4]"


async def test_stopped_job_leaves_no_process(model):
    sleeper = Sleeper()
    job = await start(model, str(sleeper))
    await until(sleeper.processes)
    assert (await model.ok("job_stop", job_id=job), sleeper.processes()) == ("[stopped]", [])
    assert await model.refused("job_stop", job_id="x") == "there is no job 'x'"


async def test_job_starts_only_with_a_port_that_is_allowed_and_free(model, listener):
    sleeper, port = Sleeper(), listener.getsockname()[1]
    job = {"command": str(sleeper), "background": True}
    assert f"use one of [{port}]" in await model.refused("bash", **job, port=0)
    assert str(port) in await model.refused("bash", **job, port=port)
    assert "background=true" in await model.refused("bash", command="true", port=port)
    assert not sleeper.processes()
    listener.close()
    assert (await model.ok("bash", **job, port=port)).endswith(f"http://127.0.0.1:{port}")
