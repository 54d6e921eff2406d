"""Sequential minimal optimisation (SMO), compiled, on the dual in signed multipliers c = y·a:

    maximise  target·c − ½·cᵀKc    subject to  low ≤ c ≤ high,  and Σ c = 0 given an intercept.

As in LIBSVM, I_up holds the multipliers below their upper bound, and I_low those above their lower
bound. At the optimum no gradient in I_up exceeds any in I_low. The *violation* is by how much that
fails.

`select_block` chooses a working set. `smo_steps` and `coordinate_steps` improve it in place, until
no violation exceeds `violation`, and return the number of steps taken. `gradient` is the
objective's, and is overwritten. It and K are padded to a multiple of PADDING.

The searches run a register at a time and cannot branch. So a multiplier that cannot move is ruled
out by a huge *barrier* on its score, and each score is `tagged` with its position.
"""

import numpy as np

from priorsvm.kernels._simd import (
    compiled,
    fma,
    lanes,
    larger,
    largest,
    load,
    splat,
    store,
    tag_of,
    tagged,
)

PADDING = 32  # a multiple of the lanes in any register

_BARRIER = 1e18  # beyond any gradient, and its square still fits in single precision
_BELOW_ANY_SCORE = -4 * _BARRIER

# Curvature below this share of the largest K(x, x) is rounding error.
_SINGLE_ROUNDING = 1e-7
_DOUBLE_ROUNDING = 1e-15
_MIN_DIVISOR = 1e-30  # for a kernel that is zero on the whole block

_N_BINS = 256  # as many as a byte holds. Bin 0 is never chosen.

# Fibonacci hashing gives each row a number that is far from its neighbours', and new in each round.
_HASH_MASK = 2**16 - 1
_HASH_FACTOR = 40503  # 2¹⁶ over the golden ratio
_ROUND_STRIDE = 7919  # a prime
_HASH_DIVISOR = 72000  # above every hash, so that thinning leaves at least 9% of a score


@compiled
def smo_steps(
    K: np.ndarray,
    gradient: np.ndarray,
    c: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    violation: float,
    max_steps: int,
) -> int:
    """With an intercept: each step raises c[i] and lowers c[j] by as much, so that Σ c stays.

    The pair is chosen by its second-order gain (Fan, Chen and Lin, 2005).
    """
    diagonal, up_barrier, low_barrier, min_curvature = _set_up(K, c, low, high)
    stride = len(gradient)
    zero = splat(K, 0.0)
    minus_two = splat(K, -2.0)
    floor = splat(K, min_curvature)
    i = 0
    j = 0
    move = 0.0
    for steps in range(max_steps):
        # Apply the last move to the gradient, and find i: the largest gradient that can rise.
        minus_move = splat(K, -move)
        best = splat(K, _BELOW_ANY_SCORE)
        for k in range(0, stride, lanes(K)):
            change = load(K, i * stride + k) - load(K, j * stride + k)
            g = fma(minus_move, change, load(gradient, k))
            store(gradient, k, g)
            best = larger(best, tagged(g - load(up_barrier, k), k))
        i = tag_of(largest(best))

        # Find j, which can fall and gains most: (g_i − g_j)² / (K_ii + K_jj − 2·K_ij).
        top = splat(K, gradient[i] - up_barrier[i])
        K_ii = splat(K, diagonal[i])
        best = zero
        worst_violation = zero
        for k in range(0, stride, lanes(K)):
            excess = larger(top - (load(gradient, k) + load(low_barrier, k)), zero)
            curvature = fma(minus_two, load(K, i * stride + k), K_ii + load(diagonal, k))
            best = larger(best, tagged(excess * excess / larger(curvature, floor), k))
            worst_violation = larger(worst_violation, excess)
        j = tag_of(largest(best))
        if largest(worst_violation) <= violation or low_barrier[j] or gradient[j] >= gradient[i]:
            return steps

        # Move to the maximum along the pair, or to the first bound, which must be hit exactly.
        pair_curvature = max(diagonal[i] + diagonal[j] - 2 * K[i, j], min_curvature)
        room_i = high[i] - c[i]
        room_j = c[j] - low[j]
        move = min((gradient[i] - gradient[j]) / pair_curvature, room_i, room_j)
        c[i] = high[i] if move == room_i else c[i] + move
        c[j] = low[j] if move == room_j else c[j] - move
        for k in (i, j):
            up_barrier[k] = _barrier(c[k] < high[k])
            low_barrier[k] = _barrier(c[k] > low[k])
    return max_steps


