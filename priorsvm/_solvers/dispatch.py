"""Choose a solver, fall back to another where it stalls, and report a gap that stays too large."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from priorsvm._data.table import Matrix
from priorsvm._parallel import single_threaded_blas, single_threaded_blas_for
from priorsvm._problem.definition import Problem, Solution
from priorsvm._problem.losses import Hinge
from priorsvm._problem.span import span_of
from priorsvm._solvers.abilities import NATIVE, lacks, require_able
from priorsvm._solvers.controls import Controls
from priorsvm._solvers.interior_point import solve_interior_point
from priorsvm._solvers.low_rank import is_narrow_linear, sampled_rank, solve_low_rank
from priorsvm._warnings import warn
from priorsvm.exceptions import InfeasibleError, SolverError
from priorsvm.kernels._boxes import SoftBoxes
from priorsvm.kernels._families import Linear
from priorsvm.kernels._span import Expansion, require_mercer

Attempt = Callable[[Solution | None], Solution]  # it is given the best solution so far

_STORED_ROWS = 400
_CVXPY_FALLBACK_ROWS = 1500
_FULL_RANK = 3000  # the low-rank solver is slow beyond this
_MANY_ROWS = 20_000  # from here on, it is tried only if a sample shows a low rank
_RANK_SAMPLE = 300
_SETTING_UP_LOW_RANK = 1e8
_LOW_SAMPLED_RANK = 200
_NEARLY_DONE = 5  # times the tolerance
_HARD_MARGIN_PRICES = (1e3, 1e5, 1e7, 1e9, 1e11)
_PRICE_OF_ROUNDING = 1e9  # from here on, a failure says more of the data than of the solver
_USABLE_GAP = 0.01
_HOPELESS_GAP = 0.5
_NO_SLACK = 1e-6
_BELOW_THE_PRICE = 0.9


def solve(problem: Problem, solver: str, controls: Controls) -> Solution:
    """A certified solution. The caller passes its gap to `check_convergence`."""
    require_able(solver, problem)
    if isinstance(problem.kernel, SoftBoxes) and evaluates_as_it_goes(problem, solver):
        return _solve_on_features(problem, problem.kernel, solver, controls)
    with single_threaded_blas_for(len(problem.rows)):
        if problem.hard_margin:
            return _solve_hard_margin(problem, solver, controls)
        return _solve_soft(problem, solver, controls)


def evaluates_as_it_goes(problem: Problem, solver: str) -> bool:
    """Whether the solver computes kernel values when it needs them, and does not work in a span."""
    return solver in ("auto", "working_set", "low_rank") and not lacks("low_rank", problem)


def check_convergence(gap: float, solver: str, tol: float, max_iter: int | None) -> None:
    """Refuse a fit that may be far from the optimum, unless `max_iter` asked for an early stop.

    Any other gap above the tolerance gets a warning.
    """
    if gap <= tol:
        return
    stopped = f"{solver} stopped with a relative duality gap of {gap:.2g}, above tol={tol:g}"
    remedies = (
        "Scale the columns (standardize=True), lower C or the largest weights and costs, "
        "or try another solver."
    )
    if max_iter:
        message = f"{stopped}, so the model may be far from the optimum. Raise max_iter."
    elif gap <= _USABLE_GAP:
        message = f"{stopped}, but within {_USABLE_GAP:.0%} of the optimum. {remedies}"
    else:
        raise SolverError(
            f"{stopped}, so its answer may be far from the optimum. The problem's numbers may "
            f"differ too much in size. {remedies}"
        )
    warn(message, ConvergenceWarning)


def _solve_on_features(
    problem: Problem, kernel: SoftBoxes, solver: str, controls: Controls
) -> Solution:
    """The same problem with a linear kernel on the features, which are then computed only once."""

    def features(X: Matrix) -> np.ndarray:
        return np.ascontiguousarray(kernel.features(X).T)

    linear = replace(
        problem,
        rows=replace(problem.rows, X=features(problem.rows.X)),
        kernel=Linear(),
        landmarks=None if problem.landmarks is None else features(problem.landmarks),
    )
    solution = solve(linear, solver, replace(controls, start=None, span_of=span_of))
    return replace(solution, f=Expansion.of_boxes(kernel, solution.f.coef @ solution.f.centres))


def _solve_soft(problem: Problem, solver: str, controls: Controls) -> Solution:
    best = None
    failure = None
    for attempt in _attempts(problem, solver, controls):
        try:
            solution = attempt(best)
        except SolverError as error:
            failure = error
            continue
        if best is None or solution.gap < best.gap:
            best = solution
        if best.gap <= controls.tol or controls.max_iter:
            break
    if best is None:
        assert failure is not None
        raise failure
    return best


def _attempts(problem: Problem, solver: str, controls: Controls) -> Iterator[Attempt]:
    """Ways to solve, cheapest first."""

    def through_cvxpy(_: Solution | None) -> Solution:
        from priorsvm._solvers.cvxpy_route import solve_cvxpy

        with single_threaded_blas():
            return solve_cvxpy(problem, "clarabel" if solver == "auto" else solver, controls)

    def interior_point(_: Solution | None) -> Solution:
        with single_threaded_blas():
            return solve_interior_point(problem, controls)

    if evaluates_as_it_goes(problem, solver):
        yield from _unconstrained_attempts(problem, solver, controls)
        if solver == "auto" and len(problem.rows) <= _CVXPY_FALLBACK_ROWS:
            yield through_cvxpy
        return
    if solver in ("auto", "interior_point") and not lacks("interior_point", problem):
        yield interior_point
    if solver not in NATIVE:
        yield through_cvxpy


def _unconstrained_attempts(problem: Problem, solver: str, controls: Controls) -> Iterator[Attempt]:
    """A stored matrix if that will do, or else the two large-scale solvers."""
    problem.require_computable()
    require_mercer(problem.kernel, problem.rows.X)
    if solver == "low_rank" or lacks("working_set", problem):
        yield _low_rank(problem, controls)
    elif solver == "auto" and is_narrow_linear(problem):
        yield _low_rank(problem, controls)
        yield _working_set(problem, controls, lambda work: work > _patience(problem) / 10)
    elif (solution := _on_a_stored_matrix(problem, controls)) is not None:
        yield lambda _: _checked(problem, solution)
    else:
        yield from _taking_turns(problem, solver, controls)


def _taking_turns(problem: Problem, solver: str, controls: Controls) -> Iterator[Attempt]:
    """The working set for as long as the low-rank solver would take, then that, then the first."""
    rows = len(problem.rows)
    patience = _patience(problem)

    @cache
    def rank_to_hand_over() -> int | None:
        """The rank at which the low-rank solver would take over, if it is to."""
        rank = _expected_rank(problem, solver)
        is_tried = not controls.max_iter and (rows <= _MANY_ROWS or rank < _FULL_RANK)
        return rank if is_tried else None

    def has_had_its_turn(work: float) -> bool:
        if work <= _SETTING_UP_LOW_RANK:  # many fits end here, and are spared the estimate
            return False
        rank = rank_to_hand_over()
        return work > (patience if rank is None else _work_of_low_rank(rows, rank))

    one_turn = _working_set(problem, controls, has_had_its_turn)

    def another_if_nearly_done(best: Solution | None) -> Solution:
        return best if best and best.gap > _NEARLY_DONE * controls.tol else one_turn(best)

    yield one_turn
    if rank_to_hand_over() is not None:
        yield another_if_nearly_done  # the low-rank solver would start all over
        yield _low_rank(problem, controls)
        yield _working_set(problem, controls, lambda work: work > patience)


def _patience(problem: Problem) -> float:
    """The work, in multiply-adds, of some thousands of passes over the kernel matrix."""
    return 2e9 + 2000.0 * len(problem.rows) ** 2


def _low_rank(problem: Problem, controls: Controls) -> Attempt:
    def attempt(_: Solution | None) -> Solution:
        with single_threaded_blas():
            return _checked(problem, solve_low_rank(problem, controls))

    return attempt


def _working_set(
    problem: Problem, controls: Controls, is_spent: Callable[[float], bool]
) -> Attempt:
    from priorsvm._solvers.working_set import solve_working_set

    def attempt(best: Solution | None) -> Solution:
        warm = replace(controls, start=best or controls.start)
        return _checked(problem, solve_working_set(problem, warm, is_spent))

    return attempt


def _checked(problem: Problem, solution: Solution) -> Solution:
    require_mercer(problem.kernel, solution.f.centres)
    return solution


def _on_a_stored_matrix(problem: Problem, controls: Controls) -> Solution | None:
    """The solution, if the problem is small and plain, and yields at once."""
    from priorsvm._solvers.stored_matrix import is_plain, padded_matrix, solve_stored

    is_watched = controls.max_iter or controls.bar is not None
    if len(problem.rows) > _STORED_ROWS or controls.start or is_watched or not is_plain(problem):
        return None
    aim = controls.aim(len(problem.rows))
    solution = solve_stored(problem, padded_matrix(problem), aim)
    return solution if solution.gap <= aim else None


def _expected_rank(problem: Problem, solver: str) -> int:
    if len(problem.rows) > _MANY_ROWS and solver == "auto":
        sampled = sampled_rank(problem, _RANK_SAMPLE)
        if sampled < _LOW_SAMPLED_RANK:
            return 2 * sampled
    return min(len(problem.rows), _FULL_RANK)


def _work_of_low_rank(rows: int, rank: int) -> float:
    """About what the low-rank solver would need, which is as long as the working set may take."""
    gradients = 100 * rows * rank
    hessians = rows * rank**2 / 4
    return _SETTING_UP_LOW_RANK + gradients + hessians


def _solve_hard_margin(problem: Problem, solver: str, controls: Controls) -> Solution:
    """The hinge loss is an exact penalty: at a cost above every multiplier, no slack is left."""
    rows = problem.rows
    problem.require_computable()
    controls = replace(controls, start=None)
    reach = float(np.abs(rows.margin).max()) or 1.0
    for price in _HARD_MARGIN_PRICES:
        cost = np.full(len(rows), price * reach / (problem.largest_kernel_value or 1.0))
        soft = replace(problem, rows=replace(rows, cost=cost), loss=Hinge(), hard_margin=False)
        solution = _solve_soft(soft, solver, controls)
        slack = rows.shortfall(solution.f(rows.X), solution.b, solution.v).max()
        if slack <= _NO_SLACK * reach and solution.multipliers.max() < _BELOW_THE_PRICE * cost[0]:
            return solution
        if solution.gap > _HOPELESS_GAP:
            break
    if solution.gap > _HOPELESS_GAP and price < _PRICE_OF_ROUNDING:
        raise SolverError(
            f"{solution.solver} could not solve the hard margin. Use a finite C or another solver."
        )
    raise InfeasibleError(
        "The hard margin (C=inf) is infeasible: this kernel does not separate the rows, or only by "
        "a margin too thin to compute. Use a finite C or a more flexible kernel, and look for "
        "equal rows with different labels."
    )
