import anyio
import pytest

from onhand import ContextBuilder, Toolset, tool
from onhand.capabilities import Sandbox

pytestmark = pytest.mark.anyio

FOUR = [{"id": n, "content": f"step {n}"} for n in range(1, 5)]


@pytest.mark.parametrize("thread_id", [None, "chat"])
async def test_todos_completed_in_parallel_all_stay_in_order(engine_settings, model_in, thread_id):
    async with (
        ContextBuilder(engine_settings).build() as runtime,
        runtime.context(thread_id=thread_id) as ctx,
    ):
        model = model_in(runtime, ctx)

        async def complete(id):
            await model.ok("todo_write", todos=[{"id": id, "status": "completed"}])

        await model.ok("todo_write", todos=FOUR)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(complete, "1")
            tasks.start_soon(complete, "3")
        assert (await model.ok("todo_read")).splitlines() == [
            *("1. [completed] step 1 (medium)", "2. [pending] step 2 (medium)"),
            *("3. [completed] step 3 (medium)", "4. [pending] step 4 (medium)"),
        ]


async def test_refused_todos_change_nothing(model):
    assert "needs content" in await model.refused("todo_write", todos=[*FOUR, {"id": "9"}])
    many = [{"id": n, "content": "x"} for n in range(201)]
    assert "at most 200" in await model.refused("todo_write", todos=many)
    assert await model.ok("todo_read") == "There are no todos."


async def test_open_todos_follow_the_text_of_coding_tools_only(model):
    @tool
    async def other() -> str:
        return "mine"

    done = {"id": "2", "content": "look", "status": "completed"}
    await model.ok("todo_write", todos=[{"id": "1", "content": "{fix}", "priority": "high"}, done])
    reminder = "\n\nOpen todos:\n1. [pending] {fix} (high)"
    result = await model.call("write_file", file_path="f", content="")
    assert (result.output, result.text) == ("Made f (0 bytes).", result.output + reminder)
    assert await model.refused("read_file", file_path="g") == "g does not exist" + reminder
    assert (await Toolset([other]).call(model.ctx, "other", {})).text == "mine"
    await model.ok("todo_write", todos=[{"id": "1", "status": "cancelled"}])
    assert await model.ok("glob", pattern="*") == "f"


@pytest.mark.parametrize(
    ("first", "second", "kept"), [("a", "a", True), ("a", "b", False), (None, None, False)]
)
async def test_todos_and_reads_last_for_the_thread_or_else_the_context(
    onhand_builder, model_in, root, first, second, kept
):
    (root / "f").write_text("old")
    async with onhand_builder.build() as runtime, runtime.context(thread_id=first) as ctx:
        await model_in(runtime, ctx).ok("todo_write", todos=FOUR)
        await model_in(runtime, ctx).ok("read_file", file_path="f")
    async with onhand_builder.build() as runtime, runtime.context(thread_id=second) as ctx:
        model = model_in(runtime, ctx)
        assert ("step 4" in await model.ok("todo_read")) == kept
        assert (await model.call("write_file", file_path="f", content="new")).ok == kept


async def test_tools_come_and_go_with_the_services(onhand_builder):
    async def offered(builder):
        async with builder.build() as runtime, runtime.context() as ctx:
            return {tool.name for tool in runtime.tools.select(plugin="coding").available(ctx)}

    todos = {"todo_read", "todo_write"}
    files = {"read_file", "write_file", "edit_file", "glob", "grep"}
    assert await offered(ContextBuilder()) == todos
    assert await offered(onhand_builder.without(Sandbox)) == todos | files
