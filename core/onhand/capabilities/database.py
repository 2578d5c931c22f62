"""`Database`: the SQL store on which stored services are written, once for all engines."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, TypeVar

from onhand import Capability, Misconfigured

__all__ = ["Connection", "Database", "Schema", "Watcher"]

T = TypeVar("T")

Row: TypeAlias = tuple[Any, ...]
Dialect: TypeAlias = Literal["sqlite", "postgresql"]


class Connection(ABC):
    """What a function given to `Database.read` or `Database.write` runs its SQL on.

    Parameters are `?`. These macros cover what the engines spell differently:

    | Macro | Meaning |
    |---|---|
    | `{text}`, `{blob}`, `{integer}`, `{real}` | column types; text sorts bytewise; 64 bits |
    | `{serial}` | an integer primary key that the engine assigns, and never assigns again |
    | `{clustered}` | after `CREATE TABLE (...)`: keep the (small) rows in primary-key order |
    | `{now}` | the database's time, in seconds since the epoch |
    | `{for_update}`, `{skip_locked}` | after a `SELECT`: lock its rows; and skip those locked |
    """

    dialect: Dialect

    @abstractmethod
    def execute(self, sql: str, *parameters: object) -> int:
        """Runs a statement, and gives the number of rows that it changed."""

    @abstractmethod
    def execute_many(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        """Runs a statement once for each row of parameters."""

    @abstractmethod
    def all(self, sql: str, *parameters: object) -> list[Row]:
        """The rows of a query, or of a statement with `RETURNING`."""

    @abstractmethod
    def now(self) -> float:
        """The database's time, in seconds since the epoch."""

    @abstractmethod
    def notify(self, channel: str) -> None:
        """Wakes the watchers of `channel` once this write is committed."""

    def one(self, sql: str, *parameters: object) -> Row | None:
        """The first row, or `None`."""
        return next(iter(self.all(sql, *parameters)), None)

    def value(self, sql: str, *parameters: object) -> Any:
        """The first column of the first row, or `None`."""
        row = self.one(sql, *parameters)
        return None if row is None else row[0]


Migration: TypeAlias = Sequence[str] | Callable[[Connection], object]


@dataclass(frozen=True)
class Schema:
    """One plugin's tables. Its version is the number of `migrations`, so only ever append.

    A migration is a list of statements, or a function. `tables` are those that hold users' data,
    parents before the tables that refer to them.
    """

    name: str
    migrations: Sequence[Migration]
    tables: Sequence[str] = ()


class Watcher(ABC):
    """Waits for changes on one channel."""

    @abstractmethod
    async def wait(self, timeout: float | None = None) -> None:
        """Returns when it is worth looking again.

        That is after a notification since the last call, after the engine's polling interval, or
        after `timeout` seconds, whichever comes first.
        """


class Database(Capability, name="database"):
    """Runs plain functions in transactions, on threads.

    A function may be run again, so it must do nothing but SQL and computing. It can't nest another
    or commit. It keeps tenants apart itself: the database is the same for all.
    """

    dialect: Dialect

    @abstractmethod
    async def read(self, function: Callable[[Connection], T], *, quick: bool = False) -> T:
        """The result of a function that only reads, from one consistent snapshot.

        `quick` promises one statement that reads a few small rows by an index. That needs no
        transaction, and an embedded engine may run it on the event loop.
        """

    @abstractmethod
    async def write(
        self, function: Callable[[Connection], T], *, lock: str | None = None, quick: bool = False
    ) -> T:
        """The result of a function, once its changes are durable. If it raises, it changed nothing.

        Writes with the same `lock` are serial. Others may overlap, each statement seeing what is
        committed. `quick` promises one statement, which a server can run without a transaction.
        """

    @abstractmethod
    def watch(self, channel: str) -> AbstractAsyncContextManager[Watcher]:
        """A watcher of `channel`. Open it before you look, or you may miss a change."""

    async def migrate(self, schema: Schema) -> None:
        """Brings a plugin's tables up to date. It refuses those of a newer version."""
        await self.write(lambda connection: _migrate(connection, schema), lock="onhand.migrations")


def _migrate(connection: Connection, schema: Schema) -> None:
    connection.execute(
        "CREATE TABLE IF NOT EXISTS onhand_schemas"
        " (name {text} PRIMARY KEY, version {integer} NOT NULL)"
    )
    stored = connection.value("SELECT version FROM onhand_schemas WHERE name = ?", schema.name) or 0
    known = len(schema.migrations)
    if stored > known:
        raise Misconfigured(
            f"the {schema.name} data has format {stored}, but this version knows only {known}",
            fix=f"upgrade the {schema.name} plugin",
        )
    for migration in schema.migrations[stored:]:
        if callable(migration):
            migration(connection)
        else:
            for statement in [migration] if isinstance(migration, str) else migration:
                connection.execute(statement)
    if stored < known:
        connection.execute(
            "INSERT INTO onhand_schemas VALUES (?, ?)"
            " ON CONFLICT (name) DO UPDATE SET version = excluded.version",
            schema.name,
            known,
        )
