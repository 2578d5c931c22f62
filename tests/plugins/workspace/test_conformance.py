import pytest

from onhand.testing.conformance import WorkspaceConformance
from onhand_plugins.workspace import disk


class TestInFolder(WorkspaceConformance):
    pass


class TestWhereFoldersCannotBeOpened(WorkspaceConformance):
    """The code that Windows runs."""

    @pytest.fixture
    def anyio_backend(self):
        return "asyncio"

    @pytest.fixture(autouse=True)
    def _by_name(self, monkeypatch):
        monkeypatch.setattr(disk, "_BY_DESCRIPTOR", False)
