import pytest

from onhand.testing.conformance import TasksConformance


class TestOnSqlite(TasksConformance):
    pass


class TestOnPostgresql(TasksConformance):
    @pytest.fixture
    def anyio_backend(self):
        return "asyncio"

    @pytest.fixture
    def onhand_settings(self, postgresql_settings):
        return postgresql_settings
