"""Keep F within the stated bounds at any row, and find bounds that contradict each other.

If the probability is at least 0.6 where `100 < glucose < 120` and does not fall as glucose rises,
it is at least 0.6 at 130 too. Clipping in the bare region would make it fall at 120. So a bound
applies in its *implied region*: wherever monotonic constraints lead up from the region of a lower
bound, or down from that of an upper one.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, cycle, islice, product
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from priorsvm._data.checks import listing
from priorsvm._data.columns import format_value
from priorsvm._data.encoder import Encoder
from priorsvm._data.table import Table, assign_keeping_missing
from priorsvm._expressions.intervals import MAX_CELLS, Box, CellGrid, Interval, is_exact, may_hold
from priorsvm._expressions.mesh import draw_mesh, require_features
from priorsvm._expressions.region import Region, in_region, is_function, membership
from priorsvm._problem.constraints import LinearConstraint, deletion_filter
from priorsvm.exceptions import InfeasibleError, InputError
from priorsvm.kernels._expansion import Functionals
from priorsvm.schemes._bounds import LOWER, UPPER, Bound, TargetBound
from priorsvm.schemes._canonical import CanonicalScheme
from priorsvm.schemes._knowledge import EVERYWHERE, DecisionFunction, KnowledgeRecord, Sample
from priorsvm.schemes._monotone import MonotonicConstraint

_MAX_BOXES = 20_000  # that are bisected at once
_MAX_BISECTIONS = 120
_N_DRAWN = 1000  # points at which a region that is a function is tried


@dataclass(frozen=True, eq=False)
class Clipper:
    """All of a scheme's bounds. A monotonic F stays so once it is clipped."""

    implied_regions: tuple[ImpliedRegion, ...] = ()
    strict: bool = True  # whether a row at which a bound's rule is undefined is an error

    @classmethod
    def of(
        cls, scheme: CanonicalScheme, rows: Table, orders: Mapping[str, Sequence[str]]
    ) -> Clipper:
        """`rows` show the columns' types, and `orders` are those of ordered categoricals."""
        constraints = [
            replace(c, order=tuple(orders[c.column])) if c.column in orders and not c.order else c
            for c in scheme.all(MonotonicConstraint)
        ]
        bounds = dict.fromkeys(scheme.all(Bound))
        return cls(tuple(implied_region(bound, constraints, rows) for bound in bounds))

    def __call__(self, table: Table, F: np.ndarray) -> np.ndarray:
        """F within the bounds. Its last axis runs over the rows of the table."""
        if self.strict:
            for implied in self.implied_regions:
                implied.bound._covers(table)
        covered = {implied: implied.contains(table, {}) for implied in self.implied_regions}
        for lower, upper in self._opposed():
            if (both := covered[lower] & covered[upper]).any():
                row = int(np.argmax(both))
                place = f" in row {row} (counting from 0)"
                raise InfeasibleError(_describe_contradiction(lower, upper, table[[row]], place))
        # Lower bounds come first, so that the result is the same however the bounds were ordered.
        for side, clip in ((LOWER, np.maximum), (UPPER, np.minimum)):
            for implied in self._on(side):
                F = np.where(covered[implied], clip(F, implied.bound.limit), F)
        return F

    def with_equal_bounds(self, table: Table, proba: np.ndarray) -> np.ndarray:
        """The probabilities, exact where two bounds are equal. No log-odds need round to that."""
        for lower, upper in product(self._on(LOWER), self._on(UPPER)):
            if lower.bound.value == upper.bound.value:
                both = lower.contains(table, {}) & upper.contains(table, {})
                proba = np.where(both, lower.bound.value, proba)
        return proba

    def checked(self, rows: Table) -> Clipper:
        """Itself, unless the bounds contradict each other or their implied regions are inexact."""
        if found := self.inexact_bounds(rows):
            raise InputError(" ".join(found))
        if found := self.contradictions(rows, place=""):
            raise InfeasibleError(" ".join(found))
        return self

    def contradictions(self, rows: Table, place: str | None = None) -> list[str]:
        """A sentence for each two incompatible bounds that are found to apply at the same row."""
        return [
            _describe_contradiction(lower, upper, point, place)
            for lower, upper in self._opposed()
            if (point := _common_point(lower, upper, rows)) is not None
        ]

    def inexact_bounds(self, rows: Table) -> list[str]:
        """A sentence for each bound that may be applied more widely than was stated."""
        return [
            f"The rule of {implied.bound.get_name()!r} uses a column several times, or counts a "
            "condition on it inside an equation, a divisor or a function. So the bound may be "
            f"applied at more rows than follow from {_names(implied.constraints)}. Name each such "
            "column once in the formula, or state the region by plain comparisons."
            for implied in self.implied_regions
            if not implied.is_exact(rows)
        ]

    def records(self, sample: Sample, unclipped: DecisionFunction) -> list[KnowledgeRecord]:
        """A record of `knowledge_` for each bound, with figures on the training rows."""
        if not self.implied_regions:
            return []
        F = unclipped(sample.X)

        def share(marked: np.ndarray, among: np.ndarray) -> float | None:
            return float(np.average(marked, weights=sample.weight * among)) if among.any() else None

        records: list[KnowledgeRecord] = []
        for implied in self.implied_regions:
            bound = implied.bound
            inside = bound._covers(sample.X)
            key, observed = "observed_rate", sample.y > 0
            if isinstance(bound, TargetBound):
                key, observed = "targets_within", ~bound.is_broken_by(sample.y)
            record: KnowledgeRecord = {
                "name": bound.get_name(),
                "holds": EVERYWHERE,
                "rows": float(sample.weight @ inside),
                "rows_reached": float(sample.weight @ implied.contains(sample.X, {})),
                "rows_active": share(bound.side * (F - bound.limit) < 0, inside),
                key: share(observed, inside),
            }
            records.append(record)
        return records

    def _on(self, side: int) -> list[ImpliedRegion]:
        return [implied for implied in self.implied_regions if implied.bound.side == side]

    def _opposed(self) -> list[tuple[ImpliedRegion, ImpliedRegion]]:
        pairs = product(self._on(LOWER), self._on(UPPER))
        return [(lower, upper) for lower, upper in pairs if lower.bound.value > upper.bound.value]


