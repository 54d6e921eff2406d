"""The problems of a search, which differ only in the kernel and in a factor on each row's cost."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from priorsvm._data.matrices import Matrix, take_rows
from priorsvm._model.landmarks import choose_landmarks, mass_by_stratum
from priorsvm._model.plan import Plan
from priorsvm._problem.definition import Problem, ProblemRows
from priorsvm._tuning.folds import Fold
from priorsvm.exceptions import InputError
from priorsvm.schemes._invariance import VirtualSamples


@dataclass(frozen=True, eq=False)
class GridFold:
    """A fold, on the rows of the problem."""

    factor: np.ndarray  # the share of each row's cost that is learned from; 1 on a rule's mesh
    held: np.ndarray  # the positions of the rows that are held out
    held_weight: np.ndarray  # the sample weight that is held out in each of those
    sample_weight: np.ndarray  # that is learned from, for each row of the sample


@dataclass(frozen=True, eq=False)
class Grid:
    """All that a worker needs to fit one kernel at every C, rule weight and fold."""

    problem: Problem  # at C = 1
    strata: np.ndarray
    Cs: list[float]
    rule_factors: list[np.ndarray]  # each scales the cost of every row; 1 on training rows
    folds: list[GridFold]
    tol: float

    @classmethod
    def of(
        cls, plan: Plan, Cs: list[float], rule_weights: list[tuple[float, ...]], folds: list[Fold]
    ) -> Grid:
        ones = np.ones(len(plan.training.sample.y))
        return cls(
            plan.bare,
            plan.strata,
            Cs,
            [plan.per_row(ones, factors) for factors in rule_weights],
            _on_problem_rows(plan, folds),
            plan.settings.tol,
        )

    def rows(self, factor: np.ndarray) -> tuple[np.ndarray, ProblemRows]:
        """The positions at which the factor is above 0, and those rows with their costs scaled."""
        kept = np.flatnonzero(factor)
        rows = self.problem.rows.take(kept)
        return kept, replace(rows, cost=rows.cost * factor[kept])

    def landmarks(self, count: int) -> Matrix:
        """Rows to build a basis on, chosen as for `landmarks=count`."""
        rows = self.problem.rows
        mass = mass_by_stratum(self.strata, rows.cost)
        return take_rows(rows.X, choose_landmarks(self.strata, mass, count))


def _on_problem_rows(plan: Plan, folds: list[Fold]) -> list[GridFold]:
    converted = []
    for fold in folds:
        share = fold.train / plan.training.sample.weight
        # A held-out row takes its copies with it, which would give its label away.
        on_meshes = [
            share if isinstance(part.mesh, VirtualSamples) else 1.0 for part in plan.meshes
        ]
        factor = plan.per_row(share, on_meshes)
        test = plan.per_row(fold.test, [0.0] * len(plan.meshes))
        converted.append(GridFold(factor, np.flatnonzero(test), test[test > 0], fold.train))
    one_sided = any(len(np.unique(plan.bare.rows.y[fold.factor > 0])) < 2 for fold in converted)
    if one_sided or not any(len(fold.held) for fold in converted):
        raise InputError(
            "With these weights, cv leaves a fold empty or with one class. Use fewer folds."
        )
    return converted
