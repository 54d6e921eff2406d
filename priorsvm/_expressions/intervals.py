"""Interval arithmetic on a rule: may it hold somewhere in a box of rows?

"No" is always right, and a larger box never turns "yes" into "no". "Yes" may be wrong only if the
rule names one of the box's columns several times, since each mention is given its own value.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import reduce
from typing import NamedTuple

import numpy as np

from priorsvm._data.table import Table
from priorsvm._expressions.meaning import ColumnValues, evaluate_rule
from priorsvm._expressions.region import Region
from priorsvm._expressions.syntax import COMPARISON_OPS, Expression

_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}
_NARROWING = ("<", "<=", ">", ">=", "==")


class Interval(NamedTuple):
    """For each row, the numbers from `low` to `high`, both included."""

    low: np.ndarray
    high: np.ndarray


Box = dict[str, Interval]  # the numeric columns that range; the others keep each row's value


def may_hold(region: Region, table: Table, box: Box) -> np.ndarray:
    """For each row, whether the rule may hold at some values of the box's columns."""
    if box.keys().isdisjoint(region.columns):
        return region._truth(table) == 1
    with region._applied_to(table) as columns:
        verdict = _may_hold(region._tree_for(table), table, columns, box)
    return np.broadcast_to(verdict, len(table))


def is_exact(rule: Expression, ranging: Collection[str]) -> bool:
    """Whether `may_hold` is right about every box of these columns."""
    return all(_mentions(rule, name) <= 1 for name in ranging)


def as_plain(test: Expression) -> Expression | None:
    """The test as `column op constant` or `column in list`, if it is that simple."""
    if test.op not in COMPARISON_OPS:
        return None
    kinds = [part.op for part in test.parts]
    if kinds == ["constant", "column"]:
        return Expression(_MIRRORED[test.op], test.parts[::-1])
    return test if kinds in (["column"], ["column", "constant"]) else None


def _may_hold(node: Expression, table: Table, columns: ColumnValues, box: Box) -> np.ndarray:
    if box.keys().isdisjoint(node.columns()):
        return evaluate_rule(node, columns) == 1
    if node.op == "or":
        return reduce(np.logical_or, (_may_hold(part, table, columns, box) for part in node.parts))
    if node.op == "and":
        conditions = _conditions(node)
        box = reduce(_narrowed, conditions, box)
        verdicts = [side.low <= side.high for side in box.values()]
        verdicts += [_may_hold(condition, table, columns, box) for condition in conditions]
        return reduce(np.logical_and, verdicts)
    if node.op not in COMPARISON_OPS:  # it asks about the row, and not about a value
        return evaluate_rule(node, columns) == 1
    subject, *others = (_range(part, table, box) for part in node.parts)
    others += [_point(member) for member in node.members]
    return _may_pass(node.op, subject, others)


def _conditions(node: Expression) -> list[Expression]:
    """All that an `and` asks for, however it is bracketed."""
    if node.op != "and":
        return [node]
    return [condition for part in node.parts for condition in _conditions(part)]


def _narrows(condition: Expression) -> bool:
    test = as_plain(condition)
    return test is not None and test.op in _NARROWING


def _narrowed(box: Box, condition: Expression) -> Box:
    """The part of the box in which a condition such as `age < 60` holds."""
    test = as_plain(condition)
    if test is None or test.op not in _NARROWING or test.columns()[0] not in box:
        return box
    (name,) = test.columns()
    low, high = box[name]
    edge = float(test.parts[1].value)
    if test.op in (">", ">=", "=="):
        low = np.maximum(low, np.nextafter(edge, np.inf) if test.op == ">" else edge)
    if test.op in ("<", "<=", "=="):
        high = np.minimum(high, np.nextafter(edge, -np.inf) if test.op == "<" else edge)
    return box | {name: Interval(low, high)}


