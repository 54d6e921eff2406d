"""The training rows as evidence: how much their weights entitle them to say."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from priorsvm._data.table import Table
from priorsvm._expressions.region import Region
from priorsvm._model.training import Training


@dataclass(frozen=True, eq=False)
class Witnesses:
    """Distinct rows in a shuffled order, with nothing missing."""

    table: Table
    positive: np.ndarray
    weight: np.ndarray
    inflation: float  # the weight that counts as one independent observation

    @classmethod
    def of(cls, training: Training, positive: np.ndarray) -> Witnesses:
        """`positive` marks rows of the sample. The class with the heavier units sets the scale."""
        sample, units = training.sample, training.units
        is_positive = training.distinct.spread(positive) > 0
        by_class = [units.total_weight * (is_positive == side) for side in (False, True)]
        inflation = max(each.sum() / units.effective_size(each) for each in by_class if each.any())
        return cls(sample.X, positive, sample.weight * sample.confidence, inflation)

    def __len__(self) -> int:
        return len(self.weight)

    def __getitem__(self, rows: np.ndarray | slice) -> Witnesses:
        return Witnesses(self.table[rows], self.positive[rows], self.weight[rows], self.inflation)

    def within(self, region: Region | None) -> Witnesses:
        return self if region is None else self[region.contains(self.table)]

    @property
    def as_learned(self) -> Witnesses:
        """The rows without their ignored columns."""
        return replace(self, table=self.table._features)

    @property
    def counts(self) -> np.ndarray:
        """How many independent observations each row is worth."""
        return self.weight / self.inflation
