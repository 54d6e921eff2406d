"""Which columns a rule can do without, since it asks `missing` before it needs their values."""

from enum import Enum, auto
from functools import lru_cache

from priorsvm._expressions.syntax import MISSING_OPS, Expression, parse


class _AtAGap(Enum):
    """What becomes of a condition in a row that lacks one column's value."""

    HOLDS = auto()
    FAILS = auto()
    NEEDS_THE_VALUE = auto()
    HANGS_ON_OTHERS = auto()


@lru_cache(maxsize=256)
def gap_tests(rule: str) -> dict[str, bool]:
    """For each column that the rule tests for gaps, whether it is decided without the value."""
    tree = parse(rule)
    tested = [name for node in tree.walk() if node.op in MISSING_OPS for name in node.columns()]
    return {name: _at_a_gap(tree, name) != _AtAGap.NEEDS_THE_VALUE for name in tested}


def _at_a_gap(node: Expression, name: str) -> _AtAGap:
    if name not in node.columns():
        return _AtAGap.HANGS_ON_OTHERS
    if node.op in MISSING_OPS:
        return _AtAGap.HOLDS if node.op == "missing" else _AtAGap.FAILS
    if node.op not in ("and", "or"):
        return _AtAGap.NEEDS_THE_VALUE
    outcomes = {_at_a_gap(part, name) for part in node.parts}
    decisive = _AtAGap.FAILS if node.op == "and" else _AtAGap.HOLDS
    for outcome in (decisive, _AtAGap.NEEDS_THE_VALUE, _AtAGap.HANGS_ON_OTHERS):
        if outcome in outcomes:
            return outcome
    return outcomes.pop()  # on which all parts agree
