"""Faults that users meet in other SVM libraries, with the right behaviour."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from priorsvm import PriorSVC, make_scheme
from priorsvm.exceptions import DataWarning, InputError, KnowledgeWarning, SolverError
from priorsvm.metrics import utility_scorer
from tests.conftest import SOLVERS

X, Y = np.arange(6.0)[:, None], np.array([0, 0, 0, 1, 1, 1])
WORDS = np.where(Y, "ill", "well")
DENSE, EVERY_THIRD = np.linspace(0, 3, 60)[:, None], (np.arange(60) % 3 == 0).astype(int)
every_solver = pytest.mark.parametrize("solver", SOLVERS)


def line(scheme="original", **settings):
    return PriorSVC(scheme, **{"kernel": "linear", "C": 100, "standardize": False} | settings)


@every_solver
@pytest.mark.parametrize("weight", [None, [0, 0, 1, 1, 1, 1]])
def test_support_is_two_of_the_callers_rows(solver, weight):
    model = line(solver=solver).fit(X, Y, weight)
    assert model.support_.tolist() == [2, 3]
    np.testing.assert_allclose(model.dual_coef_, [[-2, 2]], atol=1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sample_weight": [1, 1, -4, 1, 1, 1]}, "sample_weight is -4 in row 2"),
        ({"sample_weight": [1, np.nan, 1, 1, 1, 1]}, "sample_weight is nan in row 1"),
        ({"sample_weight": [1, 1]}, "sample_weight has shape"),
        ({"confidence": [1, 1, 1, 1, 1.2, 1]}, "confidence is 1.2 in row 4"),
        ({"sample_weight": [0] * 6}, "zero in every row"),
        ({"sample_weight": [1, 1, 1, 0, 0, 0]}, "zero in every row of class 1"),
    ],
)
def test_bad_row_values_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        line("wu_srihari").fit(X, Y, **{"confidence": np.ones(6)} | arguments)


@pytest.mark.parametrize(
    "setting",
    [
        {"C": 0},
        {"C": "1"},
        {"C": np.nan},
        {"gamma": -1, "kernel": "rbf"},
        {"kernel": "sigmoid"},
        {"degree": 2.5, "kernel": "poly"},
        {"loss": "square"},
        {"slack_power": 0.5},
        {"penalty": "l0"},
        {"fit_intercept": "no"},
        {"landmarks": 0},
        {"standardize": None},
        {"missing": "drop"},
        {"tol": 0},
        {"max_iter": 0},
        {"scheme": "utilty"},
        {"warm_start": "no"},
    ],
    ids=str,
)
def test_bad_settings_are_named(setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        line(**setting).fit(X, Y)


def test_a_weight_is_a_repeat_and_order_is_nothing():
    weighted = line(C=0.05).fit(X, Y, [1, 1, 1, 1, 1, 5])
    rows = [5, 5, 5, 5, 5, 4, 3, 2, 1, 0]
    repeated = line(C=0.05).fit(X[rows], Y[rows])
    assert weighted.decision_function(X).tolist() == repeated.decision_function(X).tolist()


@every_solver
def test_intercept_is_the_middle_of_its_interval(solver):
    assert line(C=0.01, solver=solver).fit(X, Y).intercept_[0] == pytest.approx(-0.225, abs=1e-6)


def test_a_guessed_positive_class_is_refused():
    with pytest.raises(InputError, match="'ill', 'well' is the positive class"):
        line(make_scheme("lin", fn_cost=3)).fit(X, WORDS)
    with warnings.catch_warnings(action="error"):
        line().fit(X, WORDS)
        model = line(make_scheme("lin", fn_cost=3), pos_label="ill").fit(X, WORDS)
    assert model.decision_function([[0]])[0] > 0 and model.classes_[1] == "well"


def test_unknown_positive_label_lists_the_labels():
    with pytest.raises(InputError, match=r"labels seen: 0, 1\. .*recode"):
        line(pos_label="ill").fit(X, Y)


def test_weights_and_score_use_the_same_costs():
    scheme = make_scheme("utility", region="x0 > 3.5", region_cost=10, fn_cost=3)
    model, by_hand = line(scheme, C=0.001).fit(X, Y), line(C=0.001).fit(X, Y, [1, 1, 1, 3, 30, 30])
    assert model.objective_ == pytest.approx(by_hand.objective_)
    backwards = line(scheme).fit(X, 1 - Y)
    assert utility_scorer()(backwards, X, Y) == pytest.approx(-66 / 6)


def test_a_rule_behind_a_scaler_is_reported():
    with pytest.warns(KnowledgeWarning, match=r"x0 > 3.5.*matches no.*from -1.46\d* to 1.46"):
        make_pipeline(StandardScaler(), line(make_scheme("utility", region="x0 > 3.5"))).fit(X, Y)


def test_misspelt_names_get_the_nearest(patients):
    with pytest.raises(InputError, match="Did you mean 'smoker'"):
        PriorSVC(make_scheme("utility", region="smokr == 'yes'")).fit(*patients)
    with pytest.warns(KnowledgeWarning, match="'Yes'.*Did you mean 'yes'"):
        PriorSVC(make_scheme("utility", region="age > 60 or smoker == 'Yes'"), pos_label="ill").fit(
            *patients
        )


def test_a_missing_value_is_never_silently_outside(patients):
    table, y = patients
    table.loc[7, "bmi"] = np.nan
    model = PriorSVC(make_scheme("utility", region="bmi > 20"), pos_label="ill", loss="logistic")
    with pytest.raises(InputError, match="column 'bmi', row 7"):
        model.fit(table, y)
    with pytest.warns(KnowledgeWarning, match="imputed.*'bmi'"):
        model.set_params(missing="impute").fit(table, y)
    with pytest.warns(KnowledgeWarning, match="imputed.*'bmi'"):
        imputed = model.decision_function(table)
    filled = table.fillna({"bmi": table.bmi.mean()})
    np.testing.assert_allclose(imputed, model.fit(filled, y).decision_function(filled), atol=1e-4)


def test_columns_are_matched_by_name(patients):
    table, y = patients
    model = PriorSVC().fit(table, y)
    shuffled = table[["bmi", "age", "smoker"]].assign(other=1)
    assert model.decision_function(shuffled).tolist() == model.decision_function(table).tolist()
    with pytest.raises(InputError, match="lacks the column.*'age'"):
        model.predict(table.drop(columns="age"))
    with pytest.raises(InputError, match="'bmi' held numbers.*'high'"):
        model.predict(table.assign(bmi="high"))
    with pytest.warns(DataWarning, match="no column names"):
        assert (model.predict(table.to_numpy()) == model.predict(table)).all()
    with pytest.warns(DataWarning, match="'pipe', not seen"):
        model.predict(table.assign(smoker="pipe"))


def test_a_stray_word_does_not_make_categories(patients):
    table, y = patients
    table["bmi"] = table.bmi.astype(str).mask(table.index == 9, "unknown")
    with pytest.raises(InputError, match="'bmi' holds numbers, but also 'unknown' in row 9"):
        PriorSVC().fit(table, y)


def test_identifiers_and_near_spellings_are_reported(patients):
    table, y = patients
    with pytest.warns(DataWarning, match="spellings 'Yes.', 'yes'"):
        PriorSVC().fit(table.assign(smoker=table.smoker.mask(table.index == 0, "Yes.")), y)
    with pytest.warns(DataWarning, match="'code'.*identifier"):
        PriorSVC().fit(table.assign(code=[f"P{row}" for row in table.index]), y)


def test_confidence_that_is_ignored_or_withheld_is_reported():
    with pytest.warns(KnowledgeWarning, match="ignored"):
        line().fit(X, Y, confidence=np.full(6, 0.5))
    with pytest.warns(KnowledgeWarning, match="no confidence"):
        line("wu_srihari").fit(X, Y)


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
        assert loss <= model.objective_ * (1 + 1e-6) <= 80 * C  # flagging all costs 80·C
        assert model.objective_ == pytest.approx(
            PriorSVC(**settings).fit(DENSE, EVERY_THIRD).objective_, rel=2e-4
        )


@every_solver
def test_badly_scaled_columns_reach_the_optimum_or_advise_scaling(solver):
    rows = [(i, 400_000 + 10_000 * (7 * i % 5)) for i in range(8)]
    model = line(C=1e4, solver=solver)
    if fit_or_fail_loudly(model, rows, [0, 1, 0, 0, 1, 1, 0, 1]):
        assert model.objective_ == pytest.approx(60_000.08, rel=1e-4)


def test_an_absent_solver_lists_the_present(monkeypatch):
    monkeypatch.setattr("priorsvm._solvers.options._installed", lambda: ["clarabel"])
    for solver in ("ecos", "gurobi"):
        with pytest.raises(InputError, match="'auto', 'working_set', 'low_rank', .*'clarabel'"):
            line(solver=solver).fit(X, Y)


def test_a_failed_fit_keeps_the_earlier_model_and_no_stale_names():
    with pytest.raises(NotFittedError):
        line().predict(X)
    model = line().fit(pd.DataFrame({"dose": X[:, 0]}), Y)
    with pytest.raises(InputError):
        model.fit(X, [0, 1, 0])
    assert model.predict(pd.DataFrame({"dose": [0, 5]})).tolist() == [0, 1]
    assert not hasattr(model.fit(X, Y), "feature_names_in_")
