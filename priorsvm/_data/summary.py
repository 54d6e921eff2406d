"""Weighted statistics of the training columns, which can be gathered part by part."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from priorsvm._data.ranges import ColumnRanges
from priorsvm._data.table import Matrix, Table, cached_spans
from priorsvm._data.wild import OutlierThreshold, find_outliers, mask_outliers

_ROUNDING_OF_WEIGHT = 1e-12  # a smaller share of the total weight is left over from subtracting


@dataclass(frozen=True, eq=False)
class TableSummary:
    """Weighted statistics of some rows, without missing and wild values. Those of parts add."""

    rows: int
    total: float  # the weight of all rows
    weight: np.ndarray  # for each numeric column, of the rows in which it is present
    mean: np.ndarray
    scatter: np.ndarray  # the weighted sum of squared deviations from the mean
    categories: dict[str, Counter[str]]  # for each text column, the weight of each category
    ranges: ColumnRanges
    wild: tuple[OutlierThreshold, ...]

    @classmethod
    def of(
        cls, table: Table, weight: np.ndarray, wild: tuple[OutlierThreshold, ...] | None = None
    ) -> TableSummary:
        """The wild values are found among these rows, unless they are given."""
        ranges = ColumnRanges.of(table, weight)
        if wild is None:
            wild = find_outliers(table, weight, ranges)
        if wild:
            table = mask_outliers(table, wild)
            ranges = ColumnRanges.of(table, weight)
        moments = _sparse_moments if sparse.issparse(table._numbers) else _dense_moments
        present, mean, scatter = moments(table._numbers, weight)
        categories = {name: _weights_of(values, weight) for name, values in table._texts.items()}
        rows = int(np.count_nonzero(weight))
        return cls(rows, float(weight.sum()), present, mean, scatter, categories, ranges, wild)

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
            self.wild,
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
    has_gaps = np.isnan(sums).any()
    if has_gaps:
        present = weight @ ~np.isnan(X)
        sums = weight @ np.nan_to_num(X)
    mean = _ratio(sums, present)
    scatter = np.zeros(X.shape[1])
    for at in cached_spans(X):
        deviation = X[at] - mean
        if has_gaps:
            deviation = np.nan_to_num(deviation)
        scatter += weight[at] @ np.square(deviation, out=deviation)
    return present, mean, scatter


def _sparse_moments(X: Matrix, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As `_dense_moments`, from the stored entries and the weight of each column's zeros."""
    entry_weight = np.repeat(weight, np.diff(X.indptr))

    def by_column(entries: np.ndarray) -> np.ndarray:
        return np.bincount(X.indices, entry_weight * entries, X.shape[1])

    total = weight.sum()
    present = total - by_column(np.isnan(X.data))
    mean = _ratio(by_column(np.nan_to_num(X.data)), present)
    weight_of_zeros = total - by_column(np.ones(X.nnz))
    weight_of_zeros[weight_of_zeros < _ROUNDING_OF_WEIGHT * total] = 0
    deviation = np.nan_to_num(X.data - mean[X.indices])
    return present, mean, by_column(deviation**2) + weight_of_zeros * mean**2