@compiled
def coordinate_steps(
    K: np.ndarray,
    gradient: np.ndarray,
    c: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    violation: float,
    max_steps: int,
) -> int:
    """Without an intercept: each step moves the one multiplier that gains most."""
    diagonal, up_barrier, low_barrier, min_curvature = _set_up(K, c, low, high)
    stride = len(gradient)
    zero = splat(K, 0.0)
    floor = splat(K, min_curvature)
    i = 0
    move = 0.0
    for steps in range(max_steps):
        # Apply the last move to the gradient, and find i, which gains most: g_i² / K_ii.
        minus_move = splat(K, -move)
        best = splat(K, _BELOW_ANY_SCORE)
        worst_excess = zero
        for k in range(0, stride, lanes(K)):
            g = fma(minus_move, load(K, i * stride + k), load(gradient, k))
            store(gradient, k, g)
            upwards = g - load(up_barrier, k)
            downwards = zero - g - load(low_barrier, k)
            excess = larger(larger(upwards, downwards), zero)
            best = larger(best, tagged(excess * excess / larger(load(diagonal, k), floor), k))
            worst_excess = larger(worst_excess, excess)
        i = tag_of(largest(best))
        # A violation spans an excess upwards and one downwards, so each may have half of it.
        if 2 * largest(worst_excess) <= violation or i >= len(c):
            return steps

        # Move to the maximum along c[i], within its bounds.
        unbounded = c[i] + gradient[i] / max(diagonal[i], min_curvature)
        bounded = min(max(unbounded, low[i]), high[i])
        move = bounded - c[i]
        c[i] = bounded
        up_barrier[i] = _barrier(c[i] < high[i])
        low_barrier[i] = _barrier(c[i] > low[i])
    return max_steps


