"""The one thread that writes. It commits all waiting writes as a group, for one sync to disk."""

import sqlite3
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeVar

import anyio

from onhand import UsageError
from onhand.capabilities import Connection
from onhand.toolkit import Loop
from onhand_plugins.database.sqlite_connection import SqliteConnection
from onhand_plugins.database.statements import call
from onhand_plugins.database.watchers import Watchers

T = TypeVar("T")

MAX_GROUP = 256  # so that a flood of writes can't keep other processes out for long
ANSWERS_AT_ONCE = 16  # so that the tasks of a group don't all run before the loop's other work


class _Write:
    __slots__ = ("answered", "channels", "error", "function", "quick", "result", "wanted")

    def __init__(self, function: Callable[[Connection], Any], quick: bool) -> None:
        self.function = function
        self.quick = quick
        self.answered = anyio.Event()
        self.wanted = True
        self.result: Any = None
        self.channels: set[str] = set()
        self.error: BaseException | None = None


class Writer:
    """Owns the writing connection, and closes it."""

    def __init__(self, connection: SqliteConnection, watchers: Watchers) -> None:
        self._connection = connection
        self._watchers = watchers
        self._loop = Loop()
        self._waiting: SimpleQueue[_Write | None] = SimpleQueue()
        self._closing = False
        self._closed = anyio.Event()
        threading.Thread(target=self._work, name="onhand-sqlite-writer", daemon=True).start()

    async def write(self, function: Callable[[Connection], T], *, quick: bool) -> T:
        """The function's result, after the commit. If cancelled before its turn, it never runs."""
        if self._closing:
            raise UsageError("the database has closed")
        write = _Write(function, quick)
        self._waiting.put(write)
        try:
            await write.answered.wait()
        finally:
            write.wanted = False
        if write.error is not None:
            raise write.error
        result: T = write.result
        return result

    async def close(self) -> None:
        """Finishes the writes that are waiting, and closes."""
        self._closing = True
        self._waiting.put(None)
        await self._closed.wait()

    def _work(self) -> None:
        try:
            while self._serve_group():
                pass
        finally:
            self._connection.raw.close()
            self._loop.call_soon(self._closed.set)

    def _serve_group(self) -> bool:
        """Waits for writes and answers them. False once it is time to close."""
        taken = [self._waiting.get()]
        while len(taken) < MAX_GROUP and not self._waiting.empty():
            taken.append(self._waiting.get())
        if group := [write for write in taken if write is not None]:
            self._commit(group)
            self._loop.call_soon(self._answer, group)
        return taken[-1] is not None

    def _commit(self, group: list[_Write]) -> None:
        raw = self._connection.raw
        began = False
        try:
            raw.execute("BEGIN IMMEDIATE")
            began = True
            for write in group:
                if write.wanted:
                    self._apply(write)
            raw.execute("COMMIT")
        except sqlite3.Error as error:
            with suppress(sqlite3.Error):
                raw.execute("ROLLBACK")
            for write in group:
                write.error = error
                if began and len(group) > 1:  # one write may be to blame, such as a huge one
                    self._commit([write])

    def _apply(self, write: _Write) -> None:
        raw = self._connection.raw
        if not write.quick:  # one statement is all or nothing by itself
            raw.execute("SAVEPOINT one_write")
        write.error = None
        self._connection.channels = write.channels
        try:
            write.result = call(write.function, self._connection)
        except BaseException as error:
            if isinstance(error, sqlite3.Error) and not raw.in_transaction:
                raise  # a full disk, say: SQLite has rolled back the whole group
            write.error = error
            if not write.quick:
                raw.execute("ROLLBACK TO one_write")
        if not write.quick:
            raw.execute("RELEASE one_write")

    def _answer(self, group: list[_Write]) -> None:
        for write in group[:ANSWERS_AT_ONCE]:
            write.answered.set()
            if write.error is None and write.channels:
                self._watchers.wake(write.channels)
        if rest := group[ANSWERS_AT_ONCE:]:
            self._loop.call_soon(self._answer, rest)
