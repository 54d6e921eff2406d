"""The outer cross-validation: its splits, its out-of-fold predictions and its standard errors."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd
from joblib import delayed
from numpy.typing import ArrayLike
from scipy.special import stdtr
from sklearn.base import BaseEstimator

from priorsvm._data.checks import check_count, check_number, is_count, require_column
from priorsvm._data.columns import NAIVE_DATETIME, as_days, holds_iso_dates, time_type_of
from priorsvm._data.conversion import as_frame
from priorsvm._data.ignored import column_names_of
from priorsvm._data.labels import as_column
from priorsvm._data.sampling import t_quantile
from priorsvm._data.splits import CV, Split, Subset
from priorsvm._data.table import TableLike
from priorsvm._decision.policy import capacity_in_rows
from priorsvm._evaluation.inputs import ComparisonData
from priorsvm._evaluation.out_of_fold import OuterFold, Predictions
from priorsvm._parallel import run_jobs
from priorsvm._progress import progress
from priorsvm.exceptions import InputError
from priorsvm.schemes._cost_matrix import POSITIVE
from priorsvm.schemes._rate_constraints import RateConstraint

_ROUNDING = 1e-12  # relative to the losses, so that differences which cancel show as 0


def make_splits(
    dataset: ComparisonData,
    X: TableLike,
    cv: CV,
    repeats: int,
    random_state: int,
    holdout: float | None,
    time: str | ArrayLike | None,
) -> tuple[list[Split], list[str]]:
    """The splits that these arguments of `compare` describe, and any notes on them."""
    if holdout is not None:
        holdout = check_number("holdout", holdout, above=0, below=1)
    if not is_count(cv) and (holdout is not None or time is not None):
        raise InputError("cv gives its own splits, so leave out holdout and time, or cv.")
    seed = check_count("random_state", random_state, at_least=0)
    splitter = dataset.splitter
    if time is None:
        if holdout is not None:
            return splitter.holdout(holdout, seed), []
        seeds = range(seed, seed + (check_count("repeats", repeats) if is_count(cv) else 1))
        return [split for each in seeds for split in splitter.splits(cv, X, each)], []

    times = _read_times(time, X, len(dataset.table))
    if holdout is None:
        n_periods = check_count("cv", cv) + 1
        shares = np.arange(1, n_periods) / n_periods
    else:
        shares = np.array([1 - holdout])
    splits = splitter.by_time(times, shares, seed)
    n_untested = np.sum(times < times[splits[0].test.rows].min())
    note = (
        "Each model was tested only on rows that come after all those it learned from. "
        f"The earliest {n_untested:,} rows were never tested."
    )
    if dataset.units.groups is not None:
        note += " A group with both earlier and later rows was either learned from or tested on."
    return splits, [note]


def _read_times(time: str | ArrayLike, X: TableLike, n_samples: int) -> np.ndarray:
    """A number for each row, which increases with time."""
    name = "time"
    if isinstance(time, str):
        name = time
        columns, _ = column_names_of(X)
        require_column("time", name, columns)
        time = as_frame(X).iloc[:, columns.index(name)]
    values = pd.Series(as_column(time, n_samples, name)).infer_objects()
    if values.dtype.kind in "iuf":
        return values.to_numpy()
    time_type = time_type_of(values)
    if time_type is None and not holds_iso_dates(values.astype("category")):
        raise InputError(
            f"{name!r} must hold numbers or dates to order the rows, but it has "
            f"{str(values.iloc[0])!r}. Write dates as '2020-01-31'."
        )
    return as_days(values, time_type or NAIVE_DATETIME, name, "X")


class CrossValidation:
    """Splits of a data set, and statistics over their test rows.

    `rows` lists the test rows of all splits, one split after another. Out-of-fold predictions,
    losses and the attributes `fold`, `outcome`, `weight` and `share` have an entry for each.
    """

    def __init__(
        self,
        dataset: ComparisonData,
        splits: list[Split],
        capacity: float | None,
        n_jobs: int | None,
        verbose: bool | None,
    ) -> None:
        self.dataset = dataset
        self.splits = splits
        self.n_jobs = n_jobs
        self.verbose = verbose

        units = dataset.units
        tested = Subset(*map(np.concatenate, zip(*(test for _, test in splits), strict=True)))
        self.rows = tested.rows
        self.fold = np.repeat(np.arange(len(splits)), [len(test.rows) for _, test in splits])
        self.outcome = dataset.target[self.rows]

        # Only the cases that were held out, and each once, since a repetition adds no evidence.
        counts = np.minimum(self.sum_by_row(tested.counts), units.counts)
        self.units = replace(units, counts=counts.astype(np.int64))
        if len(np.unique(units.unit[self.rows])) < 2 and not self.units.has_frequency_weight.any():
            raise InputError(
                "Only one row or group is held out, which gives no standard error. Use folds, or a "
                "larger holdout."
            )
        self.n_passes = tested.counts.sum() / self.units.counts.sum()
        weight = units.weight[self.rows] * tested.counts
        self.weight = weight / self.n_passes  # which sums to one pass over the rows
        share = dataset.population_shares(tested)
        self.share = share / share.sum()

        self.capacity = capacity  # as a share of the test rows
        self.folds = [OuterFold(dataset, split) for split in splits]
        if capacity is not None:
            if (weight != 1).any():
                raise InputError(
                    "A capacity counts rows, so it does not go with sample_weight or counts."
                )
            n_tested = len(np.unique(self.rows))
            n_allowed = min(capacity_in_rows(capacity, n_tested), n_tested)
            self.capacity = n_allowed / n_tested if is_count(capacity) else float(capacity)
            # Rounding the running total, and not each fold's part, loses no action in a repeat.
            totals = np.bincount(self.fold).cumsum() * n_allowed // n_tested
            parts = np.diff(totals, prepend=0).tolist()
            self.folds = [OuterFold(dataset, *each) for each in zip(splits, parts, strict=True)]

    def predict(
        self, estimators: dict[str, BaseEstimator], label: str, baselines: bool = False
    ) -> dict[str, Predictions]:
        """The out-of-fold predictions of each model that could be fitted in every fold."""
        jobs = [delayed(fold.predict)(estimators, baselines) for fold in self.folds]
        results = []
        with progress(self.verbose, label, len(jobs)) as advance:
            for result in run_jobs(jobs, self.n_jobs):
                results.append(result)
                advance()
        return self.collect(results)

    @staticmethod
    def collect(results: list[dict[str, Predictions]]) -> dict[str, Predictions]:
        """From each fold's predictions, those of the models that every fold has."""
        return {
            name: Predictions.concatenate([result[name] for result in results])
            for name in results[0]
            if all(name in result for result in results)
        }

    def costs(self, predictions: dict[str, Predictions]) -> pd.DataFrame:
        """The cost of each action, with a column for each model."""
        scorer = self.dataset.scorer
        matrix = scorer.policy.costs(self.dataset.imputed[self.rows])
        return pd.DataFrame(
            {n: scorer.incurred(matrix, self.outcome, p.actions) for n, p in predictions.items()}
        )

    def counted_by(self, constraint: RateConstraint) -> np.ndarray:
        """The entries on which the error that it limits could be made."""
        is_of_class = (self.outcome == POSITIVE) == (constraint.label > 0)
        return is_of_class & constraint._covers(self.dataset.imputed[self.rows])

    def sum_by_row(self, values: np.ndarray) -> np.ndarray:
        """From a value for each entry of `rows`, the sum for each row of the data set."""
        return np.bincount(self.rows, values, len(self.dataset.table))

    def mean_by(self, losses: pd.DataFrame, key: np.ndarray) -> pd.DataFrame:
        """The weighted mean of each column for each value of the key. NaN is not skipped."""
        sums = losses.mul(self.share, axis=0).groupby(key).sum(min_count=1)
        return sums.div(pd.Series(self.share).groupby(key).sum(), axis=0)

    def standard_error(self, losses: pd.DataFrame) -> pd.Series:
        """The standard error of each column's mean, `share @ losses`.

        It comes from the variance among folds, with Nadeau and Bengio's correction. A few folds may
        agree by chance, so the variance among sampling units is a lower limit.
        """
        # A stated prevalence fixes the classes' shares, so only the spread within each counts.
        stratum = self.units.outcome[self.rows] * (self.dataset.scheme.prevalence is not None)
        centred = losses - self.mean_by(losses, stratum).loc[stratum].to_numpy()
        deviations = centred.mul(self.share, axis=0)
        squares = deviations.apply(lambda own: self.units.sum_of_squares(self.sum_by_row(own)))
        variance = squares * self._n_effective / (self._n_effective - 1)
        if len(self.splits) > 1:
            # The correction adds the ratio of test rows to training rows, presuming that it is
            # below 1. Training sets that are smaller still overlap little, so then it is inverted.
            ratio = np.array(
                [test.counts.sum() / train.counts.sum() for train, test in self.splits]
            )
            correction = 1 / len(self.splits) + np.minimum(ratio, 1 / ratio).mean()
            variance = np.maximum(variance, self.mean_by(losses, self.fold).var() * correction)
        return np.sqrt(variance)

    def t_test(self, losses: pd.DataFrame, reference: np.ndarray) -> pd.DataFrame:
        """The corrected resampled t-test of each column's mean loss against the reference's.

        The 95% interval excludes 0 if and only if the two-sided p-value is below 0.05.
        """
        differences = losses.sub(reference, axis=0)
        mean, error = self.share @ differences, self.standard_error(differences)
        mean = mean.mask(mean.abs() < _ROUNDING * (self.share @ np.abs(reference)), 0.0)
        t = (mean / error).mask(mean == 0, 0.0)
        return pd.DataFrame(
            {
                "difference": mean,
                "difference_se": error,
                "ci_low": mean - self.critical_value * error,
                "ci_high": mean + self.critical_value * error,
                "p_value": 2 * stdtr(self._degrees_of_freedom, -t.abs()),
            }
        )

    @property
    def critical_value(self) -> float:
        """The half-width of a 95% confidence interval, in standard errors."""
        return t_quantile(self._degrees_of_freedom)

    @property
    def _degrees_of_freedom(self) -> float:
        n_splits = len(self.splits)
        return max(min(self._n_effective, n_splits if n_splits > 1 else np.inf) - 1, 1)

    @property
    def _n_effective(self) -> float:
        return self.units.effective_size(self.sum_by_row(self.share))
