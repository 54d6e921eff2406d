"""Rows that are kept from the fit, so that a promise about new rows can rest on them."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import expit

from priorsvm._data.checks import require_rows
from priorsvm._data.repeats import observations
from priorsvm._data.table import Table
from priorsvm._decisions.pledges import Pledge, require_compatible
from priorsvm._decisions.policy import Policy
from priorsvm._model.batch import Batch
from priorsvm._model.review import Review
from priorsvm._statement.promises import Promise
from priorsvm.exceptions import InputError

_SHARE_HELD = 0.4  # of the rows that count, unless the promise needs more
_ENOUGH_MISTAKES = 100  # expected at the cap; with these, the threshold is precise
_FEWEST_LEFT = 10  # of the rows that count, to learn from
_MOST_OBSERVATIONS = 10**7  # of a table of counts, that take part in the draw


@dataclass(frozen=True, eq=False)
class Reserve:
    """Independent rows of a promise's class and region."""

    promise: Promise
    rows: np.ndarray  # among the caller's

    def review(self, pledge: Pledge, gives_risks: bool) -> Review:
        """The promise's record in `knowledge_`."""
        return {
            "name": self.promise.name,
            "holds": "on new rows, with the stated confidence",
            "rows_held_out": len(self.rows),
            "mistakes_allowed": self.promise.allowed_mistakes(len(self.rows)),
            "threshold": float(expit(pledge.threshold)) if gives_risks else pledge.threshold,
        }


@dataclass(frozen=True, eq=False)
class _Draw:
    """Observations in a random order. Those of one unit stay together."""

    rows: np.ndarray  # of each observation, among the caller's
    units: np.ndarray  # never falling
    home: np.ndarray  # for each of the caller's rows, the set of repeats to which it belongs
    noun: str  # for a unit

    def shares(self, is_held: np.ndarray) -> np.ndarray:
        """How much of each of the caller's rows goes with these observations."""
        homes = self.home[self.rows]
        sets = self.home.max() + 2  # the last is that of rows with no weight
        held = np.bincount(homes, is_held, sets)
        return (held / np.bincount(homes, minlength=sets).clip(min=1))[self.home]


def set_aside(
    promises: list[Promise], given: Batch, filled: Table, groups: np.ndarray | None
) -> tuple[Batch, list[Reserve]]:
    """The rows with the weight that is left to learn from, and a reserve for each promise.

    Rows of both classes go, so that the risks stay true. `filled` is the table without gaps.
    """
    is_whole = given.weight == np.rint(given.weight)
    require_rows("sample_weight", given.weight, is_whole, "a whole number under a guarantee")
    draw = _draw_rows(given) if groups is None else _draw_groups(given, groups)
    is_held = np.zeros(len(draw.rows), bool)
    reserves = []
    for promise in promises:
        inside = promise.covers(filled)[draw.rows]
        counts = inside & (given.y[draw.rows] == promise.label)
        units, first = np.unique(draw.units[counts], return_index=True)
        size = _size(promise, len(units), draw.noun)
        reserves.append(Reserve(promise, draw.rows[counts][first[:size]]))
        is_held |= np.isin(draw.units, draw.units[inside & (draw.units <= units[size - 1])])
    return replace(given, weight=given.weight * (1 - draw.shares(is_held))), reserves


def pledging(
    policy: Policy, reserves: list[Reserve], F: Callable[[np.ndarray], np.ndarray], trained: Table
) -> tuple[Policy, list[Review]]:
    """The policy with a pledge for each reserve, and their records. F takes positions of rows."""
    pledges = [Pledge.of(reserve.promise, F(reserve.rows)) for reserve in reserves]
    require_compatible(pledges, trained)
    reviews = [
        reserve.review(pledge, policy.gives_risks)
        for reserve, pledge in zip(reserves, pledges, strict=True)
    ]
    return replace(policy, pledges=pledges), reviews


def _size(promise: Promise, available: int, noun: str) -> int:
    """How many to hold out. More would be wasted unless they allowed one more mistake."""
    fewest = promise.fewest_rows
    if available < fewest + _FEWEST_LEFT:
        kind = "positive" if promise.label > 0 else "negative"
        raise InputError(
            f"The guarantee {promise.name!r} needs {fewest + _FEWEST_LEFT:,} {kind} {noun}: "
            f"{fewest:,} to hold out, and {_FEWEST_LEFT} to learn from. There are {available:,}. "
            "Add data, raise the cap, or lower the confidence."
        )
    most = int(max(fewest, min(_SHARE_HELD * available, _ENOUGH_MISTAKES / promise.share)))
    sizes = range(fewest, most + 1)
    return sizes[bisect_left(sizes, promise.allowed_mistakes(most), key=promise.allowed_mistakes)]


def _draw_rows(given: Batch) -> _Draw:
    """Each observation is a unit. Copies of one row are a single observation, as in tuning."""
    merged, distinct = given.merged()
    counts = observations(merged.table._features, merged.y, merged.weight)
    if counts.sum() > _MOST_OBSERVATIONS:
        counts = np.maximum(counts * _MOST_OBSERVATIONS // counts.sum(), 1)
    rows = np.random.default_rng(0).permutation(np.repeat(distinct.first, counts))
    return _Draw(rows, np.arange(len(rows)), distinct.home, "rows")


def _draw_groups(given: Batch, groups: np.ndarray) -> _Draw:
    """Each group is a unit, and its rows are in an order that has nothing to do with the risk."""
    random = np.random.default_rng(0)
    home = given.merged()[1].home
    kept = np.flatnonzero(given.weight)
    rows = kept[np.argsort(home[kept], kind="stable")]  # so that the caller's order has no say
    numbers, seen = pd.factorize(groups[rows])
    units = random.permutation(len(seen))[numbers]
    order = np.lexsort((random.random(len(rows)), units))
    return _Draw(rows[order], units[order], np.arange(len(given)), "groups")
