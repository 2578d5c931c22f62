"""The `database` plugin: SQLite in the data folder, unless `database.url` says otherwise."""

from collections.abc import AsyncIterator

from onhand import CoreSettings, Provider, hookimpl, provides
from onhand.capabilities import Database
from onhand_plugins.database.settings import DatabaseSettings


def sqlite_file(settings: DatabaseSettings, core: CoreSettings) -> str:
    return str(settings.sqlite_path(core))


def uses_sqlite(settings: DatabaseSettings, core: CoreSettings) -> None:
    settings.sqlite_path(core)


@provides(Database, name="sqlite", priority=-100, when=uses_sqlite, describe=sqlite_file)
async def on_sqlite(settings: DatabaseSettings, core: CoreSettings) -> AsyncIterator[Database]:
    from onhand_plugins.database.sqlite import open_sqlite

    async with open_sqlite(settings.sqlite_path(core), settings) as database:
        yield database


@hookimpl
def onhand_providers() -> list[Provider]:
    return [on_sqlite]
