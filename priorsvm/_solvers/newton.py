"""Newton's method on f = θ·φ for orthonormal features φ:

    minimise  ½·θ·θ + Σ_i cost_i·loss(margin_i − y_i·(θ·φ(x_i) + b) − G_i·v),   v ≥ 0.

The variables form one vector z = (θ, b, v), and `rank` is the length of θ.

The hinge's kink is smoothed over a `width`, as in the Huber loss, which is narrowed until the
duality gap of the true problem is small. The smoothed loss's slopes serve as the multipliers.

The projected Newton and interior-point methods share its Cholesky factor and backtracking.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.linalg import get_blas_funcs, get_lapack_funcs

from priorsvm._problem.losses import Loss
from priorsvm._progress import report_progress
from priorsvm._solvers.options import SolverOptions
from priorsvm._solvers.row_blocks import LossSums, NewtonIterate, RowBlock, RowBlocks, split

_MAX_STEPS = 1000
_MAX_STALLED_STEPS = 8  # that neither predict a decrease nor lower the gap
_NO_GAIN = 1e-15  # of the objective: its own rounding

# The kink is narrowed when it is what keeps the gap up, and steps have little left to gain.
_NARROWING = 0.25
_KINK_SHARE_OF_GAP = 0.6
_LITTLE_GAIN = 0.2  # of the gap that is due to the kink
_MIN_WIDTH = 1e-13  # of the size of F, whose rounding would hide a narrower kink
_MIN_FIRST_WIDTH = 2.0  # of the size of F, so that every row starts on the kink
_MAX_FIRST_CURVATURE = 10  # the most curvature that the first kink gives an average row

# A sampled Hessian costs a few more steps, but each is far cheaper on many rows.
_SAMPLED_ROWS_PER_FEATURE = 7
_FREE_HESSIAN_WORK = 2**29  # multiply-adds that are not worth saving
_STEPS_BEFORE_DOUBLING = 8  # slow progress at one width suggests that the sample is too small

# A smooth loss's Hessian changes slowly, so a costly one is kept for as long as it works: while
# steps have about the length that it predicts, and their gains fall fast.
_COSTLY_HESSIAN_WORK = 5e6
_SHORTEST_GOOD_STEP = 0.5
_LONGEST_GOOD_STEP = 2.5
_FAST_DECREASE = 0.3

_DAMPING = 0.1  # without curvature, b or a slope moves F by at most its size divided by this
_SLOPE_RESIDUE = 1e-14  # of its last value: what rounding leaves of a slope that stepped to 0

# The line search.
_MAX_TRIALS = 50
_LINE_SEARCH_TOL = 0.02  # of the first derivative
_LONGEST_STEP = 1e6
_TRUSTED_GROWTH = 10  # a Newton guess may be this many times the last trial
_EXPANSION = 4  # failing that, and with no upper end yet, the trial grows by this

# Backtracking.
_SUFFICIENT_DECREASE = 1e-4
_ROUNDING = 1e-13  # of the objective
_MAX_HALVINGS = 30


def minimise(
    blocks: RowBlocks, loss: Loss, kappa: float | None, start: NewtonIterate, options: SolverOptions
) -> NewtonIterate:
    """The iterate with the smallest gap seen before the target gap, a limit or rounding stops it.

    `kappa` bounds the length of the feature vectors, or is None if there is no intercept.
    """
    target_gap = options.target_gap(blocks.n_samples) / 2  # the rest is left to the caller
    z = start.z
    rank = len(start.theta)
    fit_intercept = kappa is not None
    width = start.width or _first_width(blocks, loss, z)
    hessians = _HessianEstimate(blocks, loss, start)
    best = start
    steps_at_this_width = 0
    stalled_steps = 0
    for steps in range((options.max_iter or _MAX_STEPS) + 1):
        # Measure the true problem's gap. The loss's negative gradient in θ is the dual function.
        sums = blocks.total(RowBlock.sums, z, width)
        theta, b, v = split(z, rank)
        dual = sums.neg_gradient[:rank]
        objective, gap = sums.gap_terms.duality_gap(theta @ theta / 2, dual @ dual / 2, kappa, v)
        report_progress(f"gap {gap:.2g}")
        if gap < best.gap or steps == 0:
            best = NewtonIterate(theta, b, v, width, objective, gap, steps, hessians.kept)
        if gap <= target_gap or stalled_steps > _MAX_STALLED_STEPS or not np.isfinite(objective):
            break

        # Step towards the minimum at this width or, if that is near, at a narrower one.
        hessian = hessians.at(z, sums, width)
        direction, gain = newton_direction(z, sums, hessian, rank, fit_intercept)
        is_too_smooth = sums.smoothing_gap > _KINK_SHARE_OF_GAP * target_gap * objective
        can_narrow = loss.needs_smoothing and width > _MIN_WIDTH * sums.gap_terms.score_scale
        if can_narrow and is_too_smooth and gain < _LITTLE_GAIN * sums.smoothing_gap:
            width *= _NARROWING
            steps_at_this_width = 0
            if loss.is_piecewise_linear:
                # Follow the path of solutions: step as if the same rows stayed on the kink.
                # Their gradient and their curvature both grow as it narrows.
                growth = (1 / _NARROWING - 1) * sums.kink_neg_gradient
                ahead = replace(sums, neg_gradient=sums.neg_gradient + growth)
                direction, _ = newton_direction(z, ahead, hessian / _NARROWING, rank, fit_intercept)
        else:
            steps_at_this_width += 1
            if gain < _NO_GAIN * objective and best.steps != steps:
                stalled_steps += 1
            if steps_at_this_width % _STEPS_BEFORE_DOUBLING == 0:
                hessians.sampled_share *= 2

        length = _step_length(blocks, z, direction, rank, width)
        hessians.keep_or_drop(length, gain)
        z = z + length * direction
        slopes = z[rank + 1 :]
        slopes *= slopes > _SLOPE_RESIDUE * v
        del hessian  # so that it is not held while the next one is built
    return best


class _HessianEstimate:
    """The loss's Hessian at each step: from a sample of the rows, or the last one updated."""

    def __init__(self, blocks: RowBlocks, loss: Loss, start: NewtonIterate) -> None:
        rank = len(start.theta)
        sampled_rows = max(_SAMPLED_ROWS_PER_FEATURE * rank, _FREE_HESSIAN_WORK / rank**2)
        self.sampled_share = sampled_rows / blocks.n_samples
        self._blocks = blocks
        self._keeps = not loss.needs_smoothing and blocks.n_samples * rank**2 > _COSTLY_HESSIAN_WORK
        self.kept = start.hessian if self._keeps else None
        self._last: tuple[np.ndarray, np.ndarray] | None = None  # z, and the negative gradient
        self._last_gain = np.inf

    def at(self, z: np.ndarray, sums: LossSums, width: float) -> np.ndarray:
        if self.kept is None:
            self.kept = self._blocks.total(RowBlock.hessian, z, width, self.sampled_share)
        elif self._last is not None:
            last_z, last_neg_gradient = self._last
            self.kept = _bfgs_update(self.kept, z - last_z, last_neg_gradient - sums.neg_gradient)
        self._last = (z, sums.neg_gradient)
        return self.kept

    def keep_or_drop(self, length: float, gain: float) -> None:
        """Drop the Hessian, unless the step that it gave shows that it still works."""
        well_scaled = _SHORTEST_GOOD_STEP < length < _LONGEST_GOOD_STEP
        converging = gain < _FAST_DECREASE * self._last_gain
        if not (self._keeps and well_scaled and converging):
            self.kept = None
        self._last_gain = gain


