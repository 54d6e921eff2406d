"""Folds of the distinct rows. A row that stands for several may be shared out among the folds."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from priorsvm._data.checks import is_count
from priorsvm._model.training import Training
from priorsvm._tuning.splits import caller_splits, make_splits, read_groups


@dataclass(frozen=True, eq=False)
class Fold:
    """For each row of the sample, how much of its weight is learned from, and how much held out."""

    train: np.ndarray
    test: np.ndarray


def make_folds(cv: Any, X: Any, groups: ArrayLike | None, training: Training) -> list[Fold]:
    """The folds that `cv` describes: a count, a scikit-learn splitter or a list of splits."""
    sample = training.sample
    group_numbers = read_groups(groups, len(training.given))
    if is_count(cv) and group_numbers is None:
        home = np.arange(len(sample.y))
        weight = sample.weight
        splits = make_splits(cv, sample.y > 0, None)
    else:
        home = training.distinct.home
        weight = training.given.weight
        splits = caller_splits(cv, X, training.distinct.spread(sample.y) > 0, group_numbers)

    def gathered(rows: np.ndarray) -> np.ndarray:
        rows = rows[weight[rows] > 0]
        return np.bincount(home[rows], weight[rows], len(sample.y))

    return [Fold(gathered(train), gathered(test)) for train, test in splits]
