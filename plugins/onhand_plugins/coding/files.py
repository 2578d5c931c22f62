"""The tools `read_file`, `write_file` and `edit_file`."""

import hashlib
import re
from functools import partial
from typing import Annotated

from anyio import to_thread
from pydantic import Field

from onhand import Context, Image, NotFound, OnhandError, ToolCall, ToolError, tool
from onhand.capabilities import Workspace
from onhand_plugins.coding.checks import new_errors
from onhand_plugins.coding.conversation import Conversation
from onhand_plugins.coding.failures import telling_the_model
from onhand_plugins.coding.text import (
    BOM,
    MAX_CHANGED_BYTES,
    TextFile,
    codec_named,
    counted,
    encode,
)

MAX_IMAGE_BYTES = 5 * 1024 * 1024
LOCK_WAIT = 120
EVENT_CHARACTERS = 64 * 1024

_IMAGE_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
}


@tool(read_only=True)
@telling_the_model
async def read_file(
    file_path: str,
    offset: Annotated[int, Field(ge=0)] = 1,
    limit: Annotated[int, Field(ge=1)] = 2000,
    encoding: str = "utf-8",
    *,
    workspace: Workspace,
    conversation: Conversation,
) -> str | Image:
    """Read a text file, with a number and a tab before each line, or look at an image.

    Args:
        file_path: The file, from the top of the workspace.
        offset: The number of the first line to show. Lines count from 1.
        limit: How many lines to show at most.
        encoding: The file's encoding, such as cp1252 or utf-16.
    """
    from onhand_plugins.coding.excerpt import Excerpt

    name = await workspace.resolve(file_path)
    excerpt = Excerpt(name, encoding, max(offset, 1), limit)
    digest, size, media_type, picture = hashlib.sha256(), 0, None, b""
    async with workspace.read_chunks(name) as chunks:
        async for chunk in chunks:
            media_type = media_type if size else _image_type(chunk)
            size += len(chunk)
            if not media_type:
                excerpt.feed(chunk)
            elif size <= MAX_IMAGE_BYTES:
                picture += chunk
            else:
                raise ToolError(f"the image {name} is larger than the limit of 5 MiB")
            if size <= MAX_CHANGED_BYTES:
                digest.update(chunk)
            elif excerpt.complete:
                break
    excerpt.feed(b"", last=True)
    shown = Image(picture, media_type) if media_type else str(excerpt)
    if size <= MAX_CHANGED_BYTES:
        await conversation.revise("seen", lambda seen: seen | {name: digest.hexdigest()}, {})
    return shown


@tool
@telling_the_model
async def write_file(
    file_path: str,
    content: str,
    encoding: str | None = None,
    *,
    workspace: Workspace,
    conversation: Conversation,
    call: ToolCall,
) -> str:
    """Make a file, or replace all of one that you have read. To change a part, use edit_file.

    Args:
        file_path: The file, from the top of the workspace. Missing folders are made.
        content: The whole text of the file.
        encoding: The encoding to write. The default is utf-8.
    """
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


@tool
@telling_the_model
async def edit_file(
    file_path: str,
    old_string: str,
    new_string: str,
    replace_all: bool = False,
    encoding: str = "utf-8",
    *,
    workspace: Workspace,
    conversation: Conversation,
    call: ToolCall,
) -> str:
    """Replace exact text in a file, and get the diff. The file keeps its line endings.

    Args:
        file_path: The file, from the top of the workspace.
        old_string: The text to replace, with its indentation and without line numbers.
        new_string: The text to put in its place.
        replace_all: Replace every occurrence. Otherwise there must be exactly one.
        encoding: The file's encoding, such as cp1252 or utf-16.
    """
    from onhand_plugins.coding.editing import edit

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


def _image_type(start: bytes) -> str | None:
    return next((kind for kind, mark in _IMAGE_SIGNATURES.items() if re.match(mark, start)), None)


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
