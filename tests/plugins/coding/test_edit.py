import json
import re
import subprocess
import sys

import anyio
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from onhand_plugins.coding.editing import edit
from tests.support.options import program

pytestmark = pytest.mark.anyio

TWELVE = "".join(f"line {n:02} old\n" for n in range(12))

EDITOR = """
import json, sys, anyio
from onhand import ContextBuilder
async def main():
    builder = ContextBuilder(json.loads(sys.argv[1]), only=["workspace", "coding"])
    async with builder.build() as runtime, runtime.context() as ctx:
        async def edit(n):
            change = {"old_string": f"{n:02} old", "new_string": f"{n:02} new"}
            path = ["f", "./f", "link"][n % 3]
            assert (await runtime.tools.call(ctx, "edit_file", {"file_path": path, **change})).ok
        await runtime.tools.call(ctx, "read_file", {"file_path": "f"})
        print(flush=True)
        sys.stdin.read()
        async with anyio.create_task_group() as tasks:
            for n in range(int(sys.argv[2]), 12, 2):
                tasks.start_soon(edit, n)
anyio.run(main)
"""


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"p\r\nq\r\n", "p\nq", "p\nz\nq", b"p\r\nz\r\nq\r\n"),
        (b"p\r\nq", "q", "q\nz", b"p\r\nq\r\nz"),
        (b"p\rq\r", "p\nq", "p\nz\nq", b"p\rz\rq\r"),
        (b"a\r\nb\nc\r\nd\n", "a\nb\nc\nd", "A\nb\nc\nD", b"A\r\nb\nc\r\nD\n"),
        (b"a\r\nb\nc\r\n", "a\nb\nc", "a\nb\nb2\nc", b"a\r\nb\nb2\r\nc\r\n"),
        (b"p\r\nq\n", "p\r\n", "p\n", b"p\nq\n"),
        (b"p\nq\n", "p", "p\r\nz", b"p\nz\nq\n"),
        (b"\xef\xbb\xbfid\n", "id", "key", b"\xef\xbb\xbfkey\n"),
        (b"\xef\xbb\xbfid\n", "\ufeffid", "\ufeffkey", b"\xef\xbb\xbfkey\n"),
        (b"\xef\xbb\xbfid\n", "id", "\ufeffkey", b"\xef\xbb\xbfkey\n"),
        (b"a.*\n", ".*", r"\1 $& \n", b"a\\1 $& \\n\n"),
        (b"all\n", "all\n", "", b""),
    ],
)
async def test_edit_gives_exactly_these_bytes(model, root, before, old, new, after):
    (root / "f").write_bytes(before)
    await model.edit(old, new)
    assert (root / "f").read_bytes() == after


async def test_file_in_another_encoding_needs_the_argument(model, root):
    (root / "f").write_bytes(b"n=3 # gr\xfcn\n")
    assert "encoding argument" in await model.edit("n=3", "n=4", refused=True)
    assert "U+65E5" in await model.edit("n=3", "日", encoding="cp1252", refused=True)
    assert (root / "f").read_bytes() == b"n=3 # gr\xfcn\n"
    await model.edit("n=3", "n=4", encoding="cp1252")
    assert (root / "f").read_bytes() == b"n=4 # gr\xfcn\n"


async def test_file_that_would_not_survive_its_encoding_is_left_alone(model, root):
    (root / "f").write_bytes(b"a \x87\x90")  # cp932 has two spellings of this character
    assert "keep its bytes" in await model.edit("a", "b", encoding="cp932", refused=True)


@pytest.mark.parametrize("mode", [0o750, 0o600])
async def test_edit_keeps_the_mode(model, root, mode):
    (root / "f").write_text("a")
    (root / "f").chmod(mode)
    await model.edit("a", "b")
    assert (root / "f").stat().st_mode & 0o7777 == mode


@pytest.mark.parametrize(
    ("text", "old", "expected"),
    [
        ("x\nsay it\u2019s so\n", "it's", ["2\tsay it\u2019s so", "RIGHT SINGLE", "APOSTROPHE"]),
        ("if a:\n\tgo()\n", "if a:\n    go()", ["2\t\tgo()", "1 tab where", "has 4 spaces"]),
        ("if a:\n\tgo()\n", "    go()", ["2\t\tgo()", "1 tab where", "has 4 spaces"]),
        ("a = 1 \nb = 2\n", "a = 1\nb = 2", ["1\ta = 1 ", "1 space where old_string has nothing"]),
        ("price:\xa05\n", "price: 5", ["NO-BREAK SPACE"]),
        ("cafe\u0301 noir\n", "café noir", ["COMBINING ACUTE"]),
        ("}\nfoo(1)\n}\nbar(2)\n", "}\nbar(3)", ["4\tbar(2)", "'2' where old_string has '3'"]),
        ("one\ntwo\n", "     1\tone\n     2\ttwo", ["line numbers"]),
        ("one\ntwo\n", "one\r\ntwo", ["carriage return"]),
        ("one\ntwo\n", "xyzzy", ["No similar line"]),
        ("a\nb\na\n", "a", ["lines 1, 3", "replace_all"]),
        ("aaa", "aa", ["more than once"]),
        ("a", "", ["old_string is empty"]),
        ("", "a", ["file is empty"]),
        ("a", "new", ["the same"]),
    ],
)
async def test_refused_edit_says_why_and_changes_nothing(model, root, text, old, expected):
    (root / "f").write_text(text, "utf-8")
    message = await model.edit(old, "new", refused=True)
    assert [part for part in expected if part not in message] == [], message
    assert [(p.name, p.read_text("utf-8")) for p in root.iterdir()] == [("f", text)]