def checked_clipper(scheme: CanonicalScheme, encoder: Encoder, rows: Table) -> Clipper:
    """The checked clipper of a kernel model, whose bounds may not read ignored columns."""
    for bound in scheme.all(Bound):
        for region in _regions(bound, scheme.all(MonotonicConstraint)):
            require_features(bound.get_name(), region, rows)
    return Clipper.of(scheme, rows, encoder.orders).checked(rows)


def bound_findings(scheme: CanonicalScheme, rows: Table) -> list[str]:
    """The sentences with which a fit on these rows would refuse the scheme's bounds."""
    try:
        clipper = Clipper.of(scheme, rows, rows.schema.orders)
        return clipper.inexact_bounds(rows) + clipper.contradictions(rows)
    except InputError as refusal:
        return [str(refusal)]


def bounds_as_constraints(
    clipper: Clipper, points: Table, encoder: Encoder
) -> list[LinearConstraint]:
    """What keeps F within the bounds at these points, so that clipping leaves it alone there."""
    constraints = []
    for implied in clipper.implied_regions:
        bound = implied.bound
        if len(covered := points[implied.contains(points, {})]):
            matrix = bound.side * sparse.eye_array(len(covered), format="csr")
            limits = np.full(len(covered), bound.side * bound.limit)
            functionals = Functionals.at(encoder(covered))
            constraints.append(LinearConstraint(bound.get_name(), functionals, matrix, limits))
    return constraints


# Implied regions


