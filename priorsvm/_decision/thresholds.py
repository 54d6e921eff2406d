"""Rate constraints, met by moving the decisions and leaving the probabilities alone.

A guarantee is kept by a threshold on F, from a calibration set. A rate limit is met by adding a
Lagrange multiplier to the cost of that error: by the Neyman–Pearson lemma, the least-cost decisions
are then the cheapest of all that meet it.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product

import numpy as np

from priorsvm._data.checks import listing
from priorsvm._data.table import Table
from priorsvm.exceptions import InfeasibleError
from priorsvm.schemes._canonical import CanonicalScheme
from priorsvm.schemes._cost_matrix import CostMatrix
from priorsvm.schemes._knowledge import ScoredSample
from priorsvm.schemes._rate_constraints import Guarantee, RateConstraint, RateLimit, counted_rows
from priorsvm.schemes._rules import WholeRegionRule

DecisionConstraint = RateConstraint | WholeRegionRule

_FREE_ROUNDS = 10  # in which multipliers may fall again; afterwards they only rise, and so converge
_MAX_ROUNDS = 300
_CLEARANCE = 1e-7  # between a threshold and the last row that it must get right, and so its ties
_ROUNDING = 1e-12
_SHARE_ROUNDING = 1e-9
_MAX_RAISE = 3.0  # the next row counts as no further off than this multiple of the multiplier
_MAX_LOG_ODDS = 200.0  # keeps a multiplier finite


@dataclass(frozen=True)
class DecisionThreshold:
    """In the constraint's region, its class is predicted wherever label·F reaches the margin."""

    constraint: DecisionConstraint  # a guarantee, unless the costs came after the fit
    margin: float

    @classmethod
    def of(
        cls, guarantee: Guarantee, F: np.ndarray, weight: np.ndarray, allowed: float
    ) -> DecisionThreshold:
        """From F on a calibration set, of which the share `allowed` may be misclassified."""
        margin = -_upper_quantile(-guarantee.label * F, allowed + _SHARE_ROUNDING, weight)
        return cls(guarantee, margin - _CLEARANCE)

    @property
    def threshold(self) -> float:
        """The value of F from which rows are predicted positive, or up to which negative."""
        return self.constraint.label * self.margin

    def applied(self, table: Table, F: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """The scores, moved to the constraint's side of 0 wherever it requires that."""
        clip = np.maximum if self.constraint.label > 0 else np.minimum
        return np.where(self.constraint._covers(table), clip(scores, F - self.threshold), scores)


def crossed_thresholds(
    thresholds: list[DecisionThreshold],
) -> list[tuple[DecisionConstraint, DecisionConstraint]]:
    """The pairs of constraints under which some value of F would have to get both predictions."""
    return [
        (low.constraint, high.constraint)
        for low, high in product(thresholds, repeat=2)
        if low.constraint.label > high.constraint.label and low.threshold <= high.threshold
    ]


@dataclass(frozen=True)
class LagrangeMultiplier:
    """What is added to the cost of an error so that its rate limit is met."""

    constraint: RateLimit
    amount: float  # in the unit of the stated costs
    log_odds: float  # getting every row right from here on meets the limit, under any costs


def with_multipliers(
    costs: CostMatrix, multipliers: list[LagrangeMultiplier], table: Table
) -> CostMatrix:
    """The costs of these rows, with each multiplier added in its constraint's region."""
    for each in multipliers:
        costs = costs.penalised(each.constraint.label, each.amount * each.constraint._covers(table))
    return costs


def fit_multipliers(
    scheme: CanonicalScheme, limits: list[RateLimit], samples: list[ScoredSample]
) -> list[LagrangeMultiplier]:
    """The least multipliers that meet all limits on each sample, by cyclic coordinate updates.

    The first sample is the training rows.
    """
    searches: list[list[_MultiplierSearch]] = []
    for at, limit in enumerate(limits):
        counted = (each.take(counted_rows(limit, each.sample)) for each in samples)
        searches.append([_MultiplierSearch(scheme, limits, at, r) for r in counted if len(r.F)])

    def least(at: int, amounts: np.ndarray) -> float:
        return max(search.least(amounts) for search in searches[at])

    amounts = np.zeros(len(limits))
    for round_ in range(_MAX_ROUNDS):
        before = amounts.copy()
        for at in range(len(limits)):
            amounts[at] = max(least(at, amounts), before[at] if round_ >= _FREE_ROUNDS else 0)
        moved = [limits[at].get_name() for at in np.flatnonzero(amounts != before)]
        if not moved or amounts.max() > scheme.utility_unit * np.exp(2 * _MAX_LOG_ODDS):
            break
    if moved:
        raise InfeasibleError(
            f"No threshold on these probabilities meets {listing(moved)} together. Loosen or drop "
            "one of them, or use a more flexible kernel."
        )

    # Raise each multiplier halfway to the next training row, unless that breaks another limit. No
    # decision on those rows changes. But many rows may tie at the last probability that counted,
    # and the slightest change in it, as between folds, should not lose them all.
    for at in np.flatnonzero(amounts).tolist():
        covered = samples[0].take(limits[at]._covers(samples[0].sample.X))
        required = _MultiplierSearch(scheme, limits, at, covered).required(amounts)
        last = required[required <= amounts[at]].max(initial=0)
        following = required[required > amounts[at]].min(initial=_MAX_RAISE * amounts[at])
        raised = amounts.copy()
        raised[at] = max(amounts[at], (last + following) / 2)
        if all(amount >= least(other, raised) for other, amount in enumerate(raised)):
            amounts = raised
    return [
        LagrangeMultiplier(limit, amount, limit.label * min(s.sufficient_margin for s in own))
        for limit, amount, own in zip(limits, amounts.tolist(), searches, strict=True)
    ]


def multiplier_for_signs(
    scheme: CanonicalScheme, limit: RateLimit, trained: ScoredSample
) -> LagrangeMultiplier:
    """For an F whose sign meets the limit: the least multiplier at which enough signs stand.

    Costs override the sign where an error costs nothing, and the multiplier gives it a cost.
    """
    rows = trained.take(counted_rows(limit, trained.sample))
    cost = scheme.cost_matrix(rows.sample.X).error_costs(limit.label > 0)
    required = np.where(cost > 0, 0, _ROUNDING * scheme.utility_unit - (1 + _CLEARANCE) * cost)
    required = np.where((rows.F >= 0) == (limit.label > 0), required, required.max())
    return LagrangeMultiplier(limit, _upper_quantile(required, limit.cap, rows.sample.weight), 0.0)


class _MultiplierSearch:
    """The update of the multiplier of `limits[at]` on some rows, given the other multipliers."""

    def __init__(
        self, scheme: CanonicalScheme, limits: list[RateLimit], at: int, rows: ScoredSample
    ) -> None:
        table = rows.sample.X
        self.limit = limits[at]
        self.others = [(i, o.label, o._covers(table)) for i, o in enumerate(limits) if i != at]
        self.costs = scheme.cost_matrix(table)
        self.unit = scheme.utility_unit
        self.weight = rows.sample.weight
        self.log_odds_against = _CLEARANCE - self.limit.label * rows.F

    def required(self, amounts: np.ndarray) -> np.ndarray:
        """The multiplier from which each row is predicted to be of the limit's class."""
        costs = self.costs
        for at, label, inside in self.others:
            costs = costs.penalised(label, amounts[at] * inside)
        own, opposite = (costs.fn, costs.fp) if self.limit.label > 0 else (costs.fp, costs.fn)
        required = opposite * np.exp(np.minimum(self.log_odds_against, _MAX_LOG_ODDS)) - own
        return np.where(required == 0, _ROUNDING * self.unit, required)  # anything breaks a tie

    def least(self, amounts: np.ndarray) -> float:
        """The least multiplier that meets the limit."""
        return max(_upper_quantile(self.required(amounts), self.limit.cap, self.weight), 0.0)

    @property
    def sufficient_margin(self) -> float:
        """The value of label·F that all but the allowed share of the rows reach."""
        return -_upper_quantile(self.log_odds_against, self.limit.cap, self.weight)


def _upper_quantile(values: np.ndarray, share: float, weight: np.ndarray) -> float:
    """The least of the values above which lies no more than this share of the weight."""
    falling = np.argsort(-values)
    shares = np.cumsum(weight[falling]) / weight.sum()
    n_above = np.count_nonzero(shares <= share * (1 + _ROUNDING))
    return float(values[falling[min(int(n_above), len(values) - 1)]])
