"""The notes in the OpenAI Agents SDK, with a conversation that lasts. It needs OPENAI_API_KEY."""

import anyio
from agents import Agent, OpenAIResponsesModel, RunConfig, Runner
from notes import MODEL, builder, prompt, tools, user_approves
from openai import AsyncOpenAI

from onhand.capabilities import Thread
from onhand.integrations.openai_agents import ThreadSession, as_tools

CONFIG = RunConfig(tool_not_found_behavior="return_error_to_model")


async def main() -> None:
    async with (
        AsyncOpenAI() as client,
        builder.build() as runtime,
        runtime.context(thread_id="notes") as ctx,
    ):
        agent = Agent(
            "Notes", model=OpenAIResponsesModel(MODEL, client), tools=as_tools(tools, ctx)
        )
        session = ThreadSession(await ctx.require(Thread), keep=200)
        result = await Runner.run(agent, prompt(), session=session, run_config=CONFIG)
        while result.interruptions:
            state = result.to_state()
            for call in result.interruptions:
                if user_approves(call.name, call.arguments):
                    state.approve(call)
                else:
                    state.reject(call)
            result = await Runner.run(agent, state, session=session, run_config=CONFIG)
        print(result.final_output)


if __name__ == "__main__":
    anyio.run(main)
