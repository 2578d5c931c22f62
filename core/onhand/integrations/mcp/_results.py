"""Tools and their results in MCP's shapes."""

import logging
from base64 import b64encode
from typing import Any

import mcp_types as types
from jsonschema import Draft202012Validator
from pydantic_core import from_json

from onhand import Image, Tool, ToolResult

logger = logging.getLogger("onhand.mcp")

_BLOCKS = (
    types.TextContent,
    types.ImageContent,
    types.AudioContent,
    types.ResourceLink,
    types.EmbeddedResource,
)


def describe(tool: Tool) -> types.Tool:
    return types.Tool(
        name=tool.name,
        description=tool.description,
        input_schema=tool.parameters,
        output_schema=_output_schema(tool),
        annotations=types.ToolAnnotations(read_only_hint=tool.read_only),
    )


def failure(message: str) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=message)], is_error=True)


def success(tool: Tool, result: ToolResult) -> types.CallToolResult:
    if isinstance(result.output, types.CallToolResult):
        return result.output
    schema = _output_schema(tool)
    if schema is None:
        return types.CallToolResult(content=_content(result))
    structured = _value(result) if schema is tool.output_schema else {"result": _value(result)}
    if not Draft202012Validator(schema).is_valid(structured):
        # A client would throw the whole result away, and the model would not learn that it ran.
        logger.warning("The result of %s doesn't fit its return annotation", tool.name)
        return failure(f"{tool.name} ran, but its result doesn't fit its schema: {result.text}")
    return types.CallToolResult(content=_content(result), structured_content=structured)


def _output_schema(tool: Tool) -> dict[str, Any] | None:
    """Clients take only objects, so any other value is wrapped as `{"result": value}`."""
    schema = tool.output_schema
    if schema is None or schema.get("type") == "null":
        return None
    if schema.get("type") == "object":
        return schema
    inner = {key: value for key, value in schema.items() if key != "$defs"}
    wrapped = {"type": "object", "properties": {"result": inner}, "required": ["result"]}
    return wrapped | ({"$defs": schema["$defs"]} if "$defs" in schema else {})


def _value(result: ToolResult) -> Any:
    """The output as JSON's types. What middleware has taken out of the text stays out of it."""
    if isinstance(result.output, str):
        return result.text
    rendered = ToolResult.success(result.output).text
    try:
        return from_json((rendered if rendered in result.text else result.text) or "null")
    except ValueError:
        return result.text


def _content(result: ToolResult) -> list[types.ContentBlock]:
    parts = result.output if isinstance(result.output, list | tuple) else [result.output]
    if not any(isinstance(part, _BLOCKS) for part in parts):
        parts = [result.text, *result.images] if result.text else result.images or [""]
    return [_block(part) for part in parts]


def _block(part: object) -> types.ContentBlock:
    if isinstance(part, _BLOCKS):
        return part
    if isinstance(part, Image):
        return types.ImageContent(data=b64encode(part.data).decode(), mime_type=part.media_type)
    return types.TextContent(text=ToolResult.success(part).text)
