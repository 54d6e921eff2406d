"""What the reported model did on the held-out rows, in the units of the user's costs and target."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from scipy.special import expit, ndtri

from priorsvm._data.sampling import LEVEL
from priorsvm._data.splits import Split, Subset
from priorsvm._decision.policy import Policy
from priorsvm._evaluation.baselines import (
    CONSTANT,
    FLAG_ALL,
    FLAG_NONE,
    FLAG_REGION,
    ONE_ACTION,
    dummy_actions,
)
from priorsvm._evaluation.inputs import ComparisonData, has_transformer, prior_estimator
from priorsvm._evaluation.out_of_fold import Predictions
from priorsvm._evaluation.report.formatting import (
    Estimate,
    amount,
    in_thousand,
    number,
    quoted,
    value_range,
)
from priorsvm._evaluation.results import CVResults
from priorsvm.exceptions import InfeasibleError, InputError
from priorsvm.schemes._canonical import CanonicalScheme
from priorsvm.schemes._cost_matrix import POSITIVE
from priorsvm.schemes._costs import ClassCosts
from priorsvm.schemes._rate_constraints import RateConstraint

Context: TypeAlias = dict[str, Any]  # values for a template

_COST_QUANTILES = (0.05, 0.95)  # a formula's extremes would each disclose one row's value
_MIN_BIN_SIZE = 50  # fewer rows say little, and might disclose one
_MAX_BINS = 10


class ReportedModel:
    """The model that the page is about. Its arrays have an entry for each of `cv.rows`."""

    def __init__(self, results: CVResults) -> None:
        self.results = results
        self.name = results.reported
        self.cv = cv = results.cv
        self.dataset = dataset = cv.dataset
        self.predictions = results.predictions[self.name]
        self.table = dataset.imputed[cv.rows]
        self.positive = cv.outcome == POSITIVE
        # Unlike `cv.share`, this gives the held-out rows exactly the stated prevalence.
        self.share = dataset.scheme.population_shares(self.positive, cv.weight)
        self.is_binary = not (dataset.is_continuous or dataset.labels.is_multiclass)
        self.has_two_errors = dataset.scorer.policy.action_costs is None
        self.mean_cost = cv.share @ results.costs[self.name]

        # Its scheme, and those of its folds' policies that speak of the caller's columns.
        self.scheme = results.scheme
        self.policies = self.predictions.policies if self.is_binary else []
        estimator = results.estimators.get(self.name)
        self.has_log_target = getattr(prior_estimator(estimator), "log_target", False)
        if estimator is None and self.policies:
            self.scheme = self.policies[0].scheme
        self.has_stated_costs = results.has_stated_costs(self.name)
        if has_transformer(estimator) and self.scheme.columns != []:
            self.scheme, self.policies = CanonicalScheme(), []

        is_named = isinstance(dataset.target_name, str)
        self.target = quoted(dataset.target_name) if is_named else "the target"
        prefix = f"{dataset.target_name} = " if is_named else ""  # for labels such as 1 or yes
        labels = dataset.labels.outcomes
        is_telling = not dataset.labels.are_conventional and isinstance(labels[0], str)
        self.classes = [quoted(y if is_telling else f"{prefix}{y}") for y in labels]

    def cost(self, per_row: float) -> float:
        """A mean cost as the page gives it: for 1,000 cases, or for a number that of one."""
        if self.dataset.is_squared:
            return np.sqrt(per_row)
        return per_row if self.dataset.is_continuous else 1000 * per_row

    def saving(self, test: pd.Series) -> Estimate:
        """What the model saves, from the t-test of another's costs against its own.

        A difference of squared errors becomes that of their roots, which keeps every sign.
        """
        figures = test[["difference", "ci_low", "ci_high"]].astype(float).fillna(0).to_numpy()
        lower = max(self.mean_cost + min(test.difference, 0), 0)
        sizes = [self.cost(lower + abs(each)) - self.cost(lower) for each in figures]
        return Estimate(*np.copysign(sizes, figures))

    def decide_under(self, costs: CanonicalScheme) -> tuple[list[Policy], np.ndarray]:
        """Each fold's policy under other costs, and their actions on the same probabilities."""
        assert self.predictions.F is not None
        policies = [policy.with_costs(costs, self.table) for policy in self.policies]
        by_fold = []
        for fold, policy in enumerate(policies):
            rows = np.flatnonzero(self.cv.fold == fold)
            F = self.predictions.F[rows]
            by_fold.append(self.cv.folds[fold].decide(policy, self.table[rows], F))
        return policies, np.concatenate(by_fold)

    @cached_property
    def can_change_costs(self) -> bool:
        """Whether it decides by the stated costs of the two errors, and could by others."""
        if not (self.policies and self.has_stated_costs and self.has_two_errors):
            return False
        try:
            self.decide_under(self.dataset.scheme.costs_only() + ClassCosts(1, 2))
        except (InputError, InfeasibleError):  # its constraints hold only under the fitted costs
            return False
        return True

    def rate(self, marked: np.ndarray, among: np.ndarray, level: float = LEVEL) -> Estimate | None:
        """The marked share of some rows, with Wilson's interval, or None if there are no rows."""
        cv = self.cv
        weight = cv.weight * among
        if not weight.any():
            return None
        rate = float(np.average(marked, weights=weight))
        n_trials = cv.units.binomial_size(cv.sum_by_row(weight), cv.sum_by_row(weight * marked))
        shrink = ndtri((1 + level) / 2) ** 2 / n_trials
        centre = (rate + shrink / 2) / (1 + shrink)
        margin = np.sqrt(shrink * rate * (1 - rate) + shrink**2 / 4) / (1 + shrink)
        return Estimate(rate, max(centre - margin, 0.0), min(centre + margin, 1.0))


