"""Compiled steps of the working-set solver, on the dual in signed multipliers c = y·a:

    maximise  target·c − ½·cᵀKc    subject to  low ≤ c ≤ high,  and Σ c = 0 given an offset.

`gradient` is that objective's. Pairs are chosen by their second-order gain (Fan, Chen and Lin).
"""

import numpy as np

from priorsvm._runtime.simd import (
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

_BARRED = 1e18  # added to the score of a multiplier that cannot move in the direction sought
_GRADES = 256
PADDING = 32  # blocks are a multiple of this long


@compiled
def _grade(score: float, unit: float) -> int:
    """Scores from −1 to 1, in units of the worst violation, as grades from 0 to _GRADES − 1."""
    return int(min(max((score * unit + 1) * (_GRADES // 2), 0.0), _GRADES - 1.0))


@compiled
def choose_block(
    gradient: np.ndarray,
    c: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    previous: np.ndarray,
    block: np.ndarray,
    offset: bool,
    round_: int,
) -> tuple[int, float, float]:
    """Fill `block` with the next working set.

    Returns its length, the largest gradient that can rise and the least that can fall. No array is
    returned, since numba would turn a Ctrl-C during that into a SystemError.
    """
    rows, size = len(c), len(block)
    top, bottom, riser, faller = -np.inf, np.inf, 0, 0
    for row in range(rows):
        if (gradient[row] > top) & (c[row] < high[row]):
            top, riser = gradient[row], row
        if (gradient[row] < bottom) & (c[row] > low[row]):
            bottom, faller = gradient[row], row
    if not offset:
        top, bottom = max(top, 0.0), min(bottom, 0.0)
    if rows <= size or not top > bottom:
        for row in range(min(rows, size)):
            block[row] = row
        return min(rows, size), top, bottom

    # The very worst violators lie close together and undo each other, so scores are thinned by a
    # pseudo-random factor. Counting grades then finds the best few in linear time.
    level, unit = (top + bottom) / 2 * offset, 2 / (top - bottom)
    grades = np.empty((2, rows), np.uint8)
    for row in range(rows):
        score = (gradient[row] - level) * (1 - ((row + 7919 * round_) * 40503 & 65535) / 72000)
        grades[0, row] = _grade(score, unit) * (c[row] < high[row])
        grades[1, row] = _grade(-score, unit) * (c[row] > low[row])
    count = 1 + (riser != faller)
    block[0], block[1] = riser, faller
    grades[:, riser] = grades[:, faller] = 0
    # Keeping free multipliers from the last block prevents zigzag between blocks.
    for row in previous[::-1]:
        if count < size // 2 and low[row] < c[row] < high[row] and row != riser and row != faller:
            block[count], grades[0, row], grades[1, row] = row, 0, 0
            count += 1
    for k in range(count // 2):
        block[k], block[count - 1 - k] = block[count - 1 - k], block[k]
    for side in range(2):
        counts = np.zeros(_GRADES, np.intp)
        for row in range(rows):
            counts[grades[side, row]] += 1
        places, cutoff = (size - count) // (2 - side), _GRADES - 1
        while cutoff > 1 and counts[cutoff] < places:
            places -= counts[cutoff]
            cutoff -= 1
        for row in range(rows):
            if grades[side, row] >= cutoff and (grades[side, row] > cutoff or places > 0):
                places -= grades[side, row] == cutoff
                block[count], grades[1, row] = row, 0
                count += 1
    return count, top, bottom


@compiled
def solve_block(
    K: np.ndarray,
    gradient: np.ndarray,
    c: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    offset: bool,
    violation: float,
    most_steps: int,
) -> int:
    """Improve `c` in place until no violation exceeds `violation`. Returns the steps taken.

    K and `gradient` are padded to a multiple of PADDING, and `gradient` is used up.
    """
    size, stride, step = len(c), len(gradient), lanes(K)
    diagonal = np.ones(stride, K.dtype)
    no_rise, no_fall = np.full(stride, _BARRED, K.dtype), np.full(stride, _BARRED, K.dtype)
    for k in range(size):
        diagonal[k] = K[k, k]
        no_rise[k] = 0 if c[k] < high[k] else _BARRED
        no_fall[k] = 0 if c[k] > low[k] else _BARRED
    least_curvature = max(diagonal[:size].max() * (1e-7 if K.itemsize == 4 else 1e-15), 1e-30)
    zero, minus_two, floor = splat(K, 0.0), splat(K, -2.0), splat(K, least_curvature)
    i, j, move = 0, 0, 0.0
    for steps in range(most_steps):
        best, minus_move = splat(K, -4 * _BARRED), splat(K, -move)
        if offset:
            for k in range(0, stride, step):
                change = load(K, i * stride + k) - load(K, j * stride + k)
                g = fma(minus_move, change, load(gradient, k))
                store(gradient, k, g)
                best = larger(best, tagged(g - load(no_rise, k), k))
            i = tag_of(largest(best))
            top, own = splat(K, gradient[i] - no_rise[i]), splat(K, diagonal[i])
            best = widest = zero
            for k in range(0, stride, step):
                excess = larger(top - (load(gradient, k) + load(no_fall, k)), zero)
                curvature = fma(minus_two, load(K, i * stride + k), own + load(diagonal, k))
                best = larger(best, tagged(excess * excess / larger(curvature, floor), k))
                widest = larger(widest, excess)
            j = tag_of(largest(best))
            if largest(widest) <= violation or no_fall[j] or gradient[j] >= gradient[i]:
                return steps
            bend = max(diagonal[i] + diagonal[j] - 2 * K[i, j], least_curvature)
            room_i, room_j = high[i] - c[i], c[j] - low[j]
            move = min((gradient[i] - gradient[j]) / bend, room_i, room_j)
            c[i] = high[i] if move == room_i else c[i] + move
            c[j] = low[j] if move == room_j else c[j] - move
        else:
            widest = zero
            for k in range(0, stride, step):
                g = fma(minus_move, load(K, i * stride + k), load(gradient, k))
                store(gradient, k, g)
                excess = larger(larger(g - load(no_rise, k), zero - g - load(no_fall, k)), zero)
                best = larger(best, tagged(excess * excess / larger(load(diagonal, k), floor), k))
                widest = larger(widest, excess)
            i = j = tag_of(largest(best))
            if 2 * largest(widest) <= violation or i >= size:
                return steps
            moved = min(
                max(c[i] + gradient[i] / max(diagonal[i], least_curvature), low[i]), high[i]
            )
            move, c[i] = moved - c[i], moved
        for k in (i, j):
            no_rise[k] = 0 if c[k] < high[k] else _BARRED
            no_fall[k] = 0 if c[k] > low[k] else _BARRED
    return most_steps
