"""The report's measurements: error rates, savings, calibration, net benefit and the ranking."""

from __future__ import annotations

import math
from itertools import groupby
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from scipy.special import expit, ndtri

from priorsvm._data.sampling import LEVEL
from priorsvm._decision.policy import Policy
from priorsvm._evaluation.baselines import FLAG_REGION, PLATT
from priorsvm._evaluation.cross_validation import CrossValidation
from priorsvm._evaluation.out_of_fold import Predictions
from priorsvm._evaluation.report.formatting import ChartAxes, LinearScale, ceil_to_tick, quoted
from priorsvm._evaluation.results import CVResults
from priorsvm.schemes._cost_matrix import POSITIVE, CostMatrix
from priorsvm.schemes._rate_constraints import RateConstraint

Context: TypeAlias = dict[str, Any]  # values for a template

_MIN_BIN_SIZE = 50  # fewer rows say little, and might disclose one
_MAX_BINS = 10
_CURVE_POINTS = 50
_CURVE_QUANTILE = 0.99  # of the probabilities, at which the decision curve may end
_CURVE_DEPTH = 0.15  # how far the chart reaches below 0, relative to its maximum
_CURVE_TOL = 1e-12
_MAX_IMPORTANCES = 10


class ConfidenceInterval(NamedTuple):
    value: float
    low: float
    high: float

    @classmethod
    def symmetric(cls, value: float, margin: float) -> ConfidenceInterval:
        return cls(value, value - margin, value + margin)


class BinaryPredictions:
    """The reported model's out-of-fold predictions, with an entry for each of `cv.rows`."""

    def __init__(self, cv: CrossValidation, predictions: Predictions) -> None:
        assert predictions.F is not None
        dataset = cv.dataset
        self.cv = cv
        self.predictions = predictions
        self.policy = dataset.scorer.policy  # with the stated costs; the model may have others
        self.table = dataset.imputed[cv.rows]
        self.log_odds = predictions.F
        self.proba = expit(predictions.F)
        self.positive = cv.outcome == POSITIVE
        self.predicted_positive = predictions.actions != self.policy.negative_action
        # Unlike `cv.share`, this gives the held-out rows exactly the stated prevalence.
        self.share = dataset.scheme.population_shares(self.positive, cv.weight)

        self.has_actions = self.policy.action_costs is not None
        self.action_names = action_names(self.policy)
        self.has_other_actions = action_names(predictions.policies[0]) != self.action_names
        target = dataset.target_name if isinstance(dataset.target_name, str) else ""
        self.class_names = [  # the positive class first; a bare number gets its column's name
            quoted(f"{target} = {label}" if target and not isinstance(label, str) else label)
            for label in dataset.labels.outcomes[::-1]
        ]

    def rate(
        self, marked: np.ndarray, among: np.ndarray, level: float = LEVEL
    ) -> ConfidenceInterval | None:
        """The marked share of some rows, with Wilson's interval, or None if there are no rows."""
        cv = self.cv
        weight = cv.weight * among
        if not weight.any():
            return None
        rate = float(np.average(marked, weights=weight))
        n_trials = cv.units.binomial_size(cv.sum_by_row(weight), cv.sum_by_row(weight * marked))
        shrink = ndtri((1 + level) / 2) ** 2 / n_trials
        centre = (rate + shrink / 2) / (1 + shrink)
        margin = math.sqrt(shrink * rate * (1 - rate) + shrink**2 / 4) / (1 + shrink)
        return ConfidenceInterval(rate, max(centre - margin, 0.0), min(centre + margin, 1.0))

    def positive_rate(self, among: np.ndarray, level: float = LEVEL) -> ConfidenceInterval | None:
        """The positives' share of these rows, at the population's prevalence."""
        rate = self.rate(self.positive, among, level)
        prevalence = self.policy.scheme.prevalence
        if rate is None or prevalence is None:
            return rate
        observed = np.average(self.positive, weights=self.cv.weight)
        odds_ratio = prevalence / (1 - prevalence) * (1 - observed) / observed
        return ConfidenceInterval(*(odds_ratio * p / (odds_ratio * p + 1 - p) for p in rate))


def action_names(policy: Policy) -> list[str]:
    if policy.action_costs is None:
        return ["Not flagged", "Flagged"]
    return [quoted(name) for name in policy.action_names]


def outcome(data: BinaryPredictions) -> Context:
    """What the model did, in shares of the population, and what it saved per row."""
    cv, actions = data.cv, data.predictions.actions
    positive, predicted = data.positive, data.predicted_positive
    costs = data.policy.costs(data.table)
    incurred = costs.incurred(cv.outcome, actions)
    no_model = best_constant_policy(data, costs)
    saved = no_model["costs"] - incurred
    margin = cv.critical_value * cv.standard_error(pd.DataFrame(saved)).item()
    return {
        "by_action": [
            (name, *(data.share @ ((actions == i) & own) for own in (positive, ~positive)))
            for i, name in enumerate(data.action_names)
        ],
        "true_positives": data.share @ (predicted & positive),
        "false_negatives": data.share @ (~predicted & positive),
        "false_positives": data.share @ (predicted & ~positive),
        "sensitivity": data.rate(predicted, among=positive),
        "specificity": data.rate(~predicted, among=~positive),
        "cost": cv.share @ incurred,
        "no_model": no_model,
        "saving": ConfidenceInterval.symmetric(cv.share @ saved, margin),
    }