@dataclass(frozen=True, eq=False)
class ImpliedRegion:
    """Where a bound applies. With no monotonic constraint to propagate it, in its own region."""

    bound: Bound
    constraints: list[MonotonicConstraint]

    def contains(self, table: Table, box: Box) -> np.ndarray:
        """Whether the bound applies at each row, or may somewhere in a box within its cell."""
        return _may_hold(self.bound.region, table, box)

    def is_exact(self, rows: Table) -> bool:
        """Whether it is known to be no larger than the scheme implies."""
        return True

    def regions(self) -> list[Region]:
        """The regions on which it depends."""
        return _regions(self.bound, self.constraints)


def implied_region(
    bound: Bound, constraints: Sequence[MonotonicConstraint], rows: Table
) -> ImpliedRegion:
    """`rows` show the columns' types. A constraint on a categorical column must have its order."""
    if is_function(bound.region) and constraints:
        raise InputError(
            f"{bound.get_name()!r} cannot be combined with {_names(constraints)}, since its region "
            "is a function, from which nothing can be inferred. State the region as a rule."
        )
    # The constraints on the region's columns, then those on their own regions' columns, and so on.
    relevant: list[MonotonicConstraint] = []
    count = -1
    while count < (count := len(relevant)):
        columns = {name for region in _regions(bound, relevant) for name in region.columns}
        relevant = [each for each in constraints if each.column in columns]
    if not relevant:
        return ImpliedRegion(bound, [])

    def refusal(constraint: MonotonicConstraint, reason: str) -> InputError:
        return InputError(
            f"{bound.get_name()!r} cannot be combined with {constraint.get_name()!r}{reason}"
        )

    for each in relevant:
        if is_function(each.region):
            raise refusal(each, ", whose region is a function. State it as a rule.")
        if (each.column in rows.categories) != (each.order is not None):
            raise refusal(each, ": a categorical column needs an order, and a numeric one none.")
    regions = _regions(bound, relevant)
    for region in regions:
        membership(region, rows[:1])  # refuses a rule that does not suit the columns
    cells = CellGrid.of(regions, rows, _orders(relevant))
    if not cells.in_formulas and cells.count <= MAX_CELLS:
        return _CellRegion(bound, relevant, cells, _propagate(bound, relevant, cells))
    # Intervals can follow a constraint only if no move enters or leaves its region.
    monotonic = {each.column for each in relevant}
    for each in relevant:
        if each.region is not None and monotonic.intersection(each.region.columns):
            raise refusal(
                each,
                ", whose region depends on a column that has a monotonic constraint. That works "
                "only if these rules compare single columns with constants, and cut the rows into "
                f"at most {MAX_CELLS:,} cells. Simplify the rules, or give their formula a column "
                "of its own.",
            )
    return _IntervalRegion(bound, relevant)


@dataclass(frozen=True, eq=False)
class _CellRegion(ImpliedRegion):
    """The exact set, for rules that only compare columns with constants."""

    cells: CellGrid
    closure: np.ndarray  # for each cell

    def contains(self, table: Table, box: Box) -> np.ndarray:
        return self.closure[self.cells.find(table)]


def _propagate(bound: Bound, constraints: list[MonotonicConstraint], cells: CellGrid) -> np.ndarray:
    """The cells of the region, and all to which one move after another leads from those."""
    rows = cells.rows(cells.places())

    def inside(region: Region | None) -> np.ndarray:
        return in_region(region, rows).reshape(cells.shape)

    closure = inside(bound.region)
    moves = [(constraint, inside(constraint.region)) for constraint in constraints]
    count = 0
    while count < (count := closure.sum()):
        for constraint, allowed in moves:
            axis = cells.columns.index(constraint.column)
            steps = list(range(cells.shape[axis]))
            if constraint.order is not None:
                steps = [
                    cells.categories[constraint.column].index(value) for value in constraint.order
                ]
            if not _implies_upper_set(bound, constraint):
                steps.reverse()
            line: tuple[Any, ...] = (*[slice(None)] * axis, steps)
            is_downstream = np.logical_or.accumulate((closure & allowed)[line], axis)
            closure[line] |= is_downstream & allowed[line]
    return closure


