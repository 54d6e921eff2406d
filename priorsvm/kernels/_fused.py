"""Dense rows in the form that the compiled kernel loop reads, and how its work is shared out."""

from __future__ import annotations

import math
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from priorsvm._data.table import Matrix, dense, take_rows
from priorsvm._parallel import batch_slices, thread_map
from priorsvm.kernels._algebra import Kernel
from priorsvm.kernels._compiler import compiles
from priorsvm.kernels._families import Gaussian, Laplacian, Polynomial, squared_norms
from priorsvm.kernels._prepared import Index, Points

_Fusable = Gaussian | Laplacian | Polynomial

# Expanding a distance costs as many digits as the scaled rows' distance from the origin has.
_DOUBLE_REACH = 1e5
_SINGLE_REACH = 2e3
_MOST_BEYOND_SINGLE = 0.002  # of the rows; outliers lose digits only among themselves
# A polynomial kernel's largest value must leave room for products and sums in single precision.
_LEAST_SINGLE_VALUE = 1e-6
_LARGEST_SINGLE_VALUE = 1e8


# Skipping zeros takes more loads for each product, so it needs many columns and few entries.
_FEWEST_COLUMNS_TO_SKIP = 20
_MOST_NON_ZERO = 0.4
_ROWS_SAMPLED = 31  # to find the columns' usual values

# Multiply-adds in one compiled task: enough to be worth a thread, few enough to hear Ctrl-C.
_LEAST_WORK = 6_000_000
_MOST_WORK = 2_000_000_000
_WORTH_SHARING = 4 * _LEAST_WORK
_TASKS = 8  # within those limits, whatever the number of threads
_ROWS_PER_PANEL = 32  # at most
_WORK_OF_EXP = 12
_WHOLE_TILES = 4  # panels


def fused(kernel: Kernel, X: Matrix) -> Points | None:
    """The rows for the compiled loop, unless it does not apply or would lose too many digits."""
    if not isinstance(kernel, _Fusable) or sparse.issparse(X) or not len(X) or not compiles():
        return None
    if isinstance(kernel, Polynomial):
        return _Fused.of(kernel, np.zeros(X.shape[1]), X)
    # Distances ignore the origin. The usual values give most zeros, and the mean loses least.
    if isinstance(kernel, Gaussian) and (usual := _usual_values(X)) is not None:
        points = _Fused.of(kernel, usual, X, skips_zeros=True)
    else:
        points = _Fused.of(kernel, np.ones(len(X)) @ X / len(X), X)
    return points if points.implied_regions.max() < _DOUBLE_REACH else None


