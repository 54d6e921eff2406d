"""Judge fitted functions on the rows that each fold held out."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from priorsvm._decision.policy import Policy
from priorsvm._model.plan import Plan
from priorsvm._problem.definition import ProblemRows
from priorsvm._problem.losses import Loss
from priorsvm._tuning.grid import Grid
from priorsvm.schemes._knowledge import Sample


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Each fold's held-out rows, one fold after another. The last axis of any F runs over them."""

    sample: Sample  # with the weight that was held out
    rows: ProblemRows  # with costs that add up to one pass over the data, at a mean row weight of 1
    loss: Loss

    @classmethod
    def of(cls, plan: Plan, grid: Grid) -> HeldOut:
        held = np.concatenate([fold.held for fold in grid.folds])
        weight = np.concatenate([fold.held_weight for fold in grid.folds])
        sample = plan.training.sample
        rows = plan.bare.rows.take(held)
        cost = rows.cost * weight / sample.weight[plan.origin[held]]
        cost *= sample.weight.sum() / cost.sum()
        return cls(
            sample._take(plan.origin[held], weight),
            ProblemRows(rows.X, rows.y, cost, rows.margin, rows.G),
            plan.bare.loss,
        )

    def take(self, rows: slice) -> HeldOut:
        at = np.arange(len(self.rows))[rows]
        return HeldOut(self.sample._take(at, self.sample.weight[at]), self.rows.take(at), self.loss)

    def row_losses(self, F: np.ndarray) -> np.ndarray:
        """The loss of each function in each row."""
        return self.loss.value(self.rows.margin - self.rows.y * F) * self.rows.cost

    def losses(self, F: np.ndarray) -> np.ndarray:
        """The total loss of each function."""
        return self.row_losses(F).sum(axis=-1)

    def utilities(self, F: np.ndarray, policy: Policy) -> np.ndarray:
        """The utility of each function's decisions."""
        return policy.utility(self.sample.X, F, self.sample.y > 0, self.sample.weight)
