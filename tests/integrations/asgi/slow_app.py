"""An application whose work waits for the file `go`, and which notes what happens in `journal`."""

from pathlib import Path
from typing import Annotated

import anyio
from fastapi import Depends, FastAPI

from onhand import Context, ContextBuilder, ToolCall, provides, tool
from onhand.capabilities import KeyValue
from onhand.integrations.asgi import ContextMiddleware, lifespan, request_context, stream_events

Ctx = Annotated[Context, Depends(request_context)]


def note(line):
    with Path("journal").open("a") as journal:
        print(line, file=journal)


class Outbox:
    pass


@provides(Outbox)
async def outbox():
    yield Outbox()
    note("services closed")


@tool
async def wait_for_go(call: ToolCall) -> None:
    """Wait."""
    await call.progress(0)
    note("waiting")
    try:
        while not Path("go").exists():  # noqa: ASYNC110 - the test is another process
            await anyio.sleep(0.01)
    except anyio.get_cancelled_exc_class():
        note("cancelled")
        raise


app = FastAPI(lifespan=lifespan(ContextBuilder().provide(outbox).require(Outbox)))
app.add_middleware(ContextMiddleware)


@app.post("/plain")
async def plain(ctx: Ctx):
    await wait_for_go.execute({}, context=ctx)
    note(await ctx.wait_cancelled())


@app.post("/stream")
async def stream(ctx: Ctx):
    return stream_events(ctx, lambda: wait_for_go.execute({}, context=ctx))


@app.post("/later")
async def later(ctx: Ctx):
    async def work():
        assert (await wait_for_go.execute({}, context=ctx)).ok
        note(f"stored {await (await ctx.require(KeyValue)).increment('jobs', 'done')}")

    ctx.wait_until(work)
    return "accepted"
