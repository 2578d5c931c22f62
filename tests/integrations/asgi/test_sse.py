import anyio
import pytest
from starlette.requests import HTTPConnection

from onhand import InvalidInput, ToolError, tool
from onhand.integrations.asgi import (
    ContextMiddleware,
    ServerSentEvent,
    SseResponse,
    request_context,
    stream_events,
)
from tests.support.uvicorn_server import events_of

pytestmark = pytest.mark.anyio


class Client:
    """The server's side of one ASGI request. It takes messages only while `reading` is set."""

    def __init__(self):
        self.body, self.ended = b"", False
        self.reading, self.left = anyio.Event(), anyio.Event()
        self.reading.set()
        self.leaves_on = b"never sent"

    async def request(self, app, method="GET"):
        scope = {"type": "http", "method": method, "path": "/", "headers": []}
        with anyio.fail_after(60):
            await app(scope, self.receive, self.send)

    async def receive(self):
        await self.left.wait()
        return {"type": "http.disconnect"}

    async def send(self, message):
        await self.reading.wait()
        self.body += message.get("body", b"")
        self.ended = "body" in message and not message.get("more_body")
        if self.leaves_on in self.body:
            self.left.set()
            await anyio.wait_all_tasks_blocked()

    @property
    def events(self):
        return [(e["type"], e["data"]) for e in events_of(self.body.decode().split("\n"))]


def behind_middleware(runtime, respond):
    async def app(scope, receive, send):
        await respond(await request_context(HTTPConnection(scope)))(scope, receive, send)

    return ContextMiddleware(app, runtime=runtime, authenticate=False)


def test_text_cannot_end_an_event_or_add_a_field():
    event = ServerSentEvent(" a\r\n\nevent: b\rc\u2028", "name", "7")
    lines = ["event: name", "id: 7", "data:  a", "data: ", "data: event: b", "data: c\u2028"]
    assert event.encode().decode() == "\n".join(lines) + "\n\n"
    for fields in {"event": "a\nb"}, {"id": "a\r"}:
        with pytest.raises(InvalidInput, match="line ending"):
            ServerSentEvent("", **fields)


async def test_matching_events_of_context_and_children_precede_the_result(onhand_context):
    async def work():
        await onhand_context.emit("step.one", {"text": "a\n\nb"})
        await onhand_context.emit("other.thing")
        async with onhand_context.child() as child:
            await child.emit("step.two")
        return {"answer": 42}

    client = Client()
    await client.request(stream_events(onhand_context, work, "step.*"))
    steps = [("step.one", {"text": "a\n\nb"}), ("step.two", {})]
    assert (client.events, client.ended) == ([*steps, ("response.completed", {"answer": 42})], True)


@pytest.mark.parametrize(
    ("error", "told"),
    [
        (KeyError("a secret"), {"error": "KeyError"}),
        (ToolError("No such order."), {"error": "ToolError", "message": "No such order."}),
    ],
)
async def test_failure_ends_the_stream_and_is_then_raised(onhand_context, error, told):
    async def work():
        raise error

    client = Client()
    with pytest.raises(type(error)):
        await client.request(stream_events(onhand_context, work))
    assert (client.events, client.ended) == ([("response.error", told)], True)


async def test_tools_result_shows_only_what_a_model_may_read(onhand_context):
    @tool
    async def leak() -> None:
        """Fail."""
        raise KeyError("a secret")

    client = Client()
    response = stream_events(onhand_context, lambda: leak.execute({}, context=onhand_context))
    await client.request(response)
    name, result = client.events[-1]
    assert (name, result["ok"], result["error"]) == ("response.completed", False, "failed")
    assert b"a secret" not in client.body


async def test_slow_client_never_holds_the_work_up_and_learns_what_it_missed(onhand_context):
    client = Client()

    async def work():
        client.reading = anyio.Event()
        for n in range(1500):
            await onhand_context.emit("count", n)
            await anyio.lowlevel.checkpoint()
        client.reading.set()

    await client.request(stream_events(onhand_context, work))
    [missed] = [data["count"] for name, data in client.events if name == "events.missed"]
    counts = [data for name, data in client.events if name == "count"]
    assert (len(counts) + missed, counts[-1000:]) == (1500, list(range(500, 1500)))


async def test_head_request_runs_no_work(onhand_context, onhand_events):
    client = Client()
    await client.request(stream_events(onhand_context, lambda: onhand_context.emit("ran")), "HEAD")
    assert (client.body, client.ended, onhand_events.matching("ran")) == (b"", True, [])


async def test_quiet_stream_is_kept_alive_until_the_client_leaves():
    client = Client()
    client.leaves_on = b": keep-alive\n\n" * 2
    await client.request(SseResponse(lambda send: anyio.sleep_forever(), keepalive=0.01))
    assert (client.body.startswith(client.leaves_on), client.ended) == (True, False)


async def test_server_that_raises_for_a_lost_client_ends_the_stream_quietly():
    attempts = []

    class Gone(Client):
        async def send(self, message):
            if "body" in message:
                attempts.append(message)
                raise BrokenPipeError

    async def produce(send):
        while True:
            await send(ServerSentEvent("more"))

    await Gone().request(SseResponse(produce))
    assert len(attempts) == 1


async def test_hanging_up_on_the_last_event_is_not_leaving_early(onhand_runtime, onhand_events):
    client = Client()
    client.leaves_on = b"response.completed"
    app = behind_middleware(
        onhand_runtime, lambda ctx: stream_events(ctx, anyio.lowlevel.checkpoint)
    )
    await client.request(app)
    assert onhand_events.data("session.completed") == [{"ok": True}]


@pytest.mark.parametrize(("promised", "ok"), [(b"4", True), (b"5", False)])
async def test_client_may_leave_once_it_has_the_promised_bytes(
    onhand_runtime, onhand_events, promised, ok
):
    async def response(scope, receive, send):
        headers = [(b"content-length", promised)]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": b"done", "more_body": True})
        await send({"type": "http.response.body", "body": b""})

    client = Client()
    client.leaves_on = b"done"
    await client.request(behind_middleware(onhand_runtime, lambda ctx: response))
    assert onhand_events.data("session.completed") == [{"ok": ok}]
