"""Runs a request's work beside its helpers."""

from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

import anyio

from onhand.toolkit import ungrouped

T = TypeVar("T")


async def alongside(
    work: Callable[[], Awaitable[T]], *helpers: Callable[[], Coroutine[Any, Any, None]]
) -> T:
    """The result of `work`, with `helpers` running until it ends."""
    with ungrouped():
        async with anyio.create_task_group() as tasks:
            for helper in helpers:
                tasks.start_soon(helper)
            result = await work()
            tasks.cancel_scope.cancel()
    return result
