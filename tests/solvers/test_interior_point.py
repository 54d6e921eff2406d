"""The interior-point solver, for linear constraints."""

import cvxpy as cp
import numpy as np
import pytest

from priorsvm import PriorSVC, make_scheme

FULL_RANK = {0, 21}  # the Gaussian kernel without landmarks


@pytest.mark.parametrize("seed", range(24))
def test_the_interior_point_solver_agrees_with_clarabel(seed, monkeypatch):
    if seed in FULL_RANK:  # each round of sampled pairs adds variables as well as constraints
        monkeypatch.setattr("priorsvm.schemes._monotone._MAX_ROUNDS", 2)
    draw = np.random.default_rng(seed)
    rows = draw.normal(size=(50, 3))
    labels = rows[:, 0] + np.sin(2 * rows[:, 1]) + draw.normal(size=50) > 0
    rule = make_scheme("mangasarian_wild", region="x0 > 1", points=10, slope="learn")
    svc = PriorSVC(
        make_scheme("monotone", column="x1", increasing=False) + rule,
        C=10 ** draw.uniform(-0.5, 3),
        kernel=["rbf", "linear", "poly"][seed % 3],
        fit_intercept=bool(seed % 5),
        landmarks=[12, 25][seed % 2] if seed % 7 else None,
        **[{}, {"slack_power": 2}, {"slack_power": 3}, {"loss": "logistic"}][seed % 4],
    )
    model = svc.formulate(rows, labels, 10 ** draw.uniform(-1, 1, 50))
    fitted = model.solve()
    assert fitted.solver_ == "interior_point" and fitted.duality_gap_ < 1e-5
    assert fitted.objective_ == pytest.approx(model.problem.solve(cp.CLARABEL), rel=1e-4)


def test_a_monotonic_constraint_on_a_linear_kernel_is_the_sign_of_a_coefficient(noisy):
    rows, labels = noisy
    against = make_scheme("monotone", column="x0", increasing=False)
    model = PriorSVC(against, kernel="linear").fit(rows, labels)
    without = PriorSVC(kernel="linear").fit(rows[:, 1:], labels)
    np.testing.assert_allclose(model.coef_[0], [0, *without.coef_[0]], atol=1e-5)
