"""The tools `todo_write` and `todo_read`, and the reminder of what is still open."""

from functools import partial
from typing import Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, Field

from onhand import ToolError, tool
from onhand_plugins.coding.conversation import Conversation
from onhand_plugins.coding.failures import telling_the_model

MAX_TODOS = 200
OPEN = ("pending", "in_progress")

Todo: TypeAlias = dict[str, str]


class TodoChange(BaseModel):
    """A new todo, or the fields to change in the one that has this id."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, defer_build=True)

    id: str = Field(min_length=1, max_length=64)
    content: str | None = Field(default=None, min_length=1, max_length=1000)
    status: Literal["pending", "in_progress", "completed", "cancelled"] | None = None
    priority: Literal["high", "medium", "low"] | None = None


@tool
@telling_the_model
async def todo_write(todos: list[TodoChange], *, conversation: Conversation) -> str:
    """Add todos to your plan, or change some by id. Those that you leave out stay as they are.

    Args:
        todos: A new one needs content, and starts as pending with medium priority.
    """
    return _listing(await conversation.revise("todos", partial(_merged, todos), []))


@tool(read_only=True)
async def todo_read(*, conversation: Conversation) -> str:
    """List all the todos of your plan."""
    return _listing(await conversation.recall("todos", []))


async def reminder(conversation: Conversation) -> str:
    """The open todos as a paragraph, or nothing."""
    still_open = [todo for todo in await conversation.recall("todos", []) if todo["status"] in OPEN]
    return f"Open todos:\n{_listing(still_open)}" if still_open else ""


def _merged(changes: list[TodoChange], todos: list[Todo]) -> list[Todo]:
    by_id = {todo["id"]: todo for todo in todos}
    for change in changes:
        if change.id not in by_id and change.content is None:
            raise ToolError(f"there is no todo {change.id!r} yet, so it needs content")
        current = by_id.get(change.id, {"status": "pending", "priority": "medium"})
        by_id[change.id] = current | change.model_dump(exclude_none=True)
    if sum(todo["status"] in OPEN for todo in by_id.values()) > MAX_TODOS:
        raise ToolError(f"at most {MAX_TODOS} todos can be open at once")
    return list(by_id.values())


def _listing(todos: list[Todo]) -> str:
    rows = ("{id}. [{status}] {content} ({priority})".format_map(todo) for todo in todos)
    return "\n".join(rows) or "There are no todos."
