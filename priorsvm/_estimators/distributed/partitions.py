"""What a Dask worker does with one partition of the rows. Its answers are small, and they add."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from priorsvm._data.checks import check_sample_weight
from priorsvm._data.columns import as_pandas
from priorsvm._data.conversion import conform
from priorsvm._data.diagnostics import refuse_stray_text
from priorsvm._data.labels import Labels, as_column, distinct_labels
from priorsvm._data.matrices import Extremes
from priorsvm._data.outliers import Histogram, OutlierThreshold
from priorsvm._data.summary import TableSummary
from priorsvm._data.table import Table, extremes_of, require_complete
from priorsvm._model.assembly import Assembly, Part, with_C
from priorsvm._model.fit_input import FitInput
from priorsvm._model.landmarks import rank_within
from priorsvm._model.training import read_confidence
from priorsvm._parallel import single_threaded_blas
from priorsvm._problem.losses import Loss
from priorsvm._solvers.row_blocks import RowBlock, StreamedFeatures
from priorsvm.exceptions import InputError
from priorsvm.kernels._expansion import NystromBasis
from priorsvm.schemes._compiled import CompiledScheme

Piece: TypeAlias = np.ndarray | pd.DataFrame | pd.Series  # one partition of a collection

_LABELS_REPORTED = 10  # enough to show that there are more than two
_FLOAT_BYTES = 8
_FLOATS_BESIDE_A_ROW = 8  # its label, cost and margin, and remembered values of f


@dataclass(frozen=True, eq=False)
class Reading:
    """How every partition is to be read."""

    layout: Table
    labels: Labels
    scheme: CompiledScheme
    impute: bool
    extremes: Extremes | None = None  # of all rows, by which their hashes agree between partitions

    def __call__(
        self, number: int, X: Piece, y: Piece, weight: Piece | None, confidence: Piece | None
    ) -> tuple[FitInput, np.ndarray]:
        """The partition's distinct rows in hash order, and their hashes."""
        try:
            batch = self._checked(X, y, weight, confidence)
        except InputError as error:
            raise InputError(f"In partition {number}: {error}") from None
        merged, distinct = batch.unique(self.extremes)
        return merged, distinct.keys

    def _checked(
        self, X: Piece, y: Piece, weight: Piece | None, confidence: Piece | None
    ) -> FitInput:
        layout, schema = self.layout, self.layout.schema
        categories = dict.fromkeys(layout.categories, ())  # none is known before the survey
        table = conform(as_pandas(X), layout.columns, categories, schema.time_types, schema.named)
        refuse_stray_text(X, table)
        if not self.impute:
            require_complete(table)
        rows = len(table)
        signs = self.labels.signs(as_column(y, rows))
        certainty = np.ones(rows)
        if confidence is not None:
            certainty = read_confidence(self.scheme, confidence, rows)
        return FitInput(table, signs, check_sample_weight(weight, rows), certainty)


def extremes_in(reading: Reading, *partition: Any) -> Extremes:
    batch, _ = reading(*partition)
    return extremes_of(batch.table, batch.weight)


def labels_in(y: Piece, weight: Piece | None) -> np.ndarray | None:
    """The partition's distinct labels, or None if it has nothing to learn from."""
    if len(y) == 0 or (weight is not None and not np.any(weight)):
        return None
    return distinct_labels(as_column(y, len(y)))[:_LABELS_REPORTED]


def histograms_in(reading: Reading, names: list[str], *partition: Any) -> np.ndarray:
    """A thinned histogram of each of these columns, in an array so that they add."""
    batch, _ = reading(*partition)
    return np.array([Histogram.of(batch.table[name], batch.weight).thinned() for name in names])


def _leading(keys: np.ndarray, strata: np.ndarray, count: int) -> np.ndarray:
    """The first `count` distinct rows of each stratum, in hash order."""
    _, order = np.unique(keys, return_index=True)
    return order[rank_within(strata[order]) < count]


