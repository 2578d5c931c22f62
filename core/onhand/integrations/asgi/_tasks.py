"""Runs a request's work beside its helpers."""

from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

import anyio

T = TypeVar("T")


async def alongside(
    work: Callable[[], Awaitable[T]], *helpers: Callable[[], Coroutine[Any, Any, None]]
) -> T:
    """The result of `work`, with `helpers` running until it ends.

    A lone error is raised as it is, since applications catch theirs by type and not in a group.
    """
    try:
        async with anyio.create_task_group() as tasks:
            for helper in helpers:
                tasks.start_soon(helper)
            result = await work()
            tasks.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        if len(group.exceptions) > 1:
            raise
        error = group.exceptions[0]
    else:
        return result
    raise error
