"""`onhand serve`, as a process."""

import json
import signal
import socket
import subprocess
from contextlib import contextmanager

import httpx2
import pytest

from onhand import InvalidInput, Unavailable
from onhand.capabilities import Authenticator
from onhand.integrations.mcp import as_server, http_app
from tests.integrations.hosts import servers
from tests.support.cli import onhand

NOISY = "tests.integrations.hosts.noisy_app"
HELLO = {
    "jsonrpc": "2.0",
    "id": 0,
    "method": "initialize",
    "params": {
        "protocolVersion": "2025-11-25",
        "capabilities": {},
        "clientInfo": {"name": "test", "version": "1"},
    },
}


@contextmanager
def desktop_client(folder, *arguments):
    """Starts the server in `/`, without PATH or HOME, and speaks to it line by line."""

    def send(message):
        process.stdin.write(json.dumps(message) + "\n")
        process.stdin.flush()

    def request(method, **params):
        send({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        return json.loads(process.stdout.readline())["result"]

    def call(name, **arguments):
        return request("tools/call", name=name, arguments=arguments)["content"][0]["text"]

    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    command = [*servers.SERVE, *map(str, arguments)]
    environment = servers.environment(folder)
    with subprocess.Popen(command, cwd="/", env=environment, text=True, **pipes) as process:
        try:
            request("initialize", **HELLO["params"])
            send({"jsonrpc": "2.0", "method": "notifications/initialized"})
            yield process, request, call
        finally:
            process.kill()


def test_coding_tools_work_for_a_desktop_client(tmp_path):
    project = tmp_path / "my project"
    project.mkdir()
    (project / "a.txt").write_text("grün\n")
    with desktop_client(tmp_path, "--tools", "coding", "--workspace", project) as client:
        process, request, call = client
        listed = {tool["name"]: tool for tool in request("tools/list")["tools"]}
        assert {"read_file", "edit_file", "todo_write"} <= listed.keys()
        assert "remember" not in listed
        assert listed["grep"]["annotations"]["readOnlyHint"] is True
        assert listed["grep"]["outputSchema"]["type"] == "object"
        assert "There is no tool 'remember'" in call("remember", text="x")

        # What was read, and the todos, last from call to call.
        call("todo_write", todos=[{"id": "1", "content": "Paint it"}])
        assert "you have not read it" in call("write_file", file_path="a.txt", content="blau\n")
        assert "grün" in call("read_file", file_path="a.txt")
        assert "Paint it" in call("write_file", file_path="a.txt", content="blau\n")
        assert "blau" in call("grep", pattern="bl")
        if "bash" in listed:
            assert call("bash", command="cat a.txt").startswith("blau")

        assert process.communicate(timeout=60)[0] == ""
        assert process.returncode == 0


@pytest.mark.parametrize("ending", [None, signal.SIGTERM], ids=["end of input", "SIGTERM"])
def test_stdout_is_only_protocol_and_services_close_at_the_end(tmp_path, ending):
    arguments = ["--app", f"{NOISY}:builder", "--tools", f"{NOISY}:tools"]
    with desktop_client(tmp_path, *arguments) as (process, request, call):
        assert call("shout") == "read ''"
        assert call("whoami") == call("whoami")
        assert call("whoami").startswith("None mcp_")
        assert [tool["name"] for tool in request("tools/list")["tools"]] == ["shout", "whoami"]
        if ending:
            process.send_signal(ending)
            process.wait(60)
        stdout, stderr = process.communicate(timeout=60)
    assert (process.returncode, stdout) == (0, "")
    assert stderr.splitlines() == [
        *("noise at import", "noise at build", "noise from a tool", "noise from a child"),
        "info: audit is hidden: needs the permission 'books:audit'",
        "engine closed",
    ]


def test_server_ends_quietly_when_its_client_stops_reading(tmp_path):
    with desktop_client(tmp_path, "--tools", "coding") as (process, _, _):
        process.stdout.close()
        print(json.dumps({"jsonrpc": "2.0", "id": 2, "method": "ping"}), file=process.stdin)
        process.stdin.flush()
        assert (process.wait(60), process.stderr.read()) == (0, "")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--tools", "codin"], "no plugin 'codin' is loaded (did you mean 'coding'?)"),
        (["--tools", "kv"], "--tools kv holds no tools"),
        (["--tools", "coding", "--workspace", "/no/such"], "--workspace /no/such is not a folder"),
        (["--tools", "coding", "--workspace", "~no-such-user"], "~no-such-user is not a folder"),
        (["--tools", "coding", "--anonymous"], "need --http"),
        (["--tools", "coding", "--port", "9000"], "need --http"),
        (["--tools", "coding", "--http", "--tenant", "t"], "the tenant is the caller's"),
    ],
)
def test_mistake_is_one_line_on_stderr(arguments, message):
    done = onhand("serve", *arguments, input="")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert message in done.stderr


