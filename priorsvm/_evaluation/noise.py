"""Means of a loss over the held-out rows, and how far luck could have moved them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from priorsvm._evaluation.holding import Rounds, counts_of

_UPPER_TAIL = 0.975  # of a two-sided 95% interval


@dataclass(frozen=True, eq=False)
class Losses:
    """Each frame has a column for each model."""

    folds: pd.DataFrame  # the mean in each round
    deviations: pd.DataFrame  # of independent parts, so that their squares sum to the variance
    of_rows: pd.DataFrame  # the same, with the rows or their groups as the parts

    @classmethod
    def of(cls, by_row: dict[str, np.ndarray], rounds: Rounds) -> Losses:
        """From each model's loss on each of the rounds' rows."""
        losses = pd.DataFrame(by_row)
        share = rounds.entries.share[rounds.rows]
        folds = _means(losses, share, rounds.fold).rename_axis("fold")
        of_rows = _of_rows(losses, share, rounds)
        if len(folds) == 1:
            return cls(folds, of_rows, of_rows)
        # Folds share training rows, for which Nadeau and Bengio add the test rows' ratio to those.
        overlap = np.mean([len(test) / len(train) for train, test in rounds.splits])
        variance_factor = (1 / len(folds) + overlap) / (len(folds) - 1)
        return cls(folds, (folds - folds.mean()) * np.sqrt(variance_factor), of_rows)

    @property
    def mean(self) -> pd.Series:
        return self.folds.mean()

    @property
    def error(self) -> pd.Series:
        """The standard error of the mean. A few folds may agree by chance, so rows set a floor."""
        of_folds, of_rows = (
            (each**2).sum(skipna=False) for each in (self.deviations, self.of_rows)
        )
        return np.sqrt(np.maximum(of_folds, of_rows))

    @property
    def quantile(self) -> float:
        """How many standard errors a 95% interval reaches each way."""
        return float(stats.t.ppf(_UPPER_TAIL, len(self.deviations) - 1))

    def less(self, reference: str) -> Losses:
        """The paired differences from one of the models."""
        frames = self.folds, self.deviations, self.of_rows
        return Losses(*(frame.sub(frame[reference], axis=0) for frame in frames))


def _means(losses: pd.DataFrame, share: np.ndarray, part: np.ndarray) -> pd.DataFrame:
    """The weighted mean in each part. A model without this loss keeps its NaN."""
    sums = losses.mul(share, axis=0).groupby(part).sum(min_count=1)
    return sums.div(pd.Series(share).groupby(part).sum(), axis=0)


def _of_rows(losses: pd.DataFrame, share: np.ndarray, rounds: Rounds) -> pd.DataFrame:
    """The deviations of the rows, or of their groups. A reshuffle is no new evidence."""
    entries = rounds.entries
    rows = rounds.rows
    # A stated prevalence fixes the classes' shares, so only the spread within each counts.
    stratum = entries.outcome[rows] * (entries.costs.prevalence is not None)
    centred = losses - _means(losses, share, stratum).loc[stratum].to_numpy()
    deviations = centred.mul(share / share.sum(), axis=0)
    if entries.groups is not None:
        return deviations.groupby(entries.groups[rows]).sum(min_count=1)
    return deviations.div(np.sqrt(counts_of(entries)[rows]), axis=0).groupby(rows).sum(min_count=1)
