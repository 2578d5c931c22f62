"""Small kv and queue writes from many tasks at once, which SQLite joins into one statement.

It has the form of a module of tests.services.
"""

from onhand.capabilities import KeyValue, Queue
from onhand.toolkit import every_item
from tests.support.fakes import gather

AT_ONCE = 8


def parts(n):
    return [f"{n} {part}" for part in range(AT_ONCE)]


async def write(ctx, n):
    kv, queue = await ctx.require(KeyValue), await ctx.require(Queue)

    async def write_part(part):
        await queue.publish("kept", part)
        await queue.publish(f"acked {n}", part)
        await (await queue.receive(f"acked {n}", wait=60)).ack()
        await kv.set("joined", part, part)

    await gather(*map(write_part, parts(n)))


async def read(ctx):
    kv, queue = await ctx.require(KeyValue), await ctx.require(Queue)
    listing = every_item(lambda cursor: queue.list_messages("kept", limit=1000, cursor=cursor))
    kept = {message.payload async for message in listing}
    stored = {await kv.get("joined", key) async for key in kv.keys("joined")}
    assert stored <= kept
    numbers = {int(part.split()[0]) for part in stored}
    return {
        n
        for n in numbers
        if stored.issuperset(parts(n)) and not await queue.list_messages(f"acked {n}")
    }
