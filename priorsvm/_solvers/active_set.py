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
_SHRINK_THRESHOLD = (
    0.2  # the gradient into its bound that shrinks a row, as a share of the violation
)
_KEPT_PER_UNSHRINKABLE = 2  # for each row that is free or violates, at most so many stay active
_MIN_KEPT = 512
_MIN_SHRUNK_SHARE = 0.2  # the share of rows that must be shrinkable, since the others are copied
_NEARLY_ALL = 0.75  # for this share of the rows, evaluating all costs less than copying these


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
        self.intercept = (
            0.0  # the gradient that free multipliers share, which estimates the intercept
        )

        bound = rows.cost * problem.loss.slopes[1]
        self.low = np.minimum(rows.y * bound, 0)
        self.high = np.maximum(rows.y * bound, 0)
        # The squared hinge has no upper bound, but a ridge on the kernel's diagonal.
        self.ridge: np.ndarray | None = None
        if problem.loss.dual_ridge:
            self.ridge = problem.loss.dual_ridge / rows.cost

        self.signed_G = rows.y[:, None] * rows.G
        self.v_centre = np.zeros(rows.G.shape[1])
        self.rho = np.zeros(rows.G.shape[1])

        # The work done so far.
        self.rounds = 0
        self.steps = 0
        self.kernel_values = 0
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
        for _ in range(max_rounds):
            gradient = self._gradient()
            block, remaining = self._choose(gradient)
            if remaining <= violation:
                break
            self._block = block
            self._solve(block, gradient, max(remaining * self._block_tol(block), violation / 2))
            self.rounds += 1
            if self.rounds % _ROUNDS_BETWEEN_SHRINKS == 0:
                self.shrink()
        if not self.is_unshrunk:
            self.f[self._active] = self._f
        return remaining

    def unshrink(self) -> None:
        """Reactivate all rows, updating their f by just the multipliers that moved meanwhile."""
        if self.is_unshrunk:
            return
        for rows, c_before in self._shrunk:
            moved = np.flatnonzero(self.c != c_before)
            change = self.c[moved] - c_before[moved]
            centres = self.points.take(moved)
            if len(rows) > _NEARLY_ALL * len(self.c):
                self.f[rows] += self.points.times(centres, change)[rows]
            else:
                self.f[rows] += self.points.take(rows).times(centres, change)
            self.kernel_values += len(rows) * len(moved)
        self.restart(self.points, self.f)

    def violation(self) -> float:
        """The violation of the optimality conditions on the active rows."""
        *_, top, bottom = maximal_violating_pair(
            self._gradient(), self._c, self._low, self._high, self.fit_intercept
        )
        return top - bottom

    def shrink(self) -> None:
        """Deactivate the rows whose gradient points most strongly into their bound."""
        if len(self._c) <= _ALL_IN_ONE_BLOCK:
            return
        shrinkable = self._shrinkable()
        shrinkable[self._block] = False
        if np.count_nonzero(shrinkable) < _MIN_SHRUNK_SHARE * len(shrinkable):
            return
        if not self.is_unshrunk:
            self.f[self._active] = self._f
        self._shrunk.append((self._active[shrinkable], self.c.copy()))
        kept = np.flatnonzero(~shrinkable)
        block_among_kept = np.searchsorted(kept, self._block)
        self._set_active(self._active[kept], self._points.take(kept))
        self._block = block_among_kept

    def _shrinkable(self) -> np.ndarray:
        """Whether each active row can be shrunk. The maximal violating pair never can."""
        gradient = self._gradient()
        *_, top, bottom = maximal_violating_pair(
            gradient, self._c, self._low, self._high, self.fit_intercept
        )
        if not top > bottom:
            return np.zeros(len(gradient), bool)
        side = (self._c == self._high).astype(np.int8) - (self._c == self._low)
        into_bound = side * (gradient - min(max(self.intercept, bottom), top))
        threshold = _SHRINK_THRESHOLD * (top - bottom)
        n_unshrinkable = int(np.count_nonzero(into_bound <= 0))
        max_kept = max(_KEPT_PER_UNSHRINKABLE * n_unshrinkable, _MIN_KEPT)
        borderline = into_bound[into_bound <= threshold]
        if max_kept < len(borderline):
            threshold = np.partition(borderline, max_kept)[max_kept]
        return into_bound > threshold

    def _set_active(self, active: np.ndarray | slice, points: PreparedRows) -> None:
        """Make these rows the active ones. `points` holds just them. All rows need no copies."""
        self._active = np.arange(len(self.c)) if isinstance(active, slice) else active
        self._points = points
        self._c = self.c[active]
        self._f = self.f[active]
        self._low = self.low[active]
        self._high = self.high[active]
        self._target = self.target[active]
        self._ridge = None if self.ridge is None else self.ridge[active]
        self._G = self.signed_G[active]
        self._block = np.empty(0, np.intp)
        self._last_matrix: tuple[np.ndarray, np.ndarray] | None = None  # a block and its curvature

    def _gradient(self) -> np.ndarray:
        """The gradient of the dual objective on the active rows."""
        gradient = self._target - self._f
        if self._ridge is not None:
            gradient -= self._ridge * self._c
        if len(self.v_centre):
            gradient -= self._G @ self.v
        return gradient

    def _choose(self, gradient: np.ndarray) -> tuple[np.ndarray, float]:
        """The next block, and the active rows' violation. Updates `intercept`."""
        block = np.empty(self._block_size(), np.intp)
        count, top, bottom = select_block(
            gradient,
            self._c,
            self._low,
            self._high,
            self._block,
            block,
            self.fit_intercept,
            self.rounds,
        )
        violation = top - bottom
        if self.fit_intercept and np.isfinite(violation):
            self.intercept = (top + bottom) / 2
        return block[:count], violation

    def _block_size(self) -> int:
        """A larger block pays when many multipliers are free, or when it would hold every row."""
        if len(self._c) <= _ALL_IN_ONE_BLOCK:
            return _ALL_IN_ONE_BLOCK
        block = self._block
        c = self._c[block]
        free = np.count_nonzero((self._low[block] < c) & (c < self._high[block]))
        return _LARGE_BLOCK if free > _MANY_FREE else _SMALL_BLOCK

    def _block_tol(self, block: np.ndarray) -> float:
        if len(block) < len(self._c):
            return _PARTIAL_BLOCK_TOL
        # With nothing outside it, only the drift of single precision can undo a block's work.
        return 0.0 if self.is_unshrunk and not self.points.is_float32 else _FULL_BLOCK_TOL

    def _solve(self, block: np.ndarray, gradient: np.ndarray, violation: float) -> None:
        """Improve the block's multipliers, and update f on the active rows."""
        padded = np.concatenate([block, block[:1].repeat(-len(block) % PADDING)])
        points = self._points.take(padded)
        K = self._matrix(padded, points)
        # Centring on the intercept keeps the differences that matter within single precision.
        centred = aligned((len(K),), K.dtype)
        np.subtract(gradient[padded], self.intercept, out=centred, casting="same_kind")

        before = self._c[block]
        after = before.copy()
        max_steps = _STEPS_PER_ROW * len(block) + _SPARE_STEPS
        solve_block = smo_steps if self.fit_intercept else coordinate_steps
        self.steps += solve_block(
            K, centred, after, self._low[block], self._high[block], violation, max_steps
        )

        moved = np.flatnonzero(after != before)
        self._f += self._points.times(points.take(moved), (after - before)[moved])
        self._c[block] = after
        self.c[self._active[block]] = after
        self.kernel_values += len(moved) * len(self._c)

    def _matrix(self, padded: np.ndarray, points: PreparedRows) -> np.ndarray:
        """The block's curvature. A block of all active rows recurs, so the last one is kept."""
        if self._last_matrix is not None:
            last_block, K = self._last_matrix
            if np.array_equal(last_block, padded):
                return K
        K = np.ascontiguousarray(points.matrix(points))
        if self._ridge is not None:
            diagonal = K.ravel()[:: len(K) + 1]
            diagonal += self._ridge[padded]
        if len(self.v_centre):
            G = self._G[padded]
            if G.any():
                K += (G * self.rho).astype(K.dtype) @ G.T.astype(K.dtype)
        self.kernel_values += K.size
        self._last_matrix = (padded, K)
        return K
