"""A handle on one event loop, asyncio's or trio's, for use from other threads."""

import asyncio
import os
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

from anyio import from_thread
from anyio.lowlevel import current_token

from onhand._kernel.errors import UsageError

T = TypeVar("T")


class Loop:
    """The event loop that is running when this object is made."""

    _native: Any
    _running: Callable[[], Any]
    _schedule: Callable[..., object]

    def __init__(self) -> None:
        self._pid = os.getpid()
        self._token = current_token()
        self._native = self._token.native_token
        if isinstance(self._native, asyncio.AbstractEventLoop):
            self._running = asyncio.get_running_loop
            self._schedule = self._native.call_soon_threadsafe
        else:
            self._running = sys.modules["trio"].lowlevel.current_trio_token
            self._schedule = self._running().run_sync_soon

    def is_current(self) -> bool:
        """Whether the caller is running on this loop."""
        try:
            return self._running() is self._native and os.getpid() == self._pid
        except RuntimeError:
            return False

    def check(self) -> None:
        """Refuses a caller on another event loop or in another process."""
        if not self.is_current():
            self._check_process()
            raise UsageError(
                "this runtime belongs to another event loop",
                fix="build it in the loop that uses it, or use the sync methods from this thread",
            )

    def check_blocking(self) -> None:
        """Refuses a caller who would wait for this loop for ever."""
        self._check_process()
        if self.is_current():
            raise UsageError(
                "a blocking method was called on the event loop that it waits for",
                fix="await the async form",
            )

    def call_soon(self, function: Callable[..., object], *args: object) -> None:
        """Has the loop call `function`, without waiting. A loop that has ended ignores it."""
        with suppress(RuntimeError):
            self._schedule(function, *args)

    def call(self, function: Callable[[], T]) -> T:
        """The result of a plain function, called on the loop, from any thread."""
        if self.is_current():
            return function()
        self._check_process()
        return from_thread.run_sync(function, token=self._token)

    def run(self, function: Callable[[], Awaitable[T]]) -> T:
        """The result of an async function, run on the loop while this thread waits."""

        async def call() -> T:
            return await function()

        self.check_blocking()
        return from_thread.run(call, token=self._token)

    def _check_process(self) -> None:
        if os.getpid() != self._pid:
            raise UsageError(
                "this runtime was built in another process",
                fix="build one in each worker process, after the fork",
            )
