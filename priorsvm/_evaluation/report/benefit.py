"""Vickers and Elkin's decision curve: what flagging from each risk is worth."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import groupby

import numpy as np

from priorsvm._evaluation.report.charts import Plot, rounded_up
from priorsvm._evaluation.report.trial import Trial

_POINTS = 50
_RARELY_EXCEEDED = 0.99  # the quantile of the risks at which the curve may end
_BELOW_ZERO = 0.15  # the part of the chart's height that shows harm
_ROUNDING = 1e-12


@dataclass(frozen=True, eq=False)
class DecisionCurve:
    """Net benefit is positives caught per row, less false alarms times the threshold's odds."""

    thresholds: np.ndarray
    model: np.ndarray
    everyone: np.ndarray  # acting on no one has a net benefit of 0
    plot: Plot

    @property
    def useful(self) -> tuple[float, float] | None:
        """The longest stretch of thresholds on which the model beats acting on all or none."""
        is_ahead = self.model > np.maximum(self.everyone, 0) + _ROUNDING
        runs = groupby(range(len(is_ahead)), key=lambda at: is_ahead[at])
        longest = max((list(run) for ahead, run in runs if ahead), key=len, default=[])
        if len(longest) < 2:
            return None
        return self.thresholds[longest[0]], self.thresholds[longest[-1]]


def curve_of(trial: Trial, threshold: float | None) -> DecisionCurve:
    """The curve as far as the risks go, and at least to the rule's threshold."""
    risk = trial.risk
    most = rounded_up(max(float(np.quantile(risk, _RARELY_EXCEEDED)), threshold or 0))
    thresholds = most * np.arange(_POINTS) / _POINTS
    odds = thresholds / (1 - thresholds)
    positives = trial.share * trial.positive
    negatives = trial.share * ~trial.positive
    caught = np.array([positives @ (risk >= least) for least in thresholds])
    false_alarms = np.array([negatives @ (risk >= least) for least in thresholds])
    top = rounded_up(positives.sum())
    return DecisionCurve(
        thresholds=thresholds,
        model=caught - odds * false_alarms,
        everyone=positives.sum() - odds * negatives.sum(),
        plot=Plot.of(most, top, y_least=-_BELOW_ZERO * top),
    )
