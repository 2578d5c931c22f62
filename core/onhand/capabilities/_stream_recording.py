"""Copies a context's events to a stream, in batches, without ever holding up a tool."""

from collections import deque
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import anyio

from onhand import Context, Event, Subscription
from onhand.capabilities._leases import alongside
from onhand.capabilities._stream_chunks import MAX_WRITE_BYTES
from onhand.toolkit import check_shape

if TYPE_CHECKING:
    from onhand.capabilities.stream import Streams

MAX_BACKLOG_BYTES = 64 * 1024 * 1024
MAX_BATCH = 1000
LEASE = 30


async def start_recording(streams: "Streams", id: str, context: Context[Any], pattern: str) -> None:
    """Listens from now on, and leaves the writing to the context's background."""
    backlog, listening = _Backlog(), AsyncExitStack()
    await streams.renew_writer(id, LEASE)  # before anyone has the id, in case this process dies

    async def record() -> None:
        async with listening, streams.writer(id, lease=LEASE) as writer, alongside(wait_for_end):
            while batch := await backlog.take():
                await writer._write_encoded(batch)

    async def wait_for_end() -> None:
        async for _ in lifetime:
            pass
        backlog.end()

    async with AsyncExitStack() as stack:
        # A subscription ends with its context, a child too, for which no event says so.
        lifetime: Subscription = await stack.enter_async_context(context.subscribe("", buffer=1))
        stack.callback(context.on(pattern, backlog.add))
        context.wait_until(record)
        listening.push_async_exit(stack.pop_all())


class _Backlog:
    """Events as lines of JSON. Where some don't fit, an `events.missed` takes their place."""

    def __init__(self) -> None:
        self._lines: deque[bytes] = deque()
        self._size = 0
        self._gap: Event | None = None
        self._ended = False
        self._changed = anyio.Event()

    def add(self, event: Event) -> None:
        if self._ended:
            return
        try:
            check_shape(event.data, "an event", MAX_WRITE_BYTES)
            line = _line(event)  # at once, because the sender may go on to change the data
        except ValueError:
            line = None
        if line is None or len(line) > min(MAX_WRITE_BYTES, MAX_BACKLOG_BYTES - self._size):
            missed = self._gap.data["count"] if self._gap else 0
            self._gap = replace(event, type="events.missed", data={"count": missed + 1})
        else:
            self._mark_gap()
            self._push(line)
        self._changed.set()

    def end(self) -> None:
        self._ended = True
        self._changed.set()

    async def take(self) -> list[bytes]:
        """As many lines as one write holds, or none once all are taken and no more will come."""
        while not (self._lines or self._gap or self._ended):
            self._changed = anyio.Event()
            await self._changed.wait()
        self._mark_gap()
        batch: list[bytes] = []
        room = MAX_WRITE_BYTES
        while self._lines and len(batch) < MAX_BATCH and len(self._lines[0]) <= room:
            batch.append(self._lines.popleft())
            room -= len(batch[-1])
        self._size -= MAX_WRITE_BYTES - room
        return batch

    def _mark_gap(self) -> None:
        if self._gap is not None:
            self._push(_line(self._gap))
            self._gap = None

    def _push(self, line: bytes) -> None:
        self._lines.append(line)
        self._size += len(line)


def _line(event: Event) -> bytes:
    return event.to_json().encode() + b"\n"
