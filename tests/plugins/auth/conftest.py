import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


class JwksServer(ThreadingHTTPServer):
    """An identity provider's key endpoint, on loopback. It answers only while `willing` is set."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), JwksHandler)
        self.url = f"http://127.0.0.1:{self.server_port}/jwks.json"
        self.status, self.body, self.requests = 200, b"", 0
        self.willing = threading.Event()
        self.willing.set()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def publish(self, *keys):
        self.status, self.body = 200, json.dumps({"keys": keys}).encode()

    def stop(self):
        self.willing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A client that has given up is no error here."""


class JwksHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        self.server.willing.wait(60)
        self.send_response(self.server.status)
        self.end_headers()
        self.wfile.write(self.server.body)

    def log_message(self, *_):
        pass


@pytest.fixture
def jwks(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server = JwksServer()
    yield server
    server.stop()
