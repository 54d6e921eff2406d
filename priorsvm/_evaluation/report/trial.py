"""The held-out rows, lined up with their risks and actions, and what can be measured on them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from priorsvm._data.sampling import LEVEL
from priorsvm._data.table import Table
from priorsvm._decision.policy import Policy, two_class_policy
from priorsvm._evaluation.held_out import HeldOut
from priorsvm._evaluation.noise import Losses
from priorsvm._evaluation.report.estimates import Estimate
from priorsvm._evaluation.report.wording import quoted


@dataclass(frozen=True, eq=False)
class Trial:
    """Each array has an entry for each time that a row was held out."""

    held: HeldOut
    judge: Policy  # whose costs are the stated ones, which a model's own need not be
    table: Table
    positive: np.ndarray
    weight: np.ndarray  # in one pass
    share: np.ndarray  # of the population

    @classmethod
    def of(cls, held: HeldOut) -> Trial:
        rounds = held.rounds
        positive = rounds.entries.positive[rounds.rows]
        return cls(
            held=held,
            judge=two_class_policy(held.costs, True, held.policies[0].outcomes, held.table),
            table=held.table[rounds.rows],
            positive=positive,
            weight=rounds.weight,
            share=held.costs.population_shares(positive, rounds.weight),
        )

    @property
    def risk(self) -> np.ndarray:
        return expit(self.held.log_odds)

    @property
    def has_menu(self) -> bool:
        """Whether the actions are the expert's own, and not just to flag and to pass."""
        return self.judge.action_costs is not None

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
    def negative_action(self) -> int:
        return self.judge.negative_action

    def flagged(self, actions: np.ndarray) -> np.ndarray:
        """Whether each action is any but the mildest."""
        return actions != self.negative_action

    def rate(self, marked: np.ndarray, among: np.ndarray, level: float = LEVEL) -> Estimate | None:
        """The share that is marked, among entries of one class; None if there are no such."""
        weight = self.weight * among
        if not weight.any():
            return None
        share = float(np.average(marked, weights=weight))
        rounds = self.held.rounds
        trials = rounds.units.binomial_size(rounds.by_row(weight), rounds.by_row(weight * marked))
        return Estimate.of_share(share, trials, level)

    def positive_rate(self, among: np.ndarray, level: float = LEVEL) -> Estimate | None:
        """The positives' share among these entries, at the population's prevalence."""
        rate = self.rate(self.positive, among, level)
        if rate is None or self.held.costs.prevalence is None:
            return rate
        return rate.with_odds_times(self._odds(self.share) / self._odds(self.weight))

    def mean_cost(self, paid: np.ndarray) -> float:
        """As in the comparison's table."""
        return float(self.held.rounds.share @ paid)

    def cost_estimate(self, paid: np.ndarray) -> Estimate:
        """`mean_cost`, with the interval that the comparison's table would give it."""
        losses = Losses.of({"paid": paid}, self.held.rounds)
        return Estimate.around(losses.mean.item(), losses.quantile * losses.error.item())

    def _odds(self, weight: np.ndarray) -> float:
        return float((weight @ self.positive) / (weight @ ~self.positive))


def names_of_actions(policy: Policy) -> list[str]:
    if policy.action_costs is None:
        return ["Not flagged", "Flagged"]
    return [quoted(name) for name in policy.action_names]
