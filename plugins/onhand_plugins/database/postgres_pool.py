"""Runs functions on a PostgreSQL server, and runs them again only where that is safe."""

import random
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import psycopg
from psycopg import errors
from psycopg.pq import TransactionStatus

from onhand import OnhandError, StorageError, UsageError
from onhand.capabilities import Connection
from onhand.toolkit import ThreadPool
from onhand_plugins.database.postgres_connection import PostgresConnection
from onhand_plugins.database.postgres_server import Server
from onhand_plugins.database.statements import call, wrote_while_reading

T = TypeVar("T")

FIRST_PAUSE = 0.005
LONGEST_PAUSE = 0.25

_COLLISIONS = (errors.DeadlockDetected, errors.SerializationFailure)


@dataclass(slots=True)
class Work(Generic[T]):
    """A function, and the statement that begins its transaction if it has one."""

    function: Callable[[Connection], T]
    begin: bytes | None = None
    writes: bool = False
    retry: bool = True
    on_notify: Callable[[set[str]], None] | None = None
    wanted: bool = field(default=True, init=False)
    channels: set[str] | None = field(default=None, init=False)

    def notify(self) -> None:
        """Passes on the channels, once the work is committed and its caller has stopped waiting.

        The thread and the caller both try, and the later one succeeds. That is usually the caller,
        which saves waking the event loop a second time.
        """
        if self.channels and self.on_notify and not self.wanted:
            self.on_notify(self.channels)


class _TryAgain(Exception):
    """The attempt changed nothing, and another may succeed. `error` is for when time is up."""

    def __init__(self, error: OnhandError) -> None:
        self.error = error


class Pool:
    """Threads, and at most one connection for each.

    A thread that finds no idle connection makes one itself. So its caller learns why that failed,
    and service resumes the moment that the server is back.
    """

    def __init__(self, server: Server, size: int) -> None:
        self._server = server
        self._threads = ThreadPool("onhand-postgres", size)
        self._idle: list[PostgresConnection] = []
        self._closed = False

    async def run(self, work: Work[T]) -> T:
        """The function's result. If the caller is cancelled, no further attempt is begun."""
        if self._closed:
            raise UsageError("the database has closed")
        deadline = time.monotonic() + self._server.timeout
        try:
            return await self._threads.run(lambda: self._persist(work, deadline))
        finally:
            work.wanted = False
            work.notify()

    async def close(self) -> None:
        self._closed = True
        await self._threads.close(timeout=1)
        self._drop_idle()

    def _persist(self, work: Work[T], deadline: float) -> T:
        if time.monotonic() > deadline:
            raise StorageError(
                f"every connection to the database {self._server.place} stayed busy, "
                "so nothing was changed",
                fix="check the server, or raise database.pool_size or database.timeout",
            )
        pause = FIRST_PAUSE
        while True:
            try:
                return self._attempt(work, deadline)
            except _TryAgain as failure:
                if work.retry and time.monotonic() + pause < deadline:
                    time.sleep(random.uniform(pause / 2, pause))
                    pause = min(pause * 2, LONGEST_PAUSE)
                    if work.wanted and not self._closed:
                        continue
                raise failure.error from failure.__cause__

    def _attempt(self, work: Work[T], deadline: float) -> T:
        connection = self._take(deadline)
        committing = work.writes and work.begin is None
        try:
            if work.begin:
                connection.control(work.begin)
            result = call(work.function, connection)
            if work.begin:
                _check_committable(connection)
                committing = work.writes
                connection.control(b"COMMIT")
        except psycopg.Error as error:
            if connection.link.closed:
                self._drop_idle()  # whatever cut this one has probably cut them
                if committing:
                    raise self._server.in_doubt(error) from error
                raise _TryAgain(self._server.unreachable(error)) from error
            if isinstance(error, errors.ReadOnlySqlTransaction) and not work.writes:
                raise wrote_while_reading() from error
            if isinstance(error, _COLLISIONS) and (work.begin or not connection.answered):
                raise _TryAgain(self._server.explain(error)) from error
            raise self._server.explain(error) from error
        else:
            work.channels = connection.channels
            work.notify()
            return result
        finally:
            self._give_back(connection)

    def _take(self, deadline: float) -> PostgresConnection:
        while connection := self._pop_idle():
            if connection.link.is_alive():
                connection.reset(deadline)
                return connection
            connection.link.close()
        try:
            return PostgresConnection(self._server.connect(deadline), self._server.timeout)
        except psycopg.Error as error:
            raise _TryAgain(self._server.unreachable(error)) from None  # it holds the password

    def _give_back(self, connection: PostgresConnection) -> None:
        if connection.status in (TransactionStatus.INTRANS, TransactionStatus.INERROR):
            with suppress(psycopg.Error):
                connection.control(b"ROLLBACK")
        if connection.status == TransactionStatus.IDLE:
            self._idle.append(connection)
        else:
            connection.link.close()
        if self._closed:
            self._drop_idle()

    def _pop_idle(self) -> PostgresConnection | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _drop_idle(self) -> None:
        while connection := self._pop_idle():
            connection.link.close()


def _check_committable(connection: PostgresConnection) -> None:
    """PostgreSQL would answer `COMMIT` by rolling back, without an error."""
    if connection.status != TransactionStatus.INTRANS:
        raise StorageError(
            "a database function went on after one of its statements failed; nothing was changed",
            fix="let the error pass, or avoid it with ON CONFLICT",
        )
