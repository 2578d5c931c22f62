import pytest

from onhand.capabilities import Thread, Threads
from onhand.testing.conformance import TenantConformance, ThreadConformance


@pytest.fixture
def anyio_backend(engine_settings):
    """Each engine once, and each event loop once."""
    return "asyncio" if "database" in engine_settings else "trio"


class OnEachEngine:
    @pytest.fixture
    def onhand_settings(self, engine_settings):
        return engine_settings


class TestOnDatabase(OnEachEngine, ThreadConformance):
    pass


class TestTenantsOfThread(OnEachEngine, TenantConformance):
    capability = Thread

    async def write(self, thread, n):
        await thread.state.push("numbers", n)

    async def read(self, thread):
        return await thread.state.get("numbers", [])


class TestTenantsOfThreads(OnEachEngine, TenantConformance):
    capability = Threads

    async def write(self, threads, n):
        await threads.open(str(n)).set_metadata({"n": n})

    async def read(self, threads):
        return [info.metadata["n"] for info in await threads.list_all_threads()]
