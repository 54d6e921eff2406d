"""The cvxpy variables that a `Model` hands out, and the terms that come back made of them."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from weakref import WeakValueDictionary

import cvxpy as cp
import numpy as np
from scipy import sparse

from priorsvm._data.table import Table
from priorsvm._model.plan import Plan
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
_NOTICEABLE = 1e-3

# Of all models, so that one model's variable is never taken for a free one in another.
_HANDED_OUT: WeakValueDictionary[int, cp.Variable] = WeakValueDictionary()


def hand_out(*variables: cp.Variable | None) -> None:
    """Mark variables as belonging to a model."""
    _HANDED_OUT.update({variable.id: variable for variable in variables if variable is not None})


class Unknowns:
    """One model's probes and slacks. A probe is forgotten once nobody holds its variable."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._sites: dict[int, tuple[Functionals, Table]] = {}
        self._probes_made = 0
        self._readable: dict[int, str] = {}  # by an expression's id

        # The problem's rows in the order in which the caller first gave them, then the meshes.
        trained = plan.is_training_row
        homes, first_given = np.unique(plan.training.distinct.inverse, return_index=True)
        first_given = first_given[homes >= 0]
        by_first = np.argsort(first_given[plan.origin[trained]], kind="stable")
        self._own_order = np.flatnonzero(trained)[by_first]
        self.order = np.append(self._own_order, np.flatnonzero(~trained))

        has_slack = plan.bare.loss.has_slack
        self._xi = cp.Variable(len(self._own_order), name="xi", nonneg=has_slack)
        self._zeta = None
        if not trained.all():
            self._zeta = cp.Variable(np.count_nonzero(~trained), name="zeta", nonneg=has_slack)
        hand_out(self._xi, self._zeta)

    def probe(
        self,
        sites: Functionals,
        points: Table,
        function: str,
        unit: float,
        solution: Solution | None,
    ) -> cp.Expression:
        """An expression for F, or for a derivative in raw units, at these sites."""
        self._probes_made += 1
        name = f"{function}(Z{self._probes_made})"
        variable = cp.Variable(len(sites), name=name)
        variable.value = solution and value_at(solution, sites)
        hand_out(variable)
        self._sites[variable.id] = sites, points
        if unit == 1:
            return variable
        expression = variable / unit
        self._readable[expression.id] = name
        return expression

    @property
    def linked_variables(self) -> list[LinkedVariable]:
        """Every probe whose variable is still held by someone."""
        held = {
            key: variable for key in self._sites if (variable := _HANDED_OUT.get(key)) is not None
        }
        self._sites = {key: self._sites[key] for key in held}
        return [
            LinkedVariable(sites, held[key], points) for key, (sites, points) in self._sites.items()
        ]

    @cached_property
    def slack(self) -> cp.Expression:
        """ξ of each of the caller's rows. In a regression, that is the sum of its two sides'."""
        home = self._plan.training.distinct.inverse
        origin = self._plan.origin[self._own_order]
        if np.array_equal(home, origin):
            return self._xi
        distinct = len(self._plan.training.sample.y)
        units = sparse.eye_array(distinct + 1, distinct, format="csr")  # the last is for no home
        expression = (units[home] @ units[origin].T) @ self._xi
        self._readable[expression.id] = "xi"
        return expression

    def with_mesh_slack(self) -> cp.Expression:
        """The slacks of the distinct rows in `order`, then those of the meshes."""
        return self._xi if self._zeta is None else cp.hstack([self._xi, self._zeta])

    def readable(self, stated: object) -> str:
        """A formula for a constraint, a penalty or a list of those."""
        return format_expressions(as_list(stated), self._readable)

    def formulas(self, term: ConvexTerm) -> tuple[str, str]:
        """The penalties and the constraints of a term, as they were stated."""
        constraints = [c for c in term.constraints if c is not self._tie[1]]
        return self.readable(term.penalties), self.readable(constraints)

    def term(self, name: str, stated: object) -> ConvexTerm:
        """What was stated, tied to the probes and slacks that it mentions."""
        term = ConvexTerm.of(name, (), stated)
        variables = {variable.id: variable for variable in term.variables}
        if not variables:
            raise InputError(f"{name!r} holds no variable. Build it from F, slope or slack.")
        own = {probe.variable.id: probe for probe in self.linked_variables}
        for key, variable in variables.items():
            if key in _HANDED_OUT and key not in own and key != self._xi.id:
                raise InputError(
                    f"{name!r} uses the variable {variable.name()}, which is not from this model's "
                    "F, slope or slack. Build it from those."
                )
        probes = [own[key] for key in variables if key in own]
        ties = []
        if self._xi.id in variables:
            at_rows, tie = self._tie
            probes.append(at_rows)
            ties.append(tie)
        return ConvexTerm(name, tuple(probes), (*term.constraints, *ties), term.penalties)

    def with_slack_multipliers(self, solution: Solution, terms: list[ConvexTerm]) -> Solution:
        """The solution with the part of each row's multiplier that terms on its slack carry."""
        tie = self._tie[1]
        if not any(constraint is tie for term in terms for constraint in term.constraints):
            return solution
        multipliers = solution.multipliers.copy()
        carried = tie.dual_value
        is_noise = np.abs(carried) < _NOISE * np.abs(multipliers).max()
        multipliers[self._own_order] += np.where(is_noise, 0, carried)
        return replace(solution, multipliers=multipliers)

    def settle(self, solution: Solution | None, solved: list[ConvexTerm]) -> None:
        """Give the variables their values at a solution, or none. Those in `solved` have theirs."""
        has_value = {probe.variable.id for term in solved for probe in term.linked_variables}
        for probe in self.linked_variables:
            if probe.variable.id not in has_value:
                probe.variable.value = solution and value_at(solution, probe.functionals)
        if solution is None or solution.shortfall is None:
            self._xi.value = None
            return

        on_slack = [term for term in solved if any(c is self._tie[1] for c in term.constraints)]
        as_solved = [_badness(term) for term in on_slack]
        self._xi.value = self._xi.project(solution.shortfall[self._own_order])
        for term, before in zip(on_slack, as_solved, strict=True):
            if _badness(term) > before + _NOTICEABLE * (1 + abs(before)):
                message = (
                    f"{term.name!r} asks for more slack, which no convex model can make F need. "
                    "Slack can only be limited or penalised; bound F itself instead."
                )
                raise with_conflicting_names([term.name], InputError(message))

    @cached_property
    def _tie(self) -> tuple[LinkedVariable, cp.Constraint]:
        """What ξ means, in terms of F, so that a term on it needs no other part of the problem."""
        rows = self._plan.bare.rows.take(self._own_order)
        points = self._plan.training.sample.X[self._plan.origin[self._own_order]]
        at_rows = LinkedVariable(
            Functionals.at(rows.X), cp.Variable(len(rows), name="F(X)"), points
        )
        shortfall = rows.margin - cp.multiply(rows.y, at_rows.variable)
        if self._plan.bare.loss.has_slack:
            return at_rows, self._xi >= shortfall
        return at_rows, shortfall - self._xi == 0


def _badness(term: ConvexTerm) -> float:
    """Its penalties and its constraints' breaches together, at the present values."""
    paid = sum(float(penalty.value) for penalty in term.penalties)
    return paid + sum(map(relative_violation, term.constraints))


def value_at(solution: Solution, sites: Functionals) -> np.ndarray:
    """F, or its derivative, at these sites."""
    return solution.f.at(sites) + solution.b * sites.is_value
