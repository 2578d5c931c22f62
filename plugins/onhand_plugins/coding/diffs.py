"""The diff of an edit, made from its matches: comparing whole files could take minutes."""

from collections.abc import Iterator
from difflib import SequenceMatcher

from onhand_plugins.coding.text import shortened

CONTEXT_LINES = 3
MAX_CHARACTERS = 20_000
MAX_LINE_CHARACTERS = 500
_MAX_LINES_COMPARED = 500


def unified_diff(name: str, text: str, starts: list[int], old: str, new: str) -> str:
    """The diff of putting `new` for `old` at each of `starts`. A long one says where it stops."""
    lines, room = [f"--- a/{name}", f"+++ b/{name}"], MAX_CHARACTERS
    for line in _hunks(text, starts, old, new):
        lines.append(shortened(line, MAX_LINE_CHARACTERS))
        if (room := room - len(lines[-1]) - 1) < 0:
            lines[-1] = "[The rest of the diff is left out. The whole edit was made.]"
            break
    return "\n".join(lines)


def _hunks(text: str, starts: list[int], old: str, new: str) -> Iterator[str]:
    number, counted_to, shift = 1, 0, 0
    for begin, end in _regions(text, starts, len(old)):
        number, counted_to = number + text.count("\n", counted_to, begin), begin
        before, after = _lines(text[begin:end]), _lines(text[begin:end].replace(old, new))
        yield f"@@ -{number},{len(before)} +{number + shift if after else 0},{len(after)} @@"
        shift += len(after) - len(before)
        for sign, line in _compare(before, after):
            yield sign + line.removesuffix("\n")
            if not line.endswith("\n"):
                yield "\\ No newline at end of file"


def _regions(text: str, starts: list[int], length: int) -> Iterator[tuple[int, int]]:
    """The lines around the matches. Regions that touch are joined."""
    begin = end = line_end = -1
    for start in starts:
        if start + length <= line_end:  # the same line again, which may be very long
            continue
        line_end = _line_end(text, start + length)
        if (above := _lines_above(text, start)) > end:
            if begin >= 0:
                yield begin, end
            begin = above
        end = line_end
        for _ in range(CONTEXT_LINES):
            end = _line_end(text, end + 1)
        end = min(end + 1, len(text))
    yield begin, end


def _line_end(text: str, position: int) -> int:
    found = text.find("\n", position)
    return len(text) if found < 0 else found


def _lines_above(text: str, position: int) -> int:
    for _ in range(CONTEXT_LINES + 1):
        position = text.rfind("\n", 0, position)
        if position < 0:
            break
    return position + 1


def _lines(text: str) -> list[str]:
    *ended, rest = text.split("\n")
    return [line + "\n" for line in ended] + ([rest] if rest else [])


def _compare(before: list[str], after: list[str]) -> Iterator[tuple[str, str]]:
    # Only the start of a long region is ever shown, so the rest needs no careful comparing.
    matcher = SequenceMatcher(None, before[:_MAX_LINES_COMPARED], after[:_MAX_LINES_COMPARED])
    gone = come = 0
    for block in matcher.get_matching_blocks()[:-1]:
        yield from (("-", line) for line in before[gone : block.a])
        yield from (("+", line) for line in after[come : block.b])
        gone, come = block.a + block.size, block.b + block.size
        yield from ((" ", line) for line in before[block.a : gone])
    yield from (("-", line) for line in before[gone:])
    yield from (("+", line) for line in after[come:])
