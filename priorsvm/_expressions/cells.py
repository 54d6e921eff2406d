"""Cut all possible rows into cells, within which no plain test changes its answer.

A plain test compares one column with constants. What is true of rules made of such tests can be
found exactly, by trying one row of each cell.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from priorsvm._data.table import Table, select_columns
from priorsvm._expressions.intervals import Box, Interval, as_plain
from priorsvm._expressions.region import Region
from priorsvm._expressions.syntax import Expression

MAX_CELLS = 2**18
_UNNAMED = "(any other text)"


@dataclass(frozen=True, eq=False)
class CellGrid:
    """A grid with an axis for each column that some rules name."""

    edges: dict[str, np.ndarray]  # of a numeric column: where each cell but the first begins
    texts: dict[str, list[str]]  # of a text column: a cell for each value
    in_formulas: tuple[str, ...]  # the columns of the tests that are not plain
    layout: Table  # one row, with only these columns
    constants: dict[str, list[float]]  # that each numeric column is compared with

    @classmethod
    def of(
        cls, regions: Sequence[Region], rows: Table, values: Mapping[str, Iterable[str]]
    ) -> CellGrid:
        """`rows` show the columns' types. `values` are texts to tell apart besides the rules'."""
        columns = tuple(dict.fromkeys(name for region in regions for name in region.columns))
        edges: dict[str, list[float]] = {name: [] for name in columns if name not in rows._texts}
        texts = {name: [*values.get(name, ())] for name in columns if name in rows._texts}
        compared: dict[str, list[float]] = {name: [] for name in edges}
        in_formulas = []
        for test in (test for region in regions for test in _tests(region._tree_for(rows))):
            plain = as_plain(test)
            if plain is None:
                in_formulas += test.columns()
                continue
            (name,) = plain.columns()
            constants = plain.members or (plain.parts[1].value,)
            if name in texts:
                texts[name] += map(str, constants)
            else:
                numbers = [float(constant) for constant in constants]
                compared[name] += numbers
                edges[name] += _edges(plain.op, numbers)
        return cls(
            {name: np.unique(found) for name, found in edges.items()},
            {name: list(dict.fromkeys(found)) for name, found in texts.items()},
            tuple(dict.fromkeys(in_formulas)),
            select_columns(rows[:1], columns),
            compared,
        )

    def with_other_category(self) -> CellGrid:
        """The grid with a last cell on each text axis, for all values that have none."""
        texts = {name: [*values, _UNNAMED] for name, values in self.texts.items()}
        return replace(self, texts=texts)

    @property
    def columns(self) -> list[str]:
        """The column of each axis."""
        return [*self.edges, *self.texts]

    @property
    def shape(self) -> tuple[int, ...]:
        numeric = (len(edges) + 1 for edges in self.edges.values())
        return (*numeric, *map(len, self.texts.values()))

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    def places(self) -> np.ndarray:
        """A column of indices for each cell, or for a sample if there are too many."""
        if self.count <= MAX_CELLS:
            return np.indices(self.shape).reshape(len(self.shape), self.count)
        random = np.random.default_rng(0)
        return np.array([random.integers(size, size=MAX_CELLS) for size in self.shape])

    def box(self, places: np.ndarray) -> Box:
        """The extent of these cells in each numeric column."""
        box = {}
        for (name, edges), at in zip(self.edges.items(), places, strict=False):
            lows = np.append(-np.inf, edges)
            highs = np.append(np.nextafter(edges, -np.inf), np.inf)
            box[name] = Interval(lows[at], highs[at])
        return box

    def rows(self, places: np.ndarray) -> Table:
        """A row in each of these cells."""
        values = {name: np.clip(0.0, *side) for name, side in self.box(places).items()}
        for (name, texts), at in zip(self.texts.items(), places[len(self.edges) :], strict=True):
            values[name] = np.array(texts, dtype=object)[at]
        return self.layout[np.zeros(places.shape[1], int)].assign(**values)

    def find(self, table: Table) -> tuple[np.ndarray, ...]:
        """The cell of each row. A text without a cell gets −1, which is the last."""
        numeric = (
            np.searchsorted(at, self._numbers(table, name), "right")
            for name, at in self.edges.items()
        )
        texts = (pd.Index(at).get_indexer(pd.Index(table[name])) for name, at in self.texts.items())
        return (*numeric, *texts)

    def _numbers(self, table: Table, name: str) -> np.ndarray:
        """The column, where a narrower float that equals a constant is that constant exactly."""
        values = table[name]
        if name in table._dtypes:
            typed = table._as_typed(name)
            with np.errstate(over="ignore"):
                for constant in self.constants[name]:
                    values[typed == constant] = constant
        return values


def _tests(node: Expression) -> Iterator[Expression]:
    if node.op in ("and", "or"):
        for part in node.parts:
            yield from _tests(part)
    else:
        yield node


def _edges(test: str, constants: list[float]) -> list[float]:
    """The least numbers at which the test's answer differs from that just below."""
    just_above = [math.nextafter(constant, math.inf) for constant in constants]
    if test in ("<", ">="):
        return constants
    if test in (">", "<="):
        return just_above
    return constants + just_above
