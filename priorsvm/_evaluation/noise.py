"""Means of a loss over the held-out rows, and how far luck could have moved them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from priorsvm._data.sampling import t_quantile
from priorsvm._evaluation.holding import Rounds


@dataclass(frozen=True, eq=False)
class Losses:
    """Each model's loss on each held-out row. Every interval of a mean comes from here."""

    values: pd.DataFrame  # a column for each model, and a row for each of the rounds' `rows`
    rounds: Rounds

    @classmethod
    def of(cls, by_model: dict[str, np.ndarray], rounds: Rounds) -> Losses:
        return cls(pd.DataFrame(by_model), rounds)

    @property
    def folds(self) -> pd.DataFrame:
        """The mean in each round."""
        return self._means(self.rounds.fold).rename_axis("fold")

    @property
    def mean(self) -> pd.Series:
        return self.rounds.share @ self.values

    @property
    def error(self) -> pd.Series:
        """The standard error of the mean. A few folds may agree by chance, so rows set a floor."""
        return np.sqrt(np.maximum(self._variance_among_units, self._variance_among_folds))

    @property
    def quantile(self) -> float:
        """How many standard errors a 95% interval reaches each way."""
        folds = len(self.rounds.splits)
        return t_quantile(min(self._units, folds if folds > 1 else np.inf) - 1)

    def less(self, reference: str) -> Losses:
        """The paired differences from one of the models."""
        return Losses(self.values.sub(self.values[reference], axis=0), self.rounds)

    @property
    def _units(self) -> float:
        return self.rounds.units.effective_size(self.rounds.by_row(self.rounds.share))

    @property
    def _variance_among_units(self) -> pd.Series:
        rounds = self.rounds
        # A stated prevalence fixes the classes' shares, so only the spread within each counts.
        stratum = rounds.entries.outcome[rounds.rows] * (
            rounds.entries.costs.prevalence is not None
        )
        centred = self.values - self._means(stratum).loc[stratum].to_numpy()
        deviations = centred.mul(rounds.share, axis=0)
        squares = deviations.apply(lambda own: rounds.units.sum_of_squares(rounds.by_row(own)))
        return squares * self._units / (self._units - 1)

    @property
    def _variance_among_folds(self) -> pd.Series | float:
        """With Nadeau and Bengio's correction for the rows that the splits share.

        They add the ratio of test rows to training rows, which presumes that the test rows are
        the fewer. Training sets that are smaller still overlap little, and the ratio is inverted.
        """
        splits = self.rounds.splits
        if len(splits) == 1:
            return 0.0
        ratios = np.array([test.counts.sum() / train.counts.sum() for train, test in splits])
        return self.folds.var() * (1 / len(splits) + np.minimum(ratios, 1 / ratios).mean())

    def _means(self, part: np.ndarray) -> pd.DataFrame:
        """The weighted mean in each part. A model without this loss keeps its NaN."""
        share = self.rounds.share
        sums = self.values.mul(share, axis=0).groupby(part).sum(min_count=1)
        return sums.div(pd.Series(share).groupby(part).sum(), axis=0)
