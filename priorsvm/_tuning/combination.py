"""Make one model of the grid: an average of many points, or a refit of the best."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from priorsvm._data.matrices import take_rows
from priorsvm._model.fit import Certificate
from priorsvm._model.plan import Plan
from priorsvm._model.predictor import Predictor
from priorsvm._problem.definition import Solution
from priorsvm._solvers.dispatch import solve
from priorsvm._solvers.options import LOW_RANK, SolverOptions
from priorsvm._tuning.grid import Grid, GridFold
from priorsvm._tuning.paths import LogisticPath
from priorsvm.exceptions import InputError
from priorsvm.kernels._base import Kernel
from priorsvm.kernels._learned import SoftBoxKernel
from priorsvm.kernels._standard import Linear

TEMPERATURE = 4.0  # a grid point's share falls by e for this much total held-out loss
_NEGLIGIBLE = 1e-3  # of the largest share
_EXACT_CONSTRAINED_ROWS = 1000  # beyond this, a fit with convex knowledge is made on landmarks
_CONSTRAINED_LANDMARKS = 300


@dataclass(frozen=True, eq=False)
class Combination:
    """The tuned function, and what is known of it."""

    plan: Plan
    predictor: Predictor
    slopes: np.ndarray
    certificate: Certificate
    shares: np.ndarray  # of each grid point
    held_out: np.ndarray  # its values on the held-out rows, when made without them


def average(
    plan: Plan, paths: list[LogisticPath], losses: np.ndarray, Cs: Sequence[float]
) -> Combination:
    """Average the log-odds over the grid, favouring the points with a low held-out loss.

    The prior is in proportion to 1/√C, since a few rows of a class cannot expose too large a C.
    """
    shares = softmax(-losses / TEMPERATURE - np.log(Cs) / 2)
    shares[shares < _NEGLIGIBLE * shares.max()] = 0
    shares /= shares.sum()

    parts = [path.weighted_sum(own) for path, own in zip(paths, shares, strict=True) if own.any()]
    predictor = plan.predictor_of([f for f, _ in parts], sum(b for _, b in parts))
    fits = [fit for path in paths for along_C in path.fits for fit in along_C]
    slopes = shares.ravel() @ np.array([fit.v for fit in fits])
    used = [fit for fit, share in zip(fits, shares.ravel(), strict=True) if share]
    worst_gap = float(max(fit.gap for fit in used))
    certificate = Certificate(None, worst_gap, LOW_RANK, max(fit.steps for fit in used))
    held_out = np.tensordot(shares, [path.held_out for path in paths], 3)
    return Combination(plan, predictor, slopes, certificate, shares, held_out)


@dataclass(frozen=True, eq=False)
class Refit:
    """One point of the grid, to be fitted exactly and with all of the convex knowledge."""

    plan: Plan
    grid: Grid
    kernel: Kernel
    rule_factor: np.ndarray
    C: float

    def combination(self, shares: np.ndarray, held_out: np.ndarray) -> Combination:
        """The fit on all rows. `held_out` is what the search found here without the knowledge."""
        plan, solution = self._solve(self.plan, self.rule_factor)
        if plan.imposed:
            try:
                held_out = np.concatenate([self._held_out(plan, fold) for fold in self.grid.folds])
            except InputError as error:
                raise InputError(
                    f"The model cannot be tuned, since its constraints fail on a fold: {error} "
                    "PriorSVC fits it without folds."
                ) from error
        predictor = plan.predictor(solution)
        return Combination(plan, predictor, solution.v, Certificate.of(solution), shares, held_out)

    def _held_out(self, fitted: Plan, fold: GridFold) -> np.ndarray:
        """F on a fold's held-out rows, after a fit with the knowledge on its other rows."""
        rows = np.flatnonzero(fold.sample_weight)
        sample = fitted.training.sample._take(rows, fold.sample_weight[rows])
        # What refining found holds of any rows, so it need not be searched for again.
        found = {item.name: replace(item, refine=None) for item in fitted.knowledge if item.refine}
        stated = fitted.settings.scheme.knowledge(sample)
        plan = replace(self.plan, knowledge=[found.get(item.name, item) for item in stated])
        _, solution = self._solve(plan, self.rule_factor * fold.factor)
        return solution.f(take_rows(self.grid.problem.rows.X, fold.held)) + solution.b

    def _solve(self, plan: Plan, factor: np.ndarray) -> tuple[Plan, Solution]:
        kept, rows = self.grid.rows(factor)
        kernel = self.plan.taught(self.kernel, factor)
        landmarks = None
        is_large = np.count_nonzero(self.rule_factor) > _EXACT_CONSTRAINED_ROWS
        if plan.imposed and is_large and not isinstance(kernel, SoftBoxKernel | Linear):
            landmarks = self.grid.landmarks(_CONSTRAINED_LANDMARKS)
        bare = replace(plan.bare, rows=rows, kernel=kernel, landmarks=landmarks)
        plan = replace(plan, bare=bare, origin=plan.origin[kept], strata=plan.strata[kept])
        controls = SolverOptions(self.grid.tol)
        return plan.solve(self.C, lambda problem: solve(problem, "auto", controls))
