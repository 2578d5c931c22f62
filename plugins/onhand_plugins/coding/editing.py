"""Replaces text, and changes nothing around it.

The model is shown every line ending as a newline, so a newline that it sends matches any.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice, repeat
from os.path import commonprefix

from onhand import ToolError
from onhand_plugins.coding.diffs import unified_diff
from onhand_plugins.coding.mismatch import explain_mismatch
from onhand_plugins.coding.text import BOM, MAX_CHANGED_BYTES, TextFile, with_plain_newlines

MAX_REPLACEMENTS = 100_000
_PLACES_SHOWN = 10
_LINE_ENDING = re.compile(r"\r\n|\r|\n")


@dataclass(frozen=True)
class Edit:
    """The file's new bytes, and what to tell the model."""

    data: bytes
    replacements: int
    diff: str


def edit(name: str, data: bytes, encoding: str, old: str, new: str, *, replace_all: bool) -> Edit:
    file = TextFile.decode(name, data, encoding)
    if file.encode(file.text) != data:
        raise ToolError(
            f"{name} would not keep its bytes if it were saved as {encoding}, so it was not changed"
        )
    if file.marked:
        old, new = old.removeprefix(BOM), new.removeprefix(BOM)
    # Whoever spells out a carriage return means exactly these line endings.
    literal = "\r" in old
    text = file.text if literal else with_plain_newlines(file.text)
    new = new if literal else with_plain_newlines(new)
    if not old:
        raise ToolError("old_string is empty", fix="use write_file to make or fill a file")
    if old == new:
        raise ToolError("old_string and new_string are the same, so there is nothing to change")
    starts = _find(name, text, old, replace_all)
    if len(data) + len(starts) * (len(new) - len(old)) > MAX_CHANGED_BYTES:
        raise ToolError(f"this edit would make {name} larger than the limit of 16 MiB")
    if text == file.text:
        edited = text.replace(old, new)
    else:
        edited = _keeping_line_endings(file.text, starts, old, new)
    return Edit(file.encode(edited), len(starts), unified_diff(name, text, starts, old, new))


def _find(name: str, text: str, old: str, replace_all: bool) -> list[int]:
    """Where each replacement starts."""
    if replace_all:
        starts = list(islice(_occurrences(text, old, len(old)), MAX_REPLACEMENTS + 1))
    else:
        starts = list(islice(_occurrences(text, old, 1), _PLACES_SHOWN + 1))
    if not starts:
        raise ToolError(f"old_string is not in {name}. {explain_mismatch(text, old)}")
    if len(starts) > MAX_REPLACEMENTS:
        raise ToolError(f"one edit makes at most {MAX_REPLACEMENTS:,} replacements")
    if len(starts) > 1 and not replace_all:
        lines = [str(text.count("\n", 0, start) + 1) for start in starts[:_PLACES_SHOWN]]
        more = " and more" if len(starts) > _PLACES_SHOWN else ""
        raise ToolError(
            f"old_string is in {name} more than once, on lines {', '.join(lines)}{more}",
            fix="include more of the text around it, or pass replace_all=true",
        )
    return starts


def _occurrences(text: str, part: str, step: int) -> Iterator[int]:
    start = text.find(part)
    while start >= 0:
        yield start
        start = text.find(part, start + step)


def _keeping_line_endings(raw: str, starts: list[int], old: str, new: str) -> str:
    """`raw` with the replacements, whose `starts` count each line ending as one character."""
    # What the two strings begin and end with is left alone, and so keeps its own line endings.
    head = len(commonprefix([old, new]))  # noqa: RUF071 - these are not paths
    tail = len(commonprefix([old[head:][::-1], new[head:][::-1]]))  # noqa: RUF071
    first, *further_lines = new[head : len(new) - tail].split("\n")
    pieces, done, passed = [], 0, 0
    ending, line_end = "", -1
    for start in starts:
        begin = _advance(raw, done, start + head - passed)
        end = _advance(raw, begin, len(old) - head - tail)
        if end > line_end:
            ending, line_end = _ending_of_line(raw, end)
        in_order = chain(_LINE_ENDING.findall(raw, begin, end), repeat(ending))
        pieces += [raw[done:begin], first, *map(str.__add__, in_order, further_lines)]
        done, passed = end, start + len(old) - tail
    return "".join([*pieces, raw[done:]])


def _advance(raw: str, position: int, count: int) -> int:
    """The position `count` characters on, where CRLF counts as one."""
    while count:
        end = position + count + raw.startswith("\r\n", position + count - 1)
        count -= end - position - raw.count("\r\n", position, end)
        position = end
    return position


def _ending_of_line(raw: str, position: int) -> tuple[str, int]:
    """How and where the line at `position` ends. A last line takes the ending before it."""
    if found := _LINE_ENDING.search(raw, position):
        return found.group(), found.start()
    last = max(raw.rfind("\r"), raw.rfind("\n"))
    return _LINE_ENDING.findall(raw, last - 1, last + 1)[-1], len(raw)
