"""A framework's own `Context` subclass, which declares the services and fields that it has."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from dataclasses import field
from typing import Any

import anyio

from onhand import Context, ContextBuilder, Inject, ToolError, Toolset, provides, tool
from onhand.capabilities import Desktop, KeyValue


@provides(sqlite3.Connection, scope="context")
def shop_database() -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.execute("CREATE TABLE products AS SELECT 'tea' AS name, 4.5 AS price")
        connection.execute("PRAGMA query_only = ON")
        yield connection


class DatabaseContext(Context[None]):
    shop: Inject[sqlite3.Connection]
    kv: KeyValue
    desktop: Desktop | None
    max_rows: int
    queries: list[str] = field(default_factory=list[str])


@tool
async def query(sql: str, ctx: DatabaseContext) -> list[Any]:
    """Run a SELECT on the shop's database."""
    try:
        rows = ctx.shop.execute(sql).fetchmany(ctx.max_rows)
    except sqlite3.Error as error:
        raise ToolError(str(error)) from None
    ctx.queries.append(sql)
    await ctx.kv.increment("usage", "queries")
    return rows


async def main() -> None:
    tools = Toolset([query])
    async with (
        ContextBuilder({"project": "examples"}).provide(shop_database).build() as runtime,
        runtime.context(DatabaseContext, fields={"max_rows": 10}) as ctx,
    ):
        for sql in "SELECT * FROM products", "DELETE FROM products":
            print((await tools.call(ctx, "query", {"sql": sql})).text)
        print("Ran:", ctx.queries)


if __name__ == "__main__":
    anyio.run(main)
