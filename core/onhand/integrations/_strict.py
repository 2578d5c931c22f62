"""Prepares a schema for OpenAI's strict mode, in which the model must send every property."""

from typing import Any

_NULL = {"type": "null"}
_NOTES = ("description", "default")


def with_null_for_omitted(schema: dict[str, Any]) -> dict[str, Any]:
    """A copy whose optional properties also accept `null`, which a tool reads as "left out"."""
    copy = dict(schema)
    for key in ("properties", "$defs"):
        if key in copy:
            copy[key] = {name: with_null_for_omitted(part) for name, part in copy[key].items()}
    for key in ("anyOf", "oneOf", "allOf", "prefixItems"):
        if key in copy:
            copy[key] = [with_null_for_omitted(part) for part in copy[key]]
    if isinstance(copy.get("items"), dict):
        copy["items"] = with_null_for_omitted(copy["items"])
    for name in copy.get("properties", {}).keys() - copy.get("required", ()):
        copy["properties"][name] = _or_null(copy["properties"][name])
    return copy


def _or_null(schema: dict[str, Any]) -> dict[str, Any]:
    notes = {key: value for key, value in schema.items() if key in _NOTES}
    rest = {key: value for key, value in schema.items() if key not in _NOTES}
    options = rest["anyOf"] if rest.keys() == {"anyOf"} else [rest]
    return schema if _NULL in options else {"anyOf": [*options, dict(_NULL)], **notes}
