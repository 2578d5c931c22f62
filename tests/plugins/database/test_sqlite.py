"""Group commit, and files that are damaged, forbidden or out of room."""

import sqlite3
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

import anyio
import psutil
import pytest

from onhand import Conflict, ContextBuilder, OnhandError, StorageError
from onhand.capabilities import Database, KeyValue, Queue, Schema
from tests.plugins.database.common import (
    ITEMS,
    add,
    all_waiting,
    names,
    opened,
    program_command,
    run_together,
)
from tests.support.engines import with_database
from tests.support.options import program
from tests.support.postgres import unprivileged

pytestmark = pytest.mark.anyio

FORBIDDEN = "may not be written. Fix: give this user"


@pytest.fixture
def engine_settings(sqlite_settings):
    return sqlite_settings


@pytest.fixture
def file(sqlite_settings):
    return Path(sqlite_settings["data_dir"]) / "default.sqlite3"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def write_as_ordinary_user(settings):
    return run_together(program_command("write_as_ordinary_user", settings, unprivileged()))[0]


async def as_one_group(database, *functions):
    return await all_waiting(database, *(partial(database.write, each) for each in functions))


def add_all(db, n, names):
    marks = ", ".join(f"(?, {n:d})" for _ in names)
    db.execute(f"INSERT INTO items (name, n) VALUES {marks}", *names)
    return [f"{name} of {len(names)}" for name in names]


async def add_together(database, *pairs):
    writes = (partial(database.write_together, add_all, *pair) for pair in pairs)
    return await all_waiting(database, *writes)


async def test_the_file_is_in_wal_mode_and_synced_in_full(database):
    pragmas = ("PRAGMA journal_mode", "PRAGMA synchronous")
    assert await database.write(lambda db: list(map(db.value, pragmas))) == ["wal", 2]


async def test_waiting_writes_share_one_commit(database):
    statements = []
    await database.write(lambda db: db.raw.set_trace_callback(statements.append))
    statements.clear()
    await as_one_group(database, *[add("a")] * 20)
    assert statements.count("COMMIT") == 2  # the write that they waited for has the other


async def test_a_failing_write_does_not_harm_its_group(database):
    def fail(db):
        return add("half")(db) / 0

    outcomes = await as_one_group(database, add("a"), fail, add(None), add("b"))
    assert outcomes == [1, ZeroDivisionError, Conflict, 1]
    assert await names(database) == ["a", "b"]


@pytest.mark.parametrize(
    "fatal",
    ["INSERT OR ROLLBACK INTO items (name) VALUES (NULL)", "INSERT INTO children VALUES (404)"],
    ids=["midway", "at the commit"],
)
async def test_of_an_aborted_group_only_what_is_then_stored_is_acknowledged(database, fatal):
    children = "CREATE TABLE children (id {integer} REFERENCES items DEFERRABLE INITIALLY DEFERRED)"
    await database.migrate(Schema("children", [[children]]))
    outcomes = await as_one_group(
        database, add("a"), lambda db: (add("half")(db), db.execute(fatal)), add("b")
    )
    assert outcomes == [1, Conflict, 1]
    assert await names(database) == ["a", "b"]


async def test_waiting_items_are_joined_where_they_share_a_value(database):
    outcomes = await add_together(database, (1, "a"), (2, "b"), (1, "c"), (1, "d"))
    assert outcomes == ["a of 3", "b of 1", "c of 3", "d of 3"]
    assert await names(database) == ["a", "c", "d", "b"]


async def test_an_item_that_fails_does_not_harm_those_joined_with_it(database):
    outcomes = await add_together(database, (1, "a"), (1, None), (1, "b"))
    assert outcomes == ["a of 1", Conflict, "b of 1"]
    assert await names(database) == ["a", "b"]


async def test_too_few_results_for_joined_items_store_nothing_twice(database):
    def forgetful(db, n, names):
        return add_all(db, n, names)[:1]

    writes = [partial(database.write_together, forgetful, 1, name) for name in "ab"]
    assert await all_waiting(database, *writes) == ["a of 1", "b of 1"]
    assert await names(database) == ["a", "b"]


