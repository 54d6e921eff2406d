"""The native solver for linear constraints: Mehrotra's primal–dual interior-point method.

With z = (θ, b, v) in the span's coordinates, the problem is

    minimise    ½‖θ‖² + Σ cost·loss(margin − A·z)    subject to    B·z ≥ lower_bound.

A hinge row is itself an inequality, with a multiplier m that is bounded by its cost (exponent 1)
or that relaxes it in proportion (exponent 2). So those rows join the constraints, as

    M·z + ridge·m + slack − surplus = lower_bound,    surplus·m = 0,    slack·(cost − m) = 0,

and only a smooth loss stays in the objective. Each step solves one system of the size of z.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve, qr

from priorsvm._data.matrices import dense
from priorsvm._problem.definition import Problem, Solution
from priorsvm._problem.losses import Loss
from priorsvm._solvers.certificate import PrimalDualPoint, certify
from priorsvm._solvers.options import INTERIOR_POINT, SolverOptions
from priorsvm._solvers.span import Span
from priorsvm.exceptions import SolverError

_MAX_STEPS = 100
_PATIENCE = 20  # steps without a better gap
_TARGET_GAP = 1e-9  # the last digits take only a step or two, and make the constraints hold tightly
_MAX_SHARE_TO_REDUCE = 0.85  # rows for each coordinate
_FRACTION_TO_BOUNDARY = 0.995
_REGULARISATION = 1e-15  # of each diagonal entry, so that a singular system can be factored
_SUFFICIENT_DECREASE = 1e-4
_ROUNDING = 1e-13
_MAX_HALVINGS = 30


def solve_interior_point(problem: Problem, options: SolverOptions) -> Solution:
    """The best certified point on the way to the optimum."""
    span = options.span_of(problem)
    form = _InequalityForm.of(problem, span)
    best = None
    points = islice(_central_path(form), options.max_iter or _MAX_STEPS)
    with np.errstate(all="ignore"):  # an infeasible problem diverges
        for step, point in enumerate(points, start=1):
            solution = certify(
                problem, span, _candidate(problem, span, form, point, step), INTERIOR_POINT
            )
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
class _SmoothRows:
    """Rows whose loss stays in the objective. There may be none."""

    A: np.ndarray
    margin: np.ndarray
    cost: np.ndarray
    loss: Loss

    def total(self, z: np.ndarray) -> float:
        return float(self.cost @ self.loss.value(self.margin - self.A @ z))

    def derivatives(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's multiplier and its curvature."""
        slope, curvature = self.loss.derivatives(self.margin - self.A @ z, 1.0)
        return self.cost * slope, self.cost * curvature


@dataclass(frozen=True, eq=False)
class _InequalityForm:
    """The inequalities are the hinge rows, if any, then the constraints, then v ≥ 0."""

    axes: np.ndarray | None  # of θ in the span's coordinates, if z has fewer
    is_theta: np.ndarray  # 1 for the entries of z that the norm penalises
    smooth: _SmoothRows
    M: np.ndarray
    lower_bound: np.ndarray
    ridge: np.ndarray
    cost: np.ndarray  # for the other inequalities, a typical size of their multipliers
    bounded: int  # how many of the first multipliers are at most their cost

    @classmethod
    def of(cls, problem: Problem, span: Span) -> _InequalityForm:
        rows = problem.rows
        loss = problem.loss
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
        B = np.vstack([*blocks, np.eye(n_slopes, A.shape[1], F.shape[1])])
        lower_bound = np.concatenate(
            [*(c.lower_bound for c in problem.constraints), np.zeros(n_slopes)]
        )

        axes = None
        if len(A) + len(B) < _MAX_SHARE_TO_REDUCE * rank:
            axes, reduced = _reduce_by_qr(np.vstack([A, B]), rank)
            A, B = np.split(reduced, [len(A)])
            rank = axes.shape[1]

        n_hinge = 0 if loss.dual_ridge is None else len(rows)
        return cls(
            axes=axes,
            is_theta=(np.arange(A.shape[1]) < rank) * 1.0,
            smooth=_SmoothRows(A[n_hinge:], rows.margin[n_hinge:], rows.cost[n_hinge:], loss),
            M=np.vstack([A[:n_hinge], B]),
            lower_bound=np.append(rows.margin[:n_hinge], lower_bound),
            ridge=np.append((loss.dual_ridge or 0.0) / rows.cost[:n_hinge], np.zeros(len(B))),
            cost=np.append(rows.cost[:n_hinge], np.full(len(B), rows.cost.mean())),
            bounded=n_hinge if loss.is_piecewise_linear else 0,
        )


def _reduce_by_qr(matrix: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray]:
    """Orthonormal axes for the rows' first `rank` columns, and the matrix on those.

    The optimal θ is a combination of these rows. A constraint on a pair of points is one row.
    """
    axes, triangle = qr(matrix[:, :rank].T, mode="economic", check_finite=False)
    return axes, np.hstack([triangle.T, matrix[:, rank:]])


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
        changes = vars(direction)
        return _InteriorPoint(
            **{name: current + length * changes[name] for name, current in vars(self).items()}
        )

    def max_step(self, direction: _InteriorPoint) -> float:
        """The longest step that keeps every positive part positive."""
        fastest_fall = np.max(-direction.positives / self.positives, initial=0)
        return 1 / fastest_fall if fastest_fall else np.inf


