"""One kernel's share of the tuning grid: every C, rule weight and fold, each starting warm."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import eigh

from priorsvm._data.table import take_rows
from priorsvm._model.assembly import with_C
from priorsvm._model.landmarks import choose_landmarks, mass_by_stratum
from priorsvm._problem.definition import Problem, Rows
from priorsvm._runtime.threads import spans
from priorsvm._solvers.controls import Controls
from priorsvm._solvers.dispatch import solve
from priorsvm._solvers.newton import Iterate, minimise
from priorsvm._solvers.row_blocks import Block, LocalBlocks, StoredFeatures
from priorsvm.kernels._algebra import Kernel
from priorsvm.kernels._families import squared_norms
from priorsvm.kernels._span import Basis, Expansion, require_mercer

_HELD_OUT_TOL = 1e-3  # scores on held-out rows are far noisier than this


@dataclass(frozen=True, eq=False)
class Grid:
    problem: Problem  # at C = 1
    strata: np.ndarray
    Cs: list[float]
    rule_factors: list[np.ndarray]  # each scales the cost of every row; 1 on training rows
    folds: list[
        tuple[np.ndarray, np.ndarray]
    ]  # the share of each row's cost kept; the rows held out
    tol: float

    def rows(self, factor: np.ndarray) -> tuple[np.ndarray, Rows]:
        kept = np.flatnonzero(factor)
        rows = self.problem.rows.take(kept)
        return kept, replace(rows, cost=rows.cost * factor[kept])

    def landmarks(self, count: int) -> np.ndarray:
        rows = self.problem.rows
        return take_rows(
            rows.X, choose_landmarks(self.strata, mass_by_stratum(self.strata, rows.cost), count)
        )


@dataclass(frozen=True, eq=False)
class Path:
    """Arrays are indexed by rule weights, then C."""

    held_out: np.ndarray  # F on each fold's held-out rows, one fold after another
    basis: Basis | None = None
    thetas: np.ndarray | None = None  # of the fits on all rows
    fits: list[list[Iterate]] | None = None

    def average(self, shares: np.ndarray) -> tuple[Expansion, float]:
        assert self.basis is not None and self.thetas is not None and self.fits is not None
        offsets = np.array([[fit.b for fit in fits] for fits in self.fits])
        return self.basis.expansion(np.tensordot(shares, self.thetas, 2)), float(
            np.sum(shares * offsets)
        )


def hinge_path(grid: Grid, kernel: Kernel) -> Path:
    held_out = []
    for factor in grid.rule_factors:
        by_fold = []
        for share, held in grid.folds:
            rows, start, values = grid.rows(factor * share)[1], None, []
            for C in grid.Cs:
                problem = replace(grid.problem, rows=with_C(rows, C), kernel=kernel)
                start = solve(
                    problem,
                    "auto",
                    Controls(max(grid.tol, _HELD_OUT_TOL), start=start, polish=False),
                )
                values.append(start.f(take_rows(grid.problem.rows.X, held)) + start.b)
            by_fold.append(values)
        held_out.append(np.concatenate(by_fold, axis=1))
    return Path(np.array(held_out))


def logistic_path(grid: Grid, kernel: Kernel) -> Path:
    """All fits share one set of features, the kernel's leading principal components."""
    basis, directions, features = _principal_features(grid, kernel)
    problem = grid.problem
    kappa = float(np.sqrt(squared_norms(features).max())) if problem.offset else None

    def along_C(factor: np.ndarray, tol: float, starts: list[Iterate] | None) -> list[Iterate]:
        kept, rows = grid.rows(factor)
        own = StoredFeatures(take_rows(features, kept))
        fits = [Iterate.zero(features.shape[1], rows.G.shape[1])]
        for at, C in enumerate(grid.Cs):
            blocks = LocalBlocks([Block(own, with_C(rows, C), problem.loss)])
            start = starts[at] if starts else replace(fits[-1], hessian=None)
            if starts and at:  # this fold differs from the full fit much as it did at the last C
                start = replace(
                    start,
                    theta=start.theta + fits[-1].theta - starts[at - 1].theta,
                    b=start.b + fits[-1].b - starts[at - 1].b,
                )
            fit = minimise(blocks, problem.loss, kappa, start, tol, Controls(tol))
            fits.append(replace(fit, sums=None))
        return fits[1:]

    fits, held_out, held_out_tol = [], [], 10 * grid.tol
    for factor in grid.rule_factors:
        fits.append(along_C(factor, grid.tol, None))
        by_fold = [
            [
                features[held] @ fit.theta + fit.b
                for fit in along_C(factor * share, held_out_tol, fits[-1])
            ]
            for share, held in grid.folds
        ]
        held_out.append(np.concatenate(by_fold, axis=1))
    thetas = np.array([[fit.theta for fit in row] for row in fits]) @ directions.T
    return Path(
        np.array(held_out),
        basis,
        thetas,
        [[replace(fit, hessian=None) for fit in row] for row in fits],
    )


def _principal_features(grid: Grid, kernel: Kernel) -> tuple[Basis, np.ndarray, np.ndarray]:
    X = grid.problem.rows.X
    rank = int(min(np.clip(4 * np.sqrt(X.shape[0]), 150, 500), max(2**26 / X.shape[0], 50)))
    landmarks = grid.landmarks(max(2 * rank, 600))
    require_mercer(kernel, landmarks)
    basis = Basis.spanning(kernel, landmarks, cutoff=1e-9)
    if len(basis) <= rank:
        return basis, np.eye(len(basis)), basis.features(X)
    sample = basis.features(X[:: -(-X.shape[0] // 2500)])
    directions = eigh(sample.T @ sample, driver="evd")[1][:, -rank:]
    if len(sample) == X.shape[0]:
        return basis, directions, sample @ directions
    return (
        basis,
        directions,
        np.vstack([basis.features(X[at]) @ directions for at in spans(X.shape[0], 2**14)]),
    )
