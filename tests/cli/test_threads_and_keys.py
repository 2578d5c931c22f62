import json
from functools import partial

import pytest

from onhand import Org, User
from onhand.capabilities import Credentials, InvalidCredentials, Threads
from tests.support.cli import onhand

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def run(onhand_settings):
    return partial(onhand, settings=onhand_settings)


async def test_threads_are_listed_shown_exported_and_deleted(onhand_runtime, run):
    threads = (await onhand_runtime.require(Threads)).for_tenant("org:acme")
    await threads.open("chat", "u1").state.extend("messages", ["grün", {"a": 1}])
    await threads.open("[b]\x1b[2J", "u2").set_metadata({"title": "[red]Hi"})
    acme = ("--tenant", "org:acme")

    table = run("threads", "list", *acme).stdout
    assert table.index(r"[b]\x1b[2J") < table.index('{"title":"[red]Hi"}') < table.index("chat")
    [listed] = json.loads(run("threads", "list", *acme, "--user", "u1", "--json").stdout)
    shown = json.loads(run("threads", "show", "chat", "--user", "u1", *acme).stdout)
    assert shown == {**listed, "state": {"messages": ["grün", {"a": 1}]}}
    first, second = map(json.loads, run("threads", "export", *acme).stdout.splitlines())
    assert (first, second["metadata"]) == (shown, {"title": "[red]Hi"})

    missing = run("threads", "delete", "chat", *acme)
    assert missing.returncode == 1
    assert "no thread 'chat'. Fix: check --tenant and --user" in missing.stderr
    assert run("threads", "delete", "chat", "--user", "u1", *acme).returncode == 0
    assert [info.user_id for info in await threads.list_all_threads()] == ["u2"]


async def test_key_is_printed_once_and_can_be_revoked(onhand_runtime, run):
    credentials = await onhand_runtime.require(Credentials)
    options = ("--org", "acme", "--role", "admin", "--name", "ci", "--ttl", 3600)
    created = run("keys", "create", "u1", *options, "--permission", "a:b", "--permission", "c:*")
    token = created.stdout.removesuffix("\n")
    auth = await credentials.verify(token)
    assert (auth.org, auth.permissions) == (Org("acme", role="admin"), ("a:b", "c:*"))
    assert auth.api_key.id in created.stderr

    table = run("keys", "list", "--tenant", "org:acme").stdout
    assert auth.api_key.id in table
    assert token not in table
    pasted = run("keys", "revoke", token)
    assert pasted.returncode == 1
    assert token not in pasted.stderr
    assert run("keys", "revoke", auth.api_key.id).returncode == 0
    with pytest.raises(InvalidCredentials, match="revoked"):
        await credentials.verify(token)


async def test_revoking_a_user_says_when_it_can_have_missed_some(onhand_runtime, run):
    credentials = (await onhand_runtime.require(Credentials)).for_tenant("user:u1")
    await credentials.create_api_key(User("u1"))
    shared = run("keys", "revoke", "--user", "u1")
    assert "Revoked 0" in shared.stdout
    assert "--tenant" in shared.stderr
    own = run("keys", "revoke", "--user", "u1", "--tenant", "user:u1")
    assert "Revoked 1" in own.stdout
    assert own.stderr == ""
