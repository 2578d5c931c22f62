from onhand.capabilities import Threads
from onhand.toolkit import every_item


async def write(ctx, n):
    thread = (await ctx.require(Threads)).open(f"chat {n}", "someone")
    await thread.state.extend("messages", ["dropped", {"n": n}, "grün"], keep=2)
    await thread.state.set("bytes", b"\0%d" % n)
    await thread.set_metadata({"n": n})  # last, so that it marks a thread that is whole


async def read(ctx):
    threads = await ctx.require(Threads)
    numbers = set()
    async for info in every_item(lambda cursor: threads.list_threads("someone", cursor=cursor)):
        if (n := info.metadata.get("n")) is not None:
            state = await threads.open(info.id, info.user_id).state.items()
            assert state == [("bytes", b"\0%d" % n), ("messages", [{"n": n}, "grün"])]
            numbers.add(n)
    return numbers
