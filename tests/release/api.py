"""The public API as griffe reads it. `python -m tests.release.api` records a new baseline."""

import gzip
import json
from pathlib import Path

import griffe

from tests.support.docs import ROOT

BASELINE = Path(__file__).with_name("api.json.gz")


def current(source=ROOT / "core"):
    return griffe.load(
        "onhand", search_paths=[source], allow_inspection=False, resolve_aliases=True
    )


def recorded():
    module = griffe.Module.from_json(gzip.decompress(BASELINE.read_bytes()).decode())
    griffe.ModulesCollection().set_member("onhand", module)
    _link_bases(module)
    return module


def _link_bases(scope):
    """griffe reads bases back as bare names, and would then overlook every inherited member."""
    for member in scope.members.values():
        if not member.is_alias:
            for base in getattr(member, "bases", ()):
                for part in base.iterate(flat=True):
                    if isinstance(part, griffe.ExprName) and part.parent is None:
                        part.parent = scope
            _link_bases(member)


def breaks(new):
    """How `new` would break a program that was written against the baseline."""
    return [
        f"{change.obj.path}: {change.kind.value}"
        for change in griffe.find_breaking_changes(recorded(), new)
        if not change.obj.path.startswith("onhand.cli.")  # its commands are public, not its code
    ]


def _portable(node):
    if isinstance(node.get("filepath"), str):
        node["filepath"] = Path(node["filepath"]).relative_to(ROOT).as_posix()
    if "kind" in node and "name" in node:
        for noise in "docstring", "git_info", "source_link":
            node.pop(noise, None)
    return node


if __name__ == "__main__":
    api = json.loads(current().as_json(), object_hook=_portable)
    BASELINE.write_bytes(gzip.compress(json.dumps(api).encode(), mtime=0))
