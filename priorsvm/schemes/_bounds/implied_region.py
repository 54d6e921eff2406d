"""The rows at which a bound applies, once the directions have carried it beyond its region.

If the risk is at least 0.6 where `100 < glucose < 120` and does not fall as glucose rises, it is at
least 0.6 at 130 too. A clamp on the bare region would make the risk fall at 120. So a floor applies
wherever the directions lead up from its region, and a ceiling wherever they lead down.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from priorsvm._data.checks import listing
from priorsvm._data.table import Table, assign_keeping_missing
from priorsvm._expressions.intervals import MAX_CELLS, Box, CellGrid, Interval, is_exact, may_hold
from priorsvm._expressions.region import Region, is_function, membership
from priorsvm.exceptions import InputError
from priorsvm.schemes._bounds.bound import LOWER, Bound
from priorsvm.schemes._monotone.constraint import MonotonicConstraint


@dataclass(frozen=True, eq=False)
class ImpliedRegion(ABC):
    """A bound, the directions that carry it, and the set of rows that results."""

    bound: Bound
    directions: list[MonotonicConstraint]

    @abstractmethod
    def covers(self, table: Table, box: Box) -> np.ndarray:
        """Whether the bound applies at each row, or may somewhere in a box within its cell."""

    def doubt(self, rows: Table) -> str | None:
        """A warning, if the set may be larger than the statement implies."""
        return None

    def regions(self) -> list[Region]:
        """The regions on which the set depends."""
        return _regions(self.bound, self.directions)


def implied_region(
    bound: Bound, directions: Sequence[MonotonicConstraint], rows: Table
) -> ImpliedRegion:
    """`rows` show the columns' types. Each direction in a text column must have its order."""
    if is_function(bound.region) and directions:
        raise InputError(
            f"{bound.get_name()!r} cannot be combined with {_names(directions)}, since its region "
            "is a function, which cannot be followed along a direction. State the region as a rule."
        )
    carriers = _carriers(bound, directions)
    if not carriers:
        return _StatedRegion(bound, [])
    _require_rules_and_orders(bound, carriers, rows)
    regions = _regions(bound, carriers)
    for region in regions:
        membership(region, rows[:1])  # refuses a rule that does not suit the columns
    cells = CellGrid.of(regions, rows, orders_of(carriers)).with_other_category()
    if not cells.in_formulas and cells.count <= MAX_CELLS:
        return _CellRegion(bound, carriers, cells, _spread(bound, carriers, cells))
    _require_fixed_regions(bound, carriers)
    return _IntervalRegion(bound, carriers)


def orders_of(directions: Sequence[MonotonicConstraint]) -> dict[str, list[str]]:
    """For each text column, the values that any of these directions puts in order."""
    orders: dict[str, list[str]] = {}
    for direction in directions:
        if direction.order is not None:
            orders.setdefault(direction.column, []).extend(direction.order)
    return orders


@dataclass(frozen=True, eq=False)
class _StatedRegion(ImpliedRegion):
    """The region itself, out of which no direction leads."""

    def covers(self, table: Table, box: Box) -> np.ndarray:
        if self.bound.region is None:
            return np.ones(len(table), bool)
        return may_hold(self.bound.region, table, box)


@dataclass(frozen=True, eq=False)
class _CellRegion(ImpliedRegion):
    """The exact set, for rules that only compare columns with constants."""

    cells: CellGrid
    reached: np.ndarray  # for each cell

    def covers(self, table: Table, box: Box) -> np.ndarray:
        return self.reached[self.cells.find(table)]


def _spread(bound: Bound, directions: list[MonotonicConstraint], cells: CellGrid) -> np.ndarray:
    """The cells of the region, and all to which one move after another leads from those."""
    rows = cells.rows(cells.places())

    def inside(region: Region | None) -> np.ndarray:
        found = np.ones(len(rows), bool) if region is None else region.contains(rows)
        return found.reshape(cells.shape)

    reached = inside(bound.region)
    moves = [(direction, inside(direction.region)) for direction in directions]
    count = 0
    while count < (count := reached.sum()):
        for direction, allowed in moves:
            axis = cells.columns.index(direction.column)
            steps = list(range(cells.shape[axis]))
            if direction.order is not None:
                steps = [
                    cells.categories[direction.column].index(value) for value in direction.order
                ]
            if not _spreads_upwards(bound, direction):
                steps.reverse()
            line: tuple[Any, ...] = (*[slice(None)] * axis, steps)
            passed_a_start = np.logical_or.accumulate((reached & allowed)[line], axis)
            reached[line] |= passed_a_start & allowed[line]
    return reached


