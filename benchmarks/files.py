"""The coding tools: `grep` against ripgrep, and the memory for reading part of a huge file."""

import random
import subprocess
import threading
from contextlib import contextmanager
from pathlib import Path

from benchmarks.harness import Figure, duration, race
from onhand import ContextBuilder

FOLDERS, FILES_EACH, LINES_EACH = 1000, 20, 100
IGNORED = "node_modules/\n/dist\n*.log\n!keep.log\n.env*\n__pycache__/\n*.py[cod]\ncoverage/\n"
SEARCHES = {"a word": "frobnicate", "a regular expression": r"def \w+_frobnicate\(\w*\)"}
LINE = b"%099d\n"
LINES = 10_000_000


def make_project(root):
    """20,000 source files of about 4 kB, of which 50 have a match."""
    pick = random.Random(0)
    words = ["".join(pick.choices("abcdefghilmnoprstu", k=pick.randint(2, 9))) for _ in range(999)]
    lines = ["    {} = {}({}, {}.{})\n".format(*pick.sample(words, 5)) for _ in range(5000)]
    for folder in range(FOLDERS):
        place = root / f"package{folder // 25}" / f"module{folder}"
        place.mkdir(parents=True)
        for file in range(FILES_EACH):
            match = "def do_frobnicate(it):\n" * (file == 0 and folder % 20 == 0)
            (place / f"file{file}.py").write_text("".join(pick.sample(lines, LINES_EACH)) + match)
    (root / ".gitignore").write_text(IGNORED)
    (root / ".git").mkdir()


def resident_megabytes():
    return int(Path("/proc/self/status").read_text().split("VmRSS:")[1].split()[0]) / 1000


@contextmanager
def memory_added():
    """A list that afterwards holds how far the resident size rose in the block, in MB."""
    before, samples, done = resident_megabytes(), [], threading.Event()

    def sample():
        while not done.wait(0.001):
            samples.append(resident_megabytes())

    sampler = threading.Thread(target=sample)
    sampler.start()
    added = []
    try:
        yield added
    finally:
        done.set()
        sampler.join()
    added.append(max([*samples, resident_megabytes()]) - before)


async def against_ripgrep(call, root, what, pattern):
    def ripgrep_lines():
        command = ["rg", "--no-config", "--line-number", pattern]
        return subprocess.check_output(command, cwd=root, stdin=subprocess.DEVNULL, text=True)

    expected = sorted(ripgrep_lines().splitlines())
    assert len(expected) == 50

    async def ripgrep():
        assert sorted(ripgrep_lines().splitlines()) == expected

    async def onhand():
        assert (await call("grep", pattern=pattern)).splitlines() == expected

    times = await race({"onhand": onhand, "ripgrep": ripgrep})
    detail = f"{duration(times['onhand'])} against {duration(times['ripgrep'])}"
    ratio = times["onhand"] / times["ripgrep"]
    return Figure(f"grep for {what} in 20,000 files", ratio, "times ripgrep", detail, at_most=2)


async def reading(call, where, first):
    with memory_added() as added:
        lines = (await call("read_file", file_path="huge", offset=first, limit=100)).splitlines()
    assert [int(line.split()[1]) for line in lines[:100]] == list(range(first, first + 100))
    what = f"Reading the {where} 100 lines of a 1 GB file"
    return Figure(what, added[0], "MB more memory", "peak resident size", at_most=50)


async def measure(folder):
    root = folder / "workspace"
    settings = {"data_dir": folder / "data", "workspace": {"root": root}}
    async with ContextBuilder(settings).build() as runtime, runtime.context() as ctx:

        async def call(tool, **arguments):
            result = await runtime.tools.call(ctx, tool, arguments)
            assert result.ok, result.text
            return result.text

        await call("write_file", file_path="huge", content="")
        with (root / "huge").open("wb") as file:
            file.writelines(LINE % number for number in range(1, LINES + 1))
        yield await reading(call, "first", 1)
        yield await reading(call, "last", LINES - 99)
        (root / "huge").unlink()

        make_project(root)
        for what, pattern in SEARCHES.items():
            yield await against_ripgrep(call, root, what, pattern)
