"""A problem for F′ = (F − level)/unit, since solvers work best on numbers near 1.

A regression's targets may be millions or millionths. The restated problem has the same solution,
and its objective is the original's over unit².
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from priorsvm._problem.constraints import LinearConstraint, Probe, Term
from priorsvm._problem.definition import Problem, Solution
from priorsvm.kernels._sites import Sites

if TYPE_CHECKING:
    import cvxpy as cp

Stated = TypeVar("Stated", bound="cp.Expression | cp.Constraint")


@dataclass(frozen=True, eq=False)
class Units:
    """For one solve. The loss must be a power of the slack."""

    unit: float
    level: float
    power: float
    _stand_ins: list[tuple[cp.Variable, cp.Expression]] = field(default_factory=list)
    _restated: list[tuple[cp.Constraint, cp.Constraint]] = field(default_factory=list)

    def restated(self, problem: Problem) -> Problem:
        rows = problem.rows
        cost = rows.cost * self.unit ** (self.power - 2)
        rows = replace(rows, cost=cost, margin=(rows.margin - self.level * rows.y) / self.unit)
        constraints = tuple(map(self._linear, problem.constraints))
        return replace(problem, rows=rows, constraints=constraints, terms=self._terms(problem))

    def original(self, solution: Solution) -> Solution:
        """The solution in the first units. The terms' variables and multipliers follow."""
        unit = self.unit
        for variable, stand_in in self._stand_ins:
            variable.value = stand_in.value
        for old, new in self._restated:
            for old_dual, new_dual in zip(old.dual_variables, new.dual_variables, strict=True):
                old_dual.value = None if new_dual.value is None else unit**2 * new_dual.value
        return replace(
            solution,
            f=replace(solution.f, coef=unit * solution.f.coef),
            b=unit * solution.b + self.level,
            multipliers=unit * solution.multipliers,
            objective=unit**2 * solution.objective,
            shortfall=None if solution.shortfall is None else unit * solution.shortfall,
        )

    def _levels(self, sites: Sites) -> np.ndarray:
        """A derivative has no level."""
        return self.level * sites.are_values

    def _linear(self, constraint: LinearConstraint) -> LinearConstraint:
        floor = constraint.floor - constraint.matrix @ self._levels(constraint.sites)
        return replace(constraint, floor=floor / self.unit)

    def _terms(self, problem: Problem) -> tuple[Term, ...]:
        """The terms, with an expression in F′ in the place of each variable for F."""
        if not problem.terms:
            return ()
        import cvxpy as cp

        probes = {}
        for probe in problem.probes:
            variable = cp.Variable(probe.variable.shape, name=probe.variable.name())
            probes[probe.variable.id] = Probe(probe.sites, variable)
            stand_in = self.unit * variable + self._levels(probe.sites)
            self._stand_ins.append((probe.variable, stand_in))
        replacements = {variable.id: stand_in for variable, stand_in in self._stand_ins}

        def substituted(stated: Stated) -> Stated:
            if isinstance(stated, cp.Variable):
                return replacements.get(stated.id, stated)
            return stated.copy(list(map(substituted, stated.args))) if stated.args else stated

        self._restated.extend((old, substituted(old)) for old in problem.stated_constraints)
        new_for = {old.id: new for old, new in self._restated}
        return tuple(
            replace(
                term,
                probes=tuple(probes[probe.variable.id] for probe in term.probes),
                constraints=tuple(new_for[constraint.id] for constraint in term.constraints),
                penalties=tuple(substituted(each) / self.unit**2 for each in term.penalties),
            )
            for term in problem.terms
        )
