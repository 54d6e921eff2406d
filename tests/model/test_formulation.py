"""Additions, and a plug-in's constraints, survive refits and bounds or are refused."""

import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score

from priorsvm import PriorSVC, PriorSVCCV, PriorSVR, Scheme, compare, load, make_scheme, save
from priorsvm.exceptions import InfeasibleError, InputError
from priorsvm.schemes import Knowledge

random = np.random.default_rng(0)
X = pd.DataFrame(random.normal(size=(100, 2)), columns=["a", "b"])
y = (random.random(100) < expit(3 * X.a)).to_numpy(int)
HIGH = pd.DataFrame({"a": [2.0, 1.5], "b": 0.0})
CEILING = make_scheme("risk", at_most=0.6)


@pytest.mark.parametrize("kind", [PriorSVC, PriorSVR])
def test_additions_are_never_dropped_by_a_refit(kind, tmp_path):
    model = kind().formulate(X, y)
    assert clone(model.solve()).fit(X, y).objective_ == pytest.approx(model.solve().objective_)
    model.add(model.F(X) >= 1, "all high")
    fitted = model.solve()
    save(fitted, tmp_path / "model")
    refits = [
        clone,
        lambda m: m.fit(X, y),
        lambda m: m.formulate(X, y),
        lambda m: cross_val_score(m, X, y),
        lambda m: GridSearchCV(m, {"C": [1, 2]}).fit(X, y),
    ]
    if kind is PriorSVC:
        refits.append(lambda m: compare({"m": m}, X, y))
    for extended in (fitted, load(tmp_path / "model"), pickle.loads(pickle.dumps(fitted))):
        for refit in refits:
            with pytest.raises(InputError, match="'all high'.*Scheme subclass"):
                refit(extended)
        assert extended.predict(X).min() >= 1 - 1e-6


def bounded(scheme=CEILING):
    return PriorSVC(scheme, loss="logistic", C=10)


def test_a_constraint_beyond_a_bound_is_refused_and_withdrawn():
    model = bounded().formulate(X, y)
    model.add(model.F(HIGH) >= 2, "high")
    with pytest.raises(InfeasibleError, match="(?=.*at most 0.6).*'high' has been removed"):
        model.solve()
    assert model.solve().objective_ == pytest.approx(bounded().fit(X, y).objective_, rel=1e-5)


def test_a_constraint_that_the_clamp_leaves_alone_changes_nothing():
    model = bounded().formulate(X, y)
    model.add(model.F(HIGH) >= 0.1)
    assert model.solve().objective_ == pytest.approx(bounded().fit(X, y).objective_, rel=1e-5)


def test_a_constraint_and_a_bound_hold_together():
    model = bounded().formulate(X, y)
    F = model.F(HIGH)
    model.add(F[0] >= F[1] + 0.2)
    problem = model.problem
    fitted = model.solve()
    first, second = logit(fitted.predict_proba(HIGH)[:, 1])
    assert first <= logit(0.6) and first - second == pytest.approx(0.2, abs=1e-5)
    np.testing.assert_allclose(F.value, [first, second], atol=1e-5)
    assert problem.solve(cp.CLARABEL) == pytest.approx(fitted.objective_, rel=1e-5)


def test_a_slope_is_not_flattened_by_a_bound():
    model = bounded().formulate(X, y)
    model.add(model.slope(HIGH[:1], "a") >= 0.5)
    fitted = model.solve()
    before, at = fitted.decision_function(pd.DataFrame({"a": [1.999, 2], "b": 0.0}))
    assert (at - before) / 0.001 == pytest.approx(0.5, abs=0.02)


def test_a_regression_refuses_a_constraint_beyond_a_bound():
    model = PriorSVR(make_scheme("bound", at_most=3)).formulate(X, X.a)
    model.add(model.F(HIGH) >= 4, "high")
    with pytest.raises(InfeasibleError, match="(?=.*at most 3).*'high'"):
        model.solve()


class AtHigh(Scheme):
    def __init__(self, impose):
        self.impose = impose

    def knowledge(self, sample):
        return [Knowledge("mine", HIGH, self.impose)]


@pytest.mark.parametrize("estimator", [bounded, lambda s: PriorSVCCV(s, kernels=["rbf"], Cs=[10])])
@pytest.mark.slow
def test_a_plug_in_constraint_and_a_bound_hold_together_or_are_refused(estimator):
    with pytest.raises(InfeasibleError, match="(?=.*at most 0.6).*'mine'"):
        estimator(CEILING + AtHigh(lambda F: F >= 2)).fit(X, y)
    fitted = estimator(CEILING + AtHigh(lambda F: F[0] >= F[1] + 0.2)).fit(X, y)
    assert -np.diff(fitted.decision_function(HIGH)) == pytest.approx(0.2, abs=1e-5)


def test_bounds_that_meet_beyond_the_training_rows_are_refused_at_fit():
    def between(floor, ceiling):
        floor = make_scheme("risk", region=floor, at_least=0.7)
        return bounded(floor + make_scheme("risk", region=ceiling, at_most=0.3))

    towns = X.assign(town=np.where(y, "Bonn", "Ulm"))
    with pytest.raises(InfeasibleError, match="any other text"):
        between("town != 'Ulm'", "town != 'Bonn'").fit(towns, y)
    assert not ((X.a > 1.8) & (X.b > 1.5)).any()
    with pytest.raises(InfeasibleError, match="contradicts"):
        between(lambda rows: 1.8 - rows["a"], lambda rows: 1.5 - rows["b"]).fit(X, y)
