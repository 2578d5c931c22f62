"""What the model is told after a change: errors that the previous check didn't find."""

import re
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import TypeAlias

from onhand import Context, OnhandError, ToolError
from onhand.capabilities import Desktop, Sandbox
from onhand_plugins.coding.conversation import Conversation
from onhand_plugins.coding.settings import CodingSettings
from onhand_plugins.coding.text import counted, shortened

MAX_OUTPUT = 10_000
MAX_PREVIEW_ERRORS = 20

_Check: TypeAlias = Callable[[Context, Conversation], Awaitable[str | None]]

_NOT_RUN = (126, 127)  # the shell's codes for a program that it can't run or find
_POSITION = re.compile(r"(:|\(|\bline )\d+(,\d+)?")


async def new_errors(ctx: Context, conversation: Conversation) -> list[str]:
    """A paragraph from each check that has something to say. It raises nothing."""
    checks: dict[str, _Check] = {"preview": _check_preview, "check command": _run_check_command}
    paragraphs = []
    for name, check in checks.items():
        try:
            paragraph = await check(ctx, conversation)
        except Exception as error:
            expected = isinstance(error, OnhandError)
            ctx.logger.warning("The %s gave no answer: %s", name, error, exc_info=not expected)
            cause = error.reason if isinstance(error, OnhandError) else type(error).__name__
            paragraph = f"The change is saved, but the {name} gave no answer: {cause}"
        if paragraph:
            paragraphs.append(paragraph)
    return paragraphs


async def _check_preview(ctx: Context, conversation: Conversation) -> str | None:
    desktop = await ctx.get(Desktop)
    if desktop is None:
        return None
    errors = {f"{e.kind} {e.url} {e.message}": e for e in await desktop.check_for_errors()}
    before = await conversation.recall("preview", [])
    if not errors and not before:
        return None
    await conversation.revise("preview", lambda _: list(errors), [])
    new = [shortened(str(error), 1000) for key, error in errors.items() if key not in before]
    if not errors:
        return "The preview has no errors now."
    if not new:
        return f"The preview still has {counted(len(errors), 'earlier error')}."
    if len(new) > MAX_PREVIEW_ERRORS:
        new[MAX_PREVIEW_ERRORS:] = [f"[and {len(new) - MAX_PREVIEW_ERRORS:,} more]"]
    return "\n".join(["New errors in the preview:", *new])


async def _run_check_command(ctx: Context, conversation: Conversation) -> str | None:
    settings = await ctx.require(CodingSettings)
    if not settings.check_command:
        return None
    sandbox = await ctx.get(Sandbox)
    if sandbox is None:
        raise ToolError("there is no sandbox to run it in")
    result = await sandbox.run(
        settings.check_command,
        timeout=settings.check_timeout,
        max_output=MAX_OUTPUT,
        merge_stderr=True,
    )
    if result.timed_out:
        raise ToolError(f"it ran for longer than {settings.check_timeout:g} s")
    if result.exit_code in _NOT_RUN:
        raise ToolError(result.stdout.strip())
    before: str | None = await conversation.recall("check", None)
    if result.ok and before is None:
        return None
    await conversation.revise("check", lambda _: None if result.ok else result.stdout, None)
    if result.ok:
        return "The check command passes now."
    new = _new_lines(before or "", result.stdout)
    if before is not None and not new:
        return "The check command still fails, with no new errors."
    return f"New errors from the check command (exit code {result.exit_code}):\n{new}".rstrip()


def _new_lines(before: str, after: str) -> str:
    """The lines that `after` has more of. An error that has only moved in its file is not new."""

    def tally(output: str) -> Counter[str]:
        return Counter(_POSITION.sub("", line) for line in output.splitlines())

    gained = tally(after) - tally(before)
    lines = (line for line in after.splitlines() if _POSITION.sub("", line) in gained)
    return "\n".join(lines).strip("\n")
