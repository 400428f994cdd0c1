"""The commands and snippets of the README and the guides, run as written but at a small size."""

import re
from pathlib import Path

import pytest

from support.pages import run_page

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/guides/*.md")), ROOT / "docs/python.md"]


@pytest.mark.download
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_page_runs_from_top_to_bottom(page, tmp_path, tmp_path_factory, monkeypatch):
    assert run_page(page, tmp_path, tmp_path_factory, monkeypatch) >= 3


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("d*/**/*.md"))], ids=lambda page: page.stem
)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings
            ]
