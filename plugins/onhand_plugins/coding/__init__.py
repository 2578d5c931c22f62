"""The `coding` plugin: tools for files, search, commands and todos."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from onhand import (
    Middleware,
    OnhandError,
    Provider,
    Tool,
    ToolCall,
    ToolResult,
    hookimpl,
    provides,
)
from onhand.capabilities import Thread
from onhand_plugins.coding.conversation import Conversation
from onhand_plugins.coding.files import edit_file, read_file, write_file
from onhand_plugins.coding.search import find_files, grep
from onhand_plugins.coding.settings import CodingSettings
from onhand_plugins.coding.shell import bash, job_output, job_stop
from onhand_plugins.coding.todos import reminder, todo_read, todo_write

_WORKING_TOOLS: list[Tool] = [
    *(read_file, write_file, edit_file, find_files, grep),
    *(bash, job_output, job_stop),
]
# By identity: a tool may be a renamed copy of ours, and another's callable may be unhashable.
_REMINDING = frozenset(id(working.function) for working in _WORKING_TOOLS)


# Asking for the settings has them checked at build.
@provides(Conversation, name="thread", scope="context", priority=-100)
def remembered(_settings: CodingSettings, thread: Thread | None = None) -> Conversation:
    """Todos and what was read, for the thread or else for the context."""
    return Conversation(thread)


def with_open_todos(
    call: ToolCall, proceed: Callable[[ToolCall], Awaitable[ToolResult]]
) -> Awaitable[ToolResult]:
    """Every call of the runtime passes through here, so others' tools pay for no coroutine."""
    result = proceed(call)
    return _reminding(call, result) if id(call.tool.function) in _REMINDING else result


async def _reminding(call: ToolCall, running: Awaitable[ToolResult]) -> ToolResult:
    result = await running
    try:
        todos = await reminder(await call.context.require(Conversation))
    except OnhandError:  # the tool's work is done, and must not look failed
        call.context.logger.exception("Could not read the todos")
        return result
    return replace(result, text="\n\n".join(filter(None, [result.text, todos])))


@hookimpl
def onhand_providers() -> list[Provider]:
    return [remembered]


@hookimpl
def onhand_tools() -> list[Tool]:
    return [*_WORKING_TOOLS, todo_write, todo_read]


@hookimpl
def onhand_middleware() -> list[Middleware]:
    return [with_open_todos]
