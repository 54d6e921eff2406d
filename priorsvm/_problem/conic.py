"""Run a cvxpy problem. A solver's status is never trusted: the certificate judges its values."""

from typing import Any

import cvxpy as cp
import numpy as np

from priorsvm._runtime.notices import ignoring_warnings

Options = dict[str, Any]

_OSQP: Options = {"eps_abs": 1e-9, "eps_rel": 1e-9, "max_iter": 100_000, "polishing": True}
# Tight options come first; the second ones sometimes succeed where those stall.
OPTIONS: dict[str, list[Options]] = {
    "clarabel": [
        {"tol_gap_abs": 1e-11, "tol_gap_rel": 1e-11, "tol_feas": 1e-11},
        {"max_step_fraction": 0.9},
    ],
    "ecos": [{"abstol": 1e-11, "reltol": 1e-11, "feastol": 1e-10}, {}],
    "osqp": [_OSQP, _OSQP | {"adaptive_rho": False, "rho": 1.0}],
}


def run(model: cp.Problem, solver: str, options: Options) -> bool:
    """Solve, and say whether the solver left values behind."""
    try:
        with ignoring_warnings(".*(inaccurate|approximated)"):
            model.solve(solver=solver.upper(), ignore_dpp=True, **options)
    except cp.SolverError:
        return False
    return all(x.value is not None and np.isfinite(x.value).all() for x in model.variables())


def minimum(objective: cp.Expression, constraints: list[cp.Constraint]) -> float | None:
    """The least value of a small side problem, or None if it cannot be found."""
    model = cp.Problem(cp.Minimize(objective), constraints)
    for options in OPTIONS["clarabel"]:
        if run(model, "clarabel", options):
            return float(model.value)
    return None