@dataclass(frozen=True, eq=False)
class _IntervalRegion(ImpliedRegion):
    """For formulas: the rows to which constraints lead from a point where the rule may hold."""

    def contains(self, table: Table, box: Box) -> np.ndarray:
        region = self.bound.region
        assert region is not None
        origin = self._numeric_sources(table, box)
        covered = may_hold(region, table, box).copy()
        # Each categorical column either keeps its value, as None, or takes that of a source.
        sources = ([None, *self._sources(table, box, name)] for name in _orders(self.constraints))
        for choice in product(*sources):
            start, leads_here = table, np.ones(len(table), bool)
            for column, value, is_source in filter(None, choice):
                start = assign_keeping_missing(start, column, value)
                leads_here &= is_source
            covered |= leads_here & may_hold(region, start, origin)
        return covered

    def is_exact(self, rows: Table) -> bool:
        assert self.bound.region is not None
        numeric = [each.column for each in self.constraints if each.order is None]
        return is_exact(self.bound.region, rows, numeric)

    def _numeric_sources(self, table: Table, box: Box) -> Box:
        """The values of the numeric columns from which the bound would spread to each row."""
        origin = dict(box)
        for constraint in self.constraints:
            if constraint.order is None:
                values = table[constraint.column]
                low, high = origin.get(constraint.column, (values, values))
                applies = _may_hold(constraint.region, table, box)
                if _implies_upper_set(self.bound, constraint):
                    low = np.where(applies, -np.inf, low)
                else:
                    high = np.where(applies, np.inf, high)
                origin[constraint.column] = Interval(low, high)
        return origin

    def _sources(self, table: Table, box: Box, column: str) -> list[tuple[str, str, np.ndarray]]:
        """The column with each of its categories, and the rows to which a bound there spreads."""
        values = list(dict.fromkeys(_orders(self.constraints)[column]))
        own = pd.Index(values).get_indexer(pd.Index(table[column]))
        sources = own[:, None] == np.arange(len(values))
        constraints = [constraint for constraint in self.constraints if constraint.column == column]
        count = 0
        while count < (count := sources.sum()):
            for constraint in constraints:
                steps = [values.index(value) for value in constraint.order or ()]
                if _implies_upper_set(self.bound, constraint):
                    steps.reverse()
                earlier = np.logical_or.accumulate(sources[:, steps], axis=1)
                sources[:, steps] |= earlier & _may_hold(constraint.region, table, box)[:, None]
        return [(column, value, sources[:, at]) for at, value in enumerate(values)]


def _may_hold(region: Region | None, table: Table, box: Box) -> np.ndarray:
    return np.ones(len(table), bool) if region is None else may_hold(region, table, box)


def _implies_upper_set(bound: Bound, constraint: MonotonicConstraint) -> bool:
    """Whether the bound at one value of the column implies the same at higher ones."""
    return constraint.sign == bound.side


def _regions(bound: Bound, constraints: Sequence[MonotonicConstraint]) -> list[Region]:
    return [region for term in (bound, *constraints) for region in term.regions()]


def _orders(constraints: Sequence[MonotonicConstraint]) -> dict[str, list[str]]:
    """For each categorical column, the values that any of these constraints puts in order."""
    orders: dict[str, list[str]] = {}
    for each in constraints:
        if each.order is not None:
            orders.setdefault(each.column, []).extend(each.order)
    return orders


def _names(constraints: Sequence[MonotonicConstraint]) -> str:
    return listing(each.get_name() for each in constraints)


# Contradictions


