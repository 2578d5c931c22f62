import getpass
import json
from functools import partial

import pytest

from onhand import ContextBuilder
from onhand.capabilities import Tasks
from tests.support import cli


@pytest.fixture
def vector(sqlite_settings):
    return partial(cli.onhand, "vector", settings=sqlite_settings)


@pytest.fixture
def tasks(sqlite_settings):
    return partial(cli.onhand, "tasks", settings=sqlite_settings)


def test_documents_are_stored_searched_and_removed(vector):
    saved = "\ufeff[b]Dogs are welcome in grün rooms.\r\n".encode()
    vector("upsert", "faq", "pets", "-", "--metadata", '{"n": 1}', input=saved, text=False)
    hits = vector("search", "faq", "Can I bring a puppy?", "--where", '{"n": 1}').stdout
    assert hits.splitlines()[-1].split()[1:3] == ["pets", "[b]Dogs"]
    entry = json.loads(vector("get", "faq", "pets").stdout)
    assert (entry["document"], len(entry["embedding"])) == (saved.decode()[1:], 384)
    assert "384 dimensions, not 2" in vector("search", "faq", "[1, 0]", "--vector").stderr
    assert "Xenova/all-MiniLM-L6-v2" in vector("namespaces").stdout
    assert [item["key"] for item in json.loads(vector("list", "faq", "--json").stdout)] == ["pets"]
    assert vector("delete", "faq", "pets", "--tenant", "other").returncode == 1
    assert vector("clear", "faq").stdout == "Removed 1 items\n"


def test_task_goes_from_creation_to_purge(tasks, sqlite_settings):
    options = ("--tag", "x", "--due", "2027-03-01T17:00Z", "--priority", "high")
    assert tasks("create", "[b]Design\x1b[2J", *options).stdout == "1\n"
    assert json.loads(tasks("claim", "--as", "agent:bot").stdout)["assignee"]["id"] == "bot"
    tasks("update", 1, "--clear", "due", "--untag", "x", "--status", "done")
    tasks("comment", 1, "Sketched")
    with ContextBuilder(sqlite_settings).build_sync() as runtime, runtime.context() as ctx:
        ctx.run_async(ctx.run_async(ctx.require, Tasks).attach, 1, "sketch.png", b"\0\xff")
    assert tasks("attachment", 1, text=False).stdout == b"\0\xff"
    shown = tasks("show", 1).stdout
    assert all(part in shown for part in ("[b]Design\\x1b[2J", "Sketched", "sketch.png"))
    [listed] = json.loads(tasks("list", "sketched", "--all", "--json").stdout)
    assert (listed["status"], listed["tags"], listed["due_at"]) == ("done", [], None)
    assert listed["creator"] == {"kind": "human", "id": getpass.getuser()}
    assert sum(day["done"] for day in json.loads(tasks("activity", "--json").stdout)) == 1
    tasks("delete", 1)
    assert "deleted_at" in tasks("log", 1).stdout.splitlines()[-1]
    assert tasks("purge", 1).returncode == 0
    assert tasks("restore", 1).stderr == "error: there is no deleted task 1\n"


def test_create_update_and_list_take_the_same_fields(tasks):
    fields = ("--type", "bug", "--priority", "low", "--assignee", "agent:bot", "--project", "p")
    fields += ("--parent", 1, "--tag", "new")
    tasks("create", "Parent")
    tasks("create", "Made so", *fields)
    tasks("create", "Changed", "--tag", "kept")
    tasks("update", 3, *fields)
    listed = json.loads(tasks("list", *fields, "--json").stdout)
    assert [(task["id"], task["tags"]) for task in listed] == [(2, ["new"]), (3, ["kept", "new"])]
    assert {(t["type"], t["priority"], t["project"], t["parent_id"]) for t in listed} == {
        ("bug", "low", "p", 1)
    }


def test_wrong_option_is_named(tasks):
    assert "not a date like" in tasks("create", "Work", "--due", "tomorrow").stderr
    assert "sort must be one of" in tasks("list", "--sort", "size").stderr
