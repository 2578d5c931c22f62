"""Follows docs/getting-started.md in one shell and a browser, and checks the output that it shows.

Only the page's ports and its database's URL are replaced. Its commands that install onhand run with
`--full`; otherwise this environment stands in for the one that they make.
"""

import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from tests.support.console import ON_ASYNCIO, Tab
from tests.support.docs import ROOT, save_files
from tests.support.options import program

pytestmark = [*ON_ASYNCIO, pytest.mark.load, pytest.mark.timeout(900)]

PAGE = ROOT / "docs/getting-started.md"
END = "-- the command ended with "


class Shell:
    def __init__(self, process):
        self._process = process

    def run(self, command):
        """What a command prints. It must succeed."""
        self.start(f'{command}\necho "{END}$?"')
        output, _, status = self.read_through(END).partition(END)
        assert status == "0\n", (command, output)
        return output

    def start(self, command):
        print(command, file=self._process.stdin, flush=True)

    def read_through(self, text):
        output = ""
        while text not in output:
            line = self._process.stdout.readline()
            assert line, output
            output += line
        return output


@pytest.fixture
def shell(tmp_path):
    program("curl", install="curl")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = {**os.environ, "PATH": path, "no_proxy": "127.0.0.1", "BOT_MODEL": ""}
    with subprocess.Popen(
        ["bash"],
        cwd=tmp_path,
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        start_new_session=True,
    ) as process:
        yield Shell(process)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def with_free_ports(text):
    with ExitStack() as held:
        for port in "8000", "8420":
            listener = held.enter_context(socket.create_server(("127.0.0.1", 0)))
            text = re.sub(rf"\b{port}\b", str(listener.getsockname()[1]), text)
    return text


def steps_of(text):
    """Each command of the page, with the output that the page shows for it."""
    sessions = "".join(re.findall(r"^```console\n(.*?)^```", text, re.DOTALL | re.MULTILINE))
    return re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", sessions, re.MULTILINE)


def is_shown_as(output, shown):
    """Whether the output is as shown, where `...` stands for any text, and spacing may differ."""
    parts = (re.escape(" ".join(part.split())) for part in shown.split("..."))
    return re.fullmatch(".*".join(parts), " ".join(output.split())) is not None


async def approve_the_refund(chromium, link):
    tab = await Tab.open(chromium)
    await tab.page.goto(link)
    await tab.page.get_by_role("link", name="Change").click()
    await tab.follow("org:acme")
    await tab.follow("refund")
    await tab.sees("My parcel never came.")
    await tab.press("Approve")
    await tab.sees("Refunded 400 on order 2.")
    await tab.page.get_by_role("navigation").get_by_role("link", name="Calls").click()
    await tab.sees("look_up")
    await tab.page.context.close()
    assert tab.errors == []


async def test_tutorial_works_as_written(shell, chromium, postgres_server, tmp_path, size):
    text = with_free_ports(PAGE.read_text("utf-8"))
    postgres_server.sql("CREATE DATABASE support_bot")
    text = re.sub(r"postgresql://\S+", postgres_server.url_for(database="support_bot"), text)

    if size(small=False, full=True):
        shell.run(f"git clone -q '{ROOT}' onhand && cd onhand")
        for command in re.search(r"```sh\n(.*?)```", text, re.DOTALL)[1].splitlines():
            shell.run(command)
    else:
        shell.run("mkdir support-bot && cd support-bot")
    save_files(PAGE, tmp_path / "support-bot")
    # A reader may have a job of their own, which the page must neither stop nor wait for.
    shell.run("sleep 3600 & OWN_JOB=$!")

    for command, shown in steps_of(text):
        if command.startswith("onhand console"):
            shell.start(command)
            output = shell.read_through("token=")
            await approve_the_refund(chromium, output.split()[-1])
            shell.read_through("Signed in.")
        elif command.startswith("kill"):
            # A process that is stopped while it starts ends with the signal's status.
            output = shell.run(f"{command} || test $? = {128 + signal.SIGTERM}")
        else:
            output = shell.run(command)
        assert is_shown_as(output, shown), (command, output)
    assert shell.run("jobs -pr") == shell.run("echo $OWN_JOB")
