"""Which errors the model gets to read."""

from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from onhand import StorageError
from onhand.toolkit import refusals_shown

P = ParamSpec("P")
T = TypeVar("T")


def telling_the_model(
    function: Callable[P, Coroutine[Any, Any, T]],
) -> Callable[P, Coroutine[Any, Any, T]]:
    """Passes on a service's refusals, which are about what the model asked for."""

    @wraps(function)
    async def told(*args: P.args, **kwargs: P.kwargs) -> T:
        with refusals_shown(StorageError):
            return await function(*args, **kwargs)

    return told
