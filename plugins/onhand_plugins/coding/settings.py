"""The `[coding]` section."""

from typing import Annotated

from pydantic import Field

from onhand import Settings


class CodingSettings(Settings, section="coding"):
    """`check_command` runs after each change. A job may be given one of `ports` on loopback."""

    check_command: str | None = None
    check_timeout: float = Field(default=60, gt=0)
    ports: tuple[Annotated[int, Field(ge=1, le=65535)], ...] = ()
