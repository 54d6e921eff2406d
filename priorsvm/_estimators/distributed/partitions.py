"""What a Dask worker does with one partition of the rows. Its summaries are small, and they add."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from priorsvm._data.categories import as_categorical
from priorsvm._data.columns import as_pandas
from priorsvm._data.conversion import as_table_like
from priorsvm._data.diagnostics import refuse_stray_text
from priorsvm._data.encoder import Encoder
from priorsvm._data.labels import Labels, as_column, distinct_labels
from priorsvm._data.matrices import Extremes
from priorsvm._data.outliers import Histogram, Thresholds
from priorsvm._data.summary import TableSummary
from priorsvm._data.table import Table, extremes_of, require_complete
from priorsvm._model.fit_input import FitInput, read_fit_input
from priorsvm._model.rows import (
    drop_zero_costs,
    rank_within,
    resolve_kernel,
    stratum_costs,
    training_rows,
    with_C,
)
from priorsvm._model.settings import Settings
from priorsvm._problem.definition import ProblemRows
from priorsvm._solvers.row_blocks import RowBlock, StreamedFeatures
from priorsvm.exceptions import InputError
from priorsvm.kernels._expansion import NystromBasis

Partition: TypeAlias = np.ndarray | pd.DataFrame | pd.Series  # of one collection

_LABELS_REPORTED = 10  # enough to show that there are more than two
_FLOAT_BYTES = 8
_FLOATS_BESIDE_A_ROW = 8  # its label, cost and margin, and cached values of f


@dataclass(frozen=True, eq=False)
class PartitionReader:
    """Reads every partition alike. Its tasks take what `read` does as their last arguments."""

    settings: Settings
    template: Table  # has the columns and their types
    labels: Labels
    extremes: Extremes | None = None  # of all rows, by which their hashes agree between partitions

    def read(
        self, number: int, X: Partition, y: Partition, weight: Any, confidence: Any
    ) -> tuple[FitInput, np.ndarray]:
        """The partition's distinct rows in hash order, and their hashes."""
        columns, schema = self.template.columns, self.template.schema
        converters = dict.fromkeys(self.template.categories, as_categorical)
        try:
            table = as_table_like(
                as_pandas(X), columns, converters, schema.time_types, schema.named
            )
            refuse_stray_text(X, table)
            if not self.settings.impute:
                require_complete(table)
            data = read_fit_input(table, y, weight, confidence=confidence, target=self.labels)
        except InputError as error:
            raise InputError(f"In partition {number}: {error}") from None
        rows, unique_rows = data.unique(self.extremes)
        return rows, unique_rows.keys

    def find_extremes(self, *partition: Any) -> Extremes:
        rows, _ = self.read(*partition)
        return extremes_of(rows.table, rows.weight)

    def histograms(self, names: list[str], *partition: Any) -> np.ndarray:
        """A thinned histogram of each of these columns, in an array so that they add."""
        rows, _ = self.read(*partition)
        return np.array([Histogram.of(rows.table[name], rows.weight).thinned() for name in names])

    def summarise(self, pool_size: int, outliers: Thresholds, *partition: Any) -> RawSummary:
        rows, keys = self.read(*partition)
        first = np.arange(min(pool_size, len(rows)))
        table = TableSummary.of(rows.table, rows.weight, outliers)
        class_weights = np.bincount(rows.y > 0, rows.weight, 2)
        return RawSummary(table, class_weights, rows[first], keys[first], pool_size)

    def encode(self, encoder: Encoder, positive_share: float, *partition: Any) -> EncodedPartition:
        data, keys = self.read(*partition)
        sample = data.as_sample(encoder.imputed(data.table), positive_share)
        rows, kept = drop_zero_costs(training_rows(self.settings, encoder, sample))
        matches = [region.contains(sample.X).sum() for region in self.settings.scheme.regions()]
        kernel = resolve_kernel(self.settings.kernel, encoder)
        largest = kernel._diagonal(rows.X).max() if len(kept) else 0.0
        return EncodedPartition(rows, keys[kept], np.array(matches), float(largest))


