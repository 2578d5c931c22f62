import pytest

from onhand.testing.conformance import QueueConformance


class TestOnDatabase(QueueConformance):
    @pytest.fixture
    def onhand_settings(self, engine_settings):
        return engine_settings