def _by_class(y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The total weight of the negatives, and of the positives."""
    return np.bincount(y > 0, weight, minlength=2)


@dataclass(frozen=True, eq=False)
class Survey:
    """What is needed of the raw rows before any can be encoded."""

    summary: TableSummary
    by_class: np.ndarray
    pool: FitInput  # the rows that come first in hash order, from which meshes start
    keys: np.ndarray
    pool_size: int

    @classmethod
    def of(
        cls, reading: Reading, pool_size: int, wild: tuple[OutlierThreshold, ...], *partition: Any
    ) -> Survey:
        batch, keys = reading(*partition)
        first = np.arange(min(pool_size, len(batch)))
        summary = TableSummary.of(batch.table, batch.weight, wild)
        return cls(summary, _by_class(batch.y, batch.weight), batch[first], keys[first], pool_size)

    def __add__(self, other: Survey) -> Survey:
        keys = np.append(self.keys, other.keys)
        first = _leading(keys, np.zeros(len(keys), int), self.pool_size)
        return Survey(
            self.summary + other.summary,
            self.by_class + other.by_class,
            (self.pool + other.pool)[first],
            keys[first],
            self.pool_size,
        )


@dataclass(frozen=True, eq=False)
class Share:
    """A partition's rows of the canonical problem, at C = 1. It stays on its worker."""

    part: Part
    keys: np.ndarray
    matches: np.ndarray  # rows in each of the statement's regions
    largest_kernel_value: float

    @classmethod
    def of(
        cls, reading: Reading, assembly: Assembly, positive_share: float, *partition: Any
    ) -> Share:
        batch, keys = reading(*partition)
        sample = batch.as_sample(assembly.encoder.filled(batch.table), positive_share)
        part, kept = assembly.rows(sample).costly()
        matches = [region.contains(sample.X).sum() for region in reading.scheme.regions()]
        largest = assembly.kernel._diagonal(part.rows.X).max() if len(kept) else 0.0
        return cls(part, keys[kept], np.array(matches), float(largest))

    def __sizeof__(self) -> int:
        rows = self.part.rows
        return rows.X.nbytes + len(rows) * _FLOATS_BESIDE_A_ROW * _FLOAT_BYTES

    def census(self, landmarks: int) -> Census:
        """The rows that could be among this many landmarks, and totals over all rows."""
        rows = self.part.rows
        first = np.flatnonzero(rank_within(self.part.strata) < landmarks)
        return Census(
            X=rows.X[first],
            strata=self.part.strata[first],
            keys=self.keys[first],
            landmarks=landmarks,
            mass=Counter(self.part.mass),
            by_class=_by_class(rows.y, rows.cost),
            matches=self.matches,
            rows=len(rows),
            largest_kernel_value=self.largest_kernel_value,
        )

    def block(self, basis: NystromBasis, loss: Loss, C: float, slopes: int) -> RowBlock:
        """The rows as Newton's method needs them. The features keep the only copy of X."""
        rows = self.part.rows
        bare = replace(with_C(rows, C), X=np.empty((len(rows), 0)), G=np.zeros((len(rows), slopes)))
        return _WeighedBlock(StreamedFeatures(basis, rows.X), bare, loss)


class _WeighedBlock(RowBlock):
    """Dask moves small objects between workers freely, so it must know that this one is large."""

    features: StreamedFeatures

    def __sizeof__(self) -> int:
        columns = self.features.basis.centres.shape[1]
        # The kernel loop holds each row twice: as it is, and packed for the registers.
        return len(self.rows) * (2 * columns + _FLOATS_BESIDE_A_ROW) * _FLOAT_BYTES


@dataclass(frozen=True, eq=False)
class Census:
    """The rows that could become landmarks, and totals over all rows."""

    X: np.ndarray
    strata: np.ndarray
    keys: np.ndarray
    landmarks: int
    mass: Counter[int]
    by_class: np.ndarray
    matches: np.ndarray
    rows: int
    largest_kernel_value: float

    def __add__(self, other: Census) -> Census:
        strata = np.append(self.strata, other.strata)
        keys = np.append(self.keys, other.keys)
        first = _leading(keys, strata, self.landmarks)
        return Census(
            X=np.vstack([self.X, other.X])[first],
            strata=strata[first],
            keys=keys[first],
            landmarks=self.landmarks,
            mass=self.mass + other.mass,
            by_class=self.by_class + other.by_class,
            matches=self.matches + other.matches,
            rows=self.rows + other.rows,
            largest_kernel_value=max(self.largest_kernel_value, other.largest_kernel_value),
        )


def ask(question: Callable[..., Any], arguments: tuple[Any, ...], block: RowBlock) -> Any:
    """One block's answer to a method of `RowBlock`."""
    with single_threaded_blas():
        return question(block, *arguments)
