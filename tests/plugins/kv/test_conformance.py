import pytest

from onhand.testing.conformance import KeyValueConformance


class TestOnDatabase(KeyValueConformance):
    @pytest.fixture
    def onhand_settings(self, engine_settings):
        return engine_settings
