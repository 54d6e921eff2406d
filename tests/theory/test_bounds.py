import numpy as np
import pytest
from scipy.optimize import brentq, minimize_scalar

from priorsvm import PriorSVC, make_scheme, theory
from priorsvm.exceptions import InputError
from priorsvm.theory import (
    make_distribution,
)

VEE = make_distribution("vee")


@pytest.mark.parametrize("power", [1, 1.5, 2, 4])
def test_pointwise_minimiser_against_search_and_a_fit(power):
    found = theory.pointwise_minimiser(0.3, weights=(1, 4), margins=(0.5, 2), slack_power=power)
    best = minimize_scalar(
        lambda t: 1.2 * max(2 - t, 0) ** power + 0.7 * max(0.5 + t, 0) ** power, bounds=(-3, 3)
    )
    assert found == pytest.approx(best.x, abs=1e-4)
    model = PriorSVC(make_scheme("lin", fn_cost=4), slack_power=power).fit(
        [[0], [0]], [1, 0], [0.3, 0.7]
    )
    assert model.decision_function([[0]]) == pytest.approx(
        theory.pointwise_minimiser(0.3, weights=(1, 4), slack_power=power), abs=1e-3
    )


@pytest.mark.parametrize("offset", [True, False])
@pytest.mark.parametrize(("m", "C"), [(50, 1), (200, 100), (1000, 1e4)])
def test_fitted_models_obey_the_bounds(m, C, offset):
    def fitted(size, seed):
        X, y, _ = VEE.sample(size, seed)
        return (
            PriorSVC(VEE.scheme, C=C / size, gamma=10, standardize=False, fit_intercept=offset).fit(
                X, y
            ),
            X,
            y,
        )

    model, X, y = fitted(m, 0)
    mean_weight = np.mean(np.where(y > 0, VEE.scheme.costs(X)[1], 1))
    assert theory.rkhs_norm(model) ** 2 == pytest.approx(
        (
            model.dual_coef_
            @ np.exp(-10 * (X[model.support_] - X[model.support_].T) ** 2)
            @ model.dual_coef_.T
        ).item(),
        rel=1e-2,
    )
    assert theory.rkhs_norm(model) <= theory.norm_bound(C, mean_weight)
    assert abs(model.intercept_[0]) <= theory.offset_bound(C, mean_weight)
    excess_utility, excess_hinge = theory.comparison_inequality(model, VEE, points=2**14)
    split = theory.error_split(model, X, y, VEE, trial=fitted(4000, 1)[0], points=2**14)
    assert 0 <= excess_utility <= excess_hinge == pytest.approx(split.excess_hinge_risk)
    assert excess_hinge <= split.sample_error + split.regularisation_error


def test_the_norm_bound_is_attained():
    """On the points ±Δ, the slope is min(CΔ, 1/Δ), which is √C where CΔ² = 1."""
    model = PriorSVC(kernel="linear", C=25 / 2, standardize=False).fit([[0.2], [-0.2]], [1, -1])
    assert theory.rkhs_norm(model) == pytest.approx(theory.norm_bound(25), rel=1e-4)


@pytest.mark.parametrize(("C", "margin"), [(1000, 0.1), (20_000, 0.01), (200, 0.2)])
def test_the_bounds_are_nearly_attained_by_giving_up_a_rare_class(C, margin):
    """Positives lie at Δ, and a share p of negatives at −Δ. The optimal slope is 2pCΔ.

    That leaves F(−Δ) = 1 − 4pCΔ², so the negatives are all wrong if p is a little below 1/(4CΔ²).
    Weights stand for a sample so large that both bounds say something.
    """
    m = 10**10
    p = 0.95 / (4 * C * margin**2)
    X = [[margin], [-margin]]
    model = PriorSVC(kernel="linear", C=C / m, standardize=False)
    model.fit(X, [1, -1], [(1 - p) * m, p * m])
    wrong = model.predict(X) != [1, -1]
    error = wrong @ np.array([1 - p, p])  # and the excess utility, as the best rule makes none
    assert error == p

    assert error <= theory.separable_bound(m, C, margin, kappa=margin) <= 2.2 * error
    assert 1 / (margin * C) < error  # so the printed bound fails

    slope = 2 * p * C * margin
    D = p * (2 - 2 * slope * margin) + slope**2 / (2 * C)
    bound = theory.finite_sample_bound(m, C, kappa=margin, regularisation_error=D)
    assert error <= bound <= 1.6 * error


