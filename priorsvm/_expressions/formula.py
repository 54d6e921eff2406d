"""Formulas, which give a number for each row, and amounts, which are numbers or formulas."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like
from scipy.special import logit

from priorsvm._data.checks import check_number, suggestion
from priorsvm._data.encoder import Encoder
from priorsvm._data.outliers import Histogram
from priorsvm._data.table import Table, in_given_precision
from priorsvm._expressions.evaluation import (
    ColumnValues,
    bind_quantity,
    evaluate_quantity,
    is_boolean,
    needs_binding,
)
from priorsvm._expressions.monotonicity import Ranges, monotonicity
from priorsvm._expressions.region import compared_constants, unseen_categories
from priorsvm._expressions.syntax import Expression, missing_checks, parse_formula
from priorsvm.exceptions import InputError, RuleError

_MIN_PROBABILITY = 1e-4  # a score of 0 or 1 is a rounded one


class _Parsed(NamedTuple):
    """A formula's tree, and how it reads its columns."""

    tree: Expression
    columns: tuple[str, ...]
    as_numbers: tuple[str, ...]  # the columns that it names outside conditions
    missing_checks: dict[str, bool]


@lru_cache(maxsize=256)
def _parsed(text: str) -> _Parsed:
    tree = parse_formula(text)
    columns = tuple(dict.fromkeys(tree.columns()))
    as_numbers = tuple(dict.fromkeys(tree.columns_outside_indicators()))
    return _Parsed(tree, columns, as_numbers, missing_checks(tree))


@dataclass(frozen=True)
class Formula:
    """A calculation on raw columns, such as "0.75 * amount". It is parsed, and never executed.

    Conditions and boolean columns count as 1 or 0, as in "100 + 400 * (age > 60)".
    """

    text: str

    def __str__(self) -> str:
        return self.text

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that it names, in written order."""
        return _parsed(self.text).columns

    @property
    def unguarded_columns(self) -> tuple[str, ...]:
        """The columns whose values it needs, since it does not guard them with `missing`."""
        is_guarded = _parsed(self.text).missing_checks
        return tuple(name for name in self.columns if not is_guarded.get(name))

    @property
    def bare_column(self) -> str | None:
        """The column, if the formula is nothing else."""
        return self.columns[0] if _parsed(self.text).tree.op == "column" else None

    @property
    def is_condition(self) -> bool:
        """Whether the whole formula is a condition, and so could be a rule."""
        return _parsed(self.text).tree.op == "indicator"

    def __call__(self, table: Table) -> np.ndarray:
        """Its value in each row, which must be a finite number."""
        values = self._unchecked_values(table)
        is_defined = np.isfinite(values)
        if not is_defined.all():
            raise self._undefined_error(table, int(np.argmin(is_defined)))
        return values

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
        return monotonicity(self._tree_for(table), column, table, order, ranges or {})

    def warnings(self, table: Table) -> list[str]:
        """Signs that its conditions were written for other spellings than the table's."""
        constants = compared_constants(self._tree_for(table))
        return unseen_categories(f"The formula {self.text!r}", constants, table)

    def _unchecked_values(self, table: Table) -> np.ndarray:
        tree = self._tree_for(table)
        parsed = _parsed(self.text)
        values = {name: in_given_precision(table, name) for name in parsed.columns}
        missing = {name: table.is_missing(name) for name in parsed.missing_checks}
        # Conditions see a float32 column as a rule does. The calculation is in double precision.
        doubles = {name: table[name] for name in values.keys() & table.schema.narrow_dtypes}
        columns = ColumnValues(values | doubles, missing, ColumnValues(values, missing))
        return np.broadcast_to(self._evaluate(tree, columns), len(table))

    def _tree_for(self, table: Table) -> Expression:
        """The parsed formula, in the form that this table's columns need."""
        parsed = _parsed(self.text)
        for name in parsed.columns:
            if name not in table.columns:
                hint = suggestion(name, table.columns)
                raise RuleError(
                    f"The formula {self.text!r} names {name!r}, which is not a column. {hint}"
                )
        for name in parsed.as_numbers:
            if name in table.categories and not is_boolean(table, name):
                raise RuleError(
                    f"The formula {self.text!r} needs numbers, but {name!r} holds text. A "
                    "condition on it, such as (grade == 'A'), counts as 1 or 0."
                )
        if not needs_binding(table, parsed.columns):
            return parsed.tree
        try:
            return bind_quantity(parsed.tree, table)
        except RuleError as error:
            raise self._cannot_apply(error) from None

    def _evaluate(self, tree: Expression, columns: ColumnValues) -> np.ndarray:
        try:
            with np.errstate(all="ignore"):
                value = evaluate_quantity(tree, columns)
        except RuleError as error:
            raise self._cannot_apply(error) from None
        if isinstance(value, str):
            raise RuleError(f"The formula {self.text!r} is text. Write a column without quotes.")
        return np.asarray(value, dtype=float)

    def _cannot_apply(self, cause: RuleError) -> RuleError:
        return RuleError(f"Cannot apply the formula {self.text!r}: {cause}.")

    def _undefined_error(self, table: Table, row: int) -> RuleError:
        cells = {name: table[name][row] for name in self.columns}
        inputs = " and ".join(f"{name} is {_format_cell(cell)}" for name, cell in cells.items())
        remedy = "Correct or drop that row, or limit the formula with min and max."
        if any(pd.isna(cells[name]) for name in self.unguarded_columns):
            remedy = "Fill that in, or drop the row."
        return RuleError(
            f"The formula {self.text!r} is undefined in row {row} (counting from 0), where "
            f"{inputs}. {remedy}"
        )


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
        is_undefined = np.isnan(values)
        return (
            np.where(is_undefined, sum(self.limits) / 2, values) if is_undefined.any() else values
        )

    def values(self, table: Table) -> np.ndarray:
        """The term before it is clipped, with NaN where it is undefined."""
        for name in self.binary_columns:
            if ((table[name] < 0) | (table[name] > 1)).any():
                table = table.assign(**{name: np.clip(table[name], 0, 1)})
        values = self.formula.values(table)
        return (
            logit(np.clip(values, _MIN_PROBABILITY, 1 - _MIN_PROBABILITY))
            if self.is_probability
            else values
        )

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
        values = self.values(table)
        for threshold in Histogram.of(values, np.ones(len(values))).thresholds(self.name):
            values = values[~threshold.is_outlier(values)]
        low, high = float(values.min()), float(values.max())
        room = high - low or max(abs(high), 1.0)
        extrapolates = self.extrapolates and len(values) == len(table)
        return replace(self, limits=(low - room / 2, high + room / 2), extrapolates=extrapolates)


def formula_features(encoder: Encoder) -> dict[int, FormulaFeature]:
    """The encoder's columns that are formulas, by their positions."""
    indicators = enumerate(encoder.indicators, len(encoder.scale) - len(encoder.indicators))
    return {at: each for at, each in indicators if isinstance(each, FormulaFeature)}


def _format_cell(cell: str | float) -> str:
    if pd.isna(cell):
        return "missing"
    return repr(cell) if isinstance(cell, str) else f"{cell:g}"


Amount: TypeAlias = float | Formula


def as_amount(name: str, stated: object, at_least: float | None = None) -> Amount:
    """A number or a formula. One that names no column is evaluated at once."""
    if isinstance(stated, str):
        formula = Formula(stated)
        if formula.columns:
            return formula
        stated = float(formula._evaluate(parse_formula(stated), ColumnValues({}, {})))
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