def _usual_values(X: np.ndarray) -> np.ndarray | None:
    """A value for each column, if most entries have it. Such a value is the median."""
    if X.shape[1] < _FEWEST_COLUMNS_TO_SKIP:
        return None
    sample = np.sort(X[:: max(len(X) // _ROWS_SAMPLED, 1)][:_ROWS_SAMPLED], axis=0)
    median = sample[len(sample) // 2]
    return median if np.count_nonzero(sample != median) < _MOST_NON_ZERO * sample.size else None


@dataclass(eq=False)
class _Fused(Points):
    """Gaussian, polynomial and Laplacian kernels on dense rows, in the form that `_tiles` reads.

    Each row is u = scale·(x − origin) and then a term h, chosen so that t = u·u′ + h + h′ gives

        exp(−γ‖x − x′‖²)        = 2^t         with scale² = 2γ/ln 2  and  h = −‖u‖²/2,
        (γ·x·x′ + coef0)^degree = t^degree    with scale² = γ        and  h = coef0/2.

    Since |u − u′| = 2·max(u, u′) − u − u′, the sum t = h + h′ − Σ max(u, u′) gives

        exp(−γ‖x − x′‖₁)        = 2^t         with scale = 2γ/ln 2   and  h = Σ u/2.

    Whatever imports numba is imported only when it is needed.
    """

    kernel: _Fusable
    origin: np.ndarray
    rows: np.ndarray
    skips_zeros: bool

    @classmethod
    def of(
        cls, kernel: _Fusable, origin: np.ndarray, X: np.ndarray, skips_zeros: bool = False
    ) -> _Fused:
        from priorsvm.kernels._tiles import scale_rows

        rows = np.empty((len(X), X.shape[1] + 1))
        scale_rows(np.require(X, float, ["C", "W"]), origin, _scale(kernel), rows)
        rows[:, -1] = _extra_term(kernel, rows[:, :-1])
        return cls(kernel, origin, rows, skips_zeros)

    @cached_property
    def implied_regions(self) -> np.ndarray:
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

    def take(self, rows: Index) -> Points:
        return _Fused(self.kernel, self.origin, take_rows(self.rows, rows), self.skips_zeros)

    def like(self, X: Matrix) -> Points:
        return _Fused.of(self.kernel, self.origin, dense(X), self.skips_zeros)

    @property
    def is_single(self) -> bool:
        return self.rows.dtype == np.float32

    def single(self) -> Points:
        if not self._suits_single_precision():
            return self
        return replace(self, rows=self.rows.astype(np.float32))

    def matrix(self, centres: _Fused) -> np.ndarray:
        from priorsvm.kernels._simd import aligned

        dtype = self.rows.dtype
        matrix = aligned((len(centres), self._padded_length()), dtype)
        self._sweep(centres, coef=np.empty(0, dtype), sums=np.empty(0), matrix=matrix)
        return matrix[:, : len(self)]

    def times(self, centres: _Fused, coef: np.ndarray) -> np.ndarray:
        from priorsvm.kernels._tiles import TILE_CENTRES

        dtype = self.rows.dtype
        sums = np.zeros(self._padded_length())
        padded = np.zeros(len(coef) + TILE_CENTRES - 1, dtype)
        padded[: len(coef)] = coef
        self._sweep(centres, coef=padded, sums=sums, matrix=np.empty((0, 0), dtype))
        return sums[: len(self)]

    def _suits_single_precision(self) -> bool:
        if not isinstance(self.kernel, Polynomial):
            return bool(np.mean(self.implied_regions > _SINGLE_REACH) <= _MOST_BEYOND_SINGLE)
        largest_t = squared_norms(self.rows[:, :-1]).max() + abs(self.kernel.coef0)
        return _LEAST_SINGLE_VALUE < largest_t**self.kernel.degree < _LARGEST_SINGLE_VALUE

    def _padded_length(self) -> int:
        """The number of rows in whole panels."""
        count, _, width = self.panels.shape
        return count * width

    def _sweep(
        self, centres: _Fused, coef: np.ndarray, sums: np.ndarray, matrix: np.ndarray
    ) -> None:
        """`_tiles.sweep` over all panels, shared among the threads."""
        from priorsvm.kernels._tiles import sweep, sweep_skipping_zeros

        panels = self.panels
        # numba would compile the loop again for a strided or a read-only array.
        rows = np.require(centres.rows, requirements=["C", "W"])
        degree = self.kernel.degree if isinstance(self.kernel, Polynomial) else 0
        by_maxima = isinstance(self.kernel, Laplacian)
        entries = centres.entries if self.skips_zeros else None

        def run(at: slice) -> None:
            if entries is None:
                sweep(panels, at.start, at.stop, rows, degree, by_maxima, coef, sums, matrix)
            else:
                sweep_skipping_zeros(panels, at.start, at.stop, rows, entries, coef, sums, matrix)

        products = rows.size if entries is None else len(entries[-1])
        thread_map(run, _tasks(len(panels), products + _WORK_OF_EXP * len(rows)))


def _scale(kernel: _Fusable) -> float:
    if isinstance(kernel, Polynomial):
        return math.sqrt(kernel.gamma)
    in_base_two = kernel.gamma * (2 / math.log(2))
    return in_base_two if isinstance(kernel, Laplacian) else math.sqrt(in_base_two)


def _extra_term(kernel: _Fusable, scaled: np.ndarray) -> np.ndarray | float:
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
    if total < _WORTH_SHARING:
        return batch_slices(panels, panels)
    work_per_task = min(max(total // _TASKS, _LEAST_WORK), _MOST_WORK)
    return batch_slices(
        panels, _WHOLE_TILES * math.ceil(work_per_task / work_per_panel / _WHOLE_TILES)
    )
