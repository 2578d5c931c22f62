"""Locks can't be listed, so kv remembers which were taken, and with which fencing token."""

from onhand.capabilities import KeyValue, Locks

CENTURY = 99 * 365 * 24 * 3600


async def write(ctx, n):
    locks, kv = await ctx.require(Locks), await ctx.require(KeyValue)
    token = await locks.acquire_lease(f"grün {n}", "holder", CENTURY, 0)
    await kv.set("lock tokens", str(n), token)


async def read(ctx):
    locks, kv = await ctx.require(Locks), await ctx.require(KeyValue)
    numbers = {int(key) async for key in kv.keys("lock tokens")}
    for n in numbers:
        held = await locks.get(f"grün {n}")
        assert held.token == await kv.get("lock tokens", str(n))
        assert held.expires_at.year > 2100
    return numbers
