"""Outliers: values that a wide gap separates from the rest of a column, such as 999999 in ages.

Most are sentinel values, which stand for "unknown". The other values of the column are its inliers.
Detection reads only a column's distinct values and their shares of the weight. So it does not
depend on the order of the rows, on the column's unit or origin, or on whether repeats were merged.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy import sparse

from priorsvm._data.columns import TimeType, format_value
from priorsvm._data.matrices import Extremes, Matrix, dense, systematic_sample
from priorsvm._data.table import Table
from priorsvm._parallel import batch_slices
from priorsvm._warnings import ExtrapolationWarning, warn

MAX_SENTINELS = 5  # distinct values, which may be outliers in many rows
MAX_OUTLIER_SHARE = 0.1  # of the rows, if the outliers are more varied than that

# A gap is measured in multiples of the inliers' range. It must be wider where the inliers
# are few, have a long tail, or are nearly all the same, since gaps then arise by chance.
MIN_OUTLIER_GAP = 2
_MIN_STEPS = 80  # of the mean step from one inlier to the next
_GAP_FOR_PREVALENT_SENTINELS = 20  # those in half of the rows or more
_GAP_FOR_LONG_TAILS = 50
_GAP_FOR_RARE_VALUES = 1e4
_RARE = 0.02  # the share of the rows that differ from the mode

_ROUNDING = 1e-9
_RELATIVE_TOLERANCE = 1e-13  # values that differ by less, relative to their size, are the same
_VALUES_PER_BATCH = 2**18
_SAMPLE = 2000  # rows, which rule out most columns of a long table
_MIN_SAMPLE_SHARE = 0.4  # of a sample, where the inliers have half of the weight
_MAX_LISTED = 3
_KEPT_WHEN_THINNED = 200


@dataclass(frozen=True)
class OutlierThreshold:
    """The limit beyond which a column's values are outliers. It also serves as their indicator."""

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
        return self.is_outlier(table[self.column])

    def is_outlier(self, values: np.ndarray) -> np.ndarray:
        return self.side * values > self.side * self.limit

    def outliers_in(self, table: Table) -> np.ndarray:
        return table[self.column][self(table)]


OutlierThresholds = tuple[OutlierThreshold, ...]


@dataclass(frozen=True)
class OutlierHandler:
    """What replaces outliers before they are encoded.

    By default an outlier becomes its column's mean, and an indicator marks the row. That would
    break a constraint that must hold at any raw value, so such columns are clipped instead.
    """

    thresholds: OutlierThresholds = ()
    indicated: OutlierThresholds = ()  # those that have an indicator
    clipped: OutlierThresholds = ()  # new values beyond these limits are encoded as the limit
    on_trend: OutlierThresholds = ()  # thresholds whose outliers are learned from, clipped

    def with_thresholds(self, new: OutlierThresholds) -> OutlierHandler:
        """The handler with further thresholds, each of which has an indicator."""
        return replace(self, thresholds=new + self.thresholds, indicated=new + self.indicated)

    def constrained(
        self,
        monotonic: Collection[str],
        on_trend: OutlierThresholds,
        raw: Collection[str],
        ranges: Mapping[str, tuple[float, float]],
    ) -> OutlierHandler:
        """The handler under which constraints on the encoded columns hold at any raw value.

        In a `monotonic` column, an outlier is clipped to the training range, or if `on_trend` to
        half the range further out. If there is a whole-region rule, its columns stay `raw`, and all
        others are clipped.
        """
        affected = [each for each in self.thresholds if raw or each.column in monotonic]
        clipped = []
        for each in (each for each in affected if each.column not in raw):
            low, high = ranges[each.column]
            step = (high - low) / 2 * (each in on_trend)
            clipped.append(replace(each, limit=float(high + step if each.side > 0 else low - step)))
        return OutlierHandler(
            self.thresholds,
            tuple(each for each in self.indicated if each not in affected),
            tuple(clipped),
            tuple(each for each in on_trend if each.column not in raw),
        )

    @property
    def sentinels(self) -> OutlierThresholds:
        """The thresholds whose outliers are not learned from, with an indicator or without."""
        return tuple(each for each in self.thresholds if each not in self.on_trend)

    def clip(self, table: Table) -> Table:
        return _replace_outliers(table, self.clipped, lambda each: each.limit)

    def mask_sentinels(self, table: Table) -> Table:
        """The rows with NaN for the sentinel values, and the other outliers clipped."""
        return self.clip(mask_outliers(table, self.sentinels))

    def warn_of_new(self, table: Table) -> None:
        """Name the values in new rows that are encoded as sentinel values."""
        for each in self.indicated:
            if len(values := each.outliers_in(table)):
                warn(
                    f"X has values far outside the training range: column {each.column!r} has "
                    f"{format_values(values, table.schema.time_types.get(each.column))}. They are "
                    "treated as sentinel values, like the outliers in training.",
                    ExtrapolationWarning,
                )


