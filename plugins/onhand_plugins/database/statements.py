"""What every engine checks and translates before it runs a function or a statement."""

import inspect
import re
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from itertools import count
from typing import TypeVar

from onhand import UsageError
from onhand.capabilities import Connection

T = TypeVar("T")

_VERBATIM = r"""'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/"""
_MACRO = re.compile(_VERBATIM + r"|\{(\w+)\}", re.DOTALL)
_PARAMETER = re.compile(_VERBATIM + r"|(\?)", re.DOTALL)
_PARAMETER_OR_CLOCK = re.compile(_VERBATIM + r"|(\?|\{now\})", re.DOTALL)
_TRANSACTION_CONTROL = re.compile(
    r"(\s|;|--[^\n]*\n|/\*.*?\*/)*+(begin|start|commit|end|rollback|abort|savepoint|release)\b",
    re.IGNORECASE | re.DOTALL,
)

_in_function: ContextVar[bool] = ContextVar("onhand_in_database_function", default=False)


def expand(sql: str, macros: Mapping[str, str]) -> str:
    """`sql` with its macros written out. Literals, quoted names and comments stay as they are."""
    if _TRANSACTION_CONTROL.match(sql):
        raise UsageError("a database function can't begin or end a transaction: it runs in one")
    return _MACRO.sub(lambda match: macros.get(match[1], match[0]), sql)


def number_parameters(sql: str) -> str:
    """`sql` with `$1`, `$2` and so on for its question marks."""
    numbers = count(1)
    return _PARAMETER.sub(lambda match: f"${next(numbers)}" if match[1] else match[0], sql)


def clock_as_parameters(sql: str) -> tuple[str, tuple[int, ...]]:
    """`sql` with `?` for each `{now}`, and where those stand among all of its parameters."""
    marks = [match[1] for match in _PARAMETER_OR_CLOCK.finditer(sql) if match[1]]
    places = tuple(place for place, mark in enumerate(marks) if mark != "?")
    return _PARAMETER_OR_CLOCK.sub(lambda match: "?" if match[1] else match[0], sql), places


def refuse_nesting() -> None:
    """A function that waited for another would hold up the very thread that must run that one."""
    if _in_function.get():
        raise UsageError(
            "a database function can't start another", fix="use the connection that it was given"
        )


def wrote_while_reading() -> UsageError:
    return UsageError("a function given to Database.read can't write", fix="use Database.write")


def call(function: Callable[[Connection], T], connection: Connection) -> T:
    """Runs a caller's function."""
    token = _in_function.set(True)
    try:
        result = function(connection)
    finally:
        _in_function.reset(token)
    if inspect.iscoroutine(result):
        result.close()
        raise UsageError("a database function can't be async: it runs on a thread")
    return result
