"""The examples of the released manual keep working."""

import re

import matplotlib.pyplot as plt
import pytest

from tests.conftest import ROOT
from tests.docs.examples import blocks_of, run_page
from tests.io.stored import V1

TODAYS_EXAMPLES = [blocks_of(page) for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]]

# The upgrade steps that the released examples need, as the old code and the new.
UPGRADES = {
    r"problem, variables = (.*)\.to_cvxpy\(X, y\)": (
        r"opened = \1.formulate(X, y); F = opened.F(X); problem = opened.problem; "
        r"variables = problem.var_dict | {'F': F}"
    ),
}


@pytest.mark.parametrize("page", sorted(V1.glob("examples/*.md")), ids=lambda page: page.name)
@pytest.mark.slow
def test_the_released_examples_run_once_upgraded(page, tmp_path, monkeypatch):
    released = blocks_of(page)
    if any(blocks[: len(released)] == released for blocks in TODAYS_EXAMPLES):
        pytest.skip("today's manual starts with the same code, and test_docs runs it")
    monkeypatch.chdir(tmp_path)
    text = page.read_text("utf-8")
    for old, new in UPGRADES.items():
        text = re.sub(old, new, text)
    upgraded = tmp_path / page.name
    upgraded.write_text(text, "utf-8")
    with plt.rc_context():
        run_page(upgraded)
    plt.close("all")
