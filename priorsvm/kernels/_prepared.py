"""Rows prepared for one kernel, for kernel matrices and sums: threaded, and in bounded memory.

The compiled loops are imported on first use, since they load numba.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self, cast

import numpy as np
from scipy import sparse

from priorsvm._data.matrices import Matrix, dense, take_rows
from priorsvm._parallel import batch_slices, thread_map
from priorsvm.kernels._base import Kernel, TransformedKernel
from priorsvm.kernels._standard import Gaussian, Laplacian, Linear, Polynomial, squared_norms

Index = np.ndarray | slice

# The batches in which numpy works, so that its temporary arrays stay small.
_VALUES_PER_MATRIX_TASK = 2**17
_MIN_CENTRES_PER_TASK = 16
_VALUES_PER_SUM_TASK = 2**19
_CENTRES_PER_BATCH = 1024

_CompiledKernel = Gaussian | Laplacian | Polynomial

# Expanding a distance costs as many digits as the scaled rows' distance from the origin has.
_MAX_NORM_FLOAT64 = 1e5
_MAX_NORM_FLOAT32 = 2e3
_MAX_OUTLIER_SHARE = 0.002  # of the rows; outliers lose digits only among themselves
# A polynomial kernel's largest value must leave room for products and sums in single precision.
_MIN_SINGLE_VALUE = 1e-6
_MAX_SINGLE_VALUE = 1e8

# Skipping zeros takes more loads for each product, so it needs many columns and few entries.
_MIN_COLUMNS_TO_SKIP = 20
_MAX_NON_ZERO = 0.4
_ROWS_SAMPLED = 31  # to find the columns' modes

# Multiply-adds in one compiled task: enough to be worth a thread, few enough to notice Ctrl-C.
_MIN_WORK = 6_000_000
_MAX_WORK = 2_000_000_000
_MIN_THREADED_WORK = 4 * _MIN_WORK
_TASKS = 8  # within those limits, whatever the number of threads
_ROWS_PER_PANEL = 32  # at most
_WORK_OF_EXP = 12
_WHOLE_TILES = 4  # panels


class PreparedRows(ABC):
    """Rows in the form in which one kernel is evaluated fastest.

    The `centres` of each method must come from `take` or `like` of the same object.
    """

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self, rows: Index) -> PreparedRows:
        """Some of these rows."""

    @abstractmethod
    def like(self, X: Matrix) -> PreparedRows:
        """Other rows, prepared the same way."""

    @abstractmethod
    def matrix(self, centres: Self) -> np.ndarray:
        """K with a row for each centre and a column for each of these rows."""

    @abstractmethod
    def times(self, centres: Self, coef: np.ndarray) -> np.ndarray:
        """Σ_j coef[j]·K(centres[j], x) at each of these rows x."""

    @property
    def is_float32(self) -> bool:
        """Whether it computes in single precision."""
        return False

    def to_float32(self) -> PreparedRows:
        """The rows in single precision if that is faster and accurate enough, else `self`."""
        return self


def prepare(kernel: Kernel, X: Matrix) -> PreparedRows:
    """The rows of X in the fastest form that is accurate for this kernel."""
    parts = kernel._parts()
    if parts != [(1.0, kernel)]:
        return _SumRows([(weight, prepare(part, X)) for weight, part in parts])
    if isinstance(kernel, TransformedKernel):
        return _TransformedRows(kernel, prepare(kernel.kernel, kernel.warp(X)))
    if isinstance(kernel, Linear):
        return _LinearRows(kernel, X)
    points = _compiled_rows(kernel, X)
    return _NumpyRows(kernel, X) if points is None else points


class _NumpyRows(PreparedRows):
    """Any kernel on any rows, through the kernel's own matrix."""

    def __init__(self, kernel: Kernel, X: Matrix) -> None:
        self.kernel = kernel
        self.X = X

    def __len__(self) -> int:
        return self.X.shape[0]

    def take(self, rows: Index) -> PreparedRows:
        return self.like(take_rows(self.X, rows))

    def like(self, X: Matrix) -> PreparedRows:
        return type(self)(self.kernel, X)

    def matrix(self, centres: _NumpyRows) -> np.ndarray:
        if not len(self) or not len(centres):
            return np.empty((len(centres), len(self)))
        parts = batch_slices(
            len(centres), _VALUES_PER_MATRIX_TASK // len(self) + _MIN_CENTRES_PER_TASK
        )
        return np.vstack(thread_map(lambda at: self.kernel._matrix(centres.X[at], self.X), parts))

    def times(self, centres: _NumpyRows, coef: np.ndarray) -> np.ndarray:
        chunks = [
            (centres.X[at], coef[at]) for at in batch_slices(len(centres), _CENTRES_PER_BATCH)
        ]
        sums = np.zeros(len(self))

        def add(at: slice) -> None:
            rows = self.X[at]
            for chunk, weights in chunks:
                sums[at] += self.kernel._matrix(rows, chunk) @ weights

        values_per_row = min(len(centres) + 1, _CENTRES_PER_BATCH)
        thread_map(add, batch_slices(len(self), _VALUES_PER_SUM_TASK // values_per_row))
        return sums


class _LinearRows(_NumpyRows):
    """A weighted sum of linear kernels is one weight vector, and needs no matrix."""

    def times(self, centres: _NumpyRows, coef: np.ndarray) -> np.ndarray:
        return self.X @ (centres.X.T @ coef)


class _SumRows(PreparedRows):
    """A weighted sum of kernels, with the rows prepared for each in its own way."""

    def __init__(self, parts: list[tuple[float, PreparedRows]]) -> None:
        self.parts = parts

    def __len__(self) -> int:
        _, first = self.parts[0]
        return len(first)

    def take(self, rows: Index) -> PreparedRows:
        return _SumRows([(weight, part.take(rows)) for weight, part in self.parts])

    def like(self, X: Matrix) -> PreparedRows:
        return _SumRows([(weight, part.like(X)) for weight, part in self.parts])

    def matrix(self, centres: _SumRows) -> np.ndarray:
        terms = (weight * part.matrix(other) for weight, part, other in self._zip_parts(centres))
        return cast(np.ndarray, sum(terms))

    def times(self, centres: _SumRows, coef: np.ndarray) -> np.ndarray:
        terms = (
            weight * part.times(other, coef) for weight, part, other in self._zip_parts(centres)
        )
        return cast(np.ndarray, sum(terms))

    def _zip_parts(self, centres: _SumRows) -> Iterator[tuple[float, PreparedRows, PreparedRows]]:
        """Each kernel's weight, points and centres."""
        for (weight, part), (_, other) in zip(self.parts, centres.parts, strict=True):
            yield weight, part, other


class _TransformedRows(PreparedRows):
    """Rows that are warped once, and then prepared for the inner kernel."""

    def __init__(self, kernel: TransformedKernel, inner: PreparedRows) -> None:
        self.kernel = kernel
        self.inner = inner

    def __len__(self) -> int:
        return len(self.inner)

    def take(self, rows: Index) -> PreparedRows:
        return _TransformedRows(self.kernel, self.inner.take(rows))

    def like(self, X: Matrix) -> PreparedRows:
        return _TransformedRows(self.kernel, self.inner.like(self.kernel.warp(X)))

    def matrix(self, centres: _TransformedRows) -> np.ndarray:
        return self.inner.matrix(centres.inner)

    def times(self, centres: _TransformedRows, coef: np.ndarray) -> np.ndarray:
        return self.inner.times(centres.inner, coef)


def _compiled_rows(kernel: Kernel, X: Matrix) -> PreparedRows | None:
    """The rows for the compiled loop, unless it does not apply or would lose too many digits."""
    if not isinstance(kernel, _CompiledKernel) or sparse.issparse(X) or not len(X):
        return None
    from priorsvm.kernels._simd import JIT_ENABLED

    if not JIT_ENABLED:
        return None
    if isinstance(kernel, Polynomial):
        return _CompiledRows.of(kernel, np.zeros(X.shape[1]), X)
    # Distances ignore the origin. The modes give most zeros, and the mean loses fewest digits.
    if isinstance(kernel, Gaussian) and (modes := _column_modes(X)) is not None:
        points = _CompiledRows.of(kernel, modes, X, skips_zeros=True)
    else:
        points = _CompiledRows.of(kernel, np.ones(len(X)) @ X / len(X), X)
    return points if points.norms.max() < _MAX_NORM_FLOAT64 else None


def _column_modes(X: np.ndarray) -> np.ndarray | None:
    """Each column's mode, if most entries equal it. Such a mode is also the median."""
    if X.shape[1] < _MIN_COLUMNS_TO_SKIP:
        return None
    sample = np.sort(X[:: max(len(X) // _ROWS_SAMPLED, 1)][:_ROWS_SAMPLED], axis=0)
    median = sample[len(sample) // 2]
    return median if np.count_nonzero(sample != median) < _MAX_NON_ZERO * sample.size else None


@dataclass(eq=False)
class _CompiledRows(PreparedRows):
    """Gaussian, polynomial and Laplacian kernels on dense rows, in the form that `_tiles` reads.

    Each row is u = scale·(x − origin) and then a term h, chosen so that t = u·u′ + h + h′ gives

        exp(−γ‖x − x′‖²)        = 2^t         with scale² = 2γ/ln 2  and  h = −‖u‖²/2,
        (γ·x·x′ + coef0)^degree = t^degree    with scale² = γ        and  h = coef0/2.

    Since |u − u′| = 2·max(u, u′) − u − u′, the sum t = h + h′ − Σ max(u, u′) gives

        exp(−γ‖x − x′‖₁)        = 2^t         with scale = 2γ/ln 2   and  h = Σ u/2.
    """

    kernel: _CompiledKernel
    origin: np.ndarray
    rows: np.ndarray
    skips_zeros: bool

    @classmethod
    def of(
        cls, kernel: _CompiledKernel, origin: np.ndarray, X: np.ndarray, skips_zeros: bool = False
    ) -> _CompiledRows:
        from priorsvm.kernels._tiles import scale_rows

        rows = np.empty((len(X), X.shape[1] + 1))
        scale_rows(np.require(X, float, ["C", "W"]), origin, _scale(kernel), rows)
        rows[:, -1] = _extra_term(kernel, rows[:, :-1])
        return cls(kernel, origin, rows, skips_zeros)

    @cached_property
    def norms(self) -> np.ndarray:
        """Each row's ‖u‖₁ for a Laplacian kernel, or ‖u‖² for a Gaussian."""
        if isinstance(self.kernel, Laplacian):
            return np.abs(self.rows[:, :-1]).sum(axis=1)
        return -2 * self.rows[:, -1]

    @cached_property
    def panels(self) -> np.ndarray:
        from priorsvm.kernels._tiles import panels_of

        return panels_of(self.rows)

    @cached_property
    def entries(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        from priorsvm.kernels._tiles import entries_of

        return entries_of(self.rows)

    def __getstate__(self) -> dict[str, object]:
        # The cached forms are laid out for this processor's registers.
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: Index) -> PreparedRows:
        return _CompiledRows(self.kernel, self.origin, take_rows(self.rows, rows), self.skips_zeros)

    def like(self, X: Matrix) -> PreparedRows:
        return _CompiledRows.of(self.kernel, self.origin, dense(X), self.skips_zeros)

    @property
    def is_float32(self) -> bool:
        return self.rows.dtype == np.float32

    def to_float32(self) -> PreparedRows:
        if not self._suits_single_precision():
            return self
        return replace(self, rows=self.rows.astype(np.float32))

    def matrix(self, centres: _CompiledRows) -> np.ndarray:
        from priorsvm.kernels._simd import aligned

        dtype = self.rows.dtype
        matrix = aligned((len(centres), self._padded_length()), dtype)
        self._sweep(centres, coef=np.empty(0, dtype), sums=np.empty(0), matrix=matrix)
        return matrix[:, : len(self)]

    def times(self, centres: _CompiledRows, coef: np.ndarray) -> np.ndarray:
        from priorsvm.kernels._tiles import TILE_CENTRES

        dtype = self.rows.dtype
        sums = np.zeros(self._padded_length())
        padded = np.zeros(len(coef) + TILE_CENTRES - 1, dtype)
        padded[: len(coef)] = coef
        self._sweep(centres, coef=padded, sums=sums, matrix=np.empty((0, 0), dtype))
        return sums[: len(self)]

    def _suits_single_precision(self) -> bool:
        if not isinstance(self.kernel, Polynomial):
            return bool(np.mean(self.norms > _MAX_NORM_FLOAT32) <= _MAX_OUTLIER_SHARE)
        largest_t = squared_norms(self.rows[:, :-1]).max() + abs(self.kernel.coef0)
        return _MIN_SINGLE_VALUE < largest_t**self.kernel.degree < _MAX_SINGLE_VALUE

    def _padded_length(self) -> int:
        """The number of rows in whole panels."""
        count, _, width = self.panels.shape
        return count * width

    def _sweep(
        self, centres: _CompiledRows, coef: np.ndarray, sums: np.ndarray, matrix: np.ndarray
    ) -> None:
        """`_tiles.sweep` over all panels, shared among the threads."""
        from priorsvm.kernels._tiles import sweep, sweep_skipping_zeros

        panels = self.panels
        # numba would compile the loop again for a strided or a read-only array.
        rows = np.require(centres.rows, requirements=["C", "W"])
        degree = self.kernel.degree if isinstance(self.kernel, Polynomial) else 0
        is_laplacian = isinstance(self.kernel, Laplacian)
        entries = centres.entries if self.skips_zeros else None

        def run(at: slice) -> None:
            if entries is None:
                sweep(panels, at.start, at.stop, rows, degree, is_laplacian, coef, sums, matrix)
            else:
                sweep_skipping_zeros(panels, at.start, at.stop, rows, entries, coef, sums, matrix)

        products = rows.size if entries is None else len(entries[-1])
        thread_map(run, _tasks(len(panels), products + _WORK_OF_EXP * len(rows)))


def _scale(kernel: _CompiledKernel) -> float:
    if isinstance(kernel, Polynomial):
        return math.sqrt(kernel.gamma)
    in_base_two = kernel.gamma * (2 / math.log(2))
    return in_base_two if isinstance(kernel, Laplacian) else math.sqrt(in_base_two)


def _extra_term(kernel: _CompiledKernel, scaled: np.ndarray) -> np.ndarray | float:
    """h, for each of these rows u."""
    if isinstance(kernel, Gaussian):
        return -squared_norms(scaled) / 2
    if isinstance(kernel, Laplacian):
        return np.einsum("ij->i", scaled) / 2
    return kernel.coef0 / 2


def _tasks(panels: int, work_per_row: int) -> list[slice]:
    """Runs of panels, each a fair amount of work for a thread."""
    work_per_panel = _ROWS_PER_PANEL * work_per_row
    total = work_per_panel * panels
    if total < _MIN_THREADED_WORK:
        return batch_slices(panels, panels)
    work_per_task = min(max(total // _TASKS, _MIN_WORK), _MAX_WORK)
    return batch_slices(
        panels, _WHOLE_TILES * math.ceil(work_per_task / work_per_panel / _WHOLE_TILES)
    )
