"""The application's own database, and a transaction on it for each tool call that asks for one."""

import sqlite3
from collections.abc import AsyncIterator
from contextlib import closing
from pathlib import Path
from typing import Any

from anyio import to_thread

from onhand import Settings, provides

SAMPLE_DATA = """
CREATE TABLE IF NOT EXISTS orders (
    org TEXT, id INTEGER, item TEXT, paid INTEGER, refunded INTEGER, card TEXT,
    PRIMARY KEY (org, id));
INSERT OR IGNORE INTO orders VALUES
    ('acme', 1, 'anvil', 400, 0, 'valid'),
    ('acme', 2, 'rope', 30, 0, 'expired'),
    ('globex', 1, 'lamp', 80, 0, 'valid');
"""


class ShopSettings(Settings, section="shop"):
    path: Path = Path("shop.sqlite3")


class Transaction:
    """Runs statements off the event loop."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    async def rows(self, sql: str, *parameters: object) -> list[Any]:
        return await to_thread.run_sync(
            lambda: self._connection.execute(sql, parameters).fetchall()
        )


@provides(Transaction, scope="call")
async def transaction(settings: ShopSettings) -> AsyncIterator[Transaction]:
    # A tool's failure is raised at the yield. That skips the commit, and closing rolls back.
    with closing(sqlite3.connect(settings.path, timeout=30, check_same_thread=False)) as connection:
        yield Transaction(connection)
        await to_thread.run_sync(connection.commit)


def add_sample_orders(settings: ShopSettings) -> None:
    with closing(sqlite3.connect(settings.path)) as connection:
        connection.executescript(SAMPLE_DATA)
