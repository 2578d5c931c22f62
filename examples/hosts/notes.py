"""One toolset, which knows nothing of any host. The scripts beside it each run it in one."""

import os
import sys

from onhand import ContextBuilder, ToolError, Toolset, tool
from onhand.capabilities import KeyValue

MODEL = os.environ.get("OPENAI_MODEL", "gpt-6.1-sol")


@tool
async def save_note(title: str, text: str, kv: KeyValue) -> str:
    """Save a note for later."""
    await kv.set("notes", title, text)
    return f"Saved {title}"


@tool(read_only=True)
async def read_notes(kv: KeyValue) -> dict[str, str]:
    """Read all the notes, by title."""
    return {title: await kv.get("notes", title) async for title in kv.keys("notes")}


@tool(approval=True)
async def delete_note(title: str, kv: KeyValue) -> str:
    """Delete a note."""
    if not await kv.delete("notes", title):
        raise ToolError(f"there is no note {title!r}")
    return f"Deleted {title}"


tools = Toolset([save_note, read_notes, delete_note])
builder = ContextBuilder({"project": "notes"})


def prompt() -> str:
    """What the user asks for, from the command line."""
    return " ".join(sys.argv[1:]) or "Note that I need oat milk."


def user_approves(name: str, arguments: object) -> bool:
    return input(f"Run {name} with {arguments!r}? [y/N] ").strip().lower() == "y"
