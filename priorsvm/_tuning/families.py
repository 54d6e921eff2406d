"""The default candidates under the logistic loss. Each learns its kernel inside each fold.

A family walks up the values of C on a fold, and is later fitted on all rows at the good ones.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.metrics.pairwise import rbf_kernel

from priorsvm._data.matrices import Matrix, take_rows
from priorsvm._model.kernel_learning.lesson import Course, Lesson, scaled_kernel, used_axes
from priorsvm._parallel import batch_slices
from priorsvm._solvers.dispatch import feature_path_solver, kernel_path_solver
from priorsvm._tuning.grid import Grid, GridFold
from priorsvm.kernels._base import Kernel
from priorsvm.kernels._expansion import Expansion
from priorsvm.kernels._learned import SoftBoxKernel
from priorsvm.kernels._standard import Gaussian, Laplacian

Shares = dict[tuple[int, int], float]  # by the places of the rule weights and of C

_ENOUGH_ON_A_FOLD = 0.05  # of one row's cost: a smaller gain cannot change the held-out loss
_GAP_ON_A_FOLD = 3e-3
_SWEEPS_ON_A_FOLD = 40
_WARMING_SWEEPS = 2
_FINAL_SWEEPS = 300
_SMALL_IN_DOUBLE = 2**17  # values; up to here double precision costs nothing
_MOST_IN_DOUBLE = 2**25
_MOST_CENTRES = 8000  # their matrix takes a quarter of a gigabyte
_HELD_OUT_AT_A_TIME = 4096


@dataclass(frozen=True, eq=False)
class Member:
    """A weighted sum of fits on all rows, with one kernel."""

    f: Expansion
    b: float
    v: np.ndarray
    gap: float  # the worst among them
    solver: str
    steps: int


class Family(ABC):
    """One kind of learned kernel."""

    name: str

    @abstractmethod
    def learn(self, lesson: Lesson) -> Any:
        """What this family takes from a fold's labels."""

    @abstractmethod
    def walker(
        self, grid: Grid, course: Course, learned: Any, fold: GridFold
    ) -> Callable[[np.ndarray], Iterator[np.ndarray]]:
        """A function from a rule factor to the held-out F at one C after another."""

    @abstractmethod
    def finalists(self, learned: list[Any]) -> list[Any]:
        """The kernels to fit on all rows and average, from what each fold learned."""

    @abstractmethod
    def fit(self, grid: Grid, course: Course, finalist: Any, shares: Shares) -> Member:
        """The fits on all rows at these grid points, summed with these weights."""


@dataclass(frozen=True, eq=False)
class _Boxes:
    """A fold's kernel, and where its walk came at each C, for the final fit to start from."""

    kernel: SoftBoxKernel
    starts: dict[int, np.ndarray] = field(default_factory=dict)


class BoxFamily(Family):
    """Soft boxes. Each fold's boxes get a fit of their own, so the average is also a bag."""

    name = "boxes"

    def learn(self, lesson: Lesson) -> _Boxes:
        return _Boxes(lesson.boxes())

    def walker(
        self, grid: Grid, course: Course, learned: _Boxes, fold: GridFold
    ) -> Callable[[np.ndarray], Iterator[np.ndarray]]:
        features = self._feature_matrix(grid, learned.kernel, _SMALL_IN_DOUBLE)
        unused = feature_path_solver(grid.problem, features, learned.kernel.signed)
        rows = grid.problem.rows
        one_row = rows.cost.mean() / course.rows.repeats

        def walk(rule_factor: np.ndarray) -> Iterator[np.ndarray]:
            # The Hessian from the end of another walk is far too flat to start this one with.
            solver = copy(unused)
            for at, C in enumerate(grid.Cs):
                cost = C * rows.cost * rule_factor * fold.factor
                step = solver.solve(cost, gain=_ENOUGH_ON_A_FOLD * C * one_row)
                learned.starts[at] = step.z
                yield step.F[fold.held]

        return walk

    def finalists(self, learned: list[_Boxes]) -> list[_Boxes]:
        return learned

    def fit(self, grid: Grid, course: Course, finalist: _Boxes, shares: Shares) -> Member:
        features = self._feature_matrix(grid, finalist.kernel, _MOST_IN_DOUBLE)
        solver = feature_path_solver(grid.problem, features, finalist.kernel.signed)
        _, first_C = next(iter(shares))
        solver.z = finalist.starts[first_C]
        steps = [
            solver.solve(
                grid.Cs[C] * grid.rule_factors[rule] * grid.problem.rows.cost, tol=grid.tol
            )
            for rule, C in shares
        ]
        theta, b, v = solver.parts(np.array(list(shares.values())) @ [step.z for step in steps])
        gap = max(step.gap for step in steps)
        f = Expansion.from_box_weights(finalist.kernel, theta)
        return Member(f, b, v, gap, solver.name, max(step.steps for step in steps))

    def _feature_matrix(self, grid: Grid, kernel: SoftBoxKernel, most_in_double: int) -> np.ndarray:
        rows = grid.problem.rows
        is_small = len(rows) * len(kernel.signed) <= most_in_double
        return kernel.features(rows.X, np.float64 if is_small else np.float32)


class LineFamily(BoxFamily):
    """The axes alone, for tables on which any box is noise."""

    name = "lines"

    def learn(self, lesson: Lesson) -> _Boxes:
        return _Boxes(lesson.lines())

    def finalists(self, learned: list[_Boxes]) -> list[_Boxes]:
        return learned[:1]


