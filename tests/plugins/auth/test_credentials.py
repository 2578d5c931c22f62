from datetime import timedelta

import anyio
import pytest

from onhand import ApiKey, Auth, ContextBuilder, InvalidInput, LimitExceeded, NotFound, Org, User
from onhand.capabilities import Authenticator, Credentials, Database, InvalidCredentials
from onhand.toolkit import every_item

pytestmark = pytest.mark.anyio

USER = User("u1", "u1@example.com", "Zoë", "https://example.com/u1.png")
ACME = Org("acme", role="admin", member_id="m1")
BRIEF = 0.01


@pytest.fixture
def anyio_backend(engine_settings):
    """Each engine once, and each event loop once."""
    return "asyncio" if "database" in engine_settings else "trio"


@pytest.fixture
def onhand_settings(engine_settings):
    return {**engine_settings, "auth": {"session_cookie": "session"}}


@pytest.fixture
async def credentials(onhand_runtime):
    return await onhand_runtime.require(Credentials)


async def present(runtime, issued, header="X-API-Key", form="{}"):
    headers = {header: form.format(issued.token.get_secret_value())}
    return await (await runtime.require(Authenticator)).authenticate(headers)


async def test_api_key_stands_for_its_owner(onhand_runtime, credentials):
    key = await credentials.create_api_key(USER, ACME, name="ci", permissions=["orders:read"])
    auth = await present(onhand_runtime, key)
    assert auth == Auth(USER, ACME, "api-key", ["orders:read"], api_key=ApiKey(key.id, "ci"))
    assert auth == await present(onhand_runtime, key, "Authorization", "Bearer {}")
    assert (auth.token, key.expires_at) == (key.token, None)


async def test_session_comes_in_a_cookie_and_can_end_itself(onhand_runtime, credentials):
    session = await credentials.create_session(USER, ACME, ttl=timedelta(hours=1))
    auth = await present(onhand_runtime, session, "Cookie", "theme=dark; session={}")
    assert (auth.method, auth.user, auth.api_key) == ("session", USER, None)
    async with onhand_runtime.context(auth=auth) as ctx:
        await (await ctx.require(Credentials)).revoke(auth.claims["sid"])
    with pytest.raises(InvalidCredentials, match="session was revoked"):
        await present(onhand_runtime, session, "Cookie", "session={}")


async def test_token_is_neither_stored_nor_shown(onhand_runtime, credentials):
    key = await credentials.create_api_key(USER)
    database = await onhand_runtime.require(Database)
    [row] = await database.read(lambda db: db.all("SELECT * FROM onhand_auth_credentials"))
    shown = [key, await credentials.get(key.id), await present(onhand_runtime, key), *row]
    secret = key.token.get_secret_value().removeprefix("ohk_")
    assert len(secret) == 64
    assert secret not in repr(shown)
    assert bytes.fromhex(secret) not in row


async def test_revoked_key_is_refused_at_once_by_every_runtime(credentials, onhand_settings):
    key = await credentials.create_api_key(USER)
    async with ContextBuilder(onhand_settings).build() as other:
        assert await present(other, key)
        await credentials.revoke(key.id)
        with pytest.raises(InvalidCredentials, match="API key was revoked"):
            await present(other, key)
    revoked_at = (await credentials.get(key.id)).revoked_at
    await credentials.revoke(key.id)
    assert (await credentials.get(key.id)).revoked_at == revoked_at >= key.created_at


async def test_expired_unknown_and_foreign_tokens_are_refused(onhand_runtime, credentials):
    key = await credentials.create_api_key(USER, ttl=BRIEF)
    await anyio.sleep(BRIEF * 3)
    for form, cause in ("{}", "has expired"), ("{}0", "not a known"), ("a.b.{}", "no JWTs"):
        with pytest.raises(InvalidCredentials, match=cause):
            await present(onhand_runtime, key, form=form)


