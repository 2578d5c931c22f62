"""`Tenants` over the database's schemas and the stores outside it."""

import logging
from collections import Counter
from collections.abc import Collection
from functools import partial
from typing import BinaryIO, NamedTuple

from onhand import Conflict, InvalidInput, Runtime, ServiceError, StorageError
from onhand.capabilities import (
    Archive,
    Connection,
    Database,
    DataOwner,
    Erasure,
    ExternalData,
    Tenants,
    TenantsBackend,
)
from onhand.toolkit import check_name, did_you_mean, split_space
from onhand_plugins.tenants.tables import Table, read_tables

# Work that was under way, such as a schedule's run, may write to a store that was already erased.
PASSES = 3

logger = logging.getLogger("onhand.tenants")


class Stores(NamedTuple):
    database: Database
    tables: list[Table]
    external: list[ExternalData]


class AllStores(TenantsBackend):
    """Starts the other services only when a method is called, so that they can depend on it."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._external: dict[str, ExternalData] = {}

    def include(self, data: ExternalData) -> None:
        self._external[data.name] = data

    async def list_tenants(self, skip: Collection[str]) -> list[str]:
        database, tables, external = await self._stores(skip)
        spaces = await database.read(lambda db: {name for t in tables for name in t.spaces(db)})
        for data in external:
            spaces.update(await data.list_spaces())
        return sorted({tenant for space in spaces if (tenant := split_space(space)[0])})

    async def export_to(
        self, file: BinaryIO, owner: DataOwner, skip: Collection[str]
    ) -> dict[str, int]:
        _, tables, external = await self._stores(skip)
        outside = [own for data in external if (own := data.tables_of(owner))]
        replaced = {own.name for own in outside}
        conditions = {t.name: t.to_export(owner) for t in tables if t.store not in replaced}
        return await (await self._runtime.require(Archive)).export_part(file, conditions, outside)

    async def erase(self, owner: DataOwner, skip: Collection[str], *, dry_run: bool) -> Erasure:
        stores = await self._stores(skip)
        deleted, blanked = Counter[str](), Counter[str]()
        for data in stores.external:
            deleted[data.name] += await data.erase(owner, dry_run=dry_run)
        for passes_left in range(PASSES, -1, -1):
            found = await stores.database.read(partial(_count, stores.tables, owner))
            for table, to_delete, to_blank in found:
                deleted[table.store] += to_delete
                blanked[table.store] += to_blank
            if dry_run or not found:
                break
            if not passes_left:
                names = ", ".join(sorted({table.store for table, _, _ in found}))
                raise Conflict(
                    f"new data keeps arriving in {names}, so the erasure is not complete",
                    fix="stop what writes it, and erase again",
                )
            await _erase_rows(stores.database, [table for table, _, _ in found], owner)
        left_alone = await _shared_stores(stores, owner)
        return Erasure(_nonzero(deleted), _nonzero(blanked), left_alone, sorted(skip), dry_run)

    async def _stores(self, skip: Collection[str]) -> Stores:
        """All stores but those skipped. It refuses if one doesn't declare its data's owners."""
        database = await self._runtime.require(Database)
        not_started = await self._start_services(skip)
        archive = await self._runtime.require(Archive)
        running = dict(database.schemas)
        tables, undeclared = await database.read(partial(read_tables, running=running))
        undeclared |= set(await archive.outside()) - self._external.keys()
        known = {*undeclared, *not_started, *self._external, *(table.store for table in tables)}
        for name in skip:
            if check_name(name, "a name to skip") not in known:
                raise InvalidInput(f"there is no {name!r} data to skip{did_you_mean(name, known)}")
        if missed := sorted(undeclared - set(skip)):
            raise StorageError(
                f"nothing says whose the data of {', '.join(missed)} is, so nothing was done",
                fix="run its plugin with Schema(owners=...) or tenants.include(), or leave it out "
                "with " + " ".join(f"--skip {name}" for name in missed),
            )
        return Stores(
            database,
            [table for table in tables if table.store not in skip],
            [data for name, data in sorted(self._external.items()) if name not in skip],
        )

    async def _start_services(self, skip: Collection[str]) -> set[str]:
        """Starts the stored services, which makes them migrate or call `include`.

        It gives the names of those that it did not start because `skip` names them.
        """
        services = self._runtime.report(inner=True).capabilities
        names = {service.key: service.name for service in services}
        skipped = set()
        for service in services:
            is_outside = not {names[Tenants], names.get(Archive)}.isdisjoint(service.needs)
            if not (is_outside or "database" in service.needs):
                continue
            if (name := getattr(service.key, "stored_as", service.name)) in skip:
                skipped.add(name)
            elif self._runtime.has(service.key):
                try:
                    await self._runtime.require(service.key)
                except ServiceError as error:
                    if is_outside:
                        raise
                    logger.warning("%s", error)  # The database still knows its rows' owners.
        return skipped


def _count(tables: list[Table], owner: DataOwner, db: Connection) -> list[tuple[Table, int, int]]:
    """Each table that has rows of the owner, with how many to delete and to blank."""
    counts = [(t, t.count(db, t.to_delete(owner)), t.count(db, t.to_blank(owner))) for t in tables]
    return [each for each in counts if each[1] or each[2]]


async def _erase_rows(database: Database, tables: list[Table], owner: DataOwner) -> None:
    for store in sorted({table.store for table in tables}):
        schema = database.schemas.get(store)
        if schema and (prepare := schema.before_erase):
            await database.write(lambda db: prepare(db, owner))
        for table in reversed([table for table in tables if table.store == store]):
            while await database.write(partial(table.erase_some, owner=owner)):
                pass


async def _shared_stores(stores: Stores, owner: DataOwner) -> list[str]:
    if owner.user_id is None:
        return []
    shared = await stores.database.read(
        lambda db: {table.store for table in stores.tables if table.is_shared_in(db, owner)}
    )
    shared |= {data.name for data in stores.external if await data.holds(owner.tenant or "")}
    return sorted(shared)


def _nonzero(counts: Counter[str]) -> dict[str, int]:
    return dict(sorted((+counts).items()))
