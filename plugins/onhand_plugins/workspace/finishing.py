"""Changes that are seen through to their end."""

from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import TypeVar

import anyio
from anyio.lowlevel import checkpoint_if_cancelled

T = TypeVar("T")


async def uninterrupted(change: Callable[[], Awaitable[T]]) -> T:
    """The result of `change`. A caller that is cancelled waits until it has ended.

    Otherwise a lock would be given up while its holder's write was still on the way.
    """
    outcome: Future[T] = Future()

    async def run() -> None:
        with anyio.CancelScope(shield=True):
            try:
                outcome.set_result(await change())
            except Exception as error:
                outcome.set_exception(error)

    await checkpoint_if_cancelled()
    # A shield alone would not do: asyncio's own cancellation goes through it.
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(run)
    return outcome.result()
