"""A fit's bounds on the risk: checked before it, and reviewed after it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from priorsvm._model.predictor import Predictor
from priorsvm._model.review import KnowledgeRecord
from priorsvm._problem.constraints import ConvexTerm, SavedValues, is_satisfied
from priorsvm.schemes._bounds import TargetBound
from priorsvm.schemes._clamp import Clamp
from priorsvm.schemes._knowledge import Sample


def is_broken_by_clamp(term: ConvexTerm, clamp: Clamp, predictor: Predictor) -> bool:
    """Whether the solved term's constraints fail once the function is clamped."""
    snapshot = SavedValues([term])
    is_moved = False
    for probe in term.linked_variables:
        if probe.points is not None and probe.variable.value is not None:
            F = predictor.unclamped(probe.points)
            clamped = replace(clamp, strict=False)(probe.points, F)
            is_moved |= bool((clamped != F).any())
            seen = np.where(probe.functionals.is_value, clamped, 0)  # a clamped function is level
            probe.variable.value = np.where(clamped == F, probe.variable.value, seen)
    is_broken = is_moved and not is_satisfied(term)
    snapshot.restore()
    return is_broken


def for_drawn_points(predictor: Predictor) -> Predictor:
    """The predictor for points of our own making, at which a bound's rule may be undefined."""
    return replace(predictor, clamp=replace(predictor.clamp, strict=False))


def review_bounds(sample: Sample, predictor: Predictor) -> list[KnowledgeRecord]:
    """A record for each bound, with figures on the training rows."""
    if not predictor.clamp.implied_regions:
        return []
    unclamped = predictor.unclamped(sample.X)

    def share(marked: np.ndarray, among: np.ndarray) -> float | None:
        return float(np.average(marked, weights=sample.weight * among)) if among.any() else None

    reviews: list[KnowledgeRecord] = []
    for reach in predictor.clamp.implied_regions:
        bound = reach.bound
        inside = bound.covers(sample.X)
        observed = {"observed_rate": share(sample.y > 0, inside)}
        if isinstance(bound, TargetBound):
            observed = {"targets_within": share(bound.side * (sample.y - bound.value) >= 0, inside)}
        reviews.append(
            {
                "name": bound.get_name(),
                "holds": "everywhere",
                "rows": float(sample.weight @ inside),
                "rows_reached": float(sample.weight @ reach.covers(sample.X, {})),
                "rows_active": share(bound.side * (unclamped - bound.limit) < 0, inside),
                **observed,
            }
        )
    return reviews
