"""The dual iterate of the working-set solver, with shrinking.

A *round* chooses a block of multipliers, optimises it with the rest held fixed, and updates the
values f. Shrinking leaves rows that sit firmly on a bound out of the rounds, until `unshrink`.
"""

from __future__ import annotations

import numpy as np

from priorsvm._problem.definition import Problem
from priorsvm._solvers.smo import (
    PADDING,
    coordinate_steps,
    maximal_violating_pair,
    select_block,
    smo_steps,
)
from priorsvm.kernels._prepared import PreparedRows
from priorsvm.kernels._simd import aligned

_SMALL_BLOCK = 384
_LARGE_BLOCK = 896
_ALL_IN_ONE_BLOCK = 1024  # positions within it must fit in a tag, of `simd.TAG_BITS`
_MANY_FREE = 0.45 * _SMALL_BLOCK  # near the half of a block that may be carried over

# A block is solved until this share of the violation is left. Rows outside it soon undo fine work.
_PARTIAL_BLOCK_TOL = 0.15
_FULL_BLOCK_TOL = 0.01

# A limit on the steps in one block, in case rounding keeps it from its target.
_STEPS_PER_ROW = 10
_SPARE_STEPS = 5000

_ROUNDS_BETWEEN_SHRINKS = 3
_SHRINK_THRESHOLD = 0.2  # of the violation: a larger gradient into its bound shrinks a row
_KEPT_PER_UNSHRINKABLE = 2  # for each row that is free or violates, at most so many stay active
_MIN_KEPT = 512
_MIN_SHRUNK_SHARE = 0.2  # the share of rows that must be shrinkable, since the others are copied

# Work is counted in kernel values.
_STEP_WORK = 2000  # one step inside a block takes about as long as this many
_ROUND_WORK = 100 * _STEP_WORK  # the fixed part of a round, or of a check between rounds


