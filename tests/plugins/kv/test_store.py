from functools import partial

import anyio
import pytest

from onhand import ContextBuilder, InvalidInput, LimitExceeded
from onhand.capabilities import Database, KeyValue
from onhand.capabilities._counting import adding
from tests.plugins.database.common import all_waiting

pytestmark = pytest.mark.anyio


@pytest.fixture
def onhand_settings(engine_settings):
    return {**engine_settings, "kv": {"sweep_interval": 0.05}}


async def test_expired_keys_of_all_tenants_are_swept_by_themselves(onhand_runtime):
    kv, database = await onhand_runtime.require(KeyValue), await onhand_runtime.require(Database)
    await kv.for_tenant("red").set_many("ns", {str(n): n for n in range(700)}, ttl=0.01)
    await kv.set("ns", "kept", 1)
    with anyio.fail_after(60):
        while await database.read(lambda db: db.value("SELECT COUNT(*) FROM onhand_kv")) > 1:  # noqa: ASYNC110
            await anyio.sleep(0.02)
    assert await kv.get("ns", "kept") == 1


async def test_contexts_see_their_own_tenants_keys(onhand_runtime):
    for tenant in "red", "blue", None:
        async with onhand_runtime.context(tenant=tenant) as ctx:
            assert await (await ctx.require(KeyValue)).add("ns", "k", tenant)


async def test_wrong_arguments_are_refused(onhand_runtime):
    kv = await onhand_runtime.require(KeyValue)

    async def async_function(value): ...

    for attempt, error in [
        (kv.get("", "k"), InvalidInput),
        (kv.get("ns", "k" * 1025), LimitExceeded),
        (kv.set("ns", "k", 1, ttl=0), InvalidInput),
        (kv.get_many("ns", "key"), InvalidInput),
        (kv.get_many("ns", [str(n) for n in range(1001)]), LimitExceeded),
        (kv.set_many("ns", dict.fromkeys("abcde", bytes(16_000_000))), LimitExceeded),
        (kv.list_keys("ns", limit=0), InvalidInput),
        (kv.increment("ns", "k", "1"), InvalidInput),
        (kv.update("ns", "k", adding(0.5, "k"), 10**400), InvalidInput),
        (kv.update("ns", "k", async_function), InvalidInput),
    ]:
        with pytest.raises(error):
            await attempt
    assert (await kv.list_namespaces()).items == []


async def test_update_may_change_its_default_in_place(onhand_runtime):
    kv, default = await onhand_runtime.require(KeyValue), []
    assert await kv.update("ns", "k", lambda items: items.append(1) or items, default) == [1]
    assert default == []


async def test_sets_that_wait_together_keep_their_own_place_and_ttl(sqlite_settings):
    async with ContextBuilder(sqlite_settings).build() as runtime:
        kv = await runtime.require(KeyValue)
        red = kv.for_tenant("red")
        outcomes = await all_waiting(
            await runtime.require(Database),
            partial(kv.set, "ns", "a", "replaced"),
            partial(kv.set, "ns", "b", b"bytes"),
            partial(kv.set, "ns", "c", 3, ttl=100),
            partial(kv.set, "other", "a", 4),
            partial(red.set, "ns", "a", 5),
            partial(kv.set, "ns", "a", 1),
        )
        assert outcomes == [None] * 6
        assert await kv.get_many("ns", ["a", "b", "c"]) == {"a": 1, "b": b"bytes", "c": 3}
        assert [info.key for info in await kv.list_keys("ns") if info.expires_at] == ["c"]
        assert (await kv.get("other", "a"), await red.get("ns", "a")) == (4, 5)