async def test_a_shared_value_that_cannot_be_compared_fails_only_its_caller(database):
    assert await add_together(database, ([], "a"), (1, "b")) == [TypeError, "b of 1"]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_large_values_do_not_stay_in_prepared_statements(sqlite_settings):
    async with ContextBuilder(sqlite_settings).build() as runtime:
        database, kv, queue = [await runtime.require(each) for each in (Database, KeyValue, Queue)]
        value, before = bytes(200_000), psutil.Process().memory_info().rss
        for count in range(1, 25):  # 300 values of each kind, which would be 60 MB
            sets = [partial(kv.set, "ns", str(n), value) for n in range(count)]
            assert await all_waiting(database, *sets) == [None] * count
            await queue.publish_many("q", [value] * count)
        assert psutil.Process().memory_info().rss - before < 40_000_000


async def test_a_run_of_quick_reads_lets_other_tasks_run_and_heeds_cancellation(database):
    read = partial(database.read, lambda db: db.value("SELECT COUNT(*) FROM items"), quick=True)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(database.write, add("a"))
        while not await read():
            pass
    for _ in range(20):
        with anyio.CancelScope() as scope:
            scope.cancel()
            await read()
        assert scope.cancelled_caught


async def test_a_file_that_stays_locked_is_an_error_and_can_still_be_read(sqlite_settings, file):
    async with opened(with_database(sqlite_settings, timeout=0.1), ITEMS) as database:
        with closing(sqlite3.connect(file)) as other:
            other.execute("BEGIN IMMEDIATE")
            with pytest.raises(StorageError, match=r"stayed locked.*database\.timeout"):
                await database.write(add("refused"))
            assert await names(database) == []
        await database.write(add("a"))
        assert await names(database) == ["a"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"These are my notes, not a database.\n" * 100,
        lambda data: data[: len(data) // 2],
        lambda data: data[:100] + b"\xff" * (len(data) - 100),
        lambda data: data[:4096] + bytes(len(data) - 4096),
    ],
    ids=["another file", "truncated", "overwritten", "zeroed pages"],
)
async def test_a_damaged_file_is_named_and_left_as_it_is(sqlite_settings, file, damage):
    async with opened(sqlite_settings, ITEMS) as database:
        await database.write(lambda db: [add("x" * 100)(db) for _ in range(1000)])
    file.write_bytes(damage(file.read_bytes()))
    before = contents(file.parent)
    with pytest.raises(OnhandError, match=r"default\.sqlite3 is damaged.*restore it"):
        async with opened(sqlite_settings, ITEMS) as database:
            await database.write(add("new"))
    assert contents(file.parent) == before


@pytest.mark.parametrize(
    ("folder_mode", "file_mode", "outcome"),
    [
        (0o777, 0o666, "ok"),
        (0o777, 0o444, FORBIDDEN),
        (0o555, 0o666, FORBIDDEN),
        (0o000, 0o666, FORBIDDEN),
    ],
)
async def test_an_ordinary_user_needs_the_file_and_its_folder(folder_mode, file_mode, outcome):
    with tempfile.TemporaryDirectory() as name:  # pytest's own is closed to other users
        folder, settings = Path(name), {"data_dir": name}
        async with opened(settings, ITEMS):
            pass
        before = contents(folder)
        (folder / "default.sqlite3").chmod(file_mode)
        folder.chmod(folder_mode)
        message = write_as_ordinary_user(settings)
        folder.chmod(0o700)
        assert message == "ok" if outcome == "ok" else outcome in message
        assert (contents(folder) == before) == (outcome != "ok")


def test_a_data_folder_that_an_ordinary_user_may_not_make_is_named():
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o555)
        message = write_as_ordinary_user({"data_dir": f"{name}/data"})
        assert f"can't make the data folder {name}/data: Permission denied" in message
        assert contents(Path(name)) == {}


def test_a_full_disk_refuses_only_what_does_not_fit_and_loses_nothing(tmp_path):
    bwrap = program("bwrap", install="bubblewrap")
    small_disk = [bwrap, "--dev-bind", "/", "/", "--size", "2000000", "--tmpfs", tmp_path]
    command = program_command("fill_the_disk", {"data_dir": str(tmp_path)})
    [outcomes] = run_together([*small_disk, "--die-with-parent", *command])
    for refused in ("first start", "huge", "when full"):
        assert "disk is full" in outcomes[refused] or "disk may be full" in outcomes[refused]
    assert outcomes["read when full"] == ["before"]
    assert outcomes["stored"] == ["before", "after", "beside"]
    assert outcomes["integrity"] == "ok"
