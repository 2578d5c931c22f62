"""`AgentInfo`: what a running agent is told about itself."""

import hashlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any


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


def agent_id(project: str, name: str) -> str:
    return _digest("agent", project, name)


def agent_version(functions: Sequence[Callable[..., Any]], schemas: Sequence[object]) -> str:
    return _digest("v", *map(_code, functions), *map(repr, schemas))


def _code(function: Callable[..., Any]) -> str:
    try:
        return inspect.getsource(function)
    except (OSError, TypeError):  # typed at a prompt, or shipped without its source
        code = getattr(function, "__code__", None)
        constants = [c for c in code.co_consts if not inspect.iscode(c)] if code else []
        return repr(code and (code.co_code, code.co_names, constants))


def _digest(prefix: str, *parts: str) -> str:
    return f"{prefix}_{hashlib.sha256(repr(parts).encode()).hexdigest()[:24]}"
