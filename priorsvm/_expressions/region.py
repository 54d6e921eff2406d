"""A set of rows, stated as a rule or as a function g."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from priorsvm._data.checks import listing, suggestion
from priorsvm._data.columns import match_spellings
from priorsvm._data.intake import as_table
from priorsvm._data.table import Table, TableLike, as_given
from priorsvm._data.times import format_range
from priorsvm._expressions.dates import in_days
from priorsvm._expressions.guards import gap_tests
from priorsvm._expressions.meaning import UNDEFINED, ColumnValues, evaluate_rule, g_components
from priorsvm._expressions.syntax import COMPARISON_OPS, Constant, Expression, parse
from priorsvm._expressions.truths import columns_of_truths
from priorsvm.exceptions import RuleError


class Region:
    """The rows for which a rule holds. Use it to try a rule out; schemes take the string itself.

    Parameters
    ----------
    rule : str, callable or Region
        A rule such as `"age >= 60 and smoker == 'yes'"`, on raw values. An array's columns are
        `x0`, `x1`, … A function takes the rows (a data frame if the data has names) and returns
        numbers g, with shape (rows,) or (rows, components). A row is inside if none of its numbers
        is above 0.

    Examples
    --------
    >>> Region("1 < x0 <= 3").contains([[1], [2], [3]]).tolist()
    [False, True, True]
    """

    def __init__(self, rule: str | Callable[[TableLike], ArrayLike] | Region) -> None:
        if isinstance(rule, Region):
            rule = rule.rule
        if not (isinstance(rule, str) or callable(rule)):
            raise RuleError(
                f"region must be a rule such as 'age > 40' or a function; got {rule!r}."
            )
        self.rule: str | Callable[[TableLike], ArrayLike] = rule
        self._tree = parse(rule) if isinstance(rule, str) else None

    def __str__(self) -> str:
        if isinstance(self.rule, str):
            return self.rule
        return f"{getattr(self.rule, '__name__', 'g')}(x) <= 0"

    def __repr__(self) -> str:
        return f"Region({self.rule!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Region) and self.rule == other.rule

    def __hash__(self) -> int:
        return hash(self.rule)

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that the rule names, in written order. Empty for a function."""
        if not self._tree:
            return ()
        return tuple(dict.fromkeys(self._tree.columns()))

    def contains(self, X: TableLike) -> np.ndarray:
        """Whether each row is in the region.

        An undefined value is an error, as is a missing one that the rule does not test for with
        `missing`.
        """
        verdict = self._truth(as_table(X))
        self._require_defined(verdict != UNDEFINED)
        return verdict == 1

    def g(self, X: TableLike) -> np.ndarray:
        """How far each row is from meeting the rule, with shape (rows, components).

        `a <= b` gives a − b, so a row inside has no component above 0.
        """
        values = self._g(as_table(X))
        self._require_defined(np.isfinite(values).all(axis=1))
        return values

    @property
    def _gap_tests(self) -> dict[str, bool]:
        return gap_tests(self.rule) if isinstance(self.rule, str) else {}

    @property
    def _guarded(self) -> list[str]:
        """The columns in whose gaps the rule is decided without a value."""
        return [name for name, is_guarded in self._gap_tests.items() if is_guarded]

    def _truth(self, table: Table) -> np.ndarray:
        """For each row 1 inside, 0 outside, or UNDEFINED."""
        if not self._tree:
            largest = self._g(table).max(axis=1)
            return np.where(np.isnan(largest), UNDEFINED, largest <= 0)
        with self._applied_to(table) as columns:
            return np.broadcast_to(evaluate_rule(self._tree_for(table), columns), len(table))

    def _g(self, table: Table) -> np.ndarray:
        """Like `g`, but NaN or infinite where that would refuse."""
        if not self._tree:
            return self._g_of_function(table)
        with self._applied_to(table) as columns:
            parts = g_components(self._tree_for(table), columns)
        g = np.column_stack([np.broadcast_to(part, len(table)) for part in parts])
        return g.astype(float, copy=False)

    def _tree_for(self, table: Table) -> Expression:
        """The rule, with True and False spelt as in this table's categories, and dates as days."""
        assert self._tree
        tree = in_days(self._tree, table) if table._clocks else self._tree
        truths = columns_of_truths(table, self.columns)
        return match_spellings(tree, truths) if truths else tree

    def _g_of_function(self, table: Table) -> np.ndarray:
        assert callable(self.rule)
        with np.errstate(all="ignore"):
            values = np.asarray(self.rule(as_given(table)))
        if values.dtype.kind not in "fiu" or values.ndim not in (1, 2) or len(values) != len(table):
            raise RuleError(
                f"A region's function must return numbers that are at most 0 inside, with shape "
                f"({len(table)},) or ({len(table)}, components). It returned {values.dtype} values "
                f"of shape {values.shape}. For x > 3, return 3 - x."
            )
        if values.ndim == 1:
            values = values[:, None]
        return values.astype(float)

    @contextmanager
    def _applied_to(self, table: Table) -> Iterator[ColumnValues]:
        """The rule's columns. Within the block 0/0 is quietly NaN, and errors quote the rule."""
        values = {name: self._column(table, name) for name in self.columns}
        gaps = {name: table.is_missing(name) for name in self._gap_tests}
        try:
            with np.errstate(all="ignore"):
                yield ColumnValues(values, gaps)
        except RuleError as error:
            raise RuleError(f"Cannot apply the rule {self.rule!r}: {error}.") from None

    def _column(self, table: Table, name: str) -> np.ndarray:
        """A column that the rule names, which must exist, and have no gaps unless it is guarded."""
        if name not in table.columns:
            hint = suggestion(name, table.columns)
            if not table._named:
                hint += " An array's columns are x0, x1, ...; a data frame has names."
            raise RuleError(f"The rule {self.rule!r} names {name!r}, which is not a column. {hint}")
        values = table._as_typed(name)
        missing = pd.isna(values)
        if missing.any() and name not in self._guarded:
            raise RuleError(
                f"The rule {self.rule!r} needs column {name!r}, which is missing (NaN) in row "
                f"{np.argmax(missing)} (counting from 0). Fill it in, drop the row, or guard "
                'it with missing(column). Or give missing="impute", which fills any column that is '
                "not ignored."
            )
        return values

    def _require_defined(self, defined: np.ndarray) -> None:
        if not defined.all():
            raise RuleError(
                f"The region {str(self)!r} is undefined in row {np.argmin(defined)} (counting "
                "from 0), as by 0/0 or the log of a negative number. Guard it, as in "
                "'x > 0 and log(x) < 1', or correct the row."
            )

    def _constants(self, table: Table) -> dict[str, list[Constant]]:
        """For each column, the constants in the comparisons that mention it."""
        if not self._tree:
            return {}
        found: dict[str, list[Constant]] = {name: [] for name in self.columns}
        for test in self._tree_for(table).walk():
            if test.op in COMPARISON_OPS:
                constants = [node.value for node in test.walk() if node.op == "constant"]
                for name in test.columns():
                    found[name] += [*constants, *test.members]
        return found

    def _doubts(self, table: Table, matches: int) -> list[str]:
        """Signs that the rule was written for other units or spellings than the table's."""
        if matches:
            return self._absent_categories(table)
        finding = f"The region {str(self)!r} matches no training row"
        facts = [_extent(table, name) for name in self.columns]
        facts += [
            f"{name} has no gaps" for name in self._gap_tests if not table.is_missing(name).any()
        ]
        if facts:
            finding += ": " + "; ".join(facts)
        return [
            f"{finding}. Rules see the values given to fit, so drop any scaler in front: "
            "priorsvm scales inside."
        ]

    def _absent_categories(self, table: Table) -> list[str]:
        """A sentence for each text in the rule that its column never has."""
        doubts = []
        for name, constants in self._constants(table).items():
            if name not in table._texts:
                continue
            known = list(table._texts[name].categories)
            doubts += [
                f"The rule {self.rule!r} mentions {value!r}, which never occurs in column "
                f"{name!r}. {suggestion(str(value), known)}"
                for value in constants
                if value not in known
            ]
        return doubts


RegionLike = str | Region | Callable[[Any], Any]


def _extent(table: Table, name: str) -> str:
    """The values that a column takes, in words."""
    values = table[name][~table.is_missing(name)]
    if not len(values):
        return f"{name} is always missing"
    if name in table._texts:
        return f"{name} takes {listing(pd.unique(values))}"
    return f"{name} runs from {format_range(values.min(), values.max(), table._clocks.get(name))}"
