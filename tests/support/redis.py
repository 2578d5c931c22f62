"""A throwaway Redis or Valkey server on loopback, and settings for each backend."""

import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

import pytest

from tests.support.options import program
from tests.support.postgres import free_port

PASSWORD = "s3cret-of-the-redis-tests"
DURABLE = {"appendonly": "yes", "appendfsync": "always"}


class RedisServer:
    """`url` logs in with a password. `options` are the server's settings."""

    def __init__(self, executable, folder, options):
        self.port = free_port()
        self.url = self.url_for()
        self._log = folder / "log"
        settings = {
            "bind": "127.0.0.1",
            "port": self.port,
            "requirepass": PASSWORD,
            "dir": folder,
            "logfile": self._log,
            "save": "",
            **options,
        }
        self._command = [executable]
        for name, value in settings.items():
            self._command += [f"--{name}", str(value)]
        self._process = None

    def url_for(self, *, user="", password=PASSWORD, port=None):
        return f"redis://{user}:{password}@127.0.0.1:{port or self.port}/0"

    def command(self, *arguments):
        """The server's answer to one command."""
        import redis

        with redis.Redis.from_url(self.url, protocol=2, socket_timeout=60) as client:
            return client.execute_command(*arguments)

    def start(self):
        """Returns once the server has loaded its data."""
        import redis

        self._process = subprocess.Popen(self._command, stdin=subprocess.DEVNULL)
        deadline = time.monotonic() + 120
        while True:
            with suppress(redis.ConnectionError):
                return self.command("DBSIZE")
            assert self._process.poll() is None, self._log.read_text()
            assert time.monotonic() < deadline, self._log.read_text()
            time.sleep(0.02)

    def kill(self):
        """Ends the server as `kill -9` does."""
        if self._process is not None:
            self._process.kill()
            self._process.wait()


@contextmanager
def running_redis(**options):
    """A new server. It keeps nothing on disk, unless `options` such as `DURABLE` say so."""
    pytest.importorskip("redis", reason='redis-py is missing; pip install ".[redis]"')
    executable = program("redis-server", "valkey-server", install="redis-server or valkey-server")
    with tempfile.TemporaryDirectory(prefix="onhand-redis-") as folder:
        server = RedisServer(executable, Path(folder), options)
        try:
            server.start()
            yield server
        finally:
            server.kill()


@pytest.fixture(scope="session")
def redis_server():
    """The server that this process's tests share. Don't stop it."""
    with running_redis() as server:
        yield server


@pytest.fixture
def redis_settings(redis_server, tmp_path):
    """The settings of an empty project whose kv, locks and streams are on Redis."""
    return {
        "data_dir": str(tmp_path / "onhand-data"),
        "project": f"test_{uuid4().hex[:12]}",
        "redis": {"url": redis_server.url, "timeout": 60},
    }


@pytest.fixture(params=["sqlite", "postgresql", "redis"])
def backend_settings(request):
    """As `engine_settings`, for the services that Redis offers too."""
    return request.getfixturevalue(f"{request.param}_settings")
