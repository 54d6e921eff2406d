"""The reported model's decision rule as thresholds on the probability, also under other costs."""

from __future__ import annotations

from dataclasses import replace
from itertools import compress, product

import numpy as np
from scipy.special import expit

from priorsvm._data.table import Table
from priorsvm._decision.policy import Policy, apply_capacity
from priorsvm._decision.thresholds import with_multipliers
from priorsvm._evaluation.report.formatting import in_thousand, per_thousand, percent, value_range
from priorsvm._evaluation.report.performance import (
    BinaryPredictions,
    Context,
    action_names,
    best_constant_policy,
)
from priorsvm._expressions.formula import Formula
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._cost_matrix import PREDICT_POSITIVE, CostMatrix, optimal_interval
from priorsvm.schemes._costs import ClassCosts, RegionCost
from priorsvm.schemes._rate_constraints import RateConstraint, RateLimit

_MIN_INTERVAL = 1e-12  # a narrower interval of probabilities is empty
_THRESHOLD_DECIMALS = 9  # thresholds that agree to so many are equal
_MAX_CELLS = 12
_COST_RATIOS = (0.1, 0.2, 0.3, 0.5, 0.7, 1, 1.5, 2, 3, 5, 10)
_REGION_FACTORS = (0.5, 1, 1.5, 2, 3, 4, 5, 7, 10, 15, 20, 30, 50, 100)


def describe_rule(data: BinaryPredictions) -> Context:
    """How the model decides: by a `threshold`, or with a table of actions by `steps`."""
    dataset, policies = data.cv.dataset, data.predictions.policies
    policy = _median_policy(policies)
    names = action_names(policy)
    costs = policy.costs(dataset.imputed).values
    stated_costs = data.policy.costs(dataset.imputed).values
    enforced = [each.get_name() for each in _enforced_constraints(policy)]
    unenforced = [c for c in dataset.scheme.all(RateConstraint) if c.get_name() not in enforced]

    guarantees = []
    for i, fitted in enumerate(policy.thresholds):
        by_fold = expit([own.thresholds[i].threshold for own in policies])
        guarantees.append(
            {
                "text": " ".join(fitted.constraint.describe(*data.class_names)),
                "is_for_positives": fitted.constraint.label > 0,
                "has_region": fitted.constraint.region is not None,
                "proba": expit(fitted.threshold),
                "over_folds": value_range(by_fold, percent) if len(policies) > 1 else "",
            }
        )
    limits = [each.constraint for each in policy.multipliers]
    return {
        "threshold": _describe_threshold(data, policy) if policy.action_costs is None else None,
        "steps": [] if policy.action_costs is None else _describe_steps(data, policy),
        "costs_vary": (costs != costs[0]).any(),
        "guarantees": guarantees,
        "rate_limits": [text for each in limits for text in each.describe(*data.class_names)],
        "unenforced": [text for each in unenforced for text in each.describe(*data.class_names)],
        "has_other_costs": data.has_other_actions or not np.allclose(costs, stated_costs, atol=0),
        "default_action": names[policy.default_action],
        "negative_action": names[policy.negative_action],
        "alarm_action": names[policy.alarm_actions[0]],
    }


def _enforced_constraints(policy: Policy) -> list[Scheme]:
    limits = [each.constraint for each in policy.multipliers]
    return [*limits, *(each.constraint for each in policy.thresholds)]


def _describe_threshold(data: BinaryPredictions, policy: Policy) -> Context:
    """The thresholds over all rows, and in each cell: a combination of regions that has rows."""
    table, counts = data.cv.dataset.imputed, data.cv.dataset.units.counts
    thresholds, is_reversed = _row_thresholds(policy, table)
    thresholds = thresholds.round(_THRESHOLD_DECIMALS)

    constrained = [region for each in _enforced_constraints(policy) for region in each.regions()]
    regions = list(dict.fromkeys(policy.scheme.cost_regions + constrained))
    inside = np.reshape([region.contains(table) for region in regions], (-1, len(table)))
    memberships, cell = np.unique(inside.T, axis=0, return_inverse=True)
    cell = cell.ravel()
    sizes = np.bincount(cell, counts)
    largest = sorted(np.argsort(-sizes, kind="stable")[:_MAX_CELLS], reverse=True)
    cells = [
        (
            list(compress(regions, memberships[i])),
            sizes[i],
            value_range(thresholds[cell == i], percent),
        )
        for i in largest
    ]
    return {
        "min": thresholds.min(),
        "max": thresholds.max(),
        "quartiles": np.quantile(thresholds, [0.25, 0.75]),
        "is_fixed": np.ptp(thresholds) == 0,
        "is_fixed_by_cell": all(np.ptp(thresholds[cell == i]) == 0 for i in largest),
        "cells": cells if len(cells) > 1 else [],
        "n_unlisted": np.delete(sizes, largest).sum(),
        "reversed_share": np.average(is_reversed, weights=counts),
    }


