"""Rows prepared for one kernel: its matrices and weighted sums, threaded and in bounded memory."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from priorsvm._data.table import Matrix, dense, take_rows
from priorsvm._runtime.compiler import compiles
from priorsvm._runtime.threads import spans, thread_map
from priorsvm.kernels._algebra import Kernel
from priorsvm.kernels._families import Gaussian, Linear, Polynomial, squared_norms
from priorsvm.kernels._warped import Warped

# Expanding ‖x − z‖² costs as many digits as the scaled ‖x‖² has.
_DOUBLE_REACH = 1e5
_SINGLE_REACH = 2e3
# Multiply-adds in one task: enough to be worth a thread, few enough to hear Ctrl-C.
_LEAST_WORK, _MOST_WORK = 6_000_000, 2_000_000_000


class Points(ABC):
    """The `centres` of each method must come from `take` or `like` of the same points."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self, rows: Any) -> Points: ...

    @abstractmethod
    def like(self, X: Matrix) -> Points:
        """Other rows, prepared the same way."""

    @abstractmethod
    def matrix(self, centres: Any) -> np.ndarray:
        """K with a row for each centre and a column for each point."""

    @abstractmethod
    def times(self, centres: Any, coef: np.ndarray) -> np.ndarray:
        """Σ_j coef[j]·K(centres[j], x) at each point x."""

    def single(self) -> Points:
        """The points in single precision if that is faster and accurate enough, else `self`."""
        return self


def prepare(kernel: Kernel, X: Matrix) -> Points:
    parts = kernel._parts()
    if parts != [(1.0, kernel)]:
        return _Summed([(weight, prepare(part, X)) for weight, part in parts])
    if isinstance(kernel, Warped):
        return _WarpedPoints(kernel, prepare(kernel.kernel, kernel.warp(X)))
    if isinstance(kernel, Linear):
        return _Linear(kernel, X)
    if (
        isinstance(kernel, Gaussian | Polynomial)
        and not sparse.issparse(X)
        and len(X)
        and compiles()
    ):
        if isinstance(kernel, Polynomial):
            return _Fused.of(kernel, np.zeros(X.shape[1]), X)
        if isinstance(kernel, Gaussian):
            points = _Fused.of(kernel, np.ones(len(X)) @ X / len(X), X)
            if points.reach < _DOUBLE_REACH:
                return points
    return _Plain(kernel, X)


