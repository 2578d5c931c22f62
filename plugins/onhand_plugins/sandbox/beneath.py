"""Opens paths in a folder that commands may be changing, without ever following a link."""

import os
from contextlib import ExitStack, suppress
from pathlib import Path

FOLDER = os.O_RDONLY | os.O_DIRECTORY


def open_beneath(top: Path, path: Path, flags: int, *, make_folders: bool = False) -> int:
    """A descriptor for `path`, which is relative and has no `..`."""
    with ExitStack() as opened:
        parent = os.open(top, FOLDER)
        opened.callback(os.close, parent)
        for name in path.parent.parts:
            if make_folders:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=parent)
            parent = os.open(name, FOLDER | os.O_NOFOLLOW, dir_fd=parent)
            opened.callback(os.close, parent)
        # O_NONBLOCK, because opening a named pipe would wait for its other end.
        return os.open(
            path.name or ".", flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o666, dir_fd=parent
        )
