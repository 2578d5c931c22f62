from base64 import b64encode
from contextlib import asynccontextmanager
from dataclasses import replace

import anyio
import mcp_types as types
import pytest
from mcp import Client
from mcp.server.lowlevel import Server
from mcp.shared.exceptions import MCPError

from onhand import (
    Auth,
    DefinitionError,
    Image,
    InvalidInput,
    LimitExceeded,
    NotFound,
    Runtime,
    Toolset,
    User,
    tool,
)
from onhand.capabilities import Audit
from onhand.integrations.mcp import as_server, toolset_from
from onhand.policies import once, rate_limit, redact

pytestmark = pytest.mark.anyio

SCHEMA = {"type": "object", "properties": {"order": {"type": "integer"}}, "required": ["order"]}
PICTURE = types.ImageContent(data=b64encode(b"png").decode(), mime_type="image/png")


def text(words):
    return types.TextContent(text=words)


def listed(name, schema=None, **more):
    return types.Tool(name=name, input_schema=schema or {"type": "object"}, **more)


@asynccontextmanager
async def serving(*tools, answer=None, mode="auto"):
    """A client of a server that lists two tools a page. `client.calls` is what reached it."""
    calls = []

    async def list_tools(_request, params):
        start = int(params.cursor) if params and params.cursor else 0
        cursor = str(start + 2) if start + 2 < len(tools) else None
        return types.ListToolsResult(tools=list(tools[start : start + 2]), next_cursor=cursor)

    async def call_tool(request, params):
        calls.append((params.name, params.arguments))
        if callable(answer):
            return await answer(request)
        return answer or types.CallToolResult(content=[text("done")])

    server = Server("shop", on_list_tools=list_tools, on_call_tool=call_tool)
    async with Client(server, mode=mode) as client:
        client.calls = calls
        yield client


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_approval_once_quota_and_audit_apply_to_an_imported_tool(ctx):
    async with serving(listed("refund", SCHEMA, description="Pay back.")) as client:
        [imported] = await toolset_from(client)
        policies = [once("order"), rate_limit(1, window=3600)]
        tools = Toolset([tool(imported, approval=True, middleware=policies)])
        assert (tools["refund"].description, tools["refund"].parameters) == ("Pay back.", SCHEMA)
        await tools.call(ctx, "refund", {"order": 1})
        results = [await tools.call(ctx, "refund", {"order": n}, approved=True) for n in (1, 1, 2)]
    assert client.calls == [("refund", {"order": 1})]
    assert (results[1].text, results[1].replayed) == ("done", True)
    outcomes = [entry.outcome for entry in await (await ctx.require(Audit)).list_calls()]
    assert outcomes == ["rate_limited", "ok", "ok", "needs_approval"]


async def test_permission_hides_an_imported_tool(ctx):
    async with serving(listed("refund")) as client:
        tools = Toolset(
            tool(each, permission="orders:refund") for each in await toolset_from(client)
        )
        assert (await tools.call(ctx, "refund")).error.kind == "unavailable"
        async with ctx.child(auth=Auth(User("max"), permissions=["orders:refund"])) as allowed:
            assert (await tools.call(allowed, "refund")).ok
    assert len(client.calls) == 1


async def test_bad_arguments_reach_neither_the_approver_nor_the_server(ctx):
    asked = []

    async def approver(call):
        asked.append(call)
        return True

    async with serving(listed("refund", SCHEMA)) as client:
        tools = Toolset(tool(each, approver=approver) for each in await toolset_from(client))
        result = await tools.call(ctx, "refund", {"order": "one"})
    assert (result.error.kind, asked, client.calls) == ("invalid_arguments", [], [])


LINK = types.ResourceLink(name="log", uri="file:///log")
NOTE = types.EmbeddedResource(resource=types.TextResourceContents(uri="note:1", text="a note"))
SOUND = types.AudioContent(data="AAAA", mime_type="audio/wav")


@pytest.mark.parametrize(
    ("content", "structured", "words", "images"),
    [
        ([text("a"), PICTURE, text("b")], {"n": 1}, "a\nb", (Image(b"png"),)),
        ([text("a")], None, "a", ()),
        ([], {"n": 1}, '{"n":1}', ()),
        ([LINK, NOTE], None, "[log: file:///log]\na note", ()),
        ([SOUND], None, "[Content of the type audio/wav is left out.]", ()),
    ],
)
async def test_result_has_the_text_images_and_structured_content(
    ctx, content, structured, words, images
):
    answer = types.CallToolResult(content=content, structured_content=structured)
    async with serving(listed("look"), answer=answer) as client:
        result = await (await toolset_from(client)).call(ctx, "look")
    assert (result.text, result.output, result.images) == (words, structured, images)


