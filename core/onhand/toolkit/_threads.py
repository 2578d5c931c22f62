"""Blocking work on a bounded pool of daemon threads.

anyio's pool won't do: it is shared, so tools that wait for storage could take every thread that
storage needs; an abandoned thread no longer counts towards its limit; and it delays exit.
"""

import threading
from collections import deque
from collections.abc import Callable
from contextvars import ContextVar, copy_context
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeAlias, TypeVar

import anyio

from onhand.toolkit._loop import Loop

T = TypeVar("T")

working_for: ContextVar["ThreadPool | None"] = ContextVar("onhand_pool", default=None)


class Job(Generic[T]):
    """A function that some thread runs, under its caller's contextvars, while the caller awaits."""

    _result: T

    def __init__(self, function: Callable[[], T]) -> None:
        self.variables = copy_context()
        self._function = function
        self._loop = Loop()
        self._finished = anyio.Event()
        self._error: BaseException | None = None
        self._wanted = True

    def run(self) -> None:
        if not self._wanted:
            return
        try:
            self._result = self.variables.run(self._function)
        except BaseException as error:
            self._error = error
        self._loop.call_soon(self._finished.set)

    async def result(self) -> T:
        try:
            await self._finished.wait()
        finally:
            self._wanted = False
        if self._error is not None:
            raise self._error
        return self._result


_Inbox: TypeAlias = SimpleQueue[Job[Any] | None]


class ThreadPool:
    """At most `size` threads, started as needed and ended after `idle` seconds without work."""

    def __init__(self, name: str, size: int, *, idle: float = 30) -> None:
        self._name = name
        self._size = size
        self._patience = idle
        self._lock = threading.Lock()
        self._backlog: deque[Job[Any]] = deque()
        self._threads: set[threading.Thread] = set()
        self._idle: list[_Inbox] = []  # the last to finish goes first, while its caches are warm

    async def run(self, function: Callable[[], T]) -> T:
        """The result of `function`. If the caller is cancelled, one that has begun goes on."""
        job = Job(function)
        if working_for.get() is self:
            # One of our threads waits for this job, so queueing it behind a full pool would hang.
            threading.Thread(target=job.run, name=self._name, daemon=True).start()
            return await job.result()
        job.variables.run(working_for.set, self)
        with self._lock:
            if self._idle:
                self._idle.pop().put(job)
            else:
                self._backlog.append(job)
                if len(self._threads) < self._size:
                    thread = threading.Thread(target=self._work, name=self._name, daemon=True)
                    self._threads.add(thread)
                    thread.start()
        return await job.result()

    async def close(self, timeout: float = 0.1) -> None:
        """Ends the idle threads, and gives the busy ones `timeout` seconds to finish."""
        with self._lock:
            self._patience = 0
            threads = list(self._threads)
            while self._idle:
                self._idle.pop().put(None)
        with anyio.move_on_after(timeout, shield=True):
            while any(thread.is_alive() for thread in threads):  # noqa: ASYNC110 - no async join
                await anyio.sleep(0.001)

    def _work(self) -> None:
        inbox: _Inbox = SimpleQueue()
        while job := self._next_job(inbox):
            job.run()
            del job  # an idle thread must not keep the last result alive

    def _next_job(self, inbox: _Inbox) -> Job[Any] | None:
        patience = self._patience
        while True:
            with self._lock:
                if self._backlog:
                    return self._backlog.popleft()
                if not (patience and self._patience):
                    self._threads.discard(threading.current_thread())
                    return None
                self._idle.append(inbox)
            if job := self._wait(inbox, patience):
                return job
            patience = 0

    def _wait(self, inbox: _Inbox, patience: float) -> Job[Any] | None:
        try:
            return inbox.get(timeout=patience)
        except Empty:
            with self._lock:
                if inbox not in self._idle:  # it was chosen at the last moment
                    return inbox.get()
                self._idle.remove(inbox)
                return None