def _bfgs_update(hessian: np.ndarray, step: np.ndarray, change: np.ndarray) -> np.ndarray:
    """The Hessian, corrected to agree with the change in the gradient over a step."""
    expected = hessian @ step
    if min(step @ expected, step @ change) <= 0:  # the update would not be positive definite
        return hessian
    removed = np.outer(expected, expected / (step @ expected))
    return hessian - removed + np.outer(change, change / (step @ change))


def _first_width(blocks: RowBlocks, loss: Loss, z: np.ndarray) -> float:
    """A kink so wide that the first problem is a mildly penalised least squares."""
    if not loss.needs_smoothing:
        return 1.0  # unused
    gap_terms = blocks.total(RowBlock.sums, z, np.inf).gap_terms  # at zero multipliers
    score_scale = gap_terms.score_scale or 1.0
    mean_loss = gap_terms.loss / blocks.n_samples
    return score_scale * max(_MIN_FIRST_WIDTH, mean_loss / score_scale**2 / _MAX_FIRST_CURVATURE)


def newton_direction(
    z: np.ndarray, sums: LossSums, hessian: np.ndarray, rank: int, fit_intercept: bool
) -> tuple[np.ndarray, float]:
    """The Newton direction that keeps v ≥ 0, and the decrease that it predicts."""
    descent = sums.neg_gradient.copy()
    descent[:rank] -= z[:rank]

    # The penalty adds 1 to θ's curvature. b and v may have none at all, so they get a damping
    # that bounds their step and fades at the end.
    effect_on_F = np.append(1.0, sums.gap_terms.max_abs_G) / (sums.gap_terms.score_scale or 1.0)
    damping = _DAMPING * np.abs(descent[rank:]) * effect_on_F
    ridge = np.concatenate([np.ones(rank), damping])

    # Solve for the free variables. Hold any slope that would fall below 0, and solve again.
    at_zero = (np.arange(len(z)) > rank) & (z <= 0)
    free = (ridge + hessian.diagonal() > 0) & ~(at_zero & (descent <= 0))
    free[rank] &= fit_intercept
    while True:
        direction = np.zeros(len(z))
        reduced = hessian if free.all() else hessian[np.ix_(free, free)]
        direction[free] = cholesky_solve(cholesky(reduced, ridge[free]), descent[free])
        blocked = at_zero & (direction < 0)
        if not blocked.any():
            return direction, float(descent @ direction) / 2
        free &= ~blocked


