"""Restate a problem for F′ = (F − m − level)/unit, which has no prior mean and numbers near 1.

A regression's targets may be millions or millionths. The restated problem has the same solution,
and its objective is the original's over unit².
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from priorsvm._problem.constraints import ConvexTerm, LinkedVariable
from priorsvm._problem.definition import Problem, Solution
from priorsvm.kernels._expansion import Functionals

if TYPE_CHECKING:
    import cvxpy as cp

CvxpyNode = TypeVar("CvxpyNode", bound="cp.Expression | cp.Constraint")


def needs_rescaling(problem: Problem) -> bool:
    return problem.prior_mean is not None or (problem.unit, problem.level) != (1, 0)


def rescale_start(problem: Problem, start: Solution | None) -> Solution | None:
    """An earlier solution, as one of the restated problem."""
    return start and _in_other_units(start, 1 / problem.unit, -problem.level / problem.unit)


def _in_other_units(solution: Solution, unit: float, level: float) -> Solution:
    return replace(
        solution,
        f=replace(solution.f, coef=unit * solution.f.coef),
        b=unit * solution.b + level,
        multipliers=unit * solution.multipliers,
        objective=unit**2 * solution.objective,
        shortfall=None if solution.shortfall is None else unit * solution.shortfall,
    )


def rescale(problem: Problem) -> tuple[Problem, Callable[[Solution], Solution]]:
    """The restated problem, and the map of its solution back."""
    unit, level = problem.unit, problem.level

    def shift(functionals: Functionals) -> np.ndarray:
        return problem.prior_at(functionals) + level * functionals.is_value

    rows = problem.rows
    loss, factor = problem.loss.in_unit(unit)
    cost = rows.cost * (factor / unit**2)
    margin = (rows.margin - rows.y * shift(Functionals.at(rows.X))) / unit
    rows = replace(rows, cost=cost, margin=margin)
    constraints = tuple(
        replace(c, lower_bound=(c.lower_bound - c.matrix @ shift(c.functionals)) / unit)
        for c in problem.constraints
    )

    # In the terms, an expression in F′ takes the place of each variable for F.
    scaled = {}
    substitutes: dict[int | None, cp.Expression] = {}
    for linked in problem.linked_variables:
        import cvxpy as cp

        variable = cp.Variable(linked.variable.shape, name=linked.variable.name())
        scaled[linked.variable.id] = LinkedVariable(linked.functionals, variable)
        substitutes[linked.variable.id] = unit * variable + shift(linked.functionals)

    def substituted(node: CvxpyNode) -> CvxpyNode:
        if node.args:
            return node.copy(list(map(substituted, node.args)))
        return substitutes.get(getattr(node, "id", None), node)

    new_for = {old.id: substituted(old) for old in problem.cvxpy_constraints}
    terms = tuple(
        ConvexTerm(
            term.name,
            tuple(scaled[linked.variable.id] for linked in term.linked_variables),
            tuple(new_for[constraint.id] for constraint in term.constraints),
            tuple(substituted(each) / unit**2 for each in term.penalties),
        )
        for term in problem.terms
    )

    def unscale(solution: Solution) -> Solution:
        """The terms' variables and multipliers are also set, in the original units."""
        for linked in problem.linked_variables:
            linked.variable.value = substitutes[linked.variable.id].value
        for old in problem.cvxpy_constraints:
            for dual, new in zip(old.dual_variables, new_for[old.id].dual_variables, strict=True):
                dual.value = None if new.value is None else unit**2 * new.value
        return replace(_in_other_units(solution, unit, level), prior_mean=problem.prior_mean)

    restated = replace(problem, rows=rows, loss=loss, constraints=constraints, terms=terms)
    return replace(restated, prior_mean=None, unit=1.0, level=0.0), unscale
