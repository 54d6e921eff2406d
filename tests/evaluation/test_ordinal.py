"""`compare`, the scorers and the audit for ordered classes, against the same steps by hand."""

import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC

from priorsvm import PriorSVC, compare, make_scheme
from priorsvm._evaluation.baselines import _platt_loss
from priorsvm.exceptions import InputError
from priorsvm.metrics import audit, check_knowledge, evaluate, utility_scorer
from tests.evaluation.loans import FOLDS, X, compare_one, linear

ORDER = ["low", "mid", "high"]  # not as they sort
LATENT = 2 * X.a + np.random.default_rng(1).logistic(size=len(X))
Y = pd.cut(LATENT, [-np.inf, -1, 1.5, np.inf], labels=ORDER)
RISING = make_scheme("monotone", column="a")
TABLE = {"wait": {"low": 0, "mid": 2, "high": 9}, "treat": {"low": 3, "mid": 1, "high": 0}}
ACTIONS = make_scheme("actions", table=TABLE)


def out_of_fold(model, method):
    fits = ((model.fit(X.iloc[train], Y[train]), test) for train, test in FOLDS.split(X))
    return np.concatenate([getattr(fitted, method)(X.iloc[test]) for fitted, test in fits])


def test_probabilities_costs_and_log_loss_are_those_of_each_folds_fit():
    ours, other = linear(RISING + ACTIONS), LogisticRegression(max_iter=1000)
    result = compare({"ours": ours, "other": other}, X, Y, cv=FOLDS, baselines=False)
    costs = pd.DataFrame(TABLE)
    for name, model in ("ours", ours), ("other + threshold", other):
        proba = pd.DataFrame(out_of_fold(model, "predict_proba"), columns=sorted(ORDER))
        assert result.risks[name].to_numpy() == pytest.approx(proba[ORDER].to_numpy(), abs=2e-3)
        assert result.table().log_loss[name] == pytest.approx(log_loss(Y, proba), rel=1e-3)
        actions = (result.risks[name] @ costs).idxmin(axis=1)
        assert result.predictions[name].tolist() == actions.tolist()
        incurred = [TABLE[action][label] for action, label in zip(actions, Y, strict=True)]
        assert result.table().cost[name] == pytest.approx(np.mean(incurred))


@pytest.mark.parametrize("model", [PriorSVC(RISING, kernel="linear"), linear(RISING), SVC()])
def test_predictions_keep_their_labels(model):
    predicted = out_of_fold(model, "predict")
    result = compare_one(model, y=Y, costs=RISING)
    assert result.predictions.m.tolist() == predicted.tolist()
    error = np.mean(predicted != Y)
    assert result.table().cost.m == pytest.approx(error)
    assert evaluate(RISING, X, Y, predicted).cost == pytest.approx(error)
    scores = cross_val_score(model, X, Y, cv=FOLDS, scoring=utility_scorer(RISING))
    assert scores.mean() == pytest.approx(-error)


@pytest.mark.usefixtures("untuned_baselines")
@pytest.mark.parametrize(("rare", "n_rows"), [("high", 1), ("high", 2), ("mid", 1)])
def test_a_class_may_be_missing_from_a_training_fold(rare, n_rows):
    kept = Y.index[Y.ne(rare)][:100].append(Y.index[Y.eq(rare)][:n_rows])
    models = {"ours": linear(RISING + ACTIONS), "hinge": PriorSVC(RISING, kernel="linear")}
    models["other"] = LogisticRegression(max_iter=1000)
    result = compare(models, X.loc[kept], Y[kept], costs=ACTIONS, cv=2, repeats=1)
    table = result.table()
    assert (table.log_loss.dropna() < 1).all() and table.log_loss.count() == 5
    assert result.risks.ours.droplevel("fold").low.corr(X.a) < -0.8
    is_treated = result.predictions.hinge.droplevel("fold") == "treat"
    assert is_treated.corr(X.a) > 0.6


@pytest.mark.filterwarnings("ignore:The data contradicts")
def test_knowledge_is_checked_along_the_order():
    falling = make_scheme("monotone", column="a", increasing=False)
    gains = check_knowledge(linear(falling), X, Y, cv=FOLDS)
    assert gains.verdict.iloc[0] == "hurts" and gains.log_loss_gain.iloc[0] < -0.2
    effect = make_scheme("effect", term="a")
    assert audit(effect, X, Y).beliefs["size"].item() == pytest.approx(2, abs=0.5)
    assert audit(effect, X, Y.cat.reorder_categories(ORDER[::-1])).beliefs["size"].item() < -1.5


def test_a_test_set_may_lack_classes():
    assert evaluate(RISING, X[:4], Y[Y == "low"][:4], ["low", "low", "low", "mid"]).error == 0.25


def test_costs_of_two_classes_are_refused():
    with pytest.raises(InputError, match="ordered ones"):
        compare(make_scheme("lin", fn_cost=3), X, Y)


@pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
def test_the_platt_baseline_is_tuned_by_the_loss_of_its_own_calibration():
    rows, y = X[["a"]], Y.cat.codes.to_numpy()
    svm = SVC().fit(rows, y)
    proba = CalibratedClassifierCV(FrozenEstimator(svm)).fit(rows, y).predict_proba(rows)
    loss = _platt_loss(10 * svm.decision_function(rows), y, np.ones(len(y)))
    assert loss == pytest.approx(log_loss(y, proba), rel=5e-3)
