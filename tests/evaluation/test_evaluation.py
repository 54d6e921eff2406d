import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.model_selection import GridSearchCV, KFold, TunedThresholdClassifierCV, cross_val_score
from sklearn.tree import DecisionTreeClassifier

from priorsvm import PriorSVC, PriorSVCCV, compare, make_scheme
from priorsvm.exceptions import InputError
from priorsvm.metrics import audit, evaluate, utility_scorer

COSTS = make_scheme("utility", region="age > 60", region_cost=5, fp_cost=2, fn_cost=6)


def test_metrics_by_hand():
    X = pd.DataFrame({"age": [70, 70, 70, 30, 30]})
    result = evaluate(
        COSTS, X, list("ppnpn"), list("nppnn"), pos_label="p", sample_weight=[1, 1, 2, 3, 3]
    )
    assert (result.error, result.class_cost, result.cost, result.utility) == pytest.approx(
        (0.6, 2.8, 5.2, -2.6)
    )
    assert result.mistakes.loc["age > 60"].to_numpy().tolist() == [[4, 2, 1, 2], [6, 3, 3, 0]]
    assert evaluate(COSTS, X, [1] * 5, [1] * 5).error == 0
    assert evaluate(
        make_scheme("lin", prevalence=0.1), [[0], [0]], [0, 1], [1, 1]
    ).error == pytest.approx(0.9)
    with pytest.raises(InputError, match="3 labels"):
        evaluate(COSTS, X, [0, 1, 0, 1, 1], [-1, 1, -1, 1, 1])


def test_audit_finds_disagreement_overlap_and_contradiction():
    X, y = np.arange(40.0)[:, None], np.arange(40) >= 20
    rules = make_scheme("mangasarian_wild", region="x0 < 25") + make_scheme(
        "mangasarian_wild", region="x0 > 24.5", side="negative"
    )
    rules += make_scheme("utility", region="x0 > 35")
    found = audit(rules, X, y)
    assert found.rules[["rows", "positives"]].to_numpy().tolist() == [[25, 5], [15, 15], [4, 4]]
    assert found.rules.disagreeing[:2].tolist() == [20, 15]
    assert found.overlaps[["rows", "contradict"]].to_numpy().tolist() == [[0, True], [4, False]]
    assert [
        sum(word in line for line in found.findings)
        for word in ("disagrees", "contradict", "too few")
    ] == [2, 1, 1]


def test_compare_against_plain_cross_validation(patients):
    X, y = patients
    models = {
        "svm": PriorSVC(COSTS),
        "always": DummyClassifier(strategy="constant", constant="ill"),
        "never": DummyClassifier(strategy="constant", constant="well"),
        "tree": DecisionTreeClassifier(random_state=0),
    }
    result = compare(models, X, y, pos_label="ill", cv=KFold(4))
    expected = -2 * cross_val_score(
        PriorSVC(COSTS, pos_label="ill"), X, y, cv=KFold(4), scoring=utility_scorer()
    )
    np.testing.assert_allclose(result.folds["svm"], expected)

    table = result.table(reference="flag all")
    assert set(table.index) == {
        *models,
        *(f"{name} + threshold" for name in ("always", "never", "tree")),
        "boosted trees",
        "flag all",
        "flag the region",
        "logistic regression",
        "Platt + threshold",
    }
    assert table.cost["flag all"] == pytest.approx(2 * np.mean(y == "well"))
    assert table.difference_se["svm"] == pytest.approx(
        np.sqrt((1 / 4 + 1 / 3) * np.var(expected - result.folds["flag all"], ddof=1))
    )
    assert table.verdict[["always", "flag all", "never"]].tolist() == [
        "within noise",
        "reference",
        "dearer",
    ]
    misses = result.mistakes.misses["flag the region"]["age > 60"]
    assert misses.tolist() == [0, np.sum((y == "ill") & (X.age <= 60))]
    assert "Misses inside each region" in str(result)


def test_compare_routes_confidences_groups_and_missing_values(patients):
    X, y = patients
    X.loc[3, "bmi"] = np.nan
    extra = {
        "confidence": np.linspace(0.2, 1, 240),
        "groups": np.arange(240) // 3,
        "missing": "impute",
        "cv": 2,
        "repeats": 1,
    }
    models = [COSTS + make_scheme("wu_srihari"), "original", PriorSVCCV(loss="hinge")]
    first, second = (
        compare(models, X, y, costs=COSTS, pos_label="ill", n_jobs=n, **extra) for n in (None, 2)
    )
    assert first.folds.equals(second.folds)
    assert first.table().cost["utility + wu_srihari"] < first.table().cost["original"]


def test_compare_refuses_ambiguity(patients):
    for models, message in (
        ([COSTS, "lin"], "costs="),
        ({"flag all": COSTS}, "baseline"),
        ([COSTS, 3], "classifier"),
    ):
        with pytest.raises(InputError, match=message):
            compare(models, *patients, pos_label="ill")


def test_the_scorer_gets_weights_among_other_scorers(noisy):
    X, y = noisy
    scheme = make_scheme("lin", fn_cost=3)
    weight = np.linspace(0.5, 3, len(y))
    train, test = np.arange(80), np.arange(80, 120)
    scoring = {"utility": utility_scorer(), "accuracy": "accuracy"}
    search = GridSearchCV(
        PriorSVC(scheme), {"C": [1]}, scoring=scoring, refit="utility", cv=[(train, test)]
    ).fit(X, y, sample_weight=weight)
    wrong = PriorSVC(scheme).fit(X[train], y[train], weight[train]).predict(X[test]) != y[test]
    cost = np.average(wrong * np.where(y[test], 3, 1), weights=weight[test])
    assert search.best_score_ == pytest.approx(-cost)


def test_a_threshold_tuner_is_told_why_it_cannot_use_the_scorer(noisy):
    tuner = TunedThresholdClassifierCV(PriorSVC(loss="logistic"), scoring=utility_scorer())
    with pytest.raises(InputError, match="threshold tuner"):
        tuner.fit(*noisy)