def _describe_steps(data: BinaryPredictions, policy: Policy) -> list[Context]:
    """Each action's median interval, in rising order, and the share of rows that have one."""
    dataset = data.cv.dataset
    steps: list[Context] = []
    for action, name in enumerate(action_names(policy)):
        low, high = _action_interval(policy, dataset.imputed, action)
        exists = low < high
        start, end = np.median([low[exists], high[exists]], axis=1) if exists.any() else (1, 1)
        share = np.average(exists, weights=dataset.units.counts)
        steps.append({"action": name, "start": start, "end": end, "share": share})
    return sorted(steps, key=lambda step: step["start"])


def _median_policy(policies: list[Policy]) -> Policy:
    """The policy with the median over the folds of each Lagrange multiplier and threshold."""
    multipliers = [
        replace(by_fold[0], amount=np.median([each.amount for each in by_fold]))
        for by_fold in zip(*(policy.multipliers for policy in policies), strict=True)
    ]
    thresholds = [
        replace(by_fold[0], margin=np.median([each.margin for each in by_fold]))
        for by_fold in zip(*(policy.thresholds for policy in policies), strict=True)
    ]
    return replace(policies[0], multipliers=multipliers, thresholds=thresholds)


def _row_thresholds(policy: Policy, table: Table) -> tuple[np.ndarray, np.ndarray]:
    """Where each row's prediction changes, and whether it is positive below that, not above."""
    low, high = _action_interval(policy, table, PREDICT_POSITIVE)
    is_reversed = (low < high) & (high < 1)
    return np.where(is_reversed, high, low), is_reversed


def _action_interval(policy: Policy, table: Table, action: int) -> tuple[np.ndarray, np.ndarray]:
    """The probabilities at which each row gets the action, with no capacity; (1, 0) if at none."""
    positive_from, negative_until = np.ones(len(table)), np.zeros(len(table))
    for fitted in policy.thresholds:
        inside = fitted.constraint.covers(table)
        if fitted.constraint.label > 0:
            positive_from[inside] = np.minimum(positive_from[inside], expit(fitted.threshold))
        else:
            negative_until[inside] = np.maximum(negative_until[inside], expit(fitted.threshold))

    # The thresholds cut [0, 1] into ranges, in each of which the cheapest allowed action is taken.
    costs = with_multipliers(policy.costs(table), policy.multipliers, table)
    zeros, ones = np.zeros(len(table)), np.ones(len(table))
    lows, highs = [], []
    for (start, end, barred), (other_start, other_end, also_barred) in product(
        [(zeros, positive_from, []), (positive_from, ones, [policy.negative_action])],
        [(zeros, negative_until, policy.alarm_actions), (negative_until, ones, [])],
    ):
        allowed = [at for at in range(len(policy.action_names)) if at not in barred + also_barred]
        if action in allowed:
            low, high = optimal_interval(
                CostMatrix(costs.values[:, :, allowed]), allowed.index(action)
            )
            lows.append(np.maximum(low, np.maximum(start, other_start)))
            highs.append(np.minimum(high, np.minimum(end, other_end)))
    low, high = np.clip([lows, highs], 0, 1)
    exists = high - low > _MIN_INTERVAL
    return low.min(axis=0, where=exists, initial=1), high.max(axis=0, where=exists, initial=0)


