import asyncio
import dataclasses
import sys

import anyio
import pytest
from pydantic import BaseModel, SecretStr

from onhand import Context, Image, ToolCall, ToolError, Toolset, tool
from onhand.testing import EventRecorder
from tests.support.fakes import Mail, auth, builder, gather, plugin

pytestmark = pytest.mark.anyio


class Point(BaseModel):
    x: int


class Interrupt(Exception):
    pass


@pytest.fixture
async def ctx():
    async with builder().build() as runtime, runtime.context() as ctx:
        yield ctx


def giving(value):
    async def give():
        if isinstance(value, BaseException):
            raise value
        return value

    return tool(give)


@pytest.mark.parametrize(
    ("output", "text", "images"),
    [
        ("é", "é", 0),
        (None, "", 0),
        (True, "true", 0),
        ({"p": [Point(x=1)], "é": 1e999}, '{"p":[{"x":1}],"é":"Infinity"}', 0),
        (Image(b"png"), "", 1),
        (["see", Image(b"a"), {"n": 2}, Image(b"b")], 'see\n{"n":2}', 2),
    ],
)
async def test_result_has_the_value_and_what_the_model_reads(ctx, output, text, images):
    result = await giving(output).execute(context=ctx)
    assert (result.ok, result.output, result.text, len(result.images)) == (
        True,
        output,
        text,
        images,
    )
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.text = ""


@pytest.mark.parametrize(
    ("error", "text"),
    [
        (ToolError("Out of stock"), "Out of stock"),
        (ExceptionGroup("", [ToolError("Out of stock")]), "Out of stock"),
        (KeyError("hunter2"), "give failed with KeyError."),
        (TimeoutError(), "give failed with TimeoutError."),
        (SystemExit(2), "give failed with SystemExit."),
    ],
)
async def test_model_reads_a_tool_errors_message_and_only_the_type_of_others(ctx, error, text):
    result = await giving(error).execute(context=ctx)
    assert (result.ok, result.error.kind, result.text) == (False, "failed", text)
    assert "hunter2" not in repr(result)


async def test_log_gets_the_traceback(ctx, caplog):
    await giving(KeyError("detail")).execute(context=ctx)
    assert "Traceback" in caplog.text
    assert "detail" in caplog.text


@pytest.mark.parametrize(
    "error", [Interrupt(), ExceptionGroup("", [Interrupt()]), KeyboardInterrupt()]
)
async def test_passthrough_types_are_raised_through_middleware(ctx, error):
    tools = Toolset([giving(error)], passthrough=[Interrupt], middleware=[lambda c, next: next(c)])
    with pytest.raises((Interrupt, KeyboardInterrupt)):
        await tools.call(ctx, "give")


async def test_callers_own_cancellation_is_raised(ctx):
    with anyio.move_on_after(0.01) as scope:
        await tool(anyio.sleep_forever).execute(context=ctx)
    assert scope.cancelled_caught


@pytest.mark.parametrize("error", [asyncio.CancelledError, SystemExit])
async def test_exit_or_cancellation_of_something_else_is_a_failure_also_to_middleware(ctx, error):
    kinds = []

    async def note(call, next):
        result = await next(call)
        kinds.append(result.error.kind)
        return result

    for middleware in [], [note]:
        result = await Toolset([giving(error())], middleware=middleware).call(ctx, "give")
        kinds.append(result.error.kind)
    assert kinds == ["failed"] * 3


async def test_unknown_and_hidden_tools_are_refused_and_hidden_ones_never_suggested(ctx):
    async def send_mail(mail: Mail): ...

    tools = Toolset([send_mail, giving(1)])
    assert (
        await tools.call(ctx, "gives")
    ).text == "There is no tool 'gives' (did you mean 'give'?)."
    assert (await tools.call(ctx, "send_mails")).text == "There is no tool 'send_mails'."
    assert (await tools.call(ctx, "send_mail")).error.kind == "unavailable"
    assert list(tools.explain(ctx)) == ["send_mail"]


@pytest.mark.parametrize(
    ("caller", "allowed"),
    [(None, False), (auth(), False), (auth(permissions=["orders:*"]), True)],
)
async def test_permission_hides_and_refuses(caller, allowed):
    tools, ctx = Toolset([tool(giving(1), permission="orders:refund")]), Context(auth=caller)
    assert (bool(tools.available(ctx)), (await tools.call(ctx, "give")).ok) == (allowed, allowed)


