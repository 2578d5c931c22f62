import json
import os
from functools import partial

import pytest

from tests.support import cli


@pytest.fixture
def stream(sqlite_settings):
    return partial(cli.onhand, "stream", settings=sqlite_settings)


def test_bytes_go_in_and_come_out_unchanged(stream):
    content = bytes(range(256)) * 1000
    id = stream("create", "[b]files", "--content-type", "image/png", "--compress").stdout.strip()
    assert stream("write", id, input=content, text=False).returncode == 0
    assert stream("read", id, "--follow", "--offset", 3, text=False).stdout == content[3:]
    assert stream("list").stdout.splitlines()[-1].split()[:4] == [id, "[b]files", "bytes", "closed"]
    assert stream("delete", id).returncode == 0
    assert stream("show", id).stderr == f"error: there is no stream '{id}'\n"


def test_json_lines_are_read_as_editors_save_them_and_a_bad_one_aborts(stream):
    id = stream("create", "logs", "--metadata", '{"job": 1}').stdout.strip()
    saved = b'\xef\xbb\xbf{"a": 1}\r\n\r\n"gr\xc3\xbcn"'
    assert stream("write", id, "--keep-open", input=saved, text=False).returncode == 0
    assert "line 2 of the input is not JSON" in stream("write", id, input="\nplain\n").stderr
    done = stream("read", id)
    assert (done.stdout, done.returncode) == ('{"a":1}\n"grün"\n', 1)
    assert "is incomplete" in done.stderr
    [listed] = json.loads(stream("list", "logs", "--metadata", '{"job": 1}', "--json").stdout)
    assert (listed["id"], listed["state"]) == (id, "aborted")


def test_text_in_another_encoding_is_refused_and_the_stream_can_be_aborted(stream):
    id = stream("create", "logs", "--kind", "text").stdout.strip()
    assert b"not UTF-8" in stream("write", id, "--keep-open", input=b"gr\xfcn", text=False).stderr
    assert stream("abort", id, "--reason", "wrong file").returncode == 0
    assert "wrong file" in stream("close", id).stderr


def test_lines_before_a_bad_one_are_kept(stream):
    id = stream("create", "logs").stdout.strip()
    assert "line 3 " in stream("write", id, "--keep-open", input="1\n2\nplain\n4\n").stderr
    assert stream("read", id).stdout == "1\n2\n"


def test_line_near_the_limit_is_not_refused_for_its_neighbours(stream, tmp_path):
    saved = tmp_path / "lines"
    saved.write_text("".join(f'"{"x" * size}"\n' for size in (100, 16 * 2**20 - 10, 100)))
    id = stream("create", "logs").stdout.strip()
    with saved.open() as lines:
        assert stream("write", id, stdin=lines).stderr == ""
    assert json.loads(stream("show", id).stdout)["size"] == saved.stat().st_size


def test_closed_input_is_refused_and_the_stream_stays_open(stream):
    id = stream("create", "logs").stdout.strip()
    done = stream("write", id, preexec_fn=partial(os.close, 0))
    assert done.stderr.startswith("error: standard input is closed")
    assert json.loads(stream("show", id).stdout)["state"] == "open"
