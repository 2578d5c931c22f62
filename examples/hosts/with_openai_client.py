"""No framework: a plain loop on the `openai` client. It needs OPENAI_API_KEY."""

import anyio
from notes import MODEL, builder, prompt, tools, user_approves
from openai import AsyncOpenAI


async def main() -> None:
    messages: list = [{"role": "user", "content": prompt()}]
    async with AsyncOpenAI() as client, builder.build() as runtime, runtime.context() as ctx:
        while True:
            completion = await client.chat.completions.create(
                model=MODEL, messages=messages, tools=tools.schemas(ctx)
            )
            reply = completion.choices[0].message
            if not reply.tool_calls:
                return print(reply.content)
            messages.append(reply)
            for call in reply.tool_calls:
                name, arguments = call.function.name, call.function.arguments
                must_ask = await tools.needs_approval(ctx, name, arguments)
                approved = must_ask and user_approves(name, arguments)
                result = await tools.call(ctx, name, arguments, call_id=call.id, approved=approved)
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result.text})


if __name__ == "__main__":
    anyio.run(main)
