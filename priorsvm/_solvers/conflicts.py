"""Why a problem has no solution: name the least knowledge that is to blame."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import cvxpy as cp
import numpy as np

from priorsvm._data.checks import listing
from priorsvm._problem.conic import minimum, run
from priorsvm._problem.definition import Problem
from priorsvm._problem.losses import Hinge
from priorsvm._problem.span import span_of
from priorsvm._solvers.cvxpy_model import Coordinates, primal
from priorsvm.exceptions import InfeasibleError, InputError

_WILD = 1e5  # a function whose norm allows such values oscillates too much to be a way out
_NARROWEST = 1e-7  # a smaller conflict is rounding


def blamed(error: InputError) -> list[str]:
    """The names of the knowledge that an error blames."""
    return getattr(error, "_culprits", [])


def blaming(names: list[str], error: InputError) -> InputError:
    """The error, marked with the names of the knowledge that causes it."""
    vars(error)["_culprits"] = names
    return error


def require_feasible(problem: Problem) -> None:
    """Raise an error that names a minimal set of conflicting knowledge, if there is a conflict."""
    if problem.has_knowledge and (names := _culprits(problem, _is_infeasible)):
        together = " together" if len(names) > 1 else ""
        message = (
            f"No function of this kernel meets {listing(names)}{together}. "
            "Loosen or drop one of them, or use a more flexible kernel."
        )
        raise blaming(names, InfeasibleError(message))


def require_bounded(problem: Problem) -> None:
    """Raise an error that names what lets the objective fall without end, if anything does."""
    if not _is_unbounded(problem):
        return
    if _is_unbounded(_keeping(problem, [])):
        raise InputError("The objective falls without end. Use a loss that is bounded below.")
    names = _culprits(problem, _is_unbounded)
    message = (
        f"With {listing(names)} the objective falls without end, so there is no optimum. "
        "A penalty that rewards F must be outweighed by the rows, or bounded by a constraint."
    )
    raise blaming(names, InputError(message))


def _culprits(problem: Problem, fails: Callable[[Problem], bool]) -> list[str]:
    """Knowledge with which the problem fails, but not with any less of it."""
    if not fails(problem):
        return []
    stated = [*(c.name for c in problem.constraints), *(term.name for term in problem.terms)]
    names = list(dict.fromkeys(stated))
    for name in reversed(names.copy()):
        rest = [other for other in names if other != name]
        if rest and fails(_keeping(problem, rest)):
            names = rest
    return names


def _keeping(problem: Problem, names: list[str]) -> Problem:
    return replace(
        problem,
        constraints=tuple(c for c in problem.constraints if c.name in names),
        terms=tuple(term for term in problem.terms if term.name in names),
    )


def _is_infeasible(problem: Problem) -> bool:
    rowless = replace(problem, rows=problem.rows.take(slice(1)), loss=Hinge())
    form = primal(rowless, Coordinates(span_of(rowless), problem.one_norm))
    tame = cp.norm2(form.theta) <= _WILD / np.sqrt(problem.largest_kernel_value or 1.0)
    domains = form.problem.objective.expr.domain
    test = cp.Problem(cp.Minimize(0), [*form.problem.constraints, *domains, tame])
    run(test, "clarabel", {})
    if test.status in (cp.INFEASIBLE, cp.INFEASIBLE_INACCURATE):
        return True

    # A narrow conflict can pass that test, but it shows in how much the constraints must give.
    give = cp.Variable(nonneg=True)
    relaxed = [
        _relaxed(constraint, give) for constraint in [*form.floors, *problem.stated_constraints]
    ]
    least = minimum(give, [*form.links, *relaxed])
    return least is not None and least > _NARROWEST


def _relaxed(constraint: cp.Constraint, give: cp.Variable) -> cp.Constraint:
    if isinstance(constraint, cp.constraints.Inequality):
        return constraint.expr <= give
    if isinstance(constraint, cp.constraints.Equality):
        return cp.abs(constraint.expr) <= give
    return constraint


def _is_unbounded(problem: Problem) -> bool:
    test = primal(problem, Coordinates(span_of(problem), problem.one_norm)).problem
    run(test, "clarabel", {})
    return test.status in (cp.UNBOUNDED, cp.UNBOUNDED_INACCURATE)
