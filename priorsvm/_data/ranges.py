"""The range of each numeric column in training, and a warning of new rows far outside it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from priorsvm._data.table import Matrix, Table
from priorsvm._data.times import format_range
from priorsvm._warnings import warn
from priorsvm.exceptions import DataWarning

OUT_OF_RANGE_WARNING = (
    ".*far outside the training range"  # matches the warning, for those who expect it
)

# Distances from the range are in spans, the range's own length.
_WILD_SPANS = 50  # one such value is enough. Skewed real columns do come 20 spans out.
_FAR_SPANS = 1  # of such values it takes a good part of the batch
_FAR_SHARE = 0.25
_FEWEST_FAR = 5
# A smaller unit lands near 0, which is seldom a span away. So this times the least is far too.
_SHRUNK = 0.5
_MOST_COLUMNS_NAMED = 3
_ROWS_IN_A_RUN = 64
_FEW_RUNS = 8


@dataclass(frozen=True, eq=False)
class ColumnRanges:
    """The least and the greatest value of each numeric column. Those of parts add."""

    low: np.ndarray
    high: np.ndarray
    is_sparse: bool

    @classmethod
    def of(cls, table: Table, weight: np.ndarray) -> ColumnRanges:
        """Of the rows that have weight. A sparse column's range always includes 0."""
        numbers = table._numbers if weight.all() else table._numbers[weight > 0]
        if not sparse.issparse(numbers):
            low = _by_column(np.fmin, numbers, np.inf)
            high = _by_column(np.fmax, numbers, -np.inf)
            return cls(low, high, is_sparse=False)
        low = np.zeros(numbers.shape[1])
        high = np.zeros(numbers.shape[1])
        values = np.nan_to_num(numbers.data)
        np.minimum.at(low, numbers.indices, values)
        np.maximum.at(high, numbers.indices, values)
        return cls(low, high, is_sparse=True)

    def __add__(self, other: ColumnRanges) -> ColumnRanges:
        low = np.minimum(self.low, other.low)
        high = np.maximum(self.high, other.high)
        return ColumnRanges(low, high, self.is_sparse)

    def exceeded_in(self, table: Table, spans: float) -> np.ndarray:
        """The positions of the columns that have a value this many spans outside their range."""
        return np.flatnonzero(_count_beyond(table._numbers, *self._limits(spans)))

    def warn_if_out_of_range(self, table: Table) -> None:
        """Name the columns that have a wild value, or in which much of the batch has moved."""
        far = _count_beyond(table._numbers, *self._far_limits)
        if not far.any():
            return
        wild = _count_beyond(table._numbers, *self._limits(_WILD_SPANS))
        names = list(table._positions)
        findings = []
        for position in np.flatnonzero((wild > 0) | (far >= _FEWEST_FAR)):
            name = names[position]
            values = table[name][~table.is_missing(name)]
            if wild[position] or far[position] >= _FAR_SHARE * len(values):
                clock = table._clocks.get(name)
                now = format_range(values.min(), values.max(), clock)
                then = format_range(self.low[position], self.high[position], clock)
                findings.append(f"{name!r} runs from {now}, and in training from {then}")
            if len(findings) == _MOST_COLUMNS_NAMED:
                break
        if findings:
            warn(
                f"X has values far outside the training range: column {'; '.join(findings)}. "
                "Check the units. Predictions for such rows rest on no data.",
                DataWarning,
            )

    @cached_property
    def _far_limits(self) -> tuple[np.ndarray, np.ndarray]:
        floor, ceiling = self._limits(_FAR_SPANS)
        varies = self.low < self.high
        floor = np.where(varies & (self.low > 0), np.maximum(floor, _SHRUNK * self.low), floor)
        ceiling = np.where(
            varies & (self.high < 0), np.minimum(ceiling, _SHRUNK * self.high), ceiling
        )
        return floor, ceiling

    def _limits(self, spans: float) -> tuple[np.ndarray, np.ndarray]:
        span = self.high - self.low
        # A column that was constant has only its size to go by.
        span = np.where(span > 0, span, np.maximum(np.abs(self.high), 1))
        if self.is_sparse:
            span = span.max()  # the few entries of a rare word say little about its range
        return self.low - spans * span, self.high + spans * span


def _by_column(extreme: np.ufunc, numbers: np.ndarray, initial: float) -> np.ndarray:
    """Each column's extreme. numpy is slow on short rows, so runs of them are laid end to end."""
    runs, columns = len(numbers) // _ROWS_IN_A_RUN, numbers.shape[1]
    if runs > _FEW_RUNS and columns < _ROWS_IN_A_RUN:
        long_rows = numbers[: runs * _ROWS_IN_A_RUN].reshape(runs, _ROWS_IN_A_RUN * columns)
        of_runs = extreme.reduce(long_rows).reshape(_ROWS_IN_A_RUN, columns)
        numbers = np.vstack([of_runs, numbers[runs * _ROWS_IN_A_RUN :]])
    return extreme.reduce(numbers, initial=initial)


def _count_beyond(numbers: Matrix, floor: np.ndarray, ceiling: np.ndarray) -> np.ndarray:
    """For each column, how many values lie outside its limits. Sparse zeros are not counted."""
    if sparse.issparse(numbers):
        columns = numbers.indices
        beyond = (numbers.data < floor[columns]) | (numbers.data > ceiling[columns])
        return np.bincount(columns[beyond], minlength=len(floor))
    return ((numbers < floor) | (numbers > ceiling)).sum(axis=0)
