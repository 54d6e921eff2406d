"""Labelled rows that have been checked, but not yet merged, filled in or encoded."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from priorsvm._data.encoder import Encoder
from priorsvm._data.matrices import Extremes
from priorsvm._data.table import Table, concat_tables, select_columns
from priorsvm._data.unique_rows import UniqueRows, row_keys
from priorsvm.schemes._knowledge import Sample


@dataclass(frozen=True, eq=False)
class Batch:
    """All of a table, one partition of it, or one part of a stream. `y` is +1 or −1."""

    table: Table
    y: np.ndarray
    weight: np.ndarray
    confidence: np.ndarray

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: np.ndarray | slice) -> Batch:
        return Batch(self.table[rows], self.y[rows], self.weight[rows], self.confidence[rows])

    def __add__(self, other: Batch) -> Batch:
        return Batch(
            concat_tables([self.table, other.table]),
            np.append(self.y, other.y),
            np.append(self.weight, other.weight),
            np.append(self.confidence, other.confidence),
        )

    @property
    def positive_weight(self) -> float:
        """The total weight of the positive rows."""
        return float(self.weight[self.y > 0].sum())

    def merged(self, extremes: Extremes | None = None) -> tuple[Batch, UniqueRows]:
        """The distinct rows in hash order with their summed weights, and the way back."""
        table = self.table
        per_row = [self.y, self.confidence]
        if table.schema.ignored:  # they tell rows apart, but must have no say in the order
            per_row.append(row_keys(select_columns(table, table.schema.ignored)).astype(float))
        distinct = UniqueRows.of(table.features, self.weight, *per_row, extremes=extremes)
        return replace(self[distinct.first], weight=distinct.weight), distinct

    def as_sample(self, encoder: Encoder, positive_share: float) -> Sample:
        """The rows as a statement sees them, with nothing missing."""
        filled = encoder.filled(self.table)
        return Sample(filled, self.y, self.weight, self.confidence, positive_share)
