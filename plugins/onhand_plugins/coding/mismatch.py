"""Says why `old_string` didn't match, so that the next try does."""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher
from heapq import nlargest
from itertools import groupby, islice

from onhand_plugins.coding.text import counted, shortened

_WIDTH = 300
_MAX_CANDIDATES = 100_000
_BLANKS = {" ": "space", "\t": "tab", "\r": "carriage return"}


def explain_mismatch(text: str, old: str) -> str:
    """The nearest real line to the first wrong one of `old`, and how they differ."""
    if not text:
        return "The file is empty: fill it with write_file."
    wanted, lines = old.split("\n"), text.split("\n")
    if re.match(r" *\d+\t", old) and re.sub(r"(?m)^ *\d+\t", "", old) in text:
        return "It has the line numbers that read_file adds. Leave them out."

    def is_wrong(index: int) -> bool:
        return "\n".join(wanted[: index + 1]) + "\n" * (index + 1 < len(wanted)) not in text

    index = bisect_left(range(len(wanted)), True, key=is_wrong)
    matched = "".join(line + "\n" for line in wanted[:index])
    candidates = _lines_after(text, matched) if matched.strip() else range(len(lines))
    number = _nearest(wanted[index], lines, islice(candidates, _MAX_CANDIDATES))
    real, ends_line = lines[number], index + 1 < len(wanted)
    if not matched.strip() and _likeness(wanted[index], real) < 0.5:
        return "No similar line was found. Read the file again: it may have changed."
    difference = _difference(real, wanted[index], starts_line=index > 0, ends_line=ends_line)
    return f"The nearest line is:\n{number + 1:6}\t{shortened(real, _WIDTH)}\n{difference}"


def _lines_after(text: str, matched: str) -> Iterator[int]:
    number = end = 0
    while (start := text.find(matched, end)) >= 0:
        number += text.count("\n", end, start + len(matched))
        end = start + len(matched)
        yield number


def _nearest(wanted: str, lines: list[str], candidates: Iterable[int]) -> int:
    """A quick count of shared pieces narrows the field for the slow comparison."""
    folded = wanted.strip().casefold()[:60]
    pieces = {folded[start : start + 3] for start in range(0, len(folded), 2)}

    def shared_pieces(number: int) -> int:
        return sum(map(lines[number].casefold().__contains__, pieces))

    def closeness(number: int) -> tuple[float, int]:
        return _likeness(wanted, lines[number]), -abs(len(lines[number]) - len(wanted))

    return max(nlargest(50, candidates, key=shared_pieces), key=closeness)


def _likeness(wanted: str, real: str) -> float:
    """The share of `wanted` that is in `real`."""
    wanted, real = (line.strip().casefold()[:_WIDTH] for line in (wanted, real))
    blocks = SequenceMatcher(None, wanted, real, autojunk=False).get_matching_blocks()
    return sum(block.size for block in blocks) / len(wanted) if wanted else float(not real)


def _difference(real: str, wanted: str, *, starts_line: bool, ends_line: bool) -> str:
    indents = [line[: len(line) - len(line.lstrip())] for line in (real, wanted)]
    if indents[0] != indents[1] and (starts_line or not indents[0].endswith(indents[1])):
        return "It is indented with {} where old_string has {}.".format(*map(_name, indents))
    matcher = SequenceMatcher(None, real[: 3 * _WIDTH], wanted[: 3 * _WIDTH], autojunk=False)
    steps = matcher.get_opcodes()
    for step in steps:
        kind, real_from, real_to, wanted_from, wanted_to = step
        has, asked = real[real_from:real_to], wanted[wanted_from:wanted_to]
        # old_string may begin and end in the middle of a line.
        if step is steps[0] and not starts_line:
            has = has[max(0, len(has) - len(asked)) :]
        if step is steps[-1] and not ends_line:
            has = has[: len(asked)]
        if kind != "equal" and (has or asked):
            return f"It has {_name(has)} where old_string has {_name(asked)}."
    return "It differs further on, or in where the line ends."


def _name(text: str) -> str:
    """`text` in words that tell it from what looks the same."""
    if not text:
        return "nothing"
    if set(text) <= set(_BLANKS):
        runs = islice(groupby(text), 4)
        return " and ".join(counted(len(list(run)), _BLANKS[blank]) for blank, run in runs)
    if len(text) > 2 or (text.isascii() and text.isalnum()):
        return repr(shortened(text, 60))
    names = (f"U+{ord(c):04X} {unicodedata.name(c, 'a control character')}" for c in text)
    return f"{text!r} ({', '.join(names)})"
