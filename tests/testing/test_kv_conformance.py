import pytest

BACKEND = """
import pytest
from onhand.capabilities import Database, EncodedValue
from onhand.testing.conformance import KeyValueConformance
from onhand_plugins.kv.store import SCHEMA, DatabaseKeyValue

class Wrong(DatabaseKeyValue):
{fault}

class TestWrong(KeyValueConformance):
    @pytest.fixture
    def anyio_backend(self):
        return "asyncio"

    @pytest.fixture
    async def kv(self, onhand_runtime):
        database = await onhand_runtime.require(Database)
        await database.migrate(SCHEMA)
        return Wrong(database)
"""

FAULTS = """
    def for_tenant(self, tenant):
        return self

    async def change_record(self, namespace, key, change, ttl, *, keep_expiry):
        value = change((await self.read_records(namespace, [key])).get(key))
        return await super().change_record(
            namespace, key, lambda _: value, ttl, keep_expiry=keep_expiry
        )

    async def scan_keys(self, namespace, prefix, contains, after, limit):
        return await super().scan_keys(namespace, prefix.replace("%", ""), contains, after, limit)
"""


@pytest.mark.filterwarnings("ignore")
def test_suite_catches_each_fault_of_a_wrong_backend(pytester):
    pytester.makeconftest('pytest_plugins = ["onhand.testing"]')
    pytester.makepyfile(BACKEND.format(fault=FAULTS))
    result = pytester.runpytest_subprocess("-rf", "--tb=no")
    failed = {line.split("::")[2].split()[0] for line in result.outlines if "FAILED" in line}
    assert failed >= {
        "test_tenants_see_nothing_of_each_other",
        "test_parallel_changes_lose_nothing",
        "test_names_are_only_text",
    }
    assert result.parseoutcomes()["passed"] > 15