class _Plain(Points):
    def __init__(self, kernel: Kernel, X: Matrix) -> None:
        self.kernel, self.X = kernel, X

    def __len__(self) -> int:
        return self.X.shape[0]

    def take(self, rows: Any) -> Points:
        return self.like(take_rows(self.X, rows))

    def like(self, X: Matrix) -> Points:
        return type(self)(self.kernel, X)

    def matrix(self, centres: _Plain) -> np.ndarray:
        if not len(self) or not len(centres):
            return np.empty((len(centres), len(self)))
        parts = spans(len(centres), 2**17 // len(self) + 16)
        return np.vstack(thread_map(lambda at: self.kernel._matrix(centres.X[at], self.X), parts))

    def times(self, centres: _Plain, coef: np.ndarray) -> np.ndarray:
        chunks = [(centres.X[at], coef[at]) for at in spans(len(centres), 1024)]
        sums = np.zeros(len(self))

        def add(at: slice) -> None:
            rows = self.X[at]
            for chunk, weights in chunks:
                sums[at] += self.kernel._matrix(rows, chunk) @ weights

        thread_map(add, spans(len(self), 2**19 // min(len(centres) + 1, 1024)))
        return sums


class _Linear(_Plain):
    def times(self, centres: _Plain, coef: np.ndarray) -> np.ndarray:
        return self.X @ (centres.X.T @ coef)


class _Summed(Points):
    def __init__(self, parts: list[tuple[float, Points]]) -> None:
        self.parts = parts

    def __len__(self) -> int:
        return len(self.parts[0][1])

    def take(self, rows: Any) -> Points:
        return _Summed([(weight, part.take(rows)) for weight, part in self.parts])

    def like(self, X: Matrix) -> Points:
        return _Summed([(weight, part.like(X)) for weight, part in self.parts])

    def matrix(self, centres: _Summed) -> Any:
        pairs = zip(self.parts, centres.parts, strict=True)
        return sum(weight * part.matrix(other) for (weight, part), (_, other) in pairs)

    def times(self, centres: _Summed, coef: np.ndarray) -> Any:
        pairs = zip(self.parts, centres.parts, strict=True)
        return sum(weight * part.times(other, coef) for (weight, part), (_, other) in pairs)


class _WarpedPoints(Points):
    def __init__(self, kernel: Warped, inner: Points) -> None:
        self.kernel, self.inner = kernel, inner

    def __len__(self) -> int:
        return len(self.inner)

    def take(self, rows: Any) -> Points:
        return _WarpedPoints(self.kernel, self.inner.take(rows))

    def like(self, X: Matrix) -> Points:
        return _WarpedPoints(self.kernel, self.inner.like(self.kernel.warp(X)))

    def matrix(self, centres: _WarpedPoints) -> np.ndarray:
        return self.inner.matrix(centres.inner)

    def times(self, centres: _WarpedPoints, coef: np.ndarray) -> np.ndarray:
        return self.inner.times(centres.inner, coef)


class _Fused(Points):
    """Gaussian and polynomial kernels on dense rows, in the form that `_tiles` reads."""

    def __init__(self, kernel: Gaussian | Polynomial, origin: np.ndarray, rows: np.ndarray) -> None:
        self.kernel, self.origin, self.rows = kernel, origin, rows

    @classmethod
    def of(cls, kernel: Gaussian | Polynomial, origin: np.ndarray, X: np.ndarray) -> _Fused:
        rows = np.empty((len(X), X.shape[1] + 1))
        gaussian = isinstance(kernel, Gaussian)
        scale = math.sqrt(kernel.gamma * (2 / math.log(2) if gaussian else 1))
        for at in spans(len(X), 2**15 // X.shape[1]):
            scaled = X[at] - origin
            scaled *= scale
            rows[at, :-1] = scaled
            rows[at, -1] = -squared_norms(scaled) / 2 if gaussian else kernel.coef0 / 2
        return cls(kernel, origin, rows)

    @property
    def reach(self) -> float:
        return -2 * self.rows[:, -1].min()

    @cached_property
    def panels(self) -> np.ndarray:
        from priorsvm.kernels._tiles import panels_of

        return panels_of(self.rows)

    def __getstate__(self) -> dict[str, Any]:
        # Panels are laid out for this processor's registers.
        return {name: value for name, value in vars(self).items() if name != "panels"}

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: Any) -> Points:
        return _Fused(self.kernel, self.origin, take_rows(self.rows, rows))

    def like(self, X: Matrix) -> Points:
        return _Fused.of(self.kernel, self.origin, dense(X))

    def single(self) -> Points:
        if isinstance(self.kernel, Gaussian):
            accurate = self.reach < _SINGLE_REACH
        else:
            largest = squared_norms(self.rows[:, :-1]).max() + abs(self.kernel.coef0)
            accurate = 1e-6 < largest**self.kernel.degree < 1e8
        return _Fused(self.kernel, self.origin, self.rows.astype(np.float32)) if accurate else self

    def matrix(self, centres: _Fused) -> np.ndarray:
        from priorsvm._runtime.simd import aligned

        padded = self.panels.shape[0] * self.panels.shape[2]
        matrix = aligned((len(centres), padded), self.rows.dtype)
        self._sweep(centres, np.empty(0, self.rows.dtype), np.empty(0), matrix)
        return matrix[:, : len(self)]

    def times(self, centres: _Fused, coef: np.ndarray) -> np.ndarray:
        sums = np.zeros(self.panels.shape[0] * self.panels.shape[2])
        padded = np.zeros(len(coef) + 3, self.rows.dtype)
        padded[: len(coef)] = coef
        self._sweep(centres, padded, sums, np.empty((0, 0), self.rows.dtype))
        return sums[: len(self)]

    def _sweep(
        self, centres: _Fused, coef: np.ndarray, sums: np.ndarray, matrix: np.ndarray
    ) -> None:
        from priorsvm.kernels._tiles import sweep

        panels = self.panels
        degree = 0 if isinstance(self.kernel, Gaussian) else self.kernel.degree
        rows = np.require(centres.rows, requirements=["C", "W"])
        work_per_panel = 32 * max(len(rows), 1) * (rows.shape[1] + 12)
        total = work_per_panel * len(panels)
        work = total if total < 4 * _LEAST_WORK else min(max(total // 8, _LEAST_WORK), _MOST_WORK)
        thread_map(
            lambda at: sweep(panels, at.start, at.stop, rows, degree, coef, sums, matrix),
            spans(len(panels), work // work_per_panel + 1),
        )
