"""What a function may rely on, whichever the engine."""

import time
from functools import partial

import anyio
import pytest

from onhand import Conflict, StorageError, UsageError
from onhand.toolkit import Loop
from tests.plugins.database.common import ITEMS, PATIENCE, Gate, add, names, opened
from tests.support.engines import with_database

pytestmark = pytest.mark.anyio

on_both_loops = pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])


@on_both_loops
@pytest.mark.parametrize("quick", [False, True])
async def test_a_write_gives_its_result_and_is_then_seen(database, quick):
    assert await database.write(add("a", 1), quick=quick) == 1
    row = await database.read(lambda db: db.one("SELECT id, name, n FROM items"), quick=quick)
    assert row == (1, "a", 1)


@on_both_loops
async def test_a_joint_write_gives_its_own_items_result(database):
    def add_and_shout(db, n, items):
        db.execute_many("INSERT INTO items (name, n) VALUES (?, ?)", [(name, n) for name in items])
        return [name.upper() for name in items]

    assert await database.write_together(add_and_shout, 7, "a") == "A"
    assert await database.read(lambda db: db.all("SELECT name, n FROM items")) == [("a", 7)]


async def test_a_write_that_raises_changes_nothing(database):
    def fail(db):
        add("a")(db)
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        await database.write(fail)
    assert await names(database) == []


async def test_values_come_back_with_their_types(database):
    values = ("grün '?' 😀", bytes(range(256)), -(2**63), 0.1 + 0.2, None)

    def round_trip(db):
        db.execute("CREATE TABLE kinds (a {text}, b {blob}, c {integer}, d {real}, e {integer})")
        db.execute("INSERT INTO kinds VALUES (?, ?, ?, ?, ?)", *values)
        return db.one("SELECT * FROM kinds")

    row = await database.write(round_trip)
    assert row == values
    assert list(map(type, row)) == list(map(type, values))


async def test_sums_and_averages_are_plain_numbers(database):
    await database.write(lambda db: (add("a", 2**60)(db), add("b", True)(db), add("b", 2)(db)))
    total = await database.read(lambda db: db.value("SELECT SUM(n) FROM items"))
    mean = await database.read(lambda db: db.value("SELECT AVG(n) FROM items WHERE name = 'b'"))
    assert (total, type(total), mean, type(mean)) == (2**60 + 3, int, 1.5, float)


async def test_marks_in_literals_names_and_comments_are_not_parameters(database):
    sql = """SELECT 'why? 100% %s $1 {now}; it''s?' AS "so?", -- isn't it?
        7 % 4, /* or; ? */ CAST(? AS {text});"""
    row = await database.read(lambda db: db.one(sql, "?"))
    assert row == ("why? 100% %s $1 {now}; it's?", 3, "?")


async def test_text_sorts_bytewise(database):
    texts = ["a", "B", "_", "é", "Z", "😀", "\uffff", "a b", "ab"]
    insert = "INSERT INTO items (name) VALUES (?)"
    await database.write(lambda db: db.execute_many(insert, zip(texts)))
    rows = await database.read(lambda db: db.all("SELECT name FROM items ORDER BY name"))
    assert [name for (name,) in rows] == sorted(texts, key=str.encode)


async def test_a_serial_is_never_assigned_again(database):
    await database.write(add("a"))
    await database.write(lambda db: db.execute("DELETE FROM items"))
    await database.write(add("b"))
    assert await database.read(lambda db: db.value("SELECT id FROM items")) == 2


async def test_statements_without_rows_give_none(database):
    def nothing(db):
        db.execute_many("INSERT INTO items (name) VALUES (?)", [])
        return db.all("DELETE FROM items"), db.one("SELECT 1 FROM items")

    assert await database.write(nothing) == ([], None)


async def test_time_is_in_seconds_since_the_epoch(database):
    before = time.time()
    times = await database.read(lambda db: (db.now(), db.value("SELECT {now}")))
    assert before - 0.001 <= min(times) <= max(times) <= time.time()


async def test_for_each_visits_every_row_and_may_be_broken_off(database):
    await database.write(lambda db: [add(name)(db) for name in "abc"])
    seen = []
    sql = "SELECT name FROM items WHERE id > ? ORDER BY id"
    await database.read(lambda db: db.for_each(seen.append, sql, 1))
    assert seen == [("b",), ("c",)]
    with pytest.raises(ZeroDivisionError):
        await database.read(lambda db: db.for_each(lambda row: 1 / 0, sql, 0))
    assert await names(database) == ["a", "b", "c"]


