"""Pieces of SQL that every stored service needs."""

from collections.abc import Sized


def placeholders(values: Sized) -> str:
    """A `?` for each value. For none it is `NULL`, since PostgreSQL refuses an empty `IN ()`."""
    return ", ".join("?" * len(values)) or "NULL"
