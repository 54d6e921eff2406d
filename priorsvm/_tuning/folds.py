"""Splits of the caller's rows, as weights on the distinct rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from priorsvm._data.splits import CV, Splitter, Subset
from priorsvm._data.table import TableLike
from priorsvm._model.training import Training


@dataclass(frozen=True, eq=False)
class Fold:
    """For each row of the sample, how much of its weight is learned from, and how much held out."""

    train: np.ndarray
    test: np.ndarray


def make_folds(cv: CV, X: TableLike, training: Training) -> list[Fold]:
    """The folds that `cv` describes."""
    units = training.units

    def on_the_sample(part: Subset) -> np.ndarray:
        weight = units.weight[part.rows] * part.counts
        return np.bincount(training.distinct.inverse[part.rows], weight, len(training.sample.y))

    splits = Splitter(units, training.labels.outcomes).splits(cv, X)
    return [Fold(on_the_sample(train), on_the_sample(test)) for train, test in splits]
