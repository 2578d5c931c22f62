"""Numbered lines from a file of any size, in little memory."""

import codecs
import io

from onhand import ToolError
from onhand_plugins.coding.text import (
    BOM,
    check_not_binary,
    counted,
    explicit_codec,
    shortened,
    undecodable,
)

MAX_CHARACTERS = 100_000
MAX_LINE_CHARACTERS = 2000


class Excerpt:
    """Feed it a file's chunks until it is `complete`. `str()` gives what the model reads."""

    def __init__(self, name: str, encoding: str, first: int, limit: int) -> None:
        self.complete = False
        self._name, self._encoding, self._first, self._limit = name, encoding, first, limit
        self._decoder: io.IncrementalNewlineDecoder | None = None
        self._width = MAX_CHARACTERS if limit == 1 else MAX_LINE_CHARACTERS
        self._lines: list[str] = []
        self._room = MAX_CHARACTERS
        self._number, self._start, self._length = 1, "", 0  # of the line that is being read
        self._begun = self._cut = False

    def feed(self, chunk: bytes, *, last: bool = False) -> None:
        if self.complete:
            return
        text = self._decode(chunk, last)
        if self._number + (newlines := text.count("\n")) < self._first:
            self._number += newlines
            self._length = len(text) - text.rfind("\n") - 1 + (0 if newlines else self._length)
        else:
            *ended, rest = text.split("\n")
            for piece in ended:
                self._extend_line(piece)
                self._end_line()
                if self.complete:
                    return
            self._extend_line(rest)
        if last and self._length:
            self._end_line()

    def __str__(self) -> str:
        if not self._lines:
            if self._number == 1:
                return "[The file is empty.]"
            size = counted(self._number - 1, "line")
            raise ToolError(f"{self._name} has {size}, so offset {self._first:,} is past its end")
        notes = []
        if self._cut and self._limit > 1:
            notes.append("[For more of a long line, read it alone, with limit=1.]")
        if self.complete:
            notes.append(f"[More lines follow. Continue with offset={self._number}.]")
        return "\n".join(self._lines + notes)

    def _decode(self, chunk: bytes, last: bool) -> str:
        if self._decoder is None:
            decoder = codecs.getincrementaldecoder(explicit_codec(self._encoding, chunk))()
            self._decoder = io.IncrementalNewlineDecoder(decoder, translate=True)
        try:
            text = self._decoder.decode(chunk, last)
        except UnicodeError as error:
            raise undecodable(self._name, self._encoding, error, self._number) from None
        check_not_binary(self._name, text)
        if text and not self._begun:
            self._begun = True
            return text.removeprefix(BOM)
        return text

    def _extend_line(self, piece: str) -> None:
        self._start += piece[: self._width - len(self._start)]
        self._length += len(piece)

    def _end_line(self) -> None:
        if self._number >= self._first:
            line = f"{self._number:6}\t{shortened(self._start, self._width, self._length)}"
            self._room -= len(line) + 1
            if self._lines and (len(self._lines) == self._limit or self._room < 0):
                self.complete = True
                return
            self._lines.append(line)
            self._cut |= self._length > self._width
        self._number, self._start, self._length = self._number + 1, "", 0
