"""What `fit` does with beliefs, and what it says of the model file."""

import re
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import priorsvm
from priorsvm.files import read_knowledge
from tests.cli.shell import predictions, run

BELIEFS = """
[[scheme]]
name = "score"
formula = "age / 12 + bmi / 6"
scale = "log_odds"

[[scheme]]
name = "monotone"
column = "age"
increasing = false
hard = false
"""
LABELLED = ["fit", "t.csv", "--target", "state", "--positive", "ill", "--out", "m"]
UNLABELLED = ["fit", "x.csv", "--knowledge", "k.toml", "--out", "m"]


@pytest.fixture(autouse=True)
def files(patients, folder):
    patients[0].assign(state=patients[1]).to_csv("t.csv", index=False)
    patients[0].to_csv("x.csv", index=False)
    Path("k.toml").write_text(BELIEFS)


def test_fit_prints_each_belief():
    lines = run(*LABELLED, "--knowledge", "k.toml").stdout.splitlines()
    records = priorsvm.load("m").knowledge_
    for record, expected in zip(records, ["supports", "goes against"], strict=True):
        line = next(line for line in lines if line.endswith(record["name"]))
        size, interval, verdict, _ = re.split(" {2,}", line)
        figures = [float(text) for text in (size, *interval.split(" to "))]
        np.testing.assert_allclose(figures, [record[k] for k in ("size", "low", "high")], 0.005)
        assert verdict == expected


@pytest.mark.parametrize(
    ("options", "classes"), [([], {0, 1}), (["--positive", "ill", "--C", 1], {"ill", "not ill"})]
)
def test_beliefs_and_a_prevalence_need_no_target(patients, options, classes):
    Path("k.toml").write_text(f"prevalence = 0.3\n{BELIEFS}")
    said = run(*UNLABELLED, *options).stdout
    assert "without labels" in said and "cannot tell" in said and "no training row" in said
    assert not re.search(r"\b(nan|inf|tuning)\b", said)
    found = predictions("m", "x.csv", "--reasons", 1)
    assert set(found.prediction) == classes and found.risk.mean() == pytest.approx(0.3)
    assert found.reason_1.str.startswith("the score age / 12").mean() > 0.5
    if not options:
        model = priorsvm.PriorSVCCV(read_knowledge("k.toml")).fit(patients[0], None)
        np.testing.assert_allclose(found.risk, model.predict_proba(patients[0])[:, 1])


@pytest.mark.parametrize("knowledge", [BELIEFS, "prevalence = 0.3"], ids=["beliefs", "prevalence"])
def test_less_than_that_needs_the_target(knowledge):
    Path("k.toml").write_text(knowledge)
    said = run(*UNLABELLED, succeeds=False).stderr
    assert "Missing option '--target'" in said
    assert ("prevalence = 0.1" in said) == (knowledge == BELIEFS)
    said = run("compare", "x.csv", "--knowledge", "k.toml", succeeds=False).stderr
    assert "Missing option '--target'" in said


@pytest.mark.parametrize("name", ["effect", "score"])
def test_a_belief_as_an_option_points_to_knowledge_files(name):
    said = run(*LABELLED, "--scheme", name, succeeds=False).stderr
    assert "--knowledge" in said and f'name = "{name}"' in said


@pytest.mark.parametrize(
    ("options", "holds_rows"),
    [
        (LABELLED, False),
        ([*LABELLED, "--C", 1], True),
        ([*LABELLED, "--C", 1, "--knowledge", "k.toml"], True),
        ([*LABELLED, "--C", 1, "--knowledge", "hard.toml"], False),
        (["fit", "x.csv", "--target", "smoker", "--out", "m", "--C", 1], True),
    ],
)
def test_fit_says_whether_the_model_holds_rows(patients, options, holds_rows):
    Path("hard.toml").write_text('[[scheme]]\nname = "monotone"\ncolumn = "age"')
    assert ("It holds training rows" in run(*options).stdout) == holds_rows
    model = priorsvm.load("m")
    f = np.ravel(model.expansion_)[0]
    distances = cdist(f.centres, f.encode(patients[0][model.feature_names_in_]))
    assert (distances.min() < 1e-9) == holds_rows
