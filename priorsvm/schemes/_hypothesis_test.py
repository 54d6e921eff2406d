"""The one test of whether labelled rows contradict what a scheme states."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit, logit

from priorsvm._data.checks import format_percent
from priorsvm._data.sampling import SamplingUnits
from priorsvm._data.splits import Split, Splitter, Subset
from priorsvm._data.table import Table
from priorsvm._expressions.region import Region, in_region
from priorsvm.schemes._knowledge import Sample
from priorsvm.schemes._trend_test import pilot_design

FAMILY_WISE_LEVEL = 0.01  # the chance of any warning on a true scheme, shared among its terms
_TOLERANCE = 0.1  # in log-odds, past a bound; without it, enough rows would reject any error
_WORST_SHARES = (1 / 4, 1 / 16, 1 / 64)  # of a region's rows, those likeliest to break a bound
_MIN_WORST = 20  # rows, unless that is over half of the region's
_MIN_PILOT_UNITS = 10
_PILOT_FOLDS = 5
_PILOT_RIDGE = 30.0  # in rows


@dataclass(frozen=True, eq=False)
class HypothesisTest:
    """Labelled rows against which `Scheme.check_data` tests a scheme.

    Attributes
    ----------
    sample : Sample
        The rows.
    level : float
        The significance level: report a contradiction only if its p-value is below this.
    """

    sample: Sample
    level: float
    _inverse: np.ndarray  # for each of the caller's rows, its row of the sample, or −1 for none
    _units: SamplingUnits  # of the caller's rows, with the outcome 1 where y is above `_cut`
    _cut: float | None  # the positive class is y > cut. None for a number, whose outcome is 0
    _label: str  # of the positive class, or of the number
    _scheme: Any  # the whole `CanonicalScheme`
    _cache: dict[object, Any] = field(default_factory=dict)  # of work that serves several terms
    _rows_label: str = "its {:,} rows"  # what the evidence calls those that are tested

    def rejects_bound(self, region: Region | None, side: int, probability: float) -> bool:
        """Test a bound on P(positive | x) with a one-sided binomial test.

        It allows for weights, groups, confidences and a stated prevalence.

        Parameters
        ----------
        region : Region or None
            Where the bound applies. None stands for everywhere.
        side : {1, -1}
            1 for a lower bound, and −1 for an upper one.
        probability : float
            The bound.

        Returns
        -------
        bool
            Whether the rows clearly break it.
        """
        max_share = expit(-side * (logit(probability) + self._oversampling))
        return self._rejects(region, self.sample.y != side, max_share)

    def describe_rate(self, region: Region | None) -> str:
        """Say how many of a region's rows are positive.

        Parameters
        ----------
        region : Region or None
            None stands for everywhere.

        Returns
        -------
        str
            A phrase that `check_data` can return.
        """
        units = self._units
        inside = self._inside(region)
        positive = inside & (units.outcome > 0)
        share = (units.total_weight @ positive) / (units.total_weight @ inside)
        return (
            f"{units.counts @ positive:,} of {self._rows_label.format(units.counts @ inside)} are "
            f"{self._label}, a risk of {self._percent(logit(min(share, 1)))}"
            + " at the stated prevalence"
            * bool(self._oversampling)
        )

    def _worst_case_subsets(
        self, region: Region | None, side: int, cross_fit: bool = True
    ) -> list[HypothesisTest]:
        """Tests of ever fewer of the region's rows: those likeliest to break a bound on this side.

        A ridge regression of y ranks them. With `cross_fit` it has not seen the rows that it ranks,
        so that a rejection is valid. Without, it errs towards rows that break the bound.
        """
        covered, weight = np.flatnonzero(self._inside(region)), self._units.total_weight
        covered = covered[np.argsort(self._units.rank[covered])]
        design = pilot_design(self.sample.X.features[self._inverse[covered]], weight[covered])
        covered = covered[: len(design)]
        position = np.zeros(len(weight), np.intp)
        position[covered] = np.arange(len(covered))
        counts = self._units.counts * np.isin(np.arange(len(weight)), covered)
        units = replace(self._units, counts=counts, weights_may_be_counts=False)
        if (size := units.effective_size(units.total_weight)) < _MIN_PILOT_UNITS:
            return []

        least = min(_MIN_WORST / size, 0.5)
        shares = np.unique(np.maximum(_WORST_SHARES, least))[::-1]
        chosen = np.zeros((len(shares), len(weight)), np.int64)
        y, everything = -side * self._per_row(self.sample.y), Subset(covered, counts[covered])
        folds = Splitter(units, None).folds(_PILOT_FOLDS) if cross_fit else []
        for train, test in folds or [Split(everything, everything)]:
            X, w = design[position[train.rows]], units.weight[train.rows] * train.counts
            weighted = X.T * (w * size / w.sum())
            gram = weighted @ X + _PILOT_RIDGE * np.eye(len(weighted))
            centred = y[train.rows] - np.average(y[train.rows], weights=w)
            score = design[position[test.rows]] @ np.linalg.solve(gram, weighted @ centred)
            w = units.weight[test.rows] * test.counts
            lowest = -np.quantile(-score, shares, weights=w, method="inverted_cdf")
            chosen[:, test.rows] += test.counts * (score >= lowest[:, None])
        rows = "the {:,} rows likeliest to break it"
        return [
            replace(self, _units=replace(units, counts=each), _rows_label=rows) for each in chosen
        ]

    def _rejects(self, region: Region | None, opposes: np.ndarray, max_share: float) -> bool:
        """Whether too many rows of the sample oppose. An uncertain label opposes only in part."""
        weight = self._units.total_weight * self._inside(region)
        opposing = weight * self._per_row(opposes * self.sample.confidence)
        tolerated = expit(logit(max_share) + _TOLERANCE)
        return self._units.binomial_test(weight, opposing, tolerated) < self.level

    def _per_row(self, values: np.ndarray) -> np.ndarray:
        """From the rows of the sample to the caller's."""
        return np.append(values, 0)[self._inverse]

    def _inside(self, region: Region | None) -> np.ndarray:
        return self._per_row(in_region(region, self.sample.X)) > 0

    @cached_property
    def _oversampling(self) -> float:
        """The log-odds in these rows, less those in the population."""
        return -self._scheme.prevalence_offset(self.sample)

    def _percent(self, log_odds: float) -> str:
        """The probability in the population, for these log-odds in the rows."""
        return format_percent(expit(log_odds - self._oversampling))

    def _effective_sample(self, region: Region | None) -> tuple[Table, np.ndarray, np.ndarray]:
        """The region's features, each row's outcome as `trends` takes it, and its effective size.

        The class with the heavier units sets the weight that counts as one observation.
        """
        sample, units = self.sample, self._units
        by_class = [units.total_weight * (units.outcome == outcome) for outcome in (0, 1)]
        inflation = max(each.sum() / units.effective_size(each) for each in by_class if each.any())
        counts = sample.weight * sample.confidence / inflation
        rows = slice(None) if region is None else region.contains(sample.X)
        y = sample.y
        if self._cut is not None:
            y = y[:, None] > [self._cut, *np.setdiff1d(np.arange(y.max()), self._cut)]
        return sample.X.features[rows], y[rows], counts[rows]
