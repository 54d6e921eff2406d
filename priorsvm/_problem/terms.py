"""The share of cvxpy terms in the certificate, and care for the values in the user's objects."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from priorsvm._problem.conic import minimum
from priorsvm._problem.constraints import Term
from priorsvm._problem.definition import Problem

_SLIGHT = 1e-6  # a breach that is within the solvers' tolerance


@dataclass(frozen=True, eq=False)
class Snapshot:
    """The values of the terms' variables and multipliers, which every solve overwrites."""

    values: list[tuple[cp.Variable, np.ndarray | None]]

    @classmethod
    def of(cls, terms: Iterable[Term]) -> Snapshot:
        return cls([(leaf, leaf.value) for term in terms for leaf in _leaves(term)])

    def restore(self) -> None:
        for leaf, value in self.values:
            leaf.value = None if value is None else leaf.project(value)


def _leaves(term: Term) -> list[cp.Variable]:
    return term.variables + [dual for item in term.constraints for dual in item.dual_variables]


def scale_multipliers(terms: Iterable[Term], factor: float) -> None:
    """Correct the constraints' dual values after solving with the objective divided by `factor`."""
    duals = {dual.id: dual for term in terms for c in term.constraints for dual in c.dual_variables}
    for dual in duals.values():
        if dual.value is not None:
            dual.value = factor * dual.value


@dataclass(frozen=True)
class Judgement:
    """All terms together, at a fitted function."""

    penalty: float
    breach: float  # the worst of a constraint, relative to its sides
    dual: float  # their share of the lower bound


def judge_terms(problem: Problem, values: list[np.ndarray], prices: list[np.ndarray]) -> Judgement:
    """Give each probe its values, and judge the terms there.

    The share of the bound is the least penalty(z) + prices·z over all z that meet the constraints.
    It is taken near the fitted values, so that rounding in the prices cannot unbound it.
    """
    constraints = problem.stated_constraints
    penalty = sum((item for term in problem.terms for item in term.penalties), cp.Constant(0.0))
    priced = penalty
    near = []
    for probe, fitted, price in zip(problem.probes, values, prices, strict=True):
        probe.variable.value = fitted
        priced = priced + price @ probe.variable
        near.append(cp.abs(probe.variable - fitted) <= 2 * (1 + np.abs(fitted).max()))
    with np.errstate(all="ignore"):
        paid = np.nan_to_num(float(penalty.value), nan=np.inf, posinf=np.inf)
        breach = max(map(relative_breach, constraints), default=0.0)

    snapshot = Snapshot.of(problem.terms)
    bound = minimum(priced, constraints + near)
    snapshot.restore()
    return Judgement(paid, breach, -np.inf if bound is None else bound)


def relative_breach(constraint: cp.Constraint) -> float:
    """How far a constraint is from holding at the present values, for the size of its sides."""
    size = 1 + min(abs(side.value).max() for side in constraint.args)
    return float(np.nan_to_num(np.max(constraint.violation()) / size, nan=np.inf))


def is_met(term: Term) -> bool:
    """Whether its constraints' variables all have values, at which the constraints hold."""
    if any(v.value is None for constraint in term.constraints for v in constraint.variables()):
        return False
    with np.errstate(all="ignore"):
        return all(relative_breach(constraint) <= _SLIGHT for constraint in term.constraints)
