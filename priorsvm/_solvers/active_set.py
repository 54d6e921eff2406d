"""The dual iterate of the working-set solver, with settled rows set aside.

A *round* chooses a block of multipliers, improves it with the rest held fixed, and updates the
values f. Rows that sit firmly on a bound are left out of the rounds until `catch_up`.
"""

from __future__ import annotations

import numpy as np

from priorsvm._problem.definition import Problem
from priorsvm._solvers.block_choice import choose_block, worst_pair
from priorsvm._solvers.smo import PADDING, solve_by_pairs, solve_singly
from priorsvm.kernels._prepared import Points
from priorsvm.kernels._simd import aligned

_SMALL_BLOCK = 384
_LARGE_BLOCK = 896
_ALL_IN_ONE_BLOCK = 1024  # positions within it must fit in a tag, of `simd.TAG_BITS`
_MANY_FREE = 0.45 * _SMALL_BLOCK  # near the half of a block that may be carried over

# A block is solved until this share of the violation is left. Rows outside it soon undo fine work.
_LEFT_BY_A_PART = 0.15
_LEFT_BY_THE_WHOLE = 0.01

# A limit on the steps in one block, in case rounding keeps it from its aim.
_STEPS_PER_ROW = 10
_SPARE_STEPS = 5000

_ROUNDS_BETWEEN_SHRINKS = 3
_FIRMLY = 0.2  # a row is settled if pressed against its bound by this share of the violation
_KEPT_PER_UNSETTLED = 2  # for each row that is free or violates, at most so many stay active
_FEWEST_KEPT = 512
_WORTH_SHRINKING = 0.2  # the share of rows that must be settled, since the others are copied
_NEARLY_ALL = 0.75  # for this share of the rows, evaluating all costs less than copying these


