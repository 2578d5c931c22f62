import re
from contextlib import asynccontextmanager
from typing import Annotated

import anyio
import httpx
import pytest
from fastapi import Depends, FastAPI, HTTPException, Request, WebSocket
from starlette.testclient import TestClient
from starlette.websockets import WebSocketDisconnect

from onhand import Auth, Context, InvalidInput, Org, ServiceError, UsageError, User
from onhand.capabilities import Authenticator, InvalidCredentials, Thread
from onhand.integrations.asgi import ContextMiddleware, lifespan, request_context, require_caller

pytestmark = pytest.mark.anyio

Ctx = Annotated[Context, Depends(request_context)]
ISSUED = re.compile(r"thrd_[0-9a-f]{32}")
CALLERS = {
    "admin": Auth(User("u1"), Org("acme", role="admin"), permissions=["orders:*"]),
    "member": Auth(User("u2"), Org("acme", role="member"), permissions=["orders:read"]),
    "reader": Auth(User("u3"), Org("acme", role="admin")),
}


class ByName(Authenticator):
    async def authenticate(self, headers):
        name = headers.get("x-caller")
        if name == "outage":
            raise ServiceError("the server at 10.internal is down")
        if name is not None and name not in CALLERS:
            raise InvalidCredentials("the caller is unknown")
        return CALLERS.get(name)


@pytest.fixture
def anyio_backend():
    """On trio, httpx's transport warns of a request body that it left unread."""
    return "asyncio"


@pytest.fixture
def onhand_builder(onhand_builder):
    return onhand_builder.value(Authenticator, ByName())


def make_app(builder=None, **options):
    app = FastAPI(lifespan=builder and lifespan(builder))
    app.add_middleware(ContextMiddleware, **options)

    @app.get("/who")
    def who(ctx: Ctx):
        return {"user": ctx.auth and ctx.auth.user.id, "tenant": ctx.tenant, "deps": ctx.deps}

    @app.get("/count")
    async def count(ctx: Ctx):
        return await (await ctx.require(Thread)).state.increment("count")

    @app.get("/admin")
    async def admin(auth: Annotated[Auth, Depends(require_caller("orders:read", roles=["admin"]))]):
        return auth.user.id

    @app.get("/open/{rest}")
    async def unguarded(rest: str):
        return rest

    @app.post("/size")
    async def size(request: Request):
        return len(await request.body())

    @app.get("/fail")
    async def fail():
        raise ZeroDivisionError

    @app.websocket("/socket")
    async def socket(websocket: WebSocket, ctx: Ctx):
        await websocket.accept()
        async for text in websocket.iter_text():
            await websocket.send_json([text, ctx.auth.user.id, ctx.thread_id])

    return app


@pytest.fixture
def serve(onhand_runtime):
    @asynccontextmanager
    async def serve(base_url="http://app.test", root_path="", **options):
        app = make_app(runtime=onhand_runtime, **options)
        transport = httpx.ASGITransport(app, root_path=root_path)
        async with httpx.AsyncClient(transport=transport, base_url=base_url) as client:
            yield client

    return serve


def as_caller(name):
    return {"headers": {"X-Caller": name} if name else {}}


async def test_each_request_has_its_own_context_as_its_caller(serve, onhand_events):
    async with serve() as client:
        known = (await client.get("/who", **as_caller("admin"))).json()
        anonymous = (await client.get("/who")).json()
    assert known == {"user": "u1", "tenant": "org:acme", "deps": None}
    assert anonymous == {"user": None, "tenant": None, "deps": None}
    assert onhand_events.types == ["session.started", "session.completed"] * 2
    assert len({event.session_id for event in onhand_events.events}) == 2


async def test_bad_credentials_get_401_even_where_none_are_needed(serve, onhand_events):
    async with serve() as client:
        response = await client.get("/who", **as_caller("stranger"))
    assert (response.status_code, response.json()) == (401, {"detail": "the caller is unknown"})
    assert response.headers["www-authenticate"] == 'Bearer error="invalid_token"'
    assert onhand_events.types == []


async def test_credentials_that_cannot_be_checked_get_503(serve, caplog):
    async with serve() as client:
        response = await client.get("/who", **as_caller("outage"))
    assert response.status_code == 503
    assert ("10.internal" in response.text, "10.internal" in caplog.text) == (False, True)


@pytest.mark.parametrize("root", ["", "/api"])
async def test_required_auth_spares_only_the_excluded_paths(serve, root):
    async with serve(require_auth=True, exclude=["/open", "/wh"], root_path=root) as client:
        refused, spared = await client.get(f"{root}/who"), await client.get(f"{root}/open/door")
        assert (await client.get(f"{root}/open/%2e%2e/who")).status_code == 401
    assert (refused.status_code, refused.headers["www-authenticate"]) == (401, "Bearer")
    assert spared.json() == "door"
    assert "set-cookie" not in spared.headers


