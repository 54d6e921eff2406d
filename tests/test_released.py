"""The two promises: released programs keep working, and released files keep opening."""

import hashlib
import json
import re
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
import pytest

from priorsvm import load, save
from tests.catalogue import as_input, outputs
from tests.conftest import ROOT
from tests.docs.examples import blocks_of, run_page

STORED = Path(__file__).parent / "stored" / "v1"
CHECKSUM = "7949775ca733cb165d3aef9bafe3b5b24a6efb9f598ff22f7ea0a412e0d8bbcb"
ROWS, *MODELS = map(json.loads, (STORED / "catalogue" / "outputs.jsonl").read_text().splitlines())
TODAYS_EXAMPLES = [blocks_of(page) for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]]

# The upgrade steps that the released examples need, as the old code and the new.
UPGRADES = {
    r"problem, variables = (.*)\.to_cvxpy\(X, y\)": (
        r"opened = \1.formulate(X, y); F = opened.F(X); problem = opened.problem; "
        r"variables = problem.var_dict | {'F': F}"
    ),
}


def checksum(folder):
    digest = hashlib.sha256()
    for path in sorted(folder.rglob("*.*"), key=Path.as_posix):
        digest.update(path.name.encode() + path.read_bytes())
    return digest.hexdigest()


def test_what_was_released_is_never_edited():
    assert checksum(STORED) == CHECKSUM


def assert_same(found, expected, where):
    if isinstance(expected, dict):
        for key, item in expected.items():
            assert_same(found[key], item, f"{where}.{key}")
    elif isinstance(expected, list):
        for own, item in zip(found, expected, strict=True):
            assert_same(own, item, where)
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=1e-7, abs=1e-9, nan_ok=True), where
    else:
        assert found == expected, where


@pytest.mark.filterwarnings("ignore::priorsvm.exceptions.KnowledgeWarning")
@pytest.mark.parametrize(("name", "form", "expected"), MODELS, ids=[model[0] for model in MODELS])
def test_a_format_1_model_gives_its_outputs_also_when_saved_again(name, form, expected, tmp_path):
    original, copy = STORED / "catalogue" / f"{name}.priorsvm", tmp_path / "copy"
    save(load(original), copy)
    for path in (original, copy):
        assert_same(outputs(load(path), as_input(pd.DataFrame(ROWS), form)), expected, name)


@pytest.mark.parametrize("page", sorted(STORED.glob("examples/*.md")), ids=lambda page: page.name)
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


def test_a_released_model_knows_no_bands():
    """Release 0.1 gave this model's risk for an unseen "5" as 0.20155404."""
    model = load(STORED.parent / "v1_bands.priorsvm")
    with pytest.warns(UserWarning, match="'5', not seen"):
        risk = model.predict_proba(pd.DataFrame({"kids": ["5"]}))[0, 1]
    assert risk == pytest.approx(0.20155404)
