"""The mounts that keep parts of a writable folder from being changed, replaced or made.

A read-only mount protects a path only if the folders above it can't be renamed, so those become
mount points too. And it needs something to be mounted on, so a missing path gets a stand-in.
"""

import errno
import fcntl
import os
import stat
from collections import defaultdict
from collections.abc import Iterable
from contextlib import AsyncExitStack, ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import anyio

from onhand import ServiceError
from onhand_plugins.sandbox.beneath import FOLDER, Parts, open_beneath
from onhand_plugins.sandbox.stand_ins import (
    CONTENTS,
    MARKED,
    is_marked,
    is_stand_in,
    remove_if_last,
)
from onhand_plugins.sandbox.sweeper import Sweeper

GIT: Parts = (".git",)
CONTROLS = ("hooks", "config", "config.worktree", "commondir")
# In a git folder these are made as `git init` would have made them, and stay.
KEPT = {"hooks": None, "config": b""}
# Builds of Python for an old C library, such as conda-forge's 3.12.3, don't name this flag.
LINUX_O_PATH = 0o10000000


class Mount(NamedTuple):
    """A mount by descriptor. Given a name, bwrap would follow a link that a job has just made."""

    path: Parts
    fd: int
    writable: bool


async def protect(
    top: Path,
    paths: Iterable[Path],
    allow_git_init: bool,
    sweeper: Sweeper,
    while_starting: ExitStack,
    while_running: AsyncExitStack,
) -> list[Mount]:
    """The mounts for `paths` in `top`, outermost first. Closing the two stacks cleans up."""
    relative = {path.parts[len(top.parts) :] for path in paths}
    read_only = _outermost(_with_git(top, relative, allow_git_init))
    git_folders = {path[:-1] for path in read_only if path[-1:] == ("commondir",)}
    wanted: defaultdict[Parts, list[str]] = defaultdict(list)
    for path in read_only - {()}:
        mode = _mode(top, path)
        if not mode or is_marked(mode) or path[-1] in CONTENTS:
            sweeper.note(top, path)
            wanted[path[:-1]].append(path[-1])
    mounts = []
    try:
        for folder, names in wanted.items():
            path = (*folder, names[0])
            parent = open_beneath(top, (*folder, "."), FOLDER, make_folders=True)
            while_running.callback(os.close, parent)
            await _share(parent)
            while_running.callback(remove_if_last, parent, names)
            if not all(_make(parent, name, in_git=folder in git_folders) for name in names):
                read_only = _outermost(read_only | {folder})
        above = {path[:length] for path in read_only for length in range(1, len(path))}
        for path in sorted(read_only | above):
            fd = open_beneath(top, path, getattr(os, "O_PATH", LINUX_O_PATH))
            while_starting.callback(os.close, fd)
            if stat.S_ISLNK(os.fstat(fd).st_mode):
                raise OSError(errno.ELOOP, "it is a link")
            mounts.append(Mount(path, fd, writable=path in above))
    except OSError as error:
        raise ServiceError(f"can't keep {Path(*path)} read-only: {error.strerror}") from error
    return mounts


def _with_git(top: Path, paths: set[Parts], allow_init: bool) -> set[Parts]:
    """`paths`, and the other ways of giving git new hooks or a new config."""
    repositories = {
        path[:-1] for path in paths if path[-2:-1] == GIT or path[-1:] == ("commondir",)
    }
    mode = _mode(top, GIT)
    if not mode or _git_is_stand_in(top):
        repositories.discard(GIT)
        paths = {path for path in paths if path[:1] != GIT} | (set() if allow_init else {GIT})
    elif stat.S_ISDIR(mode):
        repositories.add(GIT)
    for git in repositories:
        # Nothing can be mounted on a link, so only its folder can keep it in place.
        linked = any(stat.S_ISLNK(_mode(top, (*git, name))) for name in CONTROLS)
        paths = paths | {git if linked else (*git, "commondir")}
    return paths


def _outermost(paths: set[Parts]) -> set[Parts]:
    return {path for path in paths if paths.isdisjoint(path[:n] for n in range(len(path)))}


def _mode(top: Path, path: Parts) -> int:
    """The type and permissions of `path` itself, or 0 if it isn't there."""
    try:
        return os.lstat("/".join((str(top), *path))).st_mode
    except OSError:
        return 0


def _make(parent: int, name: str, *, in_git: bool) -> bool:
    """Creates `name` if it is missing. Returns `False` if its folder is read-only."""
    known = CONTENTS | KEPT if in_git else CONTENTS
    content, mode = (known[name], 0o666) if name in known else (b"", MARKED)
    try:
        if content is None:
            os.mkdir(name, dir_fd=parent)
        else:
            fd = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=parent)
            with os.fdopen(fd, "wb", buffering=0) as file:
                file.write(content)
    except OSError as error:
        if error.errno not in (errno.EEXIST, errno.EACCES, errno.EROFS):
            raise
        return error.errno == errno.EEXIST
    return True


async def _share(folder: int) -> None:
    """Takes a shared lock on a folder, so that no other command removes a stand-in in use."""
    for _ in range(500):
        with suppress(BlockingIOError):
            return fcntl.flock(folder, fcntl.LOCK_SH | fcntl.LOCK_NB)
        await anyio.sleep(0.01)
    raise OSError(errno.EAGAIN, "another program holds a lock on its folder")


def _git_is_stand_in(top: Path) -> bool:
    parent = os.open(top, FOLDER)
    try:
        return is_stand_in(parent, *GIT)
    finally:
        os.close(parent)
