"""The solvers' names and options, and which problems each solver supports."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum
from functools import cache
from typing import TYPE_CHECKING

from priorsvm._data.checks import check_choice, listing
from priorsvm._problem.definition import Problem, Solution
from priorsvm._solvers.span import Span, span_of
from priorsvm.exceptions import InputError

if TYPE_CHECKING:
    from tqdm import tqdm

WORKING_SET = "working_set"
LOW_RANK = "low_rank"
INTERIOR_POINT = "interior_point"

_MAX_POLISHED_ROWS = 400  # up to here, nine digits take almost no extra time
_POLISHED_GAP = 1e-9


@dataclass(frozen=True, eq=False)
class SolverOptions:
    """Stopping criteria, a warm start and a progress bar."""

    tol: float  # on the relative duality gap
    max_iter: int | None = None
    start: Solution | None = None  # of a problem with the same rows
    polish: bool = True  # solve a small problem to more digits than `tol` asks
    span_of: Callable[[Problem], Span] = span_of  # or a cached version
    progress_bar: tqdm | None = field(default=None, repr=False)

    def target_gap(self, n_samples: int) -> float:
        """The gap to try for. Only missing `tol` counts as failure."""
        if self.polish and n_samples <= _MAX_POLISHED_ROWS:
            return min(self.tol, _POLISHED_GAP)
        return self.tol

    def report(self, measure: str, value: float) -> None:
        """Show progress, if there is a bar."""
        if self.progress_bar is not None:
            self.progress_bar.set_postfix_str(f"{measure} {value:.2g}", refresh=False)
            self.progress_bar.update()


class Capability(Enum):
    """What a solver may support beyond the hinge loss with exponent 1 or 2, as messages name it."""

    LANDMARKS = "landmarks"
    ONE_NORM = 'penalty="l1"'
    LINEAR_CONSTRAINTS = "constraints"
    CONVEX_TERMS = "convex constraints and penalties"
    SMOOTH_LOSS = "the logistic loss, or a slack_power above 2"
    UNBOUNDED_CURVATURE = "a slack_power between 1 and 2"
    CUSTOM_LOSS = "a loss of your own"


_NON_QUADRATIC = {Capability.SMOOTH_LOSS, Capability.UNBOUNDED_CURVATURE, Capability.CUSTOM_LOSS}
NATIVE_SOLVERS = {
    WORKING_SET: set(),
    LOW_RANK: {Capability.LANDMARKS, Capability.SMOOTH_LOSS, Capability.UNBOUNDED_CURVATURE},
    INTERIOR_POINT: {Capability.LANDMARKS, Capability.SMOOTH_LOSS, Capability.LINEAR_CONSTRAINTS},
}
_CVXPY_SOLVERS = {
    "clarabel": set(Capability),
    "ecos": set(Capability),
    "osqp": set(Capability) - _NON_QUADRATIC,
}


def missing_capabilities(solver: str, problem: Problem) -> list[Capability]:
    """What the problem needs and the solver does not support."""
    loss = problem.loss
    is_general = loss.has_derivatives and loss.dual_ridge is None
    needed = {
        Capability.ONE_NORM: problem.one_norm,
        Capability.LANDMARKS: problem.landmarks is not None,
        Capability.LINEAR_CONSTRAINTS: bool(problem.constraints),
        Capability.CONVEX_TERMS: bool(problem.terms),
        Capability.SMOOTH_LOSS: is_general and not loss.needs_smoothing,
        Capability.UNBOUNDED_CURVATURE: is_general and loss.needs_smoothing,
        Capability.CUSTOM_LOSS: not loss.has_derivatives,
    }
    supported = (NATIVE_SOLVERS | _CVXPY_SOLVERS)[solver]
    return [each for each, is_needed in needed.items() if is_needed and each not in supported]


def check_solver(solver: str, problem: Problem) -> None:
    """Refuse a solver that is unknown, not installed, or unable to express the problem."""
    if isinstance(solver, str) and solver == "auto":
        return
    if not (isinstance(solver, str) and solver in NATIVE_SOLVERS):
        available = ["auto", *NATIVE_SOLVERS, *_installed()]
        if solver == "ecos" and solver not in available:
            raise InputError(
                "solver='ecos' is not installed. Run `pip install ecos`, or use one of "
                f"{listing(available)}."
            )
        check_choice("solver", solver, available)
    if missing := missing_capabilities(solver, problem):
        raise InputError(f'solver={solver!r} cannot express {missing[0].value}. Use solver="auto".')


@cache
def _installed() -> list[str]:
    """Cached, since asking cvxpy takes longer than a small fit."""
    import cvxpy as cp

    found = cp.installed_solvers()
    return [name for name in _CVXPY_SOLVERS if name.upper() in found]
