import pytest

from tests.support.docs import ROOT, examples_of, run_page

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if examples_of(page) and page.parent.name != "hosts"],
    ids=lambda page: page.stem,
)
def test_examples_run(page, tmp_path):
    assert "Traceback" not in run_page(page, tmp_path)
