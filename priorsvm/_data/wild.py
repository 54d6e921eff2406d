"""Wild values: those that a wide gap parts from the rest of their column, such as 999999 in ages.

The rule reads only a column's distinct values and their shares of the weight. So it does not depend
on the order of the rows, on the column's unit or origin, or on whether repeats were merged.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy import sparse

from priorsvm._data.ranges import ColumnRanges
from priorsvm._data.table import Matrix, Table, dense, systematic_sample
from priorsvm._data.times import TimeType, format_value
from priorsvm._parallel import batch_slices

MAX_SENTINELS = 5  # distinct values, which may be wild in many rows
MAX_OUTLIER_SHARE = 0.1  # of the rows, if the wild values are more varied than that

# The gap is measured in spans, the length of the range of the usual values. It must be wider where
# those are few, have a long tail, or are nearly all the same, since gaps then arise by chance.
MIN_GAP = 2
_LEAST_STEPS = 80  # of the mean step from one usual value to the next
_GAP_FOR_PREVALENT_CODES = 20  # those in half of the rows or more
_GAP_FOR_LONG_TAILS = 50
_GAP_FOR_RARE_VALUES = 1e4
_RARE = 0.02  # the share of the rows that differ from the commonest value

_ROUNDING = 1e-9
_LAST_DIGITS = 1e-13  # values that differ by less, relative to their size, are the same
_VALUES_AT_A_TIME = 2**18
_SAMPLE = 2000  # rows, which clear most columns of a long table
_SURE_SHARE = 0.4  # of a sample, where the usual values have half of the weight
_MOST_LISTED = 3
_KEPT_WHEN_THINNED = 200


@dataclass(frozen=True)
class OutlierThreshold:
    """The values of one column that lie beyond a limit. It serves as the flag for such rows."""

    column: str
    side: int  # 1 for the values above the limit, and −1 for those below
    limit: float

    @property
    def name(self) -> str:
        return f"{self.column}{'>' if self.side > 0 else '<'}{self.limit:g}"

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column,)

    def __call__(self, table: Table) -> np.ndarray:
        return self.among(table[self.column])

    def among(self, values: np.ndarray) -> np.ndarray:
        """Whether each value is wild."""
        return self.side * values > self.side * self.limit

    def continues(self, table: Table, weight: np.ndarray, rising: np.ndarray) -> bool:
        """Whether what rises with the column goes on doing so from the nearest usual values."""
        values = self.side * table[self.column]
        is_wild = self(table) & (weight > 0)
        if not is_wild.any():  # they may be in virtual samples alone
            return False
        is_usual = ~is_wild & ~np.isnan(values) & (weight > 0)
        edge = np.quantile(values[is_usual], 0.75, weights=weight[is_usual], method="inverted_cdf")
        rows = is_wild, is_usual & (values >= edge)
        far, near = (np.average(rising[at], weights=weight[at]) for at in rows)
        return bool(self.side * (far - near) >= -_ROUNDING)


@dataclass(frozen=True, eq=False)
class Histogram:
    """A column's distinct values in rising order, and the weight of each. Those of parts add."""

    values: np.ndarray
    weight: np.ndarray

    @classmethod
    def of(cls, column: np.ndarray, weight: np.ndarray) -> Histogram:
        present = ~np.isnan(column) & (weight > 0)
        values, inverse = np.unique(column[present], return_inverse=True)
        return cls(values, np.bincount(inverse, weight[present]))

    def __add__(self, other: Histogram) -> Histogram:
        values = np.append(self.values, other.values)
        return Histogram.of(values, np.append(self.weight, other.weight)).thinned()

    def thinned(self) -> Histogram:
        """A summary of bounded size: evenly spaced values, and both ends of the widest gaps."""
        if len(self.values) <= _KEPT_WHEN_THINNED:
            return self
        widest = np.argsort(np.diff(self.values))[-_KEPT_WHEN_THINNED // 8 :]
        even = np.linspace(0, len(self.values) - 1, _KEPT_WHEN_THINNED).astype(int)
        kept = np.unique([*even, *widest, *(widest + 1)])
        return Histogram(self.values[kept], np.add.reduceat(self.weight, kept))

    def wild(self, column: str) -> list[OutlierThreshold]:
        """The wild values on each side of the narrowest range of usual ones."""
        values = self.values
        last = len(values) - 1
        if last < 2:
            return []
        shares = self.weight / self.weight.sum()
        median = int(np.searchsorted(np.cumsum(shares), 0.5))
        gaps = np.diff(values)
        offsets = values - values[median]
        starts = 1 + np.flatnonzero(gaps[:median] > -MIN_GAP * offsets[1 : median + 1])
        ends = median + np.flatnonzero(gaps[median:] > MIN_GAP * offsets[median:-1])
        ranges = product([0, *starts], [*ends, last])
        for start, end in sorted(ranges, key=lambda at: values[at[1]] - values[at[0]]):
            if start == end or end - start == last:
                continue
            margins = np.append(gaps[start - 1 : start], gaps[end : end + 1])
            if margins.min() <= _least_gap(end - start) * (values[end] - values[start]):
                continue
            usual = slice(start, end + 1)
            others = last - (end - start)
            low, high = _limits(values[usual], shares[usual], others)
            sides = [OutlierThreshold(column, -1, low)] if start > 0 else []
            sides += [OutlierThreshold(column, 1, high)] if end < last else []
            if sum(side.among(values).sum() for side in sides) == others:
                return sides
        return self._prevalent_codes(column)

    def _prevalent_codes(self, column: str) -> list[OutlierThreshold]:
        """A few values in any share of the rows, such as 9999-12-31 for a contract's end."""
        values = self.values
        cut = np.diff(values).argmax() + 1
        gap = values[cut] - values[cut - 1]
        if not _is_nearly_all(gap, values[-1] - values[0]):
            return []
        for side, usual in ((1, values[:cut]), (-1, values[cut:])):
            span = usual[-1] - usual[0]
            is_varied = len(usual) > 2 * MAX_SENTINELS and span > _LAST_DIGITS * abs(usual[0])
            if is_varied and len(values) - len(usual) <= MAX_SENTINELS:
                end = usual[-1] if side > 0 else usual[0]
                return [
                    OutlierThreshold(
                        column, side, float(end + side * _GAP_FOR_PREVALENT_CODES * span)
                    )
                ]
        return []


def _is_nearly_all(gap: np.ndarray, span: np.ndarray) -> np.ndarray:
    """Whether the gap dwarfs the rest of a column's range, of which there is some."""
    return (gap < span) & (gap > _GAP_FOR_PREVALENT_CODES * (span - gap) * (1 + _ROUNDING))


def _least_gap(steps: int) -> float:
    return max(MIN_GAP, _LEAST_STEPS / steps)


def _limits(usual: np.ndarray, shares: np.ndarray, others: int) -> tuple[float, float]:
    """Where the other values must lie beyond, to be wild. Infinite if they cannot be."""
    span = usual[-1] - usual[0]
    most_share = 0.5 - _ROUNDING if others <= MAX_SENTINELS else MAX_OUTLIER_SHARE + _ROUNDING
    if 1 - shares.sum() > most_share or span <= _LAST_DIGITS * abs(usual[0]):
        return -np.inf, np.inf
    least = _least_gap(len(usual) - 1)
    if shares.sum() - shares.max() < _RARE - _ROUNDING:
        least = _GAP_FOR_RARE_VALUES
    lower, median, upper = np.quantile(usual, [0.25, 0.5, 0.75])
    tails = MIN_GAP * np.abs(usual[[0, -1]] - median) / (upper - lower)
    below, above = np.maximum(least, np.minimum(tails, _GAP_FOR_LONG_TAILS)) * (1 + _ROUNDING)
    return float(usual[0] - below * span), float(usual[-1] + above * span)


def find_outliers(
    table: Table, weight: np.ndarray, ranges: ColumnRanges
) -> tuple[OutlierThreshold, ...]:
    """The wild values of each numeric column, among the rows that have weight."""
    numbers = table._numbers
    if not weight.all():
        numbers, weight = numbers[weight > 0], weight[weight > 0]
    if sparse.issparse(numbers):
        found = _sparse_histograms(numbers, weight)
    else:
        found = _dense_histograms(numbers, weight, ranges)
    names = list(table._positions)
    return tuple(wild for at, histogram in found for wild in histogram.wild(names[at]))


def columns_to_search(sample: np.ndarray, weight: np.ndarray, ranges: ColumnRanges) -> np.ndarray:
    """The columns that a sample of the rows, with the ranges of all, cannot clear."""
    with_ends = np.vstack([sample, ranges.low, ranges.high])
    _, gaps, widths = _spacings(with_ends, np.pad(weight, (0, 2)), _SURE_SHARE)
    return np.flatnonzero(np.fmax.reduce(gaps, axis=1) > MIN_GAP * np.fmin.reduce(widths, axis=1))


def _may_be_wild(numbers: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Whether each column has a wide gap next to a range that may hold half of the weight."""
    ordered, gaps, widths = _spacings(numbers, weight, 0.5 - _ROUNDING)
    count = widths.shape[1] - 1
    above = gaps[:, gaps.shape[1] - count :] > MIN_GAP * widths[:, :-1]
    below = gaps[:, :count] > MIN_GAP * widths[:, 1:]
    # The usual values must vary, so the range cannot be just the least or the greatest value.
    least, greatest = ordered[:, 0], np.fmax.reduce(ordered, axis=1)
    above &= ordered[:, -1 - count : -1] > least[:, None]
    below &= ordered[:, 1 : count + 1] < greatest[:, None]
    has_prevalent_codes = _is_nearly_all(np.fmax.reduce(gaps, axis=1, initial=0), greatest - least)
    return (above | below).any(axis=1) | has_prevalent_codes


def _spacings(
    numbers: np.ndarray, weight: np.ndarray, share: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each column as a sorted row, its gaps, and the width of each run that may hold this share."""
    ordered = numbers.T.copy()
    heaviest_first = np.cumsum(np.sort(weight)[::-1])
    present = heaviest_first[-1] - (np.isnan(ordered) @ weight).max(initial=0)
    rows = int(np.searchsorted(heaviest_first, share * present))
    ordered.sort()
    return ordered, np.diff(ordered), ordered[:, rows:] - ordered[:, : len(numbers) - rows]


def _dense_histograms(
    numbers: np.ndarray, weight: np.ndarray, ranges: ColumnRanges
) -> Iterator[tuple[int, Histogram]]:
    """Those of the columns that may have wild values, with their positions."""
    positions = np.arange(numbers.shape[1])
    if len(numbers) > 2 * _SAMPLE:
        positions = columns_to_search(
            numbers[systematic_sample(weight, _SAMPLE)], np.ones(_SAMPLE), ranges
        )
    for at in batch_slices(len(positions), _VALUES_AT_A_TIME // len(numbers)):
        for position in positions[at][_may_be_wild(numbers[:, positions[at]], weight)]:
            yield position, Histogram.of(numbers[:, position], weight)


def _sparse_histograms(numbers: Matrix, weight: np.ndarray) -> Iterator[tuple[int, Histogram]]:
    """Those of the columns that may have wild values, with their positions."""
    count = numbers.shape[1]
    sizes = np.abs(numbers.data)
    largest = np.zeros(count)
    least = np.full(count, np.inf)
    np.fmax.at(largest, numbers.indices, sizes)
    np.fmin.at(least, numbers.indices, sizes)
    weight = weight / weight.sum()
    stored = np.bincount(numbers.indices, np.repeat(weight, np.diff(numbers.indptr)), count)
    # Where most values are 0, the usual ones span at least the least of the others.
    gap = np.where(stored < _RARE - _ROUNDING, _GAP_FOR_RARE_VALUES, MIN_GAP)
    positions = np.flatnonzero((largest > gap * least) | (stored > 0.5))
    chosen = sparse.csc_array(numbers[:, positions])
    for at, start, end in zip(positions, chosen.indptr[:-1], chosen.indptr[1:], strict=True):
        of_zeros = 1 - stored[at] if end - start < len(weight) else 0
        weights = np.append(weight[chosen.indices[start:end]], of_zeros)
        yield int(at), Histogram.of(np.append(chosen.data[start:end], 0), weights)


def replaced(table: Table, wild: Sequence[OutlierThreshold], values: Iterable[float]) -> Table:
    """The table with a value in the place of each of these kinds of wild ones."""
    if not wild:
        return table
    numbers = table._numbers
    positions = sorted({table._positions[each.column] for each in wild})
    columns = dense(numbers[:, positions])
    for each, value in zip(wild, values, strict=True):
        column = columns[:, positions.index(table._positions[each.column])]
        column[each.among(column)] = value
    if sparse.issparse(numbers):
        places = sparse.eye_array(numbers.shape[1], format="csr")[positions]
        others = numbers.copy()
        others.data[np.isin(others.indices, positions)] = 0
        return replace(table, _numbers=others + sparse.csr_array(columns) @ places)
    numbers = numbers.copy()
    numbers[:, positions] = columns
    return replace(table, _numbers=numbers)


def mask_outliers(table: Table, wild: Sequence[OutlierThreshold]) -> Table:
    """The table with NaN in the place of these wild values."""
    return replaced(table, wild, [np.nan] * len(wild))


def inlier_std(values: np.ndarray) -> float:
    """The standard deviation of the values that are not wild."""
    for each in Histogram.of(values, np.ones(len(values))).wild(""):
        values = values[~each.among(values)]
    return float(values.std())


def format_values(values: np.ndarray, clock: TimeType | None = None) -> str:
    """The first few distinct values, for a message."""
    distinct = np.unique(values)
    words = ", ".join(format_value(value, clock) for value in distinct[:_MOST_LISTED])
    more = len(distinct) - _MOST_LISTED
    return f"{words} and {more:,} more" if more > 0 else words
