"""Formulas, which give a number for each row, and amounts, which are numbers or formulas."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like
from scipy.special import logit

from priorsvm._data.checks import check_number
from priorsvm._data.columns import format_value
from priorsvm._data.encoder import Encoder
from priorsvm._data.outliers import inliers
from priorsvm._data.table import Table, numeric_table
from priorsvm._expressions.evaluation import ColumnValues, ParsedText, evaluate_quantity, parse
from priorsvm._expressions.monotonicity import Ranges, monotonicity
from priorsvm.exceptions import InputError, RuleError

_MIN_PROBABILITY = 1e-4  # a score of 0 or 1 is a rounded one


@dataclass(frozen=True)
class Formula:
    """A calculation on raw columns, such as "0.75 * amount". It is parsed, and never executed.

    Conditions and boolean columns count as 1 or 0, as in "100 + 400 * (age > 60)".
    """

    text: str

    def __str__(self) -> str:
        return self.text

    @property
    def _parsed(self) -> ParsedText:
        return parse(self.text, "formula")

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that it names, in written order."""
        return self._parsed.columns

    @property
    def unguarded_columns(self) -> tuple[str, ...]:
        """The columns whose values it needs, since it does not guard them with `missing`."""
        return tuple(name for name in self.columns if not self._parsed.is_guarded.get(name))

    @property
    def bare_column(self) -> str | None:
        """The column, if the formula is nothing else."""
        return self.columns[0] if self._parsed.tree.op == "column" else None

    @property
    def is_condition(self) -> bool:
        """Whether the whole formula is a condition, and so could be a rule."""
        return self._parsed.tree.op == "indicator"

    def __call__(self, table: Table) -> np.ndarray:
        """Its value in each row, which must be a finite number."""
        values = self._unchecked_values(table)
        if np.isfinite(values).all():
            return values
        row = np.argmin(np.isfinite(values))
        cells = {name: table[name][row] for name in self.columns}
        inputs = " and ".join(
            f"{name} is {format_value(cell, table.schema.time_types.get(name))}"
            for name, cell in cells.items()
        )
        remedy = "Correct or drop that row, or limit the formula with min and max."
        if any(pd.isna(cells[name]) for name in self.unguarded_columns):
            remedy = "Fill that in, or drop the row."
        raise RuleError(
            f"The formula {self.text!r} is undefined in row {row} (counting from 0), where "
            f"{inputs}. {remedy}"
        )

    def values(self, table: Table) -> np.ndarray:
        """Its value in each row, with NaN where it is undefined or infinite."""
        values = self._unchecked_values(table)
        return np.where(np.isfinite(values), values, np.nan)

    def monotonicity(
        self,
        column: str,
        table: Table,
        order: Sequence[object] | None = None,
        ranges: Ranges | None = None,
    ) -> int | None:
        """How it moves as a column rises, wherever it is defined and whatever the others are.

        That is +1 if it never falls, −1 if it never rises, 0 if it does neither, and None if none
        of these can be shown. The table gives only the columns' types. `order` lists a categorical
        column's values from low to high; that of a boolean one is False, True by default. `ranges`
        are known limits of numeric columns, both included, and in days for dates.
        """
        self._unchecked_values(table[:0])  # refuses a formula that does not suit the columns
        return monotonicity(self._parsed.tree_for(table), column, table, order, ranges or {})

    def warnings(self, table: Table) -> list[str]:
        """Signs that its conditions were written for other spellings than the table's."""
        return self._parsed.unseen_categories(table)

    def _unchecked_values(self, table: Table) -> np.ndarray:
        parsed = self._parsed
        tree = parsed.tree_for(table)
        for name in tree.columns(into_indicators=False) if table.categories else ():
            if name in table.categories:
                raise RuleError(
                    f"The formula {self.text!r} needs numbers, but {name!r} holds text. A "
                    "condition on it, such as (grade == 'A'), counts as 1 or 0."
                )
        # Conditions see a float32 column as a rule does. The calculation is in double precision.
        given = parsed.read(table)
        doubles = {name: table[name] for name in given.values.keys() & table.schema.narrow_dtypes}
        with parsed.evaluating():
            value = evaluate_quantity(tree, ColumnValues(given.values | doubles, {}, given))
        if isinstance(value, str):
            raise RuleError(f"The formula {self.text!r} is text. Write a column without quotes.")
        return np.broadcast_to(np.asarray(value, dtype=float), len(table))


