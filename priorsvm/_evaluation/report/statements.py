"""The data's verdict on each term of the scheme, with its evidence.

A verdict never comes from probing a model that was made to obey the term. It comes from the
hypothesis tests of `audit`, or from what the term changes on held-out rows.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from priorsvm._data.sampling import LEVEL
from priorsvm._data.table import Table
from priorsvm._evaluation.audit import as_hypothesis_test, estimate_beliefs, estimate_constraints
from priorsvm._evaluation.out_of_fold import Predictions
from priorsvm._evaluation.report.formatting import (
    Estimate,
    amount,
    count,
    in_thousand,
    likely,
    number,
    percent,
)
from priorsvm._evaluation.report.performance import ReportedModel, action_names
from priorsvm._evaluation.results import ablate
from priorsvm.schemes._actions import Actions
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._beliefs import (
    CANNOT_TELL,
    GOES_AGAINST,
    SUPPORTS,
    THE_CLASS,
    THE_PREDICTION,
    Belief,
    EffectBelief,
    FormulaBelief,
    ScoreBelief,
)
from priorsvm.schemes._bounds import Bound, TargetBound
from priorsvm.schemes._canonical import CanonicalScheme
from priorsvm.schemes._cost_matrix import POSITIVE
from priorsvm.schemes._costs import ClassCosts, ExampleDependentCosts, Prevalence
from priorsvm.schemes._hypothesis_test import HypothesisTest
from priorsvm.schemes._knowledge import KnowledgeRecord
from priorsvm.schemes._monotone import MonotonicConstraint, MonotonicScheme
from priorsvm.schemes._rate_constraints import RateConstraint
from priorsvm.schemes._rules import Rule
from priorsvm.schemes._weights import COST_METHODS

Finding = tuple[str, str]  # a verdict, and the evidence for it

WRONG_SIZE = "size is off"

_WITHOUT = "the model without one statement"
_NOT_GIVEN = "The model was not given this."
_NOT_MEASURED = CANNOT_TELL, "Its effect was not measured."
_ABLATION_FINDINGS = {
    "helps": (SUPPORTS, "Held-out cases were predicted better with it than without."),
    "hurts": (GOES_AGAINST, "Held-out cases were predicted worse with it than without."),
    "within noise": (CANNOT_TELL, "Held-out cases were predicted about as well without it."),
}
_CLASS_COSTS = {"fn": "A miss", "fp": "A false alarm", "tp": "A catch", "tn": "A right all-clear"}
_REGRESSION_COSTS = {"fn": "Each unit too low", "fp": "Each unit too high"}
_RATE_TOL = 1e-12
_SPREAD_QUANTILES = (0.05, 0.95)
_MIN_UNITS = 2  # that a term's spread holds
_MAX_RATIO = 1000  # that is written out, as is its inverse


class Statement(NamedTuple):
    text: str
    verdict: str
    evidence: str
    is_hard: bool  # whether it is a monotonic constraint, which could be a belief instead


def check_statements(model: ReportedModel, refit: bool) -> list[Statement]:
    """One for each term of the model and of the costs. Those that the data goes against lead."""
    checks = [_SchemeCheck(model, each, refit) for each in (model.scheme, model.dataset.scheme)]
    given = {(term.get_name(), checks[0].text(term)) for term in model.scheme.all(Scheme)}
    gains = vars(model.results).get("gains")  # only if this run has measured them
    ablated = zip(
        model.scheme.ablatable_terms, () if gains is None else gains.verdict, strict=False
    )
    harmful = [term for term, verdict in ablated if verdict == "hurts"]
    statements: dict[tuple[str, str], Statement] = {}
    for check in checks:
        for term in check.scheme.all(Scheme):
            key = term.get_name(), check.text(term)
            is_own_cost = check is checks[0] and _only_states_costs(term)
            if not term._is_term or key in statements or is_own_cost or isinstance(term, Actions):
                continue
            is_given = model.has_stated_costs if _only_states_costs(term) else key in given
            verdict, evidence = check.finding(term, is_given)
            if term in harmful:
                verdict, evidence = GOES_AGAINST, f"{evidence} {_ABLATION_FINDINGS['hurts'][1]}"
            evidence = evidence if is_given else f"{evidence} {_NOT_GIVEN}"
            is_hard = isinstance(term, MonotonicConstraint) and term.region is None
            statements[key] = Statement(key[1], verdict, evidence, is_hard)
    order = [GOES_AGAINST, WRONG_SIZE, SUPPORTS, CANNOT_TELL]
    return sorted(statements.values(), key=lambda each: order.index(each.verdict))


def _only_states_costs(term: Scheme) -> bool:
    return term._defines(*COST_METHODS) and not term._affects_fit()


class _SchemeCheck:
    """The findings on one scheme's terms. Each test runs once for all, and only if one needs it."""

    def __init__(self, model: ReportedModel, scheme: CanonicalScheme, refit: bool) -> None:
        self.model = model
        self.scheme = scheme
        self.refit = refit and model.results.can_refit
        self.dataset = model.dataset

    def text(self, term: Scheme) -> str:
        """What it states, its parts aside."""
        if isinstance(term, ClassCosts | ExampleDependentCosts):
            subjects = _REGRESSION_COSTS if self.dataset.is_continuous else _CLASS_COSTS
            amounts = {subject: getattr(term, key, 0) for key, subject in subjects.items()}
            return " ".join(f"{s} costs {amount(a)}." for s, a in amounts.items() if a)
        if isinstance(term, EffectBelief) and term.size is not None:  # in the unit of its evidence
            stated = self._effect(term, term.size)
            return f"{self.text(replace(term, size=None)).removesuffix('.')}: {stated}."
        classes = self.model.classes[::-1] if self.model.is_binary else ["high", "low"]
        of_parts = [line for part in term.get_parts() for line in part.describe(*classes)]
        own = [line for line in term.describe(*classes) if line not in of_parts]
        text, target = " ".join(own) or term.get_name(), self.model.target
        if isinstance(self.dataset.target_name, str):
            text = text.replace(f"{THE_CLASS.capitalize()} ", f"{target} ")
            text = text.replace(f"{THE_PREDICTION.capitalize()} ", f"The predicted {target} ")
        return text

    def finding(self, term: Scheme, is_given: bool) -> Finding:
        if isinstance(term, FormulaBelief | MonotonicScheme):
            return self._trend_finding(term)
        if isinstance(term, Bound | Rule):
            return self._region_finding(term)
        if isinstance(term, RateConstraint):
            return self._rate_finding(term)
        if isinstance(term, Prevalence):
            share = np.average(self.dataset.outcome, weights=self.dataset.total_weight)
            return CANNOT_TELL, f"The table, where it is {percent(share)}, cannot check that."
        if evidence := self._evidence_against(term):
            return GOES_AGAINST, f"In the data, {evidence}."
        judge = self._cost_finding if _only_states_costs(term) else self._ablation_finding
        verdict, evidence = judge(term, can_refit=is_given and self.refit)
        for region in term._regions():
            where = "there" if str(region) in self.text(term) else f"where {region}"
            n_cases = self.dataset.units.counts @ region.contains(self.dataset.imputed)
            evidence = f"{count(n_cases)} cases lie {where}. {evidence}"
        return verdict, evidence

    def _ablation_finding(self, term: Scheme, can_refit: bool) -> Finding:
        if not term._affects_fit():
            return CANNOT_TELL, "No test speaks for it or against it."
        if not can_refit:
            return _NOT_MEASURED
        results = self.model.results
        ablated = results.refit_with({_WITHOUT: ablate(self.scheme, [term])})
        return _ABLATION_FINDINGS[results.gains_over(ablated).verdict.item()]

    # Beliefs and monotonic constraints

    @cached_property
    def _trends(self) -> dict[Scheme, KnowledgeRecord]:
        """With `log_target`, beliefs are about log y, as they are in the fit."""
        scheme, data, table = self.scheme, self.dataset, self.dataset.imputed
        constraints = estimate_constraints(scheme, table, data)
        if self.model.has_log_target:
            scheme = scheme.for_regression(log_target=True)
            data = replace(data, y=np.log(np.where(data.y > 0, data.y, 1)))
        found = estimate_beliefs(scheme, table, data)
        pairs = zip(self.scheme.all(Belief), scheme.all(Belief), strict=True)
        return {**constraints, **{stated: found[each] for stated, each in pairs}}

    def _trend_finding(self, term: FormulaBelief | MonotonicScheme) -> Finding:
        record = self._trends[term]
        verdict = str(record["verdict"])
        figures = np.array([record["size"], record["low"], record["high"]], float)
        if not np.isfinite(figures).all():
            return verdict, "It could not be estimated from this table."
        size, stated = Estimate(*figures), getattr(term, "size", None)
        is_excluded = stated is not None and not size.low <= stated <= size.high
        if is_excluded and verdict != GOES_AGAINST:
            verdict = WRONG_SIZE
        if isinstance(term, ScoreBelief) and stated is not None:
            text = f"Its calibration slope is {likely(size)}, where 1 is ideal"
            if verdict == WRONG_SIZE:
                text += f": it {'under' if size.low > 1 else 'over'}states the differences"
            return verdict, f"{text}."
        trend = "It rises" if size.low > 0 else "It falls" if size.high < 0 else "No clear trend"
        advice = f" That would be a size of {number(size.value)}." * is_excluded
        return verdict, f"{trend}: {self._effect(term, size)}.{advice}"

    def _effect(self, term: FormulaBelief | MonotonicScheme, size: Estimate | float) -> str:
        """What a step in the term does, for a size that was estimated or stated."""
        model, (unit, step) = self.model, _step(term, self.dataset.imputed)
        show: Callable[[float], str]
        if not self.dataset.is_continuous:
            of = "" if model.is_binary else " of a higher class"
            effect, show = f"multiplies the odds{of}", _ratio
        elif model.has_log_target and isinstance(term, Belief):
            effect, show = f"multiplies {model.target}", _ratio
        else:
            effect, show = f"changes {model.target}", number
        if isinstance(size, Estimate):
            return f"{step} {effect} by {likely(size, lambda each: show(unit * each))}"
        return f"{step} {effect} by {show(unit * size)}"

    # Bounds and rules

    @cached_property
    def _test(self) -> HypothesisTest:
        return as_hypothesis_test(self.scheme, self.dataset.imputed, self.dataset)

    @cached_property
    def _contradictions(self) -> list[tuple[Scheme, str]]:
        return self.scheme.find_contradictions(self._test)

    def _evidence_against(self, term: Scheme) -> str | None:
        return next((evidence for each, evidence in self._contradictions if each == term), None)

    def _region_finding(self, term: Bound | Rule) -> Finding:
        """It is supported if its opposite is rejected even where it is likeliest to be broken."""
        dataset, inside = self.dataset, term._covers(self.dataset.imputed)
        if not dataset.units.counts @ inside:
            return CANNOT_TELL, "No case lies there."
        if evidence := self._evidence_against(term):
            return GOES_AGAINST, f"In the data, {evidence}."
        if isinstance(term, Bound):
            side, rejects_opposite = term.side, replace(term, side=-term.side)._check_pooled
        else:
            side, rejects_opposite = term.label, replace(term, label=-term.label).check_data
        if isinstance(term, TargetBound):
            marked, are = ~term.is_broken_by(dataset.y), "keep to it"
        else:
            marked, are = dataset.outcome == POSITIVE, f"are {self.model.classes[POSITIVE]}"
        shares = dataset.scheme.population_shares(marked, dataset.total_weight)

        def summary(counts: np.ndarray) -> tuple[str, str]:
            weight = shares * counts / np.maximum(dataset.units.counts, 1)
            return count(counts.sum()), percent(np.average(marked, weights=weight))

        n_cases, share = summary(dataset.units.counts * inside)
        reweighted = ", at the stated prevalence" * bool(dataset.scheme.prevalence)
        evidence = f"Of the {n_cases} cases that it covers, {share} {are}{reweighted}."
        if isinstance(term, TargetBound) and self.scheme.cost_terms:
            needed = percent(1 - term.max_share_beyond(self._test))
            evidence += f" By your costs, a true bound needs {needed}."
        test = replace(self._test, level=(1 - LEVEL) / 2)
        if not (worst := test._worst_case_subsets(term.region, side, cross_fit=False)):
            return CANNOT_TELL, evidence
        n_cases, share = summary(worst[-1]._units.counts)
        verdict = SUPPORTS if all(map(rejects_opposite, [test, *worst])) else CANNOT_TELL
        of_worst = f"Of the {n_cases} that look worst in hindsight, a harsh test, {share}."
        return verdict, f"{evidence} {of_worst}"

    # Preferences

    def _rate_finding(self, constraint: RateConstraint) -> Finding:
        model, scorer = self.model, self.dataset.scorer
        errors = scorer.errors(model.cv.outcome, model.predictions.actions)
        rate = model.rate(errors, among=model.cv.counted_by(constraint))
        if rate is None:
            return CANNOT_TELL, "No held-out case could test it."
        policy = scorer.policy
        error = policy.negative_action if constraint.label > 0 else policy.positive_actions[0]
        were = "were" if model.has_two_errors else "were given"
        observed = f"Of held-out ones, {likely(rate, percent)} {were} {action_names(policy)[error]}"
        if model.name in model.results.violating_models([constraint]):
            return GOES_AGAINST, f"{observed}: clearly above the limit."
        if rate.value > constraint.cap + _RATE_TOL:
            return CANNOT_TELL, f"{observed}: above the limit, which may be chance."
        if rate.high > constraint.cap:
            return CANNOT_TELL, f"{observed}: within the limit, which may be chance."
        return SUPPORTS, f"{observed}: within the limit."

    def _cost_finding(self, term: Scheme, can_refit: bool) -> Finding:
        """Whether the decisions were cheaper, by all stated costs, than without this one."""
        model, cv = self.model, self.model.cv
        if model.can_change_costs:
            _, actions = model.decide_under(self.scheme.without([term]).costs_only())
            without = {_WITHOUT: Predictions(actions)}
        elif can_refit:
            same = [each for each in model.scheme.all(Scheme) if each.get_name() == term.get_name()]
            without = model.results.refit_with({_WITHOUT: model.scheme.without(same)})
        else:
            return _NOT_MEASURED
        changed = model.share @ (without[_WITHOUT].actions != model.predictions.actions)
        if not changed:
            return CANNOT_TELL, "Stating it changed no decision."
        costs = model.results.costs[model.name].to_numpy()
        saving = model.saving(cv.t_test(cv.costs(without), costs).loc[_WITHOUT])
        effect = f"changed {in_thousand(changed)} decisions in 1,000, and saved {likely(saving)}"
        if self.dataset.is_continuous:
            effect = f"saved {likely(saving)} per case"
        verdict = SUPPORTS if saving.low > 0 else GOES_AGAINST if saving.high < 0 else CANNOT_TELL
        return verdict, f"Stating it {effect}."


