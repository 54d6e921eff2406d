"""Run a cvxpy problem. A solver's status is never trusted: the certificate judges its values."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event
from typing import Any

import clarabel
import cvxpy as cp
import numpy as np
import osqp
from cvxpy.reductions.solvers.conic_solvers.clarabel_conif import dims_to_solver_cones
from scipy import sparse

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
_ECOS_SIGINT = -4


def run(model: cp.Problem, solver: str, options: Options) -> bool:
    """Solve, and say whether the solver left values behind."""
    try:
        with ignoring_warnings(".*(inaccurate|approximated)"):
            data, chain, inverse = model.get_problem_data(
                solver.upper(), ignore_dpp=True, solver_opts={}
            )
            if solver == "clarabel":
                result = _solve_with_clarabel(data, options)
            else:
                result = chain.solve_via_data(model, data, solver_opts=dict(options))
                if _was_interrupted(solver, result):
                    raise KeyboardInterrupt
            model.unpack_results(result, chain, inverse)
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


def _solve_with_clarabel(data: dict[str, Any], options: Options) -> Any:
    """Clarabel does not look for signals, so it runs in a thread while this one waits for them."""
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    settings.max_threads = 1  # a forked child would wait for ever on its parent's thread pool
    for name, value in options.items():
        setattr(settings, name, value)
    unknowns = len(data["c"])
    P = sparse.triu(data.get("P", sparse.csc_array((unknowns, unknowns))), format="csc")
    cones = dims_to_solver_cones(data["dims"])
    solver = clarabel.DefaultSolver(P, data["c"], data["A"], data["b"], cones, settings)
    stop = Event()
    solver.set_termination_callback(lambda _: stop.is_set())
    with ThreadPoolExecutor(1) as pool:
        try:
            return pool.submit(solver.solve).result()
        finally:
            stop.set()


def _was_interrupted(solver: str, result: Any) -> bool:
    """OSQP and ECOS catch Ctrl-C themselves, which cvxpy reports like any other failure."""
    if solver == "osqp":
        return result.info.status_val == osqp.SolverStatus.OSQP_SIGINT
    return result["info"]["exitFlag"] == _ECOS_SIGINT
