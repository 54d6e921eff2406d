"""Search for a row at which both a floor and a lower ceiling apply.

One row of each cell settles it for plain rules. For formulas the cells are halved again and again,
and those that interval arithmetic rules out are dropped, until the work runs out.
"""

from __future__ import annotations

from itertools import cycle, islice

import numpy as np

from priorsvm._data.checks import listing
from priorsvm._data.table import Table
from priorsvm._expressions.intervals import Box, CellGrid, Interval
from priorsvm._expressions.mesh import draw_mesh
from priorsvm._expressions.region import is_function
from priorsvm.schemes._bounds.implied_region import ImpliedRegion, implied_region, orders_of
from priorsvm.schemes._monotone.constraint import MonotonicConstraint

_MOST_BOXES = 20_000  # that are halved at once
_MOST_HALVINGS = 120
_DRAWN_POINTS = 1000


def find_contradiction(floor: ImpliedRegion, ceiling: ImpliedRegion, rows: Table) -> str | None:
    """What is wrong, if the two are found to meet, in these rows or in any others."""
    witness = _witness(floor, ceiling, rows)
    return None if witness is None else _described(floor, ceiling, witness, "")


def contradiction_at(floor: ImpliedRegion, ceiling: ImpliedRegion, table: Table, row: int) -> str:
    """What is wrong at a row at which both apply."""
    return _described(floor, ceiling, table[[row]], f" in row {row} (counting from 0)")


def _described(floor: ImpliedRegion, ceiling: ImpliedRegion, witness: Table, place: str) -> str:
    needed = [*_needed(floor, witness), *_needed(ceiling, witness)]
    given = (
        f", given {listing(dict.fromkeys(item.get_name() for item in needed))}" if needed else ""
    )
    regions = [*floor.regions(), *ceiling.regions()]
    columns = dict.fromkeys(name for region in regions for name in region.columns)
    values = ", ".join(f"{name} = {_shown(witness[name][0])}" for name in columns)
    example = f" at {values}" if values else ""
    both = f" Both apply{place}{example}." if place or example else ""
    return (
        f"{floor.bound.get_name()!r} contradicts {ceiling.bound.get_name()!r}{given}.{both} "
        "Narrow a region, or loosen a bound."
    )


def _shown(value: str | float) -> str:
    return repr(value) if isinstance(value, str) else f"{value:.10g}"


def _needed(reach: ImpliedRegion, witness: Table) -> list[MonotonicConstraint]:
    """Directions that carry the bound to this row, of which none can be left out."""
    needed = reach.directions
    for direction in reach.directions:
        others = [other for other in needed if other is not direction]
        if implied_region(reach.bound, others, witness).covers(witness, {})[0]:
            needed = others
    return needed


def _witness(floor: ImpliedRegion, ceiling: ImpliedRegion, rows: Table) -> Table | None:
    """One row at which both apply."""

    def both_cover(table: Table, box: Box) -> np.ndarray:
        return floor.covers(table, box) & ceiling.covers(table, box)

    if (found := both_cover(rows, {})).any():
        return rows[found][:1]
    regions = [*floor.regions(), *ceiling.regions()]
    if any(map(is_function, regions)):
        return _among_drawn_points(floor, ceiling, rows)
    texts = _known_texts(rows, [*floor.directions, *ceiling.directions])
    cells = CellGrid.of(regions, rows, texts).with_other_category()
    places = cells.places()
    points = cells.rows(places)
    box = cells.box(places)
    spreads = {name: _centre_and_scale(rows[name]) for name in box}
    to_halve = cycle([name for name in cells.in_formulas if name in box])
    for name in [*islice(to_halve, _MOST_HALVINGS), None]:
        points = points.assign(**{at: _middle(side, *spreads[at]) for at, side in box.items()})
        if (found := both_cover(points, {})).any():
            return points[found][:1]
        undecided = np.flatnonzero(both_cover(points, box))
        if name is None or not 0 < len(undecided) <= _MOST_BOXES:
            break
        box = _halved(box, undecided, name, points[name][undecided])
        points = points[np.tile(undecided, 2)]
    return None


def _among_drawn_points(floor: ImpliedRegion, ceiling: ImpliedRegion, rows: Table) -> Table | None:
    """A function can only be tried, so try it on a mesh in each bound's region."""
    for region in (*floor.bound.regions(), *ceiling.bound.regions()):
        points = draw_mesh(region, rows, _DRAWN_POINTS, both_sides=False)
        if (found := floor.covers(points, {}) & ceiling.covers(points, {})).any():
            return points[found][:1]
    return None


def _known_texts(rows: Table, directions: list[MonotonicConstraint]) -> dict[str, list[str]]:
    orders = orders_of(directions)
    return {name: [*known, *orders.get(name, ())] for name, known in rows.categories.items()}


def _centre_and_scale(values: np.ndarray) -> tuple[float, float]:
    return float(values.mean()), float(values.std()) or 1.0


def _middle(side: Interval, centre: float, scale: float) -> np.ndarray:
    """Where to cut. An endless side is cut ever further from the data."""
    low, high = side
    with np.errstate(invalid="ignore"):
        choices = [
            low / 2 + high / 2,
            low + np.maximum(scale, np.abs(low - centre)),
            high - np.maximum(scale, np.abs(high - centre)),
        ]
    ends = [np.isfinite(low) & np.isfinite(high), np.isfinite(low), np.isfinite(high)]
    return np.clip(np.select(ends, choices, centre), low, high)


def _halved(box: Box, kept: np.ndarray, name: str, cut: np.ndarray) -> Box:
    """The lower halves of the kept boxes, and then their upper halves."""
    twice = np.tile(kept, 2)
    halves = {at: Interval(side.low[twice], side.high[twice]) for at, side in box.items()}
    low, high = box[name]
    return halves | {name: Interval(np.append(low[kept], cut), np.append(cut, high[kept]))}
