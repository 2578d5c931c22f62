"""What one caller's calls share, though each has a context of its own."""

from collections import OrderedDict
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager
from typing import Any

import anyio

MAX_CONVERSATIONS = 10_000


class Conversation:
    """The `state` of one caller's thread, and the order of its running calls."""

    def __init__(self) -> None:
        self.state: dict[str, Any] = {}
        self._running: dict[anyio.Event, bool] = {}

    @asynccontextmanager
    async def turn(self, sequential: bool) -> AsyncIterator[None]:
        """Waits for the earlier calls that this one may not overlap."""
        earlier = [ended for ended, alone in self._running.items() if alone or sequential]
        mine = anyio.Event()
        self._running[mine] = sequential
        try:
            for ended in earlier:
                await ended.wait()
            yield
        finally:
            del self._running[mine]
            mine.set()


class Conversations:
    """The conversations that were used last."""

    def __init__(self) -> None:
        self._by_key: OrderedDict[Hashable, Conversation] = OrderedDict()

    def get(self, key: Hashable) -> Conversation:
        conversation = self._by_key.setdefault(key, Conversation())
        self._by_key.move_to_end(key)
        if len(self._by_key) > MAX_CONVERSATIONS:
            self._by_key.popitem(last=False)
        return conversation