def _mentions(node: Expression, name: str) -> int:
    """How many separate values of one column a "yes" may rest on."""
    if node.op == "or":
        return max(_mentions(part, name) for part in node.parts)
    if node.op == "and":
        return sum(_mentions(part, name) for part in _conditions(node) if not _narrows(part))
    return node.columns().count(name) if node.op in COMPARISON_OPS else 0


def _may_pass(test: str, subject: Interval, others: list[Interval]) -> np.ndarray:
    match test:
        case "<":
            return subject.low < others[0].high
        case "<=":
            return subject.low <= others[0].high
        case ">":
            return subject.high > others[0].low
        case ">=":
            return subject.high >= others[0].low
        case "==" | "in":
            meets = ((subject.low <= other.high) & (other.low <= subject.high) for other in others)
            return reduce(np.logical_or, meets)
    differs = ((subject.low < other.high) | (other.low < subject.high) for other in others)
    return reduce(np.logical_and, differs)


def _range(node: Expression, table: Table, box: Box) -> Interval:
    """The values that a quantity takes in the box."""
    if node.op == "column":
        name = str(node.value)
        return box[name] if name in box else _point(table[name])
    if node.op == "constant":
        return _point(node.value)
    low, high = _OPERATIONS[node.op](*(_range(part, table, box) for part in node.parts))
    # Infinity less infinity could be anything.
    return Interval(np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high))


def _point(value: object) -> Interval:
    values = np.asarray(value, dtype=float)
    return Interval(values, values)


def _hull(values: list[np.ndarray]) -> Interval:
    return Interval(reduce(np.fmin, values), reduce(np.fmax, values))


def _anything_where(unbounded: np.ndarray, otherwise: Interval) -> Interval:
    low, high = otherwise
    return Interval(np.where(unbounded, -np.inf, low), np.where(unbounded, np.inf, high))


def _has_zero(x: Interval) -> np.ndarray:
    return (x.low <= 0) & (x.high >= 0)


def _nearest_zero(x: Interval) -> np.ndarray:
    return np.clip(0.0, x.low, x.high)


def _not_negative(x: Interval) -> Interval:
    """The part on which a root or a logarithm is defined."""
    return Interval(np.maximum(x.low, 0.0), np.maximum(x.high, 0.0))


def _rising(function: Callable[..., np.ndarray], *arguments: Interval) -> Interval:
    lows, highs = zip(*arguments, strict=True)
    return Interval(function(*lows), function(*highs))


def _product(x: Interval, y: Interval) -> Interval:
    return _hull([np.where((a == 0) | (b == 0), 0.0, a * b) for a in x for b in y])


def _quotient(x: Interval, y: Interval) -> Interval:
    return _anything_where(_has_zero(y), _hull([a / b for a in x for b in y]))


def _power(base: Interval, exponent: Interval) -> Interval:
    power = float(exponent.low)  # the parser admits only constants
    if not power.is_integer():
        base = _not_negative(base)
    values = _hull([np.power(x, power) for x in (*base, _nearest_zero(base))])
    changes_sign_at_a_pole = power < 0 and power % 2 == 1
    return _anything_where(_has_zero(base) & changes_sign_at_a_pole, values)


_OPERATIONS: dict[str, Callable[..., Interval]] = {
    "+": lambda x, y: _rising(np.add, x, y),
    "-": lambda x, y: Interval(x.low - y.high, x.high - y.low),
    "*": _product,
    "/": _quotient,
    "**": _power,
    "abs": lambda x: _hull([np.abs(value) for value in (*x, _nearest_zero(x))]),
    "sqrt": lambda x: _rising(np.sqrt, _not_negative(x)),
    "log": lambda x: _rising(np.log, _not_negative(x)),
    "exp": lambda x: _rising(np.exp, x),
    "min": lambda *xs: reduce(lambda x, y: _rising(np.minimum, x, y), xs),
    "max": lambda *xs: reduce(lambda x, y: _rising(np.maximum, x, y), xs),
}