async def test_tenant_manages_only_the_keys_that_act_for_it(credentials):
    key = await credentials.create_api_key(USER, ACME)
    acme, globex = credentials.for_tenant("org:acme"), credentials.for_tenant("org:globex")
    assert [found.id for found in await acme.list_credentials()] == [key.id]
    assert (await globex.get(key.id), await globex.revoke_user(USER.id)) == (None, 0)
    assert not await globex.list_credentials()
    with pytest.raises(NotFound):
        await globex.revoke(key.id)
    for org in ACME, None:
        with pytest.raises(InvalidInput, match="org:globex can't issue"):
            await globex.create_api_key(USER, org)
    assert (await acme.get(key.id)).revoked_at is None


@pytest.mark.parametrize("caller", [{}, {"tenant": "eu/globex"}, {"auth": Auth(User("acme"))}])
async def test_context_reaches_an_orgs_keys_only_by_crossing_over(
    onhand_runtime, credentials, caller
):
    key = await credentials.create_api_key(USER, ACME)
    async with onhand_runtime.context(**caller) as ctx, ctx.child() as child:
        for view in await ctx.require(Credentials), await child.require(Credentials):
            with pytest.raises(InvalidInput, match=r"can't issue .* org:acme.*\.shared"):
                await view.create_session(USER, ACME)
            assert not await view.list_credentials()
            assert (await view.get(key.id), await view.revoke_user(USER.id)) == (None, 0)
        session = await view.shared.create_session(USER, ACME)
        assert (await view.verify(session.token.get_secret_value())).tenant == "org:acme"


async def test_child_has_the_view_of_its_own_tenant(onhand_runtime, credentials):
    async with onhand_runtime.context() as ctx:
        await ctx.require(Credentials)
        async with ctx.child(tenant="org:acme") as acme, acme.child(tenant=None) as nobody:
            key = await (await acme.require(Credentials)).create_api_key(USER, ACME)
            with pytest.raises(InvalidInput, match="without a tenant can't issue"):
                await (await nobody.require(Credentials)).create_api_key(USER, ACME)
    assert await credentials.for_tenant("org:acme").get(key.id)
    assert await credentials.get(key.id) is None


async def test_users_credentials_are_listed_and_revoked_together(credentials):
    issued = [await credentials.create_session(USER) for _ in range(3)]
    issued += [await credentials.create_api_key(user) for user in (USER, User("u2"))]
    listing = every_item(lambda cursor: credentials.list_credentials(limit=2, cursor=cursor))
    assert [found.id async for found in listing] == [credential.id for credential in issued]
    [key] = await credentials.list_credentials(kind="api-key", user_id="u1")
    assert key.id == issued[3].id
    assert await credentials.revoke_user("u1", kind="session") == 3
    assert await credentials.revoke_user("u1") == 1
    valid = [
        found.user.id for found in await credentials.list_credentials() if not found.revoked_at
    ]
    assert valid == ["u2"]


async def test_sweep_removes_ended_sessions_and_keeps_keys_on_record(credentials):
    kept = [
        await credentials.create_api_key(USER, ttl=BRIEF),
        await credentials.create_session(USER),
    ]
    await credentials.create_session(USER, ttl=BRIEF)
    await credentials.revoke((await credentials.create_session(USER)).id)
    await anyio.sleep(BRIEF * 3)
    await credentials.sweep()
    assert [found.id for found in await credentials.list_credentials()] == [c.id for c in kept]


async def test_bad_arguments_issue_nothing(credentials):
    for arguments in {"permissions": "a:b"}, {"permissions": ["read"]}, {"ttl": 0}, {"name": ""}:
        with pytest.raises(InvalidInput):
            await credentials.create_api_key(USER, **arguments)
    with pytest.raises(LimitExceeded):
        await credentials.create_api_key(USER, permissions=["orders:read"] * 10_000)
    for arguments in {"cursor": "nonsense"}, {"kind": "key"}:
        with pytest.raises(InvalidInput):
            await credentials.list_credentials(**arguments)
    with pytest.raises(InvalidInput):
        await credentials.revoke_user(None)
    assert not await credentials.list_credentials()
