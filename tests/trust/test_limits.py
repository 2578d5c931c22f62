import os
import subprocess
import sys

from tests.support.cli import as_environment
from tests.support.docs import ROOT


def test_input_past_a_limit_is_refused_under_a_cap_on_memory(sqlite_settings, tmp_path):
    (tmp_path / "work").mkdir()
    providers = {"email": "outbox", "sandbox": "unconfined"}
    settings = {**sqlite_settings, "providers": providers, "workspace": {"root": tmp_path / "work"}}
    settings |= {"audit": {"enabled": True}, "secrets": {"keys": "ab" * 32}}
    settings["files"] = {"max_size": 280_000_000}
    settings["desktop"] = {"preview_url": "http://127.0.0.1:1"}  # No page is ever opened.
    outcomes = subprocess.check_output(
        [sys.executable, "-m", "tests.trust.oversized"],
        cwd=ROOT,
        env={**os.environ, **as_environment(settings)},
        text=True,
    ).splitlines()
    assert [line for line in outcomes if not line.endswith(": refused")] == []
    assert len(outcomes) == 18 * 5 + 53 + 30
