"""`PriorSVC` on every solver, and against figures published for LIBSVM."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_svmlight_file
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import StratifiedKFold, cross_val_score

from priorsvm import PriorSVC, make_scheme
from priorsvm.exceptions import InputError, SolverError
from priorsvm.metrics import utility_scorer
from tests.conftest import SOLVERS
from tests.estimators.line import X, Y, line

DENSE, EVERY_THIRD = np.linspace(0, 3, 60)[:, None], (np.arange(60) % 3 == 0).astype(int)
every_solver = pytest.mark.parametrize("solver", SOLVERS)


@every_solver
@pytest.mark.parametrize("weight", [None, [0, 0, 1, 1, 1, 1]])
def test_support_is_two_of_the_callers_rows(solver, weight):
    model = line(solver=solver).fit(X, Y, weight)
    assert model.support_.tolist() == [2, 3]
    np.testing.assert_allclose(model.dual_coef_, [[-2, 2]], atol=1e-4)


@every_solver
def test_intercept_is_the_middle_of_its_interval(solver):
    assert line(C=0.01, solver=solver).fit(X, Y).intercept_[0] == pytest.approx(-0.225, abs=1e-6)


def test_weights_and_score_use_the_same_costs():
    scheme = make_scheme("utility", region="x0 > 3.5", region_cost=10, fn_cost=3)
    model, by_hand = line(scheme, C=0.001).fit(X, Y), line(C=0.001).fit(X, Y, [1, 1, 1, 3, 30, 30])
    assert model.objective_ == pytest.approx(by_hand.objective_)
    backwards = line(scheme).fit(X, 1 - Y)
    assert utility_scorer()(backwards, X, Y) == pytest.approx(-66 / 6)


@every_solver
@pytest.mark.parametrize("gamma", [0.1, 1, 10])
def test_singular_gram_matrices_are_solved(solver, gamma):
    fits = [
        PriorSVC(gamma=gamma, standardize=False, solver=s).fit(DENSE, EVERY_THIRD)
        for s in (solver, "clarabel")
    ]
    assert fits[0].objective_ == pytest.approx(fits[1].objective_, rel=1e-6)


@every_solver
def test_an_indefinite_kernel_is_refused(solver):
    with pytest.raises(InputError, match="indefinite"):
        PriorSVC(kernel=lambda A, B: np.tanh(A @ B.T - 1), solver=solver).fit(DENSE, EVERY_THIRD)


def fit_or_fail_loudly(model, rows, labels):
    try:
        model.fit(rows, labels)
    except (ConvergenceWarning, SolverError) as failure:
        assert model.solver not in ("auto", "clarabel") and "Scale the columns" in str(failure)
        return False
    return True


@every_solver
@pytest.mark.parametrize("C", [1e3, 1e7])
def test_huge_costs_are_certified_or_loud(solver, C):
    settings = {"scheme": make_scheme("lin", fn_cost=30), "C": C, "gamma": 1, "standardize": False}
    model = PriorSVC(**settings, solver=solver)
    if fit_or_fail_loudly(model, DENSE, EVERY_THIRD):
        F = model.decision_function(DENSE)
        loss = C * np.where(EVERY_THIRD, 30 * np.maximum(1 - F, 0), np.maximum(1 + F, 0)).sum()
        assert loss <= model.objective_ * (1 + 1e-6) <= 80 * C  # all positive costs 80·C
        assert model.objective_ == pytest.approx(
            PriorSVC(**settings).fit(DENSE, EVERY_THIRD).objective_, rel=2e-4
        )


@every_solver
def test_badly_scaled_columns_reach_the_optimum_or_advise_scaling(solver):
    rows = [(i, 400_000 + 10_000 * (7 * i % 5)) for i in range(8)]
    model = line(C=1e4, solver=solver)
    if fit_or_fail_loudly(model, rows, [0, 1, 0, 0, 1, 1, 0, 1]):
        assert model.objective_ == pytest.approx(60_000.08, rel=1e-4)


def test_a_failed_fit_keeps_the_earlier_model_and_no_stale_names():
    with pytest.raises(NotFittedError):
        line().predict(X)
    model = line().fit(pd.DataFrame({"dose": X[:, 0]}), Y)
    with pytest.raises(InputError):
        model.fit(X, [0, 1, 0])
    assert model.predict(pd.DataFrame({"dose": [0, 5]})).tolist() == [0, 1]
    assert not hasattr(model.fit(X, Y), "feature_names_in_")


@pytest.mark.parametrize("solver", ["auto", "clarabel"])
def test_heart_scale(data, solver):
    X, y = load_svmlight_file(data / "heart_scale")
    model = PriorSVC(gamma=1 / 13, standardize=False, solver=solver).fit(X, y)
    assert model.objective_ == pytest.approx(100.877286, abs=1e-4)
    assert model.intercept_[0] == pytest.approx(-0.424632, abs=1e-3)
    assert (len(model.support_), np.sum(np.abs(model.dual_coef_) > 1 - 1e-6)) == (132, 107)
    assert np.sum(model.predict(X) == y) == 234


@pytest.mark.parametrize(
    ("scaled", "C", "gamma", "right", "objective"),
    [
        (False, 1, 0.25, 2677, 1061.528918),
        (True, 1, 0.25, 3846, 507.307046),
        (True, 2, 2, 3875, 595.595642),
    ],
)
@pytest.mark.slow
def test_svmguide1(data, scaled, C, gamma, right, objective):
    train, test = (pd.read_csv(data / f"svmguide1_{part}.csv") for part in ("train", "test"))
    y, truth = train.pop("label"), test.pop("label")
    if scaled:
        train, test = (
            2 * (rows - train.min()) / (train.max() - train.min()) - 1 for rows in (train, test)
        )
    model = PriorSVC(C=C, gamma=gamma, standardize=False).fit(train, y)
    assert abs(np.sum(model.predict(test) == truth) - right) <= 1
    assert model.objective_ == pytest.approx(objective, rel=1e-4)


@pytest.mark.slow
def test_german_credit_straight_from_the_file(data):
    X = pd.read_csv(data / "german_credit.csv")
    y, costs = X.pop("credit_risk"), make_scheme("lin", fn_cost=5)
    folds = StratifiedKFold(10, shuffle=True, random_state=0)
    plain, weighted = (
        -cross_val_score(
            PriorSVC(scheme, pos_label="bad"), X, y, cv=folds, scoring=utility_scorer(costs)
        ).mean()
        for scheme in ("original", costs)
    )
    assert weighted < 0.68 < 0.9 < plain  # refusing everybody costs 0.7


def table(rows):
    random = np.random.default_rng(0)
    X = pd.DataFrame({"a": random.normal(size=rows), "n": random.integers(0, 9, rows)})
    X["kind"] = pd.Series(random.choice(["u", "v", "w"], rows)).mask(X.index % 7 == 0)
    X["grade"] = pd.Categorical(random.choice(["low", "high"], rows), ["low", "high"], ordered=True)
    return X, X.a + (X.kind == "u") + random.normal(size=rows) > 0.5


def test_predicting_does_not_enlarge_a_pickle():
    X, y = table(400)
    model = PriorSVC(missing="impute").fit(X, y)
    before = len(pickle.dumps(model))
    scores = model.decision_function(X)
    assert len(pickle.dumps(model)) < 1.05 * before
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).decision_function(X), scores)
