"""The canonical problem in cvxpy. This is the definition; the native solvers are faster routes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from priorsvm._data.table import Matrix
from priorsvm._problem.definition import Problem
from priorsvm.exceptions import InputError
from priorsvm.kernels._families import Linear
from priorsvm.kernels._span import Basis, Expansion

MOST_ENTRIES = 25_000_000  # in the matrix that maps the coefficients to f at every point


def require_small_enough(problem: Problem) -> None:
    points, columns = problem.sites.shape
    if problem.landmarks is not None:
        columns = problem.landmarks.shape[0]
    elif not isinstance(problem.kernel, Linear) or columns > points:
        columns = points
    columns = max(columns, 50)  # a row costs cvxpy this much even if it is short
    if points * columns > MOST_ENTRIES:
        native = not problem.terms and not problem.one_norm
        raise InputError(
            f"This problem is too large for cvxpy: {points:,} points at {columns:,} entries each, "
            f"where the limit is {MOST_ENTRIES:,} entries. "
            + ('Use solver="auto" for a native solver, or set ' if native else "Set ")
            + "landmarks= to a few hundred or fewer, or use fewer rows."
        )


@dataclass(frozen=True, eq=False)
class Coordinates:
    """f = Φθ, with ‖f‖² = θ·θ under the kernel penalty and θ = c under the 1-norm."""

    problem: Problem
    basis: Basis | None

    @classmethod
    def of(cls, problem: Problem) -> Coordinates:
        require_small_enough(problem)
        sites = problem.sites
        narrow = isinstance(problem.kernel, Linear) and sites.shape[1] <= sites.shape[0]
        if problem.one_norm or (narrow and problem.landmarks is None):
            return cls(problem, None)
        centres = sites if problem.landmarks is None else problem.landmarks
        return cls(problem, Basis.spanning(problem.kernel, centres))

    def features(self, X: Matrix) -> Matrix:
        if self.basis is not None:
            return self.basis.features(X)
        if self.problem.one_norm:
            return self.problem.kernel._matrix(X, self.problem.landmarks)
        return X

    @property
    def size(self) -> int:
        return (
            len(self.basis)
            if self.basis is not None
            else self.features(self.problem.rows.X[:1]).shape[1]
        )

    def values(self, theta: cp.Variable, sites: slice) -> Any:
        return self.features(self.problem.sites[sites]) @ theta

    def penalty(self, theta: cp.Variable) -> Any:
        return cp.norm1(theta) if self.problem.one_norm else cp.sum_squares(theta) / 2

    def function(self, theta: np.ndarray) -> Expansion:
        if self.basis is not None:
            return self.basis.expansion(theta)
        if self.problem.one_norm:
            return Expansion(self.problem.kernel, self.problem.landmarks, theta)
        return Expansion(self.problem.kernel, theta[None], np.ones(1))


class SiteValues:
    """θ is f at the sites, so ‖f‖² = θᵀK⁻¹θ.

    That leaves one dense block for the solver to factor, which at high rank is ten times quicker.
    The ridge that makes K invertible costs a little accuracy, as the certificate will show.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem, self.size = problem, problem.sites.shape[0]
        values, vectors = np.linalg.eigh(problem.kernel._matrix(problem.sites, problem.sites))
        root = vectors / np.sqrt(np.maximum(values, 0) + 1e-9 * problem.largest_kernel_value)
        self.inverse = root @ root.T

    def values(self, theta: cp.Variable, sites: slice) -> Any:
        return theta[sites]

    def penalty(self, theta: cp.Variable) -> Any:
        return cp.quad_form(theta, cp.psd_wrap(self.inverse)) / 2

    def function(self, theta: np.ndarray) -> Expansion:
        return Expansion.of(self.problem.kernel, self.problem.sites, self.inverse @ theta)


@dataclass(frozen=True, eq=False)
class Primal:
    problem: cp.Problem
    variables: dict[str, cp.Variable]
    margins: Any  # the constraint whose multipliers are a
    links: list[Any]  # for each convex term, the constraint that ties its variable to F


def primal(problem: Problem, coordinates: Coordinates | SiteValues, unit: float = 1.0) -> Primal:
    """The model as the papers print it. The objective is divided by `unit`.

    minimise    ½‖f‖² + Σ cost_i·ξ_i^q
    subject to  y_i·(f(x_i) + b) + G_i·v ≥ r_i − ξ_i,   ξ ≥ 0,   v ≥ 0
    """
    rows, loss = problem.rows, problem.loss
    y, r, G, cost = rows.y, rows.margin, rows.G, rows.cost

    theta = cp.Variable(coordinates.size, name="theta")
    b = cp.Variable(name="b") if problem.offset else 0.0
    v = cp.Variable(G.shape[1], name="v", nonneg=True) if G.shape[1] else None
    xi = 0.0 if problem.hard_margin else cp.Variable(len(y), name="xi", nonneg=loss.has_slack)

    F = coordinates.values(theta, slice(len(y))) + b
    margins = cp.multiply(y, F) + (0.0 if v is None else G @ v) >= r - xi
    objective = coordinates.penalty(theta)
    if not problem.hard_margin:
        objective += cost @ loss.expression(xi)

    constraints, links, at = [margins], [], len(y)
    for number, term in enumerate(problem.terms):
        values = cp.Variable(term.X.shape[0], name=f"F{number}")
        links.append(coordinates.values(theta, slice(at, at + values.size)) + b == values)
        at += values.size
        stated, penalty = term.impose(values)
        constraints += [links[-1], *stated]
        objective += penalty

    model = cp.Problem(cp.Minimize(objective / unit), constraints)
    return Primal(
        model, {variable.name(): variable for variable in model.variables()}, margins, links
    )


@dataclass(frozen=True, eq=False)
class Dual:
    problem: cp.Problem
    a: cp.Variable
    balance: Any  # its multiplier is b
    pull: Any  # its multiplier is v


def dual(problem: Problem, gram: np.ndarray) -> Dual:
    """The dual for q = 1 or 2, which is quicker when the kernel matrix has high rank.

    maximise    r·a − ½·aᵀQa  (− Σ a_i²/(4·cost_i) for q = 2)
    subject to  a ≥ 0,   a ≤ cost (for q = 1),   y·a = 0,   Gᵀa ≤ 0
    """
    rows = problem.rows
    y, r, G, cost = rows.y, rows.margin, rows.G, rows.cost
    squared = bool(problem.loss.dual_ridge)
    Q = gram * np.outer(y, y) + np.diag(0.5 / cost * squared)

    a = cp.Variable(len(y), name="a", nonneg=True)
    balance = y @ a == 0 if problem.offset else None
    pull = G.T @ a <= 0 if G.shape[1] else None
    constraints = [c for c in (None if squared else a <= cost, balance, pull) if c is not None]
    objective = cp.quad_form(a, cp.psd_wrap((Q + Q.T) / 2)) / 2 - r @ a
    return Dual(cp.Problem(cp.Minimize(objective), constraints), a, balance, pull)
