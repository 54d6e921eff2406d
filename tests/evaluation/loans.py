"""The table, schemes and models that the tests of this folder share."""

import numpy as np
import pandas as pd
from sklearn.model_selection import (
    KFold,
    cross_val_predict,
)

from priorsvm import PriorSVC, compare, make_scheme

FOLDS = KFold(3)
LIN = make_scheme("lin", fn_cost=4)
FORMULA_COSTS = make_scheme("lin", fn_cost="0.5 * amount", fp_cost=20, tp_cost=20)
ACTION_COSTS = {"wait": {0: 0, 1: 20}, "test": {0: 1, 1: 3}, "treat": {0: 4, 1: 0}}
ACTIONS = make_scheme("actions", table=ACTION_COSTS)
COSTS = make_scheme("utility", region="age > 60", region_cost=5, fp_cost=2, fn_cost=6)


def loans(rows=300, seed=0):
    random = np.random.default_rng(seed)
    X = pd.DataFrame({"a": random.normal(size=rows), "b": random.normal(size=rows)})
    y = (2 * X.a - 1 > random.logistic(size=rows)).to_numpy().astype(int)
    return X.assign(amount=random.uniform(10, 300, rows)), y


X, Y = loans()


def linear(scheme, **more):
    return PriorSVC(scheme, kernel="linear", loss="logistic", **more)


def compare_one(model, rows=X, y=Y, **settings):
    return compare({"m": model}, rows, y, **({"cv": FOLDS, "baselines": False} | settings))


def out_of_fold_proba(model, rows=X):
    return cross_val_predict(model, rows, Y, cv=FOLDS, method="predict_proba")[:, 1]
