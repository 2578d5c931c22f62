"""Turns what a caller wrote into a path inside the workspace, and says which are read-only."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePath

from onhand import InvalidInput
from onhand.capabilities import WorkspacePath
from onhand.toolkit import check_name
from onhand_plugins.workspace import git

MAX_PATH_BYTES = 4096


def locate(top: Path, path: WorkspacePath, *, follow_last: bool = True) -> PurePath:
    """Where `path` leads, from `top` and free of links. The last name may be left a link."""
    given = os.fspath(path) if isinstance(path, os.PathLike) else path
    text = check_name(given, "a path", MAX_PATH_BYTES)
    joined = top / text
    if follow_last or joined == top or joined.name == "..":
        real = _real(joined)
    else:
        real = _real(joined.parent) / joined.name
    if text.startswith("~/") or not real.is_relative_to(top):
        raise InvalidInput(
            f"{text} leads outside the workspace", fix="give a path from the workspace's top"
        )
    return real.relative_to(top)


def check_writable(top: Path, config: Path | None, path: PurePath, *, whole: bool = False) -> None:
    """Refuses a change to a read-only path. `whole` is for a change to all that lies under it."""
    target = _folded(top / path)
    controls = [_folded(place) for place in _with_links(top, map(Path, git.controls(top)))]
    places = controls + [_folded(place) for place in _with_links(top, filter(None, [config]))]
    guarded = _controls_git(_folded(path)) or any(map(target.is_relative_to, places))
    if whole:
        # A repository further down may go as a whole: that changes none of its controls.
        guarded |= any(
            place not in controls or ".git" not in place.relative_to(target).parts
            for place in places
            if place.is_relative_to(target)
        )
    if guarded:
        raise InvalidInput(
            f"{path.as_posix()} is read-only: git's hooks and config, and onhand's config file, "
            "can't be changed from the workspace"
        )


def check_folder_can_move(source: PurePath, target: PurePath) -> None:
    """Refuses to move a folder within git's own, where it could become a submodule's."""
    if ".git" in (*_folded(source).parts, *_folded(target).parts):
        raise InvalidInput("a folder or link can't be moved into or out of .git")


def read_only_paths(top: Path, config: Path | None) -> list[Path]:
    """The read-only places of the repositories at the top and one level down, and `config`."""
    places: list[str | Path] = [
        *filter(git.is_in_force, git.controls(top)),
        *filter(None, [config]),
    ]
    real = sorted({os.path.realpath(place) for place in places})
    inside = os.path.join(top, "")  # noqa: PTH118 - as text, since every command waits for this
    return [Path(place) for place in real if (place + os.sep).startswith(inside)]


def _controls_git(path: PurePath) -> bool:
    if ".git" not in path.parts:
        return False
    inside = path.parts[path.parts.index(".git") + 1 :]
    if inside and inside[0] in git.INNER:
        return any(name in git.CONTROLS for name in inside)
    return not inside or inside[0] in git.CONTROLS


def _with_links(top: Path, places: Iterable[Path]) -> Iterator[Path]:
    """Where `places` really are, and the workspace's links on the way to them."""
    for place in places:
        yield _real(place)
        for step in filter(os.path.islink, (place, *place.parents)):
            if (link := _real(step.parent) / step.name).is_relative_to(top):
                yield link


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # Path.resolve raises for a loop, in some versions


def _folded(path: PurePath) -> PurePath:
    """Many file systems take `.GIT` for `.git`."""
    return PurePath(str(path).casefold())
