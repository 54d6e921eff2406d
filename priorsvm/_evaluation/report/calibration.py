"""Whether the risks come true."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from priorsvm._data.sampling import LEVEL
from priorsvm._evaluation.report.charts import Plot, rounded_up
from priorsvm._evaluation.report.estimates import Estimate
from priorsvm._evaluation.report.trial import Trial

_ROWS_IN_A_BIN = 50  # at least; fewer say little, and might give a row away
_MOST_BINS = 10


@dataclass(frozen=True)
class Bin:
    """Rows of similar risk."""

    risk: float
    observed: Estimate
    is_off: bool  # by more than chance explains, given how many bins are looked at


@dataclass(frozen=True)
class Calibration:
    bins: list[Bin]
    overall: Bin  # a drift too slight to show in any bin may still show here
    plot: Plot

    @property
    def worst(self) -> Bin | None:
        """The bin that is furthest off, if any is."""
        off = [one for one in self.bins if one.is_off]
        return max(off, key=lambda one: abs(one.risk - one.observed.value), default=None)


def calibration_of(trial: Trial) -> Calibration:
    place = _places(trial)
    occupied = np.unique(place[trial.weight > 0])
    strict_level = 1 - (1 - LEVEL) / len(occupied)  # Bonferroni's
    bins = [_bin(trial, place == at, strict_level) for at in occupied]
    most = rounded_up(max(max(one.risk, one.observed.high) for one in bins))
    return Calibration(
        bins=bins,
        overall=_bin(trial, np.ones(len(place), bool), LEVEL),
        plot=Plot.of(most, most),
    )


def _places(trial: Trial) -> np.ndarray:
    """Each entry's bin. Bins weigh about the same, and equal risks stay together."""
    rounds = trial.held.rounds
    evidence = rounds.units.effective_size(rounds.by_row(trial.weight))
    count = int(np.clip(round(evidence) // _ROWS_IN_A_BIN, 1, _MOST_BINS))
    _, rank = np.unique(trial.risk, return_inverse=True)
    weight = np.bincount(rank, trial.weight)
    middle = (np.cumsum(weight) - weight / 2) / weight.sum()
    return np.minimum((middle * count).astype(int), count - 1)[rank]


def _bin(trial: Trial, inside: np.ndarray, strict_level: float) -> Bin:
    risk = float(np.average(trial.risk, weights=trial.share * inside))
    observed = trial.positive_rate(inside)
    strict = trial.positive_rate(inside, strict_level)
    assert observed is not None and strict is not None
    return Bin(risk, observed, is_off=not strict.low <= risk <= strict.high)
