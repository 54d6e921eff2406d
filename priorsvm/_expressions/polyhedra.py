"""A rule as a union of polyhedra, each with a set of values for every categorical column."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import reduce
from itertools import islice, product
from typing import TypeVar

import numpy as np
from scipy.optimize import linprog
from scipy.stats import median_abs_deviation

from priorsvm._data.table import Table
from priorsvm._expressions.evaluation import ColumnValues, evaluate_quantity
from priorsvm._expressions.region import Region, is_function, membership
from priorsvm._expressions.syntax import MISSING_OPS, Expression
from priorsvm.exceptions import RuleError

MAX_PIECES = 2000
_MAX_LIMIT = 1e19  # in median absolute deviations; HiGHS takes 1e20 for infinity
_FEASIBILITY_TOLERANCE = 1e-7  # in the same unit

Item = TypeVar("Item")
Affine = np.ndarray  # a factor for each of the rule's numeric columns, and then a constant


@dataclass(frozen=True)
class CategorySet:
    """The categories that a column may have: these, or all but these."""

    values: frozenset[str] = frozenset()
    are_excluded: bool = True

    def __and__(self, other: CategorySet) -> CategorySet:
        if self.are_excluded and other.are_excluded:
            return CategorySet(self.values | other.values)
        listed, rest = (other, self) if self.are_excluded else (self, other)
        return CategorySet(frozenset(filter(rest.allows, listed.values)), False)

    def allows(self, value: str) -> bool:
        return (value in self.values) != self.are_excluded


@dataclass(frozen=True, eq=False)
class Polyhedron:
    """The rows at which every limit is at most 0, and every category is allowed. It is closed."""

    limits: tuple[Affine, ...] = ()
    choices: dict[str, CategorySet] = field(default_factory=dict)

    def __and__(self, other: Polyhedron) -> Polyhedron:
        choices = dict(self.choices)
        for name, choice in other.choices.items():
            choices[name] = choices.get(name, CategorySet()) & choice
        return Polyhedron(self.limits + other.limits, choices)

    def is_empty(self, scales: np.ndarray) -> bool:
        """Whether the limits contradict each other. Each numeric column is divided by its scale.

        linprog gives one status both to an infeasible problem and to one that HiGHS rejects. So it
        is asked how far the limits must be relaxed, which always has an answer.
        """
        if any(not (choice.values or choice.are_excluded) for choice in self.choices.values()):
            return True
        if not self.limits:
            return False
        limits = np.array(self.limits) * np.append(scales, 1)
        sizes = np.abs(limits[:, :-1]).max(axis=1, initial=0)
        if (limits[sizes == 0, -1] > 0).any():
            return True
        limits = limits[sizes > 0] / sizes[sizes > 0, None]
        if not (np.abs(limits[:, -1]) < _MAX_LIMIT).all():
            raise RuleError("a limit lies too far from the data to compute with")
        relaxation = linprog(
            c=np.append(np.zeros(len(scales)), 1),
            A_ub=np.column_stack([limits[:, :-1], -np.ones(len(limits))]),
            b_ub=-limits[:, -1],
            bounds=[*[(None, None)] * len(scales), (0, None)],
        )
        if not relaxation.success:
            raise RuleError("its limits differ too much in size to compute with")
        return relaxation.fun > _FEASIBILITY_TOLERANCE


def polyhedra_of(region: Region, table: Table) -> tuple[list[str], list[Polyhedron]]:
    """The numeric columns that the limits are in, and the pieces that hold any point."""
    if is_function(region):
        raise RuleError('points="all" needs the region as a rule, and not as a function.')
    membership(region, table[:1])  # refuses a rule that does not suit the columns
    numeric = [name for name in region.columns if name not in table.categories]
    scales = np.array([_robust_scale(table[name]) for name in numeric])
    try:
        pieces = _pieces(region._tree_for(table), numeric)
        return numeric, [piece for piece in pieces if not piece.is_empty(scales)]
    except RuleError as error:
        raise RuleError(
            f'points="all" cannot take the rule {region.rule!r}: {error}. Give a number of points.'
        ) from None


def _robust_scale(values: np.ndarray) -> float:
    """The median absolute deviation of the distinct values, or 1 if there is only one."""
    return median_abs_deviation(np.unique(values), nan_policy="omit") or 1.0


_Case = tuple[Polyhedron, Affine]  # a quantity is this affine function within this piece


def _pieces(node: Expression, numeric: list[str]) -> list[Polyhedron]:
    if node.op == "or":
        return _limited_list(piece for part in node.parts for piece in _pieces(part, numeric))
    if node.op == "and":
        return reduce(_intersect, (_pieces(part, numeric) for part in node.parts))
    if node.op in MISSING_OPS:
        raise RuleError("a linear model does not see missing values")
    if any(part.op == "indicator" for part in node.walk()):
        raise RuleError("it counts conditions, which must be joined by `and` and `or` instead")
    is_negated = node.op in ("!=", "not in")
    if set(node.columns()) - set(numeric):
        name, *more = node.columns()
        if more:
            raise RuleError("it compares two columns of text")
        allowed = CategorySet(frozenset(map(str, node.constants())), is_negated)
        return [Polyhedron(choices={name: allowed})]
    if is_negated:
        return [Polyhedron()]  # its closure is everything
    subject, *others = node.parts
    signs = {"<": [1], "<=": [1], ">": [-1], ">=": [-1]}.get(node.op, [1, -1])
    return _limited_list(
        where & Polyhedron(tuple(sign * excess for sign in signs))
        for other in others
        for where, excess in _cases(Expression("-", (subject, other)), numeric)
    )


def _cases(node: Expression, numeric: list[str]) -> list[_Case]:
    """A quantity, as an affine function on each of some pieces that cover all rows."""
    units = np.eye(len(numeric) + 1)
    if not node.columns():
        return [(Polyhedron(), float(evaluate_quantity(node, ColumnValues({}, {}))) * units[-1])]
    if node.op == "column":
        return [(Polyhedron(), units[numeric.index(str(node.value))])]
    cases = []
    for combination in _limited_list(product(*(_cases(part, numeric) for part in node.parts))):
        where = reduce(Polyhedron.__and__, (piece for piece, _ in combination))
        outcomes = _piecewise_affine(node.op, [affine for _, affine in combination])
        cases += [(where & piece, affine) for piece, affine in outcomes]
    return cases


def _piecewise_affine(op: str, values: list[Affine]) -> list[_Case]:
    """An operation on affine functions, if its result is piecewise affine."""
    first, last = values[0], values[-1]
    if op == "abs":
        return _piecewise_affine("max", [first, -first])
    if op in ("min", "max"):
        sign = 1 if op == "max" else -1
        return [
            (Polyhedron(tuple(sign * (rival - best) for rival in values)), best) for best in values
        ]
    if op in ("+", "-"):
        return [(Polyhedron(), first + last if op == "+" else first - last)]
    if op == "*" and not first[:-1].any():
        return [(Polyhedron(), first[-1] * last)]
    if op in ("*", "/") and not last[:-1].any() and last[-1]:
        return [(Polyhedron(), first * last[-1] if op == "*" else first / last[-1])]
    raise RuleError(f"{op!r} makes it other than linear in the columns")


def _intersect(first: list[Polyhedron], second: list[Polyhedron]) -> list[Polyhedron]:
    return _limited_list(one & other for one, other in product(first, second))


def _limited_list(items: Iterable[Item]) -> list[Item]:
    listed = list(islice(items, MAX_PIECES + 1))
    if len(listed) > MAX_PIECES:
        raise RuleError(f"it falls into more than {MAX_PIECES:,} pieces")
    return listed
