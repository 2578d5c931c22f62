import itertools
import json
from contextlib import ExitStack
from typing import Annotated

import anyio
import httpx
import pytest
from pydantic import SecretStr

from onhand import ContextBuilder, LimitExceeded, ServiceError, Toolset, tool
from onhand.capabilities import OAuth, OAuthToken, Secrets, Tenants, TokenRejected
from tests.plugins.oauth.common import ANN, BOB, Token, age, call, connect, link_in, look, oauth_of
from tests.support.actors import actor, start_together, wait_for_start
from tests.support.cli import onhand
from tests.support.stores import rows_of

pytestmark = pytest.mark.anyio
on_asyncio = pytest.mark.parametrize("anyio_backend", ["asyncio"])


async def test_a_link_comes_before_any_approval_and_connects_one_user(onhand_runtime, server):
    asked = []

    @tool(approval=True, approver=lambda call: asked.append(call) or True)
    async def push(token: Token) -> str:
        return token.get_secret_value()

    link = link_in(await call(onhand_runtime, push))
    assert (link, asked) == (link_in(await call(onhand_runtime)), [])
    assert (await connect(onhand_runtime, link)).scopes == ("read",)
    assert ((await call(onhand_runtime, push)).text, len(asked)) == ("***", 1)
    assert (await call(onhand_runtime)).text[::-1] == server.grants[0].access_token
    assert link_in(await call(onhand_runtime, auth=BOB)) != link
    secrets = (await onhand_runtime.require(Secrets)).for_tenant(ANN.tenant)
    assert not await secrets.for_user("ann").list_secrets()


async def test_a_tool_is_hidden_without_a_caller_or_its_provider(onhand_runtime):
    @tool
    async def other(token: Annotated[SecretStr, OAuthToken("lab")]) -> None: ...

    tools = Toolset([look, other])
    async with onhand_runtime.context(auth=ANN) as ctx, ctx.child(auth=None) as anonymous:
        assert tools.available(ctx) == [look]
        assert "provider 'lab', which is not set up" in tools.explain(ctx)["other"]
        assert "authenticated caller" in tools.explain(anonymous)["look"]


async def test_more_scopes_are_asked_for_with_the_old_ones(onhand_runtime, server):
    @tool
    async def write(token: Annotated[SecretStr, OAuthToken("hub", scopes=["write"])]) -> None: ...

    await connect(onhand_runtime)
    server.withheld = {"write"}
    await connect(onhand_runtime, link_in(await call(onhand_runtime, write)))
    link, server.withheld = link_in(await call(onhand_runtime, write)), set()
    assert (await call(onhand_runtime)).ok
    assert (await connect(onhand_runtime, link)).scopes == ("read", "write")
    assert (await call(onhand_runtime, write)).ok


async def test_a_token_is_refreshed_shortly_before_it_expires(onhand_runtime, server):
    await connect(onhand_runtime)
    for seconds, refreshes in (3000, 0), (550, 1), (0, 1), (4000, 2):
        await age(onhand_runtime, seconds)
        assert (await call(onhand_runtime)).text[::-1] == server.grants[0].access_token
        assert server.refreshes == refreshes


async def test_a_cancelled_call_keeps_the_rotated_token(onhand_runtime, server):
    await connect(onhand_runtime)
    await age(onhand_runtime, 4000)
    server.delay = 0.3
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(call, onhand_runtime)
        while not server.refreshes:  # noqa: ASYNC110 - The server is on another thread.
            await anyio.sleep(0.01)
        tasks.cancel_scope.cancel()
    assert ((await call(onhand_runtime)).ok, server.refreshes) == (True, 1)


async def test_a_refresh_does_not_bring_back_an_erased_users_grant(onhand_runtime, server):
    await connect(onhand_runtime)
    await age(onhand_runtime, 4000)
    oauth, tenants = await oauth_of(onhand_runtime), await onhand_runtime.require(Tenants)
    refresh = oauth.clients["hub"].refresh

    async def refresh_during_erasure(token):
        await tenants.erase(ANN.tenant, "ann")
        return await refresh(token)

    oauth.clients["hub"].refresh = refresh_during_erasure
    assert (await call(onhand_runtime)).error.kind == "needs_connection"
    assert await oauth.list_accounts("ann") == []


async def test_an_erasure_just_before_a_refresh_is_stored_stands(onhand_runtime, monkeypatch):
    await connect(onhand_runtime)
    await age(onhand_runtime, 4000)
    tenants = await onhand_runtime.require(Tenants)
    backend = (await onhand_runtime.require(Secrets)).backend

    def after_an_erasure(write):
        async def erase_and_write(owner, name, *rest):
            if name == "hub/grant":
                await tenants.erase(ANN.tenant, "ann")
            return await write(owner, name, *rest)

        return erase_and_write

    for method in "put", "replace":
        monkeypatch.setattr(backend, method, after_an_erasure(getattr(backend, method)))
    assert (await call(onhand_runtime)).error.kind == "needs_connection"
    assert await (await oauth_of(onhand_runtime)).list_accounts("ann") == []


async def test_a_revoked_grant_needs_connection_again(onhand_runtime, server):
    await connect(onhand_runtime)
    server.grants[0].is_revoked = True
    await age(onhand_runtime, 4000)
    await connect(onhand_runtime, link_in(await call(onhand_runtime)))
    assert (await call(onhand_runtime)).ok


