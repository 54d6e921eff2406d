"""Figures published for LIBSVM, and public tables as they come."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_svmlight_file
from sklearn.model_selection import StratifiedKFold, cross_val_score

from priorsvm import PriorSVC, make_scheme
from priorsvm.metrics import utility_scorer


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
