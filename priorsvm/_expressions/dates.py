"""Quoted dates in a rule, as the days in which a table holds its dates."""

import math
from dataclasses import replace

from priorsvm._data.table import Table
from priorsvm._data.times import DURATION, TimeType, days_of
from priorsvm._expressions.syntax import COMPARISON_OPS, Constant, Expression
from priorsvm.exceptions import RuleError


def in_days(node: Expression, table: Table) -> Expression:
    """The rule, with days in place of the text in each test that reads a column of dates."""
    if node.op not in COMPARISON_OPS:
        return replace(node, parts=tuple(in_days(part, table) for part in node.parts))
    dated = [name for name in node.columns() if table._clocks.get(name, DURATION) != DURATION]
    if not dated:
        return node
    _require_dates_on_both_sides(node, dated)
    return _converted(node, table._clocks[dated[0]])


def _require_dates_on_both_sides(test: Expression, dated: list[str]) -> None:
    """Without its quotes, 2020-01-01 would pass for 2018 days, as would a year for so many."""

    def has_a_date(side: Expression) -> bool:
        return any(
            node.value in dated if node.op == "column" else _is_quoted(node) for node in side.walk()
        )

    sides = [*test.parts, *(Expression("constant", value=member) for member in test.members)]
    is_about_a_date = any(side.op == "column" and side.value in dated for side in sides)
    if is_about_a_date and not all(map(has_a_date, sides)):
        raise RuleError(
            f"the column {dated[0]!r} holds dates. Compare it with a date in quotes, such as "
            "'2020-01-31', or with another column of dates"
        )


def _is_quoted(node: Expression) -> bool:
    return node.op == "constant" and isinstance(node.value, str)


def _converted(node: Expression, clock: TimeType) -> Expression:
    if node.op == "constant":
        return replace(node, value=_days(node.value, clock))
    parts = tuple(_converted(part, clock) for part in node.parts)
    members = tuple(_days(member, clock) for member in node.members)
    return replace(node, parts=parts, members=members)


def _days(constant: Constant, clock: TimeType) -> float:
    if not isinstance(constant, str):
        return constant
    days = days_of(constant, clock)
    if math.isnan(days):
        raise RuleError(f"{constant!r} is not a date such as '2020-01-31' or '2020-01-31 14:30'")
    return days
