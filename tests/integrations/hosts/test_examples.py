import io
import runpy
import shutil
import sys

import anyio
import mcp_types
import pytest
from mcp import Client, StdioServerParameters

from tests.integrations.hosts.servers import environment
from tests.support.docs import ROOT
from tests.support.model_server import call
from tests.support.options import program

HOSTS = ROOT / "examples/hosts"


@pytest.fixture
def run(model, monkeypatch, capsys):
    """Runs a script as its user would, but in this process, which has imported the hosts."""
    for name, value in {**model.environment, "OPENAI_MODEL": "scripted"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.syspath_prepend(HOSTS)

    def run(script, *arguments, typed=""):
        monkeypatch.setattr(sys, "argv", [str(script), *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
        runpy.run_path(str(script), run_name="__main__")
        return capsys.readouterr().out

    yield run
    sys.modules.pop("notes", None)


@pytest.mark.parametrize("host", ["openai_client", "pydantic_ai", "openai_agents", "langchain"])
def test_notes_run_in_each_framework(host, run, model):
    script = HOSTS / f"with_{host}.py"
    saving = [call("save_note", title=title, text="!") for title in ("a", "b")]
    tidying = [call("delete_note", title="a"), call("delete_note", title="b"), call("read_notes")]

    assert run(script, model.on("Save", saving)) == "Saved a\nSaved b\n"
    printed = run(script, model.on("Tidy", *tidying), typed="y\nn\n")

    assert printed.count("Run delete_note with") == 2
    assert "Deleted a" in printed
    assert printed.endswith('{"b":"!"}\n')
    remembers = host in ("pydantic_ai", "openai_agents")
    assert model.seen("Tidy").prompts == (["Save", "Tidy"] if remembers else ["Tidy"])


def test_notes_are_served_over_mcp(tmp_path):
    async def approve(*_):
        return mcp_types.ElicitResult(action="accept")

    async def use():
        server = StdioServerParameters(
            command=sys.executable, args=[str(HOSTS / "with_mcp.py")], env=environment(tmp_path)
        )
        async with Client(server, elicitation_callback=approve) as client:
            for title in "ab":
                await client.call_tool("save_note", {"title": title, "text": "!"})
            await client.call_tool("delete_note", {"title": "a"})
            return (await client.call_tool("read_notes")).structured_content

    assert anyio.run(use) == {"b": "!"}


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/greet.sh").write_text("echo Helo\n")
    return tmp_path / "project"


@pytest.fixture
def chat(run, project):
    script = ROOT / "examples/coding_agent.py"
    return lambda typed, *more: run(
        script, "openai:scripted", "--workspace", project, *more, typed=typed
    )


def test_coding_agent_shows_its_work_and_asks_nothing_in_a_sandbox(chat, model, project):
    program("bwrap", install="bubblewrap")
    model.on(
        "Fix the typo",
        call("todo_write", todos=[{"id": "1", "content": "Mend [red]it"}]),
        call("edit_file", file_path="greet.sh", old_string="Helo", new_string="Hello"),
        call("bash", command=r"sh greet.sh; printf '\033[2J'"),
        "It is fixed.",
    )
    printed = chat("Fix the typo\n", "--thread", "monday")

    assert (project / "greet.sh").read_text() == "echo Hello\n"
    shown = [
        "Mend [red]it",
        "● edit_file",
        "-echo Helo\n+echo Hello",
        "Hello\n\\x1b",
        "It is fixed",
    ]
    places = [printed.index(part) for part in shown]
    assert places == sorted(places)
    assert "Allow it?" not in printed

    chat(model.on("Thanks", "Welcome.") + "\n", "--thread", "monday")
    assert model.seen("Thanks").prompts == ["Fix the typo", "Thanks"]


@pytest.mark.parametrize("why", ["by setting", "no bubblewrap"])
def test_coding_agent_asks_before_each_unconfined_command(why, chat, model, project, monkeypatch):
    if why == "by setting":
        monkeypatch.setenv("ONHAND_PROVIDERS__SANDBOX", "unconfined")
    else:
        which = shutil.which
        monkeypatch.setattr(
            shutil, "which", lambda name, **more: None if name == "bwrap" else which(name, **more)
        )
    model.on("Touch", call("bash", command="touch yes"), call("bash", command="touch no"))
    printed = chat("Touch\ny\nn\n")

    assert printed.count("Allow it?") == 2
    assert printed.index("touch yes") < printed.index("Allow it?")
    assert sorted(path.name for path in project.iterdir()) == ["greet.sh", "yes"]


def test_coding_agent_outlives_a_failed_request(chat, model):
    printed = chat("A prompt without a script\n" + model.on("Hello", "Hi there.") + "\n")
    assert printed.index("status_code: 400") < printed.index("Hi there.")
