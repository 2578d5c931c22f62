import subprocess
import sys

import anyio
import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import StatusCode, Tracer

from onhand import Context, ContextBuilder, Inject, agent, tool

pytestmark = pytest.mark.anyio


@tool(timeout=0.5)
async def look_up(word: str, ctx: Context, tracer: Inject[Tracer]) -> str:
    """Looks a word up."""
    if word == "crash":
        raise KeyError("hunter2")
    if word == "hang":
        await anyio.sleep_forever()
    with tracer.start_as_current_span("own"):
        pass
    ctx.wait_until(anyio.sleep(0.01))
    return "found"


@agent
async def inner(word: str, ctx: Context) -> str:
    return (await look_up.execute({"word": word}, context=ctx, call_id="c1")).text


@agent
async def outer(word: str, ctx: Context) -> str:
    ctx.session.metadata.update(plan="pro", tags=["a"])
    return await inner.run(ctx, word)


async def spans_of(word, **settings):
    exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    builder = ContextBuilder({"otel": settings}).value(Tracer, provider.get_tracer("test"))
    async with builder.build() as runtime, runtime.context(thread_id="chat") as ctx:
        await outer.run(ctx, word)
    return {span.name: span for span in exporter.get_finished_spans()}


async def test_spans_nest_and_carry_the_sessions_metadata():
    spans = await spans_of("tea")
    names = {span.context.span_id: name for name, span in spans.items()}
    assert {name: span.parent and names[span.parent.span_id] for name, span in spans.items()} == {
        "invoke_agent outer": None,
        "invoke_agent inner": "invoke_agent outer",
        "execute_tool look_up": "invoke_agent inner",
        "own": "execute_tool look_up",
        "background": "execute_tool look_up",
    }
    del spans["own"]
    assert {span.attributes["onhand.metadata.plan"] for span in spans.values()} == {"pro"}
    attributes = dict(spans["execute_tool look_up"].attributes)
    assert attributes.pop("session.id").startswith("sess_")
    assert attributes == {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "look_up",
        "gen_ai.tool.type": "function",
        "gen_ai.tool.description": "Looks a word up.",
        "gen_ai.tool.call.id": "c1",
        "gen_ai.agent.name": "inner",
        "gen_ai.conversation.id": "chat",
        "onhand.metadata.plan": "pro",
        "onhand.metadata.tags": '["a"]',
    }


async def test_content_is_captured_on_request():
    attributes = (await spans_of("tea", capture_content=True))["execute_tool look_up"].attributes
    assert attributes["gen_ai.tool.call.arguments"] == '{"word":"tea"}'
    assert attributes["gen_ai.tool.call.result"] == "found"


@pytest.mark.parametrize(("word", "error"), [("crash", "KeyError"), ("hang", "cancelled")])
async def test_failure_shows_its_type_and_not_its_message(word, error):
    span = (await spans_of(word))["execute_tool look_up"]
    assert (span.status.status_code, span.attributes["error.type"]) == (StatusCode.ERROR, error)
    assert "hunter2" not in span.to_json()


def test_global_tracer_provider_is_the_default():
    program = """
import onhand
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
with onhand.ContextBuilder().build_sync() as runtime, runtime.context() as ctx:
    trace.set_tracer_provider(provider := TracerProvider())
    provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter()))
    onhand.tool(name="ping")(lambda: 1).execute_sync(context=ctx)
"""
    assert b'"execute_tool ping"' in subprocess.check_output([sys.executable, "-c", program])
