from onhand.capabilities import VectorItem, Vectors
from onhand.toolkit import every_item

CENTURY = 99 * 365 * 24 * 3600


async def write(ctx, n):
    vectors = await ctx.require(Vectors)
    items = [
        VectorItem(f"document {n}", f"grün {n}", {"n": n}, [1, n, 0], CENTURY),
        VectorItem(f"bare {n}", metadata={"n": n}, embedding=[0, 0, 1]),
    ]
    await vectors.upsert("items", items, model="by formula")


async def read(ctx):
    vectors = await ctx.require(Vectors)
    listing = every_item(lambda cursor: vectors.list_entries("items", cursor=cursor))
    entries = {entry.key: entry async for entry in listing}
    numbers = {entry.metadata["n"] for entry in entries.values()}
    for n in numbers:
        assert entries[f"document {n}"].embedding == [1, n, 0]
        assert entries[f"document {n}"].expires_at.year > 2100
        hits = await vectors.search("items", [1, n, 0], where={"n": n}, model="by formula")
        assert [(hit.key, hit.document) for hit in hits] == [
            (f"document {n}", f"grün {n}"),
            (f"bare {n}", None),
        ]
    return numbers