def action_names(policy: Policy) -> list[str]:
    if policy.action_costs is None:
        return ["not flagged", "flagged"]
    return [quoted(name) for name in policy.action_names]


def alternatives(model: ReportedModel, reference: str) -> list[Context]:
    """The rows of `Comparison.table(reference=model.name)`, and first the best without a model.

    The table may lack that one, which is then tested in the same way.
    """
    cv, dataset = model.cv, model.dataset
    dummies = cv.collect([fold.predict_dummies() for fold in cv.folds])
    if FLAG_ALL in dummies:
        dummies[FLAG_NONE] = Predictions(np.zeros(len(cv.rows), np.intp))
    results = replace(model.results, predictions=dummies | model.results.predictions)
    table = results.summary(model.name)
    violating_models = results.violating_models(dataset.scheme.all(RateConstraint))
    uniform = [name for name in dummies if name != FLAG_REGION]
    no_model = min(uniform, key=lambda name: (name in violating_models, table.cost[name]))
    hidden = [model.name, *uniform] + [FLAG_REGION] * results.is_region_baseline_empty
    others = [n for n in table.index if n not in hidden or n == reference != model.name]
    return [
        {
            "name": name,
            "cost": model.cost(table.cost[name]),
            "saving": model.saving(table.loc[name]),
            "verdict": "breaks" if name in violating_models else table.verdict[name],
        }
        for name in dict.fromkeys([no_model, *others])
    ]


def best_alternative(found: list[Context]) -> str | None:
    """The cheapest of the `alternatives` that are clearly cheaper than the model."""
    cheaper = {each["name"]: each["cost"] for each in found if each["verdict"] == "cheaper"}
    return min(cheaper, key=cheaper.__getitem__, default=None)


def uniform_choice(dataset: ComparisonData) -> dict[str, str]:
    """The title of the baseline that gives all cases one action or value, chosen on all rows."""
    rows = np.flatnonzero(dataset.units.counts)
    everything = Subset(rows, dataset.units.counts[rows])
    chosen = dummy_actions(dataset, Split(everything, everything))
    if CONSTANT in chosen:
        return {CONSTANT: f"predicting {number(chosen[CONSTANT][0])} for every case"}
    if ONE_ACTION in chosen:
        action = action_names(dataset.scorer.policy)[chosen[ONE_ACTION][0]]
        return {ONE_ACTION: f"choosing {action} for every case"}
    return {}


