"""A fit's bounds on the risk: checked before it, and reviewed after it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import sparse

from priorsvm._data.encoder import Encoder
from priorsvm._data.table import Table
from priorsvm._model.predictor import Predictor
from priorsvm._model.review import Review
from priorsvm._problem.constraints import LinearConstraint, Term
from priorsvm._statement.bounds import Bound
from priorsvm._statement.clamp import Clamp
from priorsvm._statement.directions import Direction
from priorsvm._statement.quantities import ValueBound
from priorsvm._statement.sample import Sample
from priorsvm._statement.statement import Statement
from priorsvm.exceptions import InfeasibleError, InputError
from priorsvm.kernels._sites import Sites


def clamp_for(statement: Statement, encoder: Encoder, rows: Table) -> Clamp:
    """The clamp for rows like these, which the encoder has read."""
    return Clamp.of(statement, rows, encoder.orders)


def checked_clamp(statement: Statement, encoder: Encoder, rows: Table) -> Clamp:
    """The clamp, unless the bounds contradict each other or cannot be carried exactly."""
    for bound in statement.all(Bound):
        _require_features(bound, statement.all(Direction), rows._carried)
    clamp = clamp_for(statement, encoder, rows)
    if doubts := clamp.doubts(rows):
        raise InputError(" ".join(doubts))
    if found := clamp.contradictions(rows):
        raise InfeasibleError(" ".join(found))
    return clamp


def _require_features(bound: Bound, directions: list[Direction], ignored: tuple[str, ...]) -> None:
    """A bound, and the directions that carry it, decide the risk wherever they apply."""
    regions = [region for record in (bound, *directions) for region in record.regions]
    if read := [name for region in regions for name in region.columns if name in ignored]:
        raise InputError(
            f"{bound.name!r} would make the risk depend on {read[0]!r}, which is ignored. "
            "Learn from that column, or leave it out of the rule."
        )


def is_broken_by_clamp(term: Term, clamp: Clamp, predictor: Predictor) -> bool:
    """Whether the solved term's constraints fail once the function is clamped."""
    from priorsvm._problem.terms import Snapshot, is_met

    snapshot = Snapshot.of([term])
    is_moved = False
    for probe in term.probes:
        if probe.points is not None and probe.variable.value is not None:
            F = predictor.unclamped(probe.points)
            clamped = replace(clamp, strict=False)(probe.points, F)
            is_moved |= bool((clamped != F).any())
            seen = np.where(probe.sites.are_values, clamped, 0)  # a clamped function is level
            probe.variable.value = np.where(clamped == F, probe.variable.value, seen)
    is_broken = is_moved and not is_met(term)
    snapshot.restore()
    return is_broken


def bounds_as_constraints(clamp: Clamp, points: Table, encoder: Encoder) -> list[LinearConstraint]:
    """What keeps F within the bounds at these points, so that the clamp leaves it alone there."""
    constraints = []
    for reach in clamp.reaches:
        bound = reach.bound
        if len(covered := points[reach.covers(points, {})]):
            matrix = bound.side * sparse.eye_array(len(covered), format="csr")
            floor = np.full(len(covered), bound.side * bound.log_odds)
            sites = Sites.at(encoder(covered))
            constraints.append(LinearConstraint(bound.name, sites, matrix, floor))
    return constraints


def for_drawn_points(predictor: Predictor) -> Predictor:
    """The predictor for points of our own making, at which a bound's rule may be undefined."""
    return replace(predictor, clamp=replace(predictor.clamp, strict=False))


def review_bounds(sample: Sample, predictor: Predictor) -> list[Review]:
    """A record for each bound, with figures on the training rows."""
    if not predictor.clamp.reaches:
        return []
    unclamped = predictor.unclamped(sample.X)

    def share(marked: np.ndarray, among: np.ndarray) -> float | None:
        return float(np.average(marked, weights=sample.weight * among)) if among.any() else None

    reviews: list[Review] = []
    for reach in predictor.clamp.reaches:
        bound = reach.bound
        inside = bound.contains(sample.X)
        observed = {"observed_rate": share(sample.y > 0, inside)}
        if isinstance(bound, ValueBound):
            observed = {"targets_within": share(bound.side * (sample.y - bound.risk) >= 0, inside)}
        reviews.append(
            {
                "name": bound.name,
                "holds": "everywhere",
                "rows": float(sample.weight @ inside),
                "rows_reached": float(sample.weight @ reach.covers(sample.X, {})),
                "rows_active": share(bound.side * (unclamped - bound.log_odds) < 0, inside),
                **observed,
            }
        )
    return reviews
