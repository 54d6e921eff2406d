"""The entry point to every solver.

`solve` chooses a solver for a problem, and falls back on another where the first stalls. Its
variants solve all pairs of classes at once, or a problem whose rows are on other machines. Solvers
that need numba or cvxpy are imported on first use.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from itertools import repeat
from operator import attrgetter

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from priorsvm._data.matrices import Matrix
from priorsvm._parallel import single_threaded_blas_for
from priorsvm._problem.definition import Problem, Solution
from priorsvm._problem.losses import Hinge, Loss
from priorsvm._solvers.interior_point import solve_interior_point
from priorsvm._solvers.low_rank import is_narrow_linear, sampled_rank, solve_low_rank
from priorsvm._solvers.newton import minimise
from priorsvm._solvers.options import (
    INTERIOR_POINT,
    LOW_RANK,
    NATIVE_SOLVERS,
    WORKING_SET,
    SolverOptions,
    check_solver,
    unsupported_feature,
)
from priorsvm._solvers.projected_newton import solve_projected_newton, supports
from priorsvm._solvers.rescaling import needs_rescaling, rescale, rescale_start
from priorsvm._solvers.row_blocks import NewtonIterate, RowBlocks
from priorsvm._solvers.span import FullSpan, LandmarkSpan, SolverCache, is_small_enough
from priorsvm._warnings import warn
from priorsvm.exceptions import InfeasibleError, SolverError
from priorsvm.kernels._base import PrecomputedKernel, numbered_rows, require_mercer, row_numbers
from priorsvm.kernels._expansion import Expansion, NystromBasis
from priorsvm.kernels._learned import SoftBoxKernel
from priorsvm.kernels._standard import Gaussian, Laplacian, Linear, Polynomial

# The values of these are not worth caching.
_CHEAP_KERNELS = (Gaussian, Laplacian, Linear, Polynomial, SoftBoxKernel, PrecomputedKernel)
_MAX_GRAM_ROWS = 400
_CVXPY_FALLBACK_ROWS = 1500
_USABLE_GAP = 0.01

# When the working-set solver hands over to the low-rank solver.
_FULL_RANK = 3000  # the low-rank solver is slow beyond this
_MANY_ROWS = 20_000  # from here on, it is tried only if a sample shows a low rank
_LOW_SAMPLED_RANK = 200
_LOW_RANK_SETUP_WORK = 1e8  # multiply-adds
_NEARLY_DONE = 5  # times the tolerance

# The hard margin.
_HARD_MARGIN_COSTS = (1e3, 1e5, 1e7, 1e9, 1e11)
_ILL_CONDITIONED_COST = 1e9  # from here on, a failure says more of the data than of the solver
_FAILED_GAP = 0.5
_NO_SLACK = 1e-6
_MAX_SHARE_OF_COST = 0.9


def solve(
    problem: Problem, solver: str, options: SolverOptions, cache: SolverCache | None = None
) -> Solution:
    """A certified solution. The caller passes its gap to `check_convergence`.

    With a `cache`, problems on the same rows and kernel share their kernel values and start from
    the last solution, and the solution has each row's shortfall.
    """
    if problem.nu is not None:
        from priorsvm._solvers.working_set import solve_one_class

        return solve_one_class(problem, problem.nu, options.tol)
    check_solver(solver, problem)
    if needs_rescaling(problem):
        restated, restore = rescale(problem)
        options = replace(options, start=rescale_start(problem, options.start))
        return restore(solve(restated, solver, options, cache))
    if solver == "auto" and supports(problem):
        solution = solve_projected_newton(problem, options)
        if solution.gap <= options.tol or options.max_iter:
            return solution
    if _is_matrix_free(problem, solver):
        if cache is not None:
            return _solve_cached(problem, solver, options, cache)
        if isinstance(problem.kernel, SoftBoxKernel):
            return _solve_on_features(problem, problem.kernel, solver, options)
    elif cache is not None:
        options = replace(options, span_of=cache.span_of)
    with single_threaded_blas_for(len(problem.rows)):
        if problem.hard_margin:
            return _solve_hard_margin(problem, solver, options)
        return _solve_soft_margin(problem, solver, options)


def solve_one_vs_one(
    problem: Problem, pairs: list[tuple[int, int]], tol: float
) -> Iterator[tuple[Solution, np.ndarray] | None]:
    """For each pair of the class indices in `rows.y`, the solution and the indices of its rows.

    This shares kernel values among small plain SVMs. None leaves a pair to `solve`.
    """
    from priorsvm._solvers.gram_smo import MAX_ROWS, is_plain_svm, solve_gram_pairs

    class_sizes = np.sort(np.bincount(problem.rows.y.astype(np.intp)))
    if not is_plain_svm(problem) or class_sizes[-2:].sum() > MAX_ROWS:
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
    best = minimise(blocks, loss, kappa, start, options.target_gap(blocks.n_samples) / 2, options)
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


def _is_matrix_free(problem: Problem, solver: str) -> bool:
    """Whether the solver computes kernel values when it needs them, and does not work in a span."""
    return solver in ("auto", WORKING_SET, LOW_RANK) and not unsupported_feature(LOW_RANK, problem)


def _solve_cached(
    problem: Problem, solver: str, options: SolverOptions, cache: SolverCache
) -> Solution:
    """A matrix-free solve from the last solution, on cached kernel values if they are costly."""

    def warm_started(problem: Problem) -> Solution:
        solution = solve(problem, solver, replace(options, start=cache.solution))
        cache.solution = None if problem.hard_margin else solution
        f = solution.f(problem.rows.X)
        return replace(solution, shortfall=problem.rows.shortfall(f, solution.b, solution.v))

    if isinstance(problem.kernel, _CHEAP_KERNELS) or not is_small_enough(problem):
        return warm_started(problem)
    span = cache.span_of(problem)
    assert isinstance(span, LandmarkSpan)
    if isinstance(span, FullSpan):
        rows = replace(problem.rows, X=numbered_rows(len(span.gram))[span.index])
        kernel = PrecomputedKernel(span.gram, is_checked=True)
        solution = warm_started(replace(problem, rows=rows, kernel=kernel))
        coef = np.bincount(row_numbers(solution.f.centres), solution.f.coef, len(span.gram))
    else:
        rows = replace(problem.rows, X=span.features[span.index])
        solution = warm_started(replace(problem, rows=rows, kernel=Linear(), landmarks=None))
        coef = span.coefficients(solution.f.coef @ solution.f.centres)
    return replace(solution, f=span.function(coef))


def _solve_on_features(
    problem: Problem, kernel: SoftBoxKernel, solver: str, options: SolverOptions
) -> Solution:
    """The same problem with a linear kernel on the features, which are then computed only once."""

    def features(X: Matrix) -> np.ndarray:
        return np.ascontiguousarray(kernel.features(X).T)

    rows = replace(problem.rows, X=features(problem.rows.X))
    landmarks = None if problem.landmarks is None else features(problem.landmarks)
    linear = replace(problem, rows=rows, kernel=Linear(), landmarks=landmarks)
    solution = solve(linear, solver, replace(options, start=None))
    theta = solution.f.coef @ solution.f.centres
    return replace(solution, f=Expansion.from_box_weights(kernel, theta))


def _solve_soft_margin(problem: Problem, solver: str, options: SolverOptions) -> Solution:
    """The first solution within the tolerance, or else the one with the smallest gap."""
    solutions = []
    try:
        for solution in _solutions(problem, solver, options):
            solutions.append(solution)
            if solution.gap <= options.tol or options.max_iter:
                break
    except SolverError:
        if not solutions:
            raise
    return min(solutions, key=attrgetter("gap"))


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
    elif solver in ("auto", INTERIOR_POINT) and not unsupported_feature(INTERIOR_POINT, problem):
        try:
            yield solve_interior_point(problem, options)
        except SolverError:
            if solver == INTERIOR_POINT:
                raise
    if solver not in NATIVE_SOLVERS:
        from priorsvm._solvers.cvxpy_solver import solve_cvxpy

        yield solve_cvxpy(problem, "clarabel" if solver == "auto" else solver, options)


def _matrix_free_solutions(
    problem: Problem, solver: str, options: SolverOptions
) -> Iterator[Solution]:
    """The working-set solver runs for as long as the low-rank one would take, then hands over."""
    n_samples = len(problem.rows)
    max_work = 2e9 + 2000.0 * n_samples**2  # some thousands of passes over the kernel matrix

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

    def should_hand_over(work: float) -> bool:
        # Many fits end within the set-up work, and are spared the estimate.
        return work > _LOW_RANK_SETUP_WORK and work > (low_rank_work() or max_work)

    if solver == LOW_RANK or unsupported_feature(WORKING_SET, problem):
        yield solve_low_rank(problem, options)
    elif solver == "auto" and is_narrow_linear(problem):
        yield (first := solve_low_rank(problem, options))
        yield working_set(first, lambda work: work > max_work / 10)
    elif (solution := _try_gram_smo(problem, options)) is not None:
        yield solution
    else:
        tried = [working_set(options.start, should_hand_over)]
        yield tried[-1]
        if low_rank_work() is None:
            return
        if tried[-1].gap <= _NEARLY_DONE * options.tol:  # the low-rank solver would start afresh
            tried.append(working_set(tried[-1], should_hand_over))
            yield tried[-1]
        tried.append(solve_low_rank(problem, options))
        yield tried[-1]
        yield working_set(min(tried, key=attrgetter("gap")), lambda work: work > max_work)


def _try_gram_smo(problem: Problem, options: SolverOptions) -> Solution | None:
    """The solution, if the problem is a small plain SVM that converges quickly."""
    from priorsvm._solvers.gram_smo import is_plain_svm, solve_gram

    n_samples = len(problem.rows)
    is_monitored = options.max_iter or options.progress_bar is not None
    if n_samples > _MAX_GRAM_ROWS or options.start or is_monitored or not is_plain_svm(problem):
        return None
    return solve_gram(problem, options.target_gap(n_samples))


def _solve_hard_margin(problem: Problem, solver: str, options: SolverOptions) -> Solution:
    """The hinge loss is an exact penalty: at a cost above every multiplier, no slack is left."""
    rows = problem.rows
    problem.require_computable()
    options = replace(options, start=None)
    max_margin = float(np.abs(rows.margin).max()) or 1.0
    for C in _HARD_MARGIN_COSTS:
        cost = np.full(len(rows), C * max_margin / (problem.largest_kernel_value or 1.0))
        soft = replace(problem, rows=replace(rows, cost=cost), loss=Hinge(), hard_margin=False)
        solution = _solve_soft_margin(soft, solver, options)
        slack = rows.shortfall(solution.f(rows.X), solution.b, solution.v).max()
        is_below_cost = solution.multipliers.max() < _MAX_SHARE_OF_COST * cost[0]
        if slack <= _NO_SLACK * max_margin and is_below_cost:
            return solution
        if solution.gap > _FAILED_GAP:
            break
    if solution.gap > _FAILED_GAP and C < _ILL_CONDITIONED_COST:
        raise SolverError(
            f"{solution.solver} could not solve the hard margin. Use a finite C or another solver."
        )
    raise InfeasibleError(
        "The hard margin (C=inf) is infeasible: this kernel does not separate the rows, or only by "
        "a margin too thin to compute. Use a finite C or a more flexible kernel, and look for "
        "equal rows with different labels."
    )
