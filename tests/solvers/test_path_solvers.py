"""The logistic solvers of the default search, against cvxpy."""

import cvxpy as cp
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import expit

from priorsvm._problem.definition import ProblemRows
from priorsvm._solvers.dual_coordinate_ascent import DualCoordinateAscent
from priorsvm._solvers.projected_newton import ProjectedNewton


@pytest.mark.parametrize("seed", range(6))
def test_projected_newton_agrees_with_cvxpy(seed):
    random = np.random.default_rng(seed)
    features = random.random((40, 150)) @ np.diag(random.uniform(0.5, 2, 150))
    y = np.where(random.random(150) < expit(random.normal(size=40) @ (features - 0.6)), 1.0, -1.0)
    cost = random.uniform(0, 3, 150) * (random.random(150) < 0.8) * 10.0 ** (seed - 2)
    margin = random.normal(size=150)
    G = random.normal(size=(150, seed % 3))
    signed = np.arange(40) < 30
    fit_intercept = bool(seed % 4)

    z = cp.Variable(41 + G.shape[1])
    reached = np.column_stack([y[:, None] * features.T, y * fit_intercept, G]) @ z
    bounded = np.flatnonzero([*signed, False, *[True] * G.shape[1]])
    objective = cp.sum_squares(z[:40]) / 2 + cost @ cp.logistic(margin - reached)
    optimum = cp.Problem(cp.Minimize(objective / cost.sum()), [z[bounded] >= 0]).solve(cp.CLARABEL)

    solver = ProjectedNewton(
        features.copy(), signed, ProblemRows(features.T, y, cost, margin, G), fit_intercept
    )
    step = solver.solve(cost, tol=1e-8)
    z.value = np.hstack(solver.parts(step.z))
    assert step.gap <= 1e-8 and z.value[bounded].min() >= 0
    assert objective.value / cost.sum() == pytest.approx(optimum, rel=1e-6)


def test_dual_coordinate_ascent_agrees_with_cvxpy():
    random = np.random.default_rng(0)
    X = random.normal(size=(90, 3))
    y = np.sign(X[:, 0] + random.normal(size=90))
    cost, margin = random.uniform(0.5, 4, 90), random.normal(size=90) / 3
    K = np.exp(-cdist(X, X, "cityblock") / 2)
    solver = DualCoordinateAscent(K, y, margin, base=0.3)
    assert solver.solve(cost, 1e-10, 500) <= 1e-10
    coef, intercept = solver.function()

    centring = np.eye(90) - 1 / 90
    centred = centring @ K @ centring
    root = np.linalg.cholesky(centred / centred.diagonal().mean() + 0.1)
    theta = cp.Variable(90)
    F = root @ theta + 0.3
    loss = cost @ cp.logistic(margin - cp.multiply(y, F))
    cp.Problem(cp.Minimize(cp.sum_squares(theta) / 2 + loss)).solve(cp.CLARABEL)
    np.testing.assert_allclose(K @ coef + intercept, F.value, atol=1e-3)
