"""What the rule did on the held-out rows, and what it saved."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from priorsvm._evaluation.report.estimates import Estimate
from priorsvm._evaluation.report.trial import Trial
from priorsvm.schemes._cost_matrix import CostMatrix
from priorsvm.schemes._rate_constraints import RateConstraint


@dataclass(frozen=True)
class Fate:
    """The shares of all rows that got one action."""

    action: str
    positives: float
    negatives: float


@dataclass(frozen=True, eq=False)
class NoModel:
    """The cheapest policy that tells no two rows apart."""

    action: int
    is_rationed: bool  # by the capacity, to rows that are drawn by lot
    paid: np.ndarray
    keeps_limits: bool  # the stated caps and promises


@dataclass(frozen=True)
class Outcome:
    """Shares of the population, and costs per row."""

    fates: list[Fate]
    caught: float
    missed: float
    false_alarms: float
    sensitivity: Estimate | None
    specificity: Estimate | None
    cost: float
    no_model: NoModel
    saving: Estimate


def outcome_of(trial: Trial) -> Outcome:
    actions = trial.held.actions
    positive = trial.positive
    flagged = trial.flagged(actions)
    costs = trial.judge.costs(trial.table)
    paid = costs.paid(positive, actions)
    no_model = best_without_a_model(trial, costs)

    def share(marked: np.ndarray) -> float:
        return float(trial.share @ marked)

    return Outcome(
        fates=[
            Fate(name, share((actions == at) & positive), share((actions == at) & ~positive))
            for at, name in enumerate(trial.action_names)
        ],
        caught=share(flagged & positive),
        missed=share(~flagged & positive),
        false_alarms=share(flagged & ~positive),
        sensitivity=trial.rate(flagged, among=positive),
        specificity=trial.rate(~flagged, among=~positive),
        cost=trial.mean_cost(paid),
        no_model=no_model,
        saving=trial.cost_estimate(no_model.paid - paid),
    )


def best_without_a_model(trial: Trial, costs: CostMatrix) -> NoModel:
    """One action for all rows, or for as many as the capacity allows."""
    by_action = costs.values[np.arange(len(trial.positive)), trial.positive.astype(np.intp)].T
    default = trial.judge.default_action
    capacity = 1.0 if trial.held.capacity is None else trial.held.capacity
    policies = [
        NoModel(
            action=action,
            is_rationed=capacity < 1 and action != default,
            paid=capacity * paid + (1 - capacity) * by_action[default],
            keeps_limits=_keeps_limits(trial, action, capacity < 1 and action != default),
        )
        for action, paid in enumerate(by_action)
    ]
    return min(policies, key=lambda policy: (not policy.keeps_limits, trial.mean_cost(policy.paid)))


def _keeps_limits(trial: Trial, action: int, is_rationed: bool) -> bool:
    """Acting on every row misses none, and acting on none raises no false alarm."""
    limits = trial.held.costs.all(RateConstraint)
    acts = action != trial.negative_action
    return all(not is_rationed and acts == (limit.label > 0) for limit in limits)
