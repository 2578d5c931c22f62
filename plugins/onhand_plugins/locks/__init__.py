"""The `locks` plugin: `Locks` on the database."""

from collections.abc import AsyncIterator

from onhand import Provider, hookimpl, provides
from onhand.capabilities import Database, Locks
from onhand.toolkit import every

SWEEP_INTERVAL = 3600


@provides(Locks, name="database", priority=-100)
async def on_database(database: Database) -> AsyncIterator[Locks]:
    """Leases in the database."""
    from onhand_plugins.locks.store import SCHEMA, DatabaseLocks

    await database.migrate(SCHEMA)
    locks = DatabaseLocks(database)
    async with every(SWEEP_INTERVAL, locks.sweep):
        yield locks


@hookimpl
def onhand_providers() -> list[Provider]:
    return [on_database]
