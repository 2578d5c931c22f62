"""Starts the real `onhand serve`, and reaches it with the SDK's client."""

import os
import re
import subprocess
import sys
from contextlib import asynccontextmanager, contextmanager

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from onhand import ContextBuilder, User
from onhand.capabilities import Credentials
from tests.support.docs import ROOT
from tests.support.telemetry import NO_TELEMETRY
from tests.support.waiting import block_until

SERVE = [sys.executable, "-m", "onhand", "serve"]
SCENARIO_APP = [
    *("--app", "tests.integrations.hosts.scenario_app:builder"),
    *("--tools", "tests.integrations.hosts.scenario_app:tools"),
]


def environment(folder):
    """As little as a desktop client gives."""
    return {"ONHAND_DATA_DIR": str(folder / "data"), "PYTHONPATH": str(ROOT), **NO_TELEMETRY}


def api_keys(folder, *users):
    builder = ContextBuilder({"data_dir": folder / "data"})
    with builder.build_sync() as runtime, runtime.context() as ctx:
        create = ctx.run_async(ctx.require, Credentials).shared.create_api_key
        return {user: ctx.run_async(create, User(user)).token.get_secret_value() for user in users}


@contextmanager
def http_server(folder, *arguments):
    """The process, with the `url` that it serves."""
    log = folder / "serve.log"
    with (
        log.open("w") as output,
        subprocess.Popen(
            [*SERVE, "--http", "--port", "0", *map(str, arguments)],
            env={**environment(folder), "PATH": os.environ["PATH"]},
            stderr=output,
        ) as process,
    ):
        try:
            address = re.compile(r"http://\S+/mcp")
            block_until(lambda: address.search(log.read_text()) or process.poll() is not None)
            found = address.search(log.read_text())
            assert found, log.read_text()
            process.url = found[0]
            yield process
        finally:
            process.terminate()
            try:
                process.wait(60)
            finally:
                process.kill()


@asynccontextmanager
async def http_client(url, key=None, headers=(), **options):
    headers = {**dict(headers), **({"Authorization": f"Bearer {key}"} if key else {})}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=120, trust_env=False) as http,
        Client(streamable_http_client(url, http_client=http), **options) as client,
    ):
        yield client


@asynccontextmanager
async def stdio_client_of(folder, *arguments, **options):
    command, *rest = [*SERVE, *map(str, arguments)]
    server = StdioServerParameters(command=command, args=rest, env=environment(folder), cwd="/")
    with (folder / "serve.log").open("a") as log:
        async with Client(stdio_client(server, errlog=log), **options) as client:
            yield client
