import pytest

from tests.plugins.database.common import ITEMS, opened


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def onhand_settings(engine_settings):
    return engine_settings


@pytest.fixture
async def database(onhand_settings):
    """A database with the table `items`."""
    async with opened(onhand_settings, ITEMS) as database:
        yield database
