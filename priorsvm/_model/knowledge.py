"""Convex knowledge, from a statement's raw points to the problem's constraints and terms."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from priorsvm._data.encoder import Encoder
from priorsvm._data.table import Matrix, Table
from priorsvm._decision.policy import Policy
from priorsvm._model.predictor import Predictor
from priorsvm._model.whole_rules import whole_rule_term
from priorsvm._problem.constraints import LinearConstraint, Probe, Term
from priorsvm._problem.definition import Problem
from priorsvm._statement.demands import Decision, Inequalities, Knowledge
from priorsvm._statement.directions import Direction, DirectionKnowledge
from priorsvm._statement.rules import WholeKnowledge
from priorsvm.kernels._algebra import Kernel
from priorsvm.kernels._boxes import SoftBoxes
from priorsvm.kernels._families import Linear
from priorsvm.kernels._sites import Sites
from priorsvm.kernels._span import Expansion


def with_knowledge(
    problem: Problem, knowledge: list[Knowledge], encoder: Encoder, policy: Policy
) -> Problem:
    """The problem with this knowledge added, each piece in the plainest form that holds it."""
    constraints = []
    terms = []
    kernel = problem.kernel
    by_construction = [k for k in knowledge if holds_everywhere(k, [kernel])]
    if isinstance(kernel, SoftBoxes) and by_construction and kernel.signed.any():
        name = " and ".join(item.name for item in by_construction)
        signed = np.flatnonzero(kernel.signed)
        constraints.append(LinearConstraint.sign_bounds(name, problem.rows.X, signed, 1))
    for item in knowledge:
        if item in by_construction:
            assert isinstance(item, DirectionKnowledge)
            if isinstance(kernel, Linear):
                constraints.append(_on_coefficients(item.direction, encoder, problem.rows.X))
            continue
        if isinstance(item, WholeKnowledge):
            terms.append(whole_rule_term(item, problem, encoder, policy))
            continue
        points = encoder.read(item.points, f"the points of {item.name!r}")
        if not len(points):
            continue
        sites = Sites.at(encoder(points))
        shift = np.zeros(len(points))
        if not item.about_risk:
            shift = policy.scores(points, shift)
        stated = item.impose
        if not isinstance(stated, Inequalities):
            terms.append(_term(item, sites, points, shift))
        else:
            floor = stated.floor - stated.matrix @ shift
            constraints.append(LinearConstraint(item.name, sites, stated.matrix, floor))
    return replace(problem, constraints=tuple(constraints), terms=tuple(terms))


def holds_everywhere(knowledge: Knowledge, kernels: list[Kernel]) -> bool:
    """Whether it is a direction that the signs of these kernels' coefficients can guarantee."""
    return isinstance(knowledge, DirectionKnowledge) and all(
        isinstance(kernel, Linear)
        or (isinstance(kernel, SoftBoxes) and knowledge.name in kernel.obeys)
        for kernel in kernels
    )


def with_exact_signs(f: Expansion, knowledge: list[Knowledge], encoder: Encoder) -> Expansion:
    """f without a solver's last traces of a wrong sign, which would show far from the data."""
    kept = [
        k
        for k in knowledge
        if isinstance(k, DirectionKnowledge) and holds_everywhere(k, [f.kernel])
    ]
    if not kept:
        return f
    if isinstance(f.kernel, SoftBoxes):
        theta = f.coef @ f.sites.for_boxes(f.kernel)
        return Expansion.of_boxes(f.kernel, np.where(f.kernel.signed, np.maximum(theta, 0), theta))
    weights = f.sites.for_linear_kernel().T @ f.coef
    for direction in (item.direction for item in kept):
        columns = _columns_of(direction, encoder)
        turned = direction.sign * weights[columns]
        turned = np.maximum.accumulate(turned) if direction.order else np.maximum(turned, 0)
        weights[columns] = direction.sign * turned
    return Expansion(f.kernel, weights[None], np.ones(1))


def _columns_of(direction: Direction, encoder: Encoder) -> np.ndarray:
    """The encoded column of a number, or the indicators of an order from low to high."""
    name = direction.column
    outputs = [name] if direction.order is None else [f"{name}={v}" for v in direction.order]
    return np.array([encoder.outputs.index(output) for output in outputs])


def _on_coefficients(direction: Direction, encoder: Encoder, like: Matrix) -> LinearConstraint:
    """A direction of a linear F: a coefficient's sign, or the order of its categories' ones."""
    columns = _columns_of(direction, encoder)
    signs = LinearConstraint.sign_bounds(direction.name, like, columns, direction.sign)
    if direction.order is None:
        return signs
    return replace(signs, matrix=signs.matrix[1:] - signs.matrix[:-1], floor=signs.floor[1:])


def decision_for(knowledge: Knowledge, predictor: Predictor, policy: Policy) -> Decision:
    """The fitted function that this knowledge speaks of: the log-odds, or the decision's score."""

    def decision(X: Any) -> np.ndarray:
        is_read = isinstance(knowledge, DirectionKnowledge)  # its probes come from the sample
        table = X if is_read else predictor.encoder.read(X)
        F = predictor(table)
        return F if knowledge.about_risk else policy.scores(table, F)

    return decision


def _term(knowledge: Knowledge, sites: Sites, points: Table, shift: np.ndarray) -> Term:
    import cvxpy as cp

    probe = Probe(sites, cp.Variable(len(sites), name="F"), points)
    F = probe.variable + shift if shift.any() else probe.variable
    return Term.of(knowledge.name, (probe,), knowledge.impose(F))


def has_constraints(knowledge: Knowledge, points: int) -> bool:
    """Whether it is more than a penalty."""
    import cvxpy as cp

    return bool(Term.of(knowledge.name, (), knowledge.impose(cp.Variable(points))).constraints)


def holds_at(knowledge: Knowledge, values: np.ndarray) -> bool:
    """Whether its constraints are seen to hold, with these values at its points."""
    import cvxpy as cp

    from priorsvm._problem.terms import is_met

    F = cp.Variable(len(values))
    F.value = values
    return is_met(Term.of(knowledge.name, (), knowledge.impose(F)))
