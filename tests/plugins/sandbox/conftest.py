from contextlib import asynccontextmanager

import pytest

from onhand import ContextBuilder
from onhand.capabilities import Sandbox
from tests.support.options import program


@pytest.fixture(autouse=True)
def _needs_bubblewrap():
    program("bwrap", install="bubblewrap")


@pytest.fixture
def root(tmp_path):
    folder = tmp_path / "workspace"
    folder.mkdir()
    return folder


@pytest.fixture
def build(root, tmp_path):
    """`build(provider, **sandbox settings)` gives a runtime to enter."""

    def build(provider=None, *, config=None, tenants=None, **sandbox):
        settings = {"data_dir": tmp_path / "data", "workspace": {"root": root}, "sandbox": sandbox}
        if tenants:
            settings["workspace"]["tenants"] = tenants
        if provider:
            settings["providers"] = {"sandbox": provider}
        return ContextBuilder(settings, config=config, only=["workspace", "sandbox"]).build()

    return build


@pytest.fixture
def open_sandbox(build):
    """As `build`, for the sandbox of one context."""

    @asynccontextmanager
    async def open_sandbox(provider=None, **settings):
        async with build(provider, **settings) as runtime, runtime.context() as ctx:
            yield await ctx.require(Sandbox)

    return open_sandbox


@pytest.fixture(params=["bubblewrap", "unconfined"])
def provider(request):
    return request.param
