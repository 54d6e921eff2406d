"""A number for each row, written in the rule language."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from priorsvm._data.checks import check_number, suggestion
from priorsvm._data.table import Table
from priorsvm._expressions.meaning import ColumnValues, evaluate_quantity
from priorsvm._expressions.syntax import parse_formula
from priorsvm.exceptions import RuleError


@dataclass(frozen=True)
class Formula:
    """A calculation on raw columns, such as "0.75 * amount". It is parsed, and never executed."""

    text: str

    def __str__(self) -> str:
        return self.text

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that it names, in written order."""
        return tuple(dict.fromkeys(parse_formula(self.text).columns()))

    @property
    def bare_column(self) -> str | None:
        """The column, if the formula is nothing else."""
        return self.columns[0] if parse_formula(self.text).op == "column" else None

    def __call__(self, table: Table) -> np.ndarray:
        """Its value in each row, which must be a finite number."""
        columns = {name: self._column(table, name) for name in self.columns}
        values = np.broadcast_to(self._of(columns), len(table))
        is_defined = np.isfinite(values)
        if not is_defined.all():
            row = int(np.argmin(is_defined))
            inputs = " and ".join(_in_words(name, column[row]) for name, column in columns.items())
            has_gap = any(np.isnan(column[row]) for column in columns.values())
            remedy = "Correct or drop that row, or limit the formula with min and max."
            raise RuleError(
                f"The formula {self.text!r} is undefined in row {row} (counting from 0), where "
                f"{inputs}. {'Fill that in, or drop the row.' if has_gap else remedy}"
            )
        return values

    def _of(self, columns: dict[str, np.ndarray]) -> np.ndarray:
        try:
            with np.errstate(all="ignore"):
                value = evaluate_quantity(parse_formula(self.text), ColumnValues(columns, {}))
        except RuleError as error:
            raise RuleError(f"Cannot apply the formula {self.text!r}: {error}.") from None
        if isinstance(value, str):
            raise RuleError(f"The formula {self.text!r} is text. Write a column without quotes.")
        return np.asarray(value, dtype=float)

    def _column(self, table: Table, name: str) -> np.ndarray:
        if name not in table.columns:
            hint = suggestion(name, table.columns)
            raise RuleError(
                f"The formula {self.text!r} names {name!r}, which is not a column. {hint}"
            )
        if name in table._texts:
            raise RuleError(f"The formula {self.text!r} needs numbers, but {name!r} holds text.")
        return table[name]


Amount: TypeAlias = float | Formula


def as_amount(name: str, stated: object, at_least: float | None = None) -> Amount:
    """A number or a formula. One that names no column is worked out now."""
    if isinstance(stated, str):
        formula = Formula(stated)
        if formula.columns:
            return formula
        stated = float(formula._of({}))
    return check_number(name, stated, at_least=at_least)


def amount_in(table: Table, amount: Amount) -> np.ndarray | float:
    """One number for each row, or one for all."""
    return amount(table) if isinstance(amount, Formula) else amount


def format_amount(amount: Amount) -> str:
    """The amount as the caller would write it."""
    return amount.text if isinstance(amount, Formula) else f"{amount:.15g}"


def _in_words(name: str, value: float) -> str:
    return f"{name} is missing" if np.isnan(value) else f"{name} is {value:g}"