async def test_a_token_that_an_api_rejects_is_renewed_or_given_up(onhand_runtime, server):
    @tool
    async def fetch(token: Token) -> str:
        headers = {"Authorization": f"Bearer {token.get_secret_value()}"}
        async with httpx.AsyncClient(verify=False) as client:
            if (await client.get(f"{server.url}/api", headers=headers)).status_code == 401:
                raise TokenRejected("hub", token)
        return "fetched"

    await connect(onhand_runtime)
    server.grants[0].access_token = "another"
    assert "renewed, so call again" in (await call(onhand_runtime, fetch)).text
    assert (await call(onhand_runtime, fetch)).text == "fetched"
    server.grants[0].is_revoked = True
    assert link_in(await call(onhand_runtime, fetch)) == link_in(await call(onhand_runtime))


async def test_a_grant_that_ends_during_the_approval_needs_connection(onhand_runtime):
    async def disconnect(call, oauth: OAuth):
        return await oauth.disconnect("ann", "hub")

    @tool(approval=True, approver=disconnect)
    async def push(token: Token) -> None: ...

    await connect(onhand_runtime)
    assert "?link=" in link_in(await call(onhand_runtime, push))


@on_asyncio
@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        ((503, b"down"), "answered with HTTP 503"),
        ((401, {"error": "invalid_client"}), "answered invalid_client"),
        ((400, {"error": "vermilion-1", "error_description": "vermilion-2"}), "answered an error"),
        ((200, b"<html>vermilion"), "not OAuth's"),
        ((200, {"refresh_token": "vermilion"}), "not OAuth's"),
        ((200, {"access_token": "vermilion", "authed_user": "x"}), "not OAuth's"),
        ((200, {"access_token": "vermilion".ljust(16_385, "x")}), "not OAuth's"),
    ],
)
async def test_a_providers_fault_keeps_the_grant(onhand_runtime, server, caplog, answer, reason):
    await connect(onhand_runtime)
    server.answer = answer
    await age(onhand_runtime, 3550)
    assert (await call(onhand_runtime)).ok
    await age(onhand_runtime, 100)
    assert (await call(onhand_runtime)).text == "look failed with ServiceError."
    assert (reason in caplog.text, "vermilion" in caplog.text) == (True, False)
    server.answer = None
    assert (await call(onhand_runtime)).ok


async def test_disconnecting_revokes_the_grant_or_keeps_it(onhand_runtime, server):
    oauth = await oauth_of(onhand_runtime)
    await connect(onhand_runtime)
    server.answer = 503, b""
    with pytest.raises(ServiceError, match="HTTP 503"):
        await oauth.disconnect("ann", "hub")
    server.answer = None
    assert [await oauth.disconnect("ann", "hub") for _ in "12"] == [True, False]
    assert (server.grants[0].is_revoked, await oauth.list_accounts("ann")) == (True, [])
    assert await rows_of(onhand_runtime, "onhand_secrets") == []


@on_asyncio
async def test_an_operator_lists_and_disconnects(onhand_runtime, onhand_settings, server):
    def run(*arguments):
        whose = "--tenant", ANN.tenant, "--user", "ann"
        return onhand("oauth", *arguments, *whose, settings=onhand_settings)

    await connect(onhand_runtime)
    assert json.loads(run("list", "--json").stdout)[0]["scopes"] == ["read"]
    assert (run("disconnect", "hub").returncode, server.grants[0].is_revoked) == (0, True)
    assert "has not connected" in run("disconnect", "hub").stderr


@on_asyncio
async def test_a_grant_is_not_sent_to_another_client(onhand_runtime, onhand_settings):
    await connect(onhand_runtime)
    oauth = onhand_settings["oauth"]
    moved = oauth | {"providers": {"hub": oauth["providers"]["hub"] | {"client_id": "other"}}}
    async with ContextBuilder(onhand_settings | {"oauth": moved}).build() as runtime:
        assert link_in(await call(runtime))


@on_asyncio
async def test_erasing_covers_secrets_grants_and_links(engine_settings, oauth_settings):
    async with ContextBuilder(engine_settings | oauth_settings).build() as runtime:
        secrets = (await runtime.require(Secrets)).for_tenant(ANN.tenant)
        await secrets.set("key", "value")
        for user_id in "ann", "bob":
            await secrets.for_user(user_id).set("key", "value")
            await connect(runtime, user_id=user_id)
            await (await oauth_of(runtime)).create_link(user_id, "hub")
        tenants = await runtime.require(Tenants)
        await tenants.erase(ANN.tenant, "ann")
        left = sorted(row[1] for row in await rows_of(runtime, "onhand_secrets"))
        assert (left, (await call(runtime, auth=BOB)).ok) == (["", "bob", "bob", "bob"], True)
        await tenants.erase(ANN.tenant)
        assert await rows_of(runtime, "onhand_secrets") == []


async def call_five_times(runtime):
    async def once():
        print((await call(runtime)).text[::-1])

    await runtime.require(OAuth)
    wait_for_start()
    async with anyio.create_task_group() as tasks:
        for _ in range(5):
            tasks.start_soon(once)


@on_asyncio
@pytest.mark.load
async def test_twenty_calls_from_four_processes_cause_one_refresh(
    backend_settings, oauth_settings, server
):
    settings = backend_settings | oauth_settings
    async with ContextBuilder(settings).build() as runtime:
        await connect(runtime)
        await age(runtime, 4000)
    server.delay = 0.5
    with ExitStack() as stack:
        actors = [stack.enter_context(actor(call_five_times, settings)) for _ in range(4)]
        await start_together(actors)
        tokens = [line for each in actors for line in (await each.output()).splitlines()]
    assert (tokens, server.refreshes) == ([server.grants[0].access_token] * 20, 1)


def test_endless_scopes_are_refused():
    with pytest.raises(LimitExceeded, match="more scopes"):
        OAuthToken("hub", itertools.repeat("read"))
