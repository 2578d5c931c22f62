import json

import pytest

from onhand import Context, agent
from onhand.capabilities import TaskActor, Tasks

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def call(onhand_runtime, onhand_context):
    """Gives what the model reads, parsed if it is JSON."""

    async def call(name, *, ok=True, **arguments):
        result = await onhand_runtime.tools.call(onhand_context, name, json.dumps(arguments))
        assert result.ok == ok, result.text
        return json.loads(result.text) if result.text.startswith("{") else result.text

    return call


async def test_agent_plans_claims_comments_and_finishes(call, onhand_events):
    await call(
        "create_task", title="Design", description="Two pages", due_at="2027-03-01T18:00+01:00"
    )
    second = await call("create_task", title="Build", depends_on=[1], priority="high", tags=None)
    assert second == {
        "id": 2,
        "title": "Build",
        "type": "task",
        "priority": "high",
        "status": "open",
        "blocked_by": [1],
    }
    claimed = await call("claim_task")
    assert (claimed["description"], claimed["assignee"]) == ("Two pages", "agent:assistant")
    assert claimed["due_at"] == "2027-03-01T17:00:00Z"
    assert await call("claim_task") == "No task is ready to be claimed."
    await call("comment_on_task", task_id=1, text="Sketched")
    await call("update_task", task_id=1, status="done", title=None, assignee=None, clear=["due_at"])
    done = await call("get_task", task_id=1)
    assert (done["title"], done["assignee"], "due_at" in done) == (
        "Design",
        "agent:assistant",
        False,
    )
    assert [(c["author"], c["text"]) for c in done["comments"]] == [("agent:assistant", "Sketched")]
    assert [task["id"] for task in (await call("list_tasks"))["tasks"]] == [2]
    mine = await call("list_tasks", assignee="me", status=["done"], text="sketched")
    assert [task["id"] for task in mine["tasks"]] == [1]
    assert (await call("claim_task", task_id=2))["status"] == "in_progress"
    assert [event.type for event in onhand_events.matching("task.*")] == [
        f"task.{verb}"
        for verb in ("created", "created", "claimed", "commented", "updated", "claimed")
    ]
    assert [e.data["task_id"] for e in onhand_events.matching("task.*")] == [1, 2, 1, 1, 1, 2]


async def test_task_in_full_has_its_metadata_and_lists_its_attachments(
    call, onhand_context, monkeypatch
):
    monkeypatch.setattr("onhand_plugins.tasks.tools.ATTACHMENTS_SHOWN", 1)
    tasks = await onhand_context.require(Tasks)
    await tasks.create("Crash", metadata={"build": 7})
    await tasks.attach(1, "log.txt", b"boom", content_type="text/plain")
    listed = [{"id": 1, "filename": "log.txt", "content_type": "text/plain", "size": 4}]
    read = await call("get_task", task_id=1)
    assert (read["metadata"], read["attachments"]) == ({"build": 7}, listed)
    assert "has_more_attachments" not in read
    await tasks.attach(1, "core", b"")
    claimed = await call("claim_task")
    assert (claimed["attachments"], claimed["has_more_attachments"]) == (listed, True)


async def test_long_listings_go_on_with_a_cursor(call):
    for title in "ab":
        await call("create_task", title=title)
    first = await call("list_tasks", sort="created", limit=1)
    rest = await call("list_tasks", sort="created", cursor=first["next_cursor"])
    assert [task["title"] for task in first["tasks"] + rest["tasks"]] == ["b", "a"]
    for n in range(21):
        await call("comment_on_task", task_id=1, text=str(n))
    cursor = (await call("get_task", task_id=1))["next_cursor"]
    assert [c["text"] for c in (await call("get_task", task_id=1, cursor=cursor))["comments"]] == [
        "20"
    ]


async def test_model_is_told_why_it_was_refused(call):
    await call("create_task", title="Theirs", assignee="human:owner")
    await call("create_task", title="Later", depends_on=[1])
    for name, arguments, reason in [
        ("claim_task", {"task_id": 1}, "it is assigned to human:owner"),
        ("claim_task", {"task_id": 2}, "it waits for 1"),
        ("claim_task", {"task_id": 3}, "no such task"),
        ("get_task", {"task_id": 3}, "there is no task 3"),
        ("comment_on_task", {"task_id": 3, "text": "x"}, "there is no task 3"),
        ("update_task", {"task_id": 1, "add_depends_on": [2]}, "1 -> 2 -> 1"),
        ("update_task", {"task_id": 1, "project": "p", "clear": ["project"]}, "set and cleared"),
        ("create_task", {"title": "x", "assignee": "owner"}, "human:ID or agent:ID"),
        ("create_task", {"title": "x", "due_at": "2027-03-01"}, "timezone"),
        ("list_tasks", {"cursor": "junk"}, "cursor"),
    ]:
        assert reason in await call(name, ok=False, **arguments)


async def test_tools_act_as_the_running_agent_for_its_tenant(onhand_runtime):
    @agent(name="planner")
    async def planner(ctx: Context, title: str) -> bool:
        return (await onhand_runtime.tools.call(ctx, "create_task", {"title": title})).ok

    async with onhand_runtime.context(tenant="red") as ctx:
        assert await planner.run(ctx, "Plan")
        tasks = await ctx.require(Tasks)
        assert (await tasks.get(1)).creator == TaskActor("agent", "planner")
        assert await tasks.shared.get(1) is None


@pytest.mark.parametrize("plugin", ["tasks", "vector"])
async def test_schemas_survive_openais_strict_mode(onhand_runtime, onhand_context, plugin):
    from agents.strict_schema import ensure_strict_json_schema

    schemas = onhand_runtime.tools.select(plugin=plugin).schemas(onhand_context, "anthropic")
    assert schemas
    for schema in schemas:
        strict = ensure_strict_json_schema(schema["input_schema"])
        assert strict["required"] == list(strict["properties"])