def impute_outliers(table: Table, thresholds: OutlierThresholds, means: np.ndarray) -> Table:
    """The table with its column's mean in place of each outlier."""
    return _replace_outliers(table, thresholds, lambda each: means[table._positions[each.column]])


def mask_outliers(table: Table, thresholds: OutlierThresholds) -> Table:
    """The table with NaN in place of each outlier."""
    return _replace_outliers(table, thresholds, lambda each: np.nan)


def _replace_outliers(
    table: Table, thresholds: OutlierThresholds, value_for: Callable[[OutlierThreshold], float]
) -> Table:
    if not thresholds:
        return table
    numbers = table._numbers
    positions = sorted({table._positions[each.column] for each in thresholds})
    columns = dense(numbers[:, positions])
    for each in thresholds:
        column = columns[:, positions.index(table._positions[each.column])]
        column[each.is_outlier(column)] = value_for(each)
    if sparse.issparse(numbers):
        scatter = sparse.eye_array(numbers.shape[1], format="csr")[positions]
        others = numbers.copy()
        others.data[np.isin(others.indices, positions)] = 0
        return replace(table, _numbers=others + sparse.csr_array(columns) @ scatter)
    numbers = numbers.copy()
    numbers[:, positions] = columns
    return replace(table, _numbers=numbers)


@dataclass(frozen=True, eq=False)
class Histogram:
    """A column's distinct values in ascending order, and the weight of each. Histograms add."""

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

    def thresholds(self, column: str) -> list[OutlierThreshold]:
        """The thresholds on each side of the narrowest range of inliers."""
        values = self.values
        last = len(values) - 1
        if last < 2:
            return []
        shares = self.weight / self.weight.sum()
        median = int(np.searchsorted(np.cumsum(shares), 0.5))
        gaps = np.diff(values)
        offsets = values - values[median]
        starts = 1 + np.flatnonzero(gaps[:median] > -MIN_OUTLIER_GAP * offsets[1 : median + 1])
        ends = median + np.flatnonzero(gaps[median:] > MIN_OUTLIER_GAP * offsets[median:-1])
        ranges = product([0, *starts], [*ends, last])
        for start, end in sorted(ranges, key=lambda at: values[at[1]] - values[at[0]]):
            if start == end or end - start == last:
                continue
            margins = np.append(gaps[start - 1 : start], gaps[end : end + 1])
            if margins.min() <= _min_gap(end - start) * (values[end] - values[start]):
                continue
            inliers = slice(start, end + 1)
            others = last - (end - start)
            low, high = _limits(values[inliers], shares[inliers], others)
            sides = [OutlierThreshold(column, -1, low)] if start > 0 else []
            sides += [OutlierThreshold(column, 1, high)] if end < last else []
            if sum(side.is_outlier(values).sum() for side in sides) == others:
                return sides
        return self._frequent_sentinels(column)

    def _frequent_sentinels(self, column: str) -> list[OutlierThreshold]:
        """A few values in any share of the rows, such as 9999-12-31 for a contract's end."""
        values = self.values
        cut = np.diff(values).argmax() + 1
        gap = values[cut] - values[cut - 1]
        if not _dominates_range(gap, values[-1] - values[0]):
            return []
        for side, inliers in ((1, values[:cut]), (-1, values[cut:])):
            width = inliers[-1] - inliers[0]
            is_varied = len(inliers) > 2 * MAX_SENTINELS and width > _RELATIVE_TOLERANCE * abs(
                inliers[0]
            )
            if is_varied and len(values) - len(inliers) <= MAX_SENTINELS:
                end = inliers[-1] if side > 0 else inliers[0]
                limit = end + side * _GAP_FOR_PREVALENT_SENTINELS * width
                return [OutlierThreshold(column, side, float(limit))]
        return []


def _dominates_range(gap: np.ndarray, width: np.ndarray) -> np.ndarray:
    """Whether the gap is far wider than the rest of a column's range, which is not empty."""
    return (gap < width) & (gap > _GAP_FOR_PREVALENT_SENTINELS * (width - gap) * (1 + _ROUNDING))


def _min_gap(steps: int) -> float:
    return max(MIN_OUTLIER_GAP, _MIN_STEPS / steps)


def _limits(inliers: np.ndarray, shares: np.ndarray, others: int) -> tuple[float, float]:
    """The limits beyond which the other values are outliers. Infinite if they cannot be."""
    width = inliers[-1] - inliers[0]
    max_share = 0.5 - _ROUNDING if others <= MAX_SENTINELS else MAX_OUTLIER_SHARE + _ROUNDING
    if 1 - shares.sum() > max_share or width <= _RELATIVE_TOLERANCE * abs(inliers[0]):
        return -np.inf, np.inf
    least = _min_gap(len(inliers) - 1)
    if shares.sum() - shares.max() < _RARE - _ROUNDING:
        least = _GAP_FOR_RARE_VALUES
    lower, median, upper = np.quantile(inliers, [0.25, 0.5, 0.75])
    tails = MIN_OUTLIER_GAP * np.abs(inliers[[0, -1]] - median) / (upper - lower)
    below, above = np.maximum(least, np.minimum(tails, _GAP_FOR_LONG_TAILS)) * (1 + _ROUNDING)
    return float(inliers[0] - below * width), float(inliers[-1] + above * width)


