import pytest

from onhand.testing.conformance import SchedulesConformance


class TestOnDatabase(SchedulesConformance):
    @pytest.fixture
    def onhand_settings(self, engine_settings):
        return engine_settings
