"""Runs the real `onhand` command."""

import json
import os
import subprocess
import sys


def as_environment(settings):
    """Settings as `ONHAND_*` variables."""

    def flatten(prefix, value):
        if isinstance(value, dict):
            for key, item in value.items():
                yield from flatten(f"{prefix}{key.upper()}__", item)
        else:
            text = json.dumps(value) if isinstance(value, list | bool) else str(value)
            yield prefix.removesuffix("__"), text

    return dict(flatten("ONHAND_", settings or {}))


def onhand(*arguments, settings=None, **options):
    """The finished process. It fails the test if the user would have seen a traceback."""
    done = subprocess.run(
        [sys.executable, "-m", "onhand", *map(str, arguments)],
        env={**os.environ, **as_environment(settings)},
        capture_output=True,
        **{"text": True, "timeout": 120, **options},
    )
    assert "Traceback" not in str(done.stderr), done.stderr
    return done
