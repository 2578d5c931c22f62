"""What a sandboxed command costs beside bare bwrap, and what 1 GB of output adds to memory."""

import shutil
import subprocess
import time
from pathlib import Path

from benchmarks.harness import Figure, duration, race, repeat
from onhand import ContextBuilder
from onhand.capabilities import Sandbox

COMMANDS = 10
GIGABYTE = 10**9


def bare_bwrap(folder, read_only):
    """The shortest command line that confines as the sandbox does, without /etc, /tmp or a home."""
    argv = [shutil.which("bwrap"), "--unshare-all", "--die-with-parent", "--new-session"]
    argv += ["--cap-drop", "ALL", "--proc", "/proc", "--dev", "/dev", "--ro-bind", "/usr", "/usr"]
    for path in map(Path, ["/bin", "/lib", "/lib64"]):
        if path.is_symlink():
            argv += ["--symlink", path.readlink(), path]
        elif path.exists():
            argv += ["--ro-bind", path, path]
    argv += ["--bind", folder, folder]
    for path in read_only:
        argv += ["--ro-bind", folder / path, folder / path]
    return [*argv, "--chdir", folder, "/bin/bash", "-c", "echo done"]


def kilobytes(name):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{name}:"))


async def cost(sandbox, root, what, read_only=(), at_most=1.5):
    argv = bare_bwrap(root, read_only)

    async def ours(_):
        assert (await sandbox.run("echo done")).stdout == "done\n"

    async def bare(_):
        assert subprocess.run(argv, capture_output=True, env={}).stdout == b"done\n"

    times = await race({"onhand": repeat(ours, COMMANDS), "bare": repeat(bare, COMMANDS)}, 31)
    detail = " against ".join(duration(times[name] / COMMANDS) for name in ("onhand", "bare"))
    ratio = times["onhand"] / times["bare"]
    return Figure(what, ratio, "times the cost", detail, at_most=at_most)


async def flood(sandbox):
    Path("/proc/self/clear_refs").write_text("5")  # starts the peak anew
    before, start = kilobytes("VmRSS"), time.perf_counter()
    result = await sandbox.run(f"yes 'a line of output' | head -c {GIGABYTE}")
    elapsed, added = time.perf_counter() - start, (kilobytes("VmHWM") - before) / 1000
    assert result.ok
    assert result.omitted == GIGABYTE - 100_000
    detail = f"read in {duration(elapsed)}"
    return Figure("A command that prints 1 GB", added, "MB added", detail, at_most=50)


async def measure(folder):
    root = folder / "workspace"
    root.mkdir()
    settings = {"data_dir": folder / "data", "workspace": {"root": root}}
    builder = ContextBuilder(settings, only=["workspace", "sandbox"])
    async with builder.build() as runtime, runtime.context() as ctx:
        sandbox = await ctx.require(Sandbox)
        assert sandbox.confined
        yield await flood(sandbox)
        yield await cost(sandbox, root, "A sandboxed command, against bare bwrap")
        subprocess.run(["git", "init", "--quiet", root], check=True)
        in_git = "A sandboxed command in a git repository, against bare bwrap that"
        controls = ".git/hooks", ".git/config"
        yield await cost(sandbox, root, f"{in_git} protects hooks and config", controls)
        yield await cost(sandbox, root, f"{in_git} protects nothing of git", at_most=None)
