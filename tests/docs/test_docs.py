"""Every example in the manual and the docstrings runs, and so does every script."""

import doctest
import importlib
import pkgutil
import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import priorsvm
from tests.conftest import ROOT
from tests.docs.examples import run_page
from tests.docs.page_facts import FACTS

DOCS = ROOT / "docs"
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(DOCS.glob("*.md")), *sorted(DOCS.glob("guides/*.md"))]
    if "```python" in page.read_text("utf-8")
]


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with plt.rc_context():
        yield
    plt.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, capsys):
    names = run_page(page)
    printed = capsys.readouterr().out
    if page.name not in FACTS:
        pytest.skip("the examples ran, but page_facts.py says nothing about what they should print")
    FACTS[page.name](printed, names)


def test_facts_belong_to_pages_with_examples():
    assert FACTS.keys() <= {page.name for page in PAGES}


def test_docstrings():
    modules = [module.name for module in pkgutil.walk_packages(priorsvm.__path__, "priorsvm.")]
    results = [doctest.testmod(importlib.import_module(name)) for name in modules]
    assert (
        sum(result.failed for result in results) == 0 < sum(result.attempted for result in results)
    )


SCRIPTS = {
    "targets": [],
    "convergence": [],
    "region_kernel": [],
    "printed": [],
    "claims": [],
    "counterexamples": [],
    "sweep": [],
    "reading": [],
    "speed": ["--only", "exact", "small", "laplacian", "scoring", "slopes"],
    "decision_cost": [],
    "guarantee": [],
    "five_schemes": [],
    "scale": ["--only", "stream"],
}


def run_script(name, options, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "comparisons")
    monkeypatch.setattr(sys, "argv", [name, "--quick", *options])
    runpy.run_path(ROOT / "comparisons" / f"{name}.py", run_name="__main__")
    return {path.suffix for path in Path("results").iterdir()}


@pytest.mark.xdist_group("scripts")
@pytest.mark.parametrize("name", SCRIPTS)
def test_script_without_data(name, monkeypatch):
    assert run_script(name, SCRIPTS[name], monkeypatch) >= {".md", ".csv", ".tex"}


def test_real_data_script(data, monkeypatch):
    assert run_script("real_data", ["--data", str(data)], monkeypatch) == {
        ".md",
        ".csv",
        ".tex",
        ".png",
    }
