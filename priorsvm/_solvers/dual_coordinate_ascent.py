"""The logistic loss on a stored kernel matrix, by dual coordinate ascent.

    minimise  ½‖f‖² + Σ_i cost_i·log(1 + exp(margin_i − y_i·(f(x_i) + b₀)))

b₀ is the log-odds of the classes, and is fixed. The kernel is centred, scaled to a mean diagonal
of 1 and given a small constant part, which stands in for a free intercept: a free one would tie all
the multipliers together. A sweep over the rows costs one pass over the matrix.
"""

from __future__ import annotations

import numpy as np
from scipy.special import expit

from priorsvm._problem.losses import Logistic
from priorsvm.kernels._simd import compiled

_CENTRED_ON = 256  # rows, the first ones
_CONSTANT_PART = 0.1
_MIN_VARIANCE = 1e-4  # of a kernel that tells the rows apart at all, in single precision
_MAX_NEWTON_STEPS = 30
_NEWTON_TOL = 1e-6
_MAX_EXPONENT = 700.0
_LOSS = Logistic()


class DualCoordinateAscent:
    """A solver for the matrix of the kernel on the rows. Each call starts where the last ended."""

    name = "dual_sweeps"

    def __init__(self, matrix: np.ndarray, y: np.ndarray, margin: np.ndarray, base: float) -> None:
        self.matrix = matrix
        self.y = y
        self.margin = margin - y * base
        self.base = base
        self.n_centring = min(_CENTRED_ON, len(y))
        self.means = matrix[: self.n_centring].mean(axis=0, dtype=np.float64)
        self.grand_mean = float(self.means[: self.n_centring].mean())
        variance = matrix.diagonal() - 2 * self.means + self.grand_mean
        self.scale = 1 / max(float(variance.mean()), _MIN_VARIANCE)
        self.diagonal = self.scale * np.maximum(variance, 0) + _CONSTANT_PART
        self.a = np.zeros(len(y))
        self.raw = np.zeros(len(y))  # Σ a_j·y_j·K(x_j, ·), before centring and scaling
        self.sweeps = 0

    def solve(self, cost: np.ndarray, tol: float, max_sweeps: int) -> float:
        """Sweep until the relative gap is at most `tol`, or for too long. Returns the gap."""
        rng = np.random.default_rng(0)
        constant = self.scale * self.grand_mean + _CONSTANT_PART
        gap = np.inf
        for _ in range(max_sweeps):
            order = rng.permutation(len(cost))
            terms = (self.y, cost, self.margin, self.means, self.diagonal)
            _sweep(self.matrix, order, *terms, self.scale, constant, self.a, self.raw)
            self.sweeps += 1
            gap = self._gap(cost)
            if gap <= tol:
                break
        return gap

    def function(self) -> tuple[np.ndarray, float]:
        """F as coefficients of the plain kernel, and an intercept."""
        signed = self.y * self.a
        total = signed.sum()
        coef = self.scale * signed
        coef[: self.n_centring] -= self.scale * total / self.n_centring
        centring = self.scale * (self.grand_mean * total - self.means @ signed)
        return coef, float(self.base + centring + _CONSTANT_PART * total)

    def _gap(self, cost: np.ndarray) -> float:
        signed = self.y * self.a
        _, intercept = self.function()
        f = self.scale * (self.raw - self.means * signed.sum()) + intercept - self.base
        t = self.margin - self.y * f
        slope = np.divide(self.a, cost, expit(t), where=cost > 0)
        losses = _LOSS.value(t)
        gap = cost @ (losses + _LOSS.conjugate(slope) - slope * t)
        return float(gap / (signed @ f / 2 + cost @ losses))


@compiled
def _sweep(
    matrix: np.ndarray,
    order: np.ndarray,
    y: np.ndarray,
    cost: np.ndarray,
    margin: np.ndarray,
    means: np.ndarray,
    diagonal: np.ndarray,
    scale: float,
    constant: float,
    a: np.ndarray,
    raw: np.ndarray,
) -> None:
    """Give each row in turn its best multiplier, in place."""
    total = np.sum(y * a)
    along_means = np.sum(means * y * a)
    for i in order:
        f = scale * (raw[i] - means[i] * total - along_means) + constant * total
        t = margin[i] - y[i] * f
        best = cost[i] * _best_slope(t, t + diagonal[i] * a[i], diagonal[i] * cost[i])
        change = y[i] * (best - a[i])
        a[i] = best
        total += change
        along_means += change * means[i]
        row = matrix[i]
        for j in range(len(raw)):
            raw[j] += change * row[j]


@compiled
def _best_slope(t: float, t_without_row: float, gain: float) -> float:
    """σ(t) at the shortfall t = t_without_row − gain·σ(t), by safeguarded Newton steps."""
    low = t_without_row - gain
    high = t_without_row
    t = min(max(t, low), high)
    slope = 0.0
    for _ in range(_MAX_NEWTON_STEPS):
        slope = 1 / (1 + np.exp(min(-t, _MAX_EXPONENT)))
        excess = t - t_without_row + gain * slope
        if abs(excess) < _NEWTON_TOL:
            break
        if excess > 0:
            high = t
        else:
            low = t
        t -= excess / (1 + gain * slope * (1 - slope))
        if not low < t < high:
            t = (low + high) / 2
    return slope
