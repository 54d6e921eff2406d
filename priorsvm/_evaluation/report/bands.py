"""The risks at which a policy takes each action."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from priorsvm._data.table import Table
from priorsvm._decision.policy import Policy
from priorsvm._decision.thresholds import DecisionThreshold, with_multipliers
from priorsvm.schemes._cost_matrix import CostMatrix, optimal_interval

_ROUNDING = 1e-12


@dataclass(frozen=True, eq=False)
class Band:
    """In each row, an action is taken at the risks from `low` to `high`."""

    low: np.ndarray
    high: np.ndarray

    @classmethod
    def cheapest(cls, costs: CostMatrix, action: int) -> Band:
        low, high = optimal_interval(costs, action)
        return cls(low.clip(0, 1), high.clip(0, 1))

    @property
    def exists(self) -> np.ndarray:
        return self.high - self.low > _ROUNDING

    @property
    def start(self) -> np.ndarray:
        """The least risk at which the action is taken, or 1 if it never is."""
        return np.where(self.exists, self.low, 1.0)

    @property
    def end(self) -> np.ndarray:
        """The greatest risk at which the action is taken, or 0 if it never is."""
        return np.where(self.exists, self.high, 0.0)

    @property
    def is_reversed(self) -> np.ndarray:
        """Whether the action is taken at some risks, but not at the highest."""
        return self.exists & (self.high < 1)

    @property
    def turning_point(self) -> np.ndarray:
        """For one of two actions, the risk at which the decision changes."""
        return np.where(self.is_reversed, self.high, self.start)

    def cut(self, low: np.ndarray | float = 0.0, high: np.ndarray | float = 1.0) -> Band:
        return Band(np.maximum(self.low, low), np.minimum(self.high, high))

    def joined(self, other: Band) -> Band:
        return Band(np.minimum(self.start, other.start), np.maximum(self.end, other.end))


def typical(policies: list[Policy]) -> Policy:
    """The folds' policies differ in what caps and promises force. This one has the median."""
    first = policies[0]
    amounts = np.median(
        [[toll.amount for toll in policy.multipliers] for policy in policies], axis=0
    )
    margins = np.median([[one.margin for one in policy.thresholds] for policy in policies], axis=0)
    tolls = [replace(toll, amount=a) for toll, a in zip(first.multipliers, amounts, strict=True)]
    pledges = [replace(one, margin=m) for one, m in zip(first.thresholds, margins, strict=True)]
    return replace(first, multipliers=tolls, thresholds=pledges)


def bands_of(policy: Policy, table: Table) -> list[Band]:
    """A band for each action, with caps and promises kept, and no regard to a capacity."""
    costs = with_multipliers(policy.costs(table), policy.multipliers, table)
    mildest = policy.negative_action
    flag_from = np.ones(len(table))
    pass_until = np.zeros(len(table))
    for pledge in policy.thresholds:
        inside = pledge.promise.covers(table)
        if pledge.promise.label > 0:
            flag_from[inside] = np.minimum(flag_from[inside], risk_of(pledge))
        else:
            pass_until[inside] = np.maximum(pass_until[inside], risk_of(pledge))

    without_mildest = CostMatrix(np.delete(costs.values, mildest, axis=2))
    bands = []
    for action in range(costs.values.shape[2]):
        by_costs = Band.cheapest(costs, action)
        if action == mildest:
            forced = Band(np.zeros(len(table)), pass_until)
            bands.append(by_costs.cut(high=flag_from).joined(forced))
        else:
            place = action - (action > mildest)
            forced = Band.cheapest(without_mildest, place).cut(low=flag_from)
            bands.append(by_costs.cut(low=pass_until).joined(forced))
    return bands


def risk_of(pledge: DecisionThreshold) -> float:
    """The risk from which the promise has rows flagged, or up to which it has them passed."""
    return float(expit(pledge.threshold))
