"""A runtime and a context on a temporary folder. Each fixture builds on the one before it."""

import os
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import pytest

from onhand import Context, ContextBuilder, Runtime
from onhand.testing._recorder import EventRecorder


@pytest.fixture
def onhand_settings(tmp_path: Path) -> dict[str, Any]:
    """The runtime's settings. Override it to add your own."""
    return {"data_dir": tmp_path / "onhand-data"}


@pytest.fixture
def onhand_builder(
    onhand_settings: dict[str, Any], tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> ContextBuilder:
    """The builder. It ignores `ONHAND_*` variables, which could point at real data."""
    for name in list(os.environ):
        if name.upper().startswith("ONHAND_"):
            monkeypatch.delenv(name)
    return ContextBuilder({"data_dir": tmp_path / "onhand-data", **onhand_settings})


@pytest.fixture
async def onhand_runtime(onhand_builder: ContextBuilder) -> AsyncIterator[Runtime]:
    """A built runtime, for tests marked `anyio`."""
    async with onhand_builder.build() as runtime:
        yield runtime


@pytest.fixture
async def onhand_context(onhand_runtime: Runtime) -> AsyncIterator[Context]:
    """An open context, on the thread `"test"`."""
    async with onhand_runtime.context(thread_id="test") as context:
        yield context


@pytest.fixture
def onhand_events(onhand_runtime: Runtime) -> EventRecorder:
    """A recorder of all the runtime's events."""
    return EventRecorder(onhand_runtime)
