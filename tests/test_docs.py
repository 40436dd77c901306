"""Every `python` block of the README and the manual runs, a page at a time."""

import importlib
import re
import sys
import types
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    for name in ("bird", "cat", "dog"):
        (tmp_path / "photos" / name).mkdir(parents=True)
        for number in range(8):
            image = Image.fromarray(rng.integers(0, 256, (6, 8, 3), np.uint8)).resize((320 + number, 240))
            image.save(tmp_path / "photos" / name / f"{number}.jpg")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda p: p.name
)
def test_the_examples_run(page, scratch, monkeypatch):
    module = types.ModuleType("manual_page")  # So that the classes of a page can be pickled.
    monkeypatch.setitem(sys.modules, module.__name__, module)
    text = page.read_text()
    for block in BLOCK.finditer(text):
        at_its_line = "\n" * text.count("\n", 0, block.start(1)) + block[1]
        exec(compile(at_its_line, page, "exec", dont_inherit=True), vars(module))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(
        r"\]\((?!https?:|#)([^)#\s]+)[^)]*\)", re.sub(r"(?s)```.*?```", "", page.read_text())
    )
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page_in_the_order_of_the_site():
    in_the_site = re.findall(r"- ([\w-]+\.md)", (ROOT / "mkdocs.yml").read_text())
    in_the_readme = re.findall(r"\(docs/([\w-]+\.md)\)", PAGES[0].read_text().partition("## Manual")[2])
    assert in_the_readme == [name for name in in_the_site if name not in ("index.md", "examples.md")]
    assert {page.name for page in PAGES[1:]} == {*in_the_readme, "index.md"}


@pytest.mark.parametrize(
    "name", ["", ".collate", ".datasets", ".io", ".samplers", ".transforms", ".transforms.functional"]
)
def test_public_names_have_the_docstring_without_which_the_reference_leaves_them_out(name):
    module = importlib.import_module(f"stoker{name}")
    assert [public for public in module.__all__ if not getattr(module, public).__doc__] == []
