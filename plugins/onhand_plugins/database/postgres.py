"""`Database` on PostgreSQL. Each project has a schema of its own."""

import hashlib
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import TypeVar

import anyio

from onhand import Misconfigured
from onhand.capabilities import Connection, Database, DatabaseWatcher
from onhand.toolkit import Loop
from onhand_plugins.database.postgres_notifications import Notifications
from onhand_plugins.database.postgres_pool import Pool, Work
from onhand_plugins.database.postgres_server import Server
from onhand_plugins.database.settings import DatabaseSettings
from onhand_plugins.database.statements import refuse_nesting

T = TypeVar("T")

POLL_INTERVAL = 0.5  # only a safety net behind notifications

_BEGIN_READING = b"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"


class PostgresDatabase(Database):
    """A database that processes on any number of machines may share."""

    dialect = "postgresql"

    def __init__(self, settings: DatabaseSettings, project: str) -> None:
        self._server = Server(settings, project)
        self._loop = Loop()
        self._pool = Pool(self._server, settings.pool_size)
        self.notifications = Notifications(
            self._server, self._pool, settings.poll_interval or POLL_INTERVAL
        )

    async def read(self, function: Callable[[Connection], T], *, quick: bool = False) -> T:
        return await self._run(Work(function, None if quick else _BEGIN_READING))

    async def write(
        self, function: Callable[[Connection], T], *, lock: str | None = None, quick: bool = False
    ) -> T:
        begin = self._begin_locked(lock) if lock is not None else None if quick else b"BEGIN"
        work = Work(function, begin, writes=True, on_notify=self.notifications.announce)
        return await self._run(work)

    def watch(self, channel: str) -> AbstractAsyncContextManager[DatabaseWatcher]:
        return self.notifications.watch(channel)

    async def open(self) -> None:
        """Makes the project's schema. An unreachable server is reported at once."""
        begin = self._begin_locked("onhand.schema")
        await self._run(Work(self._prepare, begin, writes=True, retry=False))

    async def close(self) -> None:
        await self.notifications.close()
        await self._pool.close()

    async def _run(self, work: Work[T]) -> T:
        refuse_nesting()
        self._loop.check()
        return await self._pool.run(work)

    def _begin_locked(self, lock: str) -> bytes:
        name = f"{self._server.schema}/{lock}".encode(errors="surrogatepass")
        number = int.from_bytes(hashlib.blake2b(name, digest_size=8).digest(), signed=True)
        return b"BEGIN; SELECT pg_advisory_xact_lock(%d)" % number

    def _prepare(self, db: Connection) -> None:
        if (encoding := db.value("SHOW server_encoding")) != "UTF8":
            raise Misconfigured(
                f"the database {self._server.place} has the encoding {encoding}, not UTF8",
                fix="use one made with CREATE DATABASE ... ENCODING 'UTF8' TEMPLATE template0",
            )
        schema = self._server.schema
        # IF NOT EXISTS would need the right to create schemas even where this one exists.
        if not db.value("SELECT 1 FROM pg_namespace WHERE nspname = ?", schema):
            db.execute(f'CREATE SCHEMA "{schema}"')  # a project's name holds no quotes
        # PostgreSQL would pass over a schema that is closed to us, and use the next on the path.
        if db.value("SELECT current_schema()") != schema:
            raise Misconfigured(
                f'this user may not use the schema "{schema}" of {self._server.place}',
                fix="grant it USAGE and CREATE on the schema, or choose another project",
            )


@asynccontextmanager
async def open_postgres(settings: DatabaseSettings, project: str) -> AsyncIterator[Database]:
    database = PostgresDatabase(settings, project)
    try:
        await database.open()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(database.notifications.keep_sending)
            yield database
            tasks.cancel_scope.cancel()
    finally:
        await database.close()
