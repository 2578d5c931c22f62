"""The tools `glob` and `grep`."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Annotated

from anyio import to_thread
from pydantic import Field

from onhand import InvalidInput, NotFound, ToolError, tool
from onhand.capabilities import Workspace
from onhand_plugins.coding import patterns, ripgrep
from onhand_plugins.coding.failures import telling_the_model
from onhand_plugins.coding.matching import LineSearch
from onhand_plugins.coding.text import shortened
from onhand_plugins.coding.tree import LocalTree, RemoteTree, Tree

TIME_LIMIT = 120
MAX_CHARACTERS = 100_000
MAX_LINE_CHARACTERS = 500

Pattern = Annotated[str, Field(min_length=1, max_length=4096)]
Limit = Annotated[int, Field(ge=1, le=1000)]


@tool(name="glob", read_only=True, timeout=TIME_LIMIT)
@telling_the_model
async def find_files(pattern: Pattern, limit: Limit = 200, *, workspace: Workspace) -> str:
    """List the files whose paths fit a pattern, in order, without those that git ignores.

    Args:
        pattern: Such as `src/**/*.{js,ts}`. `*` stays within one folder, and `**` spans any.
        limit: How many files to list at most.
    """
    fixed = re.split(r"[*?\[{\\]", pattern, maxsplit=1)[0]
    folder = fixed[: fixed.rfind("/") + 1]
    fits = patterns.glob(pattern.removeprefix(folder))
    nothing = "No file matches." + ("" if "/" in pattern else " To look in folders, start with **/")
    try:
        tree = await _tree(workspace, folder or ".")
    except NotFound:
        return nothing
    deepest = None if "**" in pattern else pattern.removeprefix(folder).count("/")

    def find() -> list[str]:
        found = (file for file in tree.walk(deepest) if fits(file.removeprefix(tree.start)))
        return list(islice(found, limit + 1))

    files = await to_thread.run_sync(find)
    return _listing(files[:limit], more=len(files) > limit) or nothing


@tool(read_only=True, timeout=TIME_LIMIT)
@telling_the_model
async def grep(
    pattern: Pattern,
    path: str = ".",
    glob: Pattern | None = None,
    ignore_case: bool = False,
    literal: bool = False,
    context: Annotated[int, Field(ge=0, le=20)] = 0,
    files_only: bool = False,
    limit: Limit = 100,
    *,
    workspace: Workspace,
) -> str:
    """Find the lines that match, as `path:number:text`, in text files that git doesn't ignore.

    Args:
        pattern: A regular expression, as for ripgrep: no look-around and no back-references.
        path: The folder or file to search.
        glob: Search only files that fit, such as `*.py`. With a slash, it must fit the whole path.
        ignore_case: Take upper and lower case as the same.
        literal: Take the pattern as plain text.
        context: How many lines to show before and after each match.
        files_only: List only the files that have a match.
        limit: How many matches, or files, to show at most.
    """
    if "\n" in pattern:
        raise ToolError("a pattern matches within one line, so it can't hold a line break")
    expression = "(?i)" * ignore_case + (patterns.escape(pattern) if literal else pattern)
    search = LineSearch(expression, 0 if files_only else context)
    fits = patterns.glob(glob.removeprefix("./") if "/" in glob else f"**/{glob}") if glob else bool
    tree = await _tree(workspace, path or ".")
    files = await _worth_searching(tree, workspace, expression)
    wanted = (file for file in files if fits(file) or fits(file.removeprefix(tree.start)))

    def list_files() -> str:
        matching = (file for file in wanted if search.lines(tree.chunks(file), 1))
        found = list(islice(matching, limit + 1))
        return _listing(found[:limit], more=len(found) > limit)

    def list_lines() -> str:
        rows: list[str] = []
        room = limit
        for file in wanted:
            previous = -1
            for number, text, is_match in search.lines(tree.chunks(file), room + 1):
                if not room and (is_match or number != previous + 1):
                    return _listing(rows, more=True)
                if context and rows and number != previous + 1:
                    rows.append("--")
                mark = ":" if is_match else "-"
                rows.append(f"{file}{mark}{number}{mark}{shortened(text, MAX_LINE_CHARACTERS)}")
                room, previous = room - is_match, number
        return _listing(rows, more=False)

    return await to_thread.run_sync(list_files if files_only else list_lines) or "No line matches."


async def _tree(workspace: Workspace, path: str) -> Tree:
    info = await workspace.stat(path)
    if info.kind not in ("file", "folder"):
        raise InvalidInput(f"{info.path} is neither a regular file nor a folder")
    start = "" if info.path == "." else info.path + "/" * (info.kind == "folder")
    folder = workspace.folder
    return RemoteTree(start, workspace) if folder is None else LocalTree(start, folder)


async def _worth_searching(tree: Tree, workspace: Workspace, expression: str) -> Iterator[str]:
    """The files to look into, lazily, for a worker thread to go through."""
    top = workspace.folder
    if top is None or tree.start[-1:] not in ("", "/"):
        return tree.walk()
    # ripgrep can be given the top's rules only if none further down could take them back.
    bases = [base for base, _ in await to_thread.run_sync(tree.rules_in, tree.start)]
    top_rules = bool(tree.start) and [base for base in bases if base != tree.start] == [""]
    files = await ripgrep.files_that_may_match(top, tree.start, expression, top_rules=top_rules)
    return tree.walk() if files is None else filter(tree.would_walk, files)


def _listing(rows: Iterable[str], *, more: bool) -> str:
    # A name that is not valid Unicode could not be sent to a model.
    text = "\n".join(rows).encode(errors="backslashreplace").decode()
    if len(text) > MAX_CHARACTERS:
        text, more = text[: text.rfind("\n", 0, MAX_CHARACTERS)], True
    return text + "\n[There are more. Narrow the search, or raise limit.]" * more
