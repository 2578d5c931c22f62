"""Finds the lines of one file that match."""

import codecs
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from anyio import from_thread

from onhand_plugins.coding.patterns import regex

MAX_LINE_CHARACTERS = 16 * 1024 * 1024


class Line(NamedTuple):
    number: int
    text: str
    is_match: bool


class _Unsearchable(Exception):
    """The file is binary, or has a line that is too long to hold."""


class LineSearch:
    """One pattern, to look for in many files."""

    def __init__(self, pattern: str, context: int) -> None:
        self._in_line = regex(pattern)
        # Asking of a whole block first is much faster, unless the pattern anchors itself to it.
        anchored = any(mark in pattern for mark in ("\\A", "\\z", "(?-", "-m"))
        self._in_block = (lambda _: True) if anchored else regex(f"(?m){pattern}")
        self._context = context

    def lines(self, chunks: Iterable[bytes], limit: int) -> list[Line]:
        """The first `limit` matches, and the lines around them. A binary file has none."""
        found: list[Line] = []
        before: deque[Line] = deque(maxlen=self._context)
        number = owed = 0
        try:
            for block in _blocks(chunks):
                if not owed and not self._in_block(block):
                    number += block.count("\n") + 1
                    last = (
                        block.rsplit("\n", self._context)[-self._context :] if self._context else []
                    )
                    before.extend(
                        Line(n, t, False) for n, t in enumerate(last, number + 1 - len(last))
                    )
                    continue
                for text in block.split("\n"):
                    number += 1
                    if limit and self._in_line(text):
                        found += [*before, Line(number, text, True)]
                        before.clear()
                        owed, limit = self._context, limit - 1
                    elif owed:
                        found.append(Line(number, text, False))
                        owed -= 1
                    elif self._context:
                        before.append(Line(number, text, False))
                    if not (limit or owed):
                        return found
        except _Unsearchable:
            return []
        return found


def _blocks(chunks: Iterable[bytes]) -> Iterator[str]:
    """The text in runs of whole lines, each without its last line ending."""
    decode = codecs.getincrementaldecoder("utf-8-sig")("replace").decode
    rest = ""
    for chunk in chunks:
        from_thread.check_cancelled()
        if b"\0" in chunk or len(rest) > MAX_LINE_CHARACTERS:
            raise _Unsearchable
        block, ended, rest = (rest + decode(chunk)).replace("\r\n", "\n").rpartition("\n")
        if ended:
            yield block
    if rest := rest + decode(b"", True):
        yield rest
