import json
from importlib.metadata import version

import pytest

from tests.support.cli import onhand

APP = """
from onhand import Capability, ContextBuilder, ToolCall, Toolset, Unavailable, provides, tool

class Fax(Capability, name="fax"): ...

def no_line():
    raise Unavailable("no [bold]line", fix="plug it in")

builder = ContextBuilder({"project": "app"}).provide(provides(Fax, when=no_line)(Fax))

@tool
async def greet(name: str, call: ToolCall) -> str:
    '''Say hello.'''
    await call.progress(1, 2, "\\x1b[31m")
    return f"Hello {name}"

@tool(approval=True)
def crash(): raise KeyError("detail")

@tool
async def send(fax: Fax): ...

tools = Toolset([greet, crash, send])
"""
WITH_APP = "--app", "sample:builder", "--tools", "sample:tools"


@pytest.fixture(autouse=True)
def _application(tmp_path, monkeypatch):
    (tmp_path / "sample.py").write_text(APP)
    (tmp_path / "c.toml").write_text('data_dir = "here"')
    (tmp_path / "wrong.toml").write_text("[kv]\nsweep_intervall = 1")
    monkeypatch.chdir(tmp_path)


def test_status_shows_providers_absences_and_where_data_lives(tmp_path):
    shown = onhand("status", "--app", "sample:builder", "--config", "c.toml").stdout
    for words in str(tmp_path / "here" / "app.sqlite3"), "no [bold]line", "Fix: plug it in":
        assert words in shown
    report = json.loads(onhand("status", "--json").stdout)
    assert {"name": "kv", "provider": "database"}.items() <= next(
        row for row in report["capabilities"] if row["name"] == "kv"
    ).items()
    assert not (tmp_path / "here").exists()


def test_tools_lists_the_offered_and_explains_the_hidden():
    shown = onhand("tools", *WITH_APP).stdout
    assert "Say hello." in shown
    assert "hidden: needs fax, which is absent: no [bold]line. Fix: plug it in" in shown


def test_call_prints_events_to_stderr_and_the_result_to_stdout():
    done = onhand("call", "greet", "-", *WITH_APP, input='\ufeff{"name": "é"}')
    assert (done.returncode, done.stdout) == (0, "Hello é\n")
    assert [line.split()[0] for line in done.stderr.splitlines()] == [
        "tool.started",
        "tool.progress",
    ]
    assert "\x1b" not in done.stderr


def test_failing_tool_shows_its_cause_to_the_developer():
    done = onhand("call", "crash", "--approve", "--json", *WITH_APP)
    assert (done.returncode, json.loads(done.stdout)["error"]["kind"]) == (1, "failed")
    assert "KeyError: 'detail'" in done.stderr


def test_kv_round_trip():
    onhand("kv", "set", "ns", "json", '{"a": [1]}', "--ttl", 600)
    onhand("kv", "set", "ns", "bytes", "-", "--bytes", input=b"\xff\0", text=False)
    onhand("kv", "set", "ns", "json", "red's", "--text", "--tenant", "red")
    assert json.loads(onhand("kv", "get", "ns", "json").stdout) == {"a": [1]}
    assert onhand("kv", "get", "ns", "bytes", text=False).stdout == b"\xff\0"
    listed = json.loads(onhand("kv", "list", "ns", "--json").stdout)
    assert [(row["key"], bool(row["expires_at"])) for row in listed] == [
        ("bytes", False),
        ("json", True),
    ]
    assert onhand("kv", "delete", "ns", "bytes").returncode == 0
    assert onhand("kv", "namespaces").stdout.splitlines()[2].split()[:2] == ["ns", "1"]
    assert onhand("kv", "clear", "ns", "--tenant", "red").stdout == "Removed 1 keys\n"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["status", "--config", "missing.toml"], "No such file"),
        (["status", "--config", "wrong.toml"], "did you mean 'sweep_interval'"),
        (["status", "--app", "sample"], "module:name"),
        (["status", "--app", "nowhere:builder"], "No module named 'nowhere'"),
        (["status", "--app", "sample:tools"], "not a ContextBuilder"),
        (["status", "--jsn"], "--json"),
        (["tools", "--tools", "kvv"], "did you mean 'kv'"),
        (["call", "gret", *WITH_APP], "did you mean 'greet'"),
        (["call", "greet", "{", *WITH_APP], "not valid JSON"),
        (["call", "crash", *WITH_APP], "add --approve"),
        (["call", "send", *WITH_APP], "plug it in"),
        (["kv", "get", "ns"], "key"),
        (["kv", "get", "ns", "k"], "there is no key 'k'"),
        (["kv", "set", "ns", "k", "hello"], "add --text"),
    ],
)
def test_mistake_gets_one_clear_line(arguments, words):
    done = onhand(*arguments)
    [line] = done.stderr.splitlines()
    assert (done.returncode != 0, line.startswith("error: "), done.stdout) == (True, True, "")
    assert words in line


def test_version_is_that_of_the_installed_distribution():
    assert onhand("--version").stdout == f"onhand {version('onhand')}\n"


def test_a_piped_table_has_no_trailing_spaces():
    lines = onhand("tools", *WITH_APP).stdout.splitlines()
    assert any(line.startswith("greet") for line in lines)
    assert lines == [line.rstrip() for line in lines]
