"""Which multipliers the working-set solver improves next. `smo` states the problem.

A *riser* is a multiplier below its upper bound, and a *faller* one above its lower bound. At the
optimum no riser has a larger gradient than any faller. The *violation* is by how much that fails.
"""

import numpy as np

from priorsvm.kernels._simd import compiled

_GRADES = 256  # as many as a byte holds. Grade 0 is never chosen.

# Fibonacci hashing gives each row a number that is far from its neighbours', and new in each round.
_HASH_MASK = 2**16 - 1
_HASH_FACTOR = 40503  # 2¹⁶ over the golden ratio
_ROUND_STRIDE = 7919  # a prime
_HASH_DIVISOR = 72000  # above every hash, so that thinning leaves at least 9% of a score


@compiled
def worst_pair(
    gradient: np.ndarray, c: np.ndarray, low: np.ndarray, high: np.ndarray, offset: bool
) -> tuple[int, int, float, float]:
    """The riser with the largest gradient, the faller with the least, and those two gradients."""
    top = -np.inf
    bottom = np.inf
    riser = 0
    faller = 0
    for row in range(len(c)):
        if (gradient[row] > top) & (c[row] < high[row]):
            top = gradient[row]
            riser = row
        if (gradient[row] < bottom) & (c[row] > low[row]):
            bottom = gradient[row]
            faller = row
    if not offset:  # each multiplier moves alone, and its gradient should be 0
        top = max(top, 0.0)
        bottom = min(bottom, 0.0)
    return riser, faller, top, bottom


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
    """Fill `block` with the worst pair, free rows of the `previous` block, and other violators.

    Returns its length, the largest gradient of a riser and the least of a faller. No array is
    returned, since numba would turn a Ctrl-C during that into a SystemError.
    """
    rows = len(c)
    size = len(block)
    riser, faller, top, bottom = worst_pair(gradient, c, low, high, offset)
    level = (top + bottom) / 2 if offset else 0.0
    if rows <= size or not top > bottom:  # there is nothing to choose
        for row in range(min(rows, size)):
            block[row] = row
        return min(rows, size), top, bottom

    # Grade each row as a riser and as a faller. The very worst violators lie close together and
    # undo each other, so scores are thinned by a pseudo-random factor.
    unit = 2 / (top - bottom)
    grades = np.empty((2, rows), np.uint8)
    for row in range(rows):
        hashed = ((row + _ROUND_STRIDE * round_) * _HASH_FACTOR) & _HASH_MASK
        score = (gradient[row] - level) * (1 - hashed / _HASH_DIVISOR)
        grades[0, row] = _grade(score, unit) * (c[row] < high[row])
        grades[1, row] = _grade(-score, unit) * (c[row] > low[row])

    # The worst pair always goes in. A row that is in the block loses its grades.
    block[0] = riser
    block[1] = faller
    count = 1 + (riser != faller)
    grades[:, riser] = 0
    grades[:, faller] = 0

    # Free multipliers of the last block may fill half of this one, which prevents zigzag between
    # blocks. The newest have first claim, and reversing puts them at the end again.
    for row in previous[::-1]:
        if count < size // 2 and low[row] < c[row] < high[row] and row != riser and row != faller:
            block[count] = row
            grades[0, row] = 0
            grades[1, row] = 0
            count += 1
    for k in range(count // 2):
        block[k], block[count - 1 - k] = block[count - 1 - k], block[k]

    # The best risers get half of the places left, and the best fallers get the rest.
    for side in range(2):
        cutoff, places_at_cutoff = _cutoff(grades[side], (size - count) // (2 - side))
        for row in range(rows):
            grade = grades[side, row]
            if grade >= cutoff and (grade > cutoff or places_at_cutoff > 0):
                places_at_cutoff -= grade == cutoff
                block[count] = row
                grades[1, row] = 0
                count += 1
    return count, top, bottom


@compiled
def _grade(score: float, unit: float) -> int:
    """Scores from −1 to 1, in units of the worst violation, as grades from 0 to _GRADES − 1."""
    return int(min(max((score * unit + 1) * (_GRADES // 2), 0.0), _GRADES - 1.0))


@compiled
def _cutoff(grades: np.ndarray, places: int) -> tuple[int, int]:
    """The lowest grade that wins a place, and how many places are left for rows of that grade.

    Counting the grades finds the best few in linear time, with no sort.
    """
    counts = np.zeros(_GRADES, np.intp)
    for grade in grades:
        counts[grade] += 1
    cutoff = _GRADES - 1
    while cutoff > 1 and counts[cutoff] < places:
        places -= counts[cutoff]
        cutoff -= 1
    return cutoff, places
