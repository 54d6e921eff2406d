"""The low-rank solver: Newton's method in a subspace of functions.

The subspace is the landmarks' span, or all linear functions. For any other kernel it starts from
the numerically independent rows and grows until the gap of the full problem is small.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import sparse

from priorsvm._problem.certificate import Tally, best_offset, rounding_doubt
from priorsvm._problem.definition import Problem, Solution
from priorsvm._solvers.controls import Controls
from priorsvm._solvers.growing_span import GrowingSpan, evenly_spaced
from priorsvm._solvers.newton import Iterate, minimise, newton_direction
from priorsvm._solvers.row_blocks import STREAMED_BEYOND, Block, LocalBlocks, StreamedFeatures
from priorsvm.kernels._families import Linear, squared_norms
from priorsvm.kernels._span import Basis, Expansion

NAME = "low_rank"
MOST_COLUMNS = 2000  # of a linear problem; the Hessian is square in them
_FEW_COLUMNS = 200  # so cheap that they may outnumber the rows
_SAMPLED_RANK_CUTOFF = 1e-11
_WARM_WIDTH = 0.25  # of the largest margin: a warm start skips the widest corners

# A start in single precision, for streamed landmarks.
_PROBED_ROWS = 200
_TOLERABLE_NOISE = 1e-4  # the features' squared error times the total cost; more stalls the steps
_FINEST_SINGLE_TOL = 1e-5
_MOST_SINGLE_STEPS = 40
_INSIDE_TOL = 0.8  # so that double precision can accept the start as it is

# The growing subspace.
_STORED_VALUES = 2**26  # half a gigabyte of features
_LEAST_ROOM = 60  # features, however many rows there are
_SMALL_BASIS = 300
_LARGE_BASIS = 3000
_FEW_ROWS = 600
_HIGH_COST = 300
_MOST_ADDED = 150
_MOST_STEPS = 2000  # over all rounds
_REMAINDER_SHARE = 0.8  # half of this goes into the gap, beside the half that Newton leaves
_ABOVE_ROUNDING = 10  # a remainder must stand this far above its rounding error to be a direction

# Settling the multipliers.
_SETTLED_ROWS = 5000  # beyond this, no corner gets so narrow that its multipliers are noisy
_NEGLIGIBLE_GAP = 1e-9


def solve_low_rank(problem: Problem, controls: Controls) -> Solution:
    """Solve in whichever subspace suits the problem."""
    if problem.landmarks is not None:
        return _solve_on_landmarks(problem, controls)
    if is_narrow_linear(problem):
        return _solve_linear(problem, controls)
    return _solve_growing(problem, controls)


def is_narrow_linear(problem: Problem) -> bool:
    """Whether the kernel is linear, on so few columns that they can be the features."""
    rows, columns = problem.rows.X.shape
    most = min(MOST_COLUMNS, max(rows, _FEW_COLUMNS))
    return isinstance(problem.kernel, Linear) and columns <= most


def sampled_rank(problem: Problem, sample: int) -> int:
    """The numerical rank of the kernel's matrix on at most `sample` rows."""
    rows = evenly_spaced(problem.rows.X, sample)
    return len(Basis.spanning(problem.kernel, rows, cutoff=_SAMPLED_RANK_CUTOFF))


def _solve_on_landmarks(problem: Problem, controls: Controls) -> Solution:
    basis = Basis.spanning(problem.kernel, problem.landmarks)
    start = _start(problem, basis, controls)
    # A caller's max_iter is not split between two runs.
    if not controls.max_iter and _gains_from_single_precision(problem, basis):
        start = _start_in_single_precision(problem, basis, start, controls)
    blocks = LocalBlocks.streamed(basis, problem.rows, problem.loss)
    found = _minimise(problem, blocks, start, controls)
    found = replace(found, steps=start.steps + found.steps)
    return _solution(problem, blocks, found, basis.expansion(found.theta))


