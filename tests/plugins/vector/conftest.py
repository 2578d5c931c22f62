import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


class Endpoint:
    """Answers as OpenAI's `/v1/embeddings` does, once its scripted `replies` are used up."""

    def __init__(self, url):
        self.url = url
        self.requests = []
        self.replies = []
        self.embed = lambda texts: [[len(text), 1] for text in texts]

    def answer(self, path, headers, body):
        self.requests.append({"path": path, "key": headers["Authorization"], **body})
        if self.replies:
            return self.replies.pop(0)
        rows = [{"index": n, "embedding": e} for n, e in enumerate(self.embed(body["input"]))]
        return 200, json.dumps({"object": "list", "data": rows[::-1]})  # no order is promised


@pytest.fixture
def endpoint():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status, text = endpoint.answer(self.path, self.headers, body)
            if status is None:
                return  # hangs up
            self.send_response(status)
            self.send_header("Retry-After", "0")
            self.end_headers()
            self.wfile.write(text.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        endpoint = Endpoint(f"http://127.0.0.1:{server.server_port}/v1")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield endpoint
        server.shutdown()