async def test_dependency_checks_permissions_and_roles(serve):
    async with serve() as client:
        names = (None, "member", "reader", "admin")
        responses = [await client.get("/admin", **as_caller(name)) for name in names]
    assert [response.status_code for response in responses] == [401, 403, 403, 200]
    assert "role admin" in responses[1].text
    assert "permission orders:read" in responses[2].text


async def test_issued_thread_id_comes_back_by_cookie_or_header(serve):
    async with serve("https://app.test") as browser, serve() as program:
        first, second = await browser.get("/count"), await browser.get("/count")
        thread_id = first.headers["x-thread-id"]
        other = await program.get("/count")
        third = await program.get("/count", headers={"X-Thread-Id": thread_id})
    assert [response.json() for response in (first, second, third, other)] == [1, 2, 3, 1]
    assert ISSUED.fullmatch(thread_id)
    assert second.headers["x-thread-id"] == thread_id != other.headers["x-thread-id"]
    assert first.headers["set-cookie"].endswith("; HttpOnly; SameSite=Lax; Secure")
    assert "Secure" not in other.headers["set-cookie"]
    assert "set-cookie" not in {*second.headers, *third.headers}


async def test_bad_thread_header_is_refused_and_a_bad_cookie_replaced(serve):
    async with serve() as client:
        for bad in b"x" * 257, b"a b", "é".encode():
            response = await client.get("/count", headers={"X-Thread-Id": bad})
            assert (response.status_code, "256 visible ASCII" in response.text) == (400, True)
        response = await client.get("/count", headers={"Cookie": 'onhand_thread="a\\015b"'})
    assert ISSUED.fullmatch(response.cookies["onhand_thread"])


async def test_thread_header_can_be_renamed_and_the_cookie_left_out(serve):
    async with serve(thread_header="Chat", thread_cookie=None) as client:
        issued = await client.get("/count")
        again = await client.get("/count", headers={"Chat": issued.headers["chat"]})
    assert (again.json(), "set-cookie" in issued.headers) == (2, False)


async def test_options_shape_the_context_or_refuse_the_request(serve):
    async def options(request, auth):
        if "shop" not in request.query_params:
            raise HTTPException(404, "which shop?")
        return {"tenant": request.query_params["shop"], "deps": auth.user.id, "thread_id": None}

    async with serve(options=options, require_auth=True) as client:
        response = await client.get("/who?shop=s1", **as_caller("admin"))
        assert (await client.get("/who", **as_caller("admin"))).status_code == 404
        assert (await client.get("/who?shop=s1")).status_code == 401
    assert response.json() == {"user": "u1", "tenant": "s1", "deps": "u1"}
    assert "x-thread-id" not in response.headers


async def test_application_may_authenticate_by_itself(serve):
    def options(request, _):
        return {"auth": CALLERS.get(request.query_params.get("as"))}

    async with serve(authenticate=False, require_auth=True, options=options) as client:
        assert (await client.get("/who?as=member", **as_caller("stranger"))).json()["user"] == "u2"
        assert (await client.get("/who")).status_code == 401


async def test_streamed_body_arrives_whole(serve):
    async def chunks():
        for _ in range(100):
            yield bytes(1000)
            await anyio.lowlevel.checkpoint()

    async with serve() as client:
        assert (await client.post("/size", content=chunks())).json() == 100_000


async def test_handlers_error_is_raised_as_it_is_and_fails_the_context(serve, onhand_events):
    async with serve() as client:
        with pytest.raises(ZeroDivisionError):
            await client.get("/fail")
    assert onhand_events.data("session.completed") == [{"ok": False}]


def test_websocket_has_one_context_in_the_lifespans_runtime(onhand_builder):
    with TestClient(make_app(onhand_builder, require_auth=True)) as client:
        with client.websocket_connect("/socket", **as_caller("admin")) as socket:
            thread_id = dict(socket.extra_headers)[b"x-thread-id"].decode()
            for text in "ab":
                socket.send_text(text)
                assert socket.receive_json() == [text, "u1", thread_id]
        with pytest.raises(WebSocketDisconnect) as refusal, client.websocket_connect("/socket"):
            pass
    assert refusal.value.code == 1008


def test_mistakes_in_setting_up_name_their_fix(onhand_builder):
    with TestClient(make_app()) as client, pytest.raises(UsageError, match="lifespan=lifespan"):
        client.get("/who")
    app = make_app(onhand_builder, exclude=["/who"])
    with TestClient(app) as client, pytest.raises(UsageError, match="don't exclude"):
        client.get("/who")
    for exclude in "/health", ["/"]:
        with pytest.raises(InvalidInput, match="list of paths"):
            ContextMiddleware(app, exclude=exclude)
    with pytest.raises(InvalidInput, match="resource:action"):
        require_caller("admin")