def _step_length(
    blocks: RowBlocks, z: np.ndarray, direction: np.ndarray, rank: int, width: float
) -> float:
    """Near the minimum along the direction, by Newton steps kept inside a bracket."""
    theta = z[:rank]
    d_theta = direction[:rank]

    def derivatives(step: float) -> np.ndarray:
        of_penalty = [theta @ d_theta + step * d_theta @ d_theta, d_theta @ d_theta]
        return blocks.total(RowBlock.line_derivatives, z, direction, step, width) + of_penalty

    first_slope, _ = derivatives(0.0)
    if not first_slope < 0:
        return 0.0
    falling = (np.arange(len(z)) > rank) & (direction < 0)
    longest = float(np.min(-z[falling] / direction[falling], initial=_LONGEST_STEP))

    # The objective falls at `low` and rises at `high`.
    low = 0.0
    high = np.inf
    step = min(1.0, longest)
    for _ in range(_MAX_TRIALS):
        slope, curvature = derivatives(step)
        is_flat = abs(slope) <= -_LINE_SEARCH_TOL * first_slope
        if is_flat or (slope < 0 and step == longest):
            return step
        if slope < 0:
            low = step
        else:
            high = step
        # Newton's guess if it is plausible, or else the bracket's middle, or else a longer step.
        guess = step - slope / curvature if curvature > 0 else low
        if not low < guess < min(high, _TRUSTED_GROWTH * step):
            guess = (low + high) / 2 if high < np.inf else _EXPANSION * step
        step = min(guess, longest)
    return low


def backtrack(objective: Callable[[float], float], slope: float, length: float = 1.0) -> float:
    """Halve a step's length until the objective falls by Armijo's rule. `slope` is that at 0."""
    current = objective(0.0)
    for _ in range(_MAX_HALVINGS):
        required = current + _SUFFICIENT_DECREASE * length * slope + _ROUNDING * abs(current)
        if objective(length) <= required:
            break
        length /= 2
    return length


def cholesky(matrix: np.ndarray, ridge: np.ndarray | float, jitter: float = 0.0) -> np.ndarray:
    """The lower factor of matrix + diag(ridge), or at worst of its diagonal.

    `jitter` roundings are added to each diagonal entry, and more for as long as it fails.
    """
    rounding = np.finfo(matrix.dtype).eps * np.sqrt(len(matrix))
    diagonal = matrix.diagonal() + ridge
    potrf = get_lapack_funcs("potrf", [matrix])  # scipy's checks outlast a small factorisation
    while jitter * rounding < 1:
        damped = matrix.copy()
        np.fill_diagonal(damped, diagonal * (1 + jitter * rounding))
        # The transpose is the same matrix, in the order that LAPACK takes without a copy.
        factor, failed = potrf(damped.T, lower=True, overwrite_a=True)
        if not failed:
            return factor
        jitter = 10 * max(jitter, 2)
    return np.diag(np.sqrt(diagonal))


def cholesky_solve(factor: np.ndarray, rhs: np.ndarray) -> np.ndarray:
    """The solution of the system with this lower factor, in the factor's precision."""
    if not rhs.size:
        return rhs
    if rhs.ndim == 1:  # for which potrs takes several times as long
        trsv = get_blas_funcs("trsv", [factor])
        return trsv(factor, trsv(factor, rhs, lower=True), lower=True, trans=1)
    return get_lapack_funcs("potrs", [factor])(factor, rhs, lower=True)[0]
