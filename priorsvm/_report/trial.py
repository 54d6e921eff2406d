"""The held-out rows, lined up with their risks and actions, and what can be measured on them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from priorsvm._data.repeats import observations
from priorsvm._data.table import Table
from priorsvm._decisions.policy import Policy
from priorsvm._decisions.two_classes import two_class_policy
from priorsvm._evaluation.held_out import HeldOut
from priorsvm._report.estimates import LEVEL, Estimate
from priorsvm._report.wording import quoted


@dataclass(frozen=True, eq=False)
class Trial:
    """Each array has an entry for each time that a row was held out."""

    held: HeldOut
    judge: Policy  # whose costs are the stated ones, which a model's own need not be
    table: Table
    positive: np.ndarray
    weight: np.ndarray  # the row's, divided among its entries: a reshuffle is no new evidence
    grain: np.ndarray  # the weight of one of the row's independent observations
    share: np.ndarray  # of the population

    @classmethod
    def of(cls, held: HeldOut) -> Trial:
        rows = held.rows
        positive = held.positive[rows]
        weight = held.weight[rows] / np.bincount(rows)[rows]
        return cls(
            held=held,
            judge=two_class_policy(held.costs, True, held.policies[0].outcomes, held.table),
            table=held.table[rows],
            positive=positive,
            weight=weight,
            grain=_grain(held)[rows],
            share=held.costs.population_shares(positive, weight),
        )

    @property
    def risk(self) -> np.ndarray:
        return expit(self.held.log_odds)

    @property
    def has_menu(self) -> bool:
        """Whether the actions are the expert's own, and not just to flag and to pass."""
        return self.judge.menu is not None

    @property
    def action_names(self) -> list[str]:
        return names_of_actions(self.judge)

    @property
    def has_other_actions(self) -> bool:
        """Whether the model chooses among actions of its own, which only stand for the stated."""
        return names_of_actions(self.held.policies[0]) != self.action_names

    @property
    def policies(self) -> list[Policy]:
        """For each fold, a policy that takes the stated actions: the model's, if it does."""
        own = self.held.policies
        return [self.judge] * len(own) if self.has_other_actions else own

    @property
    def mildest(self) -> int:
        return self.judge.mildest

    def flagged(self, actions: np.ndarray) -> np.ndarray:
        """Whether each action is any but the mildest."""
        return actions != self.mildest

    def rate(self, marked: np.ndarray, among: np.ndarray, level: float = LEVEL) -> Estimate | None:
        """The share that is marked, among entries of one class; None if there are no such."""
        weight = self.weight * among
        if not weight.any():
            return None
        share = float(np.average(marked, weights=weight))
        return Estimate.of_share(share, self.evidence(among), level)

    def positive_rate(self, among: np.ndarray, level: float = LEVEL) -> Estimate | None:
        """The positives' share among these entries, at the population's prevalence."""
        rate = self.rate(self.positive, among, level)
        if rate is None or self.held.costs.prevalence is None:
            return rate
        return rate.with_odds_times(self._odds(self.share) / self._odds(self.weight))

    def evidence(self, among: np.ndarray) -> float:
        """How many equal, independent observations these entries are worth (Kish's formula)."""
        weight = self.weight * among
        return float(weight.sum() ** 2 / (weight @ self.grain))

    def mean_cost(self, paid: np.ndarray) -> float:
        """The mean of the folds' means, as in the comparison's table."""
        held = self.held
        share = held.costs.population_shares(held.positive, held.weight)[held.rows]
        return float(np.mean(np.bincount(held.fold, share * paid) / np.bincount(held.fold, share)))

    def error_between_folds(self, paid: np.ndarray) -> float:
        """Of `mean_cost`, from how the fits differ, as in the comparison's table; 0 for one fit."""
        held = self.held
        sizes = np.bincount(held.fold)
        if len(sizes) == 1:
            return 0.0
        means = np.bincount(held.fold, self.share * paid) / np.bincount(held.fold, self.share)
        overlap = np.mean(sizes / (len(held.table) - sizes))
        return float(means.std(ddof=1) * np.sqrt(1 / len(sizes) + overlap))

    def standard_error(self, values: np.ndarray) -> float:
        """Of the mean of these values, from the luck of which rows are in the table."""
        # A stated prevalence fixes the classes' shares, so only the spread within each counts.
        stratum = self.positive * int(self.held.costs.prevalence is not None)
        means = np.bincount(stratum, self.share * values) / np.bincount(stratum, self.share)
        rows = self.held.rows
        by_row = np.bincount(rows, self.share * (values - means[stratum]))
        weight = self.held.weight[: len(by_row)]
        grain = np.zeros(len(by_row))
        grain[rows] = self.grain
        counted = weight > 0
        return float(np.sqrt(by_row[counted] ** 2 @ (grain[counted] / weight[counted])))

    def _odds(self, weight: np.ndarray) -> float:
        return float((weight @ self.positive) / (weight @ ~self.positive))


def names_of_actions(policy: Policy) -> list[str]:
    if policy.menu is None:
        return ["Not flagged", "Flagged"]
    return [quoted(name) for name in policy.action_names]


def _grain(held: HeldOut) -> np.ndarray:
    """A row is one observation, unless its weight is a count of several."""
    rows = np.flatnonzero(held.weight)
    weight = held.weight[rows]
    signs = np.where(held.positive[rows], 1.0, -1.0)
    counts = observations(held.table._features[rows], signs, weight)
    grain = np.zeros(len(held.weight))
    grain[rows] = weight / np.minimum(counts, np.maximum(weight, 1))
    return grain
