"""A given kernel's share of the grid: every rule weight, fold and C, each fit starting warm."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import eigh

from priorsvm._data.matrices import take_rows
from priorsvm._model.assembly import with_C
from priorsvm._model.kernel_learning.lesson import Course
from priorsvm._parallel import batch_slices
from priorsvm._solvers.dispatch import solve, solve_path
from priorsvm._solvers.options import SolverOptions
from priorsvm._solvers.row_blocks import NewtonIterate
from priorsvm._tuning.grid import Grid, GridFold
from priorsvm.kernels._base import Kernel, require_mercer
from priorsvm.kernels._expansion import Expansion, NystromBasis
from priorsvm.kernels._standard import squared_norms

_HELD_OUT_TOL = 1e-3  # scores on held-out rows are far noisier than this
_LOOSER_ON_FOLDS = 10
_COMPONENTS = (150, 500)  # the least and the most; in between, 4·√rows
_STORED_VALUES = 2**26  # half a gigabyte of features, unless that leaves fewer components than
_FEWEST_COMPONENTS = 50
_LEAST_LANDMARKS = 600
_RANK_CUTOFF = 1e-9
_ROWS_FOR_COMPONENTS = 2500
_ROWS_AT_A_TIME = 2**14


@dataclass(frozen=True, eq=False)
class Path:
    """`held_out[rule weights, C]` is F on each fold's held-out rows, one fold after another."""

    held_out: np.ndarray


@dataclass(frozen=True, eq=False)
class LogisticPath(Path):
    """A path with its fits on all rows too, which are indexed the same way."""

    basis: NystromBasis
    thetas: np.ndarray  # coordinates in the basis
    fits: list[list[NewtonIterate]]

    def weighted_sum(self, shares: np.ndarray) -> tuple[Expansion, float]:
        """The function f and the offset b of a combination of the fits."""
        offsets = np.array([[fit.b for fit in along_C] for along_C in self.fits])
        f = self.basis.expansion(np.tensordot(shares, self.thetas, 2))
        return f, float(np.sum(shares * offsets))


def exact_path(grid: Grid, kernel: Kernel, course: Course | None) -> Path:
    """Exact fits on each fold, with the kernel learned there if it needs the `course`."""
    controls = SolverOptions(max(grid.tol, _HELD_OUT_TOL), polish=False)

    def along_C(rule_factor: np.ndarray, fold: GridFold) -> list[np.ndarray]:
        _, rows = grid.rows(rule_factor * fold.factor)
        held_rows = take_rows(grid.problem.rows.X, fold.held)
        taught = kernel if course is None else kernel._learned(course.lesson(fold.factor))
        solution = None
        values = []
        for C in grid.Cs:
            problem = replace(grid.problem, rows=with_C(rows, C), kernel=taught)
            solution = solve(problem, "auto", replace(controls, start=solution))
            values.append(solution.f(held_rows) + solution.b)
        return values

    held_out = [
        np.hstack([along_C(rule_factor, fold) for fold in grid.folds])
        for rule_factor in grid.rule_factors
    ]
    return Path(np.array(held_out))


def logistic_path(grid: Grid, kernel: Kernel) -> LogisticPath:
    """All fits share one set of features, the kernel's leading principal components."""
    basis, directions, features = _principal_features(grid, kernel)
    fits = []
    held_out = []
    for rule_factor in grid.rule_factors:
        on_all_rows = _along_C(grid, features, rule_factor, grid.tol)
        by_fold = []
        for fold in grid.folds:
            factor = rule_factor * fold.factor
            on_fold = _along_C(grid, features, factor, _LOOSER_ON_FOLDS * grid.tol, on_all_rows)
            by_fold.append([features[fold.held] @ fit.theta + fit.b for fit in on_fold])
        fits.append([replace(fit, hessian=None) for fit in on_all_rows])
        held_out.append(np.hstack(by_fold))
    thetas = np.array([[fit.theta for fit in along_C] for along_C in fits]) @ directions.T
    return LogisticPath(np.array(held_out), basis, thetas, fits)


def _along_C(
    grid: Grid,
    features: np.ndarray,
    factor: np.ndarray,
    tol: float,
    on_all_rows: list[NewtonIterate] | None = None,
) -> list[NewtonIterate]:
    """A fit for each C. A fold's start from those on all rows, and the others from the last."""
    loss = grid.problem.loss
    kappa = float(np.sqrt(squared_norms(features).max())) if grid.problem.fit_intercept else None
    kept, rows = grid.rows(factor)
    path = [with_C(rows, C) for C in grid.Cs]
    return solve_path(take_rows(features, kept), path, loss, kappa, tol, on_all_rows)


def _principal_features(grid: Grid, kernel: Kernel) -> tuple[NystromBasis, np.ndarray, np.ndarray]:
    """A basis, the leading directions within it, and each row's coordinates along those."""
    X = grid.problem.rows.X
    rows = X.shape[0]
    wanted = np.clip(4 * np.sqrt(rows), *_COMPONENTS)
    affordable = max(_STORED_VALUES / rows, _FEWEST_COMPONENTS)
    rank = int(min(wanted, affordable))
    landmarks = grid.landmarks(max(2 * rank, _LEAST_LANDMARKS))
    require_mercer(kernel, landmarks)
    basis = NystromBasis.spanning(kernel, landmarks, cutoff=_RANK_CUTOFF)
    if len(basis) <= rank:
        return basis, np.eye(len(basis)), basis.features(X)

    sample = basis.features(X[:: math.ceil(rows / _ROWS_FOR_COMPONENTS)])
    _, by_rising_variance = eigh(sample.T @ sample, driver="evd")
    directions = by_rising_variance[:, -rank:]
    if len(sample) == rows:
        return basis, directions, sample @ directions
    blocks = [basis.features(X[at]) @ directions for at in batch_slices(rows, _ROWS_AT_A_TIME)]
    return basis, directions, np.vstack(blocks)
