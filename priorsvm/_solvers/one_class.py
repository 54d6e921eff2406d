"""The one-class problem of Schölkopf and others, in LIBSVM's scaling.

    minimise  ½‖f‖² − νW·ρ + Σ_i w_i·(ρ − f(x_i))₊    over f and the level ρ, where W = Σ w_i

Its dual is to minimise ½·cᵀKc over 0 ≤ c ≤ w with Σ c = νW. That is a classifier's dual with every
label +1 and every margin 0, but for the sum, which steps on pairs keep at its first value.
"""

from __future__ import annotations

import numpy as np

from priorsvm._data.table import Matrix
from priorsvm._problem.definition import Problem, Rows, Solution
from priorsvm._problem.losses import Hinge
from priorsvm._solvers.active_set import ActiveSet
from priorsvm.kernels._algebra import Kernel
from priorsvm.kernels._points import prepare
from priorsvm.kernels._span import Expansion

_TIGHTENING = 0.1
_FIRST_VIOLATION = 0.01  # of the mean of f
_LEAST_VIOLATION = 1e-13
_MOST_ROUNDS = 10_000  # at each violation


def solve_one_class(
    X: Matrix, weight: np.ndarray, kernel: Kernel, nu: float, tol: float
) -> Solution:
    """The solution has b = −ρ. Both its gap and its violation of optimality aim at `tol`."""
    count = len(weight)
    total = nu * weight.sum()
    rows = Rows(X, np.ones(count), weight, np.zeros(count), np.empty((count, 0)))
    first_rows_full = np.clip(total - (np.cumsum(weight) - weight), 0, weight)
    state = ActiveSet(Problem(rows, kernel, Hinge(1.0)), prepare(kernel, X), first_rows_full)

    violation = _FIRST_VIOLATION
    while True:
        mean_f = state.c @ state.f / total
        state.improve(violation * mean_f, _MOST_ROUNDS)
        state.catch_up()
        level, spread = _level(state.f, state.c, weight)
        norm = float(state.c @ state.f)
        objective = norm / 2 - total * level + float(weight @ np.maximum(level - state.f, 0))
        gap = max(objective + norm / 2, 0) / (norm / 2)
        if max(gap, spread / level) <= tol or violation < _LEAST_VIOLATION:
            break
        violation *= _TIGHTENING

    support = np.flatnonzero(state.c)
    f = Expansion(kernel, X[support], state.c[support])
    return Solution(
        f, -level, np.empty(0), state.c, objective, gap, "smo", state.rounds, level - state.f
    )


def _level(f: np.ndarray, c: np.ndarray, weight: np.ndarray) -> tuple[float, float]:
    """ρ, and by how much the conditions on it still conflict.

    A row with any multiplier lies at or below ρ, and one with room for more at or above it.
    """
    at_least = f[c > 0].max()
    at_most = f[c < weight].min(initial=np.inf)
    if np.isinf(at_most):
        return float(at_least), 0.0
    return float(at_least + at_most) / 2, float(at_least - at_most)