def test_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = onhand("serve", "--tools", "coding", "--http", "--port", port)
    assert f"can't listen on 127.0.0.1, port {port}: Address already in use" in done.stderr


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("http")
    keys = servers.api_keys(folder, "alice", "bob")
    arguments = ["--app", f"{NOISY}:builder", "--tools", f"{NOISY}:tools,coding"]
    allowed = ["--allow-host", "tools.example", "--allow-origin", "https://app.example"]
    with servers.http_server(folder, *arguments, *allowed) as process:
        process.keys = keys
        yield process
    assert process.returncode == 0


def post(server, user=None, message=HELLO, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    if user:
        headers["authorization"] = f"Bearer {server.keys.get(user, user)}"
    headers["accept"] = "application/json, text/event-stream"
    return httpx2.post(server.url, json=message, headers=headers, timeout=60, trust_env=False)


def test_http_listens_on_loopback_and_requires_credentials(server):
    assert server.url.startswith("http://127.0.0.1:")
    for response in post(server), post(server, "a-wrong-key"):
        assert (response.status_code, response.headers["www-authenticate"]) == (401, "Bearer")
        assert "a-wrong-key" not in response.text
    assert post(server, "alice").status_code == 200


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "other.example"}, 421),
        ({"host": "localhost.other.example:80"}, 421),
        ({"origin": "https://other.example"}, 403),
        ({"origin": "null"}, 403),
        ({"host": "tools.example:8443"}, 200),
        ({"origin": "https://app.example"}, 200),
        ({"origin": "http://localhost:3000"}, 200),
        ({"x_thread_id": "x" * 5000}, 400),
    ],
)
def test_http_checks_its_headers(server, headers, status):
    assert post(server, "alice", **headers).status_code == status


def test_browser_at_an_allowed_origin_may_call(server):
    def preflight(origin):
        asked = {"method": "POST", "headers": "authorization, mcp-session-id"}
        headers = {f"access-control-request-{name}": value for name, value in asked.items()}
        return httpx2.options(server.url, headers={**headers, "origin": origin}, trust_env=False)

    origin = "https://app.example"
    answer = post(server, "alice", origin=origin)
    for response in preflight(origin), answer:
        assert response.status_code == 200
        assert response.headers["access-control-allow-origin"] == origin
    assert "mcp-session-id" in answer.headers["access-control-expose-headers"]
    for other in "https://other.example", "http://localhost:3000":
        assert "access-control-allow-origin" not in preflight(other).headers


def test_http_refuses_an_oversized_request(server):
    assert post(server, "alice", {**HELLO, "id": "x" * 4 * 1024 * 1024}).status_code == 413


def test_session_belongs_to_the_user_who_opened_it(server):
    session = post(server, "alice").headers["mcp-session-id"]
    ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
    assert post(server, "bob", ping, mcp_session_id=session).status_code == 404
    assert post(server, "alice", ping, mcp_session_id=session).status_code == 200


@pytest.mark.anyio
async def test_tenant_and_thread_follow_the_caller(server):
    async def ask(user, tool, arguments=None, **headers):
        async with servers.http_client(server.url, server.keys[user], headers) as client:
            return (await client.call_tool(tool, arguments)).content[0].text

    other_thread = {"X-Thread-Id": "other"}
    await ask("alice", "todo_write", {"todos": [{"id": "1", "content": "Buy tea"}]})
    assert "Buy tea" in await ask("alice", "todo_read")
    assert await ask("bob", "todo_read") == "There are no todos."
    assert await ask("alice", "todo_read", **other_thread) == "There are no todos."
    assert await ask("bob", "whoami", **other_thread) == "user:bob other"
    assert "needs the permission" in await ask("bob", "audit")


@pytest.mark.anyio
async def test_anonymous_server_still_refuses_bad_credentials(onhand_runtime):
    async with (
        http_app(as_server([], onhand_runtime), onhand_runtime, anonymous=True) as app,
        httpx2.AsyncClient(transport=httpx2.ASGITransport(app)) as client,
    ):
        accept = {"accept": "application/json, text/event-stream"}
        statuses = [
            (await client.post("http://localhost/", json=HELLO, headers=headers)).status_code
            for headers in (accept, {**accept, "authorization": "Bearer wrong"})
        ]
    assert statuses == [200, 401]


@pytest.mark.anyio
async def test_http_without_an_authenticator_does_not_start(onhand_builder):
    async with onhand_builder.without(Authenticator).build() as runtime:
        with pytest.raises(Unavailable, match="authenticator"):
            await http_app(as_server([], runtime), runtime).__aenter__()


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("allowed_hosts", "https://tools.example"),
        ("allowed_origins", "app.example"),
        ("allowed_origins", "https://app.example/"),
        ("allowed_origins", "*"),
    ],
)
async def test_name_that_no_header_could_match_is_refused(onhand_runtime, option, value):
    app = http_app(as_server([], onhand_runtime), onhand_runtime, **{option: [value]})
    with pytest.raises(InvalidInput, match="such as"):
        await app.__aenter__()
