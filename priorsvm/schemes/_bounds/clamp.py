"""Keep F within the stated bounds, at any row."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy import sparse

from priorsvm._data.encoder import Encoder
from priorsvm._data.table import Table
from priorsvm._problem.constraints import LinearConstraint
from priorsvm.exceptions import InfeasibleError, InputError
from priorsvm.kernels._expansion import Functionals
from priorsvm.schemes._bounds.bound import LOWER, UPPER, Bound
from priorsvm.schemes._bounds.contradictions import contradiction_at, find_contradiction
from priorsvm.schemes._bounds.implied_region import ImpliedRegion, implied_region
from priorsvm.schemes._compiled import CompiledScheme
from priorsvm.schemes._monotone.constraint import MonotonicConstraint


@dataclass(frozen=True, eq=False)
class Clamp:
    """All of a scheme's bounds. An F that obeys the directions still does once it is clamped."""

    implied_regions: tuple[ImpliedRegion, ...] = ()
    strict: bool = True  # whether a row at which a bound's rule is undefined is an error

    @classmethod
    def of(cls, scheme: CompiledScheme, rows: Table, orders: Mapping[str, Sequence[str]]) -> Clamp:
        """`rows` show the columns' types, and `orders` are those of ordered categoricals."""
        directions = [
            _with_order(direction, orders) for direction in scheme.all(MonotonicConstraint)
        ]
        bounds = dict.fromkeys(scheme.all(Bound))
        return cls(tuple(implied_region(bound, directions, rows) for bound in bounds))

    def __call__(self, table: Table, F: np.ndarray) -> np.ndarray:
        """F within the bounds. Its last axis runs over the rows of the table."""
        if self.strict:
            for reach in self.implied_regions:
                reach.bound.covers(table)
        covered = {reach: reach.covers(table, {}) for reach in self.implied_regions}
        for floor, ceiling in self._opposed():
            if (both := covered[floor] & covered[ceiling]).any():
                raise InfeasibleError(contradiction_at(floor, ceiling, table, int(np.argmax(both))))
        # All floors come first, so that the result is the same however the bounds were ordered.
        for side, keep in ((LOWER, np.maximum), (UPPER, np.minimum)):
            for reach in self._on(side):
                F = np.where(covered[reach], keep(F, reach.bound.limit), F)
        return F

    def pinned(self, table: Table, risks: np.ndarray) -> np.ndarray:
        """The risks, exact where a floor equals a ceiling. No log-odds need round to that."""
        for floor, ceiling in product(self._on(LOWER), self._on(UPPER)):
            if floor.bound.value == ceiling.bound.value:
                both = floor.covers(table, {}) & ceiling.covers(table, {})
                risks = np.where(both, floor.bound.value, risks)
        return risks

    def contradictions(self, rows: Table) -> list[str]:
        """A sentence for each floor and lower ceiling that are found to apply at the same row."""
        found = (find_contradiction(floor, ceiling, rows) for floor, ceiling in self._opposed())
        return [sentence for sentence in found if sentence]

    def doubts(self, rows: Table) -> list[str]:
        """A sentence for each bound that may be applied more widely than was stated."""
        return [doubt for reach in self.implied_regions if (doubt := reach.doubt(rows))]

    def _on(self, side: int) -> list[ImpliedRegion]:
        return [reach for reach in self.implied_regions if reach.bound.side == side]

    def _opposed(self) -> list[tuple[ImpliedRegion, ImpliedRegion]]:
        pairs = product(self._on(LOWER), self._on(UPPER))
        return [(low, high) for low, high in pairs if low.bound.value > high.bound.value]


def _with_order(
    direction: MonotonicConstraint, orders: Mapping[str, Sequence[str]]
) -> MonotonicConstraint:
    if direction.order is None and direction.column in orders:
        return replace(direction, order=tuple(orders[direction.column]))
    return direction


def checked_clamp(scheme: CompiledScheme, encoder: Encoder, rows: Table) -> Clamp:
    """The clamp, unless the bounds contradict each other or cannot be carried exactly."""
    for bound in scheme.all(Bound):
        _require_features(bound, scheme.all(MonotonicConstraint), rows.schema.ignored)
    clamp = Clamp.of(scheme, rows, encoder.orders)
    if doubts := clamp.doubts(rows):
        raise InputError(" ".join(doubts))
    if found := clamp.contradictions(rows):
        raise InfeasibleError(" ".join(found))
    return clamp


def _require_features(
    bound: Bound, directions: list[MonotonicConstraint], ignored: tuple[str, ...]
) -> None:
    """A bound, and the directions that carry it, decide the risk wherever they apply."""
    regions = [region for record in (bound, *directions) for region in record.regions()]
    if read := [name for region in regions for name in region.columns if name in ignored]:
        raise InputError(
            f"{bound.get_name()!r} would make the risk depend on {read[0]!r}, which is ignored. "
            "Learn from that column, or leave it out of the rule."
        )


def bounds_as_constraints(clamp: Clamp, points: Table, encoder: Encoder) -> list[LinearConstraint]:
    """What keeps F within the bounds at these points, so that the clamp leaves it alone there."""
    constraints = []
    for reach in clamp.implied_regions:
        bound = reach.bound
        if len(covered := points[reach.covers(points, {})]):
            matrix = bound.side * sparse.eye_array(len(covered), format="csr")
            floor = np.full(len(covered), bound.side * bound.limit)
            sites = Functionals.at(encoder(covered))
            constraints.append(LinearConstraint(bound.get_name(), sites, matrix, floor))
    return constraints
