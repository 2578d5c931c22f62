import signal
import socket
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest

from tests.support.uvicorn_server import events_of, running_uvicorn
from tests.support.waiting import block_until


@pytest.fixture
def journal(tmp_path):
    (tmp_path / "journal").touch()
    return lambda: (tmp_path / "journal").read_text().splitlines()


@pytest.fixture
def serve(tmp_path, sqlite_settings):
    @contextmanager
    def serve(**settings):
        app = "tests.integrations.asgi.slow_app:app"
        with running_uvicorn(app, tmp_path, {**sqlite_settings, **settings}) as server:
            yield server
        assert "Traceback" not in server.log.read_text()

    return serve


def test_client_that_leaves_cancels_its_running_tool(serve, journal):
    with serve() as server, server.client() as client:
        with client.stream("POST", "/stream") as response:
            events = events_of(response.iter_lines())
            assert [next(events)["type"] for _ in range(2)] == ["tool.started", "tool.progress"]
            block_until(lambda: journal() == ["waiting"])
        block_until(lambda: journal() == ["waiting", "cancelled"])

        with socket.create_connection(("127.0.0.1", urlsplit(server.url).port)) as connection:
            connection.sendall(
                b"POST /plain HTTP/1.1\r\nHost: a\r\nContent-Length: 6\r\n\r\nunread"
            )
            block_until(lambda: journal()[2:] == ["waiting"])
        block_until(lambda: journal()[2:] == ["waiting", "cancelled", "the client has left"])


def test_sigterm_lets_background_work_finish_before_services_close(serve, journal, tmp_path):
    with serve(drain_timeout=300) as server:
        with server.client() as client:
            assert client.post("/later").json() == "accepted"
        block_until(lambda: journal() == ["waiting"])
        server.process.send_signal(signal.SIGTERM)
        block_until(lambda: "Waiting for application shutdown" in server.log.read_text())
        (tmp_path / "go").touch()
        server.process.wait(60)
    assert journal() == ["waiting", "stored 1", "services closed"]
    assert "Application shutdown complete" in server.log.read_text()


def test_background_work_past_the_deadline_is_cancelled_before_services_close(serve, journal):
    with serve(drain_timeout=0.1) as server:
        with server.client() as client:
            client.post("/later")
        block_until(lambda: journal() == ["waiting"])
        server.process.send_signal(signal.SIGTERM)
        server.process.wait(60)
    assert journal() == ["waiting", "cancelled", "services closed"]
