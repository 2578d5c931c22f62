"""onhand in FastAPI, Starlette or any other ASGI application. It needs the `asgi` extra."""

from onhand.integrations.asgi._middleware import ContextMiddleware
from onhand.integrations.asgi._requests import lifespan, request_context, require_caller
from onhand.integrations.asgi._sse import SendEvent, ServerSentEvent, SseResponse, stream_events

__all__ = [
    "ContextMiddleware",
    "SendEvent",
    "ServerSentEvent",
    "SseResponse",
    "lifespan",
    "request_context",
    "require_caller",
    "stream_events",
]