def best_constant_policy(data: BinaryPredictions, costs: CostMatrix) -> Context:
    """The cheapest single action for all rows, or for a random share of them under a capacity.

    One that meets the rate constraints is preferred: acting on every row gives no false negative,
    and acting on none no false positive.
    """
    cv, policy = data.cv, data.policy
    by_action = costs.values[np.arange(len(cv.rows)), cv.outcome].T
    capacity = 1.0 if cv.capacity is None else cv.capacity
    candidates: list[Context] = []
    for action, incurred in enumerate(by_action):
        is_random = capacity < 1 and action != policy.default_action
        broken = 1 if action == policy.negative_action else -(action in policy.alarm_actions)
        constraints = policy.scheme.all(RateConstraint)
        candidates.append(
            {
                "action": action,
                "is_random": is_random,
                "costs": capacity * incurred + (1 - capacity) * by_action[policy.default_action],
                "is_feasible": all(not is_random and each.label != broken for each in constraints),
            }
        )
    return min(candidates, key=lambda each: (not each["is_feasible"], cv.share @ each["costs"]))


def calibration(data: BinaryPredictions) -> Context:
    """A reliability diagram. Its bins weigh about the same, and equal probabilities share one."""
    cv = data.cv
    n_effective = cv.units.effective_size(cv.sum_by_row(cv.weight))
    n_bins = int(np.clip(round(n_effective) // _MIN_BIN_SIZE, 1, _MAX_BINS))
    _, rank = np.unique(data.proba, return_inverse=True)
    weight = np.bincount(rank, cv.weight)
    quantile = (np.cumsum(weight) - weight / 2) / weight.sum()
    bin_index = np.minimum((quantile * n_bins).astype(int), n_bins - 1)[rank]

    def summarise(inside: np.ndarray, level: float) -> Context:
        proba = np.average(data.proba, weights=data.share * inside)
        interval = data.positive_rate(inside, level)
        is_off = interval is not None and not interval.low <= proba <= interval.high
        return {"proba": proba, "observed": data.positive_rate(inside), "is_off": is_off}

    occupied = np.unique(bin_index[cv.weight > 0])
    bonferroni_level = 1 - (1 - LEVEL) / len(occupied)
    bins = [summarise(bin_index == i, bonferroni_level) for i in occupied]
    off = [each for each in bins if each["is_off"]]
    limit = ceil_to_tick(max(max(each["proba"], each["observed"].high) for each in bins))
    return {
        "bins": bins,
        "worst": max(off, key=lambda b: abs(b["proba"] - b["observed"].value), default=None),
        "overall": summarise(bin_index >= 0, LEVEL),  # shows a drift too slight for any one bin
        "axes": ChartAxes(limit, limit),
    }


def decision_curve(data: BinaryPredictions, threshold: float | None) -> Context:
    """Vickers and Elkin's net benefit: true positives less false positives × the threshold's odds.

    The curve reaches as far as the probabilities do, and at least to the rule's threshold.
    """
    limit = ceil_to_tick(max(float(np.quantile(data.proba, _CURVE_QUANTILE)), threshold or 0))
    thresholds = limit * np.arange(_CURVE_POINTS) / _CURVE_POINTS
    odds = thresholds / (1 - thresholds)
    by_class = np.array([data.share * data.positive, data.share * ~data.positive])
    true, false = np.transpose([by_class @ (data.proba >= each) for each in thresholds])
    positives, negatives = by_class.sum(axis=1)
    model, treat_all = true - odds * false, positives - odds * negatives

    is_ahead = model > np.maximum(treat_all, 0) + _CURVE_TOL  # to treat none has a net benefit of 0
    runs = groupby(range(_CURVE_POINTS), key=lambda i: is_ahead[i])
    longest = max((list(run) for ahead, run in runs if ahead), key=len, default=[])
    top = ceil_to_tick(positives)
    return {
        "thresholds": thresholds,
        "model": model,
        "treat_all": treat_all,
        "useful": (thresholds[longest[0]], thresholds[longest[-1]]) if len(longest) > 1 else None,
        "axes": ChartAxes(limit, top, ymin=-_CURVE_DEPTH * top),
    }


def ranking(results: CVResults, reported: str, reference: str) -> Context:
    """The rows of `Comparison.table`, with 95% intervals."""
    if reference == reported and PLATT in results.predictions:
        reference = PLATT
    table = results.summary(reference)
    if results.is_region_baseline_empty and reference != FLAG_REGION:
        table = table.drop(FLAG_REGION)
    t = results.cv.critical_value
    methods: dict[str, Context] = {}
    for name, row in table.iterrows():
        inside = results.error_counts.loc[name].query("where == 'inside'").droplevel("where")
        methods[name] = row.to_dict() | {
            "name": name,
            "cost": ConfidenceInterval.symmetric(row.cost, t * row.cost_se),
            "difference": ConfidenceInterval.symmetric(row.difference, t * row.difference_se),
            "region_misses": inside.misses.to_dict(),
        }
    against_reported = results.summary(reported).verdict
    low = min(0.0, *(method["cost"].low for method in methods.values()))
    high = max(0.0, *(method["cost"].high for method in methods.values()))
    return {
        "methods": list(methods.values()),
        "reported": methods[reported],
        "reference": methods[reference],
        "has_default_reference": reference == PLATT,
        "cheaper": [name for name in methods if against_reported[name] == "cheaper"],
        "scale": LinearScale(low, high if high > low else 1.0, start=0, end=100),  # % of a cell
    }


def importance_shares(importances: pd.Series | None) -> Context | None:
    """The most important columns' shares of the total, and those of the others."""
    if importances is None:
        return None
    shares = (importances / (importances.sum() or 1)).sort_values(ascending=False, kind="stable")
    leading = shares[shares > 0].iloc[:_MAX_IMPORTANCES]
    return {"leading": list(leading.items()), "others": shares.iloc[len(leading) :].tolist()}
