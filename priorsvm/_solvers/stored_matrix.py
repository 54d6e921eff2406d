"""The plain SVM on a kernel matrix that is stored whole, in double precision.

Small problems spend most of their time outside the solver's steps. Here a solve is a few calls of
the compiled steps, each followed by the certificate.
"""

from __future__ import annotations

import numpy as np

from priorsvm._data.table import take_rows
from priorsvm._problem.certificate import Tally, best_offset
from priorsvm._problem.definition import Problem, Solution
from priorsvm._solvers.smo import PADDING, solve_by_pairs
from priorsvm._solvers.working_set import NAME
from priorsvm.kernels._points import prepare
from priorsvm.kernels._simd import aligned
from priorsvm.kernels._span import Expansion

_VIOLATIONS = (1, 0.1, 1e-2, 1e-3)  # in turn, as multiples of the aim
_STEPS_PER_ROW = 20  # beyond these, another solver will do better
_NO_SLOPES = np.empty(0)


def is_plain(problem: Problem) -> bool:
    """Whether it is the soft-margin hinge loss with an offset, and nothing more."""
    has_more = problem.one_norm or problem.landmarks is not None or problem.rows.G.shape[1]
    is_soft_hinge = problem.loss.is_piecewise_linear and not problem.hard_margin
    return is_soft_hinge and problem.offset and not has_more


def padded_matrix(problem: Problem) -> np.ndarray:
    """The kernel on the rows, with the first ones repeated as padding."""
    rows = len(problem.rows)
    padded = np.arange(rows + -rows % PADDING) % rows
    points = prepare(problem.kernel, take_rows(problem.rows.X, padded))
    return np.ascontiguousarray(points.matrix(points))


def solve_stored(problem: Problem, K: np.ndarray, aim: float) -> Solution:
    """The first solution whose gap is within the aim, or else the last. K is padded."""
    rows = problem.rows
    low = np.minimum(rows.y * rows.cost, 0)
    high = np.maximum(rows.y * rows.cost, 0)
    c = np.zeros(len(rows))
    f = np.zeros(len(rows))
    gradient = aligned((len(K),), K.dtype)
    most_steps = _STEPS_PER_ROW * len(rows)
    rounds = 0
    for violation in _VIOLATIONS:
        gradient[:] = 0
        gradient[: len(rows)] = rows.y * rows.margin - f
        solve_by_pairs(K, gradient, c, low, high, violation * aim, most_steps)
        rounds += 1
        support = np.flatnonzero(c)
        f = c[support] @ K[support, : len(rows)]
        b, objective, gap = _certificate(problem, K, c, f)
        if gap <= aim:
            break
    function = Expansion.of(problem.kernel, rows.X, c)
    return Solution(function, b, _NO_SLOPES, np.abs(c), objective, gap, NAME, rounds)


def _certificate(
    problem: Problem, K: np.ndarray, c: np.ndarray, f: np.ndarray
) -> tuple[float, float, float]:
    """The best offset, the objective and the gap."""
    rows = problem.rows
    b = best_offset(problem, f, 0.0, _NO_SLOPES)
    tally = Tally.of(rows, problem.loss, f, rows.shortfall(f, b, _NO_SLOPES), np.abs(c))
    penalty = float(c @ f) / 2
    largest = float(K.diagonal().max())
    doubt = np.finfo(float).eps * largest * float(c @ c)
    return b, *tally.certify(penalty, penalty, largest**0.5, _NO_SLOPES, doubt)
