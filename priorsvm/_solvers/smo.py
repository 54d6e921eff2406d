"""Compiled steps of the working-set solver, on the dual in signed multipliers c = y·a:

    maximise  target·c − ½·cᵀKc    subject to  low ≤ c ≤ high,  and Σ c = 0 given an offset.

`gradient` is that objective's. Pairs are chosen by their second-order gain (Fan, Chen and Lin).
"""

import numpy as np

from priorsvm._simd import compiled, fma, lanes, larger, largest, load, splat, store, tag_of, tagged

_BARRED = 1e18  # added to the score of a multiplier that cannot move in the direction sought
PADDING = 32  # blocks are a multiple of this long


@compiled
def _worst(scores: np.ndarray, count: int, floor: float) -> np.ndarray:
    """Positions of the `count` largest scores above `floor`, by a heap."""
    heap, positions = np.full(count, floor), np.full(count, -1)
    for position in range(len(scores)):
        score = scores[position]
        if score > heap[0]:
            node = 0
            while 2 * node + 1 < count:
                child = 2 * node + 1
                child += child + 1 < count and heap[child + 1] < heap[child]
                if heap[child] >= score:
                    break
                heap[node], positions[node] = heap[child], positions[child]
                node = child
            heap[node], positions[node] = score, position
    return positions


@compiled
def choose_block(
    gradient: np.ndarray,
    c: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    previous: np.ndarray,
    size: int,
    offset: bool,
) -> tuple[np.ndarray, float, float]:
    """The next working set, the largest gradient that can rise and the least that can fall."""
    rows = len(c)
    rise, fall = np.empty(rows), np.empty(rows)
    for row in range(rows):
        rise[row] = gradient[row] if c[row] < high[row] else -np.inf
        fall[row] = -gradient[row] if c[row] > low[row] else -np.inf
    block, taken, count = np.empty(min(size, rows), np.intp), np.zeros(rows, np.bool_), 0
    # Keeping free multipliers from the last block prevents zigzag between blocks.
    for row in previous[::-1]:
        if count < size // 2 and low[row] < c[row] < high[row] and not taken[row]:
            block[count], taken[row] = row, True
            count += 1
    top, bottom = -np.inf, np.inf
    for row in block[:count]:
        top, bottom = max(top, rise[row]), min(bottom, -fall[row])
        rise[row] = fall[row] = -np.inf
    block[:count] = block[:count][::-1].copy()
    share = (size - count) // 2
    for scores in (rise, fall):
        for row in _worst(scores, share, -np.inf):
            if row >= 0:
                top, bottom = max(top, rise[row]), min(bottom, -fall[row])
                if not taken[row]:
                    block[count], taken[row] = row, True
                    count += 1
    if rows <= size:
        block, count = np.arange(rows), rows
    if not offset:
        top, bottom = max(top, 0.0), min(bottom, 0.0)
    return block[:count], top, bottom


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
