"""What a parsed rule means on a table: which rows it holds for, and its function g."""

import operator
from collections.abc import Callable
from functools import reduce

import numpy as np

from priorsvm._language.syntax import Constant, Node
from priorsvm.exceptions import RuleError

Columns = dict[str, np.ndarray]  # floats, or text as objects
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
    "min": lambda *values: reduce(np.minimum, values),
    "max": lambda *values: reduce(np.maximum, values),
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


def truth(node: Node, columns: Columns) -> np.ndarray:
    """1 where the rule holds, 0 where it does not, UNDEFINED where that hangs on a NaN."""
    if node.op == "and":
        return reduce(np.minimum, (truth(part, columns) for part in node.parts))
    if node.op == "or":
        return reduce(np.maximum, (truth(part, columns) for part in node.parts))
    subject, *others = _operands(node, columns)
    if node.op in _COMPARISONS:
        holds = _COMPARISONS[node.op](subject, *others)
        undefined = np.logical_or(_is_nan(subject), _is_nan(*others))
    else:
        holds = np.isin(subject, np.array(others), invert=node.op == "not in")
        undefined = _is_nan(subject)
    return np.where(undefined, UNDEFINED, holds)


def components(node: Node, columns: Columns) -> list[np.ndarray]:
    """The components of g. A condition with no distance to its edge is 0 if it holds, else 1."""
    if node.op == "and":
        return [component for part in node.parts for component in components(part, columns)]
    if node.op == "or":
        branches = (reduce(np.maximum, components(part, columns)) for part in node.parts)
        return [reduce(np.fmin, branches)]  # fmin, since one defined branch is enough
    subject, *others = _operands(node, columns)
    if node.op in ("!=", "not in") or _is_text(subject):
        return [1 - truth(node, columns)]
    if node.op in ("==", "in"):
        distances = (np.abs(np.subtract(subject, other)) for other in others)
        return [reduce(np.minimum, distances)]
    excess = np.subtract(subject, others[0])
    if node.op in ("<", "<="):
        return [excess]
    return [-excess]


def _operands(test: Node, columns: Columns) -> list[Value]:
    """The subject of a test, then what it is compared with: the other side, or each member."""
    operands = [_value(part, columns) for part in test.parts]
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


def _value(node: Node, columns: Columns) -> Value:
    if node.op == "column":
        return columns[str(node.value)]
    if node.op == "constant":
        return node.value
    values = [_value(part, columns) for part in node.parts]
    for part, value in zip(node.parts, values, strict=True):
        if _is_text(value):
            raise RuleError(f"{_in_words(part)} is text, so it cannot take part in {node.op!r}")
    return _OPERATIONS[node.op](*values)


def _is_text(value: Value) -> bool:
    return isinstance(value, str) or (isinstance(value, np.ndarray) and value.dtype == object)


def _is_nan(value: Value) -> np.ndarray:
    return np.asarray(value != value)  # unlike np.isnan, this takes text


def _in_words(node: Node) -> str:
    if node.op == "column":
        return f"the column {node.value!r}"
    if node.op == "constant":
        return repr(node.value)
    return "a number"
