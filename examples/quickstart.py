"""onhand in one file. It needs no key and no server. Run it twice: it remembers."""

from abc import abstractmethod

import anyio

from onhand import Capability, ContextBuilder, ToolCall, Toolset, tool
from onhand.capabilities import Email, KeyValue


class Translator(Capability, name="translator"):
    """A capability that no installed plugin provides."""

    @abstractmethod
    async def translate(self, text: str) -> str: ...


@tool
async def save_note(
    text: str, kv: KeyValue, call: ToolCall, translator: Translator | None = None
) -> str:
    """Save a note for later.

    Args:
        text: What to remember.
    """
    if translator:
        text = await translator.translate(text)
    else:
        await call.progress(0, 1, "no translator, so the note is kept as written")
    number = await kv.increment("counters", "notes")
    await kv.set("notes", f"{number:04}", text)
    return f"Saved note {number}"


@tool(read_only=True)
async def list_notes(kv: KeyValue) -> list[str]:
    """List the saved notes."""
    return [f"{key}: {await kv.get('notes', key)}" async for key in kv.keys("notes")]


@tool
async def mail_note(to: str, text: str, email: Email) -> None:
    """Send a note by email."""
    await email.send(to=[to], subject="A note", text=text)


async def main() -> None:
    tools = Toolset([save_note, list_notes, mail_note])
    builder = ContextBuilder({"project": "quickstart"})
    async with builder.build() as runtime, runtime.context() as ctx:
        print(runtime.report())

        print("\nA model would be offered:")
        for schema in tools.schemas(ctx, "anthropic"):
            print(f"  {schema['name']}({', '.join(schema['input_schema']['properties'])})")
        for name, why in tools.explain(ctx).items():
            print(f"  but not {name}: it {why}")

        print("\nIts calls, with their events:")
        ctx.on("tool.*", lambda event: print(f"  {event.type:15}{event.data}"))
        earlier = await tools.call(ctx, "list_notes", "{}")
        await tools.call(ctx, "save_note", '{"text": "Buy oat milk"}')
        print(f"\nNotes from earlier runs: {len(earlier.output)}")


if __name__ == "__main__":
    anyio.run(main)
