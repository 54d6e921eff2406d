"""The training rows as evidence: how much their weights entitle them to say."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from priorsvm._data.repeats import observations
from priorsvm._data.table import Table
from priorsvm._language.region import Region
from priorsvm._model.training import Training


@dataclass(frozen=True, eq=False)
class Witnesses:
    """Distinct rows in a shuffled order, with nothing missing."""

    table: Table
    positive: np.ndarray
    weight: np.ndarray
    inflation: float  # the weight that counts as one independent observation

    @classmethod
    def of(cls, training: Training, groups: np.ndarray | None) -> Witnesses:
        """A weight counts as repeats where tuning takes it so. A group is one observation."""
        sample = training.sample
        if groups is not None:
            given = training.given
            weight_of_group = np.bincount(groups, given.weight)[groups]
            inflation = _inflation(given.y > 0, given.weight, weight_of_group)
        else:
            weight_of_one = sample.weight
            if (sample.weight == np.rint(sample.weight)).all():
                weight_of_one = sample.weight / observations(sample.X, sample.y, sample.weight)
            inflation = _inflation(sample.y > 0, sample.weight, weight_of_one)
        return cls(sample.X, sample.y > 0, sample.weight * sample.confidence, inflation)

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


def _inflation(positive: np.ndarray, weight: np.ndarray, weight_of_one: np.ndarray) -> float:
    """The mean weight of one observation in the class where that is larger, and at least 1."""
    classes = (positive, ~positive)
    return max(1.0, *(float(np.average(weight_of_one[c], weights=weight[c])) for c in classes))
