"""Rows that are kept from the fit, so that a promise about new rows can rest on them."""

from __future__ import annotations

import math
import zlib
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import bdtr, expit

from priorsvm._data.splits import Splitter, Subset
from priorsvm._data.table import Table
from priorsvm._decision.policy import Policy
from priorsvm._decision.thresholds import DecisionThreshold, require_compatible
from priorsvm._model.review import KnowledgeRecord
from priorsvm.exceptions import InputError
from priorsvm.schemes._rate_constraints import Guarantee

_SHARE_HELD = 0.4  # of the rows that count, unless the promise needs more
_ENOUGH_MISTAKES = 100  # expected at the cap; with these, the threshold is precise
_FEWEST_LEFT = 10  # of the rows that count, to learn from


@dataclass(frozen=True, eq=False)
class CalibrationSet:
    """Held-out rows of a promise's class and region."""

    promise: Guarantee
    held: Subset  # among the caller's rows
    weight: np.ndarray  # that is held out of each
    size: float  # the effective one: they are as much evidence as so many independent, equal rows
    mistakes: int  # allowed among so many

    def pledge(self, F: np.ndarray) -> DecisionThreshold:
        """From F on these rows."""
        return DecisionThreshold.of(self.promise, F, self.weight, self.mistakes / self.size)

    def review(self, pledge: DecisionThreshold, gives_risks: bool) -> KnowledgeRecord:
        """The promise's record in `knowledge_`."""
        return {
            "name": self.promise.get_name(),
            "holds": "on new rows, with the stated confidence",
            "rows_held_out": int(self.held.counts.sum()),
            "effective_rows": round(self.size),
            "mistakes_allowed": self.mistakes,
            "threshold": float(expit(pledge.threshold)) if gives_risks else pledge.threshold,
        }


def set_aside(
    promises: list[Guarantee], splitter: Splitter, filled: Table
) -> tuple[Subset, list[CalibrationSet]]:
    """The cases that are left to learn from, and a reserve for each promise.

    Rows of both classes go, so that the risks stay true. `filled` is the table without gaps.
    """
    units, lots = splitter.units, splitter.unit_entries
    is_positive = units.outcome[lots.rows] > 0
    weight = units.weight[lots.rows] * lots.counts
    changes = np.diff(np.sign(np.bincount(lots.unit, np.where(is_positive, 1, -1) * weight))) != 0
    # With one seed for all, samples of a few distinct rows would all get the same luck.
    random = np.random.default_rng(zlib.crc32(changes.tobytes()))
    place = random.permutation(lots.unit.max() + 1)[lots.unit]
    is_held = np.zeros(len(place), bool)
    reserves = []
    for promise in promises:
        inside = promise.covers(filled)[lots.rows]
        at_risk = inside & (is_positive == (promise.label > 0))
        places, unit = np.unique(place[at_risk], return_inverse=True)
        worth = _worth_of_a_unit(np.bincount(unit, weight[at_risk]), promise.cap)
        size, mistakes = _size(promise, len(places), worth, units.groups is not None)
        is_drawn = inside & (place <= places[size - 1])
        own = is_drawn & at_risk
        held = Subset(lots.rows[own], lots.counts[own])
        reserves.append(CalibrationSet(promise, held, weight[own], size * worth, mistakes))
        is_held |= np.isin(place, place[is_drawn])
    return splitter.holding_out(is_held).train, reserves


def pledging(
    policy: Policy,
    reserves: list[CalibrationSet],
    F: Callable[[np.ndarray], np.ndarray],
    trained: Table,
) -> tuple[Policy, list[KnowledgeRecord]]:
    """The policy with a pledge for each reserve, and their records. F takes positions of rows."""
    pledges = [reserve.pledge(F(reserve.held.rows)) for reserve in reserves]
    require_compatible(pledges, trained)
    reviews = [
        reserve.review(pledge, policy.has_proba)
        for reserve, pledge in zip(reserves, pledges, strict=True)
    ]
    return replace(policy, thresholds=pledges), reviews


def _worth_of_a_unit(weights: np.ndarray, cap: float) -> float:
    """As evidence about a rate of mistakes, in independent rows of equal weight.

    At worst the mistakes fall on the heaviest units, of which few make up the cap's share of the
    weight. Kish's formula takes mistakes to be unrelated to weights, and would break the promise.
    """
    if not len(weights):
        return 1.0
    shares = np.cumsum(np.append(0, np.sort(weights)[::-1])) / weights.sum()
    heaviest = np.interp(cap, shares, np.arange(len(shares)))
    return float(np.round(heaviest / (cap * len(weights)), 9))


def _size(promise: Guarantee, available: int, worth: float, are_groups: bool) -> tuple[int, int]:
    """How many units to hold out, and the mistakes allowed. More units would allow no more."""
    rate = promise.cap * worth  # the chance that one is mistaken
    needed = math.ceil(math.log1p(-promise.confidence) / math.log1p(-rate))  # if none may be

    def allowed(units: int) -> int:
        failure = bdtr(np.arange(units + 1), units, rate)
        return int(np.count_nonzero(failure <= 1 - promise.confidence)) - 1

    if available < needed + _FEWEST_LEFT:
        noun = "groups" if are_groups else "rows"
        kind = "positive" if promise.label > 0 else "negative"
        unequal = f" They differ in weight or size, so each counts as {worth:.2g}." * (worth < 1)
        raise InputError(
            f"The guarantee {promise.get_name()!r} needs {needed + _FEWEST_LEFT:,} {kind} {noun}: "
            f"{needed:,} to hold out, and {_FEWEST_LEFT} to learn from. There are {available:,}."
            f"{unequal} Add data, raise the cap, or lower the confidence."
        )
    most = int(max(needed, min(_SHARE_HELD * available, _ENOUGH_MISTAKES / rate)))
    sizes, mistakes = range(needed, most + 1), allowed(most)
    return sizes[bisect_left(sizes, mistakes, key=allowed)], mistakes
