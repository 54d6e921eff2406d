"""Convex knowledge, from a statement's raw points to the problem's constraints and terms."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from priorsvm._data.encoder import Encoder
from priorsvm._data.table import Table
from priorsvm._decision.policy import Policy
from priorsvm._model.predictor import Predictor
from priorsvm._problem.constraints import ConvexTerm, LinearConstraint, LinkedVariable, is_satisfied
from priorsvm._problem.definition import Problem
from priorsvm.kernels._expansion import Functionals
from priorsvm.schemes._knowledge import Decision, Inequalities, Knowledge
from priorsvm.schemes._monotone import MonotonicKnowledge, holds_everywhere, sign_constraints
from priorsvm.schemes._rules import WholeRegionKnowledge, whole_rule_term


def with_knowledge(
    problem: Problem, knowledge: list[Knowledge], encoder: Encoder, policy: Policy
) -> Problem:
    """The problem with this knowledge added, each piece in the plainest form that holds it."""
    constraints = sign_constraints(knowledge, problem.kernel, encoder, problem.rows.X)
    terms = []
    for item in knowledge:
        if holds_everywhere(item, [problem.kernel]):
            continue
        if isinstance(item, WholeRegionKnowledge):
            terms.append(whole_rule_term(item, problem, encoder, policy.scheme, policy.has_proba))
            continue
        points = encoder.read(item.points, f"the points of {item.name!r}")
        if not len(points):
            continue
        sites = Functionals.at(encoder(points))
        shift = np.zeros(len(points))
        if not item.about_risk:
            shift = policy.scores(points, shift)
        stated = item.impose
        if not isinstance(stated, Inequalities):
            terms.append(_term(item, sites, points, shift))
        else:
            floor = stated.lower_bound - stated.matrix @ shift
            constraints.append(LinearConstraint(item.name, sites, stated.matrix, floor))
    return replace(problem, constraints=tuple(constraints), terms=tuple(terms))


def decision_for(knowledge: Knowledge, predictor: Predictor, policy: Policy) -> Decision:
    """The fitted function that this knowledge speaks of: the log-odds, or the decision's score."""

    def decision(X: Any) -> np.ndarray:
        is_read = isinstance(knowledge, MonotonicKnowledge)  # its probes come from the sample
        table = X if is_read else predictor.encoder.read(X)
        F = predictor(table)
        return F if knowledge.about_risk else policy.scores(table, F)

    return decision


def _term(knowledge: Knowledge, sites: Functionals, points: Table, shift: np.ndarray) -> ConvexTerm:
    import cvxpy as cp

    probe = LinkedVariable(sites, cp.Variable(len(sites), name="F"), points)
    F = probe.variable + shift if shift.any() else probe.variable
    return ConvexTerm.of(knowledge.name, (probe,), knowledge.impose(F))


def has_constraints(knowledge: Knowledge, points: int) -> bool:
    """Whether it is more than a penalty."""
    import cvxpy as cp

    return bool(
        ConvexTerm.of(knowledge.name, (), knowledge.impose(cp.Variable(points))).constraints
    )


def holds_at(knowledge: Knowledge, values: np.ndarray) -> bool:
    """Whether its constraints are seen to hold, with these values at its points."""
    import cvxpy as cp

    F = cp.Variable(len(values))
    F.value = values
    return is_satisfied(ConvexTerm.of(knowledge.name, (), knowledge.impose(F)))