class ActiveSet:
    """Signed multipliers `c` and the values `f` that they give, improved one block at a time.

    The slopes v enter by the method of multipliers: v = max(v_centre + rho·Gᵀa, 0), and the
    caller moves the centre to v between solves.

    Public arrays cover all rows. Private ones cover the active rows, which `_block` indexes.
    """

    _block: np.ndarray

    def __init__(self, problem: Problem, points: PreparedRows, c: np.ndarray) -> None:
        rows = problem.rows
        self.fit_intercept = problem.fit_intercept
        self.c = c
        self.target = rows.y * rows.margin
        self.intercept = 0.0  # estimated as the gradient that free multipliers share

        bound = rows.cost * problem.loss.slopes[1]
        self.low = np.minimum(rows.y * bound, 0)
        self.high = np.maximum(rows.y * bound, 0)
        # The squared hinge has no upper bound, but a ridge on the kernel's diagonal.
        self.ridge = (problem.loss.dual_ridge or 0.0) / rows.cost
        self.has_ridge = bool(problem.loss.dual_ridge)

        self.signed_G = rows.y[:, None] * rows.G
        self.v_centre = np.zeros(rows.G.shape[1])
        self.rho = np.zeros(rows.G.shape[1])

        self.rounds = 0
        self.work = 0
        self.restart(points)

    def restart(self, points: PreparedRows, f: np.ndarray | None = None) -> None:
        """Go on with all these points active, from the given values or from fresh ones."""
        if f is None:
            support = np.flatnonzero(self.c)
            f = np.zeros(len(self.c))
            if len(support):
                f = points.times(points.take(support), self.c[support])
        self.points = points
        self.f = f
        self._shrunk: list[tuple[np.ndarray, np.ndarray]] = []  # rows, and `c` when they left
        self._set_active(slice(None), points)

    @property
    def v(self) -> np.ndarray:
        """The slopes that go with `c`."""
        if not len(self.v_centre):
            return self.v_centre
        return np.maximum(self.v_centre + self.rho * (self.c @ self.signed_G), 0)

    @property
    def is_unshrunk(self) -> bool:
        """Whether `f` is up to date on every row."""
        return not self._shrunk

    def optimise(self, violation: float, max_rounds: int) -> float:
        """Run until the active rows' violation is within the given one; return what is left."""
        remaining = np.inf
        self.work += _ROUND_WORK
        for _ in range(max_rounds):
            gradient = self._gradient()
            block, remaining = self._choose(gradient)
            if remaining <= violation:
                break
            share = _PARTIAL_BLOCK_TOL
            if len(block) == len(self._c):
                # With no row outside it, only single precision's drift can undo a block's work.
                share = 0.0 if self.is_unshrunk and not self.points.is_float32 else _FULL_BLOCK_TOL
            self._block = block
            self._solve(block, gradient, max(remaining * share, violation / 2))
            self.rounds += 1
            if self.rounds % _ROUNDS_BETWEEN_SHRINKS == 0:
                self.shrink()
        self.f[self._active] = self._f
        return remaining

    def unshrink(self) -> None:
        """Reactivate all rows, updating their f by just the multipliers that moved meanwhile."""
        if self.is_unshrunk:
            return
        for rows, c_before in self._shrunk:
            moved = np.flatnonzero(self.c != c_before)
            change = self.c[moved] - c_before[moved]
            self.f[rows] += self.points.take(rows).times(self.points.take(moved), change)
            self.work += len(rows) * len(moved)
        self.restart(self.points, self.f)

    def violation(self) -> float:
        """The violation of the optimality conditions on the active rows."""
        *_, top, bottom = maximal_violating_pair(self._gradient(), *self._box, self.fit_intercept)
        return top - bottom

    def shrink(self) -> None:
        """Deactivate the rows whose gradient points most strongly into their bound."""
        if len(self._c) <= _ALL_IN_ONE_BLOCK:
            return
        gradient = self._gradient()
        *_, top, bottom = maximal_violating_pair(gradient, *self._box, self.fit_intercept)
        if not top > bottom:
            return
        c, low, high = self._box
        side = (c == high).astype(np.int8) - (c == low)
        into_bound = side * (gradient - min(max(self.intercept, bottom), top))
        threshold = _SHRINK_THRESHOLD * (top - bottom)
        max_kept = max(_KEPT_PER_UNSHRINKABLE * int(np.count_nonzero(into_bound <= 0)), _MIN_KEPT)
        borderline = into_bound[into_bound <= threshold]
        if max_kept < len(borderline):
            threshold = np.partition(borderline, max_kept)[max_kept]
        shrinkable = into_bound > threshold  # which the maximal violating pair never is
        shrinkable[self._block] = False
        if np.count_nonzero(shrinkable) < _MIN_SHRUNK_SHARE * len(shrinkable):
            return

        self.f[self._active] = self._f
        self._shrunk.append((self._active[shrinkable], self.c.copy()))
        kept = np.flatnonzero(~shrinkable)
        block_among_kept = np.searchsorted(kept, self._block)
        self._set_active(self._active[kept], self._points.take(kept))
        self._block = block_among_kept

    def _set_active(self, active: np.ndarray | slice, points: PreparedRows) -> None:
        """Make these rows the active ones. `points` holds just them. All rows need no copies."""
        self._active = np.arange(len(self.c)) if isinstance(active, slice) else active
        self._points = points
        self._c = self.c[active]
        self._f = self.f[active]
        self._box = self._c, self.low[active], self.high[active]
        self._target = self.target[active]
        self._ridge = self.ridge[active]
        self._G = self.signed_G[active]
        self._block = np.empty(0, np.intp)
        self._last_matrix: tuple[np.ndarray, np.ndarray] | None = None  # a block and its curvature

    def _gradient(self) -> np.ndarray:
        """The gradient of the dual objective on the active rows."""
        gradient = self._target - self._f
        if self.has_ridge:
            gradient -= self._ridge * self._c
        if len(self.v_centre):
            gradient -= self._G @ self.v
        return gradient

    def _choose(self, gradient: np.ndarray) -> tuple[np.ndarray, float]:
        """The next block, and the active rows' violation. Updates `intercept`."""
        size = _ALL_IN_ONE_BLOCK
        if len(self._c) > size:  # a large block pays when many multipliers are free
            c, low, high = (each[self._block] for each in self._box)
            n_free = np.count_nonzero((low < c) & (c < high))
            size = _LARGE_BLOCK if n_free > _MANY_FREE else _SMALL_BLOCK
        block = np.empty(size, np.intp)
        count, top, bottom = select_block(
            gradient, *self._box, self._block, block, self.fit_intercept, self.rounds
        )
        violation = top - bottom
        if self.fit_intercept and np.isfinite(violation):
            self.intercept = (top + bottom) / 2
        return block[:count], violation

    def _solve(self, block: np.ndarray, gradient: np.ndarray, violation: float) -> None:
        """Improve the block's multipliers, and update f on the active rows."""
        padded = np.concatenate([block, block[:1].repeat(-len(block) % PADDING)])
        points = self._points.take(padded)
        K = self._matrix(padded, points)
        # Centring on the intercept keeps the differences that matter within single precision.
        centred = aligned((len(K),), K.dtype)
        np.subtract(gradient[padded], self.intercept, out=centred, casting="same_kind")

        before, low, high = (each[block] for each in self._box)
        after = before.copy()
        max_steps = _STEPS_PER_ROW * len(block) + _SPARE_STEPS
        solve_block = smo_steps if self.fit_intercept else coordinate_steps
        steps = solve_block(K, centred, after, low, high, violation, max_steps)

        moved = np.flatnonzero(after != before)
        self._f += self._points.times(points.take(moved), (after - before)[moved])
        self._c[block] = after
        self.c[self._active[block]] = after
        self.work += _ROUND_WORK + _STEP_WORK * steps + len(moved) * len(self._c)

    def _matrix(self, padded: np.ndarray, points: PreparedRows) -> np.ndarray:
        """The block's curvature. A block of all active rows recurs, so the last one is kept."""
        if self._last_matrix and np.array_equal(self._last_matrix[0], padded):
            return self._last_matrix[1]
        K = np.ascontiguousarray(points.matrix(points))
        if self.has_ridge:
            K.ravel()[:: len(K) + 1] += self._ridge[padded]
        if len(self.v_centre) and (G := self._G[padded]).any():
            K += (G * self.rho).astype(K.dtype) @ G.T.astype(K.dtype)
        self.work += K.size
        self._last_matrix = (padded, K)
        return K
