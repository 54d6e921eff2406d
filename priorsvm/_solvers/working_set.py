"""The working-set solver: the hinge or squared hinge, any kernel, memory linear in the rows.

`smo` states the dual problem. Its steps can cheaply watch the violation of optimality, but the
caller asks for a duality gap. So the solver reaches a violation, measures the gap, and tightens the
violation until the gap is small enough.

It iterates in single precision for as long as that makes progress. The certificate is always
computed in double precision.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from priorsvm._problem.certificate import Tally, best_offset, rounding_doubt
from priorsvm._problem.definition import Problem, Solution
from priorsvm._solvers.active_set import ActiveSet
from priorsvm._solvers.controls import Controls
from priorsvm.kernels._points import Points, prepare
from priorsvm.kernels._span import Expansion

NAME = "working_set"

# Work is counted in kernel values.
STEP_WORK = 2000  # one step inside a block takes about as long as this many
_ROUND_STEPS = 100  # and the fixed part of a round as long as this many steps
_ROUNDS_BETWEEN_CHECKS = 25

# Single-precision errors grow with the multipliers, and must stay well below the aim.
_FINEST_SINGLE_AIM = 1e-6
_SINGLE_ERROR_PER_COST = 1e-8
_ROOM_FOR_ROUNDING = 0.9  # the running gap must be this far inside the aim to be worth certifying

# Violations, as shares of the largest margin. On few rows, a round costs less than a check.
_FEW_ROWS = 2000
_FIRST_VIOLATION = 0.2
_FIRST_VIOLATION_ON_FEW_ROWS = 0.005
_LEAST_VIOLATION = 1e-14  # below this, only rounding is left

# Each tightening asks for a factor on the gap, within limits, to land a little inside the aim.
_INSIDE_THE_AIM = 0.6
_GAP_FACTORS = (0.03, 0.6)
_TIGHTENING_POWER = 0.8  # the gap falls somewhat faster than the violation

# How far beyond its margin a row must be for the running value to prove that it has no loss.
_ERROR_SAFETY = 100  # times the largest error seen on the support
_LEAST_CLEARANCE = 1e-3

_ONTO_THE_BOUND = 1 + 1e-12  # so that rounding frees no multiplier that was on its bound

# The stiffness of the slopes.
_DIAGONAL_SAMPLE = 100  # rows that show the size of the kernel
_REACHABLE_SLOPE = 10  # the multipliers must be able to move a scaled slope by about this much
_STIFFNESS_SHARE = 0.3  # stiffer slopes need fewer anchors, but make each solve harder


class _Measured(NamedTuple):
    b: float
    objective: float
    gap: float


def solve_working_set(problem: Problem, controls: Controls, budget: float) -> Solution:
    """Solve, or return the point reached once `budget` kernel values' worth of work is spent."""
    rows = problem.rows
    aim = controls.aim(len(rows))
    exact = prepare(problem.kernel, rows.X)
    working = exact
    if aim >= _FINEST_SINGLE_AIM and rows.cost.mean() * _SINGLE_ERROR_PER_COST < aim:
        working = exact.single()
    state = ActiveSet(problem, working, _warm_start(problem, controls.start))
    _set_up_slopes(problem, state, controls.start)
    most_rounds = np.inf if controls.max_iter is None else controls.max_iter
    scale = float(np.abs(rows.margin).max()) or 1.0
    violation = _first_violation(len(rows)) * scale

    while True:
        # Reach the violation on the active rows.
        left = _run_rounds(state, violation, most_rounds)
        controls.report("violation", left)
        must_stop = (
            state.rounds >= most_rounds
            or state.kernel_values + STEP_WORK * state.steps > budget
            or violation < _LEAST_VIOLATION * scale
        )
        if left > violation and not must_stop:
            continue

        # The rows set aside may have come loose meanwhile.
        if not state.complete:
            state.catch_up()
            if not must_stop and state.improve(violation, most_rounds=1) > 2 * violation:
                continue
            state.catch_up()

        # Believe a small gap only once double precision confirms it.
        gap = _measure(problem, state, state.f).gap
        if gap <= _ROOM_FOR_ROUNDING * aim or must_stop:
            b, objective, gap = _certify(problem, state, exact)
            if gap <= aim or must_stop:
                function = Expansion.of(problem.kernel, rows.X, state.c)
                multipliers = np.abs(state.c)
                return Solution(
                    function, b, state.v, multipliers, objective, gap, NAME, state.rounds
                )
            if state.points is not exact:
                state.restart(exact)

        # The gap is too large. Either the slopes have yet to settle, or the violation is too loose.
        if not _move_slopes(state, violation):
            violation = min(violation, max(left, 0)) * _tightening(gap, aim)


def _first_violation(rows: int) -> float:
    if rows <= _FEW_ROWS:
        return _FIRST_VIOLATION_ON_FEW_ROWS
    return _FIRST_VIOLATION


