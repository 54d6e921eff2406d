"""Meet caps on mistakes by making those mistakes dearer, and leave the risks alone.

Among all decisions that meet a cap, the cheapest are the least-cost decisions after a constant,
the toll, has been added to the cost of each capped mistake (Neyman and Pearson's lemma).
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from priorsvm._data.checks import listing
from priorsvm._data.table import Table
from priorsvm._statement.caps import Cap
from priorsvm._statement.costs import CostTable
from priorsvm._statement.sample import Sample
from priorsvm._statement.statement import Statement
from priorsvm.exceptions import InfeasibleError

_FREE_ROUNDS = 10  # in which tolls may fall again; afterwards they only rise, and so settle
_MOST_ROUNDS = 300
_CLEARANCE = 1e-7  # in log-odds, between the threshold and the last row that it has to catch
_ROUNDING = 1e-12
_LARGEST_LOG_ODDS = 200.0  # keeps a toll finite


@dataclass(frozen=True)
class Toll:
    """How one cap is met."""

    cap: Cap
    amount: float  # in the unit of the stated costs
    log_odds: float  # getting every row right from here on meets the cap, under any costs


@dataclass(frozen=True, eq=False)
class Evidence:
    """Labelled rows and their log-odds, on which the caps have to hold."""

    sample: Sample
    F: np.ndarray


def with_tolls(costs: CostTable, tolls: list[Toll], table: Table) -> CostTable:
    """The costs of these rows, with each toll added where its cap applies."""
    for toll in tolls:
        costs = costs.dearer(toll.cap.label, toll.amount * toll.cap.covers(table))
    return costs


def find_tolls(statement: Statement, caps: list[Cap], evidence: list[Evidence]) -> list[Toll]:
    """The least tolls that meet all the caps, found by setting one at a time until none moves."""
    counted = [_counted(cap, evidence) for cap in caps]
    tolls = [
        Toll(cap, 0.0, cap.label * min(_sufficient_margin(cap, rows) for rows in own))
        for cap, own in zip(caps, counted, strict=True)
    ]
    for round_ in range(_MOST_ROUNDS):
        before = list(tolls)
        for at, toll in enumerate(before):
            others = tolls[:at] + tolls[at + 1 :]
            amount = max(_least_toll(statement, toll.cap, others, rows) for rows in counted[at])
            if round_ >= _FREE_ROUNDS:
                amount = max(amount, toll.amount)
            tolls[at] = replace(toll, amount=amount)
        rising = [new for new, old in zip(tolls, before, strict=True) if new != old]
        if not rising:
            return tolls
        if max(toll.amount for toll in tolls) > statement.unit * np.exp(2 * _LARGEST_LOG_ODDS):
            break
    raise InfeasibleError(
        f"No threshold on these risks meets {listing(toll.cap.name for toll in rising)} together. "
        "Loosen or drop one of them, or use a more flexible kernel."
    )


def _counted(cap: Cap, evidence: list[Evidence]) -> list[Evidence]:
    """The rows that could make the capped mistake, from each part that has some."""
    counted = []
    for part in evidence:
        rows = np.flatnonzero(cap.counts(part.sample))
        if len(rows):
            counted.append(
                Evidence(part.sample._take(rows, part.sample.weight[rows]), part.F[rows])
            )
    return counted


def _least_toll(statement: Statement, cap: Cap, others: list[Toll], rows: Evidence) -> float:
    """The toll at which all but the cap's share of these rows are decided rightly."""
    table = rows.sample.X
    costs = with_tolls(statement.costs(table), others, table)
    positive = rows.sample.y > 0
    log_odds_against = np.minimum(_CLEARANCE - cap.label * rows.F, _LARGEST_LOG_ODDS)
    needed = costs.at_stake(~positive) * np.exp(log_odds_against) - costs.at_stake(positive)
    return max(_exceeded_by_at_most(cap.share, needed, rows.sample.weight), 0.0)


def _sufficient_margin(cap: Cap, rows: Evidence) -> float:
    """The value of label·F that all but the cap's share of these rows reach."""
    return -_exceeded_by_at_most(cap.share, _CLEARANCE - cap.label * rows.F, rows.sample.weight)


def _exceeded_by_at_most(share: float, values: np.ndarray, weight: np.ndarray) -> float:
    """The least of the values above which lies no more than this share of the weight."""
    falling = np.argsort(-values)
    shares_so_far = np.cumsum(weight[falling]) / weight.sum()
    spared = np.count_nonzero(shares_so_far <= share * (1 + _ROUNDING))
    return float(values[falling[min(int(spared), len(values) - 1)]])
