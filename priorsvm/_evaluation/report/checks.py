"""Whether each thing that the expert said held, and whether it helped."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from priorsvm._evaluation.report.estimates import Estimate
from priorsvm._evaluation.report.trial import Trial
from priorsvm._evaluation.report.wording import percent, quoted
from priorsvm._model.review import EVERYWHERE, NEAR_THE_DATA, ON_THE_TRAINING_ROWS, KnowledgeRecord
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._bounds import LOWER, Bound
from priorsvm.schemes._invariance import Invariance
from priorsvm.schemes._monotone import MonotonicConstraint
from priorsvm.schemes._rate_constraints import Guarantee, RateConstraint
from priorsvm.schemes._rules import Rule

_TOGETHER = "all together"
_HALF = 0.5  # a rule is in doubt if it is surely wrong about most of its rows
_ROUNDING = 1e-12
_HOLDS = {  # the weakest first
    ON_THE_TRAINING_ROWS: "The model keeps this on the training rows, so new rows may differ.",
    NEAR_THE_DATA: "The model is held to this near the data, and may stray elsewhere.",
    EVERYWHERE: "The model keeps this everywhere, for any row.",
}
_BROKEN = "No. It assumes that new rows are like the earlier ones, and these seem to differ."
_NO_ROWS = "No held-out row could test it."


@dataclass(frozen=True)
class Gain:
    """What a piece of knowledge adds, against the same model without it."""

    verdict: str
    cost: float  # saved per row


@dataclass(frozen=True)
class Check:
    said: str
    holds: str
    finding: str  # on the held-out rows
    is_doubtful: bool
    can_help: bool  # unlike a cap or a promise, which is a wish
    gain: Gain | None


@dataclass(frozen=True)
class Checks:
    each: list[Check]
    together: Gain | None


def checks_of(trial: Trial) -> Checks:
    """Of the statement that judges, and of anything more that the reported model was told."""
    held = trial.held
    own = held.policies[0].scheme.terms
    records = {
        record.get_name(): record
        for record in (*held.costs.terms, *own)
        if isinstance(record, MonotonicConstraint | Bound | Rule | Invariance | RateConstraint)
    }
    each = [_check(trial, record) for record in records.values()]
    has_several = sum(check.gain is not None for check in each) > 1
    return Checks(each, _gain(held.gains, _TOGETHER) if has_several else None)


def _check(trial: Trial, record: Scheme) -> Check:
    held = trial.held
    reviews = [one for fold in held.reviews for one in fold if one["name"] == record.get_name()]
    finding, is_doubtful = _finding(trial, record, reviews)
    is_limit = isinstance(record, RateConstraint)
    holds = _holds(reviews)
    if is_doubtful and reviews and isinstance(record, Guarantee):
        holds = _BROKEN
    return Check(
        said=" ".join(record.describe(*map(quoted, held.names))),
        holds=holds,
        finding=finding,
        is_doubtful=is_doubtful,
        can_help=not is_limit,
        gain=_gain(held.gains, record.get_name()),
    )


def _holds(reviews: list[KnowledgeRecord]) -> str:
    """The weakest claim that any fold makes."""
    if not reviews:
        return "The reported model has no record of keeping this."
    claims = [str(review["holds"]) for review in reviews]
    weakest = next((claim for claim in _HOLDS if claim in claims), claims[0])
    return _HOLDS.get(weakest, f"The model keeps this {weakest}.")


def _finding(trial: Trial, record: Scheme, reviews: list[KnowledgeRecord]) -> tuple[str, bool]:
    """What the held-out rows show, and whether that speaks against it."""
    if isinstance(record, RateConstraint):
        return _of_limit(trial, record)
    if isinstance(record, Bound):
        return _of_bound(trial, record)
    if isinstance(record, Rule):
        return _of_rule(trial, record)
    return _of_direction(reviews)


def _of_limit(trial: Trial, limit: RateConstraint) -> tuple[str, bool]:
    of_positives = limit.label > 0
    mistaken = trial.flagged(trial.held.actions) != of_positives
    rate = trial.rate(mistaken, (trial.positive == of_positives) & limit.covers(trial.table))
    if rate is None:
        return _NO_ROWS, False
    seen = f"On held-out rows, {_ranged(rate)} were {'missed' if of_positives else 'flagged'}"
    if rate.value <= limit.cap + _ROUNDING:
        return f"{seen}: within the limit.", False
    if rate.low <= limit.cap:
        return f"{seen}: above the limit, by no more than chance explains.", False
    return f"{seen}: surely above the limit.", True


def _of_bound(trial: Trial, bound: Bound) -> tuple[str, bool]:
    rate = trial.positive_rate(bound.covers(trial.table))
    if rate is None:
        return _NO_ROWS, False
    is_refuted = rate.high < bound.value if bound.side == LOWER else rate.low > bound.value
    verb = "goes" if is_refuted else "does not go"
    return f"{_covered(trial, rate)}, which {verb} against it.", is_refuted


def _of_rule(trial: Trial, rule: Rule) -> tuple[str, bool]:
    inside = rule.region.contains(trial.table)
    rate = trial.positive_rate(inside)
    if rate is None:
        return _NO_ROWS, False
    flagged = np.average(trial.flagged(trial.held.actions), weights=trial.share * inside)
    is_refuted = rate.high < _HALF if rule.label > 0 else rate.low > _HALF
    return f"{_covered(trial, rate)}, and {percent(flagged)} were flagged.", is_refuted


def _of_direction(reviews: list[KnowledgeRecord]) -> tuple[str, bool]:
    figures = (review.get("fresh_pairs_broken") for review in reviews)
    broken = [figure for figure in figures if isinstance(figure, float)]
    if not broken:
        return "", False
    if not any(broken):
        return "No spot check found the risk going the other way.", False
    share = percent(float(np.mean(broken)))
    return f"The risk went the other way in {share} of spot checks.", False


def _gain(gains: pd.DataFrame | None, name: str) -> Gain | None:
    if gains is None or name not in gains.index:
        return None
    return Gain(gains.verdict[name], float(gains.cost_gain[name]))


def _covered(trial: Trial, rate: Estimate) -> str:
    positive = quoted(trial.held.names[0])
    return f"Of the held-out rows that it covers, {_ranged(rate)} were {positive}"


def _ranged(rate: Estimate) -> str:
    return f"{percent(rate.value)} (likely {percent(rate.low)} to {percent(rate.high)})"