def _run_rounds(state: ActiveSet, violation: float, most_rounds: float) -> float:
    """Improve until the next check, and count the work. Returns the violation left."""
    before = state.rounds
    left = state.improve(violation, int(min(_ROUNDS_BETWEEN_CHECKS, most_rounds - before)))
    state.steps += _ROUND_STEPS * (state.rounds - before + 1)  # the check counts as one
    return left


def _tightening(gap: float, aim: float) -> float:
    """The factor on the violation that should bring this gap towards the aim."""
    gap_factor = np.clip(_INSIDE_THE_AIM * aim / gap, *_GAP_FACTORS)
    return float(gap_factor**_TIGHTENING_POWER)


def _measure(problem: Problem, state: ActiveSet, f: np.ndarray, doubt: float = 0.0) -> _Measured:
    """The best offset, the objective and the gap, if the multipliers give the values f."""
    rows = problem.rows
    v = state.v
    b = best_offset(problem, f, state.level, v)
    tally = Tally.of(rows, problem.loss, f, rows.shortfall(f, b, v), np.abs(state.c))
    penalty = float(state.c @ f) / 2  # of the primal and of the dual alike
    objective, gap = tally.certify(penalty, penalty, problem.kappa, v, doubt)
    return _Measured(b, objective, gap)


def _certify(problem: Problem, state: ActiveSet, exact: Points) -> _Measured:
    """`_measure` in double precision, with that precision's own rounding charged to the gap."""
    f = _exact_values(problem, state, exact)
    return _measure(problem, state, f, rounding_doubt(problem, problem.rows.X, state.c))


def _exact_values(problem: Problem, state: ActiveSet, exact: Points) -> np.ndarray:
    """f in double precision on every row that the objective depends on."""
    support = np.flatnonzero(state.c)
    centres = exact.take(support)
    coef = state.c[support]
    f = state.f.copy()
    f[support] = centres.times(centres, coef)

    # Any other row has no loss unless it is within the running values' error of its margin.
    error = np.abs(f - state.f).max()
    offset_shift = abs(best_offset(problem, f, state.level, state.v) - state.level)
    clearance = _ERROR_SAFETY * error + 2 * offset_shift + _LEAST_CLEARANCE
    shortfall = problem.rows.shortfall(state.f, state.level, state.v)
    near = np.flatnonzero((shortfall > -clearance) & (state.c == 0))
    f[near] = exact.take(near).times(centres, coef)
    return f


def _warm_start(problem: Problem, start: Solution | None) -> np.ndarray:
    """The earlier multipliers, scaled to the new costs, made feasible and signed."""
    rows = problem.rows
    if start is None or not start.multipliers.any():
        return np.zeros(len(rows))
    a = start.multipliers.copy()
    if problem.loss.is_piecewise_linear:
        share = a / rows.cost
        a = np.minimum(share / share.max() * _ONTO_THE_BOUND, 1) * rows.cost
    if problem.offset:
        # Restore y·a = 0 by emptying the heavier class's rows one by one, the emptiest first.
        # Scaling them would move all off their bounds.
        excess = float(rows.y @ a)
        heavier = np.flatnonzero(rows.y * excess > 0)
        heavier = heavier[np.argsort(a[heavier] / rows.cost[heavier], kind="stable")]
        a[heavier] = np.clip(np.cumsum(a[heavier]) - abs(excess), 0, a[heavier])
    return rows.y * a


def _set_up_slopes(problem: Problem, state: ActiveSet, start: Solution | None) -> None:
    """Give each slope its stiffness and its first anchor."""
    rows = problem.rows
    slopes = rows.G.shape[1]
    if not slopes:
        return
    tied = rows.take(np.flatnonzero(rows.G.any(axis=1)))
    mean_square = np.ones(slopes)
    if len(tied):
        mean_square = np.mean(tied.G**2, axis=0)
        mean_square[mean_square == 0] = 1

    # As stiff as the kernel, or stiff enough for small costs to move v at all.
    like_the_kernel = problem.kernel._diagonal(rows.X[:_DIAGONAL_SAMPLE]).mean()
    for_small_costs = _REACHABLE_SLOPE / rows.cost.max() / max(len(tied), 1)
    stiffness = _STIFFNESS_SHARE * max(like_the_kernel, for_small_costs)
    state.stiffness = stiffness / mean_square / slopes
    if start is not None:
        state.anchor = start.v


def _move_slopes(state: ActiveSet, violation: float) -> bool:
    """Anchor the slopes where they are. Returns whether that unsettles the rows."""
    if not len(state.anchor):
        return False
    before = state.v
    state.anchor = before
    gradient_change = state.signed_G @ (state.v - before)
    return bool(np.abs(gradient_change).max() > violation)
