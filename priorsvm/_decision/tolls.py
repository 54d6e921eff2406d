"""Meet caps on mistakes by making those mistakes dearer, and leave the risks alone.

Among all decisions that meet a cap, the cheapest are the least-cost decisions after a constant,
the toll, has been added to the cost of each capped mistake (Neyman and Pearson's lemma).
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from priorsvm._data.checks import listing
from priorsvm._data.table import Table
from priorsvm.exceptions import InfeasibleError
from priorsvm.schemes._compiled import CompiledScheme
from priorsvm.schemes._cost_matrix import CostMatrix
from priorsvm.schemes._knowledge import Sample
from priorsvm.schemes._rate_constraints import RateLimit

_FREE_ROUNDS = 10  # in which tolls may fall again; afterwards they only rise, and so settle
_MOST_ROUNDS = 300
_CLEARANCE = 1e-7  # in log-odds, between the threshold and the last row that it has to catch
_ROUNDING = 1e-12
_WIDEST_GAP = 3.0  # the next row counts as no further off than this multiple of the toll
_LARGEST_LOG_ODDS = 200.0  # keeps a toll finite


@dataclass(frozen=True)
class LagrangeMultiplier:
    """How one cap is met."""

    cap: RateLimit
    amount: float  # in the unit of the stated costs
    log_odds: float  # getting every row right from here on meets the cap, under any costs


@dataclass(frozen=True, eq=False)
class ScoredSample:
    """Labelled rows and their log-odds, on which the caps have to hold."""

    sample: Sample
    F: np.ndarray

    def take(self, rows: np.ndarray) -> ScoredSample:
        return ScoredSample(self.sample._take(rows, self.sample.weight[rows]), self.F[rows])


@dataclass(frozen=True, eq=False)
class _Priced:
    """Evidence with its costs and its caps' regions worked out once, for many rounds of tolls."""

    F: np.ndarray
    weight: np.ndarray
    costs: CostMatrix
    inside: dict[int, np.ndarray]  # by the cap's id, since a region's function need have no hash

    @classmethod
    def of(cls, scheme: CompiledScheme, caps: list[RateLimit], rows: ScoredSample) -> _Priced:
        table = rows.sample.X
        inside = {id(cap): cap.covers(table) for cap in caps}
        return cls(rows.F, rows.sample.weight, scheme.cost_matrix(table), inside)


def with_tolls(costs: CostMatrix, tolls: list[LagrangeMultiplier], table: Table) -> CostMatrix:
    """The costs of these rows, with each toll added where its cap applies."""
    for toll in tolls:
        costs = costs.dearer(toll.cap.label, toll.amount * toll.cap.covers(table))
    return costs


def find_tolls(
    scheme: CompiledScheme, caps: list[RateLimit], evidence: list[ScoredSample]
) -> list[LagrangeMultiplier]:
    """The least tolls that meet all the caps, found by setting one at a time until none moves.

    The first evidence is the training rows.
    """
    counted = [[_Priced.of(scheme, caps, rows) for rows in _counted(cap, evidence)] for cap in caps]
    tolls = [
        LagrangeMultiplier(cap, 0.0, cap.label * min(_sufficient_margin(cap, rows) for rows in own))
        for cap, own in zip(caps, counted, strict=True)
    ]
    for round_ in range(_MOST_ROUNDS):
        before = list(tolls)
        for at, toll in enumerate(before):
            others = _others(tolls, at)
            amount = max(_least_toll(scheme, toll.cap, others, rows) for rows in counted[at])
            if round_ >= _FREE_ROUNDS:
                amount = max(amount, toll.amount)
            tolls[at] = replace(toll, amount=amount)
        rising = [new for new, old in zip(tolls, before, strict=True) if new != old]
        if not rising:
            return _clear_of_ties(scheme, tolls, counted, evidence[0])
        if max(toll.amount for toll in tolls) > scheme.unit * np.exp(2 * _LARGEST_LOG_ODDS):
            break
    raise InfeasibleError(
        f"No threshold on these risks meets {listing(toll.cap.get_name() for toll in rising)} "
        "together. Loosen or drop one of them, or use a more flexible kernel."
    )


