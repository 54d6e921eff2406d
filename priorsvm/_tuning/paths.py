"""A given kernel's regularisation paths: for every rule weight and fold, warm-started along C.

Each gives F by rule weights, C and held-out row, with one fold's rows after another's.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import eigh

from priorsvm._data.matrices import take_rows
from priorsvm._model.kernel_learning import TreeKernelLearner
from priorsvm._model.predictor import SolverStats
from priorsvm._model.rows import choose_landmarks, with_C
from priorsvm._parallel import batch_slices
from priorsvm._solvers.dispatch import solve, solve_path
from priorsvm._solvers.options import LOW_RANK, SolverOptions
from priorsvm._solvers.row_blocks import NewtonIterate
from priorsvm._tuning.folds import EnsembleMember, Fold, ProblemGrid
from priorsvm.kernels._base import Kernel, require_mercer
from priorsvm.kernels._expansion import NystromBasis
from priorsvm.kernels._standard import squared_norms

_HELD_OUT_TOL = 1e-3  # scores on held-out rows are far noisier than this
_FOLD_TOL_FACTOR = 10
_COMPONENTS = (150, 500)  # the least and the most; in between, 4·√n_samples
_MAX_STORED_VALUES = 2**26  # half a gigabyte of features, unless that leaves fewer components than
_MIN_COMPONENTS = 50
_MIN_LANDMARKS = 600
_RANK_CUTOFF = 1e-9
_ROWS_FOR_COMPONENTS = 2500
_BATCH_SIZE = 2**14


def exact_path(grid: ProblemGrid, kernel: Kernel, learner: TreeKernelLearner | None) -> np.ndarray:
    """Exact fits on each fold. With a `learner`, the kernel is learned inside the fold."""
    options = SolverOptions(max(grid.tol, _HELD_OUT_TOL), polish=False)

    def path(rule_factor: np.ndarray, fold: Fold) -> list[np.ndarray]:
        rows, _ = grid.rows(rule_factor * fold.train_share)
        X_test = take_rows(grid.problem.rows.X, fold.test_rows)
        own = kernel if learner is None else kernel._learned(learner.weighted(fold.train_share))
        solution, values = None, []
        for C in grid.Cs:
            problem = replace(grid.problem, rows=with_C(rows, C), kernel=own)
            solution = solve(problem, "auto", replace(options, start=solution))
            values.append(solution.f(X_test) + solution.b)
        return values

    by_rule = [[path(factor, fold) for fold in grid.folds] for factor in grid.rule_factors]
    return np.array([np.hstack(by_fold) for by_fold in by_rule])


@dataclass(frozen=True, eq=False)
class LogisticPath:
    """Fits that share one set of features, the kernel's leading principal components."""

    F: np.ndarray
    basis: NystromBasis
    components: np.ndarray  # in the basis
    fits: list[NewtonIterate]  # on all rows, by rule weights and then C

    @classmethod
    def of(cls, grid: ProblemGrid, kernel: Kernel) -> LogisticPath:
        basis, components, features = _principal_components(grid, kernel)
        kappa = math.sqrt(squared_norms(features).max()) if grid.problem.fit_intercept else None

        def path(
            factor: np.ndarray, tol: float, starts: list[NewtonIterate] | None = None
        ) -> list[NewtonIterate]:
            rows, kept = grid.rows(factor)
            by_C = [with_C(rows, C) for C in grid.Cs]
            return solve_path(
                take_rows(features, kept), by_C, grid.problem.loss, kappa, tol, starts
            )

        fits, F = [], []
        for factor in grid.rule_factors:
            on_all_rows = path(factor, grid.tol)
            by_fold = []
            for fold in grid.folds:
                on_fold = path(factor * fold.train_share, _FOLD_TOL_FACTOR * grid.tol, on_all_rows)
                by_fold.append([features[fold.test_rows] @ fit.theta + fit.b for fit in on_fold])
            fits += [replace(fit, hessian=None) for fit in on_all_rows]
            F.append(np.hstack(by_fold))
        return cls(np.array(F), basis, components, fits)

    def weighted_sum(self, shares: np.ndarray) -> EnsembleMember:
        used = [self.fits[at] for at in np.flatnonzero(shares)]
        shares = shares[shares > 0]
        f = self.basis.expansion(self.components @ (shares @ [fit.theta for fit in used]))
        gap, steps = max(fit.gap for fit in used), max(fit.steps for fit in used)
        b, v = shares @ [fit.b for fit in used], shares @ [fit.v for fit in used]
        return EnsembleMember(f, float(b), v, SolverStats(None, float(gap), LOW_RANK, steps))


def _principal_components(
    grid: ProblemGrid, kernel: Kernel
) -> tuple[NystromBasis, np.ndarray, np.ndarray]:
    """A basis, the leading components within it, and each row's coordinates along those."""
    X, n_samples = grid.problem.rows.X, len(grid.problem.rows)
    affordable = max(_MAX_STORED_VALUES / n_samples, _MIN_COMPONENTS)
    rank = int(min(np.clip(4 * np.sqrt(n_samples), *_COMPONENTS), affordable))
    landmarks = choose_landmarks(grid.problem.rows, max(2 * rank, _MIN_LANDMARKS))
    require_mercer(kernel, landmarks)
    basis = NystromBasis.spanning(kernel, landmarks, cutoff=_RANK_CUTOFF)
    if len(basis) <= rank:
        return basis, np.eye(len(basis)), basis.features(X)

    sample = basis.features(X[:: math.ceil(n_samples / _ROWS_FOR_COMPONENTS)])
    _, by_rising_variance = eigh(sample.T @ sample, driver="evd")
    components = by_rising_variance[:, -rank:]
    if len(sample) == n_samples:
        return basis, components, sample @ components
    blocks = [basis.features(X[at]) @ components for at in batch_slices(n_samples, _BATCH_SIZE)]
    return basis, components, np.vstack(blocks)
