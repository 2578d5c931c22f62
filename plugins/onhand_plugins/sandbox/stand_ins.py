"""Removes the stand-ins that no command needs: `python stand_ins.py LIST`.

LIST is a file of workspaces' folders, each followed by NUL. It runs after a runtime was killed,
and imports only the standard library.
"""

import fcntl
import os
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

# What a missing path is made as, by its name. `None` is a folder, and the default an empty file.
# git takes its hooks and config from where `commondir` points, so that must point to itself.
STAND_INS = {".git": None, "hooks": None, "commondir": b"./\n"}
# The others are what `git init` would have made, and stay.
REMOVED_AFTERWARDS = (".git", "commondir")

UNFOLLOWED = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK


def is_stand_in(parent: int, name: str) -> bool:
    content = STAND_INS[name]
    with suppress(OSError):
        fd = os.open(name, UNFOLLOWED, dir_fd=parent)
        try:
            return not os.listdir(fd) if content is None else os.read(fd, 100) == content  # noqa: PTH208
        finally:
            os.close(fd)
    return False


def remove_if_last(parent: int, name: str) -> None:
    """Whoever needs a stand-in holds a shared lock on its folder."""
    with suppress(OSError):
        fcntl.flock(parent, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if is_stand_in(parent, name):
            (os.rmdir if STAND_INS[name] is None else os.unlink)(name, dir_fd=parent)


def sweep(top: Path) -> None:
    found = [top / ".git", top / ".git/commondir", *top.glob("*/.git/commondir")]
    for *folders, name in (path.relative_to(top).parts for path in found):
        with suppress(OSError), ExitStack() as opened:
            parent = None
            for folder in [str(top), *folders]:
                parent = os.open(folder, UNFOLLOWED | os.O_DIRECTORY, dir_fd=parent)
                opened.callback(os.close, parent)
            assert parent is not None
            remove_if_last(parent, name)


if __name__ == "__main__":
    for listed in Path(sys.argv[1]).read_bytes().split(b"\0")[:-1]:
        with suppress(OSError):
            sweep(Path(os.fsdecode(listed)))
