import pytest

WRONG_BACKEND = """
import pytest
from onhand.capabilities import Thread
from onhand.testing.conformance import TenantConformance, ThreadConformance
from onhand_plugins.threads import store
from onhand_plugins.threads.state import DatabaseThreadState

async def change_unlocked(self, key, change):
    await self.write_value(key, change(await self.read_value(key, None)))

@pytest.fixture(autouse=True)
def faults(monkeypatch):
    monkeypatch.setattr(DatabaseThreadState, "change_value", change_unlocked)
    monkeypatch.setattr(store, "_user_column", lambda user_id: "")
    monkeypatch.setattr(store, "tenant_column", lambda tenant: (tenant or "").lower())

@pytest.fixture
def anyio_backend():
    return "asyncio"

class TestThreads(ThreadConformance):
    pass

class TestTenants(TenantConformance):
    capability = Thread

    async def write(self, thread, n):
        await thread.state.push("k", n)

    async def read(self, thread):
        return await thread.state.get("k", [])
"""

CATCHERS = [
    "test_parallel_changes_lose_nothing",
    "test_same_id_is_another_thread_for_another_user",
    "test_each_tenant_sees_its_own_data_alone",
]


@pytest.mark.filterwarnings("ignore")
def test_suites_catch_lost_updates_and_mixed_up_users_and_tenants(pytester):
    pytester.makeconftest('pytest_plugins = ["onhand.testing"]')
    pytester.makepyfile(WRONG_BACKEND)
    chosen = " or ".join([*CATCHERS, "test_window_keeps_the_last_items"])
    pytester.runpytest_subprocess("-k", chosen, "--tb=no").assert_outcomes(failed=3, passed=1)
