import importlib
import sys

import pytest


def test_import_without_starlette_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "starlette", None)
    monkeypatch.delitem(sys.modules, "onhand.integrations.asgi", raising=False)
    with pytest.raises(ImportError, match=r'needs the package starlette\. Fix: .*"\.\[asgi\]"'):
        importlib.import_module("onhand.integrations.asgi")
