import base64
import os

import pytest

from onhand import Image

pytestmark = pytest.mark.anyio

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
)


@pytest.mark.parametrize(
    ("data", "encoding"),
    [
        ("a\n\ngrün\n".encode(), "utf-8"),
        ("a\n\ngrün".encode(), "utf-8"),
        ("\ufeffa\r\n\r\ngrün\r\n".encode(), "utf-8"),
        ("a\r\rgrün\r".encode(), "utf-8"),
        ("a\n\r\ngrün\n".encode("cp1252"), "cp1252"),
        ("\ufeffa\r\n\r\ngrün".encode("utf-16-be"), "utf-16"),
    ],
)
async def test_file_reads_the_same_however_it_was_saved(model, root, data, encoding):
    (root / "f").write_bytes(data)
    text = await model.ok("read_file", file_path="f", encoding=encoding)
    assert text == "     1\ta\n     2\t\n     3\tgrün"


async def test_empty_file_reads_as_empty_and_not_as_missing(model, root):
    (root / "f").touch()
    assert await model.ok("read_file", file_path="f") == "[The file is empty.]"
    assert await model.refused("read_file", file_path="g") == "g does not exist"
    assert "a folder" in await model.refused("read_file", file_path=".")
    assert "outside the workspace" in await model.refused("read_file", file_path="../f")


async def test_offset_and_limit_choose_lines_across_chunks(model, root):
    (root / "f").write_bytes("".join(f"zeile {n} ü\r\n" for n in range(1, 200_001)).encode())
    assert await model.ok("read_file", file_path="f", offset=150_000, limit=2) == (
        "150000\tzeile 150000 ü\n150001\tzeile 150001 ü\n"
        "[More lines follow. Continue with offset=150002.]"
    )
    last = await model.ok("read_file", file_path="f", offset=200_000, limit=1)
    assert last == "200000\tzeile 200000 ü"
    assert "has 200,000 lines" in await model.refused("read_file", file_path="f", offset=200_001)


async def test_long_output_says_what_is_left_out_and_how_to_get_it(model, root):
    (root / "f").write_text("x" * 3000 + "\n" + ("y" * 1000 + "\n") * 200)
    lines = (await model.ok("read_file", file_path="f")).splitlines()
    assert lines[0].endswith("x [1,000 more characters]")
    assert lines[-1] == f"[More lines follow. Continue with offset={len(lines) - 1}.]"
    assert "x" * 3000 in await model.ok("read_file", file_path="f", limit=1)


@pytest.mark.parametrize("data", [b"ok\ngr\xfcn", "ok".encode("utf-16"), b"o\0k\0", b"cut \xc3"])
async def test_text_in_another_encoding_names_the_argument(model, root, data):
    (root / "f").write_bytes(data)
    assert "encoding=" in await model.refused("read_file", file_path="f")


@pytest.mark.parametrize("encoding", ["klingon", "zlib", "", "a\0"])
async def test_unknown_encoding_is_refused(model, root, encoding):
    (root / "f").touch()
    assert "not a text enc" in await model.refused("read_file", file_path="f", encoding=encoding)


async def test_image_is_shown_as_one_whatever_its_name(model, root):
    (root / "shot.jpg").write_bytes(PNG)
    (root / "huge.png").write_bytes(PNG + bytes(5 * 1024 * 1024))
    assert (await model.call("read_file", file_path="shot.jpg")).images == (Image(PNG),)
    assert "5 MiB" in await model.refused("read_file", file_path="huge.png")


async def test_file_past_the_limit_can_be_read_but_not_changed(model, root):
    (root / "f").write_bytes(b"line\n" * 4_000_000)
    assert (await model.ok("read_file", file_path="f", limit=1)).startswith("     1\tline\n")
    assert "16 MiB" in await model.refused("write_file", file_path="f", content="")
    assert "16 MiB" in await model.edit("line", "x", refused=True)


