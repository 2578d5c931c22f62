import sys
import tempfile
import traceback
from contextlib import contextmanager
from pathlib import Path

import anyio
import pytest
import trustme

from onhand import ContextBuilder, Misconfigured, ServiceError
from onhand.capabilities import KeyValue, Locks, Streams
from tests.support.cli import onhand
from tests.support.postgres import free_port
from tests.support.redis import PASSWORD, running_redis
from tests.support.waiting import until

pytestmark = pytest.mark.anyio


async def refusal(settings, kind):
    """All that a user would see of the error, after checking that nothing fell back to SQLite."""
    with pytest.raises(kind) as caught:
        async with ContextBuilder(settings).build() as runtime:
            await runtime.get(KeyValue)
    assert not Path(settings["data_dir"]).exists()
    return "".join(traceback.format_exception(caught.value))


async def test_one_setting_moves_three_services(redis_settings):
    async with ContextBuilder(redis_settings).build() as runtime:
        chosen = {status.key: status.provider for status in runtime.report().capabilities}
        for capability in (KeyValue, Locks, Streams):
            assert chosen[capability] == "redis"
            await (await runtime.require(capability)).check_health()
        assert PASSWORD not in str(runtime.report())
    assert not Path(redis_settings["data_dir"]).exists()


async def test_projects_on_one_server_stay_apart(redis_settings):
    neighbour = {**redis_settings, "project": redis_settings["project"] + "2"}
    for settings in (redis_settings, neighbour):
        async with ContextBuilder(settings).build() as runtime:
            kv, streams = await runtime.require(KeyValue), await runtime.require(Streams)
            assert await kv.increment("ns", "k") == 1
            assert await (await runtime.require(Locks)).acquire_lease("job", "me", 600, 600)
            assert [await streams.create("ns")] == (await streams.list_streams()).items


async def test_missing_driver_fails_the_build(on, monkeypatch):
    monkeypatch.setitem(sys.modules, "redis", None)
    text = await refusal(on(f"redis://127.0.0.1:{free_port()}"), Misconfigured)
    assert 'the redis package is missing. Fix: pip install ".[redis]"' in text


async def test_unreachable_server_is_named_without_the_password(on, redis_server):
    port = free_port()
    text = await refusal(on(redis_server.url_for(port=port)), ServiceError)
    assert f"redis://127.0.0.1:{port}/0 can't be reached" in text
    assert "refused" in text
    assert PASSWORD not in text


@pytest.mark.parametrize("password", ["", "not-" + PASSWORD])
async def test_wrong_password_is_named_and_not_shown(on, redis_server, password):
    text = await refusal(on(redis_server.url_for(password=password)), ServiceError)
    assert "refused the login" in text
    assert PASSWORD not in text


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("", "does not name a Redis server"),
        ("http://:{secret}@127.0.0.1:{port}", "does not name a Redis server"),
        ("redis://:{secret}/x@127.0.0.1:{port}", "percent-encode"),
        ("redis://127.0.0.1:{port}#{secret}@127.0.0.1:{port}", "percent-encode"),
        ("redis://:{secret}@127.0.0.1:{port}/main", "not a database's number"),
    ],
)
async def test_malformed_url_fails_the_build_unquoted(on, url, cause):
    text = await refusal(on(url.format(secret=PASSWORD, port=free_port())), Misconfigured)
    assert cause in text
    assert PASSWORD not in text


async def test_unknown_option_is_named(on, redis_server):
    assert "sslmode" in await refusal(on(f"{redis_server.url}?sslmode=require"), ServiceError)


async def test_urls_work_as_people_write_them(redis_settings, redis_server):
    address = f"127.0.0.1:{redis_server.port}"
    urls = [
        f" valkey://default:{PASSWORD}@{address}/\n",
        f"redis://{address}?password={PASSWORD}&decode_responses=True&protocol=3",
    ]
    for count, url in enumerate(urls, 1):
        async with ContextBuilder({**redis_settings, "redis": {"url": url}}).build() as runtime:
            kv = await runtime.require(KeyValue)
            assert await kv.update("ns", "k", lambda n: n + 1, 0) == count
            assert PASSWORD not in str(runtime.report())


