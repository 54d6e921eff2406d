"""The held-out rows, decided again under other costs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from priorsvm._data.table import Table
from priorsvm._decision.policy import Policy, capacity_in_rows, within
from priorsvm._evaluation.report.bands import bands_of, typical
from priorsvm._evaluation.report.outcome import best_without_a_model
from priorsvm._evaluation.report.trial import Trial
from priorsvm._evaluation.report.wording import in_thousand, per_thousand, percent, span
from priorsvm._expressions.evaluation import Amount, Formula
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._cost_matrix import PREDICT_POSITIVE
from priorsvm.schemes._costs import ClassCosts, RegionCost
from priorsvm.schemes._rate_constraints import RateLimit

_RATIOS = (0.1, 0.2, 0.3, 0.5, 0.7, 1, 1.5, 2, 3, 5, 10)
_FACTORS = (0.5, 1, 1.5, 2, 3, 4, 5, 7, 10, 15, 20, 30, 50, 100)


@dataclass(frozen=True)
class Stop:
    factor: str
    figures: dict[str, str]  # by heading; counts and costs are per 1,000 rows


@dataclass(frozen=True)
class Slider:
    stops: list[Stop]
    stated: int  # the position of the expert's own value
    cost: RegionCost | None = None  # whose factor it moves; without one, it moves the cost ratio


def sliders_of(trial: Trial) -> list[Slider]:
    """One for the cost ratio, and one for each region's factor."""
    if any(policy.score_constraints for policy in trial.policies):
        return []  # other costs would need a refit
    ratio = Slider([_ratio_stop(trial, ratio) for ratio in _RATIOS], _RATIOS.index(1))
    return [ratio, *(_region_slider(trial, cost) for cost in trial.held.costs.all(RegionCost))]


def _ratio_stop(trial: Trial, ratio: float) -> Stop:
    def changed(policy: Policy) -> Policy:
        return _with_dearer_positives(policy, ratio, trial.table)

    actions = _decided_again(trial, changed, is_as_stated=ratio == 1)
    flagged = trial.flagged(actions)
    if trial.has_menu:
        counted = {name: actions == at for at, name in enumerate(trial.action_names)}
    else:
        counted = {"Flagged": flagged, "False alarms": flagged & ~trial.positive}
    counted["Missed"] = ~flagged & trial.positive

    uncapped = trial.judge.scheme.only(lambda record: not isinstance(record, RateLimit))
    costs = changed(replace(trial.judge, scheme=uncapped)).costs(trial.table)
    paid = costs.paid(trial.positive, actions)
    saved = best_without_a_model(trial, costs).paid - paid
    money = {
        "Cost": per_thousand(trial.mean_cost(paid)),
        "Saved against no model": per_thousand(trial.mean_cost(saved)),
    }
    threshold = _threshold(trial, changed, trial.held.table)
    return Stop(f"{ratio:g}", threshold | _counts(trial, counted) | money)


def _region_slider(trial: Trial, stated: RegionCost) -> Slider:
    factors = sorted({*_FACTORS, stated.factor})
    stops = [_region_stop(trial, stated, factor) for factor in factors]
    return Slider(stops, factors.index(stated.factor), stated)


def _region_stop(trial: Trial, stated: RegionCost, factor: float) -> Stop:
    further = replace(stated, factor=factor / stated.factor)

    def changed(policy: Policy) -> Policy:
        return _with_price(policy, further, trial.table)

    actions = _decided_again(trial, changed, is_as_stated=factor == stated.factor)
    missed = ~trial.flagged(actions) & trial.positive
    false_alarm = trial.flagged(actions) & ~trial.positive
    inside = stated.region.contains(trial.table)
    counted = {
        "Missed there": missed & inside,
        "False alarms there": false_alarm & inside,
        "Missed in all": missed,
        "False alarms in all": false_alarm,
    }
    threshold = _threshold(trial, changed, trial.table[np.flatnonzero(inside)])
    return Stop(f"{factor:g}", threshold | _counts(trial, counted))


def _threshold(trial: Trial, changed: Callable[[Policy], Policy], rows: Table) -> dict[str, str]:
    """The risk from which these rows are flagged, if a threshold is all that decides."""
    if trial.has_menu or trial.held.capacity is not None or not len(rows):
        return {}
    band = bands_of(changed(typical(trial.policies)), rows)[PREDICT_POSITIVE]
    return {"Flag from a risk of": span(band.turning_point, percent)}


def _counts(trial: Trial, counted: dict[str, np.ndarray]) -> dict[str, str]:
    return {heading: in_thousand(trial.share @ marked) for heading, marked in counted.items()}


def _decided_again(
    trial: Trial, changed: Callable[[Policy], Policy], is_as_stated: bool
) -> np.ndarray:
    """What each fold's policy does once it is changed, within the capacity."""
    held = trial.held
    if is_as_stated and not trial.has_other_actions:
        return held.actions
    actions = np.empty_like(held.actions)
    for fold, fitted in enumerate(trial.policies):
        entries = np.flatnonzero(held.rounds.fold == fold)
        policy = changed(fitted)
        table = trial.table[entries]
        F = held.log_odds[entries]
        wanted = policy.actions(table, F)
        if held.capacity is not None:
            places = capacity_in_rows(held.capacity, len(entries))
            wanted = within(places, wanted, policy.savings(table, F), policy.default_action)
        actions[entries] = wanted
    return actions


def _with_dearer_positives(policy: Policy, ratio: float, rows: Table) -> Policy:
    if policy.action_costs is None:
        return _with_price(policy, ClassCosts(1, ratio), rows)
    on_negatives, on_positives = policy.action_costs.amounts
    amounts = [on_negatives, [_times(ratio, amount) for amount in on_positives]]
    return replace(policy, action_costs=replace(policy.action_costs, amounts=amounts))


def _with_price(policy: Policy, price: Scheme, rows: Table) -> Policy:
    return policy.with_costs(policy.scheme + price, rows)


def _times(ratio: float, amount: Amount) -> Amount:
    return Formula(f"{ratio} * ({amount})") if isinstance(amount, Formula) else ratio * amount
