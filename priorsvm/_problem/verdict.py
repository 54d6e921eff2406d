"""Certify a candidate from any solver that works in a span, with all of the problem's knowledge.

The objective is that of the function which the candidate's coefficients give, whatever values the
solver believed it to have. Knowledge adds its share to the dual bound of `certificate`.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from priorsvm._problem.certificate import Tally, best_offset
from priorsvm._problem.definition import Problem, Solution
from priorsvm._problem.span import Span

_ROUNDING = 1e-7  # a smaller relative breach of a constraint does not count
_STRAY_MULTIPLIER = 1e-3


@dataclass(frozen=True, eq=False)
class Candidate:
    """A solver's claim: a function, and multipliers that are meant to prove it optimal."""

    coef: np.ndarray  # in the span
    b: float
    v: np.ndarray
    a: np.ndarray  # the rows' multipliers
    iterations: int
    pushes: list[np.ndarray] = field(default_factory=list)  # those of each linear constraint
    prices: list[np.ndarray] = field(default_factory=list)  # those of each probe's values


def certify(problem: Problem, span: Span, candidate: Candidate, solver: str) -> Solution:
    """The candidate with its true objective and gap. A broken constraint counts as a gap.

    The terms' own variables must hold the solver's values.
    """
    rows = problem.rows
    of_rows, of_constraints, of_probes = problem.places()
    has_offset = problem.sites.are_values
    f = span.values(candidate.coef)
    v = np.maximum(candidate.v, 0)
    b = best_offset(problem, f[of_rows], candidate.b, v)
    F = f + b * has_offset
    t = rows.shortfall(f[of_rows], b, v)

    candidate = _dual_feasible(problem, span, candidate)
    signed = _signed(problem, candidate)
    tally = Tally.of(rows, problem.loss, f[of_rows], t, candidate.a)
    tally = replace(tally, balance=signed @ has_offset, reach=max(tally.reach, np.abs(F).max()))
    breach = 0.0
    for constraint, at, push in zip(
        problem.constraints, of_constraints, candidate.pushes, strict=True
    ):
        tally = replace(tally, dual=tally.dual + constraint.floor @ push)
        missing = constraint.floor - constraint.matrix @ F[at]
        breach = max(breach, missing.max() / (1 + np.abs(F[at]).max()))
    if problem.terms:
        from priorsvm._problem.terms import judge_terms

        terms = judge_terms(problem, [F[at] for at in of_probes], candidate.prices)
        tally = replace(tally, loss=tally.loss + terms.penalty, dual=tally.dual + terms.dual)
        breach = max(breach, terms.breach)

    penalty = span.penalty(candidate.coef)
    doubt = span.rounding(candidate.coef, signed)
    kappa = span.largest**0.5 if problem.offset else None
    objective, gap = tally.certify(penalty, span.dual_penalty(signed), kappa, v, doubt)
    if breach > _ROUNDING:
        gap = max(gap, breach)
    a = candidate.a
    if problem.loss.has_slack:
        # An interior-point method leaves tiny multipliers on rows that clear their margin.
        a = np.where(a * tally.reach < -t * _STRAY_MULTIPLIER * a.max(), 0, a)
    function = span.function(candidate.coef)
    return Solution(function, b, v, a, objective, gap, solver, candidate.iterations, t)


def _dual_feasible(problem: Problem, span: Span, candidate: Candidate) -> Candidate:
    """The candidate with multipliers that do give a lower bound."""
    least, most = problem.loss.slopes
    a = np.clip(candidate.a, least * problem.rows.cost, most * problem.rows.cost)
    pushes = [np.maximum(push, 0) for push in candidate.pushes]
    excess = span.dual_excess(_signed(problem, replace(candidate, a=a, pushes=pushes)))
    return replace(
        candidate,
        a=a / excess,
        pushes=[push / excess for push in pushes],
        prices=[price / excess for price in candidate.prices],
    )


def _signed(problem: Problem, candidate: Candidate) -> np.ndarray:
    """How hard the multipliers pull F upwards at each site."""
    pairs = zip(problem.constraints, candidate.pushes, strict=True)
    of_constraints = [constraint.matrix.T @ push for constraint, push in pairs]
    return np.concatenate([problem.rows.y * candidate.a, *of_constraints, *candidate.prices])
