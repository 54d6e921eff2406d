"""The policy on other libraries' probabilities."""

import pickle

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from scipy.special import expit
from scipy.stats import binom, norm
from sklearn.datasets import load_iris
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from xgboost import XGBClassifier

from priorsvm import PriorClassifier, PriorSVC, compare, make_scheme, save
from priorsvm.exceptions import InfeasibleError, InputError, KnowledgeWarning

SMALL = {"n_estimators": 20, "max_depth": 2, "n_jobs": 1}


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


@pytest.mark.parametrize(
    ("weighted", "param"),
    [
        (XGBClassifier(scale_pos_weight=4), "scale_pos_weight"),
        (LGBMClassifier(is_unbalance=True), "is_unbalance"),
        (make_pipeline(LogisticRegression(class_weight="balanced")), "class_weight"),
        (FrozenEstimator(LogisticRegression(class_weight={1: 4}).fit(*draw(0))), "class_weight"),
        (GridSearchCV(XGBClassifier(), {"scale_pos_weight": [1, 4]}), "scale_pos_weight"),
    ],
)
def test_class_weights_are_refused_without_a_calibration(weighted, param):
    with pytest.raises(InputError, match=f"{param} distorts"):
        PriorClassifier(weighted).fit(*draw(0))


@pytest.mark.parametrize("booster", [XGBClassifier(**SMALL), LGBMClassifier(verbose=-1, **SMALL)])
def test_scale_pos_weight_weights_the_positive_class_and_calibration_undoes_it(booster):
    X, y = draw(0, 2000)
    labels = np.where(y, "bad", "good")
    PriorClassifier(booster.set_params(scale_pos_weight=1)).fit(X, y)
    booster.set_params(scale_pos_weight=4)
    model = PriorClassifier(booster, calibration="sigmoid", pos_label="bad").fit(X, labels)
    error = model.predict_proba(X)[:, 0] - expit(X[:, 0] - 0.5)
    assert abs(error.mean()) < 0.02 and np.abs(error).mean() < 0.07
    inside = model.estimator_.calibrated_classifiers_[0].estimator.predict_proba(X)[:, 0]
    assert inside.mean() == pytest.approx(booster.fit(X, y).predict_proba(X)[:, 1].mean(), abs=0.01)


def test_compare_judges_a_weighted_booster_as_it_is_and_with_true_probabilities():
    (X, y), booster = draw(0, 1000), XGBClassifier(scale_pos_weight=4, **SMALL)
    train, test = np.arange(700), np.arange(700, 1000)
    given = {"costs": make_scheme("lin", fn_cost=4), "pos_label": "bad", "cv": [(train, test)]}
    result = compare({"xgb": booster}, X, np.where(y, "bad", "good"), baselines=False, **given)
    expected = booster.fit(X[train], y[train]).predict(X[test])
    np.testing.assert_array_equal(result.predictions.xgb == "bad", expected)
    assert result.risks["xgb + threshold"].mean() == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize(
    ("classifier", "cause"),
    [
        (LGBMClassifier(early_stopping_rounds=5, verbose=-1), "passes no eval_set"),
        (XGBClassifier(early_stopping_rounds=5), "passes no eval_set"),
        (HistGradientBoostingClassifier(categorical_features=["job"]), r"\('job'\) out of categ"),
        (LGBMClassifier(num_leaves=1, verbose=-1), "LGBMClassifier failed to fit: .*num_leaves"),
    ],
)
def test_a_failed_fit_names_its_cause(classifier, cause):
    X, y = draw(0)
    rows = pd.DataFrame({"job": np.where(X[:, 0] > 0, "temp", "fixed")})
    scheme = make_scheme("monotone", column="job", order=["fixed", "temp"])
    with pytest.raises(InputError, match=cause):
        PriorClassifier(classifier, scheme).fit(rows, y)


def test_compare_judges_each_model_with_its_own_missing():
    X, y = draw(0)
    X[np.arange(len(y)) % 5 == 0] = np.nan
    trees, scheme = LGBMClassifier(verbose=-1, **SMALL), make_scheme("lin", fn_cost=4)
    median = make_pipeline(SimpleImputer(strategy="median"), LogisticRegression())
    models = {
        "native": PriorClassifier(trees, scheme),
        "pipeline": PriorClassifier(median, scheme),
        "imputing": PriorClassifier(trees, scheme, missing="impute"),
        "kernel": PriorSVC(scheme, loss="logistic", missing="impute"),
    }
    train, test = np.arange(300), np.arange(300, 400)
    given = {"cv": [(train, test)], "baselines": False}  # and no costs, since the schemes are equal
    for missing in "error", "impute":
        result = compare(models, X, y, missing=missing, **given)
        for name, model in models.items():
            deployed = model.fit(X[train], y[train]).predict_proba(X[test])[:, 1]
            np.testing.assert_allclose(result.risks[name], deployed, atol=1e-9)
        assert "'native', 'pipeline', which got them unfilled" in str(result)

    by_rule = PriorClassifier(trees, make_scheme("utility", region="x0 > 1"))
    for refusing in by_rule, PriorClassifier(LogisticRegression()), scheme:
        with pytest.raises(InputError, match="^X has a missing value"):
            compare(refusing, X, y, **given)
    with pytest.warns(KnowledgeWarning, match="imputed values"):
        assert "unfilled" not in str(compare(by_rule, X, y, missing="impute", **given))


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


def test_rate_limits_that_conflict_only_on_held_out_rows_give_a_warning():
    X, y = draw(0)
    limits = make_scheme("rate_limit", mistake="miss", cap=0.05) + make_scheme(
        "rate_limit", mistake="false_alarm", cap=0.05
    )
    memorising = KNeighborsClassifier(25, weights="distance")
    with pytest.warns(KnowledgeWarning, match="cannot on the held-out rows"):
        model = PriorClassifier(memorising, limits).fit(X, y)
    assert (model.predict(X) == y).all()
    assert all(record["held_out_rate"] > 0.2 for record in model.knowledge_)
    assert [record["training_rate"] for record in model.knowledge_] == [0, 0]


def test_a_guarantee_that_breaks_a_rate_limit_is_refused_as_by_a_kernel_model():
    scheme = make_scheme("rate_limit", mistake="false_alarm", cap=0.1) + make_scheme(
        "guarantee", mistake="miss", cap=0.05
    )
    for model in PriorSVC(scheme, loss="logistic"), PriorClassifier(LogisticRegression(), scheme):
        with pytest.raises(InfeasibleError, match="breaks 'false-alarm rate at most 0.1'"):
            model.fit(*draw(0))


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


@pytest.mark.parametrize("wrap", [lambda frozen: frozen, make_pipeline])
def test_a_prevalence_needs_a_frozen_model_to_be_calibrated(wrap):
    frozen = wrap(FrozenEstimator(LogisticRegression().fit(*draw(0))))
    model = PriorClassifier(frozen, make_scheme("lin", prevalence=0.1))
    X, y = draw(1, 9000)
    is_kept = (y == 0) | (np.arange(len(y)) < 1000)  # a tenth are positive, and not a half
    with pytest.raises(InputError, match="frozen estimator is unknown"):
        model.fit(X[is_kept], y[is_kept])
    model.set_params(calibration="sigmoid").fit(X[is_kept], y[is_kept])
    assert model.predict_proba([[0.5]])[0, 1] == pytest.approx(0.1, abs=0.01)
    with pytest.raises(InputError, match="frozen estimator is not fitted again"):
        PriorClassifier(frozen, "wu_srihari").fit(X, y, confidence=0.5 + y / 2)
