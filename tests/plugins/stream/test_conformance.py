import pytest

from onhand.testing.conformance import StreamsConformance


class TestOnDatabase(StreamsConformance):
    @pytest.fixture
    def onhand_settings(self, engine_settings):
        return engine_settings
