"""The baseline of a plain Gaussian SVM, tuned on a grid, with Platt's sigmoid for its risks."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from priorsvm._data.conversion import as_table
from priorsvm._data.matrices import Matrix
from priorsvm._data.sampling import SamplingUnits
from priorsvm._data.splits import IndexPair, Splitter
from priorsvm._estimators.svc import PriorSVC
from priorsvm._evaluation.encoded import encoder_for

_WIDTHS = (0.03, 0.2, 1, 4)  # multiples of gamma="scale"
_CS = (0.5, 3, 20, 150)
_FOLDS = 4
_TOL = 1e-3  # scores on held-out rows are far noisier than this
_STRETCH = 10  # of the scores, which leaves a sigmoid's default penalty negligible
_MOST_ROWS_TUNED = 5000  # the grid takes 64 fits
_FEWEST_KEPT = 200  # of a rare class, when those rows are drawn
_ITERATIONS = 2000


class CalibratedSVM(ClassifierMixin, BaseEstimator):
    """The setting whose held-out scores give the least log loss, calibrated by scikit-learn."""

    def fit(
        self,
        X: Matrix,
        y: np.ndarray,
        sample_weight: np.ndarray | None = None,
        groups: np.ndarray | None = None,
        counts: np.ndarray | None = None,
    ) -> CalibratedSVM:
        self.classes_, outcome = np.unique(y, return_inverse=True)
        units = SamplingUnits.of(as_table(X), outcome, sample_weight, counts, groups)
        scale = encoder_for(X, units.total_weight, standardize=False).gamma
        listed, splits = Splitter(units, self.classes_).expanded_folds(_FOLDS)
        X, outcome = X[listed.rows], outcome[listed.rows]
        weight = units.weight[listed.rows] * listed.counts
        tuned_on = X, outcome, weight, _for_tuning(outcome, splits)
        tried = [each for width in _WIDTHS for each in _along_C(width * scale, *tuned_on)]
        _, svm = min(tried, key=lambda each: each[0])
        self.calibrated_ = CalibratedClassifierCV(svm, cv=splits, ensemble=False)
        self.calibrated_.fit(X, outcome, sample_weight=weight)
        return self

    def predict_proba(self, X: Matrix) -> np.ndarray:
        return self.calibrated_.predict_proba(X)


def _for_tuning(outcome: np.ndarray, splits: list[IndexPair]) -> list[IndexPair]:
    """The splits, or of a large table a random part of them."""
    random = np.random.default_rng(0)
    sizes = np.bincount(outcome)
    share = np.maximum(_MOST_ROWS_TUNED / len(outcome), _FEWEST_KEPT / sizes)
    is_kept = random.random(len(outcome)) < share[outcome]
    kept = [(inner[is_kept[inner]], held[is_kept[held]]) for inner, held in splits]
    return [(inner, held) for inner, held in kept if len(held)]


def _along_C(
    gamma: float, X: Matrix, outcome: np.ndarray, weight: np.ndarray, splits: list[IndexPair]
) -> Iterator[tuple[float, PriorSVC]]:
    """For each C, the log loss and the unfitted SVM. Each fold has its own, which starts warm."""
    rows = np.concatenate([held for _, held in splits])
    template = PriorSVC(gamma=gamma, standardize=False, tol=_TOL)
    svms = [clone(template).set_params(warm_start=True) for _ in splits]
    for C in _CS:
        by_fold = [
            svm.set_params(C=C)
            .fit(X[inner], outcome[inner], weight[inner])
            .decision_function(X[held])
            for svm, (inner, held) in zip(svms, splits, strict=True)
        ]
        scores = _STRETCH * np.concatenate(by_fold).reshape(len(rows), -1)
        sigmoid = LogisticRegression(max_iter=_ITERATIONS).fit(scores, outcome[rows], weight[rows])
        loss = log_loss(outcome[rows], sigmoid.predict_proba(scores), sample_weight=weight[rows])
        yield loss, clone(template).set_params(C=C)
