import pytest

from onhand import DefinitionError, Misconfigured, StorageError
from onhand.capabilities import Schema
from tests.plugins.database.common import ITEMS, add, names, opened, program_command, run_together

pytestmark = pytest.mark.anyio


def extended(*migrations):
    return Schema("items", [*ITEMS.migrations, *migrations], ITEMS.tables)


async def test_only_new_migrations_run(database):
    await database.migrate(extended(add("second")))
    await database.migrate(extended(add("second"), add("third")))
    await database.migrate(extended(add("second"), add("third")))
    assert await names(database) == ["second", "third"]


async def test_a_failed_migration_changes_nothing_and_can_be_mended(database):
    good = ["ALTER TABLE items ADD COLUMN extra {text}"]
    with pytest.raises(StorageError):
        await database.migrate(extended(good, add("seed"), ["NOT SQL"]))
    assert await names(database) == []
    await database.migrate(extended(good, add("seed")))
    assert await names(database) == ["seed"]


async def test_data_of_a_newer_version_is_refused(database):
    await database.migrate(extended(add("kept")))
    with pytest.raises(Misconfigured, match=r"format 2, but .* only 1.*upgrade the items plugin"):
        await database.migrate(ITEMS)
    assert await names(database) == ["kept"]


async def test_a_misspelt_table_is_refused_rather_than_left_out_of_exports(database):
    with pytest.raises(DefinitionError, match="lists the table itmes"):
        await database.migrate(Schema("items", ITEMS.migrations, ["itmes"]))


async def test_processes_that_start_together_migrate_once(engine_settings):
    ran = run_together(*[program_command("migrate", engine_settings)] * 4)
    assert sorted(ran) == [False, False, False, True]
    async with opened(engine_settings) as database:
        assert await names(database) == ["seed"]