async def stores_and_notifies(settings, server):
    """Both kinds of connection work: the commands', and the one that listens."""
    async with ContextBuilder(settings).build() as runtime:
        assert await (await runtime.require(KeyValue)).increment("ns", "k") == 1
        streams = await runtime.require(Streams)
        stream_id = (await streams.create("ns")).id

        async def write_once_followed():
            await until(lambda: server.command("PUBSUB", "CHANNELS"))
            await streams.append(stream_id, "news")

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(write_once_followed)
            with anyio.fail_after(120):
                assert (await anext(streams.read(stream_id))).data == "news"


async def test_server_is_reached_through_a_unix_socket(on):
    # Not tmp_path, which can be too long for a socket's address.
    with tempfile.TemporaryDirectory() as folder, running_redis(unixsocket=f"{folder}/s") as server:
        settings = on(f"unix://:{PASSWORD}@{folder}/s?db=1", timeout=60, poll_interval=600)
        await stores_and_notifies(settings, server)


@contextmanager
def serving_tls(folder, certified, *, trusted=True):
    """A server with a certificate for the name `certified`, and the URL of its TLS port."""
    authority, port, own = trustme.CA(), free_port(), folder / "own.pem"
    authority.issue_cert(certified).private_key_and_cert_chain_pem.write_to_path(own)
    (authority if trusted else trustme.CA()).cert_pem.write_to_path(folder / "ca.pem")
    tls = {"tls-port": port, "tls-cert-file": own, "tls-key-file": own, "tls-auth-clients": "no"}
    with running_redis(**tls) as server:
        yield server, f"rediss://:{PASSWORD}@127.0.0.1:{port}?ssl_ca_certs={folder}/ca.pem"


async def test_server_is_reached_through_tls(on, tmp_path):
    with serving_tls(tmp_path, "127.0.0.1") as (server, url):
        await stores_and_notifies(on(url, timeout=60, poll_interval=600), server)


@pytest.mark.parametrize(("certified", "trusted"), [("127.0.0.1", False), ("a.example", True)])
async def test_server_without_a_valid_certificate_is_refused(on, tmp_path, certified, trusted):
    with serving_tls(tmp_path, certified, trusted=trusted) as (_, url):
        assert "CERTIFICATE_VERIFY_FAILED" in await refusal(on(url, timeout=60), ServiceError)


async def test_user_confined_to_the_projects_keys_can_do_everything(redis_settings, redis_server):
    user = redis_settings["project"]
    rules = [f"~onhand:{{{user}}}:*", "resetchannels", "+@all", "-@dangerous"]
    redis_server.command("ACL", "SETUSER", user, "on", f">{PASSWORD}", *rules)
    redis_settings["redis"]["url"] = redis_server.url_for(user=user)
    async with ContextBuilder(redis_settings).build() as runtime:
        locks, streams = await runtime.require(Locks), await runtime.require(Streams)
        await locks.acquire_lease("job", "dead", 0.05, 0)
        async with locks.hold("job", wait=60):
            assert await streams.append((await streams.create("ns")).id, 1) == 2


async def test_data_of_a_newer_version_is_refused(redis_settings, redis_server):
    redis_server.command("SET", f"onhand:{{{redis_settings['project']}}}:kv:format", 2)
    assert "holds data of format 2" in await refusal(redis_settings, ServiceError)


def test_status_check_reports_an_unreachable_server_without_the_password(on, redis_server):
    done = onhand("status", "--check", settings=on(redis_server.url_for(port=free_port())))
    assert done.returncode != 0
    assert "can't be reached" in done.stdout + done.stderr
    assert PASSWORD not in done.stdout + done.stderr