def _describe_contradiction(
    lower: ImpliedRegion, upper: ImpliedRegion, point: Table, place: str | None
) -> str:
    """Without a `place` it quotes no value, since the point may be a training row."""
    needed = dict.fromkeys(c.get_name() for each in (lower, upper) for c in _needed(each, point))
    given = f", given {listing(needed)}" if needed else ""
    regions = [*lower.regions(), *upper.regions()]
    cells = {name: point[name][0] for region in regions for name in region.columns}
    values = ", ".join(
        f"{name} = {format_value(value, point.schema.time_types.get(name))}"
        for name, value in cells.items()
    )
    example = f" at {values}" if values and place is not None else ""
    both = f" Both apply{place}{example}." if place or example else ""
    return (
        f"{lower.bound.get_name()!r} contradicts {upper.bound.get_name()!r}{given}.{both} "
        "Narrow a region, or loosen a bound."
    )


def _needed(implied: ImpliedRegion, point: Table) -> list[MonotonicConstraint]:
    """A minimal set of constraints that propagate the bound to this point."""
    return deletion_filter(
        implied.constraints,
        lambda rest: implied_region(implied.bound, rest, point).contains(point, {})[0],
    )


def _common_point(lower: ImpliedRegion, upper: ImpliedRegion, rows: Table) -> Table | None:
    """One row at which both bounds apply, if one is found, among these or any others."""
    for points in chain([rows], _candidates(lower, upper, rows)):
        if (found := lower.contains(points, {}) & upper.contains(points, {})).any():
            return points[found][:1]
    return None


def _candidates(lower: ImpliedRegion, upper: ImpliedRegion, rows: Table) -> Iterator[Table]:
    """Sets of points at which both bounds may apply.

    One row of each cell settles it for plain rules. For formulas the cells are bisected repeatedly,
    and those that interval arithmetic rules out are dropped, until the budget runs out.
    """
    regions = [*lower.regions(), *upper.regions()]
    if any(map(is_function, regions)):  # which can only be tried, on a mesh in each bound's region
        for region in (*lower.bound.regions(), *upper.bound.regions()):
            yield draw_mesh(region, rows, _N_DRAWN, both_sides=False)
        return
    orders = _orders([*lower.constraints, *upper.constraints])
    known = {name: [*values, *orders.get(name, ())] for name, values in rows.categories.items()}
    cells = CellGrid.of(regions, rows, known)
    places = cells.places()
    points, box = cells.rows(places), cells.box(places)
    moments = {name: (float(rows[name].mean()), float(rows[name].std()) or 1.0) for name in box}
    to_bisect = cycle([name for name in cells.in_formulas if name in box])
    for name in [*islice(to_bisect, _MAX_BISECTIONS), None]:
        points = points.assign(**{at: _middle(side, *moments[at]) for at, side in box.items()})
        yield points
        undecided = np.flatnonzero(lower.contains(points, box) & upper.contains(points, box))
        if name is None or not 0 < len(undecided) <= _MAX_BOXES:
            break
        box = _bisected(box, undecided, name, points[name][undecided])
        points = points[np.tile(undecided, 2)]


def _middle(side: Interval, centre: float, scale: float) -> np.ndarray:
    """Where to cut. An unbounded side is cut ever further from the data."""
    low, high = side
    with np.errstate(invalid="ignore"):
        choices = [
            low / 2 + high / 2,
            low + np.maximum(scale, np.abs(low - centre)),
            high - np.maximum(scale, np.abs(high - centre)),
        ]
    ends = [np.isfinite(low) & np.isfinite(high), np.isfinite(low), np.isfinite(high)]
    return np.clip(np.select(ends, choices, centre), low, high)


def _bisected(box: Box, kept: np.ndarray, name: str, cut: np.ndarray) -> Box:
    """The lower halves of the kept boxes, and then their upper halves."""
    twice = np.tile(kept, 2)
    halves = {at: Interval(side.low[twice], side.high[twice]) for at, side in box.items()}
    low, high = box[name]
    return halves | {name: Interval(np.append(low[kept], cut), np.append(cut, high[kept]))}
