"""Runs a test once on each database engine."""

import pytest


@pytest.fixture(params=["sqlite"])
def engine_settings(request, tmp_path):
    """The settings of an empty project, as JSON's types. Other processes can use them too."""
    return {"data_dir": str(tmp_path / "onhand-data")}
