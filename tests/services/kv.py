from onhand.capabilities import KeyValue

CENTURY = 99 * 365 * 24 * 3600


async def write(ctx, n):
    kv = await ctx.require(KeyValue)
    await kv.configure_namespace("items", default_ttl=CENTURY)
    await kv.set_many("items", {f"json {n}": {"n": n, "text": "grün"}, f"bytes {n}": b"\0%d" % n})


async def read(ctx):
    kv = await ctx.require(KeyValue)
    numbers = {int(key.split()[1]) async for key in kv.keys("items")}
    for n in numbers:
        entry = await kv.get_entry("items", f"json {n}")
        assert entry.value == {"n": n, "text": "grün"}
        assert entry.expires_at.year > 2100
        assert await kv.get("items", f"bytes {n}") == b"\0%d" % n
    return numbers
