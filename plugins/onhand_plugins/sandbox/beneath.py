"""Opens paths in a folder that commands may be changing, without ever following a link."""

import os
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

# A relative path without "..", as its names. pathlib is too slow for what every command does.
Parts: TypeAlias = tuple[str, ...]

FOLDER = os.O_RDONLY | os.O_DIRECTORY


def open_beneath(top: Path, path: Parts, flags: int, *, make_folders: bool = False) -> int:
    """A descriptor for `path`."""
    *folders, last = path or (".",)
    parent = os.open(top, FOLDER)
    try:
        for name in folders:
            if make_folders:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=parent)
            above, parent = parent, os.open(name, FOLDER | os.O_NOFOLLOW, dir_fd=parent)
            os.close(above)
        # O_NONBLOCK, because opening a named pipe would wait for its other end.
        return os.open(last, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o666, dir_fd=parent)
    finally:
        os.close(parent)
