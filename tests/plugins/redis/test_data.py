import io
import json

import anyio
import pytest

from onhand import Conflict, ContextBuilder
from onhand.capabilities import Archive, Database, KeyValue, Locks, Streams
from tests.services import kv as kv_service
from tests.services import stream as stream_service

pytestmark = pytest.mark.anyio

FUTURE_TOKEN = 4 * 10**15


async def export(runtime):
    file = io.BytesIO()
    await (await runtime.require(Archive)).export_to(file)
    return file.getvalue()


async def load(runtime, exported, **options):
    await (await runtime.require(Archive)).import_from(io.BytesIO(exported), **options)


def rows_of(exported, owners):
    """The rows of those schemas, whatever the order of rows and of columns."""
    rows = []
    for line in map(json.loads, exported.splitlines()):
        if isinstance(line, dict):
            heading = line
        elif heading["owner"] in owners:
            rows.append(
                json.dumps(dict(zip(heading["columns"], line, strict=True)), sort_keys=True)
            )
    return sorted(rows)


async def fill(runtime):
    for n, tenant in enumerate([None, "red"]):
        async with runtime.context(tenant=tenant) as ctx:
            await kv_service.write(ctx, n)
            await stream_service.write(ctx, n)
    await (await runtime.require(KeyValue)).set_many("many", {str(n): n for n in range(1000)})
    streams = await runtime.require(Streams)
    await streams.append_many((await streams.create("many")).id, list(range(1000)))
    await streams.append((await streams.create("large", kind="bytes")).id, bytes(5_000_000))
    await streams.abort((await streams.create("failed")).id, "why")


async def test_export_moves_from_sqlite_to_redis_and_back_unchanged(redis_settings, tmp_path):
    async with ContextBuilder({"data_dir": tmp_path / "first"}).build() as runtime:
        await fill(runtime)
        exports = [await export(runtime)]
    for settings in (redis_settings, {"data_dir": tmp_path / "last"}):
        async with ContextBuilder(settings).build() as runtime:
            await load(runtime, exports[-1])
            async with runtime.context(tenant="red") as ctx:
                assert await kv_service.read(ctx) == await stream_service.read(ctx) == {1}
            exports.append(await export(runtime))
    first, on_redis, last = (rows_of(each, ["kv", "stream"]) for each in exports)
    assert len(first) > 2000
    assert first == on_redis == last


async def test_exports_at_the_same_time_are_each_whole(redis_settings):
    exports = []

    async def export_one():
        exports.append(rows_of(await export(runtime), ["stream"]))

    async with ContextBuilder(redis_settings).build() as runtime:
        streams = await runtime.require(Streams)
        for n in range(20):
            await streams.append((await streams.create("ns")).id, n)
        await export_one()
        async with anyio.create_task_group() as tasks:
            for _ in range(4):
                tasks.start_soon(export_one)
    assert len(exports[0]) == 40
    assert exports == [exports[0]] * 5


async def test_tokens_go_on_increasing_across_export_and_import(redis_settings, tmp_path):
    async with ContextBuilder({"data_dir": tmp_path / "first"}).build() as runtime:
        async with (await runtime.require(Locks)).hold("job"):
            pass
        ahead = f"UPDATE onhand_locks SET token = {FUTURE_TOKEN}"  # as a fast clock would leave it
        await (await runtime.require(Database)).write(lambda db: db.execute(ahead))
        exported = await export(runtime)
    tokens = []
    for settings in ({"data_dir": tmp_path / "a"}, redis_settings, {"data_dir": tmp_path / "b"}):
        async with ContextBuilder(settings).build() as runtime:
            await load(runtime, exported)
            async with (await runtime.require(Locks)).hold("job", wait=0) as token:
                tokens.append(token - FUTURE_TOKEN)
            exported = await export(runtime)
    assert tokens == [1, 2, 3]


async def test_import_replaces_data_only_when_asked(redis_settings):
    async with ContextBuilder(redis_settings).build() as runtime:
        kv = await runtime.require(KeyValue)
        await kv.set("ns", "old", 1)
        exported = await export(runtime)
        await kv.set("ns", "new", 2)
        with pytest.raises(Conflict):
            await load(runtime, exported)
        await load(runtime, exported, replace=True)
        assert await kv.get_many("ns", ["old", "new"]) == {"old": 1}


async def test_what_has_expired_leaves_nothing_behind(redis_settings, redis_server):
    async with ContextBuilder(redis_settings).build() as runtime:
        kv, streams = await runtime.require(KeyValue), await runtime.require(Streams)
        id = (await streams.create("ns", ttl=2)).id
        await streams.append(id, 1)
        await kv.set_many("ns", {str(n): n for n in range(600)}, ttl=0.01)
        while await streams.get(id):  # noqa: ASYNC110 - the server's clock
            await anyio.sleep(0.1)
        await anyio.sleep(0.05)
        await kv.sweep()
        await streams.sweep()
    keys = redis_server.command("KEYS", f"onhand:{{{redis_settings['project']}}}:*")
    assert {key.rpartition(b":")[2] for key in keys} == {b"format", b"counter"}


async def test_listing_finds_a_key_behind_many_that_have_expired(redis_settings):
    async with ContextBuilder(redis_settings).build() as runtime:
        kv = await runtime.require(KeyValue)
        await kv.set_many("ns", {str(n): n for n in range(1000)}, ttl=0.01)
        await kv.set("ns", "live", 1)
        await anyio.sleep(0.05)
        assert [info.key for info in await kv.list_keys("ns", limit=1)] == ["live"]
        assert (await kv.list_namespaces()).items == ["ns"]
