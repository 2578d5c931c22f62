import pytest

from onhand.testing.conformance import TasksConformance


class TestOnDatabase(TasksConformance):
    @pytest.fixture
    def onhand_settings(self, engine_settings):
        return engine_settings
