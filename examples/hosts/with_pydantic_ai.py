"""The notes in pydantic-ai, with a conversation that lasts. It needs OPENAI_API_KEY."""

import anyio
from notes import MODEL, builder, prompt, tools, user_approves
from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults

from onhand.capabilities import Thread
from onhand.integrations.pydantic_ai import as_toolset, load_messages, save_messages


async def main() -> None:
    agent = Agent(f"openai:{MODEL}", output_type=[str, DeferredToolRequests])
    async with agent, builder.build() as runtime, runtime.context(thread_id="notes") as ctx:
        thread, toolsets = await ctx.require(Thread), [as_toolset(tools, ctx)]
        history = await load_messages(thread, limit=50)
        result = await agent.run(prompt(), message_history=history, toolsets=toolsets)
        new_messages = result.new_messages()
        while isinstance(result.output, DeferredToolRequests):
            calls = result.output.approvals
            answers = {c.tool_call_id: user_approves(c.tool_name, c.args) for c in calls}
            result = await agent.run(
                message_history=result.all_messages(),
                deferred_tool_results=DeferredToolResults(approvals={**answers}),
                toolsets=toolsets,
            )
            new_messages += result.new_messages()
        await save_messages(thread, new_messages)
        print(result.output)


if __name__ == "__main__":
    anyio.run(main)
