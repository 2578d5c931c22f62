"""Waits for a condition that no event announces. The deadlines allow for a busy machine."""

import inspect
import time

import anyio


async def until(condition, patience=120):
    """The first true result of a function, sync or async."""
    with anyio.fail_after(patience):
        while True:
            result = condition()
            if result := await result if inspect.isawaitable(result) else result:
                return result
            await anyio.sleep(0.005)


def block_until(condition, patience=120):
    """As `until`, for code that has no event loop."""
    deadline = time.monotonic() + patience
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return result
