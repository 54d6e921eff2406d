"""The folds of a search, its problems on them, and the scoring of their held-out rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from priorsvm._data.splits import CV, Splitter, Subset
from priorsvm._data.table import TableLike
from priorsvm._decision.policy import Policy
from priorsvm._model.formulation import Formulation
from priorsvm._model.predictor import SolverStats
from priorsvm._model.training_set import TrainingSet
from priorsvm._problem.definition import Problem, ProblemRows
from priorsvm._problem.losses import Loss
from priorsvm.exceptions import InputError
from priorsvm.kernels._expansion import Expansion
from priorsvm.schemes._knowledge import Sample, subsample

TEMPERATURE = 4.0  # a candidate's share in an average falls by e for this much total held-out loss


@dataclass(frozen=True, eq=False)
class Fold:
    """A split as weights, since the cases of one distinct row may lie on both sides."""

    train_share: np.ndarray  # of each row's weight
    test_weight: np.ndarray

    @cached_property
    def test_rows(self) -> np.ndarray:
        return np.flatnonzero(self.test_weight)

    def training_sample(self, sample: Sample) -> Sample:
        rows = np.flatnonzero(self.train_share)
        return subsample(sample, rows, (self.train_share * sample.weight)[rows])

    def on_problem_rows(self, formulation: Formulation) -> Fold:
        """Virtual samples stay in their source's fold. A rule's mesh is always trained on."""
        share, meshes = self.train_share, [part.mesh for part in formulation.meshes]
        on_meshes = [1.0 if mesh._virtual_sample is None else share for mesh in meshes]
        test_weight = formulation.per_row(self.test_weight, [0.0] * len(meshes))
        return Fold(formulation.per_row(share, on_meshes), test_weight)


def make_folds(cv: CV, X: TableLike, training: TrainingSet) -> list[Fold]:
    """The folds that `cv` describes, on the rows of the sample."""
    data, weight = training.data, training.sample.weight

    def weight_of(part: Subset) -> np.ndarray:
        rows = training.unique_rows.inverse[part.rows]
        totals = np.bincount(rows, data.weight[part.rows] * part.counts, len(weight))
        return totals / training.weight_unit

    splits = Splitter(data.units, training.labels.outcomes).splits(cv, X)
    return [Fold(weight_of(train) / weight, weight_of(test)) for train, test in splits]


@dataclass(frozen=True, eq=False)
class ProblemGrid:
    """All that a worker needs to fit one kernel at every C, rule weight and fold.

    Those problems differ only in a factor on each row's cost.
    """

    problem: Problem  # at C = 1
    Cs: list[float]
    rule_factors: list[np.ndarray]  # 1 on training rows
    folds: list[Fold]  # on the problem's rows
    tol: float

    @classmethod
    def of(
        cls,
        formulation: Formulation,
        Cs: list[float],
        rule_weights: list[tuple[float, ...]],
        folds: list[Fold],
    ) -> ProblemGrid:
        problem = formulation.base
        folds = [fold.on_problem_rows(formulation) for fold in folds]
        n_classes = min(len(np.unique(problem.rows.y[fold.train_share > 0])) for fold in folds)
        if n_classes < 2 or not any(len(fold.test_rows) for fold in folds):
            raise InputError(
                "With these weights, cv leaves a fold empty or with one class. Use fewer folds."
            )
        ones = np.ones(len(formulation.training.sample.y))
        rule_factors = [formulation.per_row(ones, weights) for weights in rule_weights]
        return cls(problem, Cs, rule_factors, folds, formulation.settings.tol)

    def rows(self, factor: np.ndarray) -> tuple[ProblemRows, np.ndarray]:
        """The rows at which the factor is above 0, with their costs scaled, and their positions."""
        kept = np.flatnonzero(factor)
        rows = self.problem.rows.take(kept)
        return replace(rows, cost=rows.cost * factor[kept]), kept


@dataclass(frozen=True, eq=False)
class EnsembleMember:
    """One kernel's part of the tuned model: a weighted sum of its fits on all rows."""

    f: Expansion
    b: float
    v: np.ndarray
    stats: SolverStats


@dataclass(frozen=True, eq=False)
class ValidationSet:
    """Each fold's held-out rows, one fold after another. The last axis of any F runs over them."""

    sample: Sample  # with the weight that was held out
    rows: ProblemRows  # with costs that add up to one pass over the data, at a mean row weight of 1
    loss: Loss

    @classmethod
    def of(cls, formulation: Formulation, grid: ProblemGrid) -> ValidationSet:
        held = np.concatenate([fold.test_rows for fold in grid.folds])
        weight = np.concatenate([fold.test_weight[fold.test_rows] for fold in grid.folds])
        sample, origin = formulation.training.sample, formulation.origin[held]
        rows = grid.problem.rows.take(held)
        cost = rows.cost * weight / sample.weight[origin]
        cost *= sample.weight.sum() / cost.sum()
        return cls(subsample(sample, origin, weight), replace(rows, cost=cost), grid.problem.loss)

    def head(self, n_samples: int) -> ValidationSet:
        rows = np.arange(n_samples)
        return ValidationSet(subsample(self.sample, rows), self.rows.take(rows), self.loss)

    def row_losses(self, F: np.ndarray) -> np.ndarray:
        return self.loss.value(self.rows.margin - self.rows.y * F) * self.rows.cost

    def losses(self, F: np.ndarray) -> np.ndarray:
        return self.row_losses(F).sum(axis=-1)

    def utilities(self, F: np.ndarray, policy: Policy) -> np.ndarray:
        return policy.utility(self.sample.X, F, self.sample.y > 0, self.sample.weight)
