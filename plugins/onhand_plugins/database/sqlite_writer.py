"""The one thread that writes. It commits all waiting writes as a group, for one sync to disk."""

import sqlite3
import threading
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, Self

import anyio

from onhand.capabilities import Connection
from onhand.toolkit import Loop
from onhand_plugins.database.sqlite_connection import SqliteConnection, explain
from onhand_plugins.database.statements import call
from onhand_plugins.database.watchers import Watchers

MAX_GROUP = 256  # so that a flood of writes can't keep other processes out for long
MAX_JOINED = 64  # each number of items makes a statement of its own, to prepare and to keep
ANSWERS_AT_ONCE = 8  # so that the tasks of a group don't all run before the loop's other work


class Write:
    """A caller's function, and what became of it."""

    answer: Callable[[], None]
    wanted = True
    result: Any = None
    error: BaseException | None = None
    channels: Collection[str] = ()

    def __init__(self, function: Callable[..., Any], quick: bool) -> None:
        self.function = function
        self.quick = quick

    def kind(self) -> Hashable:
        """Writes of one kind can be run as one."""
        return self

    def run(self, connection: Connection, alike: Sequence[Self]) -> None:
        self.result = call(self.function, connection)


class JointWrite(Write):
    """One caller's part of `Database.write_together`."""

    quick = True

    def __init__(self, function: Callable[..., Any], shared: Hashable, item: object) -> None:
        self.function = function
        self.shared = shared
        self.item = item
        hash(self.kind())  # here an error is the caller's, and not the end of the writer's thread

    def kind(self) -> Hashable:
        return self.function, self.shared

    def run(self, connection: Connection, alike: Sequence[Self]) -> None:
        items = [write.item for write in alike]
        results = call(lambda db: self.function(db, self.shared, items), connection)
        for write, result in zip(alike, results, strict=True):
            write.result = result


class Writer:
    """Owns the writing connection, and closes it."""

    def __init__(self, connection: SqliteConnection, watchers: Watchers) -> None:
        self._connection = connection
        self._watchers = watchers
        self._loop = Loop()
        self._waiting: SimpleQueue[Write | None] = SimpleQueue()
        self._closed = anyio.Event()
        threading.Thread(target=self._work, name="onhand-sqlite-writer", daemon=True).start()

    async def submit(self, write: Write) -> Any:
        """The function's result, after the commit. If cancelled before its turn, it never runs."""
        answered, write.answer = self._loop.signal()
        self._waiting.put(write)
        try:
            await answered
        finally:
            write.wanted = False
        if write.error is None:
            return write.result
        if isinstance(write.error, sqlite3.Error):
            raise explain(write.error, self._connection.path) from write.error
        raise write.error

    async def close(self) -> None:
        """Finishes the writes that are waiting, and closes."""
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

    def _commit(self, group: list[Write]) -> None:
        raw = self._connection.raw
        began = False
        try:
            raw.execute("BEGIN IMMEDIATE")
            began = True
            for alike in _by_kind(group):
                self._apply(alike)
            raw.execute("COMMIT")
        except sqlite3.Error as error:
            with suppress(sqlite3.Error):
                raw.execute("ROLLBACK")
            for write in group:
                write.error = error
                if began and len(group) > 1:  # one write may be to blame, such as a huge one
                    self._commit([write])

    def _apply(self, alike: list[Write]) -> None:
        raw, first = self._connection.raw, alike[0]
        guarded = len(alike) > 1 or not first.quick  # one statement is all or nothing by itself
        if guarded:
            raw.execute("SAVEPOINT one_write")
        first.error = None
        first.channels = self._connection.channels = set()
        try:
            first.run(self._connection, alike)
        except BaseException as error:
            if isinstance(error, sqlite3.Error) and not raw.in_transaction:
                raise  # a full disk, say: SQLite has rolled back the whole group
            first.error = error
            if guarded:
                raw.execute("ROLLBACK TO one_write")
        if guarded:
            raw.execute("RELEASE one_write")
        if first.error is not None and len(alike) > 1:  # so that only those to blame fail
            for write in alike:
                self._apply([write])

    def _answer(self, group: list[Write]) -> None:
        for write in group[:ANSWERS_AT_ONCE]:
            write.answer()
            if write.error is None and write.channels:
                self._watchers.wake(write.channels)
        if rest := group[ANSWERS_AT_ONCE:]:
            self._loop.call_soon(self._answer, rest)


def _by_kind(group: list[Write]) -> Iterator[list[Write]]:
    """The writes that are still wanted when their turn comes, with those of a kind together."""
    kinds: dict[Hashable, list[Write]] = {}
    for write in group:
        kinds.setdefault(write.kind(), []).append(write)
    for writes in kinds.values():
        for start in range(0, len(writes), MAX_JOINED):
            if wanted := [write for write in writes[start : start + MAX_JOINED] if write.wanted]:
                yield wanted
