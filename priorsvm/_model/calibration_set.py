"""Calibration sets: rows that are kept from the fit, on which a guarantee about new rows rests.

The threshold is an order statistic of F on them, as in the Neyman–Pearson umbrella algorithm of
Tong, Feng and Li.
"""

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
from priorsvm._decision.thresholds import DecisionThreshold
from priorsvm.exceptions import InputError
from priorsvm.schemes._compiled import CompiledScheme
from priorsvm.schemes._knowledge import KnowledgeRecord
from priorsvm.schemes._rate_constraints import Guarantee

_HELD_OUT_SHARE = 0.4  # of the rows that the guarantee speaks of, unless it needs more
_ENOUGH_ERRORS = 100  # expected at the limit; with these, the threshold is precise
_MIN_TRAINING_UNITS = 10  # of those rows, that are left to learn from


@dataclass(frozen=True, eq=False)
class CalibrationSet:
    """Held-out rows of a guarantee's class and region."""

    guarantee: Guarantee
    held: Subset  # among the caller's rows
    weight: np.ndarray  # that is held out of each
    size: float  # the effective sample size
    n_errors: int  # allowed among so many


def hold_out_calibration_sets(
    scheme: CompiledScheme, splitter: Splitter, imputed: Table
) -> tuple[Subset, list[CalibrationSet]]:
    """The cases that are left to learn from, and a calibration set for each guarantee.

    Rows of both classes are held out, so that the probabilities stay true.
    """
    units, entries = splitter.units, splitter.unit_entries
    is_positive = units.outcome[entries.rows] > 0
    weight = units.weight[entries.rows] * entries.counts
    majority = np.sign(np.bincount(entries.unit, np.where(is_positive, 1, -1) * weight))
    # With one seed for all, samples of a few distinct rows would all get the same luck.
    rng = np.random.default_rng(zlib.crc32((np.diff(majority) != 0).tobytes()))
    rank = rng.permutation(entries.unit.max() + 1)[entries.unit]
    is_held = np.zeros(len(rank), bool)
    calibration_sets = []
    for guarantee in dict.fromkeys(scheme.all(Guarantee)):
        inside = guarantee.covers(imputed)[entries.rows]
        applies = inside & (is_positive == (guarantee.label > 0))
        ranks, unit = np.unique(rank[applies], return_inverse=True)
        efficiency = _efficiency(np.bincount(unit, weight[applies]), guarantee.cap)
        size, n_errors = _size(guarantee, len(ranks), efficiency, units.groups is not None)
        is_drawn = inside & (rank <= ranks[size - 1])
        own = is_drawn & applies
        held = Subset(entries.rows[own], entries.counts[own])
        calibration_sets.append(
            CalibrationSet(guarantee, held, weight[own], size * efficiency, n_errors)
        )
        is_held |= np.isin(rank, rank[is_drawn])
    return splitter.holding_out(is_held).train, calibration_sets


def with_guarantees(
    policy: Policy,
    calibration_sets: list[CalibrationSet],
    F: Callable[[np.ndarray], np.ndarray],
    training_table: Table,
) -> tuple[Policy, list[KnowledgeRecord]]:
    """The policy with a threshold from each set, and their records. F takes positions of rows."""
    thresholds = []
    records: list[KnowledgeRecord] = []
    for each in calibration_sets:
        rate = each.n_errors / each.size
        found = DecisionThreshold.of(each.guarantee, F(each.held.rows), each.weight, rate)
        thresholds.append(found)
        records.append(
            {
                "name": each.guarantee.get_name(),
                "holds": "on new rows, with the stated confidence",
                "rows_held_out": int(each.held.counts.sum()),
                "effective_rows": round(each.size),
                "mistakes_allowed": each.n_errors,
                "threshold": float(expit(found.threshold)) if policy.has_proba else found.threshold,
            }
        )
    policy = replace(policy, thresholds=thresholds)
    policy.check_thresholds(training_table)
    return policy, records


def _efficiency(weights: np.ndarray, max_rate: float) -> float:
    """What a unit is worth as evidence about an error rate, in independent rows of equal weight.

    At worst the errors fall on the heaviest units, of which few make up `max_rate` of the weight.
    Kish's formula takes errors to be unrelated to weights, and would break the guarantee.
    """
    if not len(weights):
        return 1.0
    shares = np.cumsum(np.append(0, np.sort(weights)[::-1])) / weights.sum()
    heaviest = np.interp(max_rate, shares, np.arange(len(shares)))
    return float(np.round(heaviest / (max_rate * len(weights)), 9))


def _size(guarantee: Guarantee, n_units: int, efficiency: float, grouped: bool) -> tuple[int, int]:
    """How many units to hold out, and the errors allowed. More units would allow no more."""
    rate = guarantee.cap * efficiency  # the probability of an error on one
    needed = math.ceil(math.log1p(-guarantee.confidence) / math.log1p(-rate))  # with no error

    def allowed(size: int) -> int:
        failure = bdtr(np.arange(size + 1), size, rate)
        return int(np.count_nonzero(failure <= 1 - guarantee.confidence)) - 1

    if n_units < needed + _MIN_TRAINING_UNITS:
        noun = "groups" if grouped else "rows"
        kind = "positive" if guarantee.label > 0 else "negative"
        unequal = f" They differ in weight or size, so each counts as {efficiency:.2g}."
        raise InputError(
            f"The guarantee {guarantee.get_name()!r} needs {needed + _MIN_TRAINING_UNITS:,} {kind} "
            f"{noun}: {needed:,} to hold out, and {_MIN_TRAINING_UNITS} to learn from. There are "
            f"{n_units:,}.{unequal * (efficiency < 1)} Add data, raise the cap, or lower the "
            "confidence."
        )
    largest = int(max(needed, min(_HELD_OUT_SHARE * n_units, _ENOUGH_ERRORS / rate)))
    sizes, n_errors = range(needed, largest + 1), allowed(largest)
    return sizes[bisect_left(sizes, n_errors, key=allowed)], n_errors