def find_outliers(table: Table, weight: np.ndarray, extremes: Extremes) -> OutlierThresholds:
    """The thresholds of each numeric column, from the rows that have weight and their extremes."""
    numbers = table._numbers
    if not weight.all():
        numbers, weight = numbers[weight > 0], weight[weight > 0]
    if table.is_sparse:
        found = _sparse_histograms(numbers, weight)
    else:
        found = _dense_histograms(numbers, weight, extremes)
    names = table.numeric_columns
    return tuple(each for at, histogram in found for each in histogram.thresholds(names[at]))


def columns_to_search(sample: np.ndarray, weight: np.ndarray, extremes: Extremes) -> np.ndarray:
    """The columns that may have outliers, given a sample of the rows and the extremes of all."""
    _, gaps, widths = _spacings(
        np.vstack([sample, *extremes]), np.pad(weight, (0, 2)), _MIN_SAMPLE_SHARE
    )
    return np.flatnonzero(
        np.fmax.reduce(gaps, axis=1) > MIN_OUTLIER_GAP * np.fmin.reduce(widths, axis=1)
    )


def _may_have_outliers(numbers: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Whether each column has a wide gap next to a range that may hold half of the weight."""
    ordered, gaps, widths = _spacings(numbers, weight, 0.5 - _ROUNDING)
    widest = np.fmax.reduce(gaps, axis=1, initial=0)
    has_wide_gap = widest > MIN_OUTLIER_GAP * np.fmin.reduce(widths, axis=1)
    if not has_wide_gap.any():
        return has_wide_gap
    count = widths.shape[1] - 1
    above = gaps[:, gaps.shape[1] - count :] > MIN_OUTLIER_GAP * widths[:, :-1]
    below = gaps[:, :count] > MIN_OUTLIER_GAP * widths[:, 1:]
    # The inliers must vary, so the range cannot be just the least or the greatest value.
    least, greatest = ordered[:, 0], np.fmax.reduce(ordered, axis=1)
    above &= ordered[:, -1 - count : -1] > least[:, None]
    below &= ordered[:, 1 : count + 1] < greatest[:, None]
    return (above | below).any(axis=1) | _dominates_range(widest, greatest - least)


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
    numbers: np.ndarray, weight: np.ndarray, extremes: Extremes
) -> Iterator[tuple[int, Histogram]]:
    """Those of the columns that may have outliers, with their positions."""
    positions = np.arange(numbers.shape[1])
    if len(numbers) > 2 * _SAMPLE:
        sample = numbers[systematic_sample(weight, _SAMPLE)]
        positions = columns_to_search(sample, np.ones(_SAMPLE), extremes)
    for at in batch_slices(len(positions), _VALUES_PER_BATCH // len(numbers)):
        for position in positions[at][_may_have_outliers(numbers[:, positions[at]], weight)]:
            yield position, Histogram.of(numbers[:, position], weight)


def _sparse_histograms(numbers: Matrix, weight: np.ndarray) -> Iterator[tuple[int, Histogram]]:
    """Those of the columns that may have outliers, with their positions."""
    count = numbers.shape[1]
    sizes = np.abs(numbers.data)
    largest = np.zeros(count)
    least = np.full(count, np.inf)
    np.fmax.at(largest, numbers.indices, sizes)
    np.fmin.at(least, numbers.indices, sizes)
    weight = weight / weight.sum()
    stored = np.bincount(numbers.indices, np.repeat(weight, np.diff(numbers.indptr)), count)
    # Where most values are 0, the inliers span at least the least of the others.
    gap = np.where(stored < _RARE - _ROUNDING, _GAP_FOR_RARE_VALUES, MIN_OUTLIER_GAP)
    positions = np.flatnonzero((largest > gap * least) | (stored > 0.5))
    chosen = sparse.csc_array(numbers[:, positions])
    for at, start, end in zip(positions, chosen.indptr[:-1], chosen.indptr[1:], strict=True):
        of_zeros = 1 - stored[at] if end - start < len(weight) else 0
        weights = np.append(weight[chosen.indices[start:end]], of_zeros)
        yield int(at), Histogram.of(np.append(chosen.data[start:end], 0), weights)


def inliers(values: np.ndarray) -> np.ndarray:
    """The values without their outliers."""
    for each in Histogram.of(values, np.ones(len(values))).thresholds(""):
        values = values[~each.is_outlier(values)]
    return values


def format_values(values: np.ndarray, time_type: TimeType | None = None) -> str:
    """The first few distinct values, for a message."""
    distinct = np.unique(values)
    text = ", ".join(format_value(value, time_type) for value in distinct[:_MAX_LISTED])
    more = len(distinct) - _MAX_LISTED
    return f"{text} and {more:,} more" if more > 0 else text
