"""Restate a problem for F′ = (F − level)/unit, since solvers work best on numbers near 1.

A regression's targets may be millions or millionths. The scaled problem has the same solution,
and its objective is the original's over unit².
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, TypeVar

from priorsvm._problem.constraints import ConvexTerm, LinearConstraint, LinkedVariable
from priorsvm._problem.definition import Problem, Solution

if TYPE_CHECKING:
    import cvxpy as cp

CvxpyNode = TypeVar("CvxpyNode", bound="cp.Expression | cp.Constraint")


@dataclass(frozen=True, eq=False)
class TargetScaling:
    """The change of units for one solve. The loss must be a power of the slack."""

    unit: float
    level: float
    power: float
    _substitutions: list[tuple[cp.Variable, cp.Expression]] = field(default_factory=list)
    _constraints: list[tuple[cp.Constraint, cp.Constraint]] = field(default_factory=list)

    def transform(self, problem: Problem) -> Problem:
        rows = problem.rows
        cost = rows.cost * self.unit ** (self.power - 2)
        rows = replace(rows, cost=cost, margin=(rows.margin - self.level * rows.y) / self.unit)
        constraints = tuple(map(self._linear, problem.constraints))
        return replace(problem, rows=rows, constraints=constraints, terms=self._terms(problem))

    def inverse_transform(self, solution: Solution) -> Solution:
        """The solution in the original units. The terms' variables and multipliers follow."""
        unit = self.unit
        for variable, substitute in self._substitutions:
            variable.value = substitute.value
        for old, new in self._constraints:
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

    def _linear(self, constraint: LinearConstraint) -> LinearConstraint:
        shift = self.level * constraint.functionals.is_value  # a derivative is not shifted
        lower_bound = constraint.lower_bound - constraint.matrix @ shift
        return replace(constraint, lower_bound=lower_bound / self.unit)

    def _terms(self, problem: Problem) -> tuple[ConvexTerm, ...]:
        """The terms, with an expression in F′ in the place of each variable for F."""
        if not problem.terms:
            return ()
        import cvxpy as cp

        scaled = {}
        for linked in problem.linked_variables:
            variable = cp.Variable(linked.variable.shape, name=linked.variable.name())
            scaled[linked.variable.id] = LinkedVariable(linked.functionals, variable)
            substitute = self.unit * variable + self.level * linked.functionals.is_value
            self._substitutions.append((linked.variable, substitute))
        replacements = {variable.id: substitute for variable, substitute in self._substitutions}

        def substituted(node: CvxpyNode) -> CvxpyNode:
            if isinstance(node, cp.Variable):
                return replacements.get(node.id, node)
            return node.copy(list(map(substituted, node.args))) if node.args else node

        self._constraints.extend((old, substituted(old)) for old in problem.cvxpy_constraints)
        new_for = {old.id: new for old, new in self._constraints}
        return tuple(
            ConvexTerm(
                term.name,
                tuple(scaled[linked.variable.id] for linked in term.linked_variables),
                tuple(new_for[constraint.id] for constraint in term.constraints),
                tuple(substituted(each) / self.unit**2 for each in term.penalties),
            )
            for term in problem.terms
        )
