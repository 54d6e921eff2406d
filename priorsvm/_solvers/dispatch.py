"""The entry point to every solver: which one gets a problem, and which is next where that stalls.

`solve` first restates the problem in the form that solvers take, by the steps of `presolve` and
`reductions`. Each step is given the function that solves what it leaves, and maps the solution
back. Modules that need numba or cvxpy are imported on first use.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import repeat
from operator import attrgetter

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from priorsvm._parallel import single_threaded_blas_for
from priorsvm._problem.definition import Problem, Solution
from priorsvm._problem.losses import Loss
from priorsvm._solvers import reductions
from priorsvm._solvers.certificate import without_tiny_multipliers
from priorsvm._solvers.interior_point import solve_interior_point
from priorsvm._solvers.low_rank import is_low_dimensional_linear, sampled_rank, solve_low_rank
from priorsvm._solvers.newton import minimise
from priorsvm._solvers.options import (
    INTERIOR_POINT,
    LOW_RANK,
    NATIVE_SOLVERS,
    WORKING_SET,
    Solve,
    SolverOptions,
    check_solver,
    max_work,
    suits_cvxpy,
    unsupported_feature,
)
from priorsvm._solvers.projected_newton import solve_projected_newton
from priorsvm._solvers.row_blocks import NewtonIterate, RowBlocks
from priorsvm._solvers.span import is_small_enough
from priorsvm._warnings import warn
from priorsvm.exceptions import SolverError
from priorsvm.kernels._base import PrecomputedKernel, require_mercer
from priorsvm.kernels._expansion import NystromBasis
from priorsvm.kernels._learned import SoftBoxKernel
from priorsvm.kernels._standard import Gaussian, Laplacian, Linear, Polynomial

# The values of these are not worth caching.
_CHEAP_KERNELS = (Gaussian, Laplacian, Linear, Polynomial, SoftBoxKernel, PrecomputedKernel)
_USABLE_GAP = 0.01
_MAX_PROXIMAL_SIZE = 1500  # of z
_MAX_GRAM_ROWS = 400
_MAX_INTERIOR_POINT_SIZE = 400  # rows and features, without knowledge
_MAX_ROWS_FOR_SMO_ON_BOXES = 1000  # beyond these, coordinate descent is faster
_MANY_COLUMNS = 100  # of a linear kernel, as the features of boxes are
_CVXPY_FALLBACK_ROWS = 1500

# When the working-set solver hands over to the low-rank solver.
_FULL_RANK = 3000  # the low-rank solver is slow beyond this
_MANY_ROWS = 20_000  # from here on, it is tried only if a sample shows a low rank
_LOW_SAMPLED_RANK = 200
_LOW_RANK_SETUP_WORK = 1e8  # multiply-adds
_NEARLY_DONE = 5  # times the tolerance


def solve(problem: Problem, solver: str, options: SolverOptions) -> Solution:
    """A certified solution. The caller passes its gap to `check_convergence`.

    The terms' variables and dual values are left at it. With a cache in the options, problems on
    the same rows share their kernel values and start from the last solution, and the solution has
    each row's shortfall.
    """
    if not problem.terms and problem.rows.cost.all():
        return _solve_presolved(problem, options, solver)

    from priorsvm._solvers.hinge_terms import solve_hinge_terms
    from priorsvm._solvers.presolve import solve_reduced, solve_without_slack

    check_solver(solver, problem)
    solution = None
    if solver in ("auto", *NATIVE_SOLVERS):
        solution = solve_hinge_terms(problem, options, lambda rest, own: solve(rest, solver, own))
    if solution is None or not options.accepts(solution):
        reduced = partial(solve_reduced, solve=partial(_solve_presolved, solver=solver))
        solution = solve_without_slack(problem, options, reduced)
    for linked in problem.linked_variables:
        linked.variable.value = solution.at(linked.functionals)
    return solution


def solve_one_vs_one(
    problem: Problem, pairs: list[tuple[int, int]], tol: float
) -> Iterator[tuple[Solution, np.ndarray] | None]:
    """For each pair of the class indices in `rows.y`, the solution and the indices of its rows.

    This shares kernel values among small plain SVMs, and ten classes then take 0.4 of the time.
    None leaves a pair to `solve`.
    """
    from priorsvm._solvers.smo import MAX_BLOCK
    from priorsvm._solvers.working_set import solve_gram_pairs

    class_sizes = np.sort(np.bincount(problem.rows.y.astype(np.intp)))
    if not _is_plain_svm(problem) or class_sizes[-2:].sum() > MAX_BLOCK:
        return repeat(None, len(pairs))
    problem.require_computable()
    require_mercer(problem.kernel, problem.rows.X)
    return solve_gram_pairs(problem, pairs, tol)


def solve_row_blocks(
    blocks: RowBlocks,
    basis: NystromBasis,
    loss: Loss,
    kappa: float | None,
    n_slopes: int,
    options: SolverOptions,
) -> Solution:
    """The low-rank solution in a basis, for rows that stay on workers. It has no multipliers."""
    start = NewtonIterate.zero(len(basis), n_slopes)
    best = minimise(blocks, loss, kappa, start, options)
    f = basis.expansion(best.theta)
    return Solution(f, best.b, best.v, np.empty(0), best.objective, best.gap, LOW_RANK, best.steps)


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


def _solve_presolved(problem: Problem, options: SolverOptions, solver: str) -> Solution:
    check_solver(solver, problem)
    if problem.prior_mean is not None or (problem.y_scale, problem.y_offset) != (1, 0):
        return reductions.solve_rescaled(problem, options, partial(_solve_presolved, solver=solver))
    if not problem.terms:
        return _solve_warm_started(problem, options, solver)

    from priorsvm._solvers.presolve import solve_equilibrated

    return solve_equilibrated(problem, options, partial(_solve_warm_started, solver=solver))


def _solve_warm_started(problem: Problem, options: SolverOptions, solver: str) -> Solution:
    cache = options.cache
    start = options.start or (cache.solution if cache else None)
    if start and len(start.multipliers) != len(problem.rows):
        start = None
    solution = _solve(problem, replace(options, start=start), solver)
    if cache is None:
        return solution
    cache.solution = None if problem.hard_margin else solution
    if solution.shortfall is not None:
        return solution
    f = solution.f(problem.rows.X)
    return replace(solution, shortfall=problem.rows.shortfall(f, solution.b, solution.v))


def _solve(problem: Problem, options: SolverOptions, solver: str) -> Solution:
    solution = _try_on_boxes(problem, options) if solver == "auto" else None
    if solution and options.accepts(solution):
        return solution
    if isinstance(problem.kernel, SoftBoxKernel) and _is_matrix_free(problem, solver):
        return reductions.solve_on_box_features(problem, options, partial(_solve, solver=solver))
    is_costly = not isinstance(problem.kernel, _CHEAP_KERNELS)
    may_keep_values = problem.landmarks is None or _is_matrix_free(problem, solver)
    if options.cache and is_costly and may_keep_values and is_small_enough(problem):
        warm_started = partial(_solve_warm_started, solver=solver)
        return reductions.solve_on_cached_values(problem, options, warm_started)
    with single_threaded_blas_for(len(problem.rows)):
        if problem.hard_margin:
            return reductions.solve_hard_margin(problem, options, partial(_solve, solver=solver))
        solution = _best_solution(problem, options, solver)
    has_exact_zeros = solution.solver == WORKING_SET
    return solution if has_exact_zeros else without_tiny_multipliers(problem, solution)


def _best_solution(problem: Problem, options: SolverOptions, solver: str) -> Solution:
    """The first solution within the tolerance, or else the one with the smallest gap."""
    solutions = []
    try:
        for solution in _solutions(problem, solver, options):
            solutions.append(solution)
            if options.accepts(solution):
                break
    except SolverError:
        if not solutions:
            raise
    if not solutions:
        raise SolverError(
            "The solver could not take a step. Scale the columns (standardize=True) and any "
            "constraints, lower C, or try another solver."
        )
    return min(solutions, key=attrgetter("gap"))


def _is_matrix_free(problem: Problem, solver: str) -> bool:
    """Whether the solver computes kernel values when it needs them, and does not work in a span."""
    return solver in ("auto", WORKING_SET, LOW_RANK) and not unsupported_feature(LOW_RANK, problem)


def _try_on_boxes(problem: Problem, options: SolverOptions) -> Solution | None:
    """A solution, if the kernel is soft boxes with no constraints but their signs."""
    kernel, loss = problem.kernel, problem.loss
    on_values = any(each.functionals.is_value.any() for each in problem.constraints)
    has_more = problem.terms or on_values or problem.hard_margin
    if not isinstance(kernel, SoftBoxKernel) or has_more or problem.landmarks is not None:
        return None
    lower_bound = np.full(len(kernel.signed), -np.inf)
    for constraint in problem.constraints:
        lower_bound[constraint.functionals.along] = constraint.lower_bound
    if loss.has_derivatives and not loss.needs_smoothing:
        return solve_projected_newton(problem, lower_bound, options)
    if not loss.is_piecewise_linear or problem.rows.G.size:
        return None
    if not problem.constraints and len(problem.rows) <= _MAX_ROWS_FOR_SMO_ON_BOXES:
        return None
    from priorsvm._solvers.coordinate_descent import solve_coordinate_descent

    return solve_coordinate_descent(problem, lower_bound, options)


def _solutions(problem: Problem, solver: str, options: SolverOptions) -> Iterator[Solution]:
    """The solution of one solver after another, cheapest first."""
    if _is_matrix_free(problem, solver):
        problem.require_computable()
        require_mercer(problem.kernel, problem.rows.X)
        for solution in _matrix_free_solutions(problem, solver, options):
            require_mercer(problem.kernel, solution.f.centres)
            yield solution
        if len(problem.rows) > _CVXPY_FALLBACK_ROWS:
            return
    elif (native := _native_solver(problem, solver)) is not None:
        with suppress(SolverError):
            yield native(problem, options)
        from priorsvm._solvers.cvxpy_solver import require_solvable

        require_solvable(problem)
        if not is_small_enough(problem):
            return
    if solver not in NATIVE_SOLVERS:
        from priorsvm._solvers.cvxpy_solver import solve_cvxpy

        yield solve_cvxpy(problem, "clarabel" if solver == "auto" else solver, options)


def _native_solver(problem: Problem, solver: str) -> Solve | None:
    """For a problem with knowledge or the 1-norm, or None if it is left to cvxpy."""
    if solver == "auto":
        # A proximal step is dense in z, so it pays only if the rows far outnumber z's entries.
        n_duals, n_linear = problem.knowledge_matrix.shape[0], len(problem.lower_bound)
        max_duals = min(_MAX_PROXIMAL_SIZE, len(problem.rows) // 2 if problem.terms else np.inf)
        if suits_cvxpy(problem) or n_duals - n_linear > max_duals:
            return None
        n_centres = 0 if problem.landmarks is None else problem.landmarks.shape[0]
        if problem.one_norm and n_centres > 2 * reductions.MIN_ADDED:
            inner = "clarabel" if unsupported_feature(INTERIOR_POINT, problem) else INTERIOR_POINT
            on_some_centres = partial(_best_solution, solver=inner)
            return partial(reductions.solve_column_generation, solve=on_some_centres)
        suits_smo = n_duals <= max_duals and not is_low_dimensional_linear(problem)
        candidates = [WORKING_SET, INTERIOR_POINT] if suits_smo else [INTERIOR_POINT]
        solver = next((each for each in candidates if not unsupported_feature(each, problem)), "")
    if solver == WORKING_SET:
        from priorsvm._solvers.dual_newton import solve_dual_newton

        return solve_dual_newton
    return solve_interior_point if solver == INTERIOR_POINT else None


def _matrix_free_solutions(
    problem: Problem, solver: str, options: SolverOptions
) -> Iterator[Solution]:
    """The working-set solver runs for as long as the low-rank one would take, then hands over."""
    n_samples = len(problem.rows)
    most = max_work(n_samples)

    def working_set(start: Solution | None, is_over_budget: Callable[[float], bool]) -> Solution:
        from priorsvm._solvers.working_set import solve_working_set

        return solve_working_set(problem, replace(options, start=start), is_over_budget)

    @cache
    def low_rank_work() -> float | None:
        """The low-rank solver's expected multiply-adds, or None if it is not to be tried."""
        rank = min(n_samples, _FULL_RANK)
        if n_samples > _MANY_ROWS:
            if solver != "auto" or (sampled := sampled_rank(problem)) >= _LOW_SAMPLED_RANK:
                return None
            rank = 2 * sampled
        gradients, hessians = 100 * n_samples * rank, n_samples * rank**2 / 4
        return None if options.max_iter else _LOW_RANK_SETUP_WORK + gradients + hessians

    def should_switch(work: float) -> bool:
        # Many fits end within the set-up work, and are spared the estimate.
        return work > _LOW_RANK_SETUP_WORK and work > (low_rank_work() or most)

    if solver == "auto" and _is_small_with_features(problem, options):
        with suppress(SolverError):
            yield solve_interior_point(problem, options)
    if solver == LOW_RANK or unsupported_feature(WORKING_SET, problem):
        yield solve_low_rank(problem, options)
    elif (solution := _try_on_gram(problem, options)) is not None:
        yield solution
    elif solver == "auto" and is_low_dimensional_linear(problem):
        yield (first := solve_low_rank(problem, options))
        yield working_set(first, lambda work: work > most / 10)
    else:
        tried = [working_set(options.start, should_switch)]
        yield tried[-1]
        if low_rank_work() is None:
            return
        if tried[-1].gap <= _NEARLY_DONE * options.tol:  # the low-rank solver would start afresh
            tried.append(working_set(tried[-1], should_switch))
            yield tried[-1]
        tried.append(solve_low_rank(problem, options))
        yield tried[-1]
        yield working_set(min(tried, key=attrgetter("gap")), lambda work: work > most)


