"""The dual of the canonical problem in cvxpy: in closed form, or else that of its cone program."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import groupby

import cvxpy as cp
import numpy as np
from scipy import sparse

from priorsvm._problem.definition import Problem
from priorsvm._problem.span import FullSpan, Span
from priorsvm.exceptions import InputError


@dataclass(frozen=True, eq=False)
class Dual:
    """The dual and its parts."""

    problem: cp.Problem
    a: cp.Variable
    balance: cp.Constraint | None  # its multiplier is b
    pull: cp.Constraint | None  # its multiplier is v


def has_closed_dual(problem: Problem) -> bool:
    """Whether `dual` can state it."""
    return not problem.terms and problem.loss.conjugate_expression(cp.Variable(1)) is not None


def dual(problem: Problem, span: Span, order: np.ndarray | slice = slice(None)) -> Dual:
    """The dual as the papers print it, on the rows in this order.

    maximise    r·a − ½‖Σ a_i·y_i·K(x_i, ·)‖² − Σ cost_i·loss*(a_i/cost_i)
    subject to  a ≥ 0,   y·a = 0,   Gᵀa ≤ 0

    For the plain hinge the last sum is the bound a ≤ cost. A linear constraint adds multipliers of
    its own. Under the 1-norm, no centre's correlation with the multipliers may exceed 1.
    """
    rows = problem.rows.take(order)
    of_rows, of_constraints, _ = problem.places()
    a = cp.Variable(len(rows), name="a", nonneg=True)
    pushes = [cp.Variable(len(c.floor), name=c.name, nonneg=True) for c in problem.constraints]
    multipliers = cp.hstack([a, *pushes]) if pushes else a
    sites = np.concatenate([of_rows[order], *of_constraints])
    # Column k holds the signs with which multiplier k pulls F at each of those sites.
    blocks = [sparse.diags_array(rows.y), *(c.matrix.T for c in problem.constraints)]
    pulls = sparse.csr_array(sparse.block_diag(blocks))

    gain = np.concatenate([rows.margin, *(c.floor for c in problem.constraints)]) @ multipliers
    constraints = []
    if problem.one_norm:
        constraints.append(
            cp.abs((pulls.T @ span.features[span.index[sites]]).T @ multipliers) <= 1
        )
    elif isinstance(span, FullSpan):
        Q = pulls.T @ span.gram[np.ix_(span.index[sites], span.index[sites])] @ pulls
        gain -= cp.quad_form(multipliers, cp.psd_wrap((Q + Q.T) / 2)) / 2
    else:
        gain -= cp.sum_squares((pulls.T @ span.features[span.index[sites]]).T @ multipliers) / 2

    loss = problem.loss
    if not problem.hard_margin:
        if loss.dual_ridge is None:
            gain -= rows.cost @ loss.conjugate_expression(a / rows.cost)
        elif loss.dual_ridge:
            gain -= loss.dual_ridge / rows.cost @ cp.square(a) / 2
        if np.isfinite(loss.slopes[1]):
            constraints.append(a <= loss.slopes[1] * rows.cost)

    balance = None
    pull = None
    if problem.offset:
        balance = pulls.T @ (problem.sites.are_values[sites] * 1.0) @ multipliers == 0
        constraints.append(balance)
    if rows.G.size:
        pull = rows.G.T @ a <= 0
        constraints.append(pull)
    return Dual(cp.Problem(cp.Maximize(gain), constraints), a, balance, pull)


def conic_dual(model: cp.Problem) -> cp.Problem:
    """The dual of any convex model, through its cone program.

    That of  min c·x  subject to  b − A·x ∈ K  is  max −b·z  subject to  Aᵀz + c = 0,  z ∈ K*.
    """
    bound = cp.Variable()  # as the objective, it leaves no constant and no quadratic part
    epigraph = cp.Problem(cp.Minimize(bound), [model.objective.expr <= bound, *model.constraints])
    data, _, _ = epigraph.get_problem_data(cp.CLARABEL, ignore_dpp=True)
    cones = data["dims"]
    z = cp.Variable(len(data["b"]), name="z")
    constraints = [data["A"].T @ z + data["c"] == 0]

    at = cones.zero  # the multipliers of equations are free
    if cones.nonneg:
        constraints.append(z[at : at + cones.nonneg] >= 0)
        at += cones.nonneg
    for size, run in groupby(cones.soc):
        count = len(list(run))
        block = cp.reshape(z[at : at + size * count], (size, count), order="F")
        constraints.append(cp.SOC(block[0], block[1:]))
        at += size * count
    if at + 3 * (cones.exp + len(cones.p3d)) != z.size:
        raise InputError("dual cannot state semidefinite or generalised power cones.")
    if cones.exp:
        u, v, w = _triples(z, at, cones.exp)
        constraints.append(cp.ExpCone(u - v, -u, w))
        at += 3 * cones.exp
    if cones.p3d:
        u, v, w = _triples(z, at, len(cones.p3d))
        power = np.array(cones.p3d)
        constraints.append(cp.PowCone3D(u / power, v / (1 - power), w, power))
    return cp.Problem(cp.Maximize(-data["b"] @ z), constraints)


def _triples(z: cp.Variable, start: int, count: int) -> list[cp.Expression]:
    return [z[start + member : start + 3 * count : 3] for member in range(3)]
