import re

import pytest

from tests.support.docs import ROOT, examples_of, run_page
from tests.support.model_server import ModelServer, call

README = ROOT / "README.md"


@pytest.mark.parametrize(
    "page", sorted(filter(examples_of, (ROOT / "docs").glob("*.md"))), ids=lambda page: page.stem
)
def test_examples_of_a_page_run(page, tmp_path):
    assert "Traceback" not in run_page(page, tmp_path)


def test_readme_runs_one_tool_in_two_hosts(tmp_path):
    with ModelServer() as model:
        model.on("Note that I need oat milk.", call("save_note", title="milk", text="oat"))
        assert run_page(README, tmp_path, model.environment) == "Saved milk\n" * 2


def test_readme_links_lead_somewhere():
    links = re.findall(r"\]\(([^)#:]+)[)#]", README.read_text("utf-8"))
    assert [link for link in links if not (ROOT / link).exists()] == []


def test_every_hook_is_documented():
    hooks = re.findall(r"def (onhand_\w+)", (ROOT / "core/onhand/_kernel/hooks.py").read_text())
    page = (ROOT / "docs/plugins.md").read_text("utf-8")
    assert (len(hooks), [hook for hook in hooks if f"| `{hook}(" not in page]) == (4, [])
