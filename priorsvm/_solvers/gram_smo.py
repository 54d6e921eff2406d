"""SMO for the plain SVM on a Gram matrix that is stored whole, in double precision.

Small problems spend most of their time outside the solver's steps. Here a solve is a few calls of
the compiled steps, each followed by the certificate. One-vs-one problems share their kernel values.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from priorsvm._data.matrices import take_rows
from priorsvm._problem.definition import Problem, Solution
from priorsvm._solvers.certificate import GapTerms, optimal_intercept
from priorsvm._solvers.options import WORKING_SET
from priorsvm._solvers.smo import PADDING, smo_steps
from priorsvm.kernels._expansion import Expansion
from priorsvm.kernels._prepared import prepare
from priorsvm.kernels._simd import aligned

MAX_ROWS = 1024  # positions must fit in a tag, of `_simd.TAG_BITS`

_VIOLATIONS = (1, 0.1, 1e-2, 1e-3)  # in turn, as multiples of the target gap
_STEPS_PER_ROW = 20  # beyond these, another solver will do better
_NO_SLOPES = np.empty(0)


def is_plain_svm(problem: Problem) -> bool:
    """Whether it is the soft-margin hinge loss with an intercept, and nothing more."""
    has_more = problem.one_norm or problem.landmarks is not None or problem.rows.G.shape[1]
    is_soft_hinge = problem.loss.is_piecewise_linear and not problem.hard_margin
    return is_soft_hinge and problem.fit_intercept and not has_more


def solve_gram(problem: Problem, target_gap: float) -> Solution | None:
    """The solution, or None if a few rounds do not reach the target gap."""
    n_samples = len(problem.rows)
    padded = np.arange(n_samples + -n_samples % PADDING) % n_samples
    points = prepare(problem.kernel, take_rows(problem.rows.X, padded))
    return _solve(problem, np.ascontiguousarray(points.matrix(points)), target_gap)


def solve_gram_pairs(
    problem: Problem, pairs: list[tuple[int, int]], tol: float
) -> Iterator[tuple[Solution, np.ndarray] | None]:
    """`solve_gram` for each pair of the class indices in `rows.y`, with the pair's row indices."""
    y = problem.rows.y
    members = [np.flatnonzero(y == each) for each in np.unique(y)]
    all_points = prepare(problem.kernel, problem.rows.X)
    points = [all_points.take(rows) for rows in members]
    within = [own.matrix(own) for own in points]
    for first, second in pairs:
        index = np.concatenate([members[first], members[second]])
        split, size = len(members[first]), len(index)
        padded = size + -size % PADDING
        K = aligned((padded, padded), np.dtype(float))
        K[size:] = 0
        K[:, size:] = 0
        K[:split, :split] = within[first]
        K[split:size, split:size] = within[second]
        K[:split, split:size] = between = points[second].matrix(points[first])
        K[split:size, :split] = between.T

        rows = problem.rows.take(index)
        rows = replace(rows, y=np.where(rows.y == first, 1.0, -1.0))
        solution = _solve(replace(problem, rows=rows), K, tol)
        del K, between  # so that they are not held while the next ones are built
        yield None if solution is None else (solution, index)


def _solve(problem: Problem, K: np.ndarray, target_gap: float) -> Solution | None:
    """K is padded to a multiple of PADDING."""
    rows = problem.rows
    low = np.minimum(rows.y * rows.cost, 0)
    high = np.maximum(rows.y * rows.cost, 0)
    c = np.zeros(len(rows))
    f = np.zeros(len(rows))
    gradient = aligned((len(K),), K.dtype)
    largest = float(K.diagonal().max())
    for rounds, violation in enumerate(_VIOLATIONS, start=1):
        gradient[:] = 0
        gradient[: len(rows)] = rows.y * rows.margin - f
        smo_steps(K, gradient, c, low, high, violation * target_gap, _STEPS_PER_ROW * len(rows))
        support = np.flatnonzero(c)
        f = c[support] @ K[support, : len(rows)]

        b = optimal_intercept(problem, f, 0.0, _NO_SLOPES)
        terms = GapTerms.of(rows, problem.loss, f, rows.shortfall(f, b, _NO_SLOPES), np.abs(c))
        penalty = float(c @ f) / 2
        rounding = np.finfo(float).eps * largest * float(c @ c)
        objective, gap = terms.duality_gap(penalty, penalty, largest**0.5, _NO_SLOPES, rounding)
        if gap <= target_gap:
            function = Expansion.of(problem.kernel, rows.X, c)
            return Solution(function, b, _NO_SLOPES, np.abs(c), objective, gap, WORKING_SET, rounds)
    return None
