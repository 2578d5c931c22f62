"""Locks on paths: tasks queue up in memory, and the one in front takes a lock file."""

import hashlib
import unicodedata
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from weakref import WeakValueDictionary

import anyio
from filelock import FileLock, Timeout

from onhand import Conflict, StorageError

LONGEST_PAUSE = 0.02


class _Queue:
    def __init__(self) -> None:
        self.turn = anyio.Lock()
        self.holder: int | None = None


class PathLocks:
    """The system frees a lock file when its process dies, so these need no lease."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._queues: WeakValueDictionary[str, _Queue] = WeakValueDictionary()

    @asynccontextmanager
    async def hold(self, path: Path, name: str, wait: float | None) -> AsyncIterator[None]:
        """Holds the lock on a resolved `path`, which errors call `name`."""
        # Some file systems ignore case and how accents are composed.
        spelling = unicodedata.normalize("NFC", str(path).casefold())
        key = hashlib.sha256(spelling.encode(errors="surrogatepass")).hexdigest()[:32]
        queue = self._queues.setdefault(key, _Queue())
        task = anyio.get_current_task().id
        if queue.holder == task:
            yield
            return
        async with AsyncExitStack() as held:
            with anyio.move_on_after(wait) as patience:
                try:
                    queue.turn.acquire_nowait()  # so that a wait of 0 gets a free lock
                except anyio.WouldBlock:
                    await queue.turn.acquire()
                held.callback(queue.turn.release)
                held.callback((await self._lock_file(key)).release)
            if patience.cancelled_caught:
                raise Conflict(f"{name} is still locked after {wait:g} s")
            queue.holder = task
            held.callback(setattr, queue, "holder", None)
            yield

    async def _lock_file(self, key: str) -> FileLock:
        lock = FileLock(self._folder / key, blocking=False, thread_local=False)
        pause = 0.001
        while True:
            try:
                lock.acquire()
            except Timeout:
                await anyio.sleep(pause)
                pause = min(pause * 2, LONGEST_PAUSE)
            except OSError as error:
                raise StorageError(
                    f"can't make a lock file in data_dir: {error.strerror}"
                ) from error
            else:
                return lock
