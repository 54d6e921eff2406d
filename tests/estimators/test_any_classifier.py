"""The policy on other libraries' probabilities."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import binom, norm
from sklearn.datasets import load_iris
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import LinearSVC

from priorsvm import PriorClassifier, make_scheme, save
from priorsvm.exceptions import InputError, KnowledgeWarning


def draw(seed, rows=400):
    """x is normal about the label, so the true log-odds are x − ½."""
    y = np.arange(rows) % 2
    return np.random.default_rng(seed).normal(y)[:, None], y


def test_costs_bounds_and_a_capacity_on_boosted_trees(patients):
    X, y = patients
    X = X.astype({"smoker": "category"}).assign(bmi=X.bmi.mask(X.index % 9 == 0))
    rows = X.assign(id=[f"p{at}" for at in X.index], loss=X.index % 5)
    trees = HistGradientBoostingClassifier(max_iter=20)
    scheme = make_scheme("lin", fn_cost="loss") + make_scheme(
        "risk", region="age < 30", at_least=0.3
    )
    model = PriorClassifier(trees, scheme, ignore=["id", "loss"], pos_label="ill").fit(rows, y)
    model = pickle.loads(pickle.dumps(model))

    proba = trees.fit(X, y).predict_proba(X)[:, 0]
    proba = np.where(X.age < 30, np.maximum(proba, 0.3), proba)
    np.testing.assert_allclose(model.predict_proba(rows.iloc[:, ::-1])[:, 0], proba)
    saving = proba * rows.loss - (1 - proba)
    assert ((model.predict(rows) == "ill") == (saving >= 0)).all()
    called = model.decide(rows, capacity=10).action == "ill"
    assert saving[called].sum() == pytest.approx(saving.nlargest(10).sum())
    with pytest.raises(InputError, match=r"lacks the column\(s\) 'bmi'"):
        model.predict(rows.drop(columns="bmi"))

    model.set_params(scheme=make_scheme("utility", region="bmi > 30"))
    with pytest.raises(InputError, match="'bmi', which is missing"):
        model.fit(rows, y)
    with pytest.warns(KnowledgeWarning, match="imputed values"):
        model.set_params(missing="impute").fit(rows, y)


def test_calibration_gives_probabilities_to_a_classifier_without_any():
    X, y = draw(0, 6000)
    with pytest.raises(InputError, match="gives no probabilities"):
        PriorClassifier(LinearSVC()).fit(X, y)
    model = PriorClassifier(LinearSVC(), calibration="sigmoid").fit(X, y)
    np.testing.assert_allclose(model.predict_proba(X)[:, 1], expit(X[:, 0] - 0.5), atol=0.02)


def test_a_prevalence_shifts_the_probabilities():
    X, y = draw(0, 6000)
    model = PriorClassifier(LogisticRegression(), make_scheme("lin", prevalence=0.1)).fit(X, y)
    np.testing.assert_allclose(model.predict_proba([[2.7]])[0, 1], 0.5, atol=0.03)  # log 9 + ½


@pytest.mark.slow
def test_a_guarantee_holds_for_a_classifier_that_memorises():
    guarantee = make_scheme("guarantee", mistake="miss", cap=0.1, confidence=0.8)
    model = PriorClassifier(KNeighborsClassifier(25, weights="distance"), guarantee)
    grid = np.linspace(-4, 6, 1001)
    rates = [
        np.average(model.fit(*draw(seed)).predict(grid[:, None]) == 0, weights=norm.pdf(grid, 1))
        for seed in range(100)
    ]
    assert 5 <= np.sum(np.greater(rates, 0.1)) <= binom.ppf(0.999, 100, 0.2)


def test_a_rate_limit_is_met_on_held_out_probabilities():
    cap = make_scheme("rate_limit", mistake="miss", cap=0.2)
    model = PriorClassifier(RandomForestClassifier(30, random_state=0), cap).fit(*draw(0, 1500))
    X, y = draw(1, 4000)
    assert np.mean(model.predict(X[y == 1]) == 0) == pytest.approx(0.2, abs=0.06)


def test_a_frozen_model_of_three_classes_takes_a_cost_table():
    X, y = load_iris(return_X_y=True)
    fitted = LogisticRegression(max_iter=500).fit(X, y)
    prices = np.array([[0, 1, 1], [1, 0, 1], [1, 30, 0]])
    table = {action: dict(enumerate(prices[:, action])) for action in range(3)}
    model = PriorClassifier(FrozenEstimator(fitted), make_scheme("actions", table=table))
    expected = (fitted.predict_proba(X) @ prices).argmin(axis=1)
    assert (model.fit(X[::10], y[::10]).predict(X) == expected).all()


def test_a_misspelt_column_and_saving_get_advice(tmp_path):
    X = pd.DataFrame({"amount": draw(0)[0][:, 0]})
    with pytest.raises(InputError, match="Did you mean 'amount'"):
        PriorClassifier(LogisticRegression(), make_scheme("lin", fn_cost="amout")).fit(
            X, X.amount > 0
        )
    with pytest.raises(InputError, match="pickle"):
        save(PriorClassifier(LogisticRegression()).fit(X, X.amount > 0), tmp_path / "model")
