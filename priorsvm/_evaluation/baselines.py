"""Usual practice, which any new method has to beat."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import logit
from sklearn.linear_model import LogisticRegression

from priorsvm._data.encoder import Encoder, Summary
from priorsvm._data.table import Matrix, Table
from priorsvm._estimators.svc import PriorSVC
from priorsvm._tuning.folds import make_splits
from priorsvm.schemes._base import Scheme, label_of
from priorsvm.schemes._costs import log_cost_ratio
from priorsvm.schemes._mangasarian_wild import MangasarianWild

FLAG_ALL, FLAG_REGION = "flag all", "flag the region"
LOGISTIC, PLATT = "logistic regression", "Platt + threshold"
_STRETCH = 10  # of the scores, which leaves the sigmoid's default penalty negligible


@dataclass(frozen=True, eq=False)
class Fold:
    """One outer training set and its test rows."""

    train: Table
    test: Table
    positive: np.ndarray
    weight: np.ndarray
    groups: np.ndarray | None
    encoder: Encoder

    @classmethod
    def of(
        cls, train: Table, test: Table, positive: np.ndarray, weight: np.ndarray, groups: Any
    ) -> Fold:
        return cls(
            train,
            test,
            positive,
            weight,
            groups,
            Encoder.of(train, Summary.of(train, weight), True, True),
        )

    def encoded(self) -> tuple[Matrix, Matrix]:
        return self.encoder(self.encoder.filled(self.train)), self.encoder(
            self.encoder.filled(self.test)
        )


def flag_the_region(costs: Scheme, table: Table) -> np.ndarray:
    """Flag where misses are made dearer or a rule asserts the positive class."""
    false_positive, false_negative = costs.class_costs()
    flagged = log_cost_ratio(costs, table) > np.log(false_negative / false_positive) + 1e-12
    for part in costs._parts():
        if isinstance(part, MangasarianWild) and label_of(part.side) > 0:
            flagged |= part.regions()[0].contains(table)
    return flagged


def log_odds_baselines(costs: Scheme, fold: Fold) -> dict[str, np.ndarray]:
    """Each baseline's log-odds on the test rows, in the population if a prevalence is stated."""
    train, test = fold.encoded()
    shift = 0.0
    if (prevalence := costs._prevalence()) is not None:
        shift = logit(prevalence) - logit(np.average(fold.positive, weights=fold.weight))
    linear = LogisticRegression(max_iter=2000).fit(train, fold.positive, fold.weight)
    return {
        LOGISTIC: linear.decision_function(test) + shift,
        PLATT: _platt(fold, train, test) + shift,
    }


def _platt(fold: Fold, train: Matrix, test: Matrix) -> np.ndarray:
    """The plain Gaussian SVM whose Platt-scaled held-out scores have the least log loss."""
    y, weight = fold.positive, fold.weight
    splits = make_splits(4, y, fold.groups)
    best: tuple[Any, ...] = (np.inf,)
    for width in (0.03, 0.2, 1, 4):
        models = [
            PriorSVC(gamma=width * fold.encoder.gamma, standardize=False, tol=1e-3, warm_start=True)
            for _ in splits
        ]
        for C in (0.5, 3, 20, 150):
            scores = np.empty((len(y), 1))
            for model, (inner, held) in zip(models, splits, strict=True):
                scores[held, 0] = (
                    model.set_params(C=C)
                    .fit(train[inner], y[inner], weight[inner])
                    .decision_function(train[held])
                )
            scores *= _STRETCH
            sigmoid = LogisticRegression().fit(scores, y, weight)
            loss = weight @ np.logaddexp(0, np.where(y, -1, 1) * sigmoid.decision_function(scores))
            if loss < best[0]:
                best = loss, models[0].get_params(deep=False), sigmoid
    return best[2].decision_function(
        _STRETCH * PriorSVC(**best[1]).fit(train, y, weight).decision_function(test)[:, None]
    )
