"""The logistic loss on stored features, with some coefficients kept at 0 or above.

    minimise  ½·θ·θ + Σ_i cost_i·log(1 + exp(margin_i − y_i·(θ·φ_i + b) − G_i·v))

The variables form one vector z = (θ, b, v). This projected Newton method reuses its Hessian for as
long as it works, so that a path over C costs little more than one fit. A row may have cost 0.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.special import expit

from priorsvm._problem.definition import ProblemRows
from priorsvm._problem.losses import Logistic
from priorsvm._solvers.certificate import GapTerms

_MAX_STEPS = 100
_FAST_DECREASE = 0.3  # a step that predicts more of the last one's decrease needs a new Hessian
_ROWS_FOR_HESSIAN = 20_000
_SMALL = 2**17  # values of features
_HESSIANS_IN_SINGLE = 5
_JITTER = 20  # roundings of each diagonal entry
_MAX_PIVOTS = 4
_SUFFICIENT_DECREASE = 1e-4
_SHORTEST_STEP = 1e-6
_ROUNDING = 1e-14
_LOSS = Logistic()


@dataclass(frozen=True, eq=False)
class ProjectedNewtonResult:
    """Where the method stopped."""

    z: np.ndarray
    F: np.ndarray  # with G·v on the rows that have slopes
    gap: float  # infinite if it was not asked for
    steps: int


class ProjectedNewton:
    """A solver for one set of features. Each call starts where the last one ended."""

    name = "signed_newton"

    def __init__(
        self, features: np.ndarray, signed: np.ndarray, rows: ProblemRows, fit_intercept: bool
    ) -> None:
        """`features` has a row for each feature. It is centred in place, given an intercept.

        `signed` marks the features whose coefficients must be nonnegative.
        """
        self.rows = rows
        self.fit_intercept = fit_intercept
        self.mean = features.mean(axis=1) * fit_intercept
        features -= self.mean[:, None]
        self.features = features
        self.others = np.vstack([np.full(len(rows), float(fit_intercept)), rows.y * rows.G.T])
        self.rank = len(features)
        self.signed = np.concatenate([signed, [False], np.ones(rows.G.shape[1], bool)])
        self.ridge = (np.arange(len(self.signed)) < self.rank) * 1.0
        self.z = np.zeros(len(self.signed))
        self._hessians = 0
        self._hessian: np.ndarray | None = None  # of the loss, per unit of the total cost
        self._factor: tuple[np.ndarray, tuple[np.ndarray, bool]] | None = None

    def parts(self, z: np.ndarray) -> tuple[np.ndarray, float, np.ndarray]:
        """θ, b and v, for the features as they were given."""
        theta = z[: self.rank]
        return theta, float(z[self.rank] - theta @ self.mean), z[self.rank + 1 :]

    def solve(
        self, cost: np.ndarray, *, gain: float = 0.0, tol: float | None = None
    ) -> ProjectedNewtonResult:
        """Go on until a step predicts less than `gain`, or the relative gap is at most `tol`."""
        self._factor = None
        F = self._values(self.z)
        decrease = np.inf
        gap = np.inf
        steps = 0
        while True:
            t = self.rows.margin - self.rows.y * F
            a = cost * expit(t)
            neg_gradient = self._neg_gradient(a)
            if tol is not None and (gap := self._gap(cost, F, a, neg_gradient)) <= tol:
                break
            if steps == _MAX_STEPS:
                break
            descent = neg_gradient - self.ridge * self.z
            if self._hessian is None:
                self._renew_hessian(cost, t)
            direction = self._direction(descent, cost.sum())
            if descent @ direction > max(_FAST_DECREASE * decrease, gain):
                self._renew_hessian(cost, t)
                direction = self._direction(descent, cost.sum())
            decrease = descent @ direction
            if decrease <= gain:
                break
            F = self._step(cost, F, direction, decrease)
            steps += 1
        return ProjectedNewtonResult(self.z, F, gap, steps)

    def _values(self, z: np.ndarray) -> np.ndarray:
        theta = z[: self.rank].astype(self.features.dtype)
        return theta @ self.features + z[self.rank :] @ self.others

    def _neg_gradient(self, a: np.ndarray) -> np.ndarray:
        """Minus the loss's gradient."""
        signed = self.rows.y * a
        return np.append(self.features @ signed.astype(self.features.dtype), self.others @ signed)

    def _gap(self, cost: np.ndarray, F: np.ndarray, a: np.ndarray, dual: np.ndarray) -> float:
        """A sign bound's own multiplier absorbs any gradient that would take θ below 0."""
        rank = self.rank
        kept = np.flatnonzero(cost)
        rows = replace(self.rows, X=np.empty((len(cost), 0)), cost=cost).take(kept)
        gap_terms = GapTerms.of(rows, _LOSS, F[kept], rows.margin - rows.y * F[kept], a[kept])
        theta = self.z[:rank]
        dual = np.where(self.signed[:rank], np.maximum(dual[:rank], 0), dual[:rank])
        kappa = self._longest_row if self.fit_intercept else None
        penalty = float(theta @ theta) / 2
        return gap_terms.duality_gap(penalty, float(dual @ dual) / 2, kappa, self.z[rank + 1 :])[1]

    @cached_property
    def _longest_row(self) -> float:
        return float(np.sqrt(np.einsum("ij,ij->j", self.features, self.features).max()))

    def _renew_hessian(self, cost: np.ndarray, t: np.ndarray) -> None:
        slope = expit(t)
        curvature = cost * slope * (1 - slope) / cost.sum()
        kept: np.ndarray | slice = slice(None)
        if len(t) > _ROWS_FOR_HESSIAN:  # a sample of the rows in proportion to their curvature
            marks = np.cumsum(curvature) * _ROWS_FOR_HESSIAN / curvature.sum()
            curvature = np.diff(np.floor(marks), prepend=0) * curvature.sum() / _ROWS_FOR_HESSIAN
            kept = np.flatnonzero(curvature)
        # The Hessian sets only the direction, so the first few may be in single precision.
        in_float32 = self.features.size > _SMALL and self._hessians < _HESSIANS_IN_SINGLE
        self._hessians += 1
        weights = np.sqrt(curvature[kept]).astype(self.features.dtype)
        root = np.empty((len(self.z), len(weights)), np.float32 if in_float32 else weights.dtype)
        np.multiply(self.features[:, kept], weights, out=root[: self.rank], casting="same_kind")
        root[self.rank :] = self.others[:, kept] * weights
        self._hessian = root @ root.T
        self._factor = None

    def _direction(self, descent: np.ndarray, total_cost: float) -> np.ndarray:
        """The Newton step, with each nonnegative entry that it would take below 0 fixed at 0."""
        assert self._hessian is not None
        z = self.z
        free = ~(self.signed & (z <= 0) & (descent <= 0))
        for _ in range(_MAX_PIVOTS):
            direction = np.where(free, 0.0, -z)
            moved = np.flatnonzero(direction)
            rhs = descent - total_cost * (direction[moved] @ self._hessian[moved])
            direction[free] = self._solve_system(free, rhs[free] / total_cost, total_cost)
            crossing = self.signed & (z + direction < 0)
            if not crossing.any():
                break
            free &= ~crossing
        direction = np.where(self.signed, np.maximum(direction, -z), direction)
        if descent @ direction > 0:
            return direction
        gradient_step = descent / (total_cost * self._hessian.diagonal() + 1)
        return np.where(self.signed, np.maximum(gradient_step, -z), gradient_step)

    def _solve_system(self, free: np.ndarray, rhs: np.ndarray, total_cost: float) -> np.ndarray:
        assert self._hessian is not None
        dtype = self._hessian.dtype
        if self._factor is None or (self._factor[0] != free).any():
            matrix = self._hessian.copy() if free.all() else self._hessian[free][:, free]
            diagonal = matrix.diagonal() + np.maximum(self.ridge[free], _ROUNDING) / total_cost
            jitter = _JITTER * np.finfo(dtype).eps * np.sqrt(len(matrix))
            np.fill_diagonal(matrix, diagonal * (1 + jitter))
            self._factor = free.copy(), cho_factor(matrix.T, overwrite_a=True, check_finite=False)
        return cho_solve(self._factor[1], rhs.astype(dtype), check_finite=False)

    def _step(
        self, cost: np.ndarray, F: np.ndarray, direction: np.ndarray, decrease: float
    ) -> np.ndarray:
        """Move along the direction, halving until the objective falls, and return the new F."""
        change = self._values(direction)

        def objective(length: float) -> float:
            theta = (self.z + length * direction)[: self.rank]
            t = self.rows.margin - self.rows.y * (F + length * change)
            return theta @ theta / 2 + cost @ _LOSS.value(t)

        current = objective(0)
        length = 1.0
        while length > _SHORTEST_STEP:
            required = current - _SUFFICIENT_DECREASE * length * decrease + _ROUNDING * current
            if objective(length) <= required:
                break
            length /= 2
        self.z = self.z + length * direction
        return F + length * change
