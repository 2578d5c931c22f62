import shutil

import pytest

from tests.release.api import BASELINES, breaks, current
from tests.support.docs import ROOT

pytestmark = pytest.mark.parametrize("baseline", BASELINES, ids=lambda path: path.name)


def test_public_api_has_no_break(baseline):
    assert breaks(baseline, current()) == []


def test_a_break_would_be_noticed(baseline, tmp_path):
    shutil.copytree(ROOT / "core/onhand", tmp_path / "onhand")
    for file, old, new in [
        ("_assembly/builder.py", "def without(", "def omit("),
        (
            "capabilities/kv/__init__.py",
            "async def touch(self, namespace",
            "async def touch(self, space",
        ),
        ("capabilities/stream/_reader.py", "self.offset", "self.place"),
        (
            "capabilities/queue/__init__.py",
            "async def pause(",
            "@abstractmethod\n    async def pause(",
        ),
    ]:
        path = tmp_path / "onhand" / file
        path.write_text(path.read_text("utf-8").replace(old, new), "utf-8")
    found = "\n".join(breaks(baseline, current(tmp_path)))
    assert "ContextBuilder.without" in found
    assert "KeyValue.touch" in found
    assert "StreamReader.offset" in found
    assert "Queue.pause: Method became abstract" in found
