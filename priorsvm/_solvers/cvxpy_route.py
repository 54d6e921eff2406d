"""Solve through cvxpy, trusting no solver's status: each answer is certified, or retried."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import cvxpy as cp
import numpy as np

from priorsvm._data.checks import listing
from priorsvm._problem.certificate import Tally, best_offset, dual_penalty, rounding_doubt
from priorsvm._problem.definition import Problem, Solution, Term
from priorsvm._problem.losses import Hinge
from priorsvm._solvers.controls import Controls
from priorsvm._solvers.cvxpy_model import Coordinates, SiteValues, dual, primal
from priorsvm.exceptions import InfeasibleError, InputError, SolverError
from priorsvm.kernels._span import Expansion, require_mercer

_OSQP: dict[str, Any] = {"eps_abs": 1e-9, "eps_rel": 1e-9, "max_iter": 100_000, "polishing": True}
# Tight settings come first; the second ones sometimes succeed where those stall.
_SETTINGS: dict[str, list[dict[str, Any]]] = {
    "clarabel": [
        {"tol_gap_abs": 1e-11, "tol_gap_rel": 1e-11, "tol_feas": 1e-11},
        {"max_step_fraction": 0.9},
    ],
    "ecos": [{"abstol": 1e-11, "reltol": 1e-11, "feastol": 1e-10}, {}],
    "osqp": [_OSQP, _OSQP | {"adaptive_rho": False, "rho": 1.0}],
}
# An inverse kernel matrix allows no more digits than this, and rescaling it slows Clarabel down.
_SITE_VALUES = {
    "tol_gap_abs": 1e-7,
    "tol_gap_rel": 1e-7,
    "tol_feas": 1e-7,
    "equilibrate_enable": False,
}
_MOST_RETRIED_SITES = 1200  # beyond this, one retry in the dense primal takes many minutes
_LIMIT = {"clarabel": "max_iter", "ecos": "max_iters", "osqp": "max_iter"}


def installed() -> list[str]:
    return [name for name in _SETTINGS if name.upper() in cp.installed_solvers()]


@dataclass(frozen=True, eq=False)
class _Answer:
    f: Expansion
    b: float
    v: np.ndarray
    a: np.ndarray
    prices: list[np.ndarray]  # the multipliers of each convex term's values
    iterations: int


def solve_cvxpy(problem: Problem, solver: str, controls: Controls) -> Solution:
    if solver == "osqp" and problem.loss.dual_ridge is None:
        raise InputError(
            'solver="osqp" solves quadratic programs only: the hinge loss with slack_power 1 or 2. '
            'Use solver="auto" or "clarabel".'
        )
    coordinates = Coordinates.of(problem)
    require_mercer(
        problem.kernel, problem.sites if problem.landmarks is None else problem.landmarks, 5000
    )
    quadratic = problem.loss.dual_ridge is not None and not problem.terms
    best = None
    for answer in _answers(problem, coordinates, solver, controls):
        solution = _certified(problem, answer, solver)
        controls.report("gap", solution.gap)
        if best is None or solution.gap < best.gap:
            best = solution
        if best.gap <= (controls.aim(len(problem.rows)) if quadratic else controls.tol):
            break
    if problem.terms and (best is None or best.gap > controls.tol):
        _require_feasible(problem)
    if best is None or not np.isfinite(best.objective):
        raise SolverError(
            f"{solver} returned no answer, in any scaling of the problem. Scale the columns "
            '(standardize=True), lower C, or use solver="auto".'
        )
    return best


def _run(model: cp.Problem, solver: str, settings: dict[str, Any]) -> bool:
    """Whether the solver left values behind. How good they are is for the certificate to say."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message=".*(inaccurate|approximated).*")
            model.solve(solver=solver.upper(), **settings)
    except cp.SolverError:
        return False
    return all(x.value is not None and np.isfinite(x.value).all() for x in model.variables())


def _answers(
    problem: Problem, coordinates: Coordinates, solver: str, controls: Controls
) -> Iterator[_Answer]:
    """Answers from one form of the problem after another, the quickest form first."""
    sites, typical = problem.sites.shape[0], float(problem.rows.cost.mean())
    limit = {} if controls.max_iter is None else {_LIMIT[solver]: controls.max_iter}
    high_rank = (
        problem.landmarks is None and coordinates.basis is not None and 3 * coordinates.size > sites
    )
    # ECOS takes no quadratic objective, so it gains nothing from the dual.
    by_dual = (
        high_rank and solver != "ecos" and problem.loss.dual_ridge is not None and not problem.terms
    )
    by_values = high_rank and solver == "clarabel" and not by_dual and sites > 150
    if by_values:
        yield from _primal_answer(
            problem, SiteValues(problem), typical**0.5, solver, _SITE_VALUES | limit
        )
    for settings in _SETTINGS[solver]:
        if by_dual:
            yield from _dual_answer(problem, solver, settings | limit)
        if sites <= _MOST_RETRIED_SITES or not (by_dual or by_values):
            for unit in dict.fromkeys([typical**0.5, typical, 1.0, typical * sites]):
                yield from _primal_answer(problem, coordinates, unit, solver, settings | limit)