def cost_sliders(data: BinaryPredictions) -> list[Context]:
    """Sensitivity analyses: one for the cost ratio, and one for each region's factor.

    A slider's `stops` hold the figures by factor. Counts and costs are per 1,000 rows.
    """
    scheme = data.policy.scheme
    by_costs = replace(data.policy, scheme=scheme.without(scheme.all(RateLimit)))
    policies = data.predictions.policies
    if data.has_other_actions:
        policies = [by_costs] * len(policies)
    if any(policy.score_constraints for policy in policies):
        return []  # other costs would need a refit

    stops = {ratio: _ratio_figures(data, policies, by_costs, ratio) for ratio in _COST_RATIOS}
    sliders = [{"stops": stops, "stated": 1, "region": None}]
    for term in scheme.all(RegionCost):
        factors = sorted({*_REGION_FACTORS, term.factor})
        stops = {factor: _region_figures(data, policies, term, factor) for factor in factors}
        sliders.append(
            {"stops": stops, "stated": term.factor, "region": str(term.region), "error": term.error}
        )
    return sliders


def _ratio_figures(
    data: BinaryPredictions, policies: list[Policy], by_costs: Policy, ratio: float
) -> dict[str, str]:
    """The figures if every cost on a positive row were multiplied by `ratio`."""

    def rescale(policy: Policy) -> Policy:
        if policy.action_costs is None:
            return policy.with_costs(policy.scheme + ClassCosts(1, ratio), data.table)
        on_negatives, on_positives = policy.action_costs.amounts
        scaled = [
            Formula(f"{ratio} * ({cost})") if isinstance(cost, Formula) else ratio * cost
            for cost in on_positives
        ]
        action_costs = replace(policy.action_costs, amounts=[on_negatives, scaled])
        return replace(policy, action_costs=action_costs)

    actions = _decide(data, [rescale(policy) for policy in policies], is_as_stated=ratio == 1)
    predicted = actions != data.policy.negative_action
    if data.has_actions:
        masks = {name: actions == i for i, name in enumerate(data.action_names)}
    else:
        masks = {"Flagged": predicted, "False alarms": predicted & ~data.positive}
    masks["Missed"] = ~predicted & data.positive
    figures = _figures(data, rescale(_median_policy(policies)), data.cv.dataset.imputed, masks)

    costs = rescale(by_costs).costs(data.table)
    incurred = costs.incurred(data.cv.outcome, actions)
    saved = best_constant_policy(data, costs)["costs"] - incurred
    figures["Cost"] = per_thousand(data.cv.share @ incurred)
    figures["Saved against no model"] = per_thousand(data.cv.share @ saved)
    return figures


def _region_figures(
    data: BinaryPredictions, policies: list[Policy], term: RegionCost, factor: float
) -> dict[str, str]:
    """The figures if the region had this factor."""
    extra = replace(term, factor=factor / term.factor)
    median, *by_fold = (
        policy.with_costs(policy.scheme + extra, data.table)
        for policy in (_median_policy(policies), *policies)
    )
    actions = _decide(data, by_fold, is_as_stated=factor == term.factor)
    predicted = actions != data.policy.negative_action
    false_negative, false_positive = ~predicted & data.positive, predicted & ~data.positive
    inside = term.region.contains(data.table)
    masks = {
        "Missed there": false_negative & inside,
        "False alarms there": false_positive & inside,
        "Missed in all": false_negative,
        "False alarms in all": false_positive,
    }
    return _figures(data, median, data.table[np.flatnonzero(inside)], masks)


def _decide(data: BinaryPredictions, policies: list[Policy], is_as_stated: bool) -> np.ndarray:
    """The actions of each fold's policy on its own test rows, within the capacity."""
    if is_as_stated and not data.has_other_actions:
        return data.predictions.actions
    by_fold = []
    for fold, policy in enumerate(policies):
        rows = np.flatnonzero(data.cv.fold == fold)
        table, F = data.table[rows], data.log_odds[rows]
        actions = policy.actions(table, F)
        # Not `decide`, which raises if under these costs the capacity breaks a rate constraint.
        if data.cv.capacity is not None:
            savings = policy.savings(table, F)
            actions = apply_capacity(actions, data.cv.capacity, savings, policy.default_action)
        by_fold.append(actions)
    return np.concatenate(by_fold)


def _figures(
    data: BinaryPredictions, policy: Policy, table: Table, masks: dict[str, np.ndarray]
) -> dict[str, str]:
    """The table's thresholds, if they alone decide, and then the count of each mask."""
    figures = {}
    if not data.has_actions and data.cv.capacity is None and len(table):
        figures["Flag from a risk of"] = value_range(_row_thresholds(policy, table)[0], percent)
    return figures | {heading: in_thousand(data.share @ mask) for heading, mask in masks.items()}
