"""Weighted statistics of the training columns: moments, ranges and a background distribution."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.sparsefuncs import mean_variance_axis

from priorsvm._data.columns import format_range
from priorsvm._data.matrices import Matrix, cache_sized_slices, dense, systematic_sample, take_rows
from priorsvm._data.outliers import OutlierThresholds, find_outliers, mask_outliers
from priorsvm._data.table import Table, extremes_of
from priorsvm._warnings import ExtrapolationWarning, warn

MAX_SPARSE_COLUMNS = 1000  # explanations are dense, so wider sparse tables have no background

# Distances from a column's range are in multiples of its width.
_EXTREME_WIDTHS = 50  # one such value is enough for a warning; skewed real columns reach 20
_FAR_WIDTHS = 1  # such values must make up a good part of the batch
_FAR_SHARE = 0.25
_MIN_FAR = 5
# Values given in a larger unit are near 0, which is seldom a width away. So values below this
# multiple of a positive minimum count as far too.
_FAR_FACTOR = 0.5
_MAX_COLUMNS_NAMED = 3

_BINS = 32  # of the background, for each numeric column; missing values have one more
_MIN_ROWS_IN_BIN = 5  # so that no bin gives a row's value away
_MAX_BINNED_CELLS = 2**18  # of a larger table, a sample of the rows is binned
_MIN_BINNED_ROWS = 512
_ROUNDING_OF_RANK = 1e-9  # a rank on the edge of two bins goes up, however weights were summed


@dataclass(frozen=True, eq=False)
class TableSummary:
    """Weighted statistics of some rows, without missing values and outliers. Summaries add."""

    rows: int
    total: float  # the weight of all rows
    weight: np.ndarray  # for each numeric column, of the rows in which it is present
    mean: np.ndarray
    scatter: np.ndarray  # the weighted sum of squared deviations from the mean
    categories: dict[str, Counter[str]]  # for each categorical column, the weight of each category
    ranges: ColumnRanges
    thresholds: OutlierThresholds

    @classmethod
    def of(
        cls, table: Table, weight: np.ndarray, thresholds: OutlierThresholds | None = None
    ) -> TableSummary:
        """Outliers are detected among these rows, unless their thresholds are given."""
        ranges = ColumnRanges.of(table, weight)
        if thresholds is None:
            thresholds = find_outliers(table, weight, (ranges.low, ranges.high))
        if thresholds:
            table = mask_outliers(table, thresholds)
            ranges = ColumnRanges.of(table, weight)
        moments = _sparse_moments if table.is_sparse else _dense_moments
        present, mean, scatter = moments(table._numbers, weight)
        categories = {
            name: _weights_of(values, weight) for name, values in table._categoricals.items()
        }
        rows = int(np.count_nonzero(weight))
        return cls(
            rows, float(weight.sum()), present, mean, scatter, categories, ranges, thresholds
        )

    def __add__(self, other: TableSummary) -> TableSummary:
        weight = self.weight + other.weight
        share = _ratio(other.weight, weight)
        step = other.mean - self.mean
        scatter_between = step**2 * share * self.weight
        return TableSummary(
            self.rows + other.rows,
            self.total + other.total,
            weight,
            self.mean + share * step,
            self.scatter + other.scatter + scatter_between,
            {name: counts + other.categories[name] for name, counts in self.categories.items()},
            self.ranges + other.ranges,
            self.thresholds,
        )


def _weights_of(values: pd.Categorical, weight: np.ndarray) -> Counter[str]:
    """The weight of each category that has any."""
    bins = values.codes.astype(int) + 1  # bin 0 collects the missing values
    sums = np.bincount(bins, weight, len(values.categories) + 1)[1:]
    return +Counter(dict(zip(values.categories, sums, strict=True)))


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """part/whole, where 0/0 is 0."""
    return part / np.where(whole > 0, whole, 1)


def _dense_moments(X: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each column's weight, mean and scatter, as in `TableSummary`."""
    present = np.full(X.shape[1], weight.sum())
    sums = np.einsum("i,ij->j", weight, X)
    has_missing = np.isnan(sums).any()
    if has_missing:
        present = weight @ ~np.isnan(X)
        sums = weight @ np.nan_to_num(X)
    mean = _ratio(sums, present)
    scatter = np.zeros(X.shape[1])
    for at in cache_sized_slices(X):
        deviation = X[at] - mean
        if has_missing:
            deviation = np.nan_to_num(deviation)
        scatter += weight[at] @ np.square(deviation, out=deviation)
    return present, mean, scatter