def toll_for_signs(
    scheme: CompiledScheme, cap: RateLimit, trained: ScoredSample
) -> LagrangeMultiplier:
    """For an F whose sign meets the cap: the least toll at which the costs let enough of it stand.

    Costs overrule the sign where a mistake costs nothing, and a toll makes it cost something.
    """
    (rows,) = _counted(cap, [trained])
    table = rows.sample.X
    at_stake = scheme.cost_matrix(table).error_costs(np.full(len(table), cap.label > 0))
    needed = np.where(at_stake > 0, 0, _ROUNDING * scheme.unit - (1 + _CLEARANCE) * at_stake)
    is_right = (rows.F >= 0) == (cap.label > 0)
    needed = np.where(is_right, needed, needed.max())
    return LagrangeMultiplier(cap, _exceeded_by_at_most(cap.cap, needed, rows.sample.weight), 0.0)


def _clear_of_ties(
    scheme: CompiledScheme,
    tolls: list[LagrangeMultiplier],
    counted: list[list[_Priced]],
    trained: ScoredSample,
) -> list[LagrangeMultiplier]:
    """Raise each toll halfway to the next training row, unless that breaks another cap.

    No decision on those rows changes. But many rows may share the last risk that had to be caught,
    and the slightest change in that risk, as between folds, should not lose them all.
    """

    def meets_all(tolls: list[LagrangeMultiplier]) -> bool:
        return all(
            toll.amount >= _least_toll(scheme, toll.cap, _others(tolls, at), rows)
            for at, toll in enumerate(tolls)
            for rows in counted[at]
        )

    for at, toll in enumerate(tolls):
        if toll.amount:
            covered = trained.take(np.flatnonzero(toll.cap.covers(trained.sample.X)))
            priced = _Priced.of(scheme, [each.cap for each in tolls], covered)
            needed = _needed(scheme, toll.cap, _others(tolls, at), priced)
            caught = needed[needed <= toll.amount].max(initial=0)
            next_row = needed[needed > toll.amount].min(initial=_WIDEST_GAP * toll.amount)
            raised = replace(toll, amount=max(toll.amount, float(caught + next_row) / 2))
            trial = [*tolls[:at], raised, *tolls[at + 1 :]]
            if meets_all(trial):
                tolls = trial
    return tolls


def _others(tolls: list[LagrangeMultiplier], at: int) -> list[LagrangeMultiplier]:
    return tolls[:at] + tolls[at + 1 :]


def _counted(cap: RateLimit, evidence: list[ScoredSample]) -> list[ScoredSample]:
    """The rows that could make the capped mistake, from each part that has some."""
    parts = [part.take(np.flatnonzero(cap.at_risk(part.sample))) for part in evidence]
    return [part for part in parts if len(part.F)]


def _least_toll(
    scheme: CompiledScheme, cap: RateLimit, others: list[LagrangeMultiplier], rows: _Priced
) -> float:
    """The toll at which all but the cap's share of these rows are decided rightly."""
    needed = _needed(scheme, cap, others, rows)
    return max(_exceeded_by_at_most(cap.cap, needed, rows.weight), 0.0)


def _needed(
    scheme: CompiledScheme, cap: RateLimit, others: list[LagrangeMultiplier], rows: _Priced
) -> np.ndarray:
    """The toll from which each row is taken for one of the cap's class."""
    costs = rows.costs
    for toll in others:
        costs = costs.dearer(toll.cap.label, toll.amount * rows.inside[id(toll.cap)])
    positive = np.full(len(rows.F), cap.label > 0)
    log_odds_against = np.minimum(_CLEARANCE - cap.label * rows.F, _LARGEST_LOG_ODDS)
    needed = costs.error_costs(~positive) * np.exp(log_odds_against) - costs.error_costs(positive)
    return np.where(needed == 0, _ROUNDING * scheme.unit, needed)  # any toll ends a tie


def _sufficient_margin(cap: RateLimit, rows: _Priced) -> float:
    """The value of label·F that all but the cap's share of these rows reach."""
    return -_exceeded_by_at_most(cap.cap, _CLEARANCE - cap.label * rows.F, rows.weight)


def _exceeded_by_at_most(share: float, values: np.ndarray, weight: np.ndarray) -> float:
    """The least of the values above which lies no more than this share of the weight."""
    falling = np.argsort(-values)
    shares_so_far = np.cumsum(weight[falling]) / weight.sum()
    spared = np.count_nonzero(shares_so_far <= share * (1 + _ROUNDING))
    return float(values[falling[min(int(spared), len(values) - 1)]])
