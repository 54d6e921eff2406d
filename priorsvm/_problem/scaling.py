"""Restate constraints whose units make them too faint for a solver to notice.

A slope per cent of income may be 1e-8 where it matters. Solvers, and the certificate, take so small
a number for 0. So each constraint is multiplied until typical functions move it by about 1.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import cvxpy as cp
import numpy as np
from cvxpy.constraints import Equality, Inequality

from priorsvm._problem.definition import Problem
from priorsvm._problem.span import Span

_DRAWS = 6
_FAINT = 0.1
_LARGEST_FACTOR = 1e14
# For these, k·g(x) = g(k·x). Taking k inside also scales the variables that cvxpy adds for them.
_HOMOGENEOUS = (cp.abs, cp.max, cp.min, cp.maximum, cp.minimum, cp.norm1, cp.norm_inf, cp.Pnorm)


@dataclass(frozen=True, eq=False)
class Rescaled:
    """A problem with the same solution, and each restated constraint beside its original."""

    problem: Problem
    restated: list[tuple[cp.Constraint, cp.Constraint, float]]

    @classmethod
    def of(cls, problem: Problem, span: Span) -> Rescaled:
        constraints = [
            c for c in problem.stated_constraints if isinstance(c, Equality | Inequality)
        ]
        restated = [
            (old, type(old)(*(_times(factor, side) for side in old.args)), factor)
            for old, size in zip(constraints, _sizes(problem, span, constraints), strict=True)
            if 0 < size < _FAINT and (factor := min(1 / size, _LARGEST_FACTOR))
        ]
        new_for = {old.id: new for old, new, _ in restated}
        terms = tuple(
            replace(term, constraints=tuple(new_for.get(c.id, c) for c in term.constraints))
            for term in problem.terms
        )
        return cls(replace(problem, terms=terms) if restated else problem, restated)

    def hand_back_multipliers(self) -> None:
        """Give each original constraint its dual value."""
        for old, new, factor in self.restated:
            old.dual_variables[0].value = factor * new.dual_variables[0].value


def _sizes(problem: Problem, span: Span, constraints: list[cp.Constraint]) -> list[float]:
    """How much each constraint varies over random functions of the span."""
    if not constraints:
        return []
    random = np.random.default_rng(0)
    for term in problem.terms:
        for variable in term.variables:  # those that are no probes keep these values
            variable.value = variable.project(np.ones(variable.shape))
    _, _, of_probes = problem.places()
    has_offset = problem.sites.are_values * problem.offset
    draws = []
    for _ in range(_DRAWS):
        f = span.features @ random.normal(size=span.features.shape[1])
        F = f[span.index] / np.sqrt(span.largest or 1.0) + random.normal() * has_offset
        for probe, at in zip(problem.probes, of_probes, strict=True):
            probe.variable.value = F[at]
        with np.errstate(all="ignore"):
            draws.append([np.ravel(constraint.expr.value) for constraint in constraints])
    with np.errstate(all="ignore"):  # outside its domain a constraint has no size, and stays
        return [float(np.std(values, axis=0).max()) for values in zip(*draws, strict=True)]


def _times(factor: float, expression: cp.Expression) -> cp.Expression:
    if isinstance(expression, _HOMOGENEOUS):
        return expression.copy([_times(factor, argument) for argument in expression.args])
    return factor * expression