async def test_served_again_an_answer_is_whole_unless_a_policy_has_changed_it(ctx):
    async def shorten(call, next):
        return replace(await next(call), text="short")

    content, structured = [text("pin 1234"), SOUND, LINK], {"pin": "1234"}
    answer = types.CallToolResult(content=content, structured_content=structured)

    async def through(tools, **options):
        async with Client(as_server(tools, await ctx.require(Runtime), **options)) as outer:
            return await outer.call_tool("look")

    async with serving(listed("look"), answer=answer) as client:
        tools = await toolset_from(client)
        whole, plain = await through(tools), await through(tools, text_only=True)
        assert (whole.content, whole.structured_content) == (content, structured)
        assert (plain.content, plain.structured_content) == (content, None)
        for policy in (shorten, redact("1234")):
            changed = await through(Toolset(tools, around=[policy]))
            assert not changed.is_error
            assert "1234" not in changed.model_dump_json()


async def test_names_are_made_valid_and_the_server_is_called_by_its_own(ctx):
    names = ["orders.list", "größe/1", "3d", "x" * 70 + "a", "x" * 70 + "b"]
    async with serving(*map(listed, names)) as client:
        tools = await toolset_from(client)
        for each in tools:
            await tools.call(ctx, each.name)
    assert [each.name for each in tools][:3] == ["orders_list", "gr__e_1", "_3d"]
    assert [len(each.name) for each in tools][3:] == [64, 64]
    assert [name for name, _ in client.calls] == names
    assert len(tools.schemas(ctx, "gemini")) == 5


async def test_clash_is_refused_and_only_and_prefix_settle_it():
    async with serving(listed("a.b"), listed("a/b")) as client:
        with pytest.raises(DefinitionError, match=r"'a\.b' and 'a/b' would both be named 'a_b'"):
            await toolset_from(client)
        both = await toolset_from(client, only=["a.b"]) + await toolset_from(client, "x.", ["a/b"])
        assert [each.name for each in both] == ["a_b", "x_a_b"]
        with pytest.raises(NotFound, match="did you mean"):
            await toolset_from(client, only=["a.bb"])


@pytest.mark.parametrize(("per_page", "limit"), [(0, "1,000 pages"), (5001, "10,000 tools")])
async def test_listing_without_end_is_refused(per_page, limit):
    async def list_tools(_request, _params):
        return types.ListToolsResult(tools=[listed("again")] * per_page, next_cursor="again")

    async with Client(Server("endless", on_list_tools=list_tools)) as client:
        with pytest.raises(LimitExceeded, match=limit):
            await toolset_from(client)


async def test_hints_count_only_when_they_are_trusted():
    hints = types.ToolAnnotations(read_only_hint=True)
    async with serving(listed("look", annotations=hints), listed("drop")) as client:
        assert [each.read_only for each in await toolset_from(client)] == [False, False]
        trusted = await toolset_from(client, trust_hints=True)
    assert [each.read_only for each in trusted] == [True, False]
    assert trusted["look"].metadata == {"mcp": {"name": "look", "hints": {"readOnlyHint": True}}}


async def refuse(_request):
    raise MCPError(types.INVALID_PARAMS, "No such order")


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (types.CallToolResult(content=[text("Too late")], is_error=True), "Too late"),
        (refuse, "refund failed: No such order"),
        (None, "refund ran, but its server's answer can't be used."),
    ],
)
async def test_servers_error_is_a_failure_that_the_model_reads(ctx, answer, words):
    async with serving(listed("refund", output_schema=SCHEMA), answer=answer) as client:
        result = await (await toolset_from(client)).call(ctx, "refund")
    assert (result.error.kind, result.text) == ("failed", words)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_progress_arrives_and_cancellation_reaches_the_server(ctx, mode):
    cancelled = anyio.Event()

    async def work(request):
        try:
            await request.session.report_progress(1, 4, "begun")
            await anyio.sleep_forever()
        finally:
            cancelled.set()

    async with serving(listed("work"), answer=work, mode=mode) as client:
        tools = await toolset_from(client)
        async with ctx.subscribe("tool.progress") as events, anyio.create_task_group() as group:
            group.start_soon(tools.call, ctx, "work")
            event = await anext(events)
            group.cancel_scope.cancel()
        await cancelled.wait()
    assert event.data == {"tool": "work", "done": 1, "total": 4, "message": "begun"}


async def test_client_must_be_open(ctx):
    async with serving(listed("look")) as client:
        tools = await toolset_from(client)
    assert "did not run" in (await tools.call(ctx, "look")).text
    with pytest.raises(InvalidInput, match=r"open mcp\.Client"):
        await toolset_from(client)
