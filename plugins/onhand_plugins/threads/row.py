"""A thread's own row, through which every read and write of the thread goes."""

import time
from collections.abc import Callable
from typing import TypeVar

from onhand import Context
from onhand.capabilities import Connection, Database
from onhand_plugins.threads.tables import LIVE, THREAD

T = TypeVar("T")

EXPIRY = "{now} + CAST(? AS {real})"
RENEW = f"UPDATE onhand_threads SET expires_at = {EXPIRY} WHERE {THREAD} AND {LIVE}"
TOUCH = (
    f"UPDATE onhand_threads SET updated_at = {{now}}, expires_at = {EXPIRY}"
    f" WHERE {THREAD} AND {LIVE}"
)
CREATE = (
    "INSERT INTO onhand_threads"
    " (tenant, user_id, thread_id, created_at, updated_at, expires_at, metadata)"
    f" VALUES (?, ?, ?, {{now}}, {{now}}, {EXPIRY}, ?) ON CONFLICT DO NOTHING"
)
DELETE_EXPIRED = f"DELETE FROM onhand_threads WHERE {THREAD} AND expires_at <= {{now}}"
RENEWALS_PER_TTL = 20  # the most that one context's reads cause


class ThreadRow:
    """Makes, locks, renews and removes one thread. `key` is its tenant, user and id."""

    def __init__(
        self,
        database: Database,
        key: tuple[str, str, str],
        idle_ttl: float | None,
        context: Context | None,
    ) -> None:
        self.database = database
        self.key = key
        self.idle_ttl = idle_ttl
        self.context = context
        self._renewal_due = 0.0

    async def read(self, function: Callable[[Connection], T], *, quick: bool = False) -> T:
        """The result of a function that reads the state, which counts as using the thread."""
        if self.idle_ttl and self.context and time.monotonic() >= self._renewal_due:
            await self.database.write(
                lambda db: db.execute(RENEW, self.idle_ttl, *self.key), quick=True
            )
            self._renewal_due = time.monotonic() + self.idle_ttl / RENEWALS_PER_TTL
        return await self.database.read(function, quick=quick)

    async def write(self, function: Callable[[Connection], T]) -> T:
        """The result of `function`, run alone on the thread, which is made first if need be."""
        created, result = await self.database.write(lambda db: (self._make(db), function(db)))
        if created:
            await self._emit("thread.created")
        return result

    async def write_existing(self, function: Callable[[Connection], T], otherwise: T) -> T:
        """As `write`, but gives `otherwise` where there is no thread."""
        return await self.database.write(lambda db: function(db) if self._touch(db) else otherwise)

    async def destroy(self) -> bool:
        def delete(db: Connection) -> bool:
            db.execute(DELETE_EXPIRED, *self.key)
            return bool(db.execute(f"DELETE FROM onhand_threads WHERE {THREAD}", *self.key))

        if existed := await self.database.write(delete):
            await self._emit("thread.destroyed")
        return existed

    def _touch(self, db: Connection) -> bool:
        """Updating the row also locks it, which is what makes a thread's writes serial."""
        return bool(db.execute(TOUCH, self.idle_ttl, *self.key))

    def _make(self, db: Connection) -> bool:
        while not self._touch(db):
            db.execute(DELETE_EXPIRED, *self.key)
            if db.execute(CREATE, *self.key, self.idle_ttl, b"{}"):
                return True
        return False

    async def _emit(self, event: str) -> None:
        if self.context is not None:
            await self.context.emit(event, {"thread_id": self.key[2]})
