"""What a parsed rule means on a table: which rows it holds for, and its function g."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import numpy as np

from priorsvm._expressions.syntax import MISSING_OPS, Constant, Expression
from priorsvm.exceptions import RuleError

Value = np.ndarray | Constant  # one for each row, or one for all

_OPERATIONS: dict[str, Callable[..., np.ndarray]] = {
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
}
_COMPARISONS: dict[str, Callable[..., np.ndarray]] = {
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
    gaps: dict[str, np.ndarray]  # of the columns that it tests for gaps, filled in or not


def evaluate_rule(node: Expression, columns: ColumnValues) -> np.ndarray:
    """1 where the rule holds, 0 where it does not, UNDEFINED where that hangs on a NaN."""
    if node.op == "and":
        return reduce(np.minimum, (evaluate_rule(part, columns) for part in node.parts))
    if node.op == "or":
        return reduce(np.maximum, (evaluate_rule(part, columns) for part in node.parts))
    if node.op in MISSING_OPS:
        (name,) = node.columns()
        return np.where(columns.gaps[name] == (node.op == "missing"), 1.0, 0.0)
    subject, *others = _operands(node, columns)
    if node.op in _COMPARISONS:
        holds = _COMPARISONS[node.op](subject, *others)
        undefined = np.logical_or(_is_nan(subject), _is_nan(*others))
    else:
        members = np.array(others, getattr(subject, "dtype", None))
        holds = np.isin(subject, members, invert=node.op == "not in")
        undefined = _is_nan(subject)
    return np.where(undefined, UNDEFINED, holds)


def g_components(node: Expression, columns: ColumnValues) -> list[np.ndarray]:
    """The components of g. A condition with no distance to its edge is 0 if it holds, else 1."""
    if node.op == "and":
        return [component for part in node.parts for component in g_components(part, columns)]
    if node.op == "or":
        branches = (reduce(np.maximum, g_components(part, columns)) for part in node.parts)
        return [reduce(np.fmin, branches)]  # fmin, since one defined branch is enough
    if node.op in MISSING_OPS:
        return [1 - evaluate_rule(node, columns)]
    component = _component(node, columns)
    for name in columns.gaps.keys() & node.columns():
        component = np.where(_is_nan(columns.values[name]), 1.0, component)
    return [component]


def _component(test: Expression, columns: ColumnValues) -> np.ndarray:
    subject, *others = _operands(test, columns)
    if test.op in ("!=", "not in") or _is_text(subject):
        return 1 - evaluate_rule(test, columns)
    if test.op in ("==", "in"):
        distances = (np.abs(np.subtract(subject, other)) for other in others)
        return reduce(np.minimum, distances)
    excess = np.subtract(subject, others[0])
    if test.op in ("<", "<="):
        return excess
    return -excess


def _operands(test: Expression, columns: ColumnValues) -> list[Value]:
    """The subject of a test, then what it is compared with: the other side, or each member."""
    operands = [evaluate_quantity(part, columns) for part in test.parts]
    operands += test.members
    are_text = [_is_text(operand) for operand in operands]
    if not any(are_text):
        return operands
    subject = _in_words(test.parts[0])
    if not all(are_text):
        other = f"the list {list(test.members)}" if test.members else _in_words(test.parts[1])
        raise RuleError(
            f"it compares text with a number: {subject} and {other}. "
            "Put quotes around text values, and none around numbers"
        )
    if test.op in ("<", "<=", ">", ">="):
        raise RuleError(f"{subject} is text, which has no order. Use ==, != or in")
    return operands


def evaluate_quantity(node: Expression, columns: ColumnValues) -> Value:
    """What a column, a constant or a calculation comes to."""
    if node.op == "column":
        return columns.values[str(node.value)]
    if node.op == "constant":
        return node.value
    operation = _OPERATIONS[node.op]
    # One at a time, since min and max may have thousands, each as long as the table.
    operands = (_numbers_for(node.op, part, columns) for part in node.parts)
    if len(node.parts) == 1:
        return operation(*operands)
    return reduce(operation, operands)


def _numbers_for(op: str, part: Expression, columns: ColumnValues) -> Value:
    value = evaluate_quantity(part, columns)
    if _is_text(value):
        raise RuleError(f"{_in_words(part)} is text, so it cannot take part in {op!r}")
    return value


def _is_text(value: Value) -> bool:
    return isinstance(value, str) or (isinstance(value, np.ndarray) and value.dtype == object)


def _is_nan(value: Value) -> np.ndarray:
    return np.asarray(value != value)  # unlike np.isnan, this takes text


def _in_words(node: Expression) -> str:
    if node.op == "column":
        return f"the column {node.value!r}"
    if node.op == "constant":
        return repr(node.value)
    return "a number"
