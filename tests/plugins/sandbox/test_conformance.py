import pytest

from onhand.capabilities import Sandbox, Sandboxes
from onhand.testing.conformance import SandboxConformance


class TestBubblewrap(SandboxConformance):
    pass


class TestUnconfined(SandboxConformance):
    @pytest.fixture
    def anyio_backend(self):
        return "asyncio"

    @pytest.fixture
    def onhand_builder(self, onhand_builder):
        return onhand_builder.use(Sandbox, "unconfined")


class TestDisposable(SandboxConformance):
    @pytest.fixture
    def anyio_backend(self):
        return "trio"

    @pytest.fixture
    async def sandbox(self, onhand_context):
        return await (await onhand_context.require(Sandboxes)).create()
