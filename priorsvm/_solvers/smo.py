"""Compiled steps of the working-set solver, on the dual in signed multipliers c = y·a:

    maximise  target·c − ½·cᵀKc    subject to  low ≤ c ≤ high,  and Σ c = 0 given an offset.

Both solvers here improve one block of `c` in place, until no violation of optimality exceeds
`violation`, and return the number of steps taken. `gradient` is the objective's, and is used up.
It and K are padded to a multiple of PADDING.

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

_BARRED = 1e18  # beyond any gradient, and its square still fits in single precision
_BELOW_ANY_SCORE = -4 * _BARRED

# Curvature below this share of the largest K(x, x) is rounding error.
_SINGLE_ROUNDING = 1e-7
_DOUBLE_ROUNDING = 1e-15
_LEAST_DIVISOR = 1e-30  # for a kernel that is zero on the whole block


@compiled
def solve_by_pairs(
    K: np.ndarray,
    gradient: np.ndarray,
    c: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    violation: float,
    most_steps: int,
) -> int:
    """With an offset: each step raises c[i] and lowers c[j] by as much, so that Σ c stays.

    The pair is chosen by its second-order gain (Fan, Chen and Lin).
    """
    diagonal, no_rise, no_fall, least_curvature = _set_up(K, c, low, high)
    stride = len(gradient)
    zero = splat(K, 0.0)
    minus_two = splat(K, -2.0)
    floor = splat(K, least_curvature)
    i = 0
    j = 0
    move = 0.0
    for steps in range(most_steps):
        # Apply the last move to the gradient, and find i: the largest gradient that can rise.
        minus_move = splat(K, -move)
        best = splat(K, _BELOW_ANY_SCORE)
        for k in range(0, stride, lanes(K)):
            change = load(K, i * stride + k) - load(K, j * stride + k)
            g = fma(minus_move, change, load(gradient, k))
            store(gradient, k, g)
            best = larger(best, tagged(g - load(no_rise, k), k))
        i = tag_of(largest(best))

        # Find j, which can fall and gains most: (g_i − g_j)² / (K_ii + K_jj − 2·K_ij).
        top = splat(K, gradient[i] - no_rise[i])
        K_ii = splat(K, diagonal[i])
        best = zero
        worst_violation = zero
        for k in range(0, stride, lanes(K)):
            excess = larger(top - (load(gradient, k) + load(no_fall, k)), zero)
            curvature = fma(minus_two, load(K, i * stride + k), K_ii + load(diagonal, k))
            best = larger(best, tagged(excess * excess / larger(curvature, floor), k))
            worst_violation = larger(worst_violation, excess)
        j = tag_of(largest(best))
        if largest(worst_violation) <= violation or no_fall[j] or gradient[j] >= gradient[i]:
            return steps

        # Move to the maximum along the pair, or to the first bound, which must be hit exactly.
        pair_curvature = max(diagonal[i] + diagonal[j] - 2 * K[i, j], least_curvature)
        room_i = high[i] - c[i]
        room_j = c[j] - low[j]
        move = min((gradient[i] - gradient[j]) / pair_curvature, room_i, room_j)
        c[i] = high[i] if move == room_i else c[i] + move
        c[j] = low[j] if move == room_j else c[j] - move
        for k in (i, j):
            no_rise[k] = _barred_unless(c[k] < high[k])
            no_fall[k] = _barred_unless(c[k] > low[k])
    return most_steps


@compiled
def solve_singly(
    K: np.ndarray,
    gradient: np.ndarray,
    c: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    violation: float,
    most_steps: int,
) -> int:
    """Without an offset: each step moves the one multiplier that gains most."""
    diagonal, no_rise, no_fall, least_curvature = _set_up(K, c, low, high)
    stride = len(gradient)
    zero = splat(K, 0.0)
    floor = splat(K, least_curvature)
    i = 0
    move = 0.0
    for steps in range(most_steps):
        # Apply the last move to the gradient, and find i, which gains most: g_i² / K_ii.
        minus_move = splat(K, -move)
        best = splat(K, _BELOW_ANY_SCORE)
        worst_excess = zero
        for k in range(0, stride, lanes(K)):
            g = fma(minus_move, load(K, i * stride + k), load(gradient, k))
            store(gradient, k, g)
            upwards = g - load(no_rise, k)
            downwards = zero - g - load(no_fall, k)
            excess = larger(larger(upwards, downwards), zero)
            best = larger(best, tagged(excess * excess / larger(load(diagonal, k), floor), k))
            worst_excess = larger(worst_excess, excess)
        i = tag_of(largest(best))
        # A violation spans an excess upwards and one downwards, so each may have half of it.
        if 2 * largest(worst_excess) <= violation or i >= len(c):
            return steps

        # Move to the maximum along c[i], within its bounds.
        unbounded = c[i] + gradient[i] / max(diagonal[i], least_curvature)
        bounded = min(max(unbounded, low[i]), high[i])
        move = bounded - c[i]
        c[i] = bounded
        no_rise[i] = _barred_unless(c[i] < high[i])
        no_fall[i] = _barred_unless(c[i] > low[i])
    return most_steps


@compiled
def _set_up(
    K: np.ndarray, c: np.ndarray, low: np.ndarray, high: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """K's diagonal, the barriers against rising and against falling, and a floor on curvature.

    The padding is barred both ways.
    """
    diagonal = np.ones(len(K), K.dtype)
    no_rise = np.full(len(K), _BARRED, K.dtype)
    no_fall = np.full(len(K), _BARRED, K.dtype)
    for k in range(len(c)):
        diagonal[k] = K[k, k]
        no_rise[k] = _barred_unless(c[k] < high[k])
        no_fall[k] = _barred_unless(c[k] > low[k])
    rounding = _SINGLE_ROUNDING if K.itemsize == 4 else _DOUBLE_ROUNDING
    least_curvature = max(diagonal[: len(c)].max() * rounding, _LEAST_DIVISOR)
    return diagonal, no_rise, no_fall, least_curvature


@compiled
def _barred_unless(can_move: bool) -> float:
    if can_move:
        return 0.0
    return _BARRED