def _central_path(form: _InequalityForm) -> Iterator[_InteriorPoint]:
    """One iterate after another, until the Newton system fails."""
    size = 1 + np.abs(form.lower_bound)
    half = form.cost / 2
    bounded = slice(form.bounded)
    point = _InteriorPoint(np.zeros(len(form.is_theta)), half, size, size[bounded], half[bounded])
    while True:
        try:
            point = _predictor_corrector(form, point)
        except (LinAlgError, ValueError):  # the system is singular, or no longer finite
            return
        yield point


def _predictor_corrector(form: _InequalityForm, point: _InteriorPoint) -> _InteriorPoint:
    """Mehrotra's predictor step, which aims the products at 0, and then the centred corrector."""
    direction_to = _newton_system(form, point)
    predicted = direction_to(0.0, 0.0)
    reached = point.moved(predicted, min(point.max_step(predicted), 1)).complementarity
    current = point.complementarity
    target = current * (reached / current) ** 3 if current else 0.0
    direction = direction_to(
        target - predicted.m * predicted.surplus, target - predicted.slack * predicted.upper_gap
    )
    length = min(_FRACTION_TO_BOUNDARY * point.max_step(direction), 1)
    if len(form.smooth.cost):
        length = _backtrack(form, point, direction, length)
    return point.moved(direction, length)


Products = np.ndarray | float


def _newton_system(
    form: _InequalityForm, point: _InteriorPoint
) -> Callable[[Products, Products], _InteriorPoint]:
    """Factor the system once. The result takes the targets for m·surplus and for slack·spare."""
    M = form.M
    A = form.smooth.A
    bounded = slice(form.bounded)
    a, curvature = form.smooth.derivatives(point.z)
    dual_residual = form.is_theta * point.z - M.T @ point.m - A.T @ a
    primal_residual = M @ point.z + form.ridge * point.m - point.surplus - form.lower_bound
    primal_residual[bounded] += point.slack
    scaling = form.ridge + point.surplus / point.m
    scaling[bounded] += point.slack / point.upper_gap

    root = np.vstack([M / np.sqrt(scaling)[:, None], A * np.sqrt(curvature)[:, None]])
    hessian = root.T @ root
    diagonal = hessian.diagonal() * (1 + _REGULARISATION * len(hessian)) + form.is_theta
    np.fill_diagonal(hessian, diagonal)
    factor = cho_factor(hessian.T, overwrite_a=True)

    def direction_to(surplus_product: Products, slack_product: Products) -> _InteriorPoint:
        surplus_change = surplus_product / point.m - point.surplus
        slack_change = slack_product / point.upper_gap - point.slack
        wanted = surplus_change - primal_residual
        wanted[bounded] -= slack_change
        z = cho_solve(factor, M.T @ (wanted / scaling) - dual_residual, check_finite=False)
        m = (wanted - M @ z) / scaling
        surplus = surplus_change - m * point.surplus / point.m
        slack = slack_change + m[bounded] * point.slack / point.upper_gap
        return _InteriorPoint(z, m, surplus, slack, -m[bounded])

    return direction_to


def _backtrack(
    form: _InequalityForm, point: _InteriorPoint, direction: _InteriorPoint, length: float
) -> float:
    """Shorten the step until the Lagrangian falls, since a smooth loss is not quadratic."""
    constraint_gradient = form.M.T @ (point.m + direction.m)

    def lagrangian(z: np.ndarray) -> float:
        return form.is_theta @ z**2 / 2 + form.smooth.total(z) - constraint_gradient @ z

    a, _ = form.smooth.derivatives(point.z)
    slope = (form.is_theta * point.z - form.smooth.A.T @ a - constraint_gradient) @ direction.z
    current = lagrangian(point.z)
    for _ in range(_MAX_HALVINGS):
        fall = current - lagrangian(point.z + length * direction.z)
        if fall >= -_SUFFICIENT_DECREASE * length * slope - _ROUNDING * abs(current):
            break
        length /= 2
    return length


def _candidate(
    problem: Problem, span: Span, form: _InequalityForm, point: _InteriorPoint, step: int
) -> PrimalDualPoint:
    theta, b, v = np.split(point.z, np.cumsum([int(form.is_theta.sum()), problem.fit_intercept]))
    if form.axes is not None:
        theta = form.axes @ theta
    of_smooth_rows, _ = form.smooth.derivatives(point.z)
    ends = np.cumsum([len(problem.rows), *(len(c.lower_bound) for c in problem.constraints)])
    a, *constraint_duals, _ = np.split(np.append(of_smooth_rows, point.m), ends)
    return PrimalDualPoint(span.coefficients(theta), float(b.sum()), v, a, step, constraint_duals)
