import logging
import time

import jwt
import pytest

from onhand import ContextBuilder, Misconfigured, Org, User
from onhand.capabilities import Authenticator, InvalidCredentials

pytestmark = pytest.mark.anyio

SECRET = "a secret for tests; " * 4
AUTH = {"jwt_secret": SECRET, "issuer": "https://login.test", "audience": "bot"}
PAST, FUTURE = 1_000_000_000, 4_000_000_000


@pytest.fixture
def anyio_backend():
    return "asyncio"


def token(key=SECRET, algorithm="HS256", **changes):
    claims = {"sub": "u1", "iss": "https://login.test", "aud": "bot", "exp": FUTURE, **changes}
    return jwt.encode({k: v for k, v in claims.items() if v is not ...}, key, algorithm)


async def authenticate(headers, **settings):
    """Without a database, which JWTs don't need."""
    async with ContextBuilder({"auth": {**AUTH, **settings}}, only=["auth"]).build() as runtime:
        return await (await runtime.require(Authenticator)).authenticate(headers)


async def caller(text, **settings):
    return await authenticate({"Authorization": f"Bearer {text}"}, **settings)


async def test_claims_become_the_caller():
    user = {"email": "u1@example.com", "name": "Zoë", "picture": "https://example.com/u1.png"}
    org = {"org_id": "o1", "org_slug": "acme", "org_name": "Acme", "org_role": "admin"}
    text = token(**user, **org, org_member_id="m1", permissions=["orders:*"], plan="pro")
    auth = await caller(text)
    assert auth.user == User("u1", "u1@example.com", "Zoë", "https://example.com/u1.png")
    assert auth.org == Org("o1", "acme", "Acme", "admin", "m1")
    assert (auth.method, auth.permissions, auth.api_key) == ("bearer", ("orders:*",), None)
    assert auth.claims == {"iss": "https://login.test", "aud": "bot", "exp": FUTURE, "plan": "pro"}
    assert auth.token.get_secret_value() == text
    assert text not in f"{auth!r} {auth} {auth.token}"


async def test_claims_may_be_renamed_nested_or_namespaced():
    names = {"user": "uid", "org": "o.id", "role": "https://a.test/role", "permissions": "scope"}
    claims = {"uid": 7, "o": {"id": 42}, "https://a.test/role": "admin", "scope": "openid a:read"}
    auth = await caller(token(**claims), claims=names)
    assert (auth.user.id, auth.org, auth.permissions) == ("7", Org("42", role="admin"), ("a:read",))
    assert auth.claims["scope"] == "openid a:read"


async def test_permissions_may_be_actions_by_resource():
    auth = await caller(token(permissions={"orders": ["read", "refund"]}))
    assert auth.permissions == ("orders:read", "orders:refund")


@pytest.mark.parametrize("org_id", [..., None, ""])
async def test_role_without_an_org_grants_nothing(org_id):
    auth = await caller(token(org_id=org_id, org_role="admin"))
    assert (auth.org, auth.tenant, auth.claims["org_role"]) == (None, "user:u1", "admin")


REFUSED = {
    "expired": (token(exp=PAST), "has expired"),
    "not yet valid": (token(nbf=FUTURE), "not valid yet"),
    "never expiring": (token(exp=...), "no claim 'exp'"),
    "wrong audience": (token(aud="other"), "another audience"),
    "no audience": (token(aud=...), "no claim 'aud'"),
    "wrong issuer": (token(iss="https://login"), "another issuer"),
    "wrong key": (token(SECRET.upper()), "wrong signature"),
    "unsigned": (token(None, "none"), "algorithm"),
    "signature cut off": (token().rpartition(".")[0] + ".", "wrong signature"),
    "unlisted algorithm": (token(algorithm="HS512"), "algorithm"),
    "two parts": (token().rpartition(".")[0], "malformed"),
    "not base64": ("a.b.c", "malformed"),
    "not an object": (jwt.api_jws.encode(b"[1]", SECRET), "malformed"),
    "deeply nested": (jwt.utils.base64url_encode(b"[" * 9000).decode() + ".e30.", "malformed"),
    "not ASCII": (token() + "é", "malformed"),
    "too long": (token(padding="x" * 20_000), "longer than 16,384"),
    "not a JWT": ("ohk_0123", "only JWTs"),
    "no user": (token(sub=...), "no claim 'sub'"),
    "user too long": (token(sub="x" * 257), "user's id is longer"),
    "org is a list": (token(org_id=["a", "b"]), "'org_id' is not a string"),
    "org holds NUL": (token(org_id="a\0"), "NUL"),
    "odd permissions": (token(permissions=[1]), "not a list of permissions"),
}


