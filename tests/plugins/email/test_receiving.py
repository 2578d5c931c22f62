import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onhand import ContextBuilder, ServiceError
from onhand.capabilities import Email, Queue
from onhand.worker import run_worker
from onhand_plugins.email.parsing import read_content, read_headers
from tests.support.cli import onhand
from tests.support.fakes import gather

pytestmark = pytest.mark.anyio


def mail(subject, to="help@example.com"):
    return (
        f"From: Büro <from@example.com>\r\nTo: {to}\r\nSubject: {subject}\r\n\r\nBody\r\n".encode()
    )


@pytest.fixture
def builder(engine_settings, dovecot, ca_file):
    email = {"imap_url": dovecot.url(), "ca_file": ca_file, "poll_interval": 0.05}
    return ContextBuilder({**engine_settings, "email": email})


async def test_malformed_message_blocks_nothing_and_a_restart_repeats_nothing(builder, dovecot):
    async with builder.build() as runtime:
        email = await runtime.require(Email)
        assert await email.poll() == 0
        dovecot.deliver(mail("Grüße"), b"\xff garbage\r\n", mail("next"))
        assert sum(await gather(email.poll(), email.poll())) == 3
    dovecot.deliver(mail("later"))
    async with builder.configure({"email": {"imap_url": dovecot.url("imap")}}).build() as runtime:
        email = await runtime.require(Email)
        assert (await email.poll(), await email.poll()) == (1, 0)
        messages = (await email.list_messages()).items[::-1]
    assert [(m.subject, m.status) for m in messages] == [
        ("Grüße", "received"),
        ("", "malformed"),
        ("next", "received"),
        ("later", "received"),
    ]
    assert messages[0].sender == '"Büro" <from@example.com>'
    with dovecot.connect() as client:
        client.select()
        assert client.search(None, "UNSEEN")[1] == [b"1 2 3 4"]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_worker_polls_and_routes_to_the_tenants_queue(builder, dovecot):
    async with builder.build() as runtime, runtime.context(tenant="red") as ctx:
        email, queue = await ctx.require(Email), await ctx.require(Queue)
        await email.create_address("help@example.com", queue="inbox")
        async with run_worker(runtime):
            dovecot.deliver(mail("routed"))
            announced = await queue.receive("inbox", wait=60)
        assert (await email.get(announced.payload["email_id"])).subject == "routed"


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_oversized_message_leaves_its_headers_and_bad_access_an_error(
    builder, dovecot, monkeypatch
):
    monkeypatch.setattr(Email, "max_message_bytes", 1000)
    dovecot.deliver(mail("big") + b"x" * 2000)
    async with builder.build() as runtime:
        email = await runtime.require(Email)
        await email.poll()
        [info] = await email.list_messages()
    assert (info.subject, info.status, "size limit" in info.error) == ("big", "malformed", True)
    for change, words in [
        ({"imap_url": dovecot.url().replace("hunter2", "hunter22")}, "Authentication failed"),
        ({"ca_file": None}, "certificate verify failed"),
    ]:
        async with builder.configure({"email": change}).build() as runtime:
            with pytest.raises(ServiceError, match=words) as caught:
                await (await runtime.require(Email)).poll()
        assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_message_posted_once_for_each_address_reaches_each_queue_once(builder):
    async with builder.build() as runtime:
        email, queue = await runtime.require(Email), await runtime.require(Queue)
        for name in "help", "sales", "late":
            await email.create_address(f"{name}@example.com", queue=name)
        [stored] = await email.receive(mail("both"), ["help@example.com"])
        for name in "sales", "help", "sales":
            assert await email.receive(mail("both"), [f"{name}@example.com"]) == []
        for name in "help", "sales":
            assert [m.payload for m in await queue.receive_many(name)] == [{"email_id": stored.id}]
        await email.delete(stored.id)
        await email.receive(mail("both"), ["late@example.com"])
        assert await queue.receive("late") is None


def test_body_in_an_unknown_charset_is_kept_as_an_attachment():
    content = read_content(b"Content-Type: text/plain; charset=klingon\r\n\r\n\xfc")
    assert ("text" in content, content["attachments"][0].data) == (False, b"\xfc")
    assert read_content(b"Content-Type: text/plain; charset=latin-1\r\n\r\n\xfc")["text"] == "ü"


PIECES = [b"From:", b"To:", b"Subject:", b"Message-ID:", b"Content-Type:", b"multipart/mixed;"]
PIECES += [
    b"boundary=b",
    b"--b",
    b"\r\n",
    b" ",
    b"=?utf-8?q?=ED=A0=80?=",
    b"=?utf-7?q?+2AA-?=",
    b"a@b",
]
PIECES += [bytes([byte]) for byte in b'<>"(),.:;@[\\\0\xff*']


@settings(derandomize=True, deadline=None, database=None, max_examples=400)
@given(st.lists(st.sampled_from(PIECES), max_size=25).map(b"".join))
def test_no_message_makes_parsing_fail(raw):
    summary, recipients = read_headers(b"Subject: " + raw)
    assert json.dumps([summary, recipients, read_headers(raw)], ensure_ascii=False).encode()
    assert set(read_content(raw)) <= {"text", "html", "attachments"}


def test_commands_route_take_in_show_and_delete_mail(tmp_path):
    def run(*arguments, **options):
        settings = {"data_dir": tmp_path, "providers": {"email": "outbox"}}
        return onhand("email", *arguments, "--tenant", "red", settings=settings, **options).stdout

    run("route", "help@example.com")
    email_id = run("receive", input=mail("[b]Hi"), text=False).decode().strip()
    run("send", "to@example.com", "Out", "text")
    assert "help@example.com" in run("addresses")
    assert "[b]Hi" in run("list", "--direction", "in")
    assert "There are more" in run("list", "--limit", 1)
    assert json.loads(run("show", email_id))["text"] == "Body\n"
    assert run("show", email_id, "--raw", text=False) == mail("[b]Hi")
    run("delete", email_id)
    assert [message["subject"] for message in json.loads(run("list", "--json"))] == ["Out"]