@dataclass(frozen=True)
class FormulaFeature:
    """A formula as an encoded column. Two are equal if they compute the same term."""

    formula: Formula
    is_probability: bool = False  # if so, the column is its logit
    limits: tuple[float, float] = field(default=(-np.inf, np.inf), compare=False)
    # Columns that are clipped to [0, 1], where alone the formula is known to be monotonic.
    binary_columns: tuple[str, ...] = field(default=(), compare=False)
    extrapolates: bool = field(default=False, compare=False)  # beyond the limits

    @property
    def name(self) -> str:
        return f"logit({self.formula})" if self.is_probability else f"({self.formula})"

    @property
    def columns(self) -> tuple[str, ...]:
        return self.formula.columns

    def __call__(self, table: Table) -> np.ndarray:
        """The column. A generated point may lie where it is undefined, and gets a middle value."""
        values = self.values(table)
        values = values if self.extrapolates else np.clip(values, *self.limits)
        return np.where(np.isnan(values), sum(self.limits) / 2, values)

    def values(self, table: Table) -> np.ndarray:
        """The term before it is clipped, with NaN where it is undefined."""
        for name in self.binary_columns:
            if ((table[name] < 0) | (table[name] > 1)).any():
                table = table.assign(**{name: np.clip(table[name], 0, 1)})
        values = self.formula.values(table)
        if self.is_probability:
            return logit(np.clip(values, _MIN_PROBABILITY, 1 - _MIN_PROBABILITY))
        return values

    def check(self, table: Table) -> None:
        """Refuse a caller's row in which it has no value."""
        values = self.formula(table)
        if self.is_probability and (is_outside := (values < 0) | (values > 1)).any():
            row = int(np.argmax(is_outside))
            raise RuleError(
                f"The score {self.formula.text!r} is to be a probability, but is {values[row]:g} "
                f"in row {row} (counting from 0). Divide a percentage by 100, or change scale."
            )

    def fitted(self, table: Table) -> FormulaFeature:
        """With limits far outside these rows' values, so that an outlier has little leverage.

        If they have outliers, it does not extrapolate.
        """
        if self.formula.is_condition:
            return replace(self, limits=(0.0, 1.0))
        values = inliers(self.values(table))
        low, high = float(values.min()), float(values.max())
        room = high - low or max(abs(high), 1.0)
        extrapolates = self.extrapolates and len(values) == len(table)
        return replace(self, limits=(low - room / 2, high + room / 2), extrapolates=extrapolates)


def formula_features(encoder: Encoder) -> dict[int, FormulaFeature]:
    """The encoder's columns that are formulas, by their positions."""
    indicators = encoder.computed_features_by_position.items()
    return {at: each for at, each in indicators if isinstance(each, FormulaFeature)}


Amount: TypeAlias = float | Formula


def as_amount(name: str, stated: object, at_least: float | None = None) -> Amount:
    """A number or a formula. One that names no column is evaluated at once."""
    if isinstance(stated, str):
        formula = Formula(stated)
        if formula.columns:
            return formula
        stated = formula._unchecked_values(numeric_table((), np.empty((1, 0)))).item()
    if is_list_like(stated):
        raise InputError(
            f"{name} takes a number or a formula, and not a value for each row. Add the values to "
            "X as a column, give its name here, and list it in ignore=."
        )
    return check_number(name, stated, at_least=at_least)


def amount_in(table: Table, amount: Amount) -> np.ndarray | float:
    """One number for each row, or one for all."""
    return amount(table) if isinstance(amount, Formula) else amount


def format_amount(amount: Amount) -> str:
    """The amount as the caller would write it."""
    return amount.text if isinstance(amount, Formula) else f"{amount:.15g}"