class ActiveSet:
    """Signed multipliers `c` and the values `f` that they give, improved one block at a time.

    The slopes v enter by the method of multipliers: v = max(anchor + stiffness·Gᵀa, 0), and the
    caller moves the anchor to v between solves.

    Public arrays cover all rows. Private ones cover the active rows, which `_block` indexes.
    """

    _block: np.ndarray

    def __init__(self, problem: Problem, points: Points, c: np.ndarray) -> None:
        rows = problem.rows
        self.offset = problem.offset
        self.c = c
        self.target = rows.y * rows.margin
        self.level = 0.0  # the gradient that free multipliers share, which estimates the offset

        bound = rows.cost * problem.loss.slopes[1]
        self.low = np.minimum(rows.y * bound, 0)
        self.high = np.maximum(rows.y * bound, 0)
        # The squared hinge has no upper bound, but a ridge on the kernel's diagonal.
        self.ridge: np.ndarray | None = None
        if problem.loss.dual_ridge:
            self.ridge = problem.loss.dual_ridge / rows.cost

        self.signed_G = rows.y[:, None] * rows.G
        self.anchor = np.zeros(rows.G.shape[1])
        self.stiffness = np.zeros(rows.G.shape[1])

        # The work done so far.
        self.rounds = 0
        self.steps = 0
        self.kernel_values = 0
        self.restart(points)

    def restart(self, points: Points, f: np.ndarray | None = None) -> None:
        """Go on with all these points active, from the given values or from fresh ones."""
        if f is None:
            support = np.flatnonzero(self.c)
            f = np.zeros(len(self.c))
            if len(support):
                f = points.times(points.take(support), self.c[support])
        self.points = points
        self.f = f
        self._aside: list[tuple[np.ndarray, np.ndarray]] = []  # rows, and `c` when they left
        self._focus(slice(None), points)

    @property
    def v(self) -> np.ndarray:
        """The slopes that go with `c`."""
        if not len(self.anchor):
            return self.anchor
        return np.maximum(self.anchor + self.stiffness * (self.c @ self.signed_G), 0)

    @property
    def complete(self) -> bool:
        """Whether `f` is up to date on every row."""
        return not self._aside

    def improve(self, violation: float, most_rounds: int) -> float:
        """Run until the active rows' violation is within the given one; return what is left."""
        left = np.inf
        for _ in range(most_rounds):
            gradient = self._gradient()
            block, left = self._choose(gradient)
            if left <= violation:
                break
            self._block = block
            self._solve(block, gradient, max(left * self._share_left_by(block), violation / 2))
            self.rounds += 1
            if self.rounds % _ROUNDS_BETWEEN_SHRINKS == 0:
                self.shrink()
        if not self.complete:
            self.f[self._active] = self._f
        return left

    def catch_up(self) -> None:
        """Bring back the rows set aside, paying only for the multipliers that moved since."""
        if self.complete:
            return
        for rows, c_then in self._aside:
            moved = np.flatnonzero(self.c != c_then)
            change = self.c[moved] - c_then[moved]
            centres = self.points.take(moved)
            if len(rows) > _NEARLY_ALL * len(self.c):
                self.f[rows] += self.points.times(centres, change)[rows]
            else:
                self.f[rows] += self.points.take(rows).times(centres, change)
            self.kernel_values += len(rows) * len(moved)
        self.restart(self.points, self.f)

    def violation(self) -> float:
        """Of optimality, on the active rows."""
        *_, top, bottom = worst_pair(self._gradient(), self._c, self._low, self._high, self.offset)
        return top - bottom

    def shrink(self) -> None:
        """Set aside the rows that the gradient presses most firmly against a bound."""
        if len(self._c) <= _ALL_IN_ONE_BLOCK:
            return
        settled = self._settled()
        settled[self._block] = False
        if np.count_nonzero(settled) < _WORTH_SHRINKING * len(settled):
            return
        if not self.complete:
            self.f[self._active] = self._f
        self._aside.append((self._active[settled], self.c.copy()))
        kept = np.flatnonzero(~settled)
        block_among_kept = np.searchsorted(kept, self._block)
        self._focus(self._active[kept], self._points.take(kept))
        self._block = block_among_kept

    def _settled(self) -> np.ndarray:
        """Whether each active row can be spared for now. The worst pair never can."""
        gradient = self._gradient()
        *_, top, bottom = worst_pair(gradient, self._c, self._low, self._high, self.offset)
        if not top > bottom:
            return np.zeros(len(gradient), bool)
        side = (self._c == self._high).astype(np.int8) - (self._c == self._low)
        pressure = side * (gradient - min(max(self.level, bottom), top))
        firmly = _FIRMLY * (top - bottom)
        unsettled = int(np.count_nonzero(pressure <= 0))
        most_kept = max(_KEPT_PER_UNSETTLED * unsettled, _FEWEST_KEPT)
        borderline = pressure[pressure <= firmly]
        if most_kept < len(borderline):
            firmly = np.partition(borderline, most_kept)[most_kept]
        return pressure > firmly

    def _focus(self, active: np.ndarray | slice, points: Points) -> None:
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
        """Of the dual objective, on the active rows."""
        gradient = self._target - self._f
        if self._ridge is not None:
            gradient -= self._ridge * self._c
        if len(self.anchor):
            gradient -= self._G @ self.v
        return gradient

    def _choose(self, gradient: np.ndarray) -> tuple[np.ndarray, float]:
        """The next block, and the active rows' violation. Updates `level`."""
        block = np.empty(self._block_size(), np.intp)
        count, top, bottom = choose_block(
            gradient, self._c, self._low, self._high, self._block, block, self.offset, self.rounds
        )
        violation = top - bottom
        if self.offset and np.isfinite(violation):
            self.level = (top + bottom) / 2
        return block[:count], violation

    def _block_size(self) -> int:
        """A larger block pays when many multipliers are free, or when it would hold every row."""
        if len(self._c) <= _ALL_IN_ONE_BLOCK:
            return _ALL_IN_ONE_BLOCK
        block = self._block
        c = self._c[block]
        free = np.count_nonzero((self._low[block] < c) & (c < self._high[block]))
        return _LARGE_BLOCK if free > _MANY_FREE else _SMALL_BLOCK

    def _share_left_by(self, block: np.ndarray) -> float:
        if len(block) < len(self._c):
            return _LEFT_BY_A_PART
        # With nothing outside it, only the drift of single precision can undo a block's work.
        return 0.0 if self.complete and not self.points.is_single else _LEFT_BY_THE_WHOLE

    def _solve(self, block: np.ndarray, gradient: np.ndarray, violation: float) -> None:
        """Improve the block's multipliers, and update f on the active rows."""
        padded = np.concatenate([block, block[:1].repeat(-len(block) % PADDING)])
        points = self._points.take(padded)
        K = self._matrix(padded, points)
        # Centring on the offset keeps the differences that matter within single precision.
        centred = aligned((len(K),), K.dtype)
        np.subtract(gradient[padded], self.level, out=centred, casting="same_kind")

        before = self._c[block]
        after = before.copy()
        most_steps = _STEPS_PER_ROW * len(block) + _SPARE_STEPS
        solve_block = solve_by_pairs if self.offset else solve_singly
        self.steps += solve_block(
            K, centred, after, self._low[block], self._high[block], violation, most_steps
        )

        moved = np.flatnonzero(after != before)
        self._f += self._points.times(points.take(moved), (after - before)[moved])
        self._c[block] = after
        self.c[self._active[block]] = after
        self.kernel_values += len(moved) * len(self._c)

    def _matrix(self, padded: np.ndarray, points: Points) -> np.ndarray:
        """The block's curvature. A block of all active rows recurs, so the last one is kept."""
        if self._last_matrix is not None:
            last_block, K = self._last_matrix
            if np.array_equal(last_block, padded):
                return K
        K = np.ascontiguousarray(points.matrix(points))
        if self._ridge is not None:
            diagonal = K.ravel()[:: len(K) + 1]
            diagonal += self._ridge[padded]
        if len(self.anchor):
            G = self._G[padded]
            if G.any():
                K += (G * self.stiffness).astype(K.dtype) @ G.T.astype(K.dtype)
        self.kernel_values += K.size
        self._last_matrix = (padded, K)
        return K
