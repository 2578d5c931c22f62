import json
import socket
from base64 import b64decode
from contextlib import asynccontextmanager

import anyio
import httpx
import pytest
import uvicorn
from starlette.applications import Starlette
from starlette.routing import Route

from onhand import Auth, ContextBuilder, Org, User
from onhand.capabilities import Authenticator, Streams
from onhand.integrations.asgi import ContextMiddleware, download_stream, follow_stream

pytestmark = pytest.mark.anyio

OWNER = Auth(user=User("owner"), org=Org("acme"))


class ByHeader(Authenticator):
    async def authenticate(self, headers):
        user, _, org = headers.get("x-caller", "").partition("@")
        return Auth(user=User(user), org=Org(org)) if user else None


def is_owner(ctx, info):
    return info.metadata.get("user") == ctx.auth.user.id


async def events(request):
    return await follow_stream(request, request.path_params["id"])


async def download(request):
    return await download_stream(request, request.path_params["id"])


async def private(request):
    return await follow_stream(request, request.path_params["id"], allow=is_owner)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
async def runtime(sqlite_settings):
    async with ContextBuilder(sqlite_settings).value(Authenticator, ByHeader()).build() as runtime:
        yield runtime


@pytest.fixture
async def streams(runtime):
    async with runtime.context(auth=OWNER) as ctx:
        return await ctx.require(Streams)


@pytest.fixture
async def client(runtime):
    """A client of a real server, which shuts down only once every response has ended."""
    routes = [Route(f"/{view.__name__}/{{id}}", view) for view in (events, download, private)]
    app = ContextMiddleware(Starlette(routes=routes), runtime=runtime)
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off", ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        options = {"headers": {"x-caller": "owner@acme"}, "timeout": 60, "trust_env": False}
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(server.serve, [listener])
            async with httpx.AsyncClient(base_url=url, verify=False, **options) as client:
                yield client
            server.should_exit = True


@asynccontextmanager
async def listening(client, path, **headers):
    """A function that gives the next event's name, id and data."""
    async with client.stream("GET", path, headers=headers) as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        lines = response.aiter_lines()

        async def next_event():
            fields = {}
            while line := await anext(lines):
                name, _, fields[name] = line.partition(": ")
            return fields.get("event", "message"), fields["id"], json.loads(fields["data"])

        yield next_event
        await lines.aclose()


async def test_client_that_reconnects_misses_and_repeats_no_event(client, runtime, streams):
    async with runtime.context(auth=OWNER) as ctx:
        path = f"/events/{(await streams.record(ctx, 'step')).id}"
        async with listening(client, path) as next_event:
            await ctx.emit("step", 1)
            _, last_id, first = await next_event()
        await ctx.emit("step", 2)
        await ctx.emit("step", 3)
    async with listening(client, f"{path}?offset=0", **{"Last-Event-ID": last_id}) as next_event:
        rest = [(await next_event())[2] for _ in range(2)]
        name, last_id, _ = await next_event()
    assert [event["data"] for event in (first, *rest)] == [1, 2, 3]
    assert name == "stream.closed"
    assert (await client.get(path, headers={"Last-Event-ID": last_id})).status_code == 204


async def test_text_and_bytes_arrive_exactly(client, streams):
    for kind, chunk in [("text", "a\r\n\nid: 9\r"), ("bytes", b"\xff\xfe\xfb")]:
        id = (await streams.create("ns", kind=kind)).id
        await streams.append(id, chunk)
        async with listening(client, f"/events/{id}") as next_event:
            _, _, data = await next_event()
        assert (data if kind == "text" else b64decode(data, validate=True)) == chunk


async def test_follower_is_told_why_a_stream_was_aborted(client, streams):
    id = (await streams.create("ns")).id
    await streams.abort(id, "out of paper")
    async with listening(client, f"/events/{id}") as next_event:
        name, _, data = await next_event()
    assert name == "stream.aborted"
    assert "out of paper" in data["reason"]
    assert (await client.get(f"/download/{id}")).status_code == 409


async def test_stream_of_another_looks_like_none(client, streams):
    id = (await streams.create("ns", metadata={"user": "owner"})).id
    await streams.close(id)

    async def status(view, caller, id=id):
        return (await client.get(f"/{view}/{id}", headers={"x-caller": caller})).status_code

    for view in ("events", "download"):
        assert [await status(view, c) for c in ("peer@acme", "owner@rival", "")] == [200, 404, 404]
        assert await status(view, "owner@acme", "%00") == 404
    assert [await status("private", c) for c in ("owner@acme", "peer@acme")] == [200, 404]


async def test_position_that_is_not_in_the_stream_is_refused(client, streams):
    id = (await streams.create("ns")).id
    await streams.append(id, "value")
    for position in ("x", "-1", "3", "99", "9" * 5000):
        response = await client.get(f"/events/{id}", headers={"Last-Event-ID": position})
        assert response.status_code == 400


async def test_download_is_inert_and_can_be_resumed(client, streams):
    id = (await streams.create("ns", content_type="text/html", compress=True)).id
    async with streams.writer(id) as writer:
        await writer.write_many(["<b>", "hi</b>"])
    whole = await client.get(f"/download/{id}")
    assert (whole.text, whole.headers["content-type"]) == ("<b>hi</b>", "text/html; charset=utf-8")
    assert whole.headers["content-security-policy"] == "sandbox"
    rest = await client.get(f"/download/{id}", headers={"Range": "bytes=4-"})
    assert (rest.status_code, rest.text) == (206, "i</b>")
    assert rest.headers["content-range"] == "bytes 4-8/9"
    assert (await client.get(f"/download/{id}", headers={"Range": "bytes=9-"})).status_code == 416


async def test_download_breaks_off_when_the_stream_is_aborted(client, streams):
    id = (await streams.create("ns")).id
    async with client.stream("GET", f"/download/{id}") as response:
        await streams.abort(id)
        with pytest.raises(httpx.RemoteProtocolError):
            await response.aread()


async def test_request_ends_when_the_client_leaves_a_quiet_download(client, runtime, streams):
    id, ended = (await streams.create("ns")).id, anyio.Event()
    runtime.on("session.completed", lambda _: ended.set())
    async with client.stream("GET", f"/download/{id}") as response:
        assert response.status_code == 200
    with anyio.fail_after(60):
        await ended.wait()


@pytest.mark.parametrize("view", ["download", "events"])
async def test_head_of_an_open_stream_leaves_its_connection_free(client, streams, view):
    stream = await streams.create("ns", kind="text")
    for _ in range(2):
        response = await client.head(f"/{view}/{stream.id}")
        assert (response.status_code, response.content) == (200, b"")
    await streams.append(stream.id, "four")
    await streams.close(stream.id)
    assert (await client.head(f"/download/{stream.id}")).headers["content-length"] == "4"