@pytest.mark.parametrize("quick", [False, True])
async def test_a_violated_constraint_is_a_conflict(database, quick):
    with pytest.raises(Conflict, match="constraint"):
        await database.write(add(None), quick=quick)


async def test_a_wrong_statement_is_a_storage_error_and_the_next_works(database):
    with pytest.raises(StorageError, match="nowhere"):
        await database.read(lambda db: db.all("SELECT * FROM nowhere"))
    assert await names(database) == []


async def test_a_read_may_not_write(database):
    with pytest.raises(UsageError, match="can't write"):
        await database.read(add("a"))
    assert await names(database) == []


async def test_a_read_keeps_its_snapshot_and_holds_up_no_write(database):
    gate = Gate()

    def count_twice(db):
        first = db.value("SELECT COUNT(*) FROM items")
        gate.wait()
        return first, db.value("SELECT COUNT(*) FROM items")

    async def write_meanwhile():
        await gate.reached()
        await database.write(add("a"))
        gate.open()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(write_meanwhile)
        assert await database.read(count_twice) == (0, 0)


async def test_an_unfinished_write_is_not_seen(database):
    gate = Gate()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(database.write, lambda db: (add("a")(db), gate.wait()))
        await gate.reached()
        assert await names(database) == []
        assert await database.read(lambda db: db.one("SELECT 1 FROM items"), quick=True) is None
        gate.open()
    assert await names(database) == ["a"]


@on_both_loops
@pytest.mark.parametrize(("lock", "suffix"), [("any 'text' ü", ""), (None, "{for_update}")])
async def test_read_modify_write_loses_nothing_under_a_lock(database, lock, suffix):
    def increment(db):
        n = db.value(f"SELECT n FROM items {suffix}")
        time.sleep(0.001)
        db.execute("UPDATE items SET n = ?", n + 1)

    await database.write(add("counter", 0))
    async with anyio.create_task_group() as tasks:
        for _ in range(40):
            tasks.start_soon(partial(database.write, increment, lock=lock))
    assert await database.read(lambda db: db.value("SELECT n FROM items")) == 40


@pytest.mark.parametrize("sql", ["COMMIT", " /* c */ rollback", "-- c\nEND", "SAVEPOINT s"])
async def test_a_function_may_not_end_its_transaction(database, sql):
    with pytest.raises(UsageError, match="can't begin or end"):
        await database.write(lambda db: (add("a")(db), db.execute(sql)))
    assert await names(database) == []


async def test_a_commit_may_not_hide_behind_another_statement(database):
    with pytest.raises(StorageError, match=r"one statement at a time|multiple commands"):
        await database.write(lambda db: db.execute("INSERT INTO items (name) VALUES ('a'); COMMIT"))
    assert await names(database) == []


@on_both_loops
async def test_a_function_may_not_start_another(database):
    loop = Loop()
    with pytest.raises(UsageError, match="can't start another"):
        await database.write(lambda db: loop.run(partial(database.write, add("a"))))


async def test_a_function_may_not_be_async(database):
    async def function(db):
        add("a")(db)

    with pytest.raises(UsageError, match="can't be async"):
        await database.write(function)


async def test_a_write_that_is_cancelled_before_its_turn_never_runs(engine_settings):
    gate = Gate()
    async with opened(with_database(engine_settings, pool_size=1), ITEMS) as database:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(database.write, gate.wait)
            await gate.reached()
            with anyio.move_on_after(0.01):
                await database.write(add("cancelled"))
            gate.open()
        await database.write(add("next"))
        assert await names(database) == ["next"]


async def test_a_closed_database_refuses_work(engine_settings):
    async with opened(engine_settings, ITEMS) as database:
        pass
    with anyio.fail_after(PATIENCE):
        for method in (database.read, database.write):
            with pytest.raises(UsageError, match="has closed"):
                await method(add("a"))


async def test_projects_stay_apart_even_with_long_names_that_begin_alike(engine_settings):
    first, second = (
        {**engine_settings, "project": "ü" * 36 + ending} for ending in (" A.1", " a-2")
    )
    async with opened(first, ITEMS) as one, opened(second, ITEMS) as other:
        await one.write(add("one's"))
        assert (await names(one), await names(other)) == (["one's"], [])


@pytest.mark.parametrize("key", ["id", "id, name"])
async def test_deleting_in_batches_takes_every_matching_row_and_no_other(database, key):
    rows = [("old", 1)] * 7 + [("new", 2**40), ("lasting", None)]
    await database.write(lambda db: [add(*row)(db) for row in rows])
    assert await database.delete_in_batches("items", key=key, where="n <= {now}", batch=3) == 7
    assert await names(database) == ["new", "lasting"]
