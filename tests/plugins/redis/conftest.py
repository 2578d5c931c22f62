import pytest

from tests.support.relay import Relay


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def on(sqlite_settings):
    """`on(url, **more)` gives the settings of a project on the server at `url`."""
    return lambda url, **more: {**sqlite_settings, "redis": {"url": url, **more}}


@pytest.fixture
def relay(redis_server):
    with Relay(redis_server.port) as relay:
        yield relay
