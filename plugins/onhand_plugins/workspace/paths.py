"""Turns what a caller wrote into a path inside the workspace, and says which are read-only."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePath

from onhand import InvalidInput
from onhand.capabilities import WorkspacePath
from onhand.toolkit import check_name

MAX_PATH_BYTES = 4096

# Through each of these, git can be made to run a command outside any sandbox.
GIT_CONTROLS = ("hooks", "config", "config.worktree", "commondir")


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
    guarded = _controls_git(_folded(path)) or any(
        target.is_relative_to(place) or (whole and place.is_relative_to(target))
        for place in map(_folded, _guarded_places(top, config))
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
    places = [] if config is None else [config]
    with os.scandir(top) as entries:
        folders = [top, *(Path(e.path) for e in entries if e.is_dir(follow_symlinks=False))]
    for git in (folder / ".git" for folder in folders):
        if os.path.isfile(git):  # noqa: PTH113 - Path's raises for a folder that can't be entered
            places.append(git)
        elif os.path.isdir(git):  # noqa: PTH112
            places += [git / "hooks", git / "config", *_controls_under(git)]
    return sorted({real for real in map(_real, places) if real.is_relative_to(top)})


def _controls_under(git: Path) -> Iterator[Path]:
    """The controls that exist in a git folder, and in those of its submodules and worktrees."""
    for parent, folders, files in os.walk(git):
        if "HEAD" in files:
            yield from (Path(parent, name) for name in GIT_CONTROLS if name in folders + files)
            folders[:] = [name for name in folders if name in ("modules", "worktrees")]


def _controls_git(path: PurePath) -> bool:
    if ".git" not in path.parts:
        return False
    inside = path.parts[path.parts.index(".git") + 1 :]
    if inside[:1] in (("modules",), ("worktrees",)):
        return any(name in GIT_CONTROLS for name in inside)
    return not inside or inside[0] in GIT_CONTROLS


def _guarded_places(top: Path, config: Path | None) -> Iterator[Path]:
    """Where the top repository's controls and `config` really are, and the links on the way."""
    for place in filter(None, [top / ".git" / "hooks", top / ".git" / "config", config]):
        yield _real(place)
        for step in filter(os.path.islink, (place, *place.parents)):
            if (link := _real(step.parent) / step.name).is_relative_to(top):
                yield link


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # Path.resolve raises for a loop, in some versions


def _folded(path: PurePath) -> PurePath:
    """Many file systems take `.GIT` for `.git`."""
    return PurePath(str(path).casefold())
