"""The cvxpy variables that a `Model` hands out, and the terms that come back made of them."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from weakref import WeakValueDictionary

import cvxpy as cp
import numpy as np
from scipy import sparse

from priorsvm._data.table import Table
from priorsvm._model.formulation import Formulation
from priorsvm._problem.constraints import (
    ConvexTerm,
    LinkedVariable,
    as_list,
    relative_violation,
    with_conflicting_names,
)
from priorsvm._problem.definition import Solution
from priorsvm._problem.printing import format_expressions
from priorsvm.exceptions import InputError
from priorsvm.kernels._expansion import Functionals

_NOISE = 1e-6  # of the largest multiplier
_TOLERANCE = 1e-3  # of a term's cost

# Of all models, so that one model's variable is never taken for a free one in another.
_REGISTERED: WeakValueDictionary[int, cp.Variable] = WeakValueDictionary()


def register(*variables: cp.Variable | None) -> None:
    """Mark variables as belonging to a model."""
    _REGISTERED.update({variable.id: variable for variable in variables if variable is not None})


class ModelVariables:
    """One model's linked variables and slacks. One that nobody holds is forgotten."""

    def __init__(self, formulation: Formulation) -> None:
        self._formulation = formulation
        self._links: dict[int, tuple[Functionals, Table]] = {}  # by the variable's id
        self._n_links = 0
        self._names: dict[int, str] = {}  # by an expression's id

        # The problem's rows in the order in which the caller first gave them, then the meshes.
        own = formulation.is_training_row
        rows, first = np.unique(formulation.training.unique_rows.inverse, return_index=True)
        by_first = np.argsort(first[rows >= 0][formulation.origin[own]], kind="stable")
        self._training_order = np.flatnonzero(own)[by_first]
        self.order = np.append(self._training_order, np.flatnonzero(~own))

        nonneg = formulation.base.loss.has_slack
        n_mesh = np.count_nonzero(~own)
        self._xi = cp.Variable(len(by_first), name="xi", nonneg=nonneg)
        self._zeta = cp.Variable(n_mesh, name="zeta", nonneg=nonneg) if n_mesh else None
        register(self._xi, self._zeta)

    def link(
        self, at: Functionals, points: Table, function: str, unit: float, solution: Solution | None
    ) -> cp.Expression:
        """An expression for F, or for a derivative in raw units, at these points."""
        self._n_links += 1
        variable = cp.Variable(len(at), name=f"{function}(Z{self._n_links})")
        variable.value = _evaluate(solution, at)
        register(variable)
        self._links[variable.id] = at, points
        if unit == 1:
            return variable
        expression = variable / unit
        self._names[expression.id] = variable.name()
        return expression

    @property
    def linked_variables(self) -> list[LinkedVariable]:
        """Those that someone still holds."""
        held = {key: own for key in self._links if (own := _REGISTERED.get(key)) is not None}
        self._links = {key: self._links[key] for key in held}
        return [LinkedVariable(at, held[key], points) for key, (at, points) in self._links.items()]

    @cached_property
    def slack(self) -> cp.Expression:
        """ξ of each of the caller's rows. In a regression, that is the sum of its two rows'."""
        training = self._formulation.training
        inverse = training.unique_rows.inverse
        origin = self._formulation.origin[self._training_order]
        if np.array_equal(inverse, origin):
            return self._xi
        n_unique = len(training.sample.y)
        one_hot = sparse.eye_array(n_unique + 1, n_unique, format="csr")  # −1 gets the empty row
        expression = (one_hot[inverse] @ one_hot[origin].T) @ self._xi
        self._names[expression.id] = "xi"
        return expression

    def all_slacks(self) -> cp.Expression:
        """Those of the problem's rows, in `order`."""
        return self._xi if self._zeta is None else cp.hstack([self._xi, self._zeta])

    def format(self, addition: object) -> str:
        """A formula for a constraint, a penalty or a list of those."""
        return format_expressions(as_list(addition), self._names)

    def formulas(self, term: ConvexTerm) -> tuple[str, str]:
        """The penalties and the constraints of a term, as they were stated."""
        constraints = [c for c in term.constraints if c is not self._slack_definition[1]]
        return self.format(term.penalties), self.format(constraints)

    def term(self, name: str, addition: object) -> ConvexTerm:
        """The addition, linked to the values of F and the slacks that it mentions."""
        term = ConvexTerm.of(name, (), addition)
        variables = {variable.id: variable for variable in term.variables}
        if not variables:
            raise InputError(f"{name!r} holds no variable. Build it from F, slope or slack.")
        own = {linked.variable.id: linked for linked in self.linked_variables}
        for key, variable in variables.items():
            if key in _REGISTERED and key not in own and key != self._xi.id:
                raise InputError(
                    f"{name!r} uses the variable {variable.name()}, which is not from this model's "
                    "F, slope or slack. Build it from those."
                )
        linked = tuple(own[key] for key in variables if key in own)
        if self._xi.id not in variables:
            return ConvexTerm(name, linked, term.constraints, term.penalties)
        at_rows, definition = self._slack_definition
        return ConvexTerm(name, (*linked, at_rows), (*term.constraints, definition), term.penalties)

    def with_slack_multipliers(self, solution: Solution, terms: list[ConvexTerm]) -> Solution:
        """The solution with the part of each row's multiplier that terms on its slack carry."""
        if not any(map(self._uses_slack, terms)):
            return solution
        multipliers = solution.multipliers.copy()
        from_terms = self._slack_definition[1].dual_value
        is_noise = np.abs(from_terms) < _NOISE * np.abs(multipliers).max()
        multipliers[self._training_order] += np.where(is_noise, 0, from_terms)
        return replace(solution, multipliers=multipliers)

    def set_values(self, solution: Solution | None, solved: list[ConvexTerm]) -> None:
        """Give the variables their values at a solution, or none. Those in `solved` have theirs."""
        has_value = {linked.variable.id for term in solved for linked in term.linked_variables}
        for linked in self.linked_variables:
            if linked.variable.id not in has_value:
                linked.variable.value = _evaluate(solution, linked.functionals)
        if solution is None or solution.shortfall is None:
            self._xi.value = None
            return

        as_solved = [(term, _cost(term)) for term in solved if self._uses_slack(term)]
        self._xi.value = self._xi.project(solution.shortfall[self._training_order])
        for term, before in as_solved:
            if _cost(term) > before + _TOLERANCE * (1 + abs(before)):
                message = (
                    f"{term.name!r} asks for more slack, which no convex model can make F need. "
                    "Slack can only be limited or penalised; bound F itself instead."
                )
                raise with_conflicting_names([term.name], InputError(message))

    def _uses_slack(self, term: ConvexTerm) -> bool:
        return any(constraint is self._slack_definition[1] for constraint in term.constraints)

    @cached_property
    def _slack_definition(self) -> tuple[LinkedVariable, cp.Constraint]:
        """What ξ means, in terms of F, so that a term on it needs no other part of the problem."""
        formulation, order = self._formulation, self._training_order
        rows = formulation.base.rows.take(order)
        points = formulation.training.sample.X[formulation.origin[order]]
        F = cp.Variable(len(rows), name="F(X)")
        shortfall = rows.margin - cp.multiply(rows.y, F)
        has_slack = formulation.base.loss.has_slack
        definition = self._xi >= shortfall if has_slack else shortfall - self._xi == 0
        return LinkedVariable(Functionals.at(rows.X), F, points), definition


def _cost(term: ConvexTerm) -> float:
    """Its penalties and its constraints' violations together, at the present values."""
    penalties = sum(float(penalty.value) for penalty in term.penalties)
    return penalties + sum(map(relative_violation, term.constraints))


def _evaluate(solution: Solution | None, at: Functionals) -> np.ndarray | None:
    """F, or its derivative."""
    return None if solution is None else solution.at(at)
