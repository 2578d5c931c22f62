from onhand.capabilities import Streams
from onhand.toolkit import every_item

CENTURY = 99 * 365 * 24 * 3600


def chunks(n):
    return [{"n": n}, "grün " * 50]


async def write(ctx, n):
    streams = await ctx.require(Streams)
    info = await streams.create("items", metadata={"n": n}, ttl=CENTURY, compress=True)
    await streams.append_many(info.id, chunks(n))
    await streams.close(info.id)


async def read(ctx):
    streams = await ctx.require(Streams)
    numbers = set()
    async for info in every_item(lambda cursor: streams.list_streams("items", cursor=cursor)):
        n = info.metadata["n"]
        found = [chunk.data async for chunk in streams.read(info.id, follow=False)]
        assert info.expires_at.year > 2100
        assert found == chunks(n) or (info.state == "open" and not found)
        if info.state == "closed":
            numbers.add(n)
    return numbers
