"""Evaluate parsed rules and formulas on a table: truth values, the function g, and numbers."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import TypeAlias

import numpy as np

from priorsvm._data.categories import DIGITS_TO_BOOLEANS, boolean_aliases, category_name
from priorsvm._data.checks import check_number, suggestion
from priorsvm._data.columns import DURATION, TimeType, days_of
from priorsvm._data.table import Table
from priorsvm._expressions.syntax import (
    COMPARISON_OPS,
    INEQUALITY_OPS,
    MISSING_OPS,
    Constant,
    Expression,
    parse_formula,
)
from priorsvm.exceptions import RuleError

Value = np.ndarray | Constant  # one for each row, or one for all

OPERATORS: dict[str, Callable[..., np.ndarray]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "**": np.power,
    "abs": np.abs,
    "sqrt": np.sqrt,
    "log": np.log,
    "exp": np.exp,
    "min": np.minimum,
    "max": np.maximum,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
UNDEFINED = 0.5  # between false and true, so `and` is a minimum and `or` a maximum


@dataclass(frozen=True, eq=False)
class ColumnValues:
    """What a rule reads of a table."""

    values: dict[str, np.ndarray]  # floats, or text as objects
    missing: dict[str, np.ndarray]  # of the columns that it tests with `missing`, imputed or not


def evaluate_rule(node: Expression, columns: ColumnValues) -> np.ndarray:
    """1 where the rule holds, 0 where it does not, UNDEFINED where that depends on a NaN."""
    if node.op in ("and", "or"):
        combine = np.minimum if node.op == "and" else np.maximum
        return reduce(combine, (evaluate_rule(part, columns) for part in node.parts))
    if node.op in MISSING_OPS:
        (name,) = node.columns()
        return np.where(columns.missing[name] == (node.op == "missing"), 1.0, 0.0)
    subject, *others = _operands(node, columns)
    if node.op in OPERATORS:
        holds = OPERATORS[node.op](subject, *others)
        undefined = np.logical_or(_is_nan(subject), _is_nan(*others))
    else:
        members = np.array(others, getattr(subject, "dtype", None))
        holds = np.isin(subject, members, invert=node.op == "not in")
        undefined = _is_nan(subject)
    return np.where(undefined, UNDEFINED, holds)


def g_components(node: Expression, columns: ColumnValues) -> list[np.ndarray]:
    """The components of g. A condition that has no boundary is 0 if it holds, else 1."""
    if node.op == "and":
        return [component for part in node.parts for component in g_components(part, columns)]
    if node.op == "or":
        branches = (reduce(np.maximum, g_components(part, columns)) for part in node.parts)
        return [reduce(np.fmin, branches)]  # fmin, since one defined branch is enough
    if node.op in MISSING_OPS:
        return [1 - evaluate_rule(node, columns)]
    component = _component(node, columns)
    for name in columns.missing.keys() & node.columns():
        component = np.where(_is_nan(columns.values[name]), 1.0, component)
    return [component]


def _component(comparison: Expression, columns: ColumnValues) -> np.ndarray:
    subject, *others = _operands(comparison, columns)
    if comparison.op in ("!=", "not in") or _is_text(subject):
        return 1 - evaluate_rule(comparison, columns)
    excesses = (np.subtract(subject, other) for other in others)
    if comparison.op in ("==", "in"):
        return reduce(np.minimum, map(np.abs, excesses))
    return next(excesses) if comparison.op in ("<", "<=") else -next(excesses)


def _operands(comparison: Expression, columns: ColumnValues) -> list[Value]:
    """The subject of a comparison, then its other side or each member of its list."""
    operands = [evaluate_quantity(part, columns) for part in comparison.parts]
    are_text = [_is_text(operand) for operand in operands]
    if not any(are_text):
        return operands
    subject, other = map(_describe, comparison.parts[:2])
    if not all(are_text):
        if comparison.op in ("in", "not in"):
            other = f"the list {operands[1:]}"
        raise RuleError(
            f"it compares text with a number: {subject} and {other}. "
            "Put quotes around text values, and none around numbers"
        )
    if comparison.op in INEQUALITY_OPS:
        raise RuleError(f"{subject} is text, which has no order. Use ==, != or in")
    return operands


def evaluate_quantity(node: Expression, columns: ColumnValues) -> Value:
    """The value of a column, a constant or a calculation."""
    if node.op == "column":
        return columns.values[str(node.value)]
    if node.op == "constant":
        return node.value
    operation = OPERATORS[node.op]
    # One at a time, since min and max may have thousands, each as long as the table.
    operands = (_numbers_for(node.op, part, columns) for part in node.parts)
    return operation(*operands) if len(node.parts) == 1 else reduce(operation, operands)


def _numbers_for(op: str, part: Expression, columns: ColumnValues) -> Value:
    value = evaluate_quantity(part, columns)
    if _is_text(value):
        raise RuleError(f"{_describe(part)} is text, so it cannot take part in {op!r}")
    return value


def _is_text(value: Value) -> bool:
    return isinstance(value, str) or (isinstance(value, np.ndarray) and value.dtype == object)


def _is_nan(value: Value) -> np.ndarray:
    return np.asarray(value != value)  # unlike np.isnan, this takes text


def _describe(node: Expression) -> str:
    if node.op == "column":
        return f"the column {node.value!r}"
    if node.op == "constant":
        return repr(node.value)
    return "a number"


def bind_constants(node: Expression, table: Table) -> Expression:
    """The rule, with its constants in the form in which the table holds the columns beside them.

    Quoted dates become days. Beside a column with the categories True and False, the constants
    True, 1 and '1' all become 'True', and likewise for False.
    """
    if node.op not in COMPARISON_OPS:
        return replace(node, parts=tuple(bind_constants(part, table) for part in node.parts))
    names, time_types = node.columns(), table.schema.time_types
    if dated := [name for name in names if time_types.get(name, DURATION) != DURATION]:
        _require_dates_on_both_sides(node, dated)
        return _in_days(node, time_types[dated[0]])
    if all(boolean_aliases(table.categories.get(name, ())) != DIGITS_TO_BOOLEANS for name in names):
        return node
    return replace(node, parts=tuple(map(_as_boolean, node.parts)))


def _as_boolean(node: Expression) -> Expression:
    """The parser has turned a bare True into 1.0."""
    name = DIGITS_TO_BOOLEANS.get(category_name(node.value))
    return replace(node, value=name) if name and node.op == "constant" else node


def _require_dates_on_both_sides(comparison: Expression, dated: list[str]) -> None:
    """Without its quotes, 2020-01-01 would pass for 2018 days, as would a year for so many."""

    def is_dated(node: Expression) -> bool:
        return node.op == "column" and node.value in dated

    sides = comparison.parts
    have_dates = (any(is_dated(node) or _is_quoted(node) for node in side.walk()) for side in sides)
    if any(map(is_dated, sides)) and not all(have_dates):
        raise RuleError(
            f"the column {dated[0]!r} holds dates. Compare it with a date in quotes, such as "
            "'2020-01-31', or with another column of dates"
        )


def _is_quoted(node: Expression) -> bool:
    return node.op == "constant" and isinstance(node.value, str)


def _in_days(node: Expression, time_type: TimeType) -> Expression:
    if not _is_quoted(node):
        return replace(node, parts=tuple(_in_days(part, time_type) for part in node.parts))
    days = days_of(node.value, time_type)
    if math.isnan(days):
        raise RuleError(f"{node.value!r} is not a date such as '2020-01-31' or '2020-01-31 14:30'")
    return replace(node, value=days)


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
            cells = {name: column[row] for name, column in columns.items()}
            inputs = " and ".join(
                f"{name} is missing" if np.isnan(value) else f"{name} is {value:g}"
                for name, value in cells.items()
            )
            has_missing = any(map(np.isnan, cells.values()))
            remedy = "Correct or drop that row, or limit the formula with min and max."
            raise RuleError(
                f"The formula {self.text!r} is undefined in row {row} (counting from 0), where "
                f"{inputs}. {'Fill that in, or drop the row.' if has_missing else remedy}"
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
        if name in table.categories:
            raise RuleError(f"The formula {self.text!r} needs numbers, but {name!r} holds text.")
        return table[name]


Amount: TypeAlias = float | Formula


def as_amount(name: str, stated: object, at_least: float | None = None) -> Amount:
    """A number or a formula. One that names no column is evaluated at once."""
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