def _sparse_moments(X: Matrix, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    if not weight.all():  # their zeros would leave a rounding error in a constant column's variance
        X, weight = X[weight > 0], weight[weight > 0]
    mean, variance, present = mean_variance_axis(
        X, 0, weight.astype(float), return_sum_weights=True
    )
    return present, np.nan_to_num(mean), np.nan_to_num(variance * present)


@dataclass(frozen=True, eq=False)
class ColumnRanges:
    """The minimum and maximum of each numeric column, or NaN if unknown. Ranges add."""

    low: np.ndarray
    high: np.ndarray
    is_sparse: bool

    @classmethod
    def of(cls, table: Table, weight: np.ndarray) -> ColumnRanges:
        """Of the rows that have weight. A sparse column's range always includes 0."""
        low, high = extremes_of(table, weight)
        if table.is_sparse:
            low, high = np.minimum(low, 0), np.maximum(high, 0)
        return cls(low, high, table.is_sparse)

    def __add__(self, other: ColumnRanges) -> ColumnRanges:
        low = np.minimum(self.low, other.low)
        high = np.maximum(self.high, other.high)
        return ColumnRanges(low, high, self.is_sparse)

    def exceeded_in(self, table: Table, n_widths: float) -> np.ndarray:
        """The positions of the columns that have a value this many widths outside their range."""
        return np.flatnonzero(_count_beyond(table._numbers, *self._limits(n_widths)))

    def warn_if_out_of_range(self, table: Table) -> None:
        """Name the columns that have an extreme value, or many values outside their range."""
        far = _count_beyond(table._numbers, *self._far_limits)
        if not far.any():
            return
        extreme = _count_beyond(table._numbers, *self._limits(_EXTREME_WIDTHS))
        names = table.numeric_columns
        findings = []
        for position in np.flatnonzero((extreme > 0) | (far >= _MIN_FAR)):
            name = names[position]
            values = table[name][~table.is_missing(name)]
            if extreme[position] or far[position] >= _FAR_SHARE * len(values):
                time_type = table.schema.time_types.get(name)
                now = format_range(values.min(), values.max(), time_type)
                then = format_range(self.low[position], self.high[position], time_type)
                findings.append(f"{name!r} runs from {now}, and in training from {then}")
            if len(findings) == _MAX_COLUMNS_NAMED:
                break
        if findings:
            warn(
                f"X has values far outside the training range: column {'; '.join(findings)}. "
                "Check the units. Predictions for such rows rest on no data.",
                ExtrapolationWarning,
            )

    @cached_property
    def _far_limits(self) -> tuple[np.ndarray, np.ndarray]:
        floor, ceiling = self._limits(_FAR_WIDTHS)
        varies = self.low < self.high
        np.maximum(floor, _FAR_FACTOR * self.low, out=floor, where=varies & (self.low > 0))
        np.minimum(ceiling, _FAR_FACTOR * self.high, out=ceiling, where=varies & (self.high < 0))
        return floor, ceiling

    def _limits(self, n_widths: float) -> tuple[np.ndarray, np.ndarray]:
        width = self.high - self.low
        # A column that was constant has only its size to go by.
        width = np.where(width > 0, width, np.maximum(np.abs(self.high), 1))
        if self.is_sparse:
            width = width.max()  # the few entries of a rare feature say little about its range
        return self.low - n_widths * width, self.high + n_widths * width


def _count_beyond(numbers: Matrix, floor: np.ndarray, ceiling: np.ndarray) -> np.ndarray:
    """For each column, how many values lie outside its limits. Sparse zeros are not counted."""
    if sparse.issparse(numbers):
        columns = numbers.indices
        beyond = (numbers.data < floor[columns]) | (numbers.data > ceiling[columns])
        return np.bincount(columns[beyond], minlength=len(floor))
    cells = np.flatnonzero((numbers < floor) | (numbers > ceiling))  # which are usually few
    return np.bincount(cells % len(floor), minlength=len(floor))


@dataclass(eq=False)
class Background:
    """The marginal distribution of each column, which explanations compare rows with.

    `values` has a row for each numeric column: the mean of each bin, and then NaN for missing.
    `shares` has their shares of the weight, and `category_shares` those of each categorical
    column's categories, in the encoder's order and again with missing last.
    """

    values: np.ndarray
    shares: np.ndarray
    category_shares: dict[str, np.ndarray]

    @property
    def n_bins(self) -> int:
        """With one bin, a numeric column is represented by its mean alone."""
        return self.values.shape[1] - 1

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Background, (self.values, self.shares, self.category_shares)

    def discard_rows(self) -> None:
        """Compute the bins now, if that was put off, so that no training row stays in memory."""

    def with_categories(self, categories: Mapping[str, list[str]]) -> Background:
        """The background for longer lists of categories, in which the new ones have no share."""
        category_shares = {
            name: np.insert(shares, -1, np.zeros(len(categories[name]) + 1 - len(shares)))
            for name, shares in self.category_shares.items()
        }
        return Background(self.values, self.shares, category_shares)

    @classmethod
    def of(
        cls,
        table: Table,
        weight: np.ndarray,
        categories: Mapping[str, list[str]],
        pools: Mapping[str, str],
    ) -> Background | None:
        """Of rows before imputation. `pools` names the category of each column's rare values."""
        if is_too_wide(table.columns, table.is_sparse):
            return None
        weight = weight / weight.sum()
        category_shares = {
            name: _category_shares(table._categoricals[name], weight, known, pools.get(name))
            for name, known in categories.items()
        }
        rows = np.flatnonzero(weight)
        max_rows = max(_MAX_BINNED_CELLS // len(table.columns), _MIN_BINNED_ROWS)
        if len(rows) > max_rows:
            rows, draws = np.unique(systematic_sample(weight, max_rows), return_counts=True)
            weight = draws / max_rows
        else:
            weight = weight[rows]
        return _LazyBackground(dense(take_rows(table._numbers, rows)), weight, category_shares)


class _LazyBackground(Background):
    """Bins its rows on first use, since sorting them is a good part of a small fit's time."""

    def __init__(
        self, numbers: np.ndarray, weight: np.ndarray, category_shares: dict[str, np.ndarray]
    ) -> None:
        self._rows: tuple[np.ndarray, np.ndarray] | None = (numbers, weight)
        self.category_shares = category_shares

    def __getattr__(self, name: str) -> np.ndarray:
        if name not in ("values", "shares"):
            raise AttributeError(name)
        self.discard_rows()
        return vars(self)[name]

    def discard_rows(self) -> None:
        if rows := self._rows:  # read once, since another thread may discard them
            numbers, weight = rows
            self.values, self.shares = _binned(np.ascontiguousarray(numbers.T), weight)
            self._rows = None


def is_too_wide(columns: Collection[str], is_sparse: bool) -> bool:
    return is_sparse and len(columns) > MAX_SPARSE_COLUMNS


def _category_shares(
    values: pd.Categorical, weight: np.ndarray, known: list[str], pool: str | None
) -> np.ndarray:
    weights = _weights_of(values, weight)
    shares: dict[str | None, float] = {category: weights.pop(category, 0) for category in known}
    shares[None] = weight[values.codes < 0].sum()
    shares[pool] += weights.total()  # which is 0 if there is no pool
    return np.array([*shares.values()], float)


def _binned(columns: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each bin's mean and share.

    Bins are weighted quantiles that never split equal values. Those with few rows are merged.
    """
    count, rows = columns.shape
    shape = (count, _BINS + 1)
    if not count:
        return np.empty(shape), np.empty(shape)
    order = np.argsort(columns, axis=1)
    values = np.take_along_axis(columns, order, axis=1).ravel()

    # The columns now lie end to end, and are cut into runs of equal values.
    is_first = np.append(True, values[1:] != values[:-1])
    is_first[::rows] = True
    starts = np.flatnonzero(is_first)
    values = values[starts]
    column = starts // rows
    mass = np.add.reduceat(weight[order].ravel(), starts)
    rank = np.cumsum(mass) - mass / 2 - column

    bins = np.minimum((rank + _ROUNDING_OF_RANK) * _BINS, _BINS - 1).astype(np.intp)
    bins[np.isnan(values)] = _BINS
    bins += column * (_BINS + 1)
    sizes = np.bincount(bins, np.diff(starts, append=count * rows), count * (_BINS + 1))
    bins = _merged(sizes.reshape(shape))[bins]
    shares = np.bincount(bins, mass, count * (_BINS + 1)).reshape(shape)
    sums = np.bincount(bins, mass * values, shares.size).reshape(shape)
    means = sums / np.where(shares > 0, shares, 1)
    means[:, _BINS] = np.nan

    # A bin of one value keeps it exactly, since a rule may test for equality.
    alone = np.bincount(bins)[bins] == 1
    means.ravel()[bins[alone]] = values[alone]
    return means, shares


def _merged(sizes: np.ndarray) -> np.ndarray:
    """For each bin, the flat position of the one that it joins, given their numbers of rows.

    From the lowest bin up, a group ends as soon as it has enough rows, if enough are left above.
    Missing values stay in their own bin.
    """
    joined: list[int] = []
    for own in sizes[:, :_BINS].tolist():
        first, in_group, above = len(joined), 0, sum(own)
        for size in own:
            if in_group >= _MIN_ROWS_IN_BIN and above >= _MIN_ROWS_IN_BIN:
                first, in_group = len(joined), 0
            joined.append(first)
            in_group += size
            above -= size
        joined.append(len(joined))
    return np.array(joined)
