"""Exports and imports, through the `Archive` capability."""

import gzip
import hashlib
import io
import json
import math
import tracemalloc
from contextlib import asynccontextmanager
from itertools import pairwise

import anyio
import pytest

from onhand import (
    Capability,
    Conflict,
    ContextBuilder,
    InvalidInput,
    OnhandError,
    ServiceError,
    StorageError,
    provides,
)
from onhand.capabilities import Archive, Database, ExternalTables, KeyValue, Schema
from tests.plugins.database.common import ITEMS, Gate, add, names
from tests.services import SERVICES, SETTINGS
from tests.support.engines import with_database
from tests.support.relay import Relay

pytestmark = pytest.mark.anyio

TENANTS = {None: {1, 2}, "org:acme": {3}, "user:grün": {4, 5}}
FAMILY = Schema(
    "family",
    tables=["parents", "children"],
    migrations=[
        [
            "CREATE TABLE parents (id {serial})",
            """CREATE TABLE children (
                parent {integer} NOT NULL REFERENCES parents, "order" {text}, data {blob},
                weight {real}, count {integer}, PRIMARY KEY ("order", parent))""",
        ]
    ],
)


class Project:
    def __init__(self, runtime, database, archive):
        self.runtime, self.database, self.archive = runtime, database, archive

    async def export(self, **options):
        file = io.BytesIO()
        await self.archive.export_to(file, **options)
        return file.getvalue()

    async def load(self, export, **options):
        return await self.archive.import_from(io.BytesIO(export), **options)

    async def add(self, *item_names):
        await self.database.write(lambda db: [add(name)(db) for name in item_names])


@asynccontextmanager
async def project(settings, *schemas, only=("database",)):
    async with ContextBuilder(settings, only=only).build() as runtime:
        database = await runtime.require(Database)
        for schema in schemas:
            await database.migrate(schema)
        yield Project(runtime, database, await runtime.require(Archive))


@pytest.fixture
async def source(tmp_path):
    """A project on SQLite with the items a and b."""
    async with project({"data_dir": tmp_path / "source"}, ITEMS) as source:
        await source.add("a", "b")
        yield source


@pytest.fixture
async def target(engine_settings):
    async with project(engine_settings, ITEMS) as target:
        yield target


def data_of(export):
    """The rows and their headings. A service that was merely started adds empty tables."""
    lines = pairwise(export.splitlines())
    return [line for line, following in lines if b"[" in (line[:1], following[:1])]


def signed(*lines):
    body = b"".join(line + b"\n" for line in lines)
    return body + b'{"sha256":"%s"}\n' % hashlib.sha256(body).hexdigest().encode()


def edited(export, old, new):
    """An export with a change, and the checksum that goes with it."""
    assert old in export
    return signed(*export.replace(old, new).splitlines()[:-1])


async def test_every_service_moves_from_sqlite_to_postgresql_and_back(
    postgresql_settings, postgres_server, tmp_path
):
    postgres_server.require_pgvector()
    async with project({**SETTINGS, "data_dir": tmp_path / "first"}, only=None) as first:
        for tenant, numbers in TENANTS.items():
            async with first.runtime.context(tenant=tenant, thread_id="t") as ctx:
                for service in SERVICES.values():
                    for n in sorted(numbers):
                        await service.write(ctx, n)
        export = await first.export()
    for settings in (postgresql_settings, {"data_dir": tmp_path / "last"}):
        async with project({**SETTINGS, **settings}, only=None) as moved:
            await moved.load(export)
            original, export = export, await moved.export()
            assert data_of(export) == data_of(original)
            for tenant, numbers in TENANTS.items():
                async with moved.runtime.context(tenant=tenant, thread_id="t") as ctx:
                    for name, service in SERVICES.items():
                        assert await service.read(ctx) == numbers, name
                        await service.write(ctx, 9)
                        assert await service.read(ctx) == {*numbers, 9}, name


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_every_kind_of_value_survives(source, target):
    rows = [
        (1, "", b"", 1.0, 0),
        (1, 'B\n"\\\u2028\r😀', bytes(range(256)), 1798204422.0926831, 2**63 - 1),
        (1, "a", None, math.inf, -(2**63)),
        (1, "é", b"\0", -5e-324, None),
    ]

    def fill(db):
        db.execute("INSERT INTO parents DEFAULT VALUES")
        db.execute_many("INSERT INTO children VALUES (?, ?, ?, ?, ?)", reversed(rows))

    await source.database.migrate(FAMILY)
    await target.database.migrate(FAMILY)
    await source.database.write(fill)
    assert await target.load(await source.export()) == {"family": 5, "items": 2}
    assert (
        await target.database.read(lambda db: db.all("SELECT * FROM children ORDER BY 2")) == rows
    )
    assert data_of(await target.export()) == data_of(await source.export())


