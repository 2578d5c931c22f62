from onhand.capabilities import Queue, QueueDraft
from onhand.toolkit import every_item


async def write(ctx, n):
    queue = await ctx.require(Queue)
    await queue.subscribe("items", "reader")
    batch = [
        QueueDraft({"n": n, "text": "grün"}, idempotency_key=str(n), partition_key=str(n)),
        QueueDraft(b"\0%d" % n, metadata={"n": n}, partition_key=str(n)),
    ]
    await queue.publish_many("items", batch)


async def read(ctx):
    queue = await ctx.require(Queue)
    listing = every_item(lambda cursor: queue.list_messages("items", limit=1000, cursor=cursor))
    entries = [entry async for entry in listing]
    numbers = {int(entry.partition_key) for entry in entries}
    found = {(int(entry.partition_key), entry.state): entry for entry in entries}
    for n in numbers:
        assert found[n, "ready"].payload == {"n": n, "text": "grün"}
        assert (found[n, "blocked"].payload, found[n, "blocked"].metadata) == (
            b"\0%d" % n,
            {"n": n},
        )
        assert found[n, "ready"].subscriber == "reader"
    return numbers
