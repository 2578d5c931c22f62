"""Events, and those who listen or subscribe to them."""

import inspect
import logging
import re
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import datetime
from fnmatch import translate
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import anyio
from anyio.lowlevel import checkpoint
from pydantic_core import to_json, to_jsonable_python

from onhand._kernel.activity import in_listener
from onhand._kernel.errors import InvalidInput, OnhandError, UsageError, is_failure

if TYPE_CHECKING:
    from onhand._kernel.context import Context

logger = logging.getLogger("onhand")

BUFFER_SIZE = 1000


@dataclass(frozen=True, slots=True)
class Event:
    """Something that happened in a context. `sequence` counts the events of its session."""

    type: str
    data: Any
    session_id: str
    call_id: str | None
    sequence: int
    time: datetime
    context: "Context[Any]" = field(repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        """Everything but `context`, as JSON's types."""
        names = ("type", "data", "session_id", "call_id", "sequence", "time")
        return {name: jsonable(getattr(self, name)) for name in names}

    def to_json(self) -> str:
        """Everything but `context`, as one line of JSON."""
        return to_json(self.to_dict(), inf_nan_mode="null").decode()


def jsonable(value: object) -> Any:
    """`value` as JSON's types. An unknown object shows only its class: a repr may tell more."""
    return to_jsonable_python(
        value, bytes_mode="base64", fallback=lambda unknown: f"<{type(unknown).__name__}>"
    )


Listener: TypeAlias = Callable[[Event], object]


class Listeners:
    """Listeners by glob pattern, in the order they were added."""

    def __init__(self) -> None:
        # Replaced, never changed, so that a listener may add or remove others.
        self.entries: tuple[tuple[re.Pattern[str], Listener], ...] = ()

    def add(self, pattern: str, listener: Listener) -> Callable[[], None]:
        entry = (re.compile(translate(pattern)), listener)
        self.entries += (entry,)

        def remove() -> None:
            self.entries = tuple(other for other in self.entries if other is not entry)

        return remove

    def notify(self, event: Event) -> None:
        for pattern, listener in self.entries:
            if pattern.match(event.type):
                try:
                    outcome = listener(event)
                    if outcome is not None and inspect.isawaitable(outcome):
                        _deliver_later(event.context, id(listener), outcome)
                except BaseException as error:
                    if not is_failure(error):
                        raise
                    logger.exception("A listener for %s failed", event.type)


def _deliver_later(context: "Context[Any]", listener: int, delivery: Awaitable[object]) -> None:
    """Awaits one listener's deliveries in order, as one background job.

    It doesn't hold the context open, or any listener would put off the commits of its services.
    """
    if context._backlogs is None:
        context._backlogs = {}
    backlogs = context._backlogs
    if (backlog := backlogs.get(listener)) is not None:
        if len(backlog) == BUFFER_SIZE:
            logger.warning("An async listener is %d events behind and misses one", BUFFER_SIZE)
            discard(backlog.popleft())
        backlog.append(delivery)
        return

    async def deliver() -> None:
        in_listener.set(True)
        waiting = backlogs[listener]
        try:
            while waiting:
                try:
                    await waiting.popleft()
                except BaseException as error:
                    if not is_failure(error):
                        raise
                    logger.exception("An async listener failed")
        finally:
            for undelivered in backlogs.pop(listener):
                discard(undelivered)

    try:
        context._start_job(deliver, holding=False)
    except OnhandError:
        discard(delivery)
        raise
    backlogs[listener] = deque([delivery])


def discard(awaitable: object) -> None:
    """Drops an awaitable without the warning that it was never awaited."""
    if inspect.iscoroutine(awaitable):
        awaitable.close()


class Subscription:
    """An async iterator of events. If it falls behind, the oldest go and `missed` counts them."""

    def __init__(self, context: "Context[Any]", pattern: str, buffer: int) -> None:
        if buffer < 1:
            raise InvalidInput("buffer must be at least 1")
        self.missed = 0
        self._entered = False
        self._context = context
        self._pattern = pattern
        self._buffer: deque[Event] = deque(maxlen=buffer)
        self._changed: anyio.Event | None = None
        self._remove: Callable[[], None] | None = None

    async def __aenter__(self) -> Self:
        self._entered = True
        if not self._context._left:
            self._remove = self._context.on(self._pattern, self._add)
            self._context._subscriptions += (self,)
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        if not self._entered:
            raise UsageError("this subscription has not begun", fix="open it with `async with`")
        await checkpoint()
        while not self._buffer:
            if self._remove is None:
                raise StopAsyncIteration
            if self._changed is None:
                self._changed = anyio.Event()
            await self._changed.wait()
        return self._buffer.popleft()

    def close(self) -> None:
        """Takes no more events. Iteration ends after those that are buffered."""
        if self._remove is not None:
            self._remove()
            self._remove = None
            context = self._context
            context._subscriptions = tuple(s for s in context._subscriptions if s is not self)
            self._wake()

    def _add(self, event: Event) -> None:
        if len(self._buffer) == self._buffer.maxlen:
            self.missed += 1
        self._buffer.append(event)
        self._wake()

    def _wake(self) -> None:
        if self._changed is not None:
            self._changed.set()
            self._changed = None
