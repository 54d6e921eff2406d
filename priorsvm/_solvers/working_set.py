"""The working-set solver: the hinge or squared hinge, any kernel, memory linear in the rows.

It iterates in single precision for as long as that makes progress. The certificate is always
computed in double precision.
"""

from __future__ import annotations

import numpy as np

from priorsvm._problem.certificate import Tally, best_offset, rounding_doubt
from priorsvm._problem.definition import Problem, Solution
from priorsvm._solvers.active_set import ActiveSet
from priorsvm._solvers.controls import Controls
from priorsvm.kernels._points import Points, prepare
from priorsvm.kernels._span import Expansion

NAME = "working_set"
_ROUNDS_BETWEEN_CHECKS = 25
STEP_WORK = 2000  # one step inside a block takes about as long as this many kernel values


def solve_working_set(problem: Problem, controls: Controls, budget: float) -> Solution:
    """Solve, or return the point reached once `budget` kernel values' worth of work is spent."""
    rows = problem.rows
    aim = controls.aim(len(rows))
    exact = prepare(problem.kernel, rows.X)
    # Single-precision errors grow with the multipliers and must stay well below the aim.
    rough = exact.single() if aim >= 1e-6 and rows.cost.mean() * 1e-8 < aim else exact
    state = ActiveSet(problem, rough, _warm_start(problem, controls.start))
    _set_up_slopes(problem, state, controls.start)
    scale = float(np.abs(rows.margin).max()) or 1.0
    violation = (0.2 if len(rows) > 2000 else 0.005) * scale
    while True:
        rounds_left = np.inf if controls.max_iter is None else controls.max_iter - state.rounds
        rounds_before = state.rounds
        left = state.improve(violation, int(min(_ROUNDS_BETWEEN_CHECKS, rounds_left)))
        state.steps += 100 * (state.rounds - rounds_before + 1)  # the fixed cost of a round
        controls.report("violation", left)
        spent = (
            state.rounds - rounds_before >= rounds_left
            or state.kernel_values + STEP_WORK * state.steps > budget
            or violation < 1e-14 * scale
        )
        if left > violation and not spent:
            continue
        if not state.complete:
            state.catch_up()
            if not spent and state.improve(violation, 1) > 2 * violation:
                continue
            state.catch_up()
        _, _, gap = _measure(problem, state, state.f)
        if gap <= 0.9 * aim or spent:
            f = _exact_values(problem, state, exact)
            b, objective, gap = _measure(problem, state, f, final=True)
            if gap <= aim or spent:
                function = Expansion.of(problem.kernel, rows.X, state.c)
                return Solution(
                    function, b, state.v, np.abs(state.c), objective, gap, NAME, state.rounds
                )
            if state.points is not exact:
                state.restart(exact)
        if not _move_slopes(state, violation):
            violation = min(violation, max(left, 0)) * float(
                np.clip(0.6 * aim / gap, 0.03, 0.6) ** 0.8
            )


def _measure(
    problem: Problem, state: ActiveSet, f: np.ndarray, final: bool = False
) -> tuple[float, float, float]:
    rows, c, v = problem.rows, state.c, state.v
    b = best_offset(problem, f, state.level, v)
    tally = Tally.of(rows, problem.loss, f, rows.shortfall(f, b, v), np.abs(c))
    penalty = float(c @ f) / 2
    doubt = rounding_doubt(problem, rows.X, c) if final else 0.0
    return b, *tally.certify(penalty, penalty, problem.kappa, v, doubt)


def _exact_values(problem: Problem, state: ActiveSet, exact: Points) -> np.ndarray:
    """f in double precision on every row that the objective depends on."""
    support = np.flatnonzero(state.c)
    centres, coef = exact.take(support), state.c[support]
    f = state.f.copy()
    f[support] = centres.times(centres, coef)
    # Any other row has no loss unless it is within the running values' error of its margin.
    error = np.abs(f - state.f).max()
    shortfall = problem.rows.shortfall(state.f, state.level, state.v)
    shift = abs(best_offset(problem, f, state.level, state.v) - state.level)
    near = np.flatnonzero((shortfall > -(100 * error + 2 * shift + 1e-3)) & (state.c == 0))
    f[near] = exact.take(near).times(centres, coef)
    return f


def _warm_start(problem: Problem, start: Solution | None) -> np.ndarray:
    """The earlier multipliers, scaled to the new costs and made feasible."""
    rows = problem.rows
    if start is None or not start.multipliers.any():
        return np.zeros(len(rows))
    a = start.multipliers.copy()
    if problem.loss.is_piecewise_linear:
        share = a / rows.cost
        a = np.minimum(share / share.max() * (1 + 1e-12), 1) * rows.cost
    if problem.offset:
        # Empty the heavier class's rows one by one: scaling would move all off their bounds.
        excess = float(rows.y @ a)
        heavier = np.flatnonzero(rows.y * excess > 0)
        heavier = heavier[np.argsort(a[heavier] / rows.cost[heavier], kind="stable")]
        a[heavier] = np.clip(np.cumsum(a[heavier]) - abs(excess), 0, a[heavier])
    return rows.y * a


def _set_up_slopes(problem: Problem, state: ActiveSet, start: Solution | None) -> None:
    rows = problem.rows
    if rows.G.shape[1]:
        tied = rows.take(np.flatnonzero(rows.G.any(axis=1)))
        size = np.mean(tied.G**2, axis=0) if len(tied) else np.ones(rows.G.shape[1])
        # As stiff as the kernel, or stiff enough for small costs to move v at all.
        stiffness = max(
            problem.kernel._diagonal(rows.X[:100]).mean(), 10 / rows.cost.max() / max(len(tied), 1)
        )
        state.stiffness = 0.3 * stiffness / np.where(size > 0, size, 1) / len(size)
        if start is not None:
            state.anchor = start.v


def _move_slopes(state: ActiveSet, violation: float) -> bool:
    """Anchor the slopes where they are. Returns whether that unsettles the rows."""
    if not len(state.anchor):
        return False
    before = state.v
    state.anchor = before
    return bool(np.abs(state.signed_G @ (state.v - before)).max() > violation)
