"""Help for testing tools and plugins with pytest.

Turn the fixtures on with `pytest_plugins = ["onhand.testing"]` in your top `conftest.py`.
"""

import pytest

pytest.register_assert_rewrite("onhand.testing.conformance")

from onhand.testing._fixtures import (  # noqa: E402
    onhand_builder,
    onhand_context,
    onhand_events,
    onhand_runtime,
    onhand_settings,
)
from onhand.testing._recorder import EventRecorder  # noqa: E402

__all__ = [
    "EventRecorder",
    "onhand_builder",
    "onhand_context",
    "onhand_events",
    "onhand_runtime",
    "onhand_settings",
]
