"""`Archive` for the database, and for the backends that stand in for some of its tables."""

import logging
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, BinaryIO, TypeVar

from anyio import to_thread

from onhand import InvalidInput, Runtime, ServiceError, StorageError
from onhand.capabilities import (
    Archive,
    ArchiveProgress,
    Connection,
    Database,
    ExternalTables,
    Schema,
)
from onhand.toolkit import check_name, did_you_mean
from onhand_plugins.database import archive_external, catalog
from onhand_plugins.database.archive_backends import outside_database
from onhand_plugins.database.archive_format import (
    ExportedTable,
    ExportWriter,
    read_export,
)
from onhand_plugins.database.archive_tables import (
    Tally,
    check_not_newer,
    export_part,
    export_tables,
    import_tables,
)
from onhand_plugins.database.settings import DatabaseSettings

T = TypeVar("T")

Section = Sequence[ExportedTable]

logger = logging.getLogger("onhand.database")


class JsonLinesArchive(Archive):
    """Starts services only when it is asked to copy, so that backends can depend on it."""

    def __init__(self, runtime: Runtime, settings: DatabaseSettings) -> None:
        self._runtime = runtime
        self._settings = settings
        self._external: dict[str, ExternalTables] = {}

    def include(self, tables: ExternalTables) -> None:
        self._external[tables.name] = tables

    async def export_to(
        self,
        file: BinaryIO,
        *,
        progress: ArchiveProgress | None = None,
        skip: Collection[str] = (),
    ) -> dict[str, int]:
        database = await self._runtime.require(Database)
        await self._start_backends()
        await self._check_nothing_is_missed(database, skip)
        with _copying(progress, "write") as tally:
            writer = await to_thread.run_sync(ExportWriter, file, self._runtime.settings.project)
            leave_out = {*self._external, *skip}
            copy = partial(export_tables, writer=writer, tally=tally, leave_out=leave_out)
            for name in sorted(await database.read(_only_once(copy)) - set(skip)):
                logger.warning(
                    "The database holds %s data that was not exported, because another backend "
                    "now serves it; to export it, run without that backend's settings",
                    name,
                )
            for name, backend in sorted(self._external.items()):
                if name not in skip:
                    await archive_external.export_rows(backend, writer, tally)
            await to_thread.run_sync(writer.finish)
            return tally.by_schema()

    async def export_part(
        self,
        file: BinaryIO,
        conditions: Mapping[str, tuple[str, Sequence[object]]],
        external: Sequence[ExternalTables] = (),
    ) -> dict[str, int]:
        database = await self._runtime.require(Database)
        with _copying(None, "write") as tally:
            writer = await to_thread.run_sync(ExportWriter, file, self._runtime.settings.project)
            copy = partial(export_part, writer=writer, tally=tally, conditions=conditions)
            await database.read(_only_once(copy))
            for backend in external:
                await archive_external.export_rows(backend, writer, tally)
            await to_thread.run_sync(writer.finish)
            return tally.by_schema()

    async def outside(self) -> Collection[str]:
        return {*outside_database(self._runtime), *self._external}

    async def left_behind(self) -> dict[str, str]:
        elsewhere = outside_database(self._runtime)
        if not elsewhere or self._is_new():
            return {}

        def holding_rows(db: Connection) -> dict[str, str]:
            return {
                owner: elsewhere[owner]
                for owner, _, table in catalog.data_tables(db)
                if owner in elsewhere and catalog.has_rows(db, table)
            }

        return await (await self._runtime.require(Database)).read(holding_rows)

    async def import_from(
        self,
        file: BinaryIO,
        *,
        replace: bool = False,
        skip: Collection[str] = (),
        progress: ArchiveProgress | None = None,
    ) -> dict[str, int]:
        with _copying(progress, "read") as tally, ExitStack() as stack:
            if not file.seekable():  # A pipe is copied, since it must be checked before any use.
                pipe, file = file, stack.enter_context(tempfile.TemporaryFile())
                await to_thread.run_sync(shutil.copyfileobj, pipe, file)
                file.seek(0)
            sections = _by_schema(await to_thread.run_sync(read_export, file), skip)
            database = await self._runtime.require(Database)
            await self._start_backends()
            await self._make_tables()
            own, external = self._destinations(sections, database)
            if not replace:
                for backend, _ in external:
                    await archive_external.check_empty(backend)
            # The database goes first, because if it refuses, nothing has changed anywhere.
            load = partial(import_tables, sections=own, tally=tally, replace_data=replace)
            await database.write(load, lock="onhand.migrations")
            for backend, section in external:
                await archive_external.import_rows(backend, section, tally)
            return tally.by_schema()

    def _is_new(self) -> bool:
        """Whether opening the database would make its file, which a mere look must not do."""
        services = self._runtime.report().capabilities
        [database] = [service for service in services if service.key is Database]
        if database.provider != "sqlite":
            return not database.available
        return not self._settings.sqlite_path(self._runtime.settings).exists()

    async def _check_nothing_is_missed(self, database: Database, skip: Collection[str]) -> None:
        elsewhere = outside_database(self._runtime)
        known = {*elsewhere, *self._external}
        if skip:
            known |= {owner for owner, _, _ in await database.read(catalog.data_tables)}
        for name in skip:
            if check_name(name, "a name to skip") not in known:
                raise InvalidInput(f"there is no {name!r} data to skip{did_you_mean(name, known)}")
        if missed := sorted(elsewhere.keys() - self._external.keys() - set(skip)):
            backends = ", ".join(f"{name} (provider {elsewhere[name]!r})" for name in missed)
            raise StorageError(
                f"the export would miss the data of {backends}, whose backend gives it none",
                fix="have that plugin call archive.include(), or leave the data out with "
                + " ".join(f"--skip {name}" for name in missed),
            )

    def _services_that_need(self, name: str) -> list[Any]:
        return [
            service.key
            for service in self._runtime.report(inner=True).capabilities
            if name in service.needs and self._runtime.has(service.key)
        ]

    async def _start_backends(self) -> None:
        """Starts the services that take the archive, so that they call `include`."""
        for key in self._services_that_need("archive"):
            await self._runtime.require(key)

    async def _make_tables(self) -> None:
        for key in self._services_that_need("database"):
            try:
                await self._runtime.require(key)
            except ServiceError as error:  # The import fails only if it has this service's data.
                logger.warning("%s", error)

    def _destinations(
        self, sections: dict[str, list[ExportedTable]], database: Database
    ) -> tuple[list[tuple[Schema, Section]], list[tuple[ExternalTables, Section]]]:
        """The schema or the backend that takes each section."""
        own: list[tuple[Schema, Section]] = []
        external: list[tuple[ExternalTables, Section]] = []
        for name, section in sections.items():
            if backend := self._external.get(name):
                archive_external.check_fits(backend, section)
                external.append((backend, section))
            elif schema := database.schemas.get(name):
                check_not_newer(section[0].heading, len(schema.migrations))
                own.append((schema, section))
            elif any(table.size for table in section):
                raise InvalidInput(
                    f"the export holds {name} data, which no service here can take",
                    fix=f"install and configure its plugin, or leave it out with --skip {name}",
                )
        return own, external


@contextmanager
def _copying(progress: ArchiveProgress | None, verb: str) -> Iterator[Tally]:
    tally = Tally(progress)
    try:
        yield tally
    except OSError as error:
        raise StorageError(f"can't {verb} the export: {error.strerror or error}") from error
    finally:
        tally.abandoned = True


def _only_once(function: Callable[[Connection], T]) -> Callable[[Connection], T]:
    """The database would run it again after a lost connection, but a file can't be unwritten."""
    unused = [function]

    def run(db: Connection) -> T:
        if not unused:
            raise StorageError("lost the database during the export", fix="export again")
        return unused.pop()(db)

    return run


def _by_schema(tables: Section, skip: Collection[str]) -> dict[str, list[ExportedTable]]:
    sections: dict[str, list[ExportedTable]] = {}
    for table in tables:
        sections.setdefault(table.heading.owner, []).append(table)
    for name in skip:
        if check_name(name, "a name to skip") not in sections:
            raise InvalidInput(f"the export has no {name!r} to skip{did_you_mean(name, sections)}")
    return {name: section for name, section in sections.items() if name not in skip}
