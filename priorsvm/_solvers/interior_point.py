"""The native solver for linear constraints: Mehrotra's primal–dual interior-point method.

With z = (θ, b, v) in the span's coordinates, the problem is

    minimise    ½‖θ‖² + Σ cost·loss(margin − A·z)    subject to    B·z ≥ floor.

A hinge row is itself an inequality, with a multiplier m that is bounded by its cost (exponent 1)
or that buys it room (exponent 2). So those rows join the constraints, as

    M·z + give·m + slack − surplus = floor,    surplus·m = 0,    slack·(cost − m) = 0,

and only a smooth loss stays in the objective. Each step solves one system of the size of z.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve, qr

from priorsvm._data.table import dense
from priorsvm._problem.definition import Problem, Solution
from priorsvm._problem.losses import Loss
from priorsvm._problem.span import Span
from priorsvm._problem.verdict import Candidate, certify
from priorsvm._solvers.controls import Controls
from priorsvm.exceptions import SolverError

NAME = "interior_point"

_MOST_STEPS = 100
_PATIENCE = 20  # steps without a better gap
_AIM = 1e-9  # the last digits take only a step or two, and make the constraints hold tightly
_WORTH_REDUCING = 0.85  # rows for each coordinate
_TO_THE_EDGE = 0.995
_REGULARISATION = 1e-15  # of each diagonal entry, so that a singular system can be factored
_SUFFICIENT_DECREASE = 1e-4
_ROUNDING = 1e-13
_MOST_HALVINGS = 30


def solve_interior_point(problem: Problem, controls: Controls) -> Solution:
    """The best certified point on the way to the optimum."""
    span = controls.span_of(problem)
    program = _Program.of(problem, span)
    best = None
    points = islice(_central_path(program), controls.max_iter or _MOST_STEPS)
    with np.errstate(all="ignore"):  # an infeasible problem runs off to infinity
        for step, point in enumerate(points, start=1):
            solution = certify(problem, span, _candidate(problem, span, program, point, step), NAME)
            controls.report("gap", solution.gap)
            if best is None or solution.gap < best.gap:
                best = solution
            has_stalled = best.gap <= controls.tol and solution is not best
            if best.gap <= min(_AIM, controls.tol) or has_stalled:
                break
            if step - best.iterations > _PATIENCE:
                break
    if best is None:
        raise SolverError(f'{NAME} could not take a step. Scale the columns, or use solver="auto".')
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
class _Program:
    """The inequalities are the hinge rows, if any, then the constraints, then v ≥ 0."""

    axes: np.ndarray | None  # of θ in the span's coordinates, if z has fewer
    is_theta: np.ndarray  # 1 for the entries of z that the norm penalises
    smooth: _SmoothRows
    M: np.ndarray
    floor: np.ndarray
    give: np.ndarray
    cost: np.ndarray  # for the other inequalities, a typical size of their multipliers
    bounded: int  # how many of the first multipliers are at most their cost

    @classmethod
    def of(cls, problem: Problem, span: Span) -> _Program:
        rows = problem.rows
        loss = problem.loss
        of_rows, of_constraints, _ = problem.places()
        F = dense(span.features)[span.index]
        rank = F.shape[1]
        if problem.offset:
            F = np.column_stack([F, problem.sites.are_values])
        slopes = rows.G.shape[1]
        A = np.column_stack([rows.y[:, None] * F[of_rows], rows.G])

        blocks = [
            np.pad(constraint.matrix @ F[at], [(0, 0), (0, slopes)])
            for constraint, at in zip(problem.constraints, of_constraints, strict=True)
        ]
        B = np.vstack([*blocks, np.eye(slopes, A.shape[1], F.shape[1])])
        floor = np.concatenate([*(c.floor for c in problem.constraints), np.zeros(slopes)])

        axes = None
        if len(A) + len(B) < _WORTH_REDUCING * rank:
            axes, reduced = _on_fewer_axes(np.vstack([A, B]), rank)
            A, B = np.split(reduced, [len(A)])
            rank = axes.shape[1]

        hinged = 0 if loss.dual_ridge is None else len(rows)
        return cls(
            axes=axes,
            is_theta=(np.arange(A.shape[1]) < rank) * 1.0,
            smooth=_SmoothRows(A[hinged:], rows.margin[hinged:], rows.cost[hinged:], loss),
            M=np.vstack([A[:hinged], B]),
            floor=np.append(rows.margin[:hinged], floor),
            give=np.append((loss.dual_ridge or 0.0) / rows.cost[:hinged], np.zeros(len(B))),
            cost=np.append(rows.cost[:hinged], np.full(len(B), rows.cost.mean())),
            bounded=hinged if loss.is_piecewise_linear else 0,
        )


def _on_fewer_axes(matrix: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray]:
    """Orthonormal axes for the rows' first `rank` columns, and the matrix on those.

    The optimal θ is a combination of these rows. A constraint on a pair has two sites but one row.
    """
    axes, triangle = qr(matrix[:, :rank].T, mode="economic", check_finite=False)
    return axes, np.hstack([triangle.T, matrix[:, rank:]])


@dataclass(frozen=True, eq=False)
class _Point:
    """An iterate, or a direction. `slack` and `spare` = cost − m belong to the bounded rows."""

    z: np.ndarray
    m: np.ndarray
    surplus: np.ndarray
    slack: np.ndarray
    spare: np.ndarray

    @property
    def positives(self) -> np.ndarray:
        return np.concatenate([self.m, self.surplus, self.slack, self.spare])

    @property
    def mean_product(self) -> float:
        """The mean of the products that are 0 at the optimum."""
        pairs = len(self.m) + len(self.slack)
        return float(self.m @ self.surplus + self.slack @ self.spare) / max(pairs, 1)

    def moved(self, direction: _Point, length: float) -> _Point:
        changes = vars(direction)
        return _Point(**{name: now + length * changes[name] for name, now in vars(self).items()})

    def room(self, direction: _Point) -> float:
        """The longest step that keeps every positive part positive."""
        fastest_fall = np.max(-direction.positives / self.positives, initial=0)
        return 1 / fastest_fall if fastest_fall else np.inf


def _central_path(program: _Program) -> Iterator[_Point]:
    """One iterate after another, for as long as the arithmetic holds up."""
    size = 1 + np.abs(program.floor)
    half = program.cost / 2
    bounded = slice(program.bounded)
    point = _Point(np.zeros(len(program.is_theta)), half, size, size[bounded], half[bounded])
    while True:
        try:
            point = _next(program, point)
        except (LinAlgError, ValueError):  # the system is singular, or no longer finite
            return
        yield point


def _next(program: _Program, point: _Point) -> _Point:
    """Predict by aiming the products at 0, then aim at as much as that step could reach."""
    direction_to = _newton_system(program, point)
    predicted = direction_to(0.0, 0.0)
    reached = point.moved(predicted, min(point.room(predicted), 1)).mean_product
    now = point.mean_product
    target = now * (reached / now) ** 3 if now else 0.0
    direction = direction_to(
        target - predicted.m * predicted.surplus, target - predicted.slack * predicted.spare
    )
    length = min(_TO_THE_EDGE * point.room(direction), 1)
    if len(program.smooth.cost):
        length = _damped(program, point, direction, length)
    return point.moved(direction, length)


Products = np.ndarray | float


def _newton_system(program: _Program, point: _Point) -> Callable[[Products, Products], _Point]:
    """Factor the system once. The result takes the targets for m·surplus and for slack·spare."""
    M = program.M
    A = program.smooth.A
    bounded = slice(program.bounded)
    a, curvature = program.smooth.derivatives(point.z)
    dual_residual = program.is_theta * point.z - M.T @ point.m - A.T @ a
    primal_residual = M @ point.z + program.give * point.m - point.surplus - program.floor
    primal_residual[bounded] += point.slack
    softness = program.give + point.surplus / point.m
    softness[bounded] += point.slack / point.spare

    root = np.vstack([M / np.sqrt(softness)[:, None], A * np.sqrt(curvature)[:, None]])
    hessian = root.T @ root
    diagonal = hessian.diagonal() * (1 + _REGULARISATION * len(hessian)) + program.is_theta
    np.fill_diagonal(hessian, diagonal)
    factor = cho_factor(hessian.T, overwrite_a=True)

    def direction_to(surplus_product: Products, slack_product: Products) -> _Point:
        surplus_change = surplus_product / point.m - point.surplus
        slack_change = slack_product / point.spare - point.slack
        wanted = surplus_change - primal_residual
        wanted[bounded] -= slack_change
        z = cho_solve(factor, M.T @ (wanted / softness) - dual_residual, check_finite=False)
        m = (wanted - M @ z) / softness
        surplus = surplus_change - m * point.surplus / point.m
        slack = slack_change + m[bounded] * point.slack / point.spare
        return _Point(z, m, surplus, slack, -m[bounded])

    return direction_to


def _damped(program: _Program, point: _Point, direction: _Point, length: float) -> float:
    """Shorten the step until the Lagrangian falls, since a smooth loss is not its own parabola."""
    pull = program.M.T @ (point.m + direction.m)

    def lagrangian(z: np.ndarray) -> float:
        return program.is_theta @ z**2 / 2 + program.smooth.total(z) - pull @ z

    a, _ = program.smooth.derivatives(point.z)
    slope = (program.is_theta * point.z - program.smooth.A.T @ a - pull) @ direction.z
    now = lagrangian(point.z)
    for _ in range(_MOST_HALVINGS):
        fall = now - lagrangian(point.z + length * direction.z)
        if fall >= -_SUFFICIENT_DECREASE * length * slope - _ROUNDING * abs(now):
            break
        length /= 2
    return length


def _candidate(
    problem: Problem, span: Span, program: _Program, point: _Point, step: int
) -> Candidate:
    theta, b, v = np.split(point.z, np.cumsum([int(program.is_theta.sum()), problem.offset]))
    if program.axes is not None:
        theta = program.axes @ theta
    of_smooth_rows, _ = program.smooth.derivatives(point.z)
    ends = np.cumsum([len(problem.rows), *(len(c.floor) for c in problem.constraints)])
    a, *pushes, _ = np.split(np.append(of_smooth_rows, point.m), ends)
    return Candidate(span.coefficients(theta), float(b.sum()), v, a, step, pushes)
