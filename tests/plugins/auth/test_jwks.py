import time
from contextlib import asynccontextmanager
from functools import cache
from types import SimpleNamespace

import anyio
import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from onhand import ContextBuilder, ServiceError
from onhand.capabilities import Authenticator, InvalidCredentials

pytestmark = pytest.mark.anyio

TTL, GRACE, COOLDOWN = 3000, 30_000, 300


@cache
def private_key(name, algorithm):
    if algorithm == "EdDSA":
        return ed25519.Ed25519PrivateKey.generate()
    if algorithm == "ES256":
        return ec.generate_private_key(ec.SECP256R1())
    return rsa.generate_private_key(65537, 2048)


def public(name, algorithm="ES256", **more):
    key = private_key(name, algorithm).public_key()
    return {**jwt.get_algorithm_by_name(algorithm).to_jwk(key, as_dict=True), "kid": name, **more}


def token(name, algorithm="ES256", key=None, **headers):
    claims = {"sub": "u1", "iss": "login", "exp": time.time() + 3600}
    headers = {k: v for k, v in {"kid": name, **headers}.items() if v is not None}
    return jwt.encode(claims, key or private_key(name, algorithm), algorithm, headers)


@pytest.fixture
def clock(monkeypatch):
    """Add to `ahead` to let time pass for the cache."""
    clock = SimpleNamespace(ahead=0, monotonic=lambda: time.monotonic() + clock.ahead)
    monkeypatch.setattr("onhand_plugins.auth.jwks.time", clock)
    return clock


@asynccontextmanager
async def verifier(jwks, **changes):
    settings = {"jwks_url": jwks.url, "issuer": "login", "algorithms": ["ES256"]}
    settings |= {"jwks_ttl": TTL, "jwks_grace": GRACE, "jwks_cooldown": COOLDOWN}
    settings |= {"jwks_timeout": 60, **changes}
    async with ContextBuilder({"auth": settings}, only=["auth"]).build() as runtime:
        authenticator = await runtime.require(Authenticator)
        yield lambda text: authenticator.authenticate({"Authorization": f"Bearer {text}"})


async def test_each_kind_of_key_works_and_unusable_ones_are_skipped(jwks):
    algorithms = ["RS256", "PS256", "ES256", "EdDSA"]
    jwks.publish("junk", {"kty": "future"}, {"kty": "RSA"}, *(public(a, a) for a in algorithms))
    async with verifier(jwks, algorithms=algorithms) as verify:
        for algorithm in algorithms:
            assert (await verify(token(algorithm, algorithm))).user.id == "u1"


async def test_many_requests_share_one_fetch(jwks):
    jwks.publish(public("a"))
    async with verifier(jwks, jwks_cooldown=0) as verify:
        jwks.willing.clear()
        async with anyio.create_task_group() as tasks:
            for _ in range(30):
                tasks.start_soon(verify, token("a"))
            await anyio.wait_all_tasks_blocked()
            jwks.willing.set()
        await verify(token("a"))
    assert jwks.requests == 1


async def test_rotated_key_is_fetched_and_the_withdrawn_one_refused(jwks, clock):
    jwks.publish(public("old"))
    async with verifier(jwks) as verify:
        await verify(token("old"))
        jwks.publish(public("new"))
        clock.ahead += COOLDOWN
        await verify(token("new"))
        with pytest.raises(InvalidCredentials, match="unknown key"):
            await verify(token("old"))


async def test_withdrawn_key_is_noticed_when_the_cache_ages(jwks, clock):
    jwks.publish(public("a"))
    async with verifier(jwks) as verify:
        await verify(token("a"))
        jwks.publish()
        await verify(token("a"))
        clock.ahead += TTL
        with pytest.raises(InvalidCredentials, match="unknown key"):
            await verify(token("a"))


async def test_unknown_keys_cause_one_fetch_for_each_cooldown(jwks, clock):
    jwks.publish(public("a"))
    async with verifier(jwks) as verify:
        for n in range(20):
            clock.ahead = COOLDOWN * (n // 10)
            with pytest.raises(InvalidCredentials, match="unknown key"):
                await verify(token("a", kid=str(n)))
    assert jwks.requests == 2


async def test_wrong_key_or_algorithm_is_refused(jwks):
    jwks.publish(public("a"), public("sealing", use="enc"), public("r", "RS256", alg="RS256"))
    async with verifier(jwks, algorithms=["ES256", "RS256", "PS256"]) as verify:
        for text, cause in [
            (token("other", kid="a"), "wrong signature"),
            (token("sealing"), "unknown key"),
            (token("r", "PS256", private_key("r", "RS256")), "unknown key"),
            (token("a", "HS256", "x" * 32), "algorithm"),
            (jwt.encode({"sub": "u1"}, None, "none"), "algorithm"),
        ]:
            with pytest.raises(InvalidCredentials, match=cause):
                await verify(text)


async def test_token_that_names_no_key_gets_the_only_one(jwks):
    jwks.publish(public("a"))
    async with verifier(jwks) as verify:
        assert await verify(token("a", kid=None))


async def test_everyone_is_refused_while_the_server_is_down_and_no_key_is_cached(jwks):
    jwks.stop()
    async with verifier(jwks) as verify:
        for name in "ab":
            with pytest.raises(ServiceError, match=r"can't be checked.*auth\.jwks_url"):
                await verify(token(name))


@pytest.mark.parametrize(
    ("status", "body"), [(500, b""), (200, b"<html>"), (200, b"[]"), (200, b"{}"), (200, b"\xff")]
)
async def test_bad_answer_refuses_everyone_until_a_good_one(jwks, clock, status, body):
    jwks.status, jwks.body = status, body
    async with verifier(jwks) as verify:
        for _ in range(3):
            with pytest.raises(ServiceError):
                await verify(token("a"))
        assert jwks.requests == 1
        jwks.publish(public("a"))
        clock.ahead += COOLDOWN
        assert await verify(token("a"))


async def test_silent_server_times_out(jwks):
    jwks.willing.clear()
    async with verifier(jwks, jwks_timeout=0.05) as verify:
        with pytest.raises(ServiceError, match=r"(?i)time"):
            await verify(token("a"))


async def test_cached_key_outlasts_an_outage_but_only_by_the_grace(jwks, clock):
    jwks.publish(public("a"))
    async with verifier(jwks) as verify:
        await verify(token("a"))
        jwks.stop()
        clock.ahead += TTL
        assert await verify(token("a"))
        clock.ahead += GRACE
        with pytest.raises(ServiceError):
            await verify(token("a"))


async def test_slow_renewal_holds_up_only_one_request(jwks, clock):
    jwks.publish(public("a"))
    async with verifier(jwks) as verify, anyio.create_task_group() as tasks:
        await verify(token("a"))
        jwks.willing.clear()
        clock.ahead += TTL
        tasks.start_soon(verify, token("a"))
        await anyio.wait_all_tasks_blocked()
        with anyio.fail_after(30):
            assert await verify(token("a"))
        jwks.willing.set()
    assert jwks.requests == 2
