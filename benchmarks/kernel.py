"""A tool call and a context, beside pydantic-ai, the MCP SDK and dishka."""

import json
import logging
from dataclasses import dataclass

import dishka
from mcp.server.context import ServerRequestContext
from mcp.server.mcpserver import Context as McpContext
from mcp.server.mcpserver import MCPServer
from pydantic_ai import FunctionToolset, RunContext
from pydantic_ai.messages import ToolCallPart
from pydantic_ai.models.test import TestModel
from pydantic_ai.tool_manager import ToolManager
from pydantic_ai.usage import RunUsage

from benchmarks.harness import race, repeat, speedup
from onhand import Context, ContextBuilder, Toolset, provides

ARGUMENTS = '{"a": 1, "b": 2}'
COUNT = 500


@dataclass
class Deps:
    bias: int = 10  # a sum of 13 shows that the context arrived


class First:
    n = 1


class Second:
    n = 2


class Third:
    n = 10


def onhand_call(ctx):
    async def add(ctx: Context[Deps], a: int, b: int) -> int:
        return a + b + ctx.deps.bias

    tools = Toolset([add])

    async def call(_):
        assert (await tools.call(ctx, "add", ARGUMENTS, call_id="c1")).text == "13"

    return call


async def pydantic_ai_call():
    async def add(ctx: RunContext[Deps], a: int, b: int) -> int:
        return a + b + ctx.deps.bias

    run = RunContext(deps=Deps(), model=TestModel(), usage=RunUsage())
    manager = await ToolManager(FunctionToolset([add])).for_run_step(run)

    async def call(_):
        assert await manager.handle_call(ToolCallPart("add", ARGUMENTS, "c1")) == 13

    return call


def mcp_call():
    server = MCPServer("benchmark", log_level="WARNING")
    logging.getLogger().setLevel(logging.WARNING)

    @server.tool()
    async def add(ctx: McpContext, a: int, b: int) -> int:
        return a + b + ctx.request_context.lifespan_context.bias

    request = ServerRequestContext(
        session=None, lifespan_context=Deps(), protocol_version="2026-07-28", method="tools/call"
    )
    ctx = McpContext(request_context=request, mcp_server=server)

    async def call(_):
        assert (await server.call_tool("add", json.loads(ARGUMENTS), ctx)).content[0].text == "13"

    return call


def request_on(open_scope):
    async def request(_):
        async with open_scope() as scope:
            first, second, third = (
                await scope.get(First),
                await scope.get(Second),
                await scope.get(Third),
            )
        assert first.n + second.n + third.n == 13

    return request


async def measure(folder):
    builder = ContextBuilder({"data_dir": folder})  # with every installed plugin
    provider = dishka.Provider(scope=dishka.Scope.APP)
    for service in First, Second, Third:
        builder.provide(provides(service)(service))
        provider.provide(service)
    container = dishka.make_async_container(provider)

    async with builder.build() as runtime, runtime.context(deps=Deps()) as ctx:
        calls = {
            "onhand": onhand_call(ctx),
            "pydantic-ai": await pydantic_ai_call(),
            "MCP SDK": mcp_call(),
        }
        times = await race({name: repeat(call, COUNT) for name, call in calls.items()}, rounds=101)
        for peer in "pydantic-ai", "MCP SDK":
            yield speedup("Tool call, from JSON text to result", times, peer, COUNT, at_least=3)

        scopes = {"onhand": runtime.context, "dishka": container}
        requests = {name: repeat(request_on(scope), COUNT) for name, scope in scopes.items()}
        times = await race(requests, rounds=201)
        yield speedup(
            "Open a context, get three services, close", times, "dishka", COUNT, at_least=1
        )
