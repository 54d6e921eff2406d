"""Convex knowledge, from a statement's raw points to the problem's constraints and terms."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from priorsvm._data.encoder import Encoder
from priorsvm._decisions.policy import Policy
from priorsvm._model.predictor import Predictor
from priorsvm._problem.definition import Problem, Term
from priorsvm._statement.demands import Decision, Knowledge
from priorsvm.exceptions import InputError


def with_knowledge(
    problem: Problem, knowledge: list[Knowledge], encoder: Encoder, policy: Policy
) -> Problem:
    """The problem with this knowledge added."""
    return replace(problem, terms=tuple(_term(item, encoder, policy) for item in knowledge))


def decision_for(knowledge: Knowledge, predictor: Predictor, policy: Policy) -> Decision:
    """The fitted function that this knowledge speaks of: the log-odds, or the decision's score."""

    def decision(X: Any) -> np.ndarray:
        table = predictor.encoder.read(X)
        F = predictor(table)
        return F if knowledge.about_risk else policy.scores(table, F)

    return decision


def _term(knowledge: Knowledge, encoder: Encoder, policy: Policy) -> Term:
    import cvxpy as cp

    points = encoder.read(knowledge.points, f"the points of {knowledge.name!r}")
    shift = 0.0 if knowledge.about_risk else policy.scores(points, np.zeros(len(points)))

    def impose(values: Any) -> tuple[list[Any], Any]:
        stated = knowledge.impose(values + shift)
        constraints, penalty = [], cp.Constant(0.0)
        for item in stated if isinstance(stated, list | tuple) else [stated]:
            if isinstance(item, cp.Constraint) and item.is_dcp():
                constraints.append(item)
            elif isinstance(item, cp.Expression) and item.is_scalar() and item.is_convex():
                penalty += item
            else:
                raise InputError(
                    f"The knowledge {knowledge.name!r} returned {str(item)[:80]}, which is neither "
                    "a convex cvxpy constraint nor a convex scalar."
                )
        return constraints, penalty

    return Term(knowledge.name, encoder(points), impose)
