"""What a Dask worker does with one partition of the rows. Its answers are small, and they add."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from priorsvm._data.checks import check_sample_weight
from priorsvm._data.distinct import Distinct
from priorsvm._data.encoder import Encoder, Summary, refuse_stray_words, require_complete
from priorsvm._data.labels import Labels, as_column, distinct_labels
from priorsvm._data.table import Table, conform
from priorsvm._model.assembly import training_rows, with_C
from priorsvm._model.landmarks import mass_by_stratum, rank_within
from priorsvm._model.training import read_confidence
from priorsvm._problem.definition import Rows
from priorsvm._problem.losses import Loss
from priorsvm._runtime.threads import own_threads
from priorsvm._solvers.row_blocks import Block, StreamedFeatures
from priorsvm._streams.state import Batch
from priorsvm.exceptions import InputError
from priorsvm.kernels._algebra import Kernel
from priorsvm.kernels._span import Basis
from priorsvm.schemes._base import Sample, Scheme


@dataclass(frozen=True, eq=False)
class Reading:
    """How every partition is to be read."""

    layout: Table
    labels: Labels
    scheme: Scheme
    impute: bool

    def __call__(
        self, number: int, X: Any, y: Any, weight: Any, confidence: Any
    ) -> tuple[Batch, np.ndarray]:
        """The partition's distinct rows in hash order, and their hashes."""
        try:
            table = conform(X, self.layout.columns, list(self.layout._texts), self.layout._named)
            refuse_stray_words(X, table)
            if not self.impute:
                require_complete(table)
            signs = self.labels.signs(as_column(y, len(table)))
            weight = check_sample_weight(weight, len(table))
            confidence = (
                np.ones(len(table))
                if confidence is None
                else read_confidence(self.scheme, confidence, len(table))
            )
        except InputError as error:
            raise InputError(f"In partition {number}: {error}") from None
        distinct = Distinct.of(table, weight, signs, confidence)
        return replace(
            Batch(table, signs, weight, confidence)[distinct.first], weight=distinct.weight
        ), distinct.keys


def labels_in(y: Any, weight: Any) -> np.ndarray | None:
    """None for a partition with nothing to learn from."""
    if len(y) == 0 or (weight is not None and not np.any(weight)):
        return None
    return distinct_labels(as_column(y, len(y)))[:10]


def _leading(keys: np.ndarray, strata: np.ndarray, count: int) -> np.ndarray:
    """The first `count` distinct rows of each stratum, in hash order."""
    order = np.unique(keys, return_index=True)[1]
    return order[rank_within(strata[order]) < count]


@dataclass(frozen=True, eq=False)
class Survey:
    summary: Summary
    positive_weight: float
    pool: Batch  # the rows that come first in hash order, from which meshes start
    keys: np.ndarray
    pool_size: int

    @classmethod
    def of(cls, reading: Reading, pool_size: int, *partition: Any) -> Survey:
        batch, keys = reading(*partition)
        first = np.arange(min(pool_size, len(batch)))
        return cls(
            Summary.of(batch.table, batch.weight),
            batch.weight @ (batch.y > 0),
            batch[first],
            keys[first],
            pool_size,
        )

    def __add__(self, other: Survey) -> Survey:
        keys = np.append(self.keys, other.keys)
        first = _leading(keys, np.zeros(len(keys), int), self.pool_size)
        positives = self.positive_weight + other.positive_weight
        return Survey(
            self.summary + other.summary,
            positives,
            (self.pool + other.pool)[first],
            keys[first],
            self.pool_size,
        )


@dataclass(frozen=True, eq=False)
class Part:
    """A partition's rows of the canonical problem, at C = 1. It stays on its worker."""

    rows: Rows
    strata: np.ndarray
    keys: np.ndarray
    matches: np.ndarray  # rows in each of the scheme's regions

    @classmethod
    def of(
        cls, reading: Reading, encoder: Encoder, loss: Loss, share: float, *partition: Any
    ) -> Part:
        batch, keys = reading(*partition)
        sample = Sample(encoder.filled(batch.table), batch.y, batch.weight, batch.confidence, share)
        rows, strata = training_rows(reading.scheme, sample, encoder, loss)
        kept = np.flatnonzero(rows.cost)
        matches = np.array([region.contains(sample.X).sum() for region in reading.scheme.regions()])
        return cls(rows.take(kept), strata[kept], keys[kept], matches)

    def __sizeof__(self) -> int:
        return self.rows.X.nbytes + 40 * len(self.rows)

    def candidates(self, count: int) -> Candidates:
        first = np.flatnonzero(rank_within(self.strata) < count)
        mass = Counter(mass_by_stratum(self.strata, self.rows.cost))
        by_class = np.bincount(self.rows.y > 0, self.rows.cost, 2)
        return Candidates(
            self.rows.X[first],
            self.strata[first],
            self.keys[first],
            mass,
            by_class,
            self.matches,
            len(self.rows),
            count,
        )

    def largest_kernel_value(self, kernel: Kernel) -> float:
        return float(kernel._diagonal(self.rows.X).max()) if len(self.rows) else 0.0

    def block(self, basis: Basis, loss: Loss, C: float, slopes: int) -> Block:
        rows = replace(
            with_C(self.rows, C),
            X=np.empty((len(self.rows), 0)),
            G=np.zeros((len(self.rows), slopes)),
        )
        return _WeighedBlock(StreamedFeatures(basis, self.rows.X), rows, loss)


class _WeighedBlock(Block):
    def __sizeof__(self) -> int:
        # Dask moves small objects between workers freely, so it must know that this one is large.
        assert isinstance(self.features, StreamedFeatures)
        return len(self.rows) * 8 * (2 * self.features.basis.centres.shape[1] + 8)


@dataclass(frozen=True, eq=False)
class Candidates:
    """The rows that could become landmarks, and totals over all rows."""

    X: np.ndarray
    strata: np.ndarray
    keys: np.ndarray
    mass: Counter[int]
    by_class: np.ndarray
    matches: np.ndarray
    rows: int
    count: int

    def __add__(self, other: Candidates) -> Candidates:
        strata, keys = np.append(self.strata, other.strata), np.append(self.keys, other.keys)
        first = _leading(keys, strata, self.count)
        return Candidates(
            np.vstack([self.X, other.X])[first],
            strata[first],
            keys[first],
            self.mass + other.mass,
            self.by_class + other.by_class,
            self.matches + other.matches,
            self.rows + other.rows,
            self.count,
        )


def ask(question: Any, arguments: tuple[Any, ...], block: Block) -> Any:
    with own_threads():
        return question(block, *arguments)
