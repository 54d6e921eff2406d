"""The cvxpy form, against a transcription that shares no code with it."""

import cvxpy as cp
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from priorsvm import PriorSVC, make_scheme
from tests.solvers.problems import curved


@pytest.mark.parametrize("power", [1, 1.2, 1.5, 2, 3, 5.5])
@pytest.mark.parametrize("solver", ["auto", "clarabel"])
def test_any_slack_power_against_a_transcription(power, solver):
    X, y = curved(40, 2)
    values, vectors = np.linalg.eigh(np.exp(-cdist(X, X, "sqeuclidean")))
    theta, b = cp.Variable(40), cp.Variable()
    F = vectors * np.sqrt(values.clip(0)) @ theta + b
    loss = np.where(y, 3, 1) @ cp.pos(1 - cp.multiply(2 * y - 1, F)) ** power
    expected = cp.Problem(cp.Minimize(cp.sum_squares(theta) / 2 + 2 * loss)).solve(cp.CLARABEL)
    model = PriorSVC(
        make_scheme("lin", fn_cost=3),
        C=2,
        gamma=1,
        standardize=False,
        slack_power=power,
        solver=solver,
    ).fit(X, y)
    assert model.objective_ == pytest.approx(expected, rel=1e-6)
    np.testing.assert_allclose(model.decision_function(X), F.value, atol=2e-3)


def test_the_formulated_problem_can_be_extended(noisy):
    X, y = noisy
    model = PriorSVC().formulate(X, y)
    F, problem = model.F(X), model.problem
    problem.solve(cp.CLARABEL)
    np.testing.assert_allclose(F.value, PriorSVC().fit(X, y).decision_function(X), atol=1e-4)
    extended = cp.Problem(problem.objective, [*problem.constraints, F[:5] >= 3])
    assert extended.solve(cp.CLARABEL) > problem.value + 1
