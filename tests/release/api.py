"""The public API as griffe reads it. `python -m tests.release.api VERSION` records a baseline."""

import gzip
import json
import sys
from pathlib import Path

import griffe

from tests.support.docs import ROOT

FOLDER = Path(__file__).parent
FIRST = FOLDER / "api.json.gz"  # This is 0.1.0's.
BASELINES = [FIRST, *sorted(FOLDER.glob("api-*.json.gz"))]
# Losing a base that no public module exported is no break, nor is what `@dataclass` now writes.
PRIVATE_BASES = {"Activity", "ContextState", "Value"}
DATACLASS_METHODS = {"__dataclass_fields__", "__eq__", "__hash__", "__repr__"}


def current(source=ROOT / "core"):
    return griffe.load(
        "onhand", search_paths=[source], allow_inspection=False, resolve_aliases=True
    )


def recorded(baseline):
    module = griffe.Module.from_json(gzip.decompress(baseline.read_bytes()).decode())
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


def breaks(baseline, new):
    """How `new` would break a program that was written against the baseline."""
    old = recorded(baseline)
    changes = griffe.find_breaking_changes(old, new)
    if baseline == FIRST:  # Its commands were public, but not their modules.
        changes = [each for each in changes if not each.obj.path.startswith("onhand.cli.")]
    found = [f"{each.obj.path}: {each.kind.value}" for each in changes if _is_a_break(each)]
    return found + list(_newly_abstract(old["capabilities"], new["capabilities"]))


def _newly_abstract(old, new):
    """griffe doesn't report these, but a backend that was written earlier would lack them."""
    for name in old.members.keys() & new.members.keys():
        if new[name].is_class:
            for method in _abstract_methods(new[name]) - _abstract_methods(old[name]):
                yield f"{name}.{method}: Method became abstract"


def _abstract_methods(cls):
    return {name for name, member in cls.all_members.items() if "abstractmethod" in member.labels}


def _is_a_break(change):
    path, name = change.obj.path, change.obj.name
    if change.kind is griffe.BreakageKind.CLASS_REMOVED_BASE:
        # They are compared by name, since a base may move to another private module.
        lost = set(map(str, change.old_value)) - set(map(str, change.obj.bases))
        return not lost <= PRIVATE_BASES
    if name in DATACLASS_METHODS:
        return "dataclass" not in change.obj.parent.labels
    return not path.endswith(".Runtime.__init__")  # Only the builder can make a runtime.


def _portable(node):
    if isinstance(node.get("filepath"), str):
        node["filepath"] = Path(node["filepath"]).relative_to(ROOT).as_posix()
    if isinstance(node.get("kind"), str) and "name" in node:
        # griffe can't read back a member whose key is `cls`, and it doesn't need the keys.
        if "members" in node:
            node["members"] = dict(enumerate(node["members"].values()))
        for noise in "docstring", "git_info", "source_link":
            node.pop(noise, None)
    return node


if __name__ == "__main__":
    api = json.loads(current().as_json(), object_hook=_portable)
    with (FOLDER / f"api-{sys.argv[1]}.json.gz").open("xb") as file:  # It is never written again.
        file.write(gzip.compress(json.dumps(api).encode(), mtime=0))
