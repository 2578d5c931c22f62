import pytest

from onhand.testing.conformance import LocksConformance


class TestOnDatabase(LocksConformance):
    @pytest.fixture
    def onhand_settings(self, engine_settings):
        return engine_settings
