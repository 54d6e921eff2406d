"""`evaluate`, `audit` and the scorers."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.model_selection import GridSearchCV, TunedThresholdClassifierCV

from priorsvm import PriorSVC, make_scheme
from priorsvm.exceptions import InputError, KnowledgeWarning, RuleError
from priorsvm.metrics import (
    audit,
    evaluate,
    risk_scorer,
    utility_scorer,
)
from tests.evaluation.loans import ACTIONS, COSTS, FORMULA_COSTS, X, Y, linear


def test_evaluate_against_a_hand_calculation():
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


def test_evaluate_takes_actions_and_says_so():
    found = evaluate(ACTIONS, [[0]] * 3, [1, 1, 0], ["wait", "test", "treat"])
    assert (found.cost, found.error) == pytest.approx((9, 2 / 3))
    assert evaluate(ACTIONS, [[0]], [1], ["test"]).cost == 3
    with pytest.raises(InputError, match=r"decide\(X"):
        evaluate(ACTIONS, [[0]] * 2, [1, 0], [1, 0])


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


def test_audit_and_fit_agree_on_whether_the_data_contradicts_a_rule():
    rows = np.arange(60.0)[:, None]
    rule = make_scheme("mangasarian_wild", region="x0 < 30", points=5)
    slightly_wrong, clearly_wrong = np.arange(60) >= 17, np.arange(60) >= 27
    assert audit(rule, rows, slightly_wrong).findings == []
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "The data contradicts")
        PriorSVC(rule).fit(rows, slightly_wrong)
    (finding,) = audit(rule, rows, clearly_wrong).findings
    assert "3 of its 30 rows" in finding
    with pytest.warns(KnowledgeWarning, match="3 of its 30 rows"):
        PriorSVC(rule).fit(rows, clearly_wrong)


def test_audit_takes_rows_of_one_class():
    scheme = make_scheme("lin", prevalence=0.1) + make_scheme("risk", at_most=0.5)
    assert audit(scheme, np.arange(20.0)[:, None], [0] * 20).findings == []


def test_the_advice_on_missing_values_can_be_followed():
    scheme = make_scheme("utility", region="x0 > 1", region_cost=5)
    rows = [[0], [4], [np.nan]]
    for function in (evaluate, lambda *given, **more: audit(*given[:3], **more)):
        with pytest.raises(RuleError, match='missing="impute"'):
            function(scheme, rows, [0, 1, 1], [0, 1, 0])
    assert evaluate(scheme, rows, [0, 1, 1], [0, 1, 0], missing="impute").cost == pytest.approx(
        5 / 3
    )
    assert audit(scheme, rows, [0, 1, 1], missing="impute").rules.rows[0] == 2


def test_the_risk_scorer_leaves_the_costs_out():
    model = linear(FORMULA_COSTS, pos_label=0).fit(X, Y)
    proba = model.predict_proba(X)[:, 0]
    assert risk_scorer()(model, X, Y) == roc_auc_score(Y == 0, proba)
    assert risk_scorer("average_precision")(model, X, Y) == average_precision_score(Y == 0, proba)
    assert roc_auc_score(Y, model.decision_function(X)) < roc_auc_score(Y == 0, proba) - 0.03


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


def test_actions_may_be_named_by_fractions():
    table = {0.0: {0: 0, 1: 9}, 0.1: {0: 1, 1: 4}, 0.25: {0: 3, 1: 0}}
    result = evaluate(make_scheme("actions", table=table), X[:3], [1, 1, 0], [0.0, 0.1, 0.25])
    assert result.cost == pytest.approx((9 + 4 + 3) / 3)


@pytest.mark.parametrize(("label", "cost"), [(True, 4.5), (False, 1.5)])
def test_a_table_of_actions_may_name_an_absent_truth_value_in_words(label, cost):
    table = {"wait": {"false": 0, "true": 9}, "act": {"false": 3, "true": 0}}
    result = evaluate(make_scheme("actions", table=table), X[:2], [label] * 2, ["wait", "act"])
    assert result.cost == cost