@compiled
def _set_up(
    K: np.ndarray, c: np.ndarray, low: np.ndarray, high: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """K's diagonal, the barriers against rising and against falling, and a floor on curvature.

    The padding has both barriers.
    """
    diagonal = np.ones(len(K), K.dtype)
    up_barrier = np.full(len(K), _BARRIER, K.dtype)
    low_barrier = np.full(len(K), _BARRIER, K.dtype)
    for k in range(len(c)):
        diagonal[k] = K[k, k]
        up_barrier[k] = _barrier(c[k] < high[k])
        low_barrier[k] = _barrier(c[k] > low[k])
    rounding = _SINGLE_ROUNDING if K.itemsize == 4 else _DOUBLE_ROUNDING
    min_curvature = max(diagonal[: len(c)].max() * rounding, _MIN_DIVISOR)
    return diagonal, up_barrier, low_barrier, min_curvature


@compiled
def _barrier(can_move: bool) -> float:
    return 0.0 if can_move else _BARRIER


@compiled
def maximal_violating_pair(
    gradient: np.ndarray, c: np.ndarray, low: np.ndarray, high: np.ndarray, fit_intercept: bool
) -> tuple[int, int, float, float]:
    """The rows with the largest gradient in I_up and the least in I_low, and those gradients."""
    top = -np.inf
    bottom = np.inf
    i_up = 0
    i_low = 0
    for row in range(len(c)):
        if (gradient[row] > top) & (c[row] < high[row]):
            top = gradient[row]
            i_up = row
        if (gradient[row] < bottom) & (c[row] > low[row]):
            bottom = gradient[row]
            i_low = row
    if not fit_intercept:  # each multiplier moves alone, and its gradient should be 0
        top = max(top, 0.0)
        bottom = min(bottom, 0.0)
    return i_up, i_low, top, bottom


@compiled
def select_block(
    gradient: np.ndarray,
    c: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    previous: np.ndarray,
    block: np.ndarray,
    fit_intercept: bool,
    round_: int,
) -> tuple[int, float, float]:
    """Fill `block` with the maximal violating pair, the `previous` free rows, and other violators.

    Returns its length, the largest gradient in I_up and the least in I_low. No array is
    returned, since numba would turn a Ctrl-C during that into a SystemError.
    """
    n_samples = len(c)
    size = len(block)
    i_up, i_low, top, bottom = maximal_violating_pair(gradient, c, low, high, fit_intercept)
    level = (top + bottom) / 2 if fit_intercept else 0.0
    if n_samples <= size or not top > bottom:  # there is nothing to choose
        for row in range(min(n_samples, size)):
            block[row] = row
        return min(n_samples, size), top, bottom

    # Bin each row's score for I_up and for I_low. The very worst violators lie close together and
    # undo each other, so scores are thinned by a pseudo-random factor.
    unit = 2 / (top - bottom)
    bins = np.empty((2, n_samples), np.uint8)
    for row in range(n_samples):
        hashed = ((row + _ROUND_STRIDE * round_) * _HASH_FACTOR) & _HASH_MASK
        score = (gradient[row] - level) * (1 - hashed / _HASH_DIVISOR)
        bins[0, row] = _bin(score, unit) * (c[row] < high[row])
        bins[1, row] = _bin(-score, unit) * (c[row] > low[row])

    # The maximal violating pair always goes in. A row that is in the block moves to bin 0.
    block[0] = i_up
    block[1] = i_low
    count = 1 + (i_up != i_low)
    bins[:, i_up] = 0
    bins[:, i_low] = 0

    # Free multipliers of the last block may fill half of this one, which prevents zigzag between
    # blocks. The newest are taken first, and reversing puts them at the end again.
    for row in previous[::-1]:
        if count < size // 2 and low[row] < c[row] < high[row] and row != i_up and row != i_low:
            block[count] = row
            bins[0, row] = 0
            bins[1, row] = 0
            count += 1
    for k in range(count // 2):
        block[k], block[count - 1 - k] = block[count - 1 - k], block[k]

    # The best of I_up get half of the places left, and the best of I_low get the rest.
    for side in range(2):
        cutoff, wanted_at_cutoff = _cutoff(bins[side], (size - count) // (2 - side))
        for row in range(n_samples):
            bin_ = bins[side, row]
            if bin_ >= cutoff and (bin_ > cutoff or wanted_at_cutoff > 0):
                wanted_at_cutoff -= bin_ == cutoff
                block[count] = row
                bins[1, row] = 0
                count += 1
    return count, top, bottom


@compiled
def _bin(score: float, unit: float) -> int:
    """Scores from −1 to 1, in units of the worst violation, as bins from 0 to _N_BINS − 1."""
    return int(min(max((score * unit + 1) * (_N_BINS // 2), 0.0), _N_BINS - 1.0))


@compiled
def _cutoff(bins: np.ndarray, n_wanted: int) -> tuple[int, int]:
    """The lowest bin from which rows are taken, and how many are taken from it.

    A histogram finds the best few in linear time, with no sort.
    """
    counts = np.zeros(_N_BINS, np.intp)
    for bin_ in bins:
        counts[bin_] += 1
    cutoff = _N_BINS - 1
    while cutoff > 1 and counts[cutoff] < n_wanted:
        n_wanted -= counts[cutoff]
        cutoff -= 1
    return cutoff, n_wanted