async def test_edit_returns_a_diff(model, root):
    (root / "f").write_text(TWELVE)
    assert (await model.edit("05 old", "05 new")).splitlines() == [
        *("Edited f (1 replacement).", "--- a/f", "+++ b/f", "@@ -3,7 +3,7 @@"),
        *(" line 02 old", " line 03 old", " line 04 old", "-line 05 old", "+line 05 new"),
        *(" line 06 old", " line 07 old", " line 08 old"),
    ]


async def test_huge_edit_is_made_whole_or_refused(model, root):
    (root / "f").write_bytes(b"a\r\n" * 50_000)
    assert "16 MiB" in await model.edit("a", "x" * 1000, replace_all=True, refused=True)
    text = await model.edit("a", "b\nb\nb", replace_all=True)
    assert ("50,000 replacements" in text, "is left out" in text) == (True, True)
    assert (root / "f").read_bytes() == b"b\r\n" * 150_000
    assert "at most 100,000" in await model.edit("b", "c", replace_all=True, refused=True)


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_parallel_edits_through_any_spelling_all_land(model, root):
    (root / "f").write_text(TWELVE)
    (root / "link").symlink_to("f")
    async with anyio.create_task_group() as tasks:
        for n in range(12):
            tasks.start_soon(model.edit, f"{n:02} old", f"{n:02} new", ["f", "./f", "link"][n % 3])
    assert (root / "f").read_text() == TWELVE.replace("old", "new")
    assert (root / "link").is_symlink()


def test_edits_from_two_processes_all_land(root, tmp_path):
    (root / "f").write_text(TWELVE)
    (root / "link").symlink_to("f")
    shared = json.dumps({"data_dir": str(tmp_path / "data"), "workspace": {"root": str(root)}})
    command = [sys.executable, "-c", EDITOR, shared]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        subprocess.Popen([*command, "0"], **pipes) as even,
        subprocess.Popen([*command, "1"], **pipes) as odd,
    ):
        assert (even.stdout.readline(), odd.stdout.readline()) == (b"\n", b"\n")
        even.stdin.close()
        odd.stdin.close()
        assert (even.wait(), odd.wait()) == (0, 0)
    assert (root / "f").read_text() == TWELVE.replace("old", "new")


SCRIPTS = ["a", "b", " ", "\t", "ü", "e\u0301", "Ж", "語", "עב", "😀", "\u2028", "\x85", "\x0c"]
FORMS = [  # the argument, the codec that the file is really in, and its mark
    *(("utf-8", "utf-8", mark) for mark in ("", "\ufeff")),
    *(("utf-8-sig", "utf-8", mark) for mark in ("", "\ufeff")),
    *(("utf-16", codec, "\ufeff") for codec in ("utf-16-le", "utf-16-be")),
    ("utf-32", "utf-32-be", "\ufeff"),
    ("gb18030", "gb18030", ""),
]
raw_text = st.lists(st.sampled_from([*SCRIPTS, "\n", "\r\n", "\r"]), max_size=12).map("".join)
sent_text = st.lists(st.sampled_from([*SCRIPTS, "\n", "\n"]), max_size=8).map("".join)


def as_shown(text):
    return re.sub("\r\n?", "\n", text)


@settings(derandomize=True, deadline=None, max_examples=400, database=None)
@given(st.lists(raw_text, min_size=2, max_size=4), raw_text, sent_text, st.sampled_from(FORMS))
def test_edit_changes_only_its_matches(around, inside, new, form):
    encoding, codec, mark = form
    match = f"<{inside}>"
    assume(as_shown(match) != (new := f"<{new}]"))
    data = (mark + match.join(around)).encode(codec)
    edited = edit("f", data, encoding, as_shown(match), new, replace_all=len(around) > 2)
    kept = [re.escape(part.encode(codec)) for part in [mark + around[0], *around[1:]]]
    opening, closing = (re.escape(bracket.encode(codec)) for bracket in "<]")
    found = re.fullmatch((b"(%b.*?%b)" % (opening, closing)).join(kept), edited.data, re.DOTALL)
    assert edited.replacements == len(around) - 1
    for replacement in found.groups():
        text = replacement.decode(codec)
        assert as_shown(text) == new
        endings = set(re.findall("\r\n?|\n", match.join(around))) or {"\n"}
        assert set(re.findall("\r\n?|\n", text)) <= endings


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.text("abc\n\n\n", min_size=1, max_size=80), st.text("aX\n", max_size=4), st.data())
def test_git_applies_the_diff_to_the_same_result(tmp_path_factory, text, new, data):
    start = data.draw(st.integers(0, len(text) - 1))
    old = text[start : start + data.draw(st.integers(1, 4))]
    assume(old != new)
    folder = tmp_path_factory.mktemp("diff")
    (folder / "f").write_text(text)
    diff = edit("f", text.encode(), "utf-8", old, new, replace_all=True).diff
    apply = [program("git", install="git"), "apply", "--unidiff-zero", "--whitespace=nowarn"]
    subprocess.run(apply, input=f"{diff}\n", text=True, cwd=folder, check=True)
    assert (folder / "f").read_text() == text.replace(old, new)
