"""The native solver for linear constraints: Mehrotra's primal–dual interior-point method.

With z = (θ, b, v) in the span's coordinates, the problem is

    minimise    ½‖θ‖² + Σ cost·loss(margin − A·z)    subject to    B·z ≥ lower_bound.

A hinge row is itself an inequality, with a multiplier m that is bounded by its cost (exponent 1)
or that relaxes it in proportion (exponent 2). So those rows join the constraints, as

    M·z + ridge·m + slack − surplus = lower_bound,    surplus·m = 0,    slack·(cost − m) = 0,

and only a smooth loss stays in the objective. Each step solves one system of the size of z.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve, qr

from priorsvm._data.matrices import dense
from priorsvm._parallel import single_threaded_blas
from priorsvm._problem.definition import Problem, Solution
from priorsvm._solvers.certificate import PrimalDualPoint, certify
from priorsvm._solvers.options import INTERIOR_POINT, SolverOptions
from priorsvm._solvers.span import Span
from priorsvm.exceptions import SolverError

Target = np.ndarray | float

_MAX_STEPS = 100
_PATIENCE = 20  # steps without a better gap
_TARGET_GAP = 1e-9  # the last digits take only a step or two, and make the constraints hold tightly
_MAX_SHARE_TO_REDUCE = 0.85  # rows for each coordinate
_FRACTION_TO_BOUNDARY = 0.995
_REGULARISATION = 1e-15  # of each diagonal entry, so that a singular system can be factored
_SUFFICIENT_DECREASE = 1e-4
_ROUNDING = 1e-13
_MAX_HALVINGS = 30


@single_threaded_blas()
def solve_interior_point(problem: Problem, options: SolverOptions) -> Solution:
    """The best certified point on the way to the optimum."""
    span = options.span_of(problem)
    system = _KKTSystem(problem, span)
    point = system.start()
    best = None
    with np.errstate(all="ignore"):  # an infeasible problem diverges
        for step in range(1, (options.max_iter or _MAX_STEPS) + 1):
            try:
                point = system.step(point)
            except (LinAlgError, ValueError):  # the system is singular, or not finite
                break
            solution = certify(problem, span, system.candidate(point, step), INTERIOR_POINT)
            options.report("gap", solution.gap)
            if best is None or solution.gap < best.gap:
                best = solution
            has_stalled = best.gap <= options.tol and solution is not best
            if best.gap <= min(_TARGET_GAP, options.tol) or has_stalled:
                break
            if step - best.iterations > _PATIENCE:
                break
    if best is None:
        raise SolverError(
            'interior_point could not take a step. Scale the columns, or use solver="auto".'
        )
    return best


@dataclass(frozen=True, eq=False)
class _InteriorPoint:
    """An iterate, or a direction. `slack` and `upper_gap` = cost − m belong to the bounded rows."""

    z: np.ndarray
    m: np.ndarray
    surplus: np.ndarray
    slack: np.ndarray
    upper_gap: np.ndarray

    @property
    def positives(self) -> np.ndarray:
        return np.concatenate([self.m, self.surplus, self.slack, self.upper_gap])

    @property
    def complementarity(self) -> float:
        """The mean of the complementary products, which are 0 at the optimum."""
        pairs = len(self.m) + len(self.slack)
        return float(self.m @ self.surplus + self.slack @ self.upper_gap) / max(pairs, 1)

    def moved(self, direction: _InteriorPoint, length: float) -> _InteriorPoint:
        pairs = zip(vars(self).values(), vars(direction).values(), strict=True)
        return _InteriorPoint(*(value + length * change for value, change in pairs))

    def max_step(self, direction: _InteriorPoint) -> float:
        """The longest step that keeps every positive part positive."""
        fastest_fall = np.max(-direction.positives / self.positives, initial=0)
        return 1 / fastest_fall if fastest_fall else np.inf


class _KKTSystem:
    """The optimality conditions. M holds any hinge rows, then the constraints, then v ≥ 0."""

    def __init__(self, problem: Problem, span: Span) -> None:
        self.problem = problem
        self.span = span
        rows, loss = problem.rows, problem.loss
        of_rows, of_constraints, _ = problem.positions()
        F = dense(span.features)[span.index]
        rank = F.shape[1]
        if problem.fit_intercept:
            F = np.column_stack([F, problem.functionals.is_value])
        n_slopes = rows.G.shape[1]
        A = np.column_stack([rows.y[:, None] * F[of_rows], rows.G])
        blocks = [
            np.pad(constraint.matrix @ F[at], [(0, 0), (0, n_slopes)])
            for constraint, at in zip(problem.constraints, of_constraints, strict=True)
        ]
        matrix = np.vstack([A, *blocks, np.eye(n_slopes, A.shape[1], F.shape[1])])

        # The optimal θ is a combination of the matrix's rows. If they are few, as when each
        # constraint is on a pair of points, z is in an orthonormal basis of them.
        self.basis = None
        if len(matrix) < _MAX_SHARE_TO_REDUCE * rank:
            self.basis, triangle = qr(matrix[:, :rank].T, mode="economic", check_finite=False)
            matrix = np.hstack([triangle.T, matrix[:, rank:]])
            rank = len(triangle)
        self.is_theta = (np.arange(matrix.shape[1]) < rank) * 1.0

        n_smooth = len(rows) if loss.dual_ridge is None else 0
        n_constraints = len(matrix) - len(rows)
        self.smooth = rows.take(slice(n_smooth))  # the rows whose loss stays in the objective
        self.A, self.M = np.split(matrix, [n_smooth])
        bounds = [rows.margin[n_smooth:], *(c.lower_bound for c in problem.constraints)]
        self.lower_bound = np.concatenate([*bounds, np.zeros(n_slopes)])
        cost = rows.cost[n_smooth:]
        self.ridge = np.append((loss.dual_ridge or 0.0) / cost, np.zeros(n_constraints))
        self.typical_m = np.append(cost, np.full(n_constraints, rows.cost.mean()))
        self.bounded = slice(len(rows) if loss.is_piecewise_linear else 0)  # m ≤ cost

    def start(self) -> _InteriorPoint:
        size = 1 + np.abs(self.lower_bound)
        m = self.typical_m / 2
        z = np.zeros(len(self.is_theta))
        return _InteriorPoint(z, m, size, size[self.bounded], m[self.bounded])

    def step(self, point: _InteriorPoint) -> _InteriorPoint:
        """Mehrotra's predictor, which aims the products at 0, and then the centred corrector."""
        direction_to = self._factor(point)
        predicted = direction_to(0.0, 0.0)
        reached = point.moved(predicted, min(point.max_step(predicted), 1)).complementarity
        current = point.complementarity
        target = current * (reached / current) ** 3 if current else 0.0
        direction = direction_to(
            target - predicted.m * predicted.surplus, target - predicted.slack * predicted.upper_gap
        )
        length = min(_FRACTION_TO_BOUNDARY * point.max_step(direction), 1)
        if len(self.smooth):
            length = self._backtrack(point, direction, length)
        return point.moved(direction, length)

    def candidate(self, point: _InteriorPoint, step: int) -> PrimalDualPoint:
        problem = self.problem
        rank = int(self.is_theta.sum())
        theta, b, v = np.split(point.z, [rank, rank + problem.fit_intercept])
        coef = self.span.coefficients(theta if self.basis is None else self.basis @ theta)
        ends = np.cumsum([len(problem.rows), *(len(c.lower_bound) for c in problem.constraints)])
        a, *duals, _ = np.split(np.append(self._derivatives(point.z)[0], point.m), ends)
        return PrimalDualPoint(coef, float(b.sum()), v, a, step, duals)

    def _derivatives(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each smooth row's multiplier and curvature."""
        slope, curvature = self.problem.loss.derivatives(self.smooth.margin - self.A @ z, 1.0)
        return self.smooth.cost * slope, self.smooth.cost * curvature

    def _factor(self, point: _InteriorPoint) -> Callable[[Target, Target], _InteriorPoint]:
        """The Newton direction, as a function of the targets for m·surplus and slack·upper_gap."""
        M, A, bounded = self.M, self.A, self.bounded
        a, curvature = self._derivatives(point.z)
        dual_residual = self.is_theta * point.z - M.T @ point.m - A.T @ a
        primal_residual = M @ point.z + self.ridge * point.m - point.surplus - self.lower_bound
        primal_residual[bounded] += point.slack
        scaling = self.ridge + point.surplus / point.m
        scaling[bounded] += point.slack / point.upper_gap

        root = np.vstack([M / np.sqrt(scaling)[:, None], A * np.sqrt(curvature)[:, None]])
        hessian = root.T @ root
        diagonal = hessian.diagonal() * (1 + _REGULARISATION * len(hessian)) + self.is_theta
        np.fill_diagonal(hessian, diagonal)
        factor = cho_factor(hessian.T, overwrite_a=True)

        def direction_to(surplus_product: Target, slack_product: Target) -> _InteriorPoint:
            surplus_change = surplus_product / point.m - point.surplus
            slack_change = slack_product / point.upper_gap - point.slack
            rhs = surplus_change - primal_residual
            rhs[bounded] -= slack_change
            z = cho_solve(factor, M.T @ (rhs / scaling) - dual_residual, check_finite=False)
            m = (rhs - M @ z) / scaling
            surplus = surplus_change - m * point.surplus / point.m
            slack = slack_change + m[bounded] * point.slack / point.upper_gap
            return _InteriorPoint(z, m, surplus, slack, -m[bounded])

        return direction_to

    def _backtrack(self, point: _InteriorPoint, direction: _InteriorPoint, length: float) -> float:
        """Shorten the step until the Lagrangian falls, since a smooth loss is not quadratic."""
        constraint_gradient = self.M.T @ (point.m + direction.m)

        def lagrangian(z: np.ndarray) -> float:
            loss = self.smooth.cost @ self.problem.loss.value(self.smooth.margin - self.A @ z)
            return self.is_theta @ z**2 / 2 + loss - constraint_gradient @ z

        a, _ = self._derivatives(point.z)
        slope = (self.is_theta * point.z - self.A.T @ a - constraint_gradient) @ direction.z
        current = lagrangian(point.z)
        for _ in range(_MAX_HALVINGS):
            decrease = current - lagrangian(point.z + length * direction.z)
            if decrease >= -_SUFFICIENT_DECREASE * length * slope - _ROUNDING * abs(current):
                break
            length /= 2
        return length