async def test_approval_sees_validated_arguments(ctx):
    paid = []

    @tool(approval=lambda arguments: arguments["amount"] > 100)
    async def refund(amount: int = 500):
        paid.append(amount)

    tools = Toolset([refund])
    sent = [{"amount": "5"}, {"amount": "101"}, {}, {"amount": "x"}]
    asks = [await tools.needs_approval(ctx, "refund", arguments) for arguments in sent]
    errors = [(await tools.call(ctx, "refund", arguments)).error for arguments in sent]
    await tools.call(ctx, "refund", approved=True)
    assert asks == [False, True, True, False]
    assert [e and e.kind for e in errors] == [None, *["needs_approval"] * 2, "invalid_arguments"]
    assert paid == [5, 500]


async def test_failing_approval_predicate_does_not_let_the_call_through(ctx):
    result = await tool(giving(1), approval=lambda arguments: 1 / 0).execute(context=ctx)
    assert result.error.kind == "failed"


async def test_middleware_runs_in_order_inside_the_timeout_and_sees_failures():
    log = []

    def layer(name):
        async def middleware(call, next):
            log.append(name)
            result = await next(call)
            return dataclasses.replace(result, text=f"{name}({result.text})")

        return middleware

    async def stalling(call, next):
        await anyio.sleep_forever()

    inner = Toolset([tool(giving(ToolError("no")), middleware=[layer("own")])])
    tools = Toolset(inner + Toolset([tool(giving(1), name="other")]), middleware=[layer("outer")])
    async with builder().plugin(plugin(middleware=[layer("plugin")])).build() as runtime:
        async with runtime.context() as ctx:
            assert (await tools.call(ctx, "give")).text == "plugin(outer(own(no)))"
            assert (await tools.call(ctx, "other")).text == "plugin(outer(1))"
            await tools.call(ctx, "give", "{")
            slow = Toolset([tool(giving(1), timeout=0.01)], middleware=[stalling])
            assert (await slow.call(ctx, "give")).error.kind == "timeout"
    assert log == ["plugin", "outer", "own", "plugin", "outer", "plugin"]


async def test_events_carry_only_what_the_model_sent_or_may_read(ctx):
    @tool
    async def work(n: int, password: SecretStr, call: ToolCall, ctx: Context):
        await call.progress(1, 2, "half")
        await call.chunk("piece")
        await ctx.emit("own")
        return 1 // n

    events = EventRecorder(ctx)
    for n in 1, 0, "x":
        await work.execute({"n": n, "password": "hunter2"}, context=ctx, call_id=f"c{n}")
    during = ["tool.started", "tool.progress", "tool.chunk", "own"]
    assert events.types == [*during, "tool.completed", *during, "tool.error", "tool.error"]
    assert [event.call_id for event in events.events] == ["c1"] * 5 + ["c0"] * 5 + ["cx"]
    assert events.events[1].data == {"tool": "work", "done": 1, "total": 2, "message": "half"}
    assert events.events[0].data["arguments"] == {"n": 1, "password": "**********"}
    assert events.events[9].data["message"] == "work failed with ZeroDivisionError."


async def test_sequential_tool_runs_alone_and_in_turn(ctx):
    log = []

    async def step(name: str):
        log.append(f"+{name}")
        await anyio.sleep(0.02)
        log.append(f"-{name}")

    shared, alone = tool(step), tool(step, sequential=True)
    calls = zip([shared, shared, alone, alone, shared], "abXYc", strict=True)
    await gather(*(made.execute({"name": name}, context=ctx) for made, name in calls))
    assert log[:2] == ["+a", "+b"]
    assert log[4:] == ["+X", "-X", "+Y", "-Y", "+c", "-c"]


async def test_sequential_tool_may_call_other_tools(ctx):
    @tool(sequential=True)
    async def nest(depth: int, ctx: Context):
        return depth and 1 + (await nest.execute({"depth": depth - 1}, context=ctx)).output

    results = await gather(*(nest.execute({"depth": 3}, context=ctx) for _ in range(2)))
    assert [result.output for result in results] == [3, 3]


def test_importing_onhand_imports_no_capability(pytester):
    code = "import sys, onhand; sys.exit('onhand.capabilities' in sys.modules)"
    assert pytester.run(sys.executable, "-c", code).ret == 0


@pytest.mark.parametrize("wrap", [lambda work: work, lambda work: {"roll": work}])
async def test_forgotten_await_fails_the_call_and_the_log_says_so(ctx, caplog, wrap):
    result = await giving(wrap(asyncio.sleep(0))).execute(context=ctx)
    assert result.error.kind == "failed"
    assert "add await" in caplog.text


async def test_a_value_that_merely_can_be_awaited_is_shown_as_text(ctx):
    class Row:
        def __await__(self):
            yield

        def __str__(self):
            return "row 7"

    assert (await giving([Row()]).execute(context=ctx)).text == '["row 7"]'
