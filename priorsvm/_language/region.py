"""A set of rows, stated as a rule or as a function g."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from priorsvm._data.checks import listing, suggestion
from priorsvm._data.table import Table, as_given, as_table
from priorsvm._language.meaning import UNDEFINED, components, truth
from priorsvm._language.syntax import parse
from priorsvm.exceptions import RuleError


class Region:
    """The rows for which a rule holds, or at which every component of g is at most 0.

    Parameters
    ----------
    rule : str, callable or Region
        A rule such as `"age >= 60 and smoker == 'yes'"`, on raw values. An array's columns are
        `x0`, `x1`, … A function takes the rows (a data frame if the data has names) and returns
        g with shape (rows,) or (rows, components).

    Examples
    --------
    >>> Region("1 < x0 <= 3").contains([[1], [2], [3]]).tolist()
    [False, True, True]
    """

    def __init__(self, rule: str | Callable[[Any], Any] | Region) -> None:
        self.rule: Any = rule.rule if isinstance(rule, Region) else rule
        if not (isinstance(self.rule, str) or callable(self.rule)):
            raise RuleError(
                f"region must be a rule such as 'age > 40' or a function; got {rule!r}."
            )
        self._tree = parse(self.rule) if isinstance(self.rule, str) else None

    def __str__(self) -> str:
        return self.rule if self._tree else f"{getattr(self.rule, '__name__', 'g')}(x) <= 0"

    def __repr__(self) -> str:
        return f"Region({self.rule!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Region) and self.rule == other.rule

    def __hash__(self) -> int:
        return hash(self.rule)

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that the rule names, in written order. Empty for a function."""
        nodes = self._tree.walk() if self._tree else ()
        return tuple(dict.fromkeys(node.value for node in nodes if node.op == "column"))

    def contains(self, X: Any) -> np.ndarray:
        """Whether each row is in the region. A missing or undefined value is an error."""
        verdict = self._truth(as_table(X))
        self._require_defined(verdict != UNDEFINED)
        return verdict == 1

    def g(self, X: Any) -> np.ndarray:
        """g at each row, with shape (rows, components). `a <= b` gives a − b."""
        values = self._g(as_table(X))
        self._require_defined(np.isfinite(values).all(axis=1))
        return values

    def _truth(self, table: Table) -> np.ndarray:
        if self._tree:
            return np.broadcast_to(self._apply(truth, table), len(table))
        g = self._g(table).max(axis=1)
        return np.where(np.isnan(g), UNDEFINED, g <= 0)

    def _g(self, table: Table) -> np.ndarray:
        if self._tree:
            return np.column_stack(
                [np.broadcast_to(g, len(table)) for g in self._apply(components, table)]
            )
        with np.errstate(all="ignore"):
            values = np.asarray(self.rule(as_given(table)))
        if values.dtype.kind not in "fiu" or values.ndim not in (1, 2) or len(values) != len(table):
            raise RuleError(
                f"A region's function must return numbers that are at most 0 inside, with shape "
                f"({len(table)},) or ({len(table)}, components). It returned {values.dtype} values "
                f"of shape {values.shape}. For x > 3, return 3 - x."
            )
        return (values[:, None] if values.ndim == 1 else values).astype(float)

    def _apply(self, meaning: Callable[..., Any], table: Table) -> Any:
        columns = {}
        for name in self.columns:
            if name not in table.columns:
                hint = (
                    ""
                    if table._named
                    else " An array's columns are x0, x1, ...; a data frame has names."
                )
                raise RuleError(
                    f"The rule {self.rule!r} names {name!r}, which is not a column. "
                    f"{suggestion(name, table.columns)}{hint}"
                )
            columns[name] = table[name]
            if (missing := pd.isna(columns[name])).any():
                raise RuleError(
                    f"The rule {self.rule!r} needs column {name!r}, which is missing (NaN) in row "
                    f"{np.argmax(missing)} (counting from 0). Fill it in, drop the row, or fit "
                    'with missing="impute".'
                )
        try:
            with np.errstate(all="ignore"):
                return meaning(self._tree, columns)
        except RuleError as error:
            raise RuleError(f"Cannot apply the rule {self.rule!r}: {error}.") from None

    def _require_defined(self, defined: np.ndarray) -> None:
        if not defined.all():
            raise RuleError(
                f"The region {str(self)!r} is undefined in row {np.argmin(defined)} (counting "
                "from 0), as by 0/0 or the log of a negative number. Guard it, as in "
                "'x > 0 and log(x) < 1', or correct the row."
            )

    def _constants(self) -> dict[str, list[Any]]:
        """For each column, the constants in the comparisons that mention it."""
        found: dict[str, list[Any]] = {name: [] for name in self.columns}
        for node in self._tree.walk() if self._tree else ():
            if node.op in ("<", "<=", ">", ">=", "==", "!=", "in", "not in"):
                inner = list(node.walk())
                constants = [part.value for part in inner if part.op == "constant"]
                for part in inner:
                    if part.op == "column":
                        found[part.value] += [*constants, *(node.value or ())]
        return found

    def _doubts(self, table: Table, matches: int) -> list[str]:
        """Signs that the rule was written for other units or spellings than the table's."""
        doubts = []
        if not matches:
            ranges = [
                f"{name} takes {listing(table._texts[name].unique())}"
                if name in table._texts
                else f"{name} runs from {table[name].min():g} to {table[name].max():g}"
                for name in self.columns
            ]
            doubts.append(
                f"The region {str(self)!r} matches no training row"
                f"{': ' + '; '.join(ranges) if ranges else ''}. Rules see the values given to fit, "
                "so drop any scaler in front: priorsvm scales inside."
            )
        for name, constants in self._constants().items():
            known = (
                list(table._texts[name].categories) if name in table._texts and matches else None
            )
            doubts += [
                f"The rule {self.rule!r} mentions {value!r}, "
                f"which never occurs in column {name!r}. " + suggestion(value, known)
                for value in constants
                if known and value not in known
            ]
        return doubts
