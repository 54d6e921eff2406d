"""Usual practice, which any new method has to beat."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import logit
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

from priorsvm._data.encoder import Encoder
from priorsvm._data.summary import Summary
from priorsvm._data.table import Matrix, Table
from priorsvm._estimators.svc import PriorSVC
from priorsvm._statement.statement import Statement
from priorsvm._tuning.splits import Split, make_splits

FLAG_ALL = "flag all"
FLAG_REGION = "flag the region"
LOGISTIC = "logistic regression"
PLATT = "Platt + threshold"

_PLATT_WIDTHS = (0.03, 0.2, 1, 4)  # multiples of gamma="scale"
_PLATT_CS = (0.5, 3, 20, 150)
_PLATT_FOLDS = 4
_PLATT_TOL = 1e-3  # scores on held-out rows are far noisier than this
_LOGISTIC_ITERATIONS = 2000  # the default of 100 can be too few on correlated columns
_ROUNDING = 1e-12  # by which a row's cost ratio may differ from the classes' and be the same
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
        cls,
        train: Table,
        test: Table,
        positive: np.ndarray,
        weight: np.ndarray,
        groups: np.ndarray | None,
    ) -> Fold:
        encoder = Encoder.of(train, Summary.of(train, weight), standardize=True, impute=True)
        return cls(train, test, positive, weight, groups, encoder)

    def encoded(self) -> tuple[Matrix, Matrix]:
        """The training and the test rows as scaled numbers, with nothing missing."""
        encoder = self.encoder
        return encoder(encoder.filled(self.train)), encoder(encoder.filled(self.test))


def flag_the_region(costs: Statement, table: Table) -> np.ndarray:
    """Flag the regions where misses are made dearer or a rule asserts the positive class."""
    false_alarm, miss = costs.class_costs
    flagged = costs.costs(table).log_ratio > np.log(miss / false_alarm) + _ROUNDING
    flagged &= np.any([region.contains(table) for region in costs.regions], axis=0)
    for claim in costs.claims(table):
        if claim.asserts > 0:
            flagged |= claim.region.contains(table)
    return flagged


def log_odds_baselines(costs: Statement, fold: Fold) -> dict[str, np.ndarray]:
    """Each baseline's log-odds on the test rows, in the population if a prevalence is stated."""
    train, test = fold.encoded()
    shift = 0.0
    if costs.prevalence is not None:
        shift = logit(costs.prevalence) - logit(np.average(fold.positive, weights=fold.weight))
    linear = LogisticRegression(max_iter=_LOGISTIC_ITERATIONS)
    linear.fit(train, fold.positive, fold.weight)
    return {
        LOGISTIC: linear.decision_function(test) + shift,
        PLATT: _platt(fold, train, test) + shift,
    }


@dataclass(frozen=True, eq=False)
class _Calibrated:
    """An unfitted SVM, the sigmoid of its held-out scores, and their log loss."""

    svm: PriorSVC
    sigmoid: LogisticRegression
    loss: float


def _platt(fold: Fold, train: Matrix, test: Matrix) -> np.ndarray:
    """The plain Gaussian SVM whose Platt-scaled held-out scores have the least log loss."""
    splits = make_splits(_PLATT_FOLDS, fold.positive, fold.groups)
    tried = [svm for width in _PLATT_WIDTHS for svm in _along_C(fold, train, splits, width)]
    best = min(tried, key=lambda calibrated: calibrated.loss)
    scores = best.svm.fit(train, fold.positive, fold.weight).decision_function(test)
    return best.sigmoid.decision_function(_STRETCH * scores[:, None])


def _along_C(fold: Fold, X: Matrix, splits: list[Split], width: float) -> Iterator[_Calibrated]:
    """One candidate for each C. Each inner fold has its own SVM, which starts warm."""
    y = fold.positive
    gamma = width * fold.encoder.gamma
    template = PriorSVC(gamma=gamma, standardize=False, tol=_PLATT_TOL, warm_start=True)
    svms = [clone(template) for _ in splits]
    for C in _PLATT_CS:
        scores = np.empty((len(y), 1))
        for svm, (inner, held) in zip(svms, splits, strict=True):
            svm.set_params(C=C).fit(X[inner], y[inner], fold.weight[inner])
            scores[held, 0] = _STRETCH * svm.decision_function(X[held])
        sigmoid = LogisticRegression().fit(scores, y, fold.weight)
        margins = np.where(y, 1, -1) * sigmoid.decision_function(scores)
        log_loss = fold.weight @ np.logaddexp(0, -margins)
        yield _Calibrated(clone(svms[0]), sigmoid, log_loss)