@pytest.mark.parametrize("offset", [True, False])
def test_the_sampling_part_against_rademacher_and_hoeffding(offset):
    """Each term is found numerically, from the inequality that the proof uses."""
    m, C, beta, kappa, delta = 400, 7, 3, 0.6, 0.02
    radius = np.sqrt(beta * C)
    # The worst sample has orthogonal sections, each of length κ. The function in the ball that best
    # fits random signs then has the mean product radius·‖Σ σ_i·K(x_i, ·)‖/m.
    signs = np.random.default_rng(0).choice([-1, 1], m)
    complexity = radius * np.linalg.norm(kappa * np.eye(m) @ signs) / m
    largest_F = kappa * radius
    if offset:
        largest_b = 1 + kappa * radius
        assert theory.offset_bound(C, beta, kappa=kappa) == pytest.approx(largest_b)
        complexity += largest_b * np.sqrt(m) / m  # as E|Σ σ_i| ≤ √m
        largest_F += largest_b
    largest_loss = beta * (1 + largest_F)
    # The fit and the trial function each get half of delta.
    deviation = brentq(lambda t: np.exp(-2 * m * (t / largest_loss) ** 2) - delta / 2, 0, 1e3)
    bound = theory.finite_sample_bound(m, C, beta=beta, kappa=kappa, delta=delta, offset=offset)
    assert bound == pytest.approx(2 * beta * complexity + 2 * deviation)


def test_the_separable_bound_term_by_term_and_under_rescaling():
    assert theory.separable_bound(100, 50, 0.5, delta=np.exp(-2)) == pytest.approx(0.04 + 1 + 0.1)
    # Multiplying the kernel by 9 and dividing C by 9 changes no fit.
    assert theory.separable_bound(100, 50 / 9, 1.5, kappa=3) == pytest.approx(
        theory.separable_bound(100, 50, 0.5)
    )


@pytest.mark.parametrize("C", [0.1, 10, 1000])
def test_the_linear_counterexample(C):
    X, y, counts = [[-1], [-0.1], [0.1]], [1, -1, 1], [1, 4, 5]
    model = PriorSVC(kernel="linear", C=C / 10, standardize=False)
    assert model.fit(X, y, counts).decision_function(X) == pytest.approx(1, abs=1e-5)
    assert model.set_params(fit_intercept=False).fit(X, y, counts).decision_function(
        [[1]]
    ) == pytest.approx(-min(C / 100, 1), abs=1e-5)


def test_the_intercept_is_unstable():
    model = PriorSVC(kernel="linear", C=1 / 101, standardize=False)
    intercepts = [
        model.fit([[0.5], [-0.5]], [1, -1], counts).intercept_[0] for counts in ([51, 50], [50, 51])
    ]
    assert intercepts == pytest.approx([0.752475, -0.752475], abs=1e-6)


@pytest.mark.parametrize(("kernel", "hard"), [("linear", True), ("linear", False), ("rbf", False)])
def test_the_theorems_refuse_a_prior_mean(kernel, hard):
    X, y = [[-1], [0], [1], [2]], [-1, -1, 1, 1]
    plain = PriorSVC(kernel=kernel, gamma=1, standardize=False).fit(X, y)
    scheme = make_scheme("monotone", column="x0", hard=hard)
    model = PriorSVC(scheme, kernel=kernel, gamma=1, standardize=False).fit(X, y)
    with pytest.raises(InputError, match="prior mean"):
        theory.rkhs_norm(model)
    with pytest.raises(InputError, match="prior mean"):
        theory.error_split(model, X, y, VEE, plain)
