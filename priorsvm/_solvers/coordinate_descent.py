"""Dual coordinate descent (Hsieh and others, 2008): the hinge on soft boxes, with bounds on θ.

For signed multipliers c, the best coefficients are θ = max(Φᵀc, lower_bound). A step improves one
multiplier, at the cost of one row of Φ. The intercept is the multiplier of Σ c = 0, and is found by
the method of multipliers. Most passes are over just the rows that are free or near their margin.
"""

from __future__ import annotations

import numpy as np

from priorsvm._problem.definition import Problem, Solution
from priorsvm._progress import report_progress
from priorsvm._solvers.certificate import GapTerms, optimal_intercept
from priorsvm._solvers.options import COORDINATE_DESCENT, SolverOptions
from priorsvm._solvers.smo import dual_bounds
from priorsvm._solvers.working_set import repair_equality, warm_start
from priorsvm.kernels._expansion import Expansion
from priorsvm.kernels._learned import SoftBoxKernel
from priorsvm.kernels._simd import compiled

_MAX_ROUNDS = 150
_MIN_BUDGET = 500_000  # steps. Otherwise it has one for each value of Φ, as a Newton method needs
_CHOICES = 4  # of the active rows in a round
_MIN_PASSES = 10  # for each choice; more if the active rows are few
_NEAR = 0.03  # of the margin
_TOL_FACTOR = 0.1
_INTERCEPT_RHO = 0.1  # of the mean K(x, x)
_MAX_IN_DOUBLE = 2**25  # values of features


def solve_coordinate_descent(
    problem: Problem, lower_bound: np.ndarray, options: SolverOptions
) -> Solution:
    """A solution with its gap, which may be too large at a large C."""
    kernel, rows, loss = problem.kernel, problem.rows, problem.loss
    assert isinstance(kernel, SoftBoxKernel)
    dtype = np.float64 if len(rows) * len(lower_bound) <= _MAX_IN_DOUBLE else np.float32
    features = np.ascontiguousarray(kernel.features(rows.X, dtype).T)
    mean = features.mean(axis=0) * problem.fit_intercept
    features -= mean
    norms = np.einsum("ij,ij->i", features, features).astype(float)
    rho = (_INTERCEPT_RHO * norms.mean() or 1.0) * problem.fit_intercept
    kappa = norms.max() ** 0.5 if problem.fit_intercept else None

    low, high = dual_bounds(problem)
    data = np.column_stack([low, high, rows.y * rows.margin, np.maximum(norms + rho, 1e-30)])
    c = np.zeros(len(rows)) if options.start is None else warm_start(problem, options.start)
    w = (c.astype(dtype) @ features).astype(float)
    b = 0.0 if options.start is None else options.start.b + np.maximum(w, lower_bound) @ mean
    gradient, no_slopes = np.zeros(len(rows)), np.empty(0)
    near = _NEAR * rows.margin_scale
    target_gap = options.target_gap(len(rows)) * (_TOL_FACTOR if options.polish else 1)

    best, work = None, 0
    for n_rounds in range(1, (options.max_iter or _MAX_ROUNDS) + 1):
        active, n_passes = np.arange(len(rows)), 1
        for _ in range(1 + _CHOICES):
            b = _epochs(features, data, lower_bound, active, n_passes, rho, b, c, w, gradient)
            work += n_passes * len(active)
            is_near = ((c > low) | (gradient > -near)) & ((c < high) | (gradient < near))
            active = np.flatnonzero(is_near)
            n_passes = max(_MIN_PASSES, len(rows) // (len(active) + _MIN_PASSES))

        theta = np.maximum(w, lower_bound)
        f = (features @ theta.astype(dtype)).astype(float)
        intercept = optimal_intercept(problem, f, b, no_slopes)
        t = rows.shortfall(f, intercept, no_slopes)
        feasible = repair_equality(c, low, high, 0.0, rows.y * t) if problem.fit_intercept else c
        moved = np.flatnonzero(feasible != c)
        correlations = w + (feasible - c)[moved] @ features[moved]
        dual = np.maximum(correlations, lower_bound)
        terms = GapTerms.of(rows, loss, f, t, np.abs(feasible))
        penalties = theta @ theta / 2, dual @ correlations - dual @ dual / 2
        objective, gap = terms.duality_gap(*penalties, kappa, no_slopes)
        report_progress(f"gap {gap:.2g}")
        if best is None or gap < best.gap:
            fitted = Expansion.from_box_weights(kernel, theta), intercept - float(theta @ mean)
            a = np.abs(feasible)
            best = Solution(*fitted, no_slopes, a, objective, gap, COORDINATE_DESCENT, n_rounds, t)
        is_over_budget = work > max(features.size, _MIN_BUDGET) and not options.max_iter
        if gap <= target_gap or is_over_budget:
            break
    assert best is not None
    return best


@compiled
def _epochs(
    features: np.ndarray,
    data: np.ndarray,
    lower_bound: np.ndarray,
    active: np.ndarray,
    n_passes: int,
    rho: float,
    b: float,
    c: np.ndarray,
    w: np.ndarray,
    gradient: np.ndarray,
) -> float:
    """Improve c and w = Φᵀc in place, keep each row's last gradient, and return the intercept."""
    total, state = c.sum(), len(active)
    theta = np.maximum(w, lower_bound).astype(features.dtype)
    for _ in range(n_passes):
        for k in range(len(active)):
            state = (state * 48271 + 1) % (2**31 - 1)  # a fixed order converges far more slowly
            other = k + state % (len(active) - k)
            i = active[other]
            active[other] = active[k]
            active[k] = i

            low, high, target, curvature = data[i]
            gradient[i] = target - np.dot(features[i], theta) - b
            new = min(max(c[i] + gradient[i] / curvature, low), high)
            change = new - c[i]
            if change == 0:
                continue
            c[i] = new
            total += change
            b += rho * change
            for j in range(len(w)):
                w[j] += change * features[i, j]
                theta[j] = max(w[j], lower_bound[j])
        b += rho * total / 2
    return b