async def test_the_format_is_the_documented_one(source):
    export = await source.export()
    header, heading, *rows, _ = map(json.loads, export.splitlines())
    assert header.keys() == {"format", "version", "project", "created_at"}
    assert (header["format"], header["version"]) == ("onhand-export", 1)
    assert heading == {
        "owner": "items",
        "version": 1,
        "table": "items",
        "columns": ["id", "name", "n"],
        "last_serial": 2,
    }
    assert rows == [[1, "a", None], [2, "b", None]]
    assert signed(*export.splitlines()[:-1]) == export


async def test_serials_go_on_after_the_highest_ever_assigned(source, target):
    await source.database.write(lambda db: db.execute("DELETE FROM items WHERE id = 2"))
    await target.load(await source.export())
    await target.add("c")
    assert await target.database.read(lambda db: db.all("SELECT id FROM items")) == [(1,), (3,)]


async def test_data_is_exported_when_its_plugin_is_gone(engine_settings):
    async with project(engine_settings, ITEMS) as before:
        await before.add("a")
    async with project(engine_settings) as after:
        assert data_of(await after.export())[1:] == [b'[1,"a",null]']


async def test_an_export_is_one_snapshot(target):
    gate = Gate()
    await target.database.migrate(FAMILY)

    async def write_meanwhile():
        await gate.reached()
        await target.add("late")
        gate.open()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(write_meanwhile)
        assert b"late" not in await target.export(progress=gate.wait)


async def test_an_export_cut_at_any_byte_is_refused(source, target):
    export = await source.export()
    for size in range(len(export) - 1):
        cause = "truncated" if size >= export.index(b"\n") else "not an onhand export"
        with pytest.raises(InvalidInput, match=cause):
            await target.load(export[:size])
    assert await names(target.database) == []


async def test_an_export_with_any_byte_changed_is_refused(source, target):
    export = await source.export()
    for at in range(len(export)):
        with pytest.raises(InvalidInput):
            await target.load(export[:at] + bytes([export[at] ^ 1]) + export[at + 1 :])
    assert await names(target.database) == []


async def test_a_wrong_export_names_the_cause_and_changes_nothing_even_with_replace(source, target):
    export = await source.export()
    await target.add("mine")
    for wrong, cause in [
        (gzip.compress(export), "gunzip"),
        (export.decode().encode("utf-16"), "UTF-16"),
        (export + export, "something follows"),
        (export.replace(b'"a"', b'"x"'), "checksum"),
        (edited(export, b'export","version":1', b'export","version":2'), "upgrade onhand"),
        (edited(export, b'items","version":1', b'items","version":2'), "upgrade the items plugin"),
        (edited(export, b'"table":"items"', b'"table":"onhand_schemas"'), "is not one of"),
        (edited(export, b'"name"', b'"name\\"; --"'), "other columns"),
        (edited(export, b'"b",null', b'"b"'), "wrong number of values"),
        (edited(export, b'"b",null', b'"b",%d' % 2**63), "can't be read"),
        (edited(export, b'"b",null', b'"b",' + b"[" * 100_000), "can't be read"),
        (edited(export, b'2,"b"', b'1,"b"'), "constraint"),
    ]:
        with pytest.raises(OnhandError, match=cause):
            await target.load(wrong, replace=True)
        assert await names(target.database) == ["mine"]


async def test_a_byte_order_mark_and_crlf_change_nothing(source, target):
    await target.load(b"\xef\xbb\xbf" + (await source.export()).replace(b"\n", b"\r\n") + b"\r\n")
    assert await names(target.database) == ["a", "b"]


async def test_existing_data_is_overwritten_only_with_replace(source, target):
    await target.add("x", "y", "z")
    with pytest.raises(Conflict, match=r"already holds items data.*--replace"):
        await target.load(await source.export())
    assert await names(target.database) == ["x", "y", "z"]
    await target.load(await source.export(), replace=True)
    assert await names(target.database) == ["a", "b"]


async def test_data_that_nothing_can_take_is_left_out_only_when_asked(source, target):
    await source.database.migrate(FAMILY)
    await source.database.write(lambda db: db.execute("INSERT INTO parents DEFAULT VALUES"))
    export = await source.export()
    with pytest.raises(InvalidInput, match="--skip family"):
        await target.load(export)
    with pytest.raises(InvalidInput, match="did you mean 'family'"):
        await target.load(export, skip=["famly"])
    assert await names(target.database) == []
    assert await target.load(export, skip=["family"]) == {"items": 2}


async def test_an_export_of_an_older_version_is_migrated(source, engine_settings):
    upgrade = [
        "CREATE TABLE cache (name {text})",
        "ALTER TABLE items RENAME TO things",
        "UPDATE things SET name = name || '!'",
    ]
    newer = Schema("items", [*ITEMS.migrations, upgrade], ["things"])
    async with project(engine_settings, newer) as target:
        await target.load(await source.export())
        heading, *rows = map(json.loads, data_of(await target.export()))
    assert (heading["table"], heading["version"]) == ("things", 2)
    assert rows == [[1, "a!", None], [2, "b!", None]]


