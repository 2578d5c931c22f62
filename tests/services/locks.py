from onhand.capabilities import Database, Locks

CENTURY = 99 * 365 * 24 * 3600


async def write(ctx, n):
    assert await (await ctx.require(Locks)).acquire_lease(f"item {n}", "holder", CENTURY, 0)


async def read(ctx):
    locks, database = await ctx.require(Locks), await ctx.require(Database)
    # Locks have no listing, so every tenant's names are tried through this context's view.
    sql = "SELECT DISTINCT name FROM onhand_locks WHERE name LIKE 'item %'"
    found = [await locks.get(name) for (name,) in await database.read(lambda db: db.all(sql))]
    assert all(info.expires_at.year > 2100 for info in found if info)
    return {int(info.name.split()[1]) for info in found if info}