def _dual_answer(problem: Problem, solver: str, settings: dict[str, Any]) -> Iterator[_Answer]:
    rows = problem.rows
    form = dual(problem, problem.kernel._matrix(rows.X, rows.X))
    if _run(form.problem, solver, settings):
        a = np.maximum(form.a.value, 0)
        yield _Answer(
            Expansion.of(problem.kernel, rows.X, rows.y * a),
            float(form.balance.dual_value) if problem.offset else 0.0,
            np.empty(0) if form.pull is None else form.pull.dual_value,
            a,
            [],
            form.problem.solver_stats.num_iters,
        )


def _primal_answer(
    problem: Problem,
    coordinates: Coordinates | SiteValues,
    unit: float,
    solver: str,
    settings: dict[str, Any],
) -> Iterator[_Answer]:
    model = primal(problem, coordinates, unit)
    if _run(model.problem, solver, settings):
        value = {name: variable.value for name, variable in model.variables.items()}
        yield _Answer(
            coordinates.function(value["theta"]),
            float(value.get("b", 0.0)),
            value.get("v", np.empty(0)),
            unit * model.margins.dual_value,
            [-unit * link.dual_value for link in model.links],
            model.problem.solver_stats.num_iters,
        )
    elif problem.terms and model.problem.status == cp.INFEASIBLE:
        _require_feasible(problem)


def _certified(problem: Problem, answer: _Answer, solver: str) -> Solution:
    rows, function, v = problem.rows, answer.f, np.maximum(answer.v, 0)
    f = function(rows.X)
    b = best_offset(problem, f, answer.b, v)
    t = rows.shortfall(f, b, v)
    a = np.clip(answer.a, 0, rows.cost * problem.loss.slopes[1])
    signed = np.concatenate([rows.y * a, *answer.prices])
    if problem.one_norm:
        # The dual is feasible only where no centre's correlation with the multipliers exceeds 1.
        correlation = Expansion.of(problem.kernel, problem.sites, signed)(problem.landmarks)
        signed /= max(1.0, np.abs(correlation).max())
        penalty, conjugate, doubt = float(np.abs(function.coef).sum()), 0.0, 0.0
    else:
        penalty, conjugate = function.squared_norm() / 2, dual_penalty(problem, signed)
        doubt = rounding_doubt(problem, problem.sites, signed)
    tally = Tally.of(rows, problem.loss, f, t, np.abs(signed[: len(rows)]))
    at = len(rows)
    for term in problem.terms:
        values, prices = function(term.X) + b, signed[at : at + term.X.shape[0]]
        at += len(prices)
        paid, floor = _term_bounds(term, values, prices)
        tally = replace(
            tally,
            loss=tally.loss + paid,
            dual=tally.dual + floor,
            balance=tally.balance + prices.sum(),
        )
    objective, gap = tally.certify(penalty, conjugate, problem.kappa, v, doubt)
    if problem.loss.has_slack:
        # An interior-point method leaves tiny multipliers on rows that clear their margin.
        a[a * tally.reach < -t * 1e-3 * a.max()] = 0
    return Solution(function, b, v, a, objective, gap, solver, answer.iterations or 0)


def _term_bounds(term: Term, values: np.ndarray, prices: np.ndarray) -> tuple[float, float]:
    """The term's penalty at the fitted values, and its share of the dual bound.

    The first is infinite unless the constraints hold to six digits. The second is
    min(penalty(z) + prices·z) over feasible z, taken in a box so that rounding cannot unbound it.
    """
    size = 1 + np.abs(values).max()
    z = cp.Variable(len(values))
    constraints, penalty = term.impose(z)
    bounds = []
    for radius, objective in ((1e-6 * size, penalty), (2 * size, penalty + prices @ z)):
        model = cp.Problem(cp.Minimize(objective), [*constraints, cp.abs(z - values) <= radius])
        solved = any(_run(model, "clarabel", settings) for settings in _SETTINGS["clarabel"])
        bounds.append(model.value if solved else np.inf)
    return bounds[0], bounds[1]


def _require_feasible(problem: Problem) -> None:
    """Raise an error that names a minimal set of conflicting terms, if there is a conflict."""
    # Wildly oscillating functions do not count as a way out.
    largest_norm = 1e5 / np.sqrt(problem.largest_kernel_value or 1.0)

    def feasible(terms: Sequence[Term]) -> bool:
        bare = replace(problem, rows=problem.rows.take(slice(1)), terms=tuple(terms), loss=Hinge())
        model = primal(bare, Coordinates.of(bare))
        small = cp.norm2(model.variables["theta"]) <= largest_norm
        test = cp.Problem(cp.Minimize(0), [*model.problem.constraints, small])
        _run(test, "clarabel", {})
        return test.status not in (cp.INFEASIBLE, cp.INFEASIBLE_INACCURATE)

    if feasible(problem.terms):
        return
    conflict = list(problem.terms)
    for term in problem.terms:
        rest = [other for other in conflict if other is not term]
        if rest and not feasible(rest):
            conflict = rest
    names = listing(term.name for term in conflict)
    raise InfeasibleError(
        f"No function of this kernel meets {names}{' together' if len(conflict) > 1 else ''}. "
        "Loosen or drop one of them, or use a more flexible kernel."
    )
