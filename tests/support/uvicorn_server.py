"""Runs an application under the real uvicorn, and reads its server-sent events."""

import json
import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx

from tests.support.cli import as_environment
from tests.support.docs import ROOT


@dataclass
class Server:
    process: subprocess.Popen
    url: str
    log: Path

    def client(self, **options):
        return httpx.Client(base_url=self.url, timeout=120, trust_env=False, **options)


@contextmanager
def running_uvicorn(app, folder, settings):
    """The server, whose socket already listens: requests wait until the application is ready."""
    log = folder / "uvicorn.log"
    with socket.create_server(("127.0.0.1", 0)) as listener, log.open("w") as output:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        process = subprocess.Popen(
            [sys.executable, "-m", "uvicorn", app, "--fd", str(listener.fileno())],
            cwd=folder,
            env={**os.environ, **as_environment(settings), "PYTHONPATH": str(ROOT)},
            pass_fds=[listener.fileno()],
            stdout=output,
            stderr=output,
        )
    try:
        yield Server(process, url, log)
    finally:
        process.terminate()
        try:
            process.wait(60)
        finally:
            process.kill()


def events_of(lines):
    """The parsed data of each event, which must name its own type."""
    name = None
    for line in lines:
        if line.startswith("event: "):
            name = line.removeprefix("event: ")
        elif line.startswith("data: "):
            event = json.loads(line.removeprefix("data: "))
            assert event["type"] == name
            yield event
