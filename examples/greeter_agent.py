"""An agent with a setup, which counts in thread state and calls a sub-agent."""

from collections.abc import AsyncIterator
from dataclasses import dataclass

import anyio
from pydantic import BaseModel

from onhand import Context, ContextBuilder, Inject, agent
from onhand.capabilities import Thread


@dataclass
class Phrases:
    greeting: str


class Reply(BaseModel):
    text: str
    turn: int


async def load_phrases() -> AsyncIterator[Phrases]:
    print("setup")
    yield Phrases(greeting="Hello")
    print("teardown")


@agent
async def tidy_name(name: str) -> str:
    """Puts a name in title case."""
    return name.strip().title()


@agent(setup=load_phrases)
async def greeter(name: str, ctx: Context, thread: Thread, phrases: Inject[Phrases]) -> Reply:
    """Greets someone, and counts the turns of the conversation."""
    turn = await thread.state.increment("turns")
    return Reply(text=f"{phrases.greeting}, {await tidy_name.run(ctx, name)}", turn=turn)


async def main() -> None:
    async with ContextBuilder({"project": "examples"}).build() as runtime:
        for _ in range(2):
            async with runtime.context(thread_id="chat-1") as ctx:
                print(await greeter.run(ctx, " new customer "))


if __name__ == "__main__":
    anyio.run(main)