@pytest.mark.parametrize("case", REFUSED)
async def test_bad_token_is_refused_with_its_cause_and_never_shown(case, caplog):
    text, cause = REFUSED[case]
    with caplog.at_level(logging.DEBUG), pytest.raises(InvalidCredentials, match=cause) as refusal:
        await caller(text)
    assert text not in f"{refusal.value!r} {refusal.value.__cause__!r} {caplog.text}"


async def test_token_for_an_audience_is_refused_where_none_is_set():
    with pytest.raises(InvalidCredentials, match="another audience"):
        await caller(token(), audience=[])
    assert await caller(token(aud=...), audience=[])
    assert await caller(token(aud=["x", "web"]), audience=["bot", "web"])


async def test_clocks_may_drift():
    assert await caller(token(iat=time.time() + 600))
    assert await caller(token(exp=time.time() - 5), leeway=600)


async def test_request_without_credentials_is_anonymous():
    assert await authenticate({"Accept": "*/*", "Cookie": f"session={token()}"}) is None


async def test_headers_are_read_as_clients_really_send_them():
    text = token()
    for headers in (
        {"AUTHORIZATION": f"bearer  {text} "},
        [("x-api-key", text), ("authorization", f"Bearer {text}")],
        {"Cookie": f'odd={{"a": 1}}; session="{text}"; flag'},
        {"Cookie": "session=stale", "Authorization": f"Bearer {text}"},
    ):
        assert (await authenticate(headers, session_cookie="session")).user.id == "u1"


@pytest.mark.parametrize(
    ("headers", "cause"),
    [
        ({"Authorization": "Basic dTE6cHc="}, "Bearer <token>"),
        ({"Authorization": token()}, "Bearer <token>"),
        ({"Authorization": ""}, "Bearer <token>"),
        ({"Authorization": "Bearer"}, "malformed"),
        ({"X-API-Key": " "}, "malformed"),
        ({"Authorization": f"Bearer {token()}", "X-API-Key": "other"}, "several"),
        ([("Authorization", f"Bearer {token(sub=user)}") for user in "ab"], "several"),
    ],
    ids=["basic", "no scheme", "empty", "no token", "blank key", "two kinds", "repeated"],
)
async def test_odd_credentials_are_an_error_and_not_anonymous(headers, cause):
    with pytest.raises(InvalidCredentials, match=cause):
        await authenticate(headers)


async def test_undecoded_headers_are_a_programming_error():
    with pytest.raises(TypeError, match="Latin-1"):
        await authenticate([(b"authorization", b"Bearer x")])


JWKS = {"jwks_url": "http://127.0.0.1/keys", "issuer": "i"}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"jwt_secret": "short"}, "at least 32 bytes"),
        ({"jwt_secret": SECRET, "algorithms": ["none"]}, "not none"),
        ({"jwt_secret": SECRET, "algorithms": ["HS256", "RS256"]}, "not RS256"),
        ({"jwt_secret": f"-----BEGIN PUBLIC KEY-----{SECRET}"}, "comes from jwks_url"),
        ({**JWKS, "jwt_secret": SECRET}, "not both"),
        ({**JWKS, "algorithms": "HS256"}, "not HS256"),
        ({**JWKS, "issuer": None}, "needs an issuer"),
        ({**JWKS, "jwks_url": "keys.json"}, "https or http URL"),
        ({"audience": "bot"}, "need a jwt_secret or a jwks_url"),
    ],
)
async def test_unsafe_or_incomplete_settings_fail_the_build(settings, cause):
    with pytest.raises(Misconfigured, match=cause) as failure:
        async with ContextBuilder({"auth": settings}, only=["auth"]).build():
            pass
    assert SECRET not in str(failure.value)


async def test_missing_extra_fails_the_build(monkeypatch):
    monkeypatch.setattr("onhand_plugins.auth.find_spec", lambda name: None)
    with pytest.raises(Misconfigured, match=r"\.\[auth\]"):
        await caller(token())


async def test_settings_come_from_the_environment(monkeypatch):
    monkeypatch.setenv("ONHAND_AUTH__JWT_SECRET", SECRET)
    monkeypatch.setenv("ONHAND_AUTH__AUDIENCE", "1234")
    monkeypatch.setenv("ONHAND_AUTH__ALGORITHMS", '["HS512"]')
    monkeypatch.setenv("ONHAND_AUTH__CLAIMS__ORG", "tid")
    headers = {"Authorization": f"Bearer {token(algorithm='HS512', aud='1234', tid='t')}"}
    async with ContextBuilder(only=["auth"]).build() as runtime:
        assert (await (await runtime.require(Authenticator)).authenticate(headers)).org == Org("t")
