"""Finds out whether bubblewrap works here, by running it."""

import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

from onhand import Unavailable

ISOLATION = (
    *("--unshare-all", "--unshare-user", "--die-with-parent", "--new-session"),
    # In a user namespace of its own, a command could get out from under the read-only mounts.
    "--disable-userns",
    *("--cap-drop", "ALL"),  # root would keep them
    *("--hostname", "sandbox"),
)
SYSTEM_FOLDERS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32")

OR_UNCONFINED = 'or, to confine nothing, set sandbox = "unconfined" under [providers]'


class Programs(NamedTuple):
    bwrap: str
    nsenter: str


def find_programs() -> Programs:
    """The programs that confine commands, or `Unavailable` if they can't do so here."""
    if sys.platform != "linux":
        raise Unavailable(
            "bubblewrap runs only on Linux", f"use Linux, WSL 2 or a VM, {OR_UNCONFINED}"
        )
    programs = Programs(_find("bwrap", "bubblewrap"), _find("nsenter", "util-linux"))
    if complaint := _probe(programs.bwrap):
        fix = (
            "install bubblewrap 0.10 or newer"
            if "Unknown option" in complaint
            else "allow bwrap to make user namespaces (on Ubuntu, with an AppArmor profile)"
        )
        raise Unavailable(f"bubblewrap can't run here: {complaint}", f"{fix}, {OR_UNCONFINED}")
    return programs


@cache
def system_mounts() -> tuple[str, ...]:
    """bwrap's arguments for the system's programs and libraries, `/proc` and `/dev`."""
    arguments = ["--proc", "/proc", "--dev", "/dev"]
    for folder in map(Path, SYSTEM_FOLDERS):
        if folder.is_symlink():
            arguments += ["--symlink", str(folder.readlink()), str(folder)]
        elif folder.is_dir():
            arguments += ["--ro-bind", str(folder), str(folder)]
    return tuple(arguments)


def _find(program: str, package: str) -> str:
    found = shutil.which(program)
    if found is None:
        raise Unavailable(
            f"{program} is not on PATH", f"install the package {package}, {OR_UNCONFINED}"
        )
    return str(Path(found).absolute())


@cache
def _probe(bwrap: str) -> str | None:
    """What goes wrong with a command that uses every feature we rely on, if anything."""
    folder = os.open("/dev", os.O_RDONLY)
    mounts = [*system_mounts(), "--ro-bind-fd", str(folder), "/probe"]
    try:
        done = subprocess.run(
            [bwrap, *ISOLATION, *mounts, "/bin/sh", "-c", "echo confined"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env={},
            pass_fds=[folder],
            timeout=20,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return getattr(error, "strerror", "it gave no answer in 20 s")
    finally:
        os.close(folder)
    if done.stdout == b"confined\n":
        return None
    return done.stderr.decode(errors="replace").strip() or f"it ended with {done.returncode}"