def _is_small_with_features(problem: Problem, options: SolverOptions) -> bool:
    """Whether it is a hinge loss on few rows, with landmarks or a few linear columns.

    Smoothing the kink takes longer there, and so does loading numba for SMO.
    """
    n_samples, n_columns = problem.rows.X.shape
    is_narrow = isinstance(problem.kernel, Linear) and n_columns <= _MANY_COLUMNS
    n_features = n_columns if problem.landmarks is None else problem.landmarks.shape[0]
    has_features = is_narrow or problem.landmarks is not None
    is_small = max(n_samples, n_features) <= _MAX_INTERIOR_POINT_SIZE
    is_hinge = problem.loss.is_piecewise_linear
    return is_hinge and has_features and is_small and _is_whole_solve(options)


def _try_on_gram(problem: Problem, options: SolverOptions) -> Solution | None:
    """The solution, if the problem is a small plain SVM that converges quickly."""
    from priorsvm._solvers.working_set import solve_gram

    n_samples = len(problem.rows)
    is_wide = isinstance(problem.kernel, Linear) and problem.rows.X.shape[1] > _MANY_COLUMNS
    max_rows = _MAX_ROWS_FOR_SMO_ON_BOXES if is_wide else _MAX_GRAM_ROWS
    if n_samples > max_rows or not _is_whole_solve(options) or not _is_plain_svm(problem):
        return None
    return solve_gram(problem, options.target_gap(n_samples))


def _is_whole_solve(options: SolverOptions) -> bool:
    """Whether it neither has a start nor is to stop early."""
    return not (options.start or options.max_iter)


def _is_plain_svm(problem: Problem) -> bool:
    """Whether it is the soft-margin hinge loss with an intercept, and nothing more."""
    has_more = problem.one_norm or problem.landmarks is not None or problem.rows.G.shape[1]
    is_soft_hinge = problem.loss.is_piecewise_linear and not problem.hard_margin
    return is_soft_hinge and problem.fit_intercept and not has_more
