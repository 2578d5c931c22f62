"""What `write_file` and `edit_file` do."""

import hashlib
from functools import partial

from anyio import to_thread

from onhand import Context, NotFound, OnhandError, ToolCall, ToolError
from onhand.capabilities import Workspace
from onhand_plugins.coding.checks import new_errors
from onhand_plugins.coding.conversation import Conversation
from onhand_plugins.coding.editing import edit
from onhand_plugins.coding.text import (
    BOM,
    MAX_CHANGED_BYTES,
    TextFile,
    codec_named,
    counted,
    encode,
)

LOCK_WAIT = 120
EVENT_CHARACTERS = 64 * 1024


async def write(
    workspace: Workspace,
    conversation: Conversation,
    call: ToolCall,
    file_path: str,
    content: str,
    encoding: str | None,
) -> str:
    """What was made or replaced, and the errors that it brought."""
    if file_path.endswith("/"):
        raise ToolError("file_path names a folder", fix="write a file in it, which makes it too")
    name = await workspace.resolve(file_path)
    async with workspace.lock(name, wait=LOCK_WAIT):
        try:
            old = await _read_whole(workspace, name)
        except NotFound:
            verb, data = "Made", encode(name, content, codec_named(encoding or "utf-8"))
        else:
            await _check_seen(conversation, name, old)
            verb, data = "Replaced", _in_the_style_of(name, old, content, encoding)
        await _announce(call, content)
        await workspace.write_bytes(name, data)
        await _remember(call.context, conversation, name, data)
    done = f"{verb} {name} ({counted(len(data), 'byte')})."
    return "\n\n".join([done, *await new_errors(call.context, conversation)])


async def replace(
    workspace: Workspace,
    conversation: Conversation,
    call: ToolCall,
    file_path: str,
    old_string: str,
    new_string: str,
    encoding: str,
    *,
    replace_all: bool,
) -> str:
    """The edit's diff, and the errors that it brought."""
    name = await workspace.resolve(file_path)
    async with workspace.lock(name, wait=LOCK_WAIT):
        old = await _read_whole(workspace, name)
        edited = await to_thread.run_sync(
            partial(edit, name, old, encoding, old_string, new_string, replace_all=replace_all)
        )
        # An edit doesn't show the model what others have changed elsewhere in the file.
        was_current = (await conversation.recall("seen", {})).get(name) == _fingerprint(old)
        await _announce(call, edited.diff)
        await workspace.write_bytes(name, edited.data)
        if was_current:
            await _remember(call.context, conversation, name, edited.data)
    done = f"Edited {name} ({counted(edited.replacements, 'replacement')}).\n{edited.diff}"
    return "\n\n".join([done, *await new_errors(call.context, conversation)])


def _fingerprint(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


async def _read_whole(workspace: Workspace, name: str) -> bytes:
    data = bytearray()
    async with workspace.read_chunks(name) as chunks:
        async for chunk in chunks:
            data += chunk
            if len(data) > MAX_CHANGED_BYTES:
                raise ToolError(f"{name} is larger than the limit of 16 MiB for a file to change")
    return bytes(data)


async def _check_seen(conversation: Conversation, name: str, data: bytes) -> None:
    seen = (await conversation.recall("seen", {})).get(name)
    if seen != _fingerprint(data):
        why = "has changed since you read it" if seen else "exists, and you have not read it"
        raise ToolError(f"{name} {why}, so it was not replaced", fix="read it with read_file first")


async def _remember(ctx: Context, conversation: Conversation, name: str, data: bytes) -> None:
    fingerprint = _fingerprint(data)
    try:
        await conversation.revise("seen", lambda seen: seen | {name: fingerprint}, {})
    except OnhandError:  # the file is written, and at worst it must be read again
        ctx.logger.exception("Could not remember a file's content")


def _in_the_style_of(name: str, old: bytes, content: str, encoding: str | None) -> bytes:
    """`content` with what the model can't see in the old file: its byte order mark and CRLF."""
    codec = codec_named(encoding or "utf-8")
    try:
        file = TextFile.decode(name, old, codec)
    except ToolError as error:
        if encoding is None:
            raise ToolError(
                f"{error.reason}, and writing would change its encoding",
                fix='pass the encoding argument: the one you read it with, or "utf-8" to convert',
            ) from None
        return encode(name, content, codec)
    if file.uses_crlf and "\r" not in content:
        content = content.replace("\n", "\r\n")
    return file.encode(content.removeprefix(BOM)) if file.marked else encode(name, content, codec)


async def _announce(call: ToolCall, text: str) -> None:
    for start in range(0, max(len(text), 1), EVENT_CHARACTERS):
        await call.chunk(text[start : start + EVENT_CHARACTERS])
