"""Newton's method on f = θ·φ for orthonormal features φ:

    minimise  ½·θ·θ + Σ_i cost_i·loss(margin_i − y_i·(θ·φ(x_i) + b) − G_i·v),   v ≥ 0.

The hinge's corner is rounded, and the rounding is narrowed until the duality gap of the true
problem is small. The rounded loss's slopes serve as the multipliers.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg.lapack import dposv

from priorsvm._problem.losses import Loss
from priorsvm._solvers.controls import Controls
from priorsvm._solvers.row_blocks import Block, Blocks, Sums

_MOST_STEPS = 1000
_NARROWING = 0.25


@dataclass(frozen=True, eq=False)
class Iterate:
    theta: np.ndarray
    b: float
    v: np.ndarray
    width: float | None = None
    sums: Sums | None = None
    objective: float = np.inf
    gap: float = np.inf
    steps: int = 0
    hessian: np.ndarray | None = None  # of the loss nearby, which a warm start may go on with

    @classmethod
    def zero(cls, rank: int, slopes: int) -> Iterate:
        return cls(np.zeros(rank), 0.0, np.zeros(slopes))

    @property
    def z(self) -> np.ndarray:
        return np.concatenate([self.theta, [self.b], self.v])


def minimise(
    blocks: Blocks, loss: Loss, kappa: float | None, start: Iterate, aim: float, controls: Controls
) -> Iterate:
    """The iterate with the smallest gap seen before the aim, a limit or rounding stops it.

    `kappa` bounds the length of the feature vectors, or is None if there is no offset.
    """
    z, rank, offset = start.z, len(start.theta), kappa is not None
    width = start.width or _first_width(blocks, loss, z)
    # A sampled Hessian costs a few more steps, but each is far cheaper on many rows.
    share = max(12 * rank, 2**29 / rank**2) / blocks.n_rows
    # A smooth loss's Hessian changes slowly, so a costly one is kept for as long as it works.
    keeps_hessian = not loss.needs_smoothing and blocks.n_rows * rank**2 > 5e6
    hessian, last = start.hessian if keeps_hessian else None, None
    best, steps_here, idle, last_gain = start, 0, 0, np.inf
    for steps in range((controls.max_iter or _MOST_STEPS) + 1):
        sums = blocks.total(Block.sums, z, width)
        theta, b, v = z[:rank], float(z[rank]), z[rank + 1 :]
        dual = sums.force[:rank]
        objective, gap = sums.tally.certify(theta @ theta / 2, dual @ dual / 2, kappa, v)
        controls.report("gap", gap)
        if gap < best.gap or steps == 0:
            best = Iterate(theta, b, v, width, sums, objective, gap, steps, hessian)
        if gap <= aim or idle > 8 or not np.isfinite(objective):
            break
        if hessian is None:
            hessian = blocks.total(Block.hessian, z, width, share)
        elif last is not None:
            hessian = _updated(hessian, z - last[0], last[1] - sums.force)
        direction, gain = newton_direction(z, sums, hessian, rank, offset)
        too_round = loss.needs_smoothing and sums.smoothing_gap > 0.6 * aim * objective
        if too_round and gain < 0.2 * sums.smoothing_gap and width > 1e-13 * sums.tally.reach:
            width, steps_here = width * _NARROWING, 0
            if loss.is_piecewise_linear:
                # Stepping as if the same rows stayed on the corner follows the path of solutions.
                ahead = replace(sums, force=sums.force + (1 / _NARROWING - 1) * sums.corner_force)
                direction, _ = newton_direction(z, ahead, hessian / _NARROWING, rank, offset)
        else:
            steps_here += 1
            idle += gain < 1e-15 * objective and best.steps != steps
            share *= 2 if steps_here % 8 == 0 else 1
        length, last = _step_length(blocks, z, direction, rank, width), (z, sums.force)
        if not (keeps_hessian and 0.5 < length < 2.5 and gain < 0.3 * last_gain):
            hessian = None
        z, last_gain = z + length * direction, gain
        z[rank + 1 :] *= z[rank + 1 :] > 1e-14 * v
    return best


def _updated(hessian: np.ndarray, step: np.ndarray, change: np.ndarray) -> np.ndarray:
    """The BFGS update, given the change in the gradient over a step."""
    expected = hessian @ step
    if min(step @ expected, step @ change) <= 0:
        return hessian
    return (
        hessian
        - np.outer(expected, expected / (step @ expected))
        + np.outer(change, change / (step @ change))
    )


def _first_width(blocks: Blocks, loss: Loss, z: np.ndarray) -> float:
    """A corner so wide that the first problem is a mildly penalised least squares."""
    if not loss.needs_smoothing:
        return 1.0
    tally = blocks.total(Block.tally, z)
    reach = tally.reach or 1.0
    return reach * max(2.0, tally.loss / blocks.n_rows / reach**2 / 10)


def newton_direction(
    z: np.ndarray, sums: Sums, hessian: np.ndarray, rank: int, offset: bool
) -> tuple[np.ndarray, float]:
    """The Newton direction that keeps v ≥ 0, and the decrease that it promises."""
    descent = sums.force.copy()
    descent[:rank] -= z[:rank]
    # b and v may have no curvature at all; this damping bounds their step and fades at the end.
    per_unit = np.concatenate([[1.0], sums.tally.span]) / (sums.tally.reach or 1.0)
    diagonal = np.concatenate([np.ones(rank), 0.1 * np.abs(descent[rank:]) * per_unit])
    diagonal += hessian.diagonal()
    at_zero = np.arange(len(z)) > rank
    at_zero &= z <= 0
    free = (diagonal > 0) & ~(at_zero & (descent <= 0))
    free[rank] &= offset
    while True:
        direction = np.zeros(len(z))
        reduced = hessian if free.all() else hessian[np.ix_(free, free)]
        direction[free] = _solve(reduced, diagonal[free], descent[free])
        blocked = at_zero & (direction < 0)
        if not blocked.any():
            return direction, float(descent @ direction) / 2
        free &= ~blocked


def _solve(hessian: np.ndarray, diagonal: np.ndarray, right: np.ndarray) -> np.ndarray:
    for jitter in (0.0, 1e-14, 1e-12, 1e-9, 1e-5):
        matrix = hessian.copy()
        np.fill_diagonal(matrix, diagonal * (1 + jitter))
        _, solution, failed = dposv(matrix.T, right, lower=1, overwrite_a=1)
        if not failed:
            return solution
    return right / diagonal


def _step_length(
    blocks: Blocks, z: np.ndarray, direction: np.ndarray, rank: int, width: float
) -> float:
    """Near the minimum along the direction, by Newton steps kept inside a bracket."""
    theta, turn = z[:rank], direction[:rank]

    def derivatives(step: float) -> np.ndarray:
        penalty = [theta @ turn + step * turn @ turn, turn @ turn]
        return blocks.total(Block.along, z, direction, step, width) + penalty

    first = derivatives(0.0)[0]
    if not first < 0:
        return 0.0
    falling = (np.arange(len(z)) > rank) & (direction < 0)
    longest = float(np.min(-z[falling] / direction[falling], initial=1e6))
    low, high, step = 0.0, np.inf, min(1.0, longest)
    for _ in range(50):
        slope, curvature = derivatives(step)
        if abs(slope) <= -0.02 * first or (slope < 0 and step == longest):
            return step
        low, high = (step, high) if slope < 0 else (low, step)
        guess = step - slope / curvature if curvature > 0 else np.inf
        fallback = (low + high) / 2 if high < np.inf else 4 * step
        step = min(guess if low < guess < min(high, 10 * step) else fallback, longest)
    return low
