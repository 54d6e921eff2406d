"""The folds of a search, as shares of each row's weight, and the scoring of their held-out rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import log_softmax

from priorsvm._data.labels import outcomes_of
from priorsvm._data.splits import CV, Subset
from priorsvm._data.table import TableLike
from priorsvm._decision.policy import OrdinalPolicy, Policy
from priorsvm._model.formulation import Formulation
from priorsvm._model.training_set import TrainingSet
from priorsvm._problem.losses import Hinge, Softplus
from priorsvm.exceptions import InputError
from priorsvm.schemes._knowledge import Sample, subsample
from priorsvm.schemes._weights import cost_unit


@dataclass(frozen=True, eq=False)
class Fold:
    """A split as shares, since the cases of one distinct row may lie on both sides."""

    train_share: np.ndarray
    test_share: np.ndarray

    @cached_property
    def test_rows(self) -> np.ndarray:
        return np.flatnonzero(self.test_share)

    def take(self, rows: np.ndarray) -> Fold:
        return Fold(self.train_share[rows], self.test_share[rows])

    def training_sample(self, sample: Sample) -> Sample:
        rows = np.flatnonzero(self.train_share)
        return subsample(sample, rows, (self.train_share * sample.weight)[rows])

    def on_problem_rows(self, formulation: Formulation) -> Fold:
        """Virtual samples stay in their source's fold. A rule's mesh is always trained on."""
        share, meshes = self.train_share, [part.mesh for part in formulation.meshes]
        on_meshes = [share if mesh._is_virtual else 1.0 for mesh in meshes]
        test_share = formulation.per_row(self.test_share, [0.0] * len(meshes))
        return Fold(formulation.per_row(share, on_meshes), test_share)

    def on_sample_rows(self, formulation: Formulation) -> Fold:
        """The inverse of `on_problem_rows`. A row that the scheme left out is on neither side."""
        n_rows = np.maximum(formulation.to_sample_rows(np.ones(len(self.train_share))), 1)
        train, test = map(formulation.to_sample_rows, (self.train_share, self.test_share))
        return Fold(train / n_rows, test / n_rows)


def make_folds(cv: CV, X: TableLike, training: TrainingSet) -> list[Fold]:
    """The folds that `cv` describes, on the rows of the sample."""
    data, weight = training.data, training.sample.weight

    def share_of(part: Subset) -> np.ndarray:
        rows = training.unique_rows.inverse[part.rows]
        totals = np.bincount(rows, data.weight[part.rows] * part.counts, len(weight))
        return totals / training.weight_scale / weight

    splits = data.splitter.splits(cv, X)
    return [Fold(share_of(train), share_of(test)) for train, test in splits]


def problem_folds(formulation: Formulation, folds: list[Fold]) -> list[Fold]:
    """The folds on the rows of the problem, of which the scheme may have left some out."""
    folds = [fold.on_problem_rows(formulation) for fold in folds]
    y, is_own = formulation.base.rows.y, formulation.is_training_row
    n_classes = min(len(np.unique(y[is_own & (fold.train_share > 0)])) for fold in folds)
    if n_classes < 2 or not any(len(fold.test_rows) for fold in folds):
        raise InputError(
            "With these weights, cv leaves a fold empty or with one class. Use fewer folds."
        )
    return folds


class ValidationSet:
    """Each fold's held-out rows, one fold after another. Their costs sum to the sample's weight."""

    def __init__(self, formulation: Formulation, sample: Sample, folds: list[Fold]) -> None:
        """The folds are on the rows of the formulation. `sample` has the rows' own classes."""
        held = np.concatenate([fold.test_rows for fold in folds])
        share = np.concatenate([fold.test_share[fold.test_rows] for fold in folds])
        origin, rows = formulation.origin[held], formulation.base.rows.take(held)
        self.sample = subsample(sample, origin, sample.weight[origin] * share)
        if rows.point is not None:  # with counts, a point is held out in several folds
            number = np.repeat(np.arange(len(folds)), [len(fold.test_rows) for fold in folds])
            rows = replace(rows, point=number * len(sample.y) + origin)
        total = rows.cost @ share
        self.rows = replace(rows, cost=rows.cost * share * sample.weight.sum() / total)
        scheme = formulation.settings.scheme
        weight = self.sample.weight * scheme.frequency_weights(sample)[origin]
        total *= cost_unit(scheme, sample) / scheme.utility_unit
        self.mean_cost = total / weight[rows.points.first].sum()  # of a case's rows, as stated
        loss = formulation.base.loss  # in a regression, the error itself counts, with no smoothing
        self.loss = Hinge() if isinstance(loss, Softplus) and not loss.has_proba else loss

    def losses(self, F: np.ndarray) -> np.ndarray:
        """The total loss of each candidate's F. With a last axis of classes, it is the log loss."""
        rows = self.rows
        if F.ndim == 2:
            return self.loss.value(rows.margin - rows.y * F) @ rows.cost
        outcome = outcomes_of(self.sample.y)
        return -log_softmax(F, axis=-1)[:, np.arange(len(outcome)), outcome] @ rows.cost

    def quantile_calibration_error(self, F: np.ndarray) -> np.ndarray:
        """For each candidate's F, how far it is from the quantile that a regression's costs ask.

        That is the slope of their total as every prediction moves towards its costlier side.
        """
        rows = self.rows
        costlier = np.sign(rows.points.sums(rows.y * rows.cost))[rows.points.inverse]
        return (
            np.abs((rows.margin > rows.y * F) @ (costlier * rows.y * rows.cost)) / rows.cost.sum()
        )

    def utility(self, F: np.ndarray, policy: Policy | None) -> float:
        """Of the decisions that the policy makes from one candidate's F, or of a regression's F."""
        sample, rows = self.sample, self.rows
        if policy is None:
            return float(-self.mean_cost * self.losses(F[None])[0] / rows.cost.sum())
        if isinstance(policy, OrdinalPolicy):  # each fold has its own thresholds, which F holds
            by_case = np.argsort(rows.points.numbers, kind="stable").reshape(rows.points.size, -1)
            policy = replace(policy, class_thresholds=-F[by_case])
            sample, F = subsample(sample, by_case[:, 0]), np.zeros(len(by_case))
        return float(policy.utility(sample.X, F, outcomes_of(sample.y), sample.weight))
