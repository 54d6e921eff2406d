"""The working-set solver with knowledge: a proximal Newton method on its dual variables.

Knowledge is a convex function g of a short vector z, which is linear in F (see `proximal`). With
its dual variables u fixed, what is left is a plain SVM with a prior mean, which SMO solves:

    F = Σ_i c_i·K(x_i, ·) + Σ_j u_j·k_j + b,    Σ c + e·u = 0.

Here k_j is the representer of z_j, and e_j the part that the intercept has in it. As u changes, the
free support vectors stay on their margins, and the other rows keep their multipliers. So z moves by
S·u, where S is the Schur complement of the free rows in the kernel matrix. Each iteration takes the
proximal step under S, which gives a function that meets the knowledge. SMO then corrects the rows'
multipliers, which gives a dual bound. A step that lowers the bound is taken again with a ridge on
the free rows, as in the Levenberg–Marquardt method.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpotrf

from priorsvm._parallel import single_threaded_blas
from priorsvm._problem.constraints import VariableSnapshot
from priorsvm._problem.definition import Problem, Solution
from priorsvm._progress import report_progress
from priorsvm._solvers.certificate import PrimalDualPoint, certify
from priorsvm._solvers.options import WORKING_SET, SolverOptions, max_work
from priorsvm._solvers.proximal import ProximalStep, proximal_step
from priorsvm._solvers.smo import ActiveSet, kernel_times
from priorsvm._solvers.span import ImplicitSpan
from priorsvm._solvers.working_set import repair_equality, solve_working_set, warm_start
from priorsvm.exceptions import SolverError
from priorsvm.kernels._prepared import prepare

_MAX_ITERATIONS = 100
_PATIENCE = (2, 15)  # iterations without a better gap, if that is within the tolerance or not
_TOL_FACTOR = 0.05  # the last digits take a step or two, and F converges only as the gap's root
_MIN_GAP = 1e-9
_ROUGH_GAP = 1e-2  # of the plain fit that gives a start, and of SMO in the first iterations
_MAX_FREE = 1000  # rows in the Schur complement: those that are most correlated with z
_ROUNDS_BETWEEN_CHECKS = 25

# The ridge, as a share of the largest kernel value, follows the ratio of actual to predicted gain.
_FIRST_RIDGE = 1e-2
_WARM_RIDGE = 1e-3
_MIN_RIDGE = 1e-10
_GAIN_RATIOS = (0.0, 0.25, 0.75)
_RIDGE_FACTORS = (10, 3, 1, 0.1)  # below, between and above those


class _Iterate(NamedTuple):
    """F, by its coefficients. `f` has the values at the rows that `c` alone gives."""

    c: np.ndarray
    f: np.ndarray
    u: np.ndarray
    b: float


@single_threaded_blas()
def solve_dual_newton(problem: Problem, options: SolverOptions) -> Solution:
    """The best function that was seen, certified by the best bound."""
    span = options.span(ImplicitSpan.of, problem)
    system = _DualProblem(problem, span, options)
    target_gap = max(_TOL_FACTOR * options.target_gap(len(problem.rows)), _MIN_GAP)
    ridge = _FIRST_RIDGE if options.start is None else _WARM_RIDGE
    dual = system.start()
    bound, least, gap, improved = -np.inf, np.inf, np.inf, 0
    for iteration in range(1, (options.max_iter or _MAX_ITERATIONS) + 1):
        primal, step = system.newton_step(dual, ridge)
        if (objective := system.objective(primal, step)) < least or iteration == 1:
            least, best, saved = objective, primal, VariableSnapshot(problem.terms)

        predicted = primal._replace(u=step.u)
        corrected = system.corrected(predicted, np.clip(gap, target_gap, _ROUGH_GAP))
        gain_ratio = 0.0
        if corrected is not None and (reached := system.bound(corrected, step)) > bound:
            expected = max(system.bound(predicted, step), reached)
            gain_ratio = 1 - min((expected - reached) / (expected - bound), 1)
            bound, dual = reached, corrected
        if iteration > 1 or not gain_ratio:
            factor = _RIDGE_FACTORS[np.searchsorted(_GAIN_RATIOS, gain_ratio)]
            ridge = max(factor * ridge, _MIN_RIDGE)

        if (new_gap := (least - bound) / (abs(least) or 1)) < gap:
            gap, improved = new_gap, iteration
        report_progress(f"gap {gap:.2g}")
        has_stalled = iteration - improved > _PATIENCE[int(gap > _TOL_FACTOR * options.tol)]
        if gap <= target_gap or has_stalled or system.is_over_budget():
            break

    saved.restore()
    span.cache["dual"] = dual  # for the next solve
    coef = span.aggregate(np.append(best.c, best.u @ problem.knowledge_matrix))
    candidate = PrimalDualPoint(coef, best.b, np.empty(0), np.abs(dual.c), iteration, dual.u)
    return certify(problem, span, candidate, WORKING_SET)


class _DualProblem:
    """The kernel between the rows and z, and the steps that are made with it."""

    def __init__(self, problem: Problem, span: ImplicitSpan, options: SolverOptions) -> None:
        self.problem, self.span, self.options = problem, span, options
        rows, matrix = problem.rows, problem.knowledge_matrix
        self.K_rows, of_knowledge = np.split(span.representers(matrix), [len(rows)])
        self.K_z = matrix @ of_knowledge
        self.e = problem.intercept_coefficients
        self.points = prepare(problem.kernel, rows.X)
        self.smo = ActiveSet(problem, self.points, np.zeros(len(rows)))

    def is_over_budget(self, work: float = 0.0) -> bool:
        return self.smo.work + work > max_work(len(self.problem.rows))

    def start(self) -> _Iterate:
        """The last solution, or else a rough fit without the knowledge."""
        problem, start = self.problem, self.options.start
        if start is None:
            rough = SolverOptions(_ROUGH_GAP, polish=False)
            plain = replace(problem, constraints=(), terms=())
            start = solve_working_set(plain, rough, self.is_over_budget)
        c = warm_start(problem, start)
        u = np.zeros(len(self.e))
        if len(start.duals) == len(u):
            u = start.duals * (np.abs(c).sum() / (start.multipliers.sum() or 1))
        known = self.span.cache.get("dual")
        if known is None or not np.array_equal(known.c, c):
            return _Iterate(c, kernel_times(self.points, c), u, start.b)
        return _Iterate(c, known.f, u, start.b)

    def newton_step(self, point: _Iterate, ridge: float) -> tuple[_Iterate, ProximalStep]:
        """The function that meets the knowledge, if the free rows stay free."""
        c, f, u, b = point
        smo, e = self.smo, self.e
        gradient = self._target(u) - f - b - smo.ridge * c
        free = np.flatnonzero((smo.low < c) & (c < smo.high))
        if not len(free):
            free = np.abs(gradient).argmin(keepdims=True)
        if len(free) > _MAX_FREE:
            correlations = self.K_rows[free] ** 2 @ (1 / (self.K_z.diagonal() + _MIN_RIDGE))
            free = free[np.argsort(-correlations)[:_MAX_FREE]]
        points = self.points.take(free)
        K = np.ascontiguousarray(points.matrix(points))
        np.fill_diagonal(K, K.diagonal() + smo.ridge[free] + ridge * (self.span.largest or 1))
        factor, failed = dpotrf(K.T, lower=1, overwrite_a=1)
        if failed:
            raise SolverError("The kernel matrix of the support vectors is not semidefinite.")

        # Eliminate the free multipliers, and then the intercept, which keeps Σ c + e·u at 0.
        sides = np.column_stack([self.K_rows[free], np.ones(len(free)), gradient[free]])
        solved = solve_triangular(factor, sides, lower=True, check_finite=False)
        of_z, of_b, residual = solved[:, :-2], solved[:, -2], solved[:, -1]
        variance = self.problem.fit_intercept / (of_b @ of_b)
        along_b = e - of_b @ of_z
        shift = variance * (of_b @ residual + c.sum() + e @ u)
        z = c @ self.K_rows + self.K_z @ u + e * b + residual @ of_z + along_b * shift
        S = self.K_z - of_z.T @ of_z + variance * np.outer(along_b, along_b)

        step = proximal_step(self.problem, z, S, u)
        shift += variance * along_b @ step.change
        residual = residual - of_z @ step.change - of_b * shift
        change = solve_triangular(factor, residual, lower=True, trans="T", check_finite=False)
        moved = c + np.bincount(free, change, len(c)), f + self.points.times(points, change)
        return _Iterate(*moved, u + step.change, b + shift), step

    def corrected(self, point: _Iterate, violation: float) -> _Iterate | None:
        """With the optimal multipliers for its u, or None if the rows cannot balance that."""
        smo, target = self.smo, self._target(point.u)
        c = np.clip(point.c, smo.low, smo.high)
        if self.problem.fit_intercept:
            total = -self.e @ point.u
            if not smo.low.sum() <= total <= smo.high.sum():
                return None
            c = repair_equality(c, smo.low, smo.high, total, target - point.f)
        smo.c, smo.target, smo.intercept = c, target, point.b
        smo.restart(self.points, point.f + kernel_times(self.points, c - point.c))
        violation *= self.problem.rows.margin_scale
        while smo.violation() > 2 * violation and not self.is_over_budget():
            smo.shrink()
            smo.optimise(violation, _ROUNDS_BETWEEN_CHECKS)
            smo.unshrink()
        return _Iterate(smo.c, smo.f, point.u, smo.intercept)

    def objective(self, point: _Iterate, step: ProximalStep) -> float:
        rows, prior = self.problem.rows, self.K_rows @ point.u
        losses = self.problem.loss.value(rows.shortfall(point.f + prior, point.b, np.empty(0)))
        squared_norm = point.c @ (point.f + 2 * prior) + point.u @ self.K_z @ point.u
        return float(squared_norm / 2 + rows.cost @ losses + step.penalty)

    def bound(self, point: _Iterate, step: ProximalStep) -> float:
        """The dual objective, at the step's u."""
        c, f, u, _ = point
        of_rows = c @ (self._target(u) - (f + self.smo.ridge * c) / 2)
        return float(of_rows - u @ self.K_z @ u / 2 + step.penalty + u @ step.z)

    def _target(self, u: np.ndarray) -> np.ndarray:
        rows = self.problem.rows
        return rows.y * rows.margin - self.K_rows @ u
