"""The thresholds that keep promises about new rows. Costs decide whatever these leave open."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product

import numpy as np

from priorsvm._data.checks import listing
from priorsvm._data.table import Table
from priorsvm.exceptions import InfeasibleError
from priorsvm.schemes._rate_constraints import Guarantee, RateConstraint
from priorsvm.schemes._rules.whole_region import WholeRegionRule

_CLEARANCE = 1e-7  # so that rounding loses no row that ties with the one at the threshold
_ROUNDING = 1e-9


@dataclass(frozen=True)
class DecisionThreshold:
    """In the promise's region, a row is taken for its class if label·F reaches the margin."""

    promise: (
        RateConstraint | WholeRegionRule
    )  # a cap or a rule only under costs that came after the fit
    margin: float

    @classmethod
    def of(
        cls, promise: Guarantee, F: np.ndarray, weight: np.ndarray, allowed: float
    ) -> DecisionThreshold:
        """From F on unseen rows of its class and region, of which this share may be mistaken."""
        margins = promise.label * F
        rising = np.argsort(margins)
        spared = np.count_nonzero(np.cumsum(weight[rising]) / weight.sum() <= allowed + _ROUNDING)
        return cls(promise, float(margins[rising[spared]] - _CLEARANCE))

    @property
    def threshold(self) -> float:
        """The value of F from which rows are flagged, or up to which they are passed."""
        return self.promise.label * self.margin


def keeping(
    pledges: list[DecisionThreshold], table: Table, F: np.ndarray, scores: np.ndarray
) -> np.ndarray:
    """The scores, raised or lowered where a pledge needs the other decision."""
    for pledge in pledges:
        keener = np.maximum if pledge.promise.label > 0 else np.minimum
        inside = pledge.promise.covers(table)
        scores = np.where(inside, keener(scores, F - pledge.threshold), scores)
    return scores


def require_compatible(pledges: list[DecisionThreshold], table: Table) -> None:
    """Refuse if, among rows like these, some risk would have to be both flagged and passed."""
    flagging = [pledge for pledge in pledges if pledge.promise.label > 0]
    passing = [pledge for pledge in pledges if pledge.promise.label < 0]
    for low, high in product(flagging, passing):
        overlap = low.promise.covers(table) & high.promise.covers(table)
        if low.threshold <= high.threshold and overlap.any():
            both = listing([low.promise.get_name(), high.promise.get_name()])
            raise InfeasibleError(
                f"No threshold on this model keeps {both} together. Loosen or drop one of them."
            )
