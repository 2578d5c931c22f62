import pytest

from onhand.testing.conformance import VectorsConformance


class TestOnDatabase(VectorsConformance):
    @pytest.fixture
    def onhand_settings(self, engine_settings):
        return engine_settings
