"""One turn of a conversation, and the approval of what a turn could not do alone."""

import re
from typing import Any

from onhand import Auth, Context
from onhand.capabilities import KeyValue, Thread, Threads
from onhand.toolkit import new_id

from .tools import tools

HISTORY = 200


def choose_call(message: str) -> tuple[str, dict[str, Any]] | None:
    """Stands in for a model, which would get the history and `tools.schemas(ctx)`."""
    if match := re.fullmatch(r"refund (\w+) on order (\w+)", message):
        return "refund", {"amount": match[1], "order": match[2]}
    return ("list_orders", {}) if message == "orders" else None


async def answer(ctx: Context, message: str) -> dict[str, str]:
    thread = await ctx.require(Thread)
    reply = await _reply_to(ctx, thread, message)
    turn = [{"role": "user", "content": message}, {"role": "assistant", "content": reply["text"]}]
    await thread.state.extend("messages", turn, keep=HISTORY)
    ctx.wait_until(_count_turn(ctx))
    return reply


async def approve(ctx: Context, approver: Auth, approval_id: str) -> dict[str, str] | None:
    """The reply to a waiting call, or `None` if this shop has none that the caller may approve."""
    kv = await ctx.require(KeyValue)
    waiting = await kv.get("approvals", approval_id)
    if waiting is None or waiting["user"] == approver.user.id:
        return None
    if not await kv.delete("approvals", approval_id):  # of two approvers, only one deletes it
        return None
    result = await tools.call(ctx, waiting["tool"], waiting["arguments"], approved=True)
    thread = (await ctx.require(Threads)).open(waiting["thread"], waiting["user"])
    await thread.state.push("messages", {"role": "assistant", "content": result.text}, HISTORY)
    return {"text": result.text}


async def _reply_to(ctx: Context, thread: Thread, message: str) -> dict[str, str]:
    if (call := choose_call(message)) is None:
        return {"text": f"I can use: {', '.join(tool.name for tool in tools.available(ctx))}."}
    name, arguments = call
    result = await tools.call(ctx, name, arguments)
    if result.error is None or result.error.kind != "needs_approval":
        return {"text": result.text}
    # The call waits on the server, so that what is approved is exactly what was asked for.
    approval_id = new_id("approval")
    waiting = {"tool": name, "arguments": arguments, "user": thread.user_id, "thread": thread.id}
    await (await ctx.require(KeyValue)).set("approvals", approval_id, waiting)
    return {"text": "A manager must approve that.", "approval": approval_id}


async def _count_turn(ctx: Context) -> None:
    await (await ctx.require(KeyValue)).increment("usage", "turns")