@dataclass(frozen=True, eq=False)
class _IntervalRegion(ImpliedRegion):
    """For formulas: the rows behind which, against the directions, the rule may hold."""

    def covers(self, table: Table, box: Box) -> np.ndarray:
        region = self.bound.region
        assert region is not None
        behind = self._numbers_behind(table, box)
        covered = may_hold(region, table, box).copy()
        text_columns = list(orders_of(self.directions))
        for start, leads_here in self._texts_behind(table, box, text_columns):
            covered |= leads_here & may_hold(region, start, behind)
        return covered

    def doubt(self, rows: Table) -> str | None:
        assert self.bound.region is not None
        numeric = [direction.column for direction in self.directions if direction.order is None]
        if is_exact(self.bound.region, rows, numeric):
            return None
        return (
            f"The rule of {self.bound.get_name()!r} uses a column several times, so the bound may "
            f"be applied at more rows than follow from {_names(self.directions)}. Name each such "
            "column once in the formula, or state the region by plain comparisons."
        )

    def _numbers_behind(self, table: Table, box: Box) -> Box:
        """The values of the numeric columns from which the bound would spread to each row."""
        behind = dict(box)
        for direction in self.directions:
            if direction.order is None:
                values = table[direction.column]
                low, high = behind.get(direction.column, (values, values))
                applies = _applies(direction, table, box)
                if _spreads_upwards(self.bound, direction):
                    low = np.where(applies, -np.inf, low)
                else:
                    high = np.where(applies, np.inf, high)
                behind[direction.column] = Interval(low, high)
        return behind

    def _texts_behind(
        self, table: Table, box: Box, columns: list[str]
    ) -> Iterator[tuple[Table, np.ndarray]]:
        """The rows with each choice of texts, and whether the bound would spread from that."""
        if not columns:
            yield table, np.ones(len(table), bool)
            return
        column, *others = columns
        values = list(dict.fromkeys(orders_of(self.directions)[column]))
        sources = self._sources(table, box, column, values)
        for start, leads_here in self._texts_behind(table, box, others):
            yield start, leads_here
            for value, is_source in zip(values, sources.T, strict=True):
                moved = assign_keeping_missing(start, column, value)
                yield moved, leads_here & is_source

    def _sources(self, table: Table, box: Box, column: str, values: list[str]) -> np.ndarray:
        """For each row and value of a text column, whether a bound spreads from it to the row."""
        own = pd.Index(values).get_indexer(pd.Index(table[column]))
        sources = own[:, None] == np.arange(len(values))
        directions = [direction for direction in self.directions if direction.column == column]
        count = 0
        while count < (count := sources.sum()):
            for direction in directions:
                steps = [values.index(value) for value in direction.order or ()]
                if _spreads_upwards(self.bound, direction):
                    steps.reverse()
                earlier = np.logical_or.accumulate(sources[:, steps], axis=1)
                sources[:, steps] |= earlier & _applies(direction, table, box)[:, None]
        return sources


def _applies(direction: MonotonicConstraint, table: Table, box: Box) -> np.ndarray:
    if direction.region is None:
        return np.ones(len(table), bool)
    return may_hold(direction.region, table, box)


def _spreads_upwards(bound: Bound, direction: MonotonicConstraint) -> bool:
    """Whether the bound at one value of the column implies the same at higher ones."""
    return direction.increasing == (bound.side == LOWER)


def _regions(bound: Bound, directions: Sequence[MonotonicConstraint]) -> list[Region]:
    return [region for record in (bound, *directions) for region in record.regions()]


def _carriers(bound: Bound, directions: Sequence[MonotonicConstraint]) -> list[MonotonicConstraint]:
    """The directions in the region's columns, then those in their own regions' columns, etc."""
    carriers: list[MonotonicConstraint] = []
    while True:
        columns = {name for region in _regions(bound, carriers) for name in region.columns}
        found = [direction for direction in directions if direction.column in columns]
        if len(found) == len(carriers):
            return found
        carriers = found


def _require_rules_and_orders(
    bound: Bound, carriers: list[MonotonicConstraint], rows: Table
) -> None:
    for direction in carriers:
        refusal = f"{bound.get_name()!r} cannot be combined with {direction.get_name()!r}"
        if is_function(direction.region):
            raise InputError(f"{refusal}, whose region is a function. State it as a rule.")
        if (direction.column in rows.categories) != (direction.order is not None):
            raise InputError(f"{refusal}: a text column needs an order, and a numeric one none.")


def _require_fixed_regions(bound: Bound, carriers: list[MonotonicConstraint]) -> None:
    """Intervals can follow a direction only if no move enters or leaves its region."""
    moving = {direction.column for direction in carriers}
    for direction in carriers:
        if direction.region is not None and moving.intersection(direction.region.columns):
            raise InputError(
                f"{bound.get_name()!r} cannot be combined with {direction.get_name()!r}, whose "
                "region depends on a column that has a direction. That works only if these rules "
                "compare single columns with constants, and cut the rows into at most "
                f"{MAX_CELLS:,} cells. Simplify the rules, or give their formula a column of its "
                "own."
            )


def _names(directions: Sequence[MonotonicConstraint]) -> str:
    return listing(direction.get_name() for direction in directions)
