"""The mounts that keep parts of a writable folder from being changed, replaced or made.

A read-only mount protects a path only if the folders above it can't be renamed, so those become
mount points too. And it needs something to be mounted on, so a missing path gets a stand-in.
"""

import errno
import fcntl
import os
import stat
from collections.abc import Iterable
from contextlib import AsyncExitStack, ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import anyio

from onhand import ServiceError
from onhand_plugins.sandbox.beneath import FOLDER, open_beneath

GIT = Path(".git")
CONTROLS = ("hooks", "config", "commondir")

# What a missing path is made as, by its name. `None` is a folder, and the default an empty file.
# git takes its hooks and config from where `commondir` points, so that must point to itself.
STAND_INS = {".git": None, "hooks": None, "commondir": b"./\n"}
# The others are what `git init` would have made, and stay.
REMOVED_AFTERWARDS = (".git", "commondir")


class Mount(NamedTuple):
    """By descriptor: by name, bwrap would follow a link that a running job has just put there."""

    path: Path
    fd: int
    writable: bool


async def protect(
    top: Path,
    paths: Iterable[Path],
    allow_git_init: bool,
    while_starting: ExitStack,
    while_running: AsyncExitStack,
) -> list[Mount]:
    """The mounts for `paths` in `top`, outermost first. The stacks undo what this does."""
    read_only = _outermost(_with_git(top, {p.relative_to(top) for p in paths}, allow_git_init))
    path = Path()
    try:
        for path in _to_provide(top, read_only):
            if not await _provide(top, path, while_running):
                read_only.add(path.parent)
        read_only = _outermost(read_only)
        mounts = []
        for path in sorted(read_only.union(*(path.parents[:-1] for path in read_only))):
            fd = open_beneath(top, path, os.O_PATH)
            while_starting.callback(os.close, fd)
            if stat.S_ISLNK(os.fstat(fd).st_mode):
                raise OSError(errno.ELOOP, "it is a link")
            mounts.append(Mount(path, fd, writable=path not in read_only))
    except OSError as error:
        raise ServiceError(f"can't keep {path} read-only: {error.strerror}") from error
    return mounts


def _with_git(top: Path, paths: set[Path], allow_init: bool) -> set[Path]:
    """`paths`, and the other ways of giving git new hooks or a new config."""
    repositories = {path.parent for path in paths if path.parent.name == GIT.name}
    if not os.path.lexists(top / GIT) or _is_stand_in(top, GIT):
        repositories.discard(GIT)
        paths = {path for path in paths if path.parent != GIT} | (set() if allow_init else {GIT})
    elif stat.S_ISDIR((top / GIT).lstat().st_mode):
        repositories.add(GIT)
    for git in repositories:
        # Nothing can be mounted on a link, so only its folder can keep it in place.
        linked = any(os.path.islink(f"{top}/{git}/{name}") for name in CONTROLS)  # noqa: PTH114
        paths = paths | {git if linked else git / "commondir"}
    return paths


def _outermost(paths: set[Path]) -> set[Path]:
    found: list[Path] = []
    for path in sorted(paths, key=lambda path: path.parts):  # each right after those above it
        if not found or path.parts[: len(found[-1].parts)] != found[-1].parts:
            found.append(path)
    return set(found)


def _to_provide(top: Path, paths: set[Path]) -> list[Path]:
    return [p for p in paths if p.name in REMOVED_AFTERWARDS or not os.path.lexists(top / p)]


async def _provide(top: Path, path: Path, while_running: AsyncExitStack) -> bool:
    """Sees to it that `path` exists while the command runs. `False` if its folder is read-only."""
    parent = open_beneath(top, path.parent, FOLDER, make_folders=True)
    while_running.callback(os.close, parent)
    if path.name in REMOVED_AFTERWARDS:
        await _share(parent)
        while_running.callback(_remove_if_last, top, path, parent)
    content = STAND_INS.get(path.name, b"")
    try:
        if content is None:
            os.mkdir(path.name, dir_fd=parent)
        else:
            fd = os.open(path.name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=parent)
            with os.fdopen(fd, "wb") as file:
                file.write(content)
    except OSError as error:
        if error.errno not in (errno.EEXIST, errno.EACCES, errno.EROFS):
            raise
        return error.errno == errno.EEXIST
    return True


async def _share(folder: int) -> None:
    """Counts us among a folder's users. Removing a stand-in would undo the others' mounts."""
    for _ in range(500):
        with suppress(BlockingIOError):
            return fcntl.flock(folder, fcntl.LOCK_SH | fcntl.LOCK_NB)
        await anyio.sleep(0.01)
    raise OSError(errno.EAGAIN, "another program holds a lock on its folder")


def _remove_if_last(top: Path, path: Path, parent: int) -> None:
    with suppress(OSError):
        fcntl.flock(parent, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if _is_stand_in(top, path):
            (os.rmdir if STAND_INS[path.name] is None else os.unlink)(path.name, dir_fd=parent)


def _is_stand_in(top: Path, path: Path) -> bool:
    content = STAND_INS[path.name]
    with suppress(OSError), ExitStack() as opened:
        fd = open_beneath(top, path, os.O_RDONLY)
        opened.callback(os.close, fd)
        return not os.listdir(fd) if content is None else os.read(fd, 100) == content  # noqa: PTH208
    return False
