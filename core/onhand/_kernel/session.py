"""One request, and the agent that is at work on it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from onhand.toolkit import new_id


class Session:
    """One request, shared by a context and its children."""

    def __init__(self) -> None:
        self.id = new_id("sess")
        self.state: dict[str, Any] = {}
        self.metadata: dict[str, Any] = {}
        self._sequence = 0

    def __repr__(self) -> str:
        return f"<Session {self.id}>"


@dataclass(frozen=True)
class AgentInfo:
    """Describes an agent. `id` follows from the project and the name; `version` from the code."""

    name: str
    description: str
    id: str
    version: str
    file: str | None
    input_schema: Mapping[str, Any] | None
    output_schema: Mapping[str, Any] | None