async def test_new_file_holds_exactly_the_content(model, root):
    assert (
        await model.ok("write_file", file_path="a/f", content="1\r\n2\n") == "Made a/f (5 bytes)."
    )
    assert (root / "a/f").read_bytes() == b"1\r\n2\n"
    await model.ok("write_file", file_path="a/f", content="again")
    assert "a folder" in await model.refused("write_file", file_path="b/", content="")


async def test_file_that_was_not_read_is_not_replaced(model, root):
    (root / "f").write_text("v1")
    assert "not read it" in await model.refused("write_file", file_path="f", content="v2")
    await model.ok("read_file", file_path="./f")
    await model.ok("write_file", file_path=str(root / "f"), content="v2")
    assert (root / "f").read_text() == "v2"


async def test_change_with_the_same_size_and_time_is_noticed(model, root):
    (root / "f").write_text("v1")
    before = (root / "f").stat()
    await model.ok("read_file", file_path="f")
    (root / "f").write_text("v2")
    os.utime(root / "f", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "has changed" in await model.refused("write_file", file_path="f", content="v3")
    assert (root / "f").read_text() == "v2"


async def test_own_edit_counts_as_read_but_does_not_cover_anothers_change(model, root):
    await model.ok("write_file", file_path="f", content="a")
    await model.edit("a", "b")
    await model.ok("write_file", file_path="f", content="c")
    (root / "f").write_text("c, and the user's work")
    await model.edit("c", "d")
    assert "has changed" in await model.refused("write_file", file_path="f", content="e")


async def test_replaced_file_keeps_its_mark_and_line_endings(model, root):
    (root / "f").write_bytes(b"\xef\xbb\xbfa\r\n")
    await model.ok("read_file", file_path="f")
    await model.ok("write_file", file_path="f", content="b\nc\n")
    assert (root / "f").read_bytes() == b"\xef\xbb\xbfb\r\nc\r\n"


async def test_encoding_of_a_file_changes_only_when_asked(model, root):
    (root / "f").write_bytes(b"gr\xfcn")
    await model.ok("read_file", file_path="f", encoding="cp1252")
    assert "encoding argument" in await model.refused("write_file", file_path="f", content="süß")
    await model.ok("write_file", file_path="f", content="süß", encoding="utf-8")
    assert (root / "f").read_bytes() == "süß".encode()


async def test_write_that_cannot_be_encoded_leaves_no_trace(model, root):
    await model.ok("write_file", file_path="f", content="old")
    for path in "f", "new/g":
        text = await model.refused("write_file", file_path=path, content="日", encoding="cp1252")
        assert "U+65E5" in text
    assert [(p.name, p.read_text()) for p in root.iterdir()] == [("f", "old")]


async def test_write_and_edit_emit_their_course(model, onhand_events):
    await model.ok("write_file", file_path="f", content="a\n")
    await model.edit("a", "b")
    await model.edit("a", "b", refused=True)
    course = ["tool.started", "tool.chunk", "file.changed", "tool.completed"]
    assert onhand_events.types[-10:] == [*course, *course, "tool.started", "tool.error"]
    written, edited = (data["text"] for data in onhand_events.data("tool.chunk"))
    assert (written, edited[-5:]) == ("a\n", "-a\n+b")
    assert len({event.call_id for event in onhand_events.events[-6:-2]}) == 1


@pytest.mark.parametrize(("mark", "codec"), [("", "utf-16-le"), ("\ufeff", "utf-16-be")])
async def test_utf_16_reads_with_a_mark_or_without(model, root, mark, codec):
    (root / "f").write_bytes(f"{mark}hi\r\n".encode(codec))
    assert await model.ok("read_file", file_path="f", encoding="utf-16") == "     1\thi"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_new_file_gets_one_mark_only(model, root, encoding):
    await model.ok("write_file", file_path="f", content="\ufeffx", encoding=encoding)
    assert (root / "f").read_bytes() == "x".encode(encoding)


async def test_nul_that_would_make_a_file_unreadable_is_refused(model, root):
    await model.ok("write_file", file_path="f", content="a")
    assert "NUL" in await model.refused("write_file", file_path="f", content="a\0")
    assert "NUL" in await model.edit("a", "a\0", refused=True)
    assert (root / "f").read_bytes() == b"a"
