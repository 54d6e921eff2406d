"""Every example in the manual and the docstrings runs."""

import doctest
import importlib
import pkgutil

import pytest

import priorsvm
from tests.conftest import ROOT
from tests.docs.examples import run_page
from tests.docs.page_facts import FACTS

pytestmark = pytest.mark.usefixtures("scratch")

DOCS = ROOT / "docs"
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(DOCS.glob("*.md")), *sorted(DOCS.glob("guides/*.md"))]
    if "```python" in page.read_text("utf-8")
]


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, capsys):
    names = run_page(page)
    printed = capsys.readouterr().out
    if page.name not in FACTS:
        pytest.skip("the examples ran, but page_facts.py says nothing about what they should print")
    FACTS[page.name](printed, names)


def test_facts_belong_to_pages_with_examples():
    assert FACTS.keys() <= {page.name for page in PAGES}


@pytest.mark.slow
def test_docstrings():
    modules = [module.name for module in pkgutil.walk_packages(priorsvm.__path__, "priorsvm.")]
    results = [doctest.testmod(importlib.import_module(name)) for name in modules]
    assert (
        sum(result.failed for result in results) == 0 < sum(result.attempted for result in results)
    )