class ScaleFamily(Family):
    """The Laplacian kernel with a scale for each axis. One fit has the folds' mean scales."""

    name = "column scales"
    kernel: Kernel = Laplacian(1.0)

    def learn(self, lesson: Lesson) -> np.ndarray:
        return lesson.scales()

    def points(self, grid: Grid, course: Course, scales: np.ndarray) -> Matrix:
        """The rows as `matrix` takes them."""
        used = used_axes(scales)
        return course.rows.axes[:, used] * scales[used].astype(np.float32)

    def final_kernel(self, course: Course, scales: np.ndarray) -> Kernel:
        """The same kernel, on encoded rows."""
        return scaled_kernel(self.kernel, course.layout, scales)

    def matrix(self, X: np.ndarray, Y: np.ndarray | None = None) -> np.ndarray:
        """The kernel's matrix on scaled axes, in single precision. Y is X by default."""
        from priorsvm.kernels._tiles import laplacian_matrix, symmetric_laplacian_matrix

        return symmetric_laplacian_matrix(X) if Y is None else laplacian_matrix(X, Y)

    def walker(
        self, grid: Grid, course: Course, learned: np.ndarray, fold: GridFold
    ) -> Callable[[np.ndarray], Iterator[np.ndarray]]:
        centres = _centres(fold.factor)
        points = self.points(grid, course, learned)
        solver = kernel_path_solver(grid.problem.rows.take(centres), self.matrix(points[centres]))
        blocks = batch_slices(len(fold.held), _HELD_OUT_AT_A_TIME)
        cost = (grid.problem.rows.cost * fold.factor)[centres]

        @lru_cache(maxsize=1)
        def sections(block: int) -> np.ndarray:
            return self.matrix(points[fold.held[blocks[block]]], points[centres])

        def walk(rule_factor: np.ndarray) -> Iterator[np.ndarray]:
            for C in grid.Cs:
                weighted = C * cost * rule_factor[centres]
                if not solver.solve(weighted, _GAP_ON_A_FOLD, _SWEEPS_ON_A_FOLD) <= _GAP_ON_A_FOLD:
                    return  # a larger C would be slower still
                coef, offset = solver.function()
                values = [sections(at) @ coef.astype(np.float32) for at in range(len(blocks))]
                yield np.concatenate([[], *values]) + offset

        return walk

    def finalists(self, learned: list[np.ndarray]) -> list[np.ndarray]:
        return [np.mean(learned, axis=0)]

    def fit(self, grid: Grid, course: Course, finalist: np.ndarray, shares: Shares) -> Member:
        rows = grid.problem.rows
        centres = _centres(np.ones(len(rows)))
        matrix = self.matrix(self.points(grid, course, finalist)[centres])
        solver = kernel_path_solver(rows.take(centres), matrix)
        coef = np.zeros(len(centres))
        b = 0.0
        gap = 0.0
        rule, first_C = next(iter(shares))
        for smaller in grid.Cs[:first_C]:  # a cold start at a large C overshoots, and is slow
            cost = smaller * grid.rule_factors[rule] * rows.cost
            solver.solve(cost[centres], _GAP_ON_A_FOLD, _WARMING_SWEEPS)
        for (rule, C), share in shares.items():
            cost = grid.Cs[C] * grid.rule_factors[rule] * rows.cost
            gap = max(gap, solver.solve(cost[centres], grid.tol, _FINAL_SWEEPS))
            own_coef, offset = solver.function()
            coef += share * own_coef
            b += share * offset
        f = Expansion(self.final_kernel(course, finalist), take_rows(rows.X, centres), coef)
        return Member(f, b, np.empty(0), gap, solver.name, solver.sweeps)


class SmoothFamily(ScaleFamily):
    """A wide Gaussian kernel, for small tables whose columns act together and gradually."""

    name = "smooth"
    kernel = Gaussian(1.0)

    def learn(self, lesson: Lesson) -> np.ndarray:
        return lesson.smooth_scales()

    def matrix(self, X: np.ndarray, Y: np.ndarray | None = None) -> np.ndarray:
        return self.kernel(X, Y).astype(np.float32)


class EncodedFamily(ScaleFamily):
    """The Gaussian kernel on all encoded columns, including the categories without an axis."""

    name = "all categories"

    def __init__(self, gamma: float) -> None:
        self.gamma = gamma

    def learn(self, lesson: Lesson) -> np.ndarray:
        return np.empty(0)

    def points(self, grid: Grid, course: Course, scales: np.ndarray) -> Matrix:
        X = grid.problem.rows.X
        # The kernel ignores a shift, and less the first row, the indicators are nearly all 0.
        return sparse.csr_array(X if sparse.issparse(X) else X - X[0], dtype=np.float32)

    def final_kernel(self, course: Course, scales: np.ndarray) -> Kernel:
        return Gaussian(self.gamma)

    def matrix(self, X: Matrix, Y: Matrix | None = None) -> np.ndarray:
        return np.ascontiguousarray(rbf_kernel(X, Y, self.gamma))


def _centres(factor: np.ndarray) -> np.ndarray:
    """The rows to learn from. Of very many, a sample with the same share of the mesh points."""
    rows = np.flatnonzero(factor)
    evenly_spaced = np.linspace(0, len(rows) - 1, min(len(rows), _MOST_CENTRES))
    return rows[np.rint(evenly_spaced).astype(int)]
