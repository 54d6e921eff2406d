"""What a parsed rule means on a table: which rows it holds for, and its function g."""

import operator
from functools import reduce
from typing import Any

import numpy as np

from priorsvm._language.syntax import Node
from priorsvm.exceptions import RuleError

Columns = dict[str, np.ndarray]

_OPERATIONS: dict[str, Any] = {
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
_TESTS = {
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
    if node.op in ("and", "or"):
        combine = np.minimum if node.op == "and" else np.maximum
        return reduce(combine, (truth(part, columns) for part in node.parts))
    sides = _sides(node, columns)
    if node.op in _TESTS:
        holds = _TESTS[node.op](*sides)
    else:
        holds = np.isin(sides[0], node.value) == (node.op == "in")
    undefined = reduce(np.logical_or, (side != side for side in sides))
    return np.where(undefined, UNDEFINED, holds)


def components(node: Node, columns: Columns) -> list[np.ndarray]:
    """The components of g. A condition with no distance to its edge is 0 if it holds, else 1."""
    if node.op == "and":
        return [component for part in node.parts for component in components(part, columns)]
    if node.op == "or":
        return [reduce(np.fmin, (reduce(np.maximum, components(p, columns)) for p in node.parts))]
    sides = _sides(node, columns)
    if node.op in ("!=", "not in") or _is_text(sides[0]):
        return [1 - truth(node, columns)]
    if node.op == "in":
        return [reduce(np.minimum, (np.abs(sides[0] - member) for member in node.value))]
    difference = sides[0] - sides[1]
    return [
        np.abs(difference) if node.op == "==" else difference if "<" in node.op else -difference
    ]


def _is_text(value: Any) -> bool:
    return isinstance(value, str) or getattr(value, "dtype", None) == np.dtype(object)


def _name(node: Node) -> str:
    return {"column": f"the column {node.value!r}", "constant": repr(node.value)}.get(
        node.op, "a number"
    )


def _sides(node: Node, columns: Columns) -> list[Any]:
    sides = [_value(part, columns) for part in node.parts]
    kinds = {_is_text(side) for side in (*sides, *(node.value or ()))}
    if len(kinds) > 1:
        other = _name(node.parts[1]) if len(sides) > 1 else f"the list {list(node.value)}"
        raise RuleError(
            f"it compares text with a number: {_name(node.parts[0])} and {other}. "
            "Put quotes around text values, and none around numbers"
        )
    if kinds == {True} and node.op[0] in "<>":
        raise RuleError(f"{_name(node.parts[0])} is text, which has no order. Use ==, != or in")
    return sides


def _value(node: Node, columns: Columns) -> Any:
    if node.op == "column":
        return columns[node.value]
    if node.op == "constant":
        return node.value
    values = [_value(part, columns) for part in node.parts]
    for part, value in zip(node.parts, values, strict=True):
        if _is_text(value):
            raise RuleError(f"{_name(part)} is text, so it cannot take part in {node.op!r}")
    return _OPERATIONS[node.op](*values)
