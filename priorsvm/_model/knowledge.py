"""Convex knowledge, from a statement's raw points to the problem's constraints and terms."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from priorsvm._data.encoder import Encoder
from priorsvm._decisions.policy import Policy
from priorsvm._model.predictor import Predictor
from priorsvm._problem.constraints import LinearConstraint, Probe, Term
from priorsvm._problem.definition import Problem
from priorsvm._statement.demands import Decision, Inequalities, Knowledge
from priorsvm.kernels._families import Linear
from priorsvm.kernels._sites import Sites


def with_knowledge(
    problem: Problem, knowledge: list[Knowledge], encoder: Encoder, policy: Policy
) -> Problem:
    """The problem with this knowledge added, each piece in the plainest form that holds it."""
    constraints = []
    terms = []
    for item in knowledge:
        points = encoder.read(item.points, f"the points of {item.name!r}")
        if not len(points):
            continue
        sites = Sites.at(encoder(points))
        shift = np.zeros(len(points))
        if not item.about_risk:
            shift = policy.scores(points, shift)
        stated = item.impose
        if not isinstance(stated, Inequalities):
            terms.append(_term(item, sites, shift))
        elif stated.trend is not None and isinstance(problem.kernel, Linear):
            name, sign = stated.trend
            column = encoder.outputs.index(name)
            constraints.append(LinearConstraint.sign_bound(item.name, sites.X[:1], column, sign))
        else:
            floor = stated.floor - stated.matrix @ shift
            constraints.append(LinearConstraint(item.name, sites, stated.matrix, floor))
    return replace(problem, constraints=tuple(constraints), terms=tuple(terms))


def decision_for(knowledge: Knowledge, predictor: Predictor, policy: Policy) -> Decision:
    """The fitted function that this knowledge speaks of: the log-odds, or the decision's score."""

    def decision(X: Any) -> np.ndarray:
        table = predictor.encoder.read(X)
        F = predictor(table)
        return F if knowledge.about_risk else policy.scores(table, F)

    return decision


def _term(knowledge: Knowledge, sites: Sites, shift: np.ndarray) -> Term:
    import cvxpy as cp

    probe = Probe(sites, cp.Variable(len(sites), name="F"))
    F = probe.variable + shift if shift.any() else probe.variable
    return Term.of(knowledge.name, (probe,), knowledge.impose(F))
