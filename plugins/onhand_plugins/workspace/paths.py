"""Turns what a caller wrote into a path inside the workspace, and says which are read-only."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePath

from onhand import InvalidInput
from onhand.capabilities import WorkspacePath
from onhand.toolkit import check_name

MAX_PATH_BYTES = 4096

# Through each of these, git can be made to run a command outside any sandbox.
GIT_CONTROLS = ("hooks", "config", "config.worktree", "commondir")
_ALWAYS_MOUNTED = ((".git", "hooks"), (".git", "config"))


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
    controls = [_folded(place) for place in _with_links(top, _controls(top))]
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
    places = [
        place
        for place in _controls(top)
        if os.path.exists(place) or place.parts[-2:] in _ALWAYS_MOUNTED  # noqa: PTH110
    ]
    places += filter(None, [config])
    return sorted({real for real in map(_real, places) if real.is_relative_to(top)})


def _controls(top: Path) -> Iterator[Path]:
    """The controls of the repositories at the top and one level down. Some may not exist."""
    folders = [top]
    with suppress(OSError), os.scandir(top) as entries:
        folders += (Path(e.path) for e in entries if e.is_dir(follow_symlinks=False))
    for git in (folder / ".git" for folder in folders):
        if os.path.isfile(git):  # noqa: PTH113 - Path's raises for a folder that can't be entered
            yield git
            store = _named_by(git)
            if store is not None and _real(store).is_relative_to(top):
                yield from _controls_of(store)
        elif os.path.isdir(git):  # noqa: PTH112
            yield from _controls_of(git)


def _named_by(git_file: Path) -> Path | None:
    """The git folder that a `.git` file stands for."""
    with suppress(OSError), git_file.open("rb") as file:
        line = os.fsdecode(file.readline(MAX_PATH_BYTES)).rstrip("\r\n")
        store = git_file.parent / line.removeprefix("gitdir: ")
        if line.startswith("gitdir: ") and (store / "HEAD").exists():
            return store
    return None


def _controls_of(git: Path) -> Iterator[Path]:
    """A git folder's controls, and the hooks that are links, as to a script of the project's."""
    for control in {*(git / name for name in GIT_CONTROLS), *_controls_under(git)}:
        yield control
        if control.name == "hooks":
            with suppress(OSError), os.scandir(control) as hooks:
                yield from [Path(h.path) for h in hooks if h.is_symlink() and not h.is_dir()]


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
