"""The dual iterate of the working-set solver, with settled rows set aside."""

from __future__ import annotations

import numpy as np

from priorsvm._problem.definition import Problem
from priorsvm._runtime.simd import aligned
from priorsvm._solvers.smo import PADDING, choose_block, solve_block
from priorsvm.kernels._points import Points

BLOCK = 512


class ActiveSet:
    """Signed multipliers `c` and the values `f` that they give, improved one block at a time.

    The slopes v enter by the method of multipliers: v = max(anchor + stiffness·Gᵀa, 0), and the
    caller moves the anchor to v between solves.
    """

    _block: np.ndarray

    def __init__(self, problem: Problem, points: Points, c: np.ndarray) -> None:
        rows = self.rows = problem.rows
        self.offset = problem.offset
        # The squared hinge has no upper bound, but a ridge on the kernel's diagonal.
        ridge = problem.loss.dual_ridge
        self.ridge = ridge / rows.cost if ridge else None
        bound = rows.cost * problem.loss.slopes[1]
        self.low, self.high = np.where(rows.y < 0, -bound, 0), np.where(rows.y > 0, bound, 0)
        self.signed_G = rows.y[:, None] * rows.G
        self.anchor = self.stiffness = np.zeros(rows.G.shape[1])
        self.c = c
        self.rounds, self.steps, self.kernel_values = 0, 0, 0
        self.level = 0.0
        self.restart(points)

    def restart(self, points: Points, f: np.ndarray | None = None) -> None:
        """Go on with these points, from the given values or from fresh ones."""
        support = np.flatnonzero(self.c)
        self.points = points
        self.f = points.times(points.take(support), self.c[support]) if f is None else f
        self._aside: list[tuple[np.ndarray, np.ndarray]] = []
        self._focus(np.arange(len(self.c)), points)

    @property
    def v(self) -> np.ndarray:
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
            gradient, block = self._gradient(), np.empty(self._size(), np.intp)
            count, top, bottom = choose_block(
                gradient,
                self._c,
                self._low,
                self._high,
                self._block,
                block,
                self.offset,
                self.rounds,
            )
            left = top - bottom
            if self.offset and np.isfinite(left):
                self.level = (top + bottom) / 2
            if left <= violation:
                break
            self._block = block = block[:count]
            whole = len(block) == len(self._c)
            self._solve(block, gradient, max(left * (0.01 if whole else 0.07), violation / 2))
            self.rounds += 1
            if self.rounds % 3 == 0 and len(self._c) > 2 * BLOCK:
                self._shrink(left)
        self.f[self._active] = self._f
        return left

    def catch_up(self) -> None:
        """Bring back the rows set aside, paying only for the multipliers that moved since."""
        if self.complete:
            return
        for rows, c_then in self._aside:
            moved = np.flatnonzero(self.c != c_then)
            change = self.c[moved] - c_then[moved]
            self.f[rows] += self.points.take(rows).times(self.points.take(moved), change)
            self.kernel_values += len(rows) * len(moved)
        self.restart(self.points, self.f)

    def _focus(self, active: np.ndarray, points: Points) -> None:
        self._active, self._points = active, points
        self._c, self._f = self.c[active], self.f[active]
        self._low, self._high = self.low[active], self.high[active]
        self._target = self.rows.y[active] * self.rows.margin[active]
        self._ridge = None if self.ridge is None else self.ridge[active]
        self._G = self.signed_G[active]
        self._block = np.empty(0, np.intp)
        self._last: tuple[np.ndarray, np.ndarray] | None = None

    def _size(self) -> int:
        """A larger block pays when many multipliers are free, or when it would hold every row."""
        c, block = self._c[self._block], self._block
        free = np.count_nonzero((self._low[block] < c) & (c < self._high[block]))
        return 2 * BLOCK if free > 0.4 * BLOCK or len(self._c) <= 2 * BLOCK else BLOCK

    def _gradient(self) -> np.ndarray:
        gradient = self._target - self._f
        if self._ridge is not None:
            gradient -= self._ridge * self._c
        if len(self.anchor):
            gradient -= self._G @ self.v
        return gradient

    def _matrix(self, padded: np.ndarray, points: Points) -> np.ndarray:
        """The block's curvature. A block of all active rows recurs, so the last one is kept."""
        if self._last is not None and np.array_equal(self._last[0], padded):
            return self._last[1]
        K = np.ascontiguousarray(points.matrix(points))
        if self._ridge is not None:
            K.ravel()[:: len(K) + 1] += self._ridge[padded]
        if len(self.anchor) and (G := self._G[padded]).any():
            K += (G * self.stiffness).astype(K.dtype) @ G.T.astype(K.dtype)
        self.kernel_values += K.size
        self._last = padded, K
        return K

    def _solve(self, block: np.ndarray, gradient: np.ndarray, violation: float) -> None:
        size = len(block)
        padded = np.concatenate([block, block[:1].repeat(-size % PADDING)])
        points = self._points.take(padded)
        K = self._matrix(padded, points)
        # Centring on the offset keeps the differences that matter within single precision.
        centred = aligned((len(K),), K.dtype)
        np.subtract(gradient[padded], self.level, out=centred, casting="same_kind")
        before = self._c[block]
        after = before.copy()
        self.steps += solve_block(
            K,
            centred,
            after,
            self._low[block],
            self._high[block],
            self.offset,
            violation,
            10 * size + 5000,
        )
        moved = np.flatnonzero(after != before)
        self._f += self._points.times(points.take(moved), (after - before)[moved])
        self._c[block] = self.c[self._active[block]] = after
        self.kernel_values += len(moved) * len(self._c)

    def _shrink(self, violation: float) -> None:
        excess = self._gradient() - self.level
        room = 0.2 * violation
        settled = ((self._c == self._low) & (excess < -room)) | (
            (self._c == self._high) & (excess > room)
        )
        settled[self._block] = False
        if np.count_nonzero(settled) < 0.2 * len(settled):
            return
        self.f[self._active] = self._f
        self._aside.append((self._active[settled], self.c.copy()))
        kept = np.flatnonzero(~settled)
        block = np.searchsorted(kept, self._block)
        self._focus(self._active[kept], self._points.take(kept))
        self._block = block
