"""Schemes from outside the package: by entry point in new processes, and as plain classes."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import priorsvm
from priorsvm import PriorSVC, PriorSVCCV, Scheme, compare, make_scheme
from priorsvm.exceptions import FileError, InputError, KnowledgeWarning
from priorsvm.metrics import audit, evaluate
from priorsvm.schemes import Guarantee, Knowledge, Lin, Monotone, Utility

MODULE = """
import numpy as np
from priorsvm import Scheme

class Recent(Scheme):
    def __init__(self, factor=4.0):
        self.factor = factor

    def weights(self, sample):
        return np.where((sample.y > 0) & (sample.X["x0"] > 0), self.factor, 1.0)
"""
USER = """
import numpy as np, priorsvm
from sklearn.model_selection import cross_val_score
from priorsvm.theory import Target, make_distribution

X, y, _ = make_distribution("vee").sample(200, seed=0)
assert "recent" in priorsvm.available_schemes()
same = priorsvm.PriorSVC(priorsvm.make_scheme("utility", region="x0 > 0", region_cost=4))
scores = cross_val_score(priorsvm.PriorSVC("recent"), X, y, n_jobs=2, error_score="raise")
assert (scores == cross_val_score(same, X, y)).all()
assert np.allclose(Target("vee", "recent").threshold([[-1], [1]]), [0.5, 0.2])
priorsvm.save(priorsvm.PriorSVC("recent").fit(X, y), "model")
assert (priorsvm.load("model").predict(X) == same.fit(X, y).predict(X)).all()
"""


def test_plug_in_reaches_workers_targets_and_files(tmp_path):
    (tmp_path / "recent_scheme.py").write_text(MODULE)
    info = tmp_path / "recent_scheme-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: recent-scheme\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[priorsvm.schemes]\nrecent = recent_scheme:Recent\n")
    subprocess.run(
        [sys.executable, "-c", USER],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        check=True,
    )
    with pytest.raises(FileError, match="needs the package that provides the scheme 'recent'"):
        priorsvm.load(tmp_path / "model")


class Triage(Scheme):
    """Misses cost more the younger the patient, and the oldest are always flagged."""

    def __init__(self, young=40):
        self.young = young

    def costs(self, X):
        return 1.0, np.where(X["age"] < self.young, 8.0, 2.0)

    def regions(self):
        return [f"age < {self.young}"]

    def knowledge(self, sample):
        return [
            Knowledge("the oldest are flagged", sample.X[sample.X["age"] >= 76], lambda F: F >= 2)
        ]


def test_a_scheme_with_its_own_costs_and_constraint_works_everywhere(patients, tmp_path):
    X, y = patients
    stated = make_scheme("utility", region="age < 40", region_cost=4, fn_cost=2)
    oldest = X[X.age >= 76]
    by_hand = PriorSVC(stated, pos_label="ill").formulate(X, y)
    by_hand.add(by_hand.F(oldest) >= 2)
    fitted = PriorSVC(Triage(), pos_label="ill").fit(X, y)
    assert fitted.objective_ == pytest.approx(by_hand.solve().objective_, rel=1e-5)

    tuned = PriorSVCCV(Triage(), pos_label="ill").fit(X, y)
    assert tuned.decision_function(oldest).max() <= -2 + 1e-4  # "well" sorts last
    paid = evaluate(stated, X, y, tuned.predict(X), pos_label="ill").utility
    assert tuned.best_score_ == pytest.approx(paid, abs=0.15)

    (rule,) = audit(Triage(), X, y, pos_label="ill").rules.itertuples()
    assert (rule.says, rule.rows) == ("miss × 8", (X.age < 40).sum())

    result = compare({"triage": fitted}, X, y, costs=Triage(), pos_label="ill", cv=2, repeats=1)
    result.save_report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "Misses cost more the younger" in page and "age &lt; 40" in page
    assert "“ill”) costs 2." in page
    expected = compare({"triage": fitted}, X, y, costs=stated, pos_label="ill", cv=2, repeats=1)
    pd.testing.assert_series_equal(result.table().cost, expected.table().cost)


class Policy(Scheme):
    """Built-in schemes as parts, beside costs of its own for all four outcomes."""

    def get_parts(self):
        return [Monotone("age"), Guarantee("miss", cap=0.3, confidence=0.8)]

    def outcome_costs(self, X):
        return 0.0, 2.0, X["bmi"] / 10, -1.0


def test_a_plug_in_can_state_all_that_the_built_in_schemes_do(patients):
    X, y = patients
    built_in = Lin(2, "bmi / 10", tp_cost=-1) + Monotone("age") + Guarantee("miss", 0.3, 0.8)
    own, expected = (
        PriorSVC(scheme, loss="logistic", pos_label="ill").fit(X, y)
        for scheme in (Policy(), built_in)
    )
    assert own.knowledge_ == expected.knowledge_
    assert own.knowledge_[0]["holds"] == "everywhere"
    pd.testing.assert_frame_equal(own.decide(X), expected.decide(X))


class Rare(Scheme):
    def check_data(self, test):
        return test.describe_rate(None) if test.rejects_bound(None, -1, 0.05) else None

    def check_loss(self, loss):
        if loss == "hinge":
            raise InputError("Rare needs probabilities.")

    def get_name(self):
        return "illness is rare"


def test_a_plug_in_checks_the_data_and_the_loss(patients):
    X, y = patients
    evidence = f"'illness is rare': {(y == 'ill').sum()} of its 240 rows are 'ill'"
    with pytest.warns(KnowledgeWarning, match=evidence):
        PriorSVC(Rare(), loss="logistic", pos_label="ill").fit(X, y)
    with pytest.raises(InputError, match="Rare needs"):
        PriorSVC(Rare()).fit(X, y)


def test_a_subclass_of_a_built_in_scheme_answers_in_place_of_its_parts(noisy):
    class Doubled(Utility):
        def costs(self, X):
            fp_cost, fn_cost = super().costs(X)
            return fp_cost, 2 * fn_cost

    own, expected = (
        PriorSVC(scheme).fit(*noisy) for scheme in (Doubled("x0 > 0"), Utility("x0 > 0", fn_cost=2))
    )
    assert own.objective_ == pytest.approx(expected.objective_)