def labels_in(y: Partition, weight: Partition | None) -> np.ndarray | None:
    """The partition's distinct labels, or None if it has nothing to learn from."""
    if len(y) == 0 or (weight is not None and not np.any(weight)):
        return None
    return distinct_labels(as_column(y, len(y)))[:_LABELS_REPORTED]


@dataclass(frozen=True, eq=False)
class RawSummary:
    """What is needed of the raw rows before any can be encoded."""

    table: TableSummary
    class_weights: np.ndarray  # of the negatives, and of the positives
    pool: FitInput  # the rows that come first in hash order, from which meshes start
    keys: np.ndarray
    pool_size: int

    def __add__(self, other: RawSummary) -> RawSummary:
        keys, first = np.unique(np.append(self.keys, other.keys), return_index=True)
        size = self.pool_size
        pool = (self.pool + other.pool)[first[:size]]
        class_weights = self.class_weights + other.class_weights
        return RawSummary(self.table + other.table, class_weights, pool, keys[:size], size)


@dataclass(frozen=True, eq=False)
class EncodedPartition:
    """A partition's rows of the canonical problem, at C = 1. It stays on its worker."""

    rows: ProblemRows
    keys: np.ndarray
    matches: np.ndarray  # the number of rows in each of the scheme's regions
    largest_kernel_value: float

    def __sizeof__(self) -> int:
        return self.rows.X.nbytes + len(self.rows) * _FLOATS_BESIDE_A_ROW * _FLOAT_BYTES

    def summarise(self, n_landmarks: int) -> EncodedSummary:
        rows = self.rows
        first = np.flatnonzero(rank_within(np.asarray(rows.strata)) < n_landmarks)
        return EncodedSummary(
            replace(self, rows=rows.take(first), keys=self.keys[first]),
            n_landmarks,
            stratum_costs(rows),
            np.bincount(rows.y > 0, rows.cost, 2),
            len(rows),
        )

    def block(self, settings: Settings, basis: NystromBasis, n_slopes: int) -> RowBlock:
        """The rows as Newton's method needs them. The features keep the only copy of X."""
        rows, n = with_C(self.rows, settings.C), len(self.rows)
        rows = replace(rows, X=np.empty((n, 0)), G=np.zeros((n, n_slopes)), strata=None)
        return _SizedRowBlock(StreamedFeatures(basis, self.rows.X), rows, settings.loss)


@dataclass(frozen=True, eq=False)
class EncodedSummary:
    """The rows that could become landmarks, and totals over all rows."""

    head: EncodedPartition  # the first distinct rows of each stratum, in hash order
    n_landmarks: int
    stratum_costs: Counter[int]
    class_costs: np.ndarray
    n_samples: int

    def __add__(self, other: EncodedSummary) -> EncodedSummary:
        a, b = self.head, other.head
        keys, order = np.unique(np.append(a.keys, b.keys), return_index=True)
        rows = ProblemRows.stacked([a.rows, b.rows]).take(order)
        first = np.flatnonzero(rank_within(np.asarray(rows.strata)) < self.n_landmarks)
        largest = max(a.largest_kernel_value, b.largest_kernel_value)
        return EncodedSummary(
            EncodedPartition(rows.take(first), keys[first], a.matches + b.matches, largest),
            self.n_landmarks,
            self.stratum_costs + other.stratum_costs,
            self.class_costs + other.class_costs,
            self.n_samples + other.n_samples,
        )


class _SizedRowBlock(RowBlock):
    """Dask moves small objects between workers freely, so it must know that this one is large."""

    features: StreamedFeatures

    def __sizeof__(self) -> int:
        n_features = self.features.basis.centres.shape[1]
        # The kernel loop holds each row twice: as it is, and packed for the registers.
        return len(self.rows) * (2 * n_features + _FLOATS_BESIDE_A_ROW) * _FLOAT_BYTES