def error_costs(model: ReportedModel) -> Context | None:
    """What each of the two errors costs outside the cost regions, if costs were stated for them."""
    scheme, table = model.dataset.scheme, model.dataset.imputed
    if not scheme.cost_terms:
        return None
    outside = np.ones(len(table), bool)
    for region in scheme.cost_regions:
        outside &= ~region.contains(table)
    costs = scheme.cost_matrix(table[outside] if outside.any() else table)
    fp, fn = (value_range(np.quantile(each, _COST_QUANTILES)) for each in (costs.fp, costs.fn))
    is_net = costs.values.diagonal(axis1=1, axis2=2).any()  # of the right decisions' costs
    return {"fp": fp, "fn": fn, "mean_fn": costs.fn.mean(), "is_net": is_net}


def action_costs(model: ReportedModel) -> list[tuple[str, ...]]:
    """Each stated action, and its cost for each class."""
    policy = model.dataset.scorer.policy
    if not (policy.scheme.actions and policy.action_costs):
        return []
    by_class = (map(amount, each) for each in policy.action_costs.amounts)
    return list(zip(action_names(policy), *by_class, strict=True))


def outcomes(model: ReportedModel) -> list[tuple[str, str, str]]:
    """Kinds of cases, how many of 1,000 are of each, and what the model made of them."""
    outcome, actions, share = model.cv.outcome, model.predictions.actions, model.share
    rows = []
    if model.dataset.is_continuous:
        for side, excess in {"low": outcome - actions, "high": actions - outcome}.items():
            if total := share @ (excess > 0):
                by = f"by {number(share @ np.maximum(excess, 0) / total)} on average"
                rows.append((f"Predicted too {side}", in_thousand(total), by))
        if exact := share @ (outcome == actions):  # as at a bound
            rows.append(("Predicted exactly", in_thousand(exact), ""))
        return rows
    names = action_names(model.dataset.scorer.policy)
    for at, label in enumerate(model.classes):
        shares = np.bincount(actions, share * (outcome == at))
        listed = ", ".join(f"{in_thousand(shares[i])} {names[i]}" for i in np.flatnonzero(shares))
        rows.append((f"Truly {label}", in_thousand(shares.sum()), listed))
    return rows


def accuracy(model: ReportedModel) -> tuple[Estimate | None, Estimate | None]:
    """The sensitivity and the specificity, where any but the negative action counts as flagging."""
    is_flagged = model.predictions.actions != model.dataset.scorer.policy.negative_action
    return model.rate(is_flagged, model.positive), model.rate(~is_flagged, ~model.positive)


def calibration(model: ReportedModel) -> list[Context]:
    """The mean probability and the share of positives in each bin, and last in all rows.

    The bins weigh about the same, and equal probabilities share one.
    """
    cv, proba = model.cv, expit(model.predictions.F)
    n_effective = cv.units.effective_size(cv.sum_by_row(cv.weight))
    n_bins = int(np.clip(round(n_effective) // _MIN_BIN_SIZE, 1, _MAX_BINS))
    _, rank = np.unique(proba, return_inverse=True)
    weight = np.bincount(rank, cv.weight)
    quantile = (np.cumsum(weight) - weight / 2) / weight.sum()
    bin_index = np.minimum((quantile * n_bins).astype(int), n_bins - 1)[rank]

    def summarise(inside: np.ndarray, level: float) -> Context:
        expected = np.average(proba, weights=model.share * inside)
        _, low, high = _positive_rate(model, inside, level)
        observed = _positive_rate(model, inside, LEVEL)
        return {"proba": expected, "observed": observed, "is_off": not low <= expected <= high}

    occupied = np.unique(bin_index[cv.weight > 0])
    bonferroni_level = 1 - (1 - LEVEL) / len(occupied)
    bins = [summarise(bin_index == i, bonferroni_level) for i in occupied]
    return [*bins, summarise(bin_index >= 0, LEVEL)]  # which shows a drift too slight for one bin


def _positive_rate(model: ReportedModel, among: np.ndarray, level: float) -> Estimate:
    """The positives' share of these rows, at the population's prevalence."""
    rate, prevalence = model.rate(model.positive, among, level), model.dataset.scheme.prevalence
    assert rate is not None
    if prevalence is None:
        return rate
    observed = np.average(model.positive, weights=model.cv.weight)
    odds_ratio = prevalence / (1 - prevalence) * (1 - observed) / observed
    return Estimate(*(odds_ratio * p / (odds_ratio * p + 1 - p) for p in rate))
