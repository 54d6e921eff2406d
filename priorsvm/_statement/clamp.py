"""Keep the log-odds within the stated bounds, at any row."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from priorsvm._data.table import Table
from priorsvm._statement.bounds import CEILING, FLOOR, Bound
from priorsvm._statement.contradictions import contradiction_at, find_contradiction
from priorsvm._statement.directions import Direction
from priorsvm._statement.reach import Reach, reach_of
from priorsvm._statement.statement import Statement
from priorsvm.exceptions import InfeasibleError


@dataclass(frozen=True, eq=False)
class Clamp:
    """All of a statement's bounds. An F that obeys the directions still does once it is clamped."""

    reaches: tuple[Reach, ...] = ()
    strict: bool = True  # whether a row at which a bound's rule is undefined is an error

    @classmethod
    def of(cls, statement: Statement, rows: Table, orders: Mapping[str, Sequence[str]]) -> Clamp:
        """`rows` show the columns' types, and `orders` are those of ordered categoricals."""
        directions = [_with_order(direction, orders) for direction in statement.all(Direction)]
        bounds = dict.fromkeys(statement.all(Bound))
        return cls(tuple(reach_of(bound, directions, rows) for bound in bounds))

    def __call__(self, table: Table, F: np.ndarray) -> np.ndarray:
        """F within the bounds. Its last axis runs over the rows of the table."""
        if self.strict:
            for reach in self.reaches:
                reach.bound.contains(table)
        covered = {reach: reach.covers(table, {}) for reach in self.reaches}
        for floor, ceiling in self._opposed():
            if (both := covered[floor] & covered[ceiling]).any():
                raise InfeasibleError(contradiction_at(floor, ceiling, table, int(np.argmax(both))))
        # All floors come first, so that the result is the same however the bounds were ordered.
        for side, keep in ((FLOOR, np.maximum), (CEILING, np.minimum)):
            for reach in self._on(side):
                F = np.where(covered[reach], keep(F, reach.bound.log_odds), F)
        return F

    def pinned(self, table: Table, risks: np.ndarray) -> np.ndarray:
        """The risks, exact where a floor equals a ceiling. No log-odds need round to that."""
        for floor, ceiling in product(self._on(FLOOR), self._on(CEILING)):
            if floor.bound.risk == ceiling.bound.risk:
                both = floor.covers(table, {}) & ceiling.covers(table, {})
                risks = np.where(both, floor.bound.risk, risks)
        return risks

    def contradictions(self, rows: Table) -> list[str]:
        """A sentence for each floor and lower ceiling that are found to apply at the same row."""
        found = (find_contradiction(floor, ceiling, rows) for floor, ceiling in self._opposed())
        return [sentence for sentence in found if sentence]

    def doubts(self, rows: Table) -> list[str]:
        """A sentence for each bound that may be applied more widely than was stated."""
        return [doubt for reach in self.reaches if (doubt := reach.doubt(rows))]

    def _on(self, side: int) -> list[Reach]:
        return [reach for reach in self.reaches if reach.bound.side == side]

    def _opposed(self) -> list[tuple[Reach, Reach]]:
        pairs = product(self._on(FLOOR), self._on(CEILING))
        return [(low, high) for low, high in pairs if low.bound.risk > high.bound.risk]


def _with_order(direction: Direction, orders: Mapping[str, Sequence[str]]) -> Direction:
    if direction.order is None and direction.column in orders:
        return replace(direction, order=tuple(orders[direction.column]))
    return direction
