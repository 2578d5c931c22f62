"""Copies rows between an export and a backend outside the database."""

from collections.abc import Sequence
from typing import Any

from anyio import to_thread

from onhand import InvalidInput, StorageError
from onhand.capabilities import ExternalTables
from onhand.toolkit import summarize
from onhand_plugins.database.archive_format import (
    BATCH_BYTES,
    BATCH_ROWS,
    ExportedTable,
    ExportWriter,
    Heading,
)
from onhand_plugins.database.archive_tables import (
    Tally,
    already_holds_data,
    check_not_newer,
    does_not_fit,
)


def check_fits(backend: ExternalTables, section: Sequence[ExportedTable]) -> None:
    for heading in (table.heading for table in section):
        check_not_newer(heading, backend.version)
        if heading.version < backend.version:
            raise InvalidInput(
                f"the export's {heading.owner} data has the old format {heading.version}",
                fix="import it into a project on SQLite, which migrates it, and export that",
            )
        if sorted(heading.columns) != sorted(backend.tables.get(heading.table, ())):
            raise does_not_fit(heading)


async def check_empty(backend: ExternalTables) -> None:
    for table in backend.tables:
        rows = backend.export_rows(table)
        try:
            if await anext(rows, None) is not None:
                raise already_holds_data(backend.name)
        finally:
            if close := getattr(rows, "aclose", None):
                await close()


async def export_rows(backend: ExternalTables, writer: ExportWriter, tally: Tally) -> None:
    def write(heading: Heading, rows: list[tuple[Any, ...]]) -> None:
        for row in rows:
            writer.add_row(row)
        tally.add(heading, len(rows))

    for table, columns in backend.tables.items():
        heading = Heading(
            owner=backend.name, version=backend.version, table=table, columns=tuple(columns)
        )
        await to_thread.run_sync(writer.begin_table, heading)
        tally.begin(heading)
        batch, size = [], 0
        async for row in backend.export_rows(table):
            batch.append(row)
            size += sum(len(value) for value in row if isinstance(value, str | bytes))
            if len(batch) == BATCH_ROWS or size > BATCH_BYTES:
                await to_thread.run_sync(write, heading, batch)
                batch, size = [], 0
        await to_thread.run_sync(write, heading, batch)
        tally.report(heading)


async def import_rows(
    backend: ExternalTables, section: Sequence[ExportedTable], tally: Tally
) -> None:
    """Makes the backend hold what the export does. It has no transaction to undo a failure."""
    try:
        await _replace_rows(backend, section, tally)
    except Exception as error:
        raise StorageError(
            f"the import stopped partway through the {backend.name} data: {summarize(error)}",
            fix="run it again with --replace",
        ) from error


async def _replace_rows(
    backend: ExternalTables, section: Sequence[ExportedTable], tally: Tally
) -> None:
    await backend.clear()
    order = list(backend.tables)
    for table in sorted(section, key=lambda table: order.index(table.heading.table)):
        heading = table.heading
        places = [heading.columns.index(column) for column in backend.tables[heading.table]]
        tally.begin(heading)
        batches = table.batches()
        while batch := await to_thread.run_sync(next, batches, None):
            rows = [tuple(row[place] for place in places) for row in batch]
            await backend.import_rows(heading.table, rows)
            tally.add(heading, len(rows))
        tally.report(heading)