def _step(term: FormulaBelief | MonotonicScheme, table: Table) -> tuple[float, str]:
    """The rise in the term for which its effect is given, as a number and in words."""
    if isinstance(term, MonotonicScheme):
        name = term.column
        if name in table.categories:
            return 1.0, f"the average step up in {name}"
        values, suffix = table[name], " day(s)" if name in table.schema.time_types else ""
    elif term.formula.is_condition:
        beyond = ", beyond its columns’ own effects," * (len(term.formula.columns) > 1)
        return 1.0, f"this condition{beyond}"
    else:
        name = "the score" if isinstance(term, ScoreBelief) else term.formula.text
        values, suffix = term.formula(table), ""
    if np.isin(values, (0, 1)).all():
        return 1.0, f"{name} being 1, not 0,"
    # A power of ten by which the values commonly differ. For whole numbers it is at least 1.
    spread = np.ptp(np.quantile(values, _SPREAD_QUANTILES)) or np.ptp(values) or 1
    unit = float(f"1e{math.floor(math.log10(spread / _MIN_UNITS))}")
    if np.mean(values == np.round(values)) > 0.5:  # an imputed mean is not whole
        unit = max(unit, 1.0)
    return unit, f"{number(unit)}{suffix} more in {name}"


def _ratio(logarithm: float) -> str:
    if logarithm > math.log(_MAX_RATIO):
        return f"over {number(_MAX_RATIO)}"
    if logarithm < -math.log(_MAX_RATIO):
        return f"under {number(1 / _MAX_RATIO)}"
    return number(math.exp(logarithm))
