"""The low-rank solver: Newton's method in a subspace of functions.

The subspace is the landmarks' span, or all linear functions. For any other kernel it starts from
the numerically independent rows and grows until the gap of the full problem is small.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import sparse

from priorsvm._data.table import stack_rows, take_rows
from priorsvm._problem.certificate import Tally, best_offset, rounding_doubt
from priorsvm._problem.definition import Problem, Solution
from priorsvm._solvers.controls import Controls
from priorsvm._solvers.newton import Iterate, minimise, newton_direction
from priorsvm._solvers.row_blocks import STREAMED_BEYOND, Block, LocalBlocks, StreamedFeatures
from priorsvm.kernels._families import Linear, squared_norms
from priorsvm.kernels._points import prepare
from priorsvm.kernels._span import Basis, Expansion

NAME = "low_rank"
MOST_COLUMNS = 2000  # of a linear problem; the Hessian is square in them
_STORED_VALUES = 2**26  # half a gigabyte of features
_SAMPLE = 1500
_SETTLED_ROWS = 5000  # beyond this, no corner gets so narrow that its multipliers are noisy


def solve_low_rank(problem: Problem, controls: Controls) -> Solution:
    if problem.landmarks is not None:
        return _solve_on_landmarks(problem, controls)
    if is_narrow_linear(problem):
        return _solve_linear(problem, controls)
    return _solve_growing(problem, controls)


def is_narrow_linear(problem: Problem) -> bool:
    rows, columns = problem.rows.X.shape
    return isinstance(problem.kernel, Linear) and columns <= min(MOST_COLUMNS, max(rows, 200))


def sampled_rank(problem: Problem, sample: int) -> int:
    X = problem.rows.X
    return len(Basis.spanning(problem.kernel, X[:: -(-X.shape[0] // sample)], cutoff=1e-11))


def _minimise(problem: Problem, blocks: LocalBlocks, start: Iterate, controls: Controls) -> Iterate:
    return minimise(
        blocks, problem.loss, problem.kappa, start, controls.aim(blocks.n_rows) / 2, controls
    )


def _start(problem: Problem, basis: Basis, controls: Controls) -> Iterate:
    if (start := controls.start) is None:
        return Iterate.zero(len(basis), problem.rows.G.shape[1])
    width = 0.25 * float(np.abs(problem.rows.margin).max()) or None
    return Iterate(basis.project(start.f(basis.centres)), start.b, start.v, width)


def _multipliers(blocks: LocalBlocks, found: Iterate) -> np.ndarray:
    return np.concatenate(blocks.each(Block.multipliers, found.z, found.width))


def _solution(
    problem: Problem, blocks: LocalBlocks, found: Iterate, function: Expansion, outside: float = 0.0
) -> Solution:
    """Certify the function as it will predict.

    `outside` bounds the squared norm of the dual function's part outside the subspace.
    """
    assert found.sums is not None
    rows, f = problem.rows, function(problem.rows.X)
    b = best_offset(problem, f, found.b, found.v)
    shortfall, penalty = rows.shortfall(f, b, found.v), function.squared_norm() / 2
    doubt = rounding_doubt(problem, function.centres, function.coef)

    def certified(a: np.ndarray, outside: float) -> Solution:
        inside = blocks.transposed_times(rows.y * a)
        tally = Tally.of(rows, problem.loss, f, shortfall, a)
        objective, gap = tally.certify(
            penalty, (inside @ inside + outside) / 2, problem.kappa, found.v, doubt
        )
        return Solution(function, b, found.v, a, objective, gap, NAME, found.steps)

    a = _multipliers(blocks, found)
    plain = certified(a, outside)
    if len(rows) > _SETTLED_ROWS or plain.gap < 1e-9 or not problem.loss.has_slack:
        return plain
    hessian = blocks.total(Block.hessian, found.z, found.width, 1.0)
    direction, _ = newton_direction(found.z, found.sums, hessian, len(found.theta), problem.offset)
    settled = np.concatenate(
        blocks.each(Block.settled_multipliers, found.z, direction, found.width)
    )
    exact = problem.landmarks is None and not is_narrow_linear(problem)
    moved = (
        abs(Expansion.of(problem.kernel, rows.X, rows.y * (settled - a)).squared_norm())
        if exact
        else 0.0
    )
    return min(
        plain,
        certified(settled, (outside**0.5 + moved**0.5) ** 2),
        key=lambda s: s.gap,
    )


def _solve_on_landmarks(problem: Problem, controls: Controls) -> Solution:
    basis = Basis.spanning(problem.kernel, problem.landmarks)
    start = _start(problem, basis, controls)
    # A caller's max_iter is not split between two runs.
    if not controls.max_iter and _gains_from_single_precision(problem, basis):
        # This only finds a start, a little inside tol so that double precision can accept it.
        start = _minimise(
            problem,
            LocalBlocks.streamed(basis, problem.rows, problem.loss, single=True),
            start,
            replace(controls, tol=0.8 * max(controls.tol, 1e-5), max_iter=40),
        )
    blocks = LocalBlocks.streamed(basis, problem.rows, problem.loss)
    found = _minimise(problem, blocks, start, controls)
    found = replace(found, steps=start.steps + found.steps)
    return _solution(problem, blocks, found, basis.expansion(found.theta))


def _gains_from_single_precision(problem: Problem, basis: Basis) -> bool:
    """Judged by the features' error on a few rows, since close landmarks magnify rounding."""
    rows = problem.rows
    if len(rows) * len(basis) <= STREAMED_BEYOND:
        return False
    few = rows.X[:: len(rows) // 200]
    rounded = StreamedFeatures(basis, few, single=True).rows(np.arange(few.shape[0]))
    error = squared_norms(rounded - basis.features(few)).mean()
    return bool(0 < error * rows.cost.sum() < 1e-4)  # beyond this, noise stalls the steps


def _solve_linear(problem: Problem, controls: Controls) -> Solution:
    rows = problem.rows
    # The offset absorbs a shift, and without one the Hessian of far-off data is ill-conditioned.
    shifted = problem.offset and not sparse.issparse(rows.X)
    origin = rows.X.mean(axis=0) if shifted else np.zeros(rows.X.shape[1])
    centred = replace(problem, rows=replace(rows, X=rows.X - origin)) if shifted else problem
    blocks = LocalBlocks.stored(centred.rows.X, rows, problem.loss)
    start = Iterate.zero(len(origin), rows.G.shape[1])
    if (earlier := controls.start) is not None and isinstance(earlier.f.kernel, Linear):
        weights = earlier.f.centres[0]
        start = Iterate(weights, earlier.b + weights @ origin, earlier.v)
    found = _minimise(centred, blocks, start, controls)
    solution = _solution(
        centred, blocks, found, Expansion(problem.kernel, found.theta[None], np.ones(1))
    )
    return replace(solution, b=solution.b - float(found.theta @ origin))


def _first_basis(problem: Problem, most: int) -> tuple[Basis, np.ndarray, np.ndarray]:
    """A basis, its features, and how much of each row's K(x, x) it leaves out."""
    kernel, X = problem.kernel, problem.rows.X
    diagonal = kernel._diagonal(X)
    candidates = X[:: -(-X.shape[0] // max(_SAMPLE, most))]
    for _ in range(3):
        basis = Basis.spanning(kernel, candidates, most=most)
        features = basis.features(X)
        left_out = np.maximum(diagonal - squared_norms(features), 0)
        if len(basis) == most or left_out.max() <= 1e-12 * diagonal.max():
            break
        worst = np.argsort(left_out)[-_SAMPLE // 2 :]
        candidates = stack_rows([basis.centres, take_rows(X, worst)])
    return basis, features, left_out


def _solve_growing(problem: Problem, controls: Controls) -> Solution:
    """Each round adds the dual function's part outside the subspace as one more feature."""
    rows, kernel = problem.rows, problem.kernel
    aim, room = controls.aim(len(rows)), max(_STORED_VALUES // len(rows), 60)
    # A smooth loss needs few rounds. Around the hinge's corner, the rows' own sections are needed.
    wanted = (
        3000 if problem.loss.needs_smoothing or len(rows) <= 600 or rows.cost.mean() > 300 else 300
    )
    basis, features, left_out = _first_basis(problem, min(wanted, room * 3 // 4))
    centres = stack_rows([basis.centres, rows.X])
    points = prepare(kernel, rows.X)
    extra = np.empty((centres.shape[0], 0))  # the added features' coefficients on `centres`

    def coefficients(theta: np.ndarray) -> np.ndarray:
        coef = extra @ theta[len(basis) :]
        coef[: len(basis)] += basis.coefficients(theta[: len(basis)])
        return coef

    found, steps = _start(problem, basis, controls), 0
    while True:
        blocks = LocalBlocks.stored(features, rows, problem.loss)
        found = _minimise(problem, blocks, found, controls)
        steps += max(found.steps, 1)
        signed = rows.y * _multipliers(blocks, found)
        allowed = aim * found.objective * 0.8
        # Cauchy–Schwarz spares the pass over all pairs of rows when the rank is low.
        outside = float(np.abs(signed) @ np.sqrt(left_out)) ** 2
        if outside <= allowed:
            break
        rest = -coefficients(signed @ features)
        rest[len(basis) :] += signed
        remainder = Expansion.of(kernel, centres, rest)
        values = points.times(points.like(remainder.centres), remainder.coef)
        outside = abs(
            float(rest[: len(basis)] @ remainder(basis.centres) + rest[len(basis) :] @ values)
        )
        noise = 10 * rounding_doubt(problem, centres, rest)
        exhausted = extra.shape[1] >= min(room // 4, 150) or steps >= (controls.max_iter or 2000)
        if outside <= max(allowed, noise) or exhausted:
            break
        features = np.column_stack([features, values / np.sqrt(outside)])
        extra = np.column_stack([extra, rest / np.sqrt(outside)])
        found = Iterate(np.append(found.theta, 0.0), found.b, found.v, found.width)
    function = Expansion.of(kernel, centres, coefficients(found.theta))
    return _solution(problem, blocks, replace(found, steps=steps), function, outside)
