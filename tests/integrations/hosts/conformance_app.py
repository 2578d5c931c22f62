"""The tools that the MCP conformance suite calls by name."""

import warnings
from typing import Annotated

import anyio
import mcp_types as types
from mcp.shared.exceptions import MCPDeprecationWarning, MCPError
from pydantic import Field

from onhand import Image, Inject, ToolCall, ToolError, Toolset, tool
from onhand.integrations.mcp import McpRequest

Request = Inject[McpRequest]

warnings.simplefilter("ignore", MCPDeprecationWarning)  # the suite asks for sampling and roots

PICTURE = Image(b"\x89PNG\r\n\x1a\n")
RESOURCE = types.EmbeddedResource(
    resource=types.TextResourceContents(uri="test://note", mime_type="text/plain", text="A note.")
)
SAMPLING = types.CreateMessageRequestParams(
    messages=[types.SamplingMessage(role="user", content=types.TextContent(text="Hello"))],
    max_tokens=100,
)


def form(**fields):
    return {"type": "object", "properties": fields}


def question(field):
    schema = form(**{field: {"type": "string"}})
    params = types.ElicitRequestFormParams(message=f"Your {field}?", requested_schema=schema)
    return types.ElicitRequest(params=params)


def once_answered(request, **questions):
    answers = request.params.input_responses or {}
    if questions.keys() <= answers.keys():
        return "Thank you. state-ok"
    return types.InputRequiredResult(input_requests=questions, request_state="asked")


async def elicit(request, schema):
    context = request.context
    return (await context.session.elicit_form("Tell me", schema, context.request_id)).action


def simple_text() -> str:
    return "This is a simple text response for testing."


def image_content():
    return PICTURE


def audio_content():
    return types.AudioContent(data="UklGRg==", mime_type="audio/wav")


def embedded_resource():
    return RESOURCE


def multiple_content_types():
    return ["Three kinds:", PICTURE, RESOURCE]


def error_handling():
    raise ToolError("This tool intentionally returns an error for testing")


async def tool_with_progress(call: ToolCall) -> str:
    for done in (0, 50, 100):
        await call.progress(done, 100)
        await anyio.sleep(0.05)
    return "Done."


def custom_headers(
    region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})],
) -> str:
    return region


def elicitation(message: str) -> str:
    return f"The user approved: {message}"


async def sampling(prompt: str, request: Request) -> str:
    context = request.context
    reply = await context.session.create_message(
        SAMPLING.messages, max_tokens=100, related_request_id=context.request_id
    )
    return f"LLM response: {reply.content.text}"


async def elicitation_sep1034_defaults(request: Request) -> str:
    schema = form(
        name={"type": "string", "default": "John Doe"},
        age={"type": "integer", "default": 30},
        score={"type": "number", "default": 95.5},
        status={"type": "string", "enum": ["active", "inactive", "pending"], "default": "active"},
        verified={"type": "boolean", "default": True},
    )
    return await elicit(request, schema)


async def elicitation_sep1330_enums(request: Request) -> str:
    plain = {"type": "string", "enum": ["option1", "option2", "option3"]}
    titled = [{"const": f"value{n}", "title": f"Choice {n}"} for n in (1, 2, 3)]
    schema = form(
        untitledSingle=plain,
        titledSingle={"type": "string", "oneOf": titled},
        legacyEnum={"type": "string", "enum": ["opt1", "opt2"], "enumNames": ["One", "Two"]},
        untitledMulti={"type": "array", "items": plain},
        titledMulti={"type": "array", "items": {"anyOf": titled}},
    )
    return await elicit(request, schema)


def missing_capability():
    required = {"requiredCapabilities": {"sampling": {}}}
    raise MCPError(types.MISSING_REQUIRED_CLIENT_CAPABILITY, "It needs sampling", required)


def input_required_result_elicitation(request: Request):
    return once_answered(request, user_name=question("name"))


def input_required_result_sampling(request: Request):
    return once_answered(request, capital_question=types.CreateMessageRequest(params=SAMPLING))


def input_required_result_list_roots(request: Request):
    return once_answered(request, client_roots=types.ListRootsRequest())


def input_required_result_multiple_inputs(request: Request):
    return once_answered(
        request,
        user_name=question("name"),
        greeting=types.CreateMessageRequest(params=SAMPLING),
        client_roots=types.ListRootsRequest(),
    )


def input_required_result_multi_round(request: Request):
    step = {None: "step1", "step1": "step2"}.get(request.params.request_state)
    if step is None:
        return "Thank you."
    return types.InputRequiredResult(input_requests={step: question(step)}, request_state=step)


def approved() -> str:
    return "state-ok"


def named(function, name=None, **options):
    name = f"test_{name or function.__name__}"
    return tool(function, name=name, description="For the conformance suite.", **options)


# No signature gives this schema. The scenario asks only that the server list it unchanged.
hand_written_schema = tool(simple_text, name="json_schema_2020_12_tool", description="A schema.")
hand_written_schema.parameters = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "$defs": {"address": {"$anchor": "addressDef", **form(city={"type": "string"})}},
    **form(address={"$ref": "#/$defs/address"}, phone={"type": "string"}, email={"type": "string"}),
    "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
    "if": {"required": ["address"]},
    "then": {"required": ["phone"]},
    "else": {"required": ["email"]},
    "additionalProperties": False,
}

tools = Toolset(
    [
        *map(
            named,
            [
                simple_text,
                image_content,
                audio_content,
                embedded_resource,
                multiple_content_types,
                error_handling,
                tool_with_progress,
                custom_headers,
                sampling,
                elicitation_sep1034_defaults,
                elicitation_sep1330_enums,
                missing_capability,
                input_required_result_elicitation,
                input_required_result_sampling,
                input_required_result_list_roots,
                input_required_result_multiple_inputs,
                input_required_result_multi_round,
            ],
        ),
        named(input_required_result_sampling, "input_required_result_capabilities"),
        named(simple_text, "logging_tool"),
        hand_written_schema,
        # onhand's own approval does the asking in these.
        named(elicitation, approval=True),
        named(approved, "streaming_elicitation", approval=True),
        named(approved, "input_required_result_request_state", approval=True),
        named(approved, "input_required_result_tampered_state", approval=True),
    ]
)