async def test_a_cancelled_import_changes_nothing(source, target):
    gate, export = Gate(), await source.export()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(lambda: target.load(export, progress=gate.wait))
        await gate.reached()
        tasks.cancel_scope.cancel()
    gate.open()
    await target.database.migrate(ITEMS)  # waits for the import's transaction to end
    assert await names(target.database) == []


async def test_an_export_that_loses_its_connection_fails_rather_than_repeating_rows(
    postgresql_settings, postgres_server
):
    with Relay(postgres_server.port) as relay:
        url = postgres_server.url_for(port=relay.port)
        async with project(with_database(postgresql_settings, url=url), ITEMS) as source:
            relay.lose_answer_to(b"COMMIT")
            with pytest.raises(StorageError, match="lost the database during the export"):
                await source.export()


@pytest.mark.load
async def test_copies_are_streamed_and_report_progress(source, target, tmp_path, size):
    count, reports = size(3000, 10_000), []
    await source.add(*["x" * 10_000] * (count - 2))
    tracemalloc.start()
    try:
        with (tmp_path / "first").open("w+b") as first, (tmp_path / "second").open("wb") as second:
            await source.archive.export_to(first)
            first.seek(0)
            await target.archive.import_from(first)
            await target.archive.export_to(second, progress=lambda *report: reports.append(report))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 20_000_000 < (tmp_path / "second").stat().st_size
    assert {("items", 0), ("items", 1000), ("items", count)} <= set(reports)


class ItemsInMemory(ExternalTables):
    def __init__(self, *rows):
        self.name, self.version, self.tables = "items", 1, {"items": ["name", "n", "id"]}
        self.rows = list(rows)

    async def export_rows(self, table):
        for row in self.rows:
            yield row

    async def import_rows(self, table, rows):
        self.rows += rows

    async def clear(self):
        self.rows.clear()


async def test_an_outside_backend_gives_its_rows_in_place_of_the_database(source, target, caplog):
    source.archive.include(ItemsInMemory(("outside", None, 7)))
    await target.load(await source.export())
    await target.add("next")
    assert await names(target.database) == ["outside", "next"]
    assert "holds items data that was not exported" in caplog.text


async def test_an_outside_backend_takes_rows_and_is_overwritten_only_with_replace(source, target):
    target.archive.include(backend := ItemsInMemory(("mine", None, 7)))
    with pytest.raises(Conflict, match="already holds items data"):
        await target.load(await source.export())
    assert backend.rows == [("mine", None, 7)]
    await target.load(await source.export(), replace=True)
    assert backend.rows == [("a", None, 1), ("b", None, 2)]
    assert await names(target.database) == []


async def test_a_failed_import_leaves_an_outside_backend_as_it_was(source, target):
    for each in (source, target):
        await each.database.migrate(FAMILY)
    await source.database.write(lambda db: db.execute("INSERT INTO parents DEFAULT VALUES"))
    repeated_key = edited(await source.export(), b"[1]\n", b"[1]\n[1]\n")
    target.archive.include(backend := ItemsInMemory(("mine", None, 7)))
    with pytest.raises(Conflict, match="constraint"):
        await target.load(repeated_key, replace=True)
    assert backend.rows == [("mine", None, 7)]


async def test_an_outside_backend_that_fails_midway_says_how_to_go_on(source, target):
    class Broken(ItemsInMemory):
        async def import_rows(self, table, rows):
            raise StorageError("its server has gone")

    target.archive.include(Broken())
    with pytest.raises(StorageError, match=r"partway .* items data: its server .* --replace"):
        await target.load(await source.export())


async def test_only_a_backend_that_fails_to_start_stops_a_copy(source, sqlite_settings):
    class Other(Capability, name="other"):
        pass

    @provides(Other)
    def on_database(database: Database) -> Other:
        raise OSError("out of order")

    @provides(KeyValue)
    def outside(archive: Archive) -> KeyValue:
        raise OSError("out of order")

    def offering(provider):
        return ContextBuilder(sqlite_settings, only=["database"]).provide(provider).build()

    async with offering(on_database) as runtime:
        await (await runtime.require(Database)).migrate(ITEMS)
        archive = await runtime.require(Archive)
        assert await archive.import_from(io.BytesIO(await source.export())) == {"items": 2}
        assert await archive.export_to(io.BytesIO()) == {"items": 2}
    async with offering(outside) as runtime:
        with pytest.raises(ServiceError, match="out of order"):
            await (await runtime.require(Archive)).export_to(io.BytesIO())
