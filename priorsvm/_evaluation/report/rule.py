"""What to do, as a rule on the risk."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import compress

import numpy as np

from priorsvm._decision.policy import Policy
from priorsvm._evaluation.report.bands import Band, bands_of, risk_of, typical
from priorsvm._evaluation.report.trial import Trial, names_of_actions
from priorsvm._evaluation.report.wording import percent, quoted, span
from priorsvm._expressions.region import Region
from priorsvm.schemes._cost_matrix import PREDICT_POSITIVE
from priorsvm.schemes._rate_constraints import RateConstraint
from priorsvm.schemes._rules import WholeRegionRule

_MOST_PLACES = 12
_DECIMALS = 9  # thresholds that agree to so many are the same


@dataclass(frozen=True)
class Place:
    """A combination of regions that occurs in the table."""

    regions: list[str]
    rows: float
    threshold: str


@dataclass(frozen=True)
class Step:
    """One of several actions, and where along the risk it is taken."""

    action: str
    start: str
    end: str
    reach: float  # the share of rows for which it is best at some risk


@dataclass(frozen=True)
class Forced:
    """The threshold that a promise sets."""

    promise: str
    flags: bool  # from that risk on; or else it passes up to it
    is_regional: bool
    risk: float
    over_folds: str


@dataclass(frozen=True)
class Threshold:
    """The risk from which rows are flagged."""

    least: float
    lower_quartile: float
    upper_quartile: float
    most: float
    places: list[Place]
    unlisted: float  # rows in rarer combinations of regions
    is_set_by_place: bool
    reversed_share: float  # of the rows, in which low risks are flagged

    @property
    def is_fixed(self) -> bool:
        return self.least == self.most


@dataclass(frozen=True)
class Rule:
    """The reported model's way to decide. It has a threshold, or else steps."""

    threshold: Threshold | None
    steps: list[Step]
    costs_vary: bool
    forced: list[Forced]
    caps: list[str]
    unkept: list[str]  # stated caps and promises that this model was not given
    has_other_costs: bool  # than those by which it is judged
    default: str  # the action that takes up no capacity
    mildest: str


def rule_of(trial: Trial) -> Rule:
    held = trial.held
    policy = typical(held.policies)
    bands = bands_of(policy, held.table)
    names = [quoted(name) for name in held.names]
    actions = names_of_actions(policy)
    costs = policy.costs(held.table).values
    stated_costs = trial.judge.costs(held.table).values
    kept = {limit.get_name() for limit in _limits(policy)}
    stated = held.costs.all(RateConstraint)
    return Rule(
        threshold=_threshold(trial, policy, bands[PREDICT_POSITIVE])
        if policy.action_costs is None
        else None,
        steps=[] if policy.action_costs is None else _steps(trial, actions, bands),
        costs_vary=bool((costs != costs[0]).any()),
        forced=[_forced(trial, policy, at) for at in range(len(policy.thresholds))],
        caps=[line for toll in policy.multipliers for line in toll.cap.describe(*names)],
        unkept=[
            line for one in stated if one.get_name() not in kept for line in one.describe(*names)
        ],
        has_other_costs=trial.has_other_actions or not np.allclose(costs, stated_costs, atol=0),
        default=actions[policy.default_action],
        mildest=actions[policy.mildest],
    )


def _limits(policy: Policy) -> list[RateConstraint | WholeRegionRule]:
    return [*(toll.cap for toll in policy.multipliers), *(one.promise for one in policy.thresholds)]


def _deciding_regions(policy: Policy) -> list[Region]:
    priced = policy.scheme.cost_regions
    limited = [region for limit in _limits(policy) for region in limit.regions()]
    return list(dict.fromkeys(priced + limited))


def _threshold(trial: Trial, policy: Policy, band: Band) -> Threshold:
    held = trial.held
    start = band.turning_point.round(_DECIMALS)

    regions = _deciding_regions(policy)
    inside = np.reshape([region.contains(held.table) for region in regions], (-1, len(start)))
    kinds, kind = np.unique(inside.T, axis=0, return_inverse=True)
    kind = kind.ravel()
    rows = np.bincount(kind, held.counts)
    largest = sorted(np.argsort(-rows, kind="stable")[:_MOST_PLACES], reverse=True)
    places = [
        Place(
            regions=[str(region) for region in compress(regions, kinds[at])],
            rows=rows[at],
            threshold=span(start[kind == at], percent),
        )
        for at in largest
    ]
    lower, upper = np.quantile(start, [0.25, 0.75])
    return Threshold(
        least=start.min(),
        lower_quartile=lower,
        upper_quartile=upper,
        most=start.max(),
        places=places if len(places) > 1 else [],
        unlisted=np.delete(rows, largest).sum(),
        is_set_by_place=all(np.ptp(start[kind == at]) == 0 for at in largest),
        reversed_share=float(np.average(band.is_reversed, weights=held.counts)),
    )


def _steps(trial: Trial, names: list[str], bands: list[Band]) -> list[Step]:
    """The actions by rising risk, and last any that is never best."""

    def step(action: int) -> Step:
        band = bands[action]
        name = names[action]
        if not band.exists.any():
            return Step(name, "", "", 0.0)
        start = percent(np.median(band.low[band.exists]))
        end = percent(np.median(band.high[band.exists]))
        return Step(name, start, end, float(np.average(band.exists, weights=trial.held.counts)))

    def usual_start(action: int) -> float:
        band = bands[action]
        return float(np.median(band.low[band.exists])) if band.exists.any() else np.inf

    return [step(action) for action in sorted(range(len(bands)), key=usual_start)]


def _forced(trial: Trial, policy: Policy, at: int) -> Forced:
    promise = policy.thresholds[at].promise
    risks = np.array([risk_of(own.thresholds[at]) for own in trial.held.policies])
    return Forced(
        promise=" ".join(promise.describe(*map(quoted, trial.held.names))),
        flags=promise.label > 0,
        is_regional=promise.region is not None,
        risk=risk_of(policy.thresholds[at]),
        over_folds=span(risks, percent) if len(risks) > 1 else "",
    )