def _gains_from_single_precision(problem: Problem, basis: Basis) -> bool:
    """Judged by the features' error on a few rows, since close landmarks magnify rounding."""
    rows = problem.rows
    if len(rows) * len(basis) <= STREAMED_BEYOND:
        return False
    few = rows.X[:: len(rows) // _PROBED_ROWS]
    rounded = StreamedFeatures(basis, few, single=True).rows(np.arange(few.shape[0]))
    error = squared_norms(rounded - basis.features(few)).mean()
    # No error at all means that this kernel stayed in double precision.
    return bool(0 < error * rows.cost.sum() < _TOLERABLE_NOISE)


def _start_in_single_precision(
    problem: Problem, basis: Basis, start: Iterate, controls: Controls
) -> Iterate:
    blocks = LocalBlocks.streamed(basis, problem.rows, problem.loss, single=True)
    tol = _INSIDE_TOL * max(controls.tol, _FINEST_SINGLE_TOL)
    rough = replace(controls, tol=tol, max_iter=_MOST_SINGLE_STEPS)
    return _minimise(problem, blocks, start, rough)


def _solve_linear(problem: Problem, controls: Controls) -> Solution:
    """The columns are the features, and θ is the weight vector."""
    rows = problem.rows
    origin = np.zeros(rows.X.shape[1])
    # The offset absorbs a shift, and without one the Hessian of far-off data is ill-conditioned.
    if problem.offset and not sparse.issparse(rows.X):
        origin = rows.X.mean(axis=0)
        rows = replace(rows, X=rows.X - origin)
        problem = replace(problem, rows=rows)

    start = Iterate.zero(len(origin), rows.G.shape[1])
    earlier = controls.start
    if earlier is not None and isinstance(earlier.f.kernel, Linear):
        weights = earlier.f.centres[0]
        start = Iterate(weights, earlier.b + weights @ origin, earlier.v)

    blocks = LocalBlocks.stored(rows.X, rows, problem.loss)
    found = _minimise(problem, blocks, start, controls)
    function = Expansion(problem.kernel, found.theta[None], np.ones(1))
    solution = _solution(problem, blocks, found, function)
    return replace(solution, b=solution.b - float(found.theta @ origin))


def _solve_growing(problem: Problem, controls: Controls) -> Solution:
    """Each round adds the dual function's part outside the subspace as one more feature."""
    rows = problem.rows
    aim = controls.aim(len(rows))
    # Three quarters of the room for features go to the basis, and the rest to those added.
    room = max(_STORED_VALUES // len(rows), _LEAST_ROOM)
    span = GrowingSpan(problem.kernel, rows.X, min(_basis_size(problem), room * 3 // 4))
    most_added = min(room // 4, _MOST_ADDED)
    most_steps = controls.max_iter or _MOST_STEPS

    found = _start(problem, span.basis, controls)
    steps = 0
    while True:
        blocks = LocalBlocks.stored(span.features, rows, problem.loss)
        found = _minimise(problem, blocks, found, controls)
        steps += max(found.steps, 1)

        # `outside` bounds the remainder's squared norm. At a low rank, the cheap bound will do.
        signed = rows.y * _multipliers(blocks, found)
        allowed = aim * found.objective * _REMAINDER_SHARE
        outside = span.remainder_bound(signed)
        if outside <= allowed:
            break
        remainder = span.remainder(signed)
        outside = remainder.squared_norm
        noise = _ABOVE_ROUNDING * rounding_doubt(problem, span.centres, remainder.coef)
        if outside <= max(allowed, noise) or span.n_added >= most_added or steps >= most_steps:
            break

        span.add(remainder)
        found = Iterate(np.append(found.theta, 0.0), found.b, found.v, found.width)
    function = span.expansion(found.theta)
    return _solution(problem, blocks, replace(found, steps=steps), function, outside)


def _basis_size(problem: Problem) -> int:
    """A smooth loss at moderate costs needs few rounds, so a small basis will do.

    Around the hinge's corner, the rows' own kernel sections are needed.
    """
    rows = problem.rows
    if problem.loss.needs_smoothing or len(rows) <= _FEW_ROWS or rows.cost.mean() > _HIGH_COST:
        return _LARGE_BASIS
    return _SMALL_BASIS


def _start(problem: Problem, basis: Basis, controls: Controls) -> Iterate:
    """Zero, or the earlier solution projected on the basis."""
    earlier = controls.start
    if earlier is None:
        return Iterate.zero(len(basis), problem.rows.G.shape[1])
    theta = basis.project(earlier.f(basis.centres))
    width = _WARM_WIDTH * float(np.abs(problem.rows.margin).max())
    return Iterate(theta, earlier.b, earlier.v, width or None)


def _minimise(problem: Problem, blocks: LocalBlocks, start: Iterate, controls: Controls) -> Iterate:
    """Newton's method gets half of the aim. The rest is for rounding and for the remainder."""
    aim = controls.aim(blocks.n_rows) / 2
    return minimise(blocks, problem.loss, problem.kappa, start, aim, controls)


def _multipliers(blocks: LocalBlocks, found: Iterate) -> np.ndarray:
    return np.concatenate(blocks.each(Block.multipliers, found.z, found.width))


def _settled_multipliers(problem: Problem, blocks: LocalBlocks, found: Iterate) -> np.ndarray:
    """The multipliers after one more Newton step, with a Hessian from every row."""
    assert found.sums is not None
    z = found.z
    every_row = 1.0
    hessian = blocks.total(Block.hessian, z, found.width, every_row)
    direction, _ = newton_direction(z, found.sums, hessian, len(found.theta), problem.offset)
    return np.concatenate(blocks.each(Block.settled_multipliers, z, direction, found.width))


def _solution(
    problem: Problem, blocks: LocalBlocks, found: Iterate, function: Expansion, outside: float = 0.0
) -> Solution:
    """Certify the function as it will predict.

    `outside` bounds the squared norm of the dual function's part outside the subspace.
    """
    rows = problem.rows
    f = function(rows.X)
    b = best_offset(problem, f, found.b, found.v)
    shortfall = rows.shortfall(f, b, found.v)
    penalty = function.squared_norm() / 2
    doubt = rounding_doubt(problem, function.centres, function.coef)

    def certified_by(a: np.ndarray, outside: float) -> Solution:
        inside = blocks.transposed_times(rows.y * a)
        dual_penalty = (inside @ inside + outside) / 2
        tally = Tally.of(rows, problem.loss, f, shortfall, a)
        objective, gap = tally.certify(penalty, dual_penalty, problem.kappa, found.v, doubt)
        return Solution(function, b, found.v, a, objective, gap, NAME, found.steps)

    a = _multipliers(blocks, found)
    plain = certified_by(a, outside)
    if len(rows) > _SETTLED_ROWS or plain.gap < _NEGLIGIBLE_GAP or not problem.loss.has_slack:
        return plain

    # A narrow corner magnifies rounding in the multipliers, so settled ones may prove more. At
    # worst, all of the change that they make to the dual function lies outside the subspace.
    settled = _settled_multipliers(problem, blocks, found)
    moved = 0.0
    if problem.landmarks is None and not is_narrow_linear(problem):
        change = Expansion.of(problem.kernel, rows.X, rows.y * (settled - a))
        moved = abs(change.squared_norm())
    second = certified_by(settled, (outside**0.5 + moved**0.5) ** 2)
    return min(plain, second, key=lambda solution: solution.gap)
