"""Choose a solver, fall back to another where it stalls, and report a gap that stays too large."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from priorsvm._data.checks import check_choice, listing
from priorsvm._problem.definition import Problem, Solution
from priorsvm._problem.losses import Hinge
from priorsvm._runtime.threads import own_threads, own_threads_for
from priorsvm._solvers.controls import Controls
from priorsvm._solvers.low_rank import is_narrow_linear, sampled_rank, solve_low_rank
from priorsvm.exceptions import InfeasibleError, InputError, SolverError
from priorsvm.kernels._span import require_mercer

NATIVE = ["auto", "working_set", "low_rank"]
_CVXPY_FALLBACK_ROWS = 1500


def solve(problem: Problem, solver: str, controls: Controls) -> Solution:
    """A certified solution. The caller passes its gap to `warn_if_unconverged`."""
    _check_solver(problem, solver)
    largest = problem.largest_kernel_value
    if not largest < 1e100:
        raise InputError(
            f"The kernel reaches {largest:.3g} on these rows, which is too large to compute with. "
            "Scale the columns (standardize=True), or lower gamma or degree."
        )
    require_mercer(problem.kernel, problem.rows.X)
    with own_threads_for(len(problem.rows)):
        if problem.hard_margin:
            solution = _solve_hard_margin(problem, solver, controls, largest or 1.0)
        else:
            solution = _solve_soft(problem, solver, controls)
    require_mercer(problem.kernel, solution.f.centres)
    return solution


def warn_if_unconverged(gap: float, solver: str, tol: float, max_iter: int | None) -> None:
    """Warn if the gap is above the tolerance, or is not a number."""
    if not gap <= tol:
        remedy = "Raise max_iter, scale" if max_iter else "Scale"
        warnings.warn(
            f"{solver} stopped with a relative duality gap of {gap:.2g}, above "
            f"tol={tol:g}, so the model may be far from the optimum. {remedy} the "
            "columns (standardize=True), lower C, raise tol or try another solver.",
            ConvergenceWarning,
            stacklevel=4,
        )


def _check_solver(problem: Problem, solver: str) -> None:
    if not (isinstance(solver, str) and solver in NATIVE):
        from priorsvm._solvers.cvxpy_route import installed

        available = NATIVE + installed()
        if solver == "ecos" and solver not in available:
            raise InputError(
                f"solver='ecos' is not installed. Run `pip install ecos`, or use one of "
                f"{listing(available)}."
            )
        check_choice("solver", solver, available)
    elif solver != "auto" and _needs_cvxpy(problem):
        raise InputError(
            f'solver={solver!r} cannot express penalty="l1" or convex constraints. '
            'Use solver="auto".'
        )
    elif solver == "working_set" and not _suits_working_set(problem):
        raise InputError(
            "solver='working_set' needs the hinge loss with slack_power 1 or 2, and no landmarks. "
            'Use solver="auto".'
        )


def _needs_cvxpy(problem: Problem) -> bool:
    return problem.one_norm or bool(problem.terms)


def _suits_working_set(problem: Problem) -> bool:
    return problem.loss.dual_ridge is not None and problem.landmarks is None


def _solve_soft(problem: Problem, solver: str, controls: Controls) -> Solution:
    if solver not in NATIVE or _needs_cvxpy(problem):
        return _solve_cvxpy(problem, "clarabel" if solver == "auto" else solver, controls)
    best = None
    for attempt in _native_attempts(problem, solver, controls):
        with suppress(SolverError):
            solution = attempt(best)
            if best is None or solution.gap < best.gap:
                best = solution
        if best is not None and (best.gap <= controls.tol or controls.max_iter):
            break
    assert best is not None
    return best


def _solve_cvxpy(problem: Problem, solver: str, controls: Controls) -> Solution:
    from priorsvm._solvers.cvxpy_route import solve_cvxpy

    with own_threads():
        return solve_cvxpy(problem, solver, controls)


def _native_attempts(
    problem: Problem, solver: str, controls: Controls
) -> Iterator[Callable[[Solution | None], Solution]]:
    """Ways to solve, cheapest first. Each is given the best solution so far."""
    rows = len(problem.rows)

    def low_rank(_: Solution | None) -> Solution:
        with own_threads():
            return solve_low_rank(problem, controls)

    def working_set(budget: float) -> Callable[[Solution | None], Solution]:
        from priorsvm._solvers.working_set import solve_working_set

        return lambda best: solve_working_set(
            problem, replace(controls, start=best or controls.start), budget
        )

    patience = 2e9 + 2000.0 * rows**2
    if solver == "low_rank" or not _suits_working_set(problem):
        yield low_rank
    elif solver == "auto" and is_narrow_linear(problem):
        yield low_rank
        yield working_set(patience / 10)
    else:
        # The working set is given about as long as the low-rank solver would need.
        rank = min(rows, 3000)
        if rows > 20_000 and solver == "auto" and (sampled := sampled_rank(problem, 300)) < 200:
            rank = 2 * sampled
        worth_trying = rows <= 20_000 or rank < 3000
        if worth_trying:
            yield working_set(1e8 + rows * rank * (100 + rank / 4))
            yield low_rank
        yield working_set(patience)
    if solver == "auto" and rows <= _CVXPY_FALLBACK_ROWS:
        yield lambda _: _solve_cvxpy(problem, "clarabel", controls)


def _solve_hard_margin(problem: Problem, solver: str, controls: Controls, size: float) -> Solution:
    """The hinge loss is an exact penalty: at a cost above every multiplier, no slack is left."""
    rows = problem.rows
    controls = replace(controls, start=None)
    reach = float(np.abs(rows.margin).max()) or 1.0
    for price in (1e3, 1e5, 1e7, 1e9, 1e11):
        cost = np.full(len(rows), price * reach / size)
        soft = replace(problem, rows=replace(rows, cost=cost), loss=Hinge(), hard_margin=False)
        solution = _solve_soft(soft, solver, controls)
        slack = rows.shortfall(solution.f(rows.X), solution.b, solution.v).max()
        if slack <= 1e-6 * reach and solution.multipliers.max() < 0.9 * cost[0]:
            return solution
        if solution.gap > 0.5:
            break
    if solution.gap > 0.5 and price < 1e9:
        raise SolverError(
            f"{solution.solver} could not solve the hard margin. Use a finite C or another solver."
        )
    raise InfeasibleError(
        "The hard margin (C=inf) is infeasible: this kernel does not separate the rows, or only by "
        "a margin too thin to compute. Use a finite C or a more flexible kernel, and look for "
        "equal rows with different labels."
    )
