"""The canonical problem in cvxpy. This is the definition; the native solvers are faster routes."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import cvxpy as cp
import numpy as np

from priorsvm._problem.definition import Problem, Solution
from priorsvm._problem.span import FullSpan, Span

_RIDGE = 1e-9  # of the largest kernel value


@dataclass(frozen=True, eq=False)
class Coordinates:
    """f = Φθ, with ‖f‖² = θ·θ under the kernel penalty and θ = c under the 1-norm."""

    span: Span
    one_norm: bool

    @property
    def size(self) -> int:
        return self.span.features.shape[1]

    def values(self, theta: cp.Variable, sites: np.ndarray) -> cp.Expression:
        """f at some of the problem's sites."""
        return self.span.features[self.span.index[sites]] @ theta

    def penalty(self, theta: cp.Variable) -> cp.Expression:
        return cp.norm1(theta) if self.one_norm else cp.sum_squares(theta) / 2

    def coefficients(self, theta: np.ndarray) -> np.ndarray:
        return self.span.coefficients(theta)


@dataclass(frozen=True, eq=False)
class SiteValues(Coordinates):
    """θ is f at the sites, so ‖f‖² = θᵀK⁻¹θ.

    That leaves one dense block for the solver to factor, which at high rank is ten times quicker.
    The ridge that makes K invertible costs a little accuracy, as the certificate will show.
    """

    span: FullSpan

    @cached_property
    def inverse(self) -> np.ndarray:
        gram = self.span.gram
        values, vectors = np.linalg.eigh(gram)
        root = vectors / np.sqrt(np.maximum(values, 0) + _RIDGE * gram.diagonal().max())
        return root @ root.T

    @property
    def size(self) -> int:
        return len(self.span.gram)

    def values(self, theta: cp.Variable, sites: np.ndarray) -> cp.Expression:
        return theta[self.span.index[sites]]

    def penalty(self, theta: cp.Variable) -> cp.Expression:
        return cp.quad_form(theta, cp.psd_wrap(self.inverse)) / 2

    def coefficients(self, theta: np.ndarray) -> np.ndarray:
        return self.inverse @ theta


@dataclass(frozen=True, eq=False)
class Primal:
    """The model and its parts. `b` and `v` are None if the problem has no use for them."""

    problem: cp.Problem
    coordinates: Coordinates
    theta: cp.Variable
    b: cp.Variable | None
    v: cp.Variable | None
    margins: cp.Constraint  # its multipliers are a
    floors: list[cp.Constraint]  # one for each linear constraint
    links: list[cp.Constraint]  # each ties a probe's variable to F

    def uncertified(self, order: np.ndarray) -> Solution:
        """The values that a solver left, with the multipliers taken in this order."""
        f = self.coordinates.span.function(self.coordinates.coefficients(self.theta.value))
        b = 0.0 if self.b is None else float(self.b.value)
        v = np.empty(0) if self.v is None else self.v.value
        return Solution(f, b, v, self.margins.dual_value[order], np.nan, np.inf, "", 0)


def primal(
    problem: Problem,
    coordinates: Coordinates,
    unit: float = 1.0,
    order: np.ndarray | slice = slice(None),
    xi: cp.Expression | None = None,
) -> Primal:
    """The model as the papers print it, on the rows in this order, divided by `unit`.

    minimise    ½‖f‖² + Σ cost_i·ξ_i^q
    subject to  y_i·(f(x_i) + b) + G_i·v ≥ r_i − ξ_i,   ξ ≥ 0,   v ≥ 0
    """
    rows = problem.rows.take(order)
    loss = problem.loss
    of_rows, of_constraints, of_probes = problem.places()
    are_values = problem.sites.are_values * 1.0

    theta = cp.Variable(coordinates.size, name="theta")
    b = cp.Variable(name="b") if problem.offset else None
    v = cp.Variable(rows.G.shape[1], name="v", nonneg=True) if rows.G.size else None
    if xi is None:
        xi = cp.Variable(len(rows), name="xi", nonneg=loss.has_slack)

    def F(sites: np.ndarray) -> cp.Expression:
        f = coordinates.values(theta, sites)
        return f if b is None else f + b * are_values[sites]

    reached = cp.multiply(rows.y, F(of_rows[order]))
    if v is not None:
        reached += rows.G @ v
    objective = coordinates.penalty(theta)
    if problem.hard_margin:
        margins = reached >= rows.margin
    else:
        objective += rows.cost @ loss.expression(xi)
        if loss.slopes[0] < 0:  # a loss that also rises past the margin needs the true shortfall
            margins = rows.margin - xi - reached == 0
        else:
            margins = reached >= rows.margin - xi

    floors = [
        constraint.matrix @ F(at) >= constraint.floor
        for constraint, at in zip(problem.constraints, of_constraints, strict=True)
    ]
    links = [
        probe.variable - F(at) == 0 for probe, at in zip(problem.probes, of_probes, strict=True)
    ]
    objective = sum((item for term in problem.terms for item in term.penalties), objective)
    if unit != 1:
        objective /= unit
    model = cp.Problem(
        cp.Minimize(objective), [margins, *floors, *links, *problem.stated_constraints]
    )
    return Primal(model, coordinates, theta, b, v, margins, floors, links)
