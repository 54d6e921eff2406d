from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import brentq, minimize_scalar
from sklearn.linear_model import LogisticRegression

from priorsvm import PriorSVC, make_scheme, theory
from priorsvm.exceptions import InputError
from priorsvm.theory import (
    Distribution,
    Target,
    make_distribution,
    population_risks,
    standard_schemes,
)
from priorsvm.theory._risks import SobolQuadrature

# Error, cost and utility of each scheme's target, by adaptive quadrature. The schemes are
# original, lin, wu_srihari, mangasarian_wild, utility_printed and utility.
# fmt: off
EXACT = {
    "vee": [(.25, .375, -.75), (.277778, .333333, -.5), (.270408, .477041, -1.096939),
            (.27, .355, -.49), (.295, .3675, -.4275), (.339506, .370370, -.388889)],
    "wave": [(.213521, .533803, -.146796), (.286471, .367759, -.124362),
             (.228340, .416605, -.124850), (.228446, .681064, -.176314),
             (.223708, .649846, -.169532), (.260183, .385670, -.118584)],
    "disc": [(.214853, .322280, -.591003), (.234484, .293963, -.448408),
             (.229046, .392552, -.693782), (.227813, .312301, -.443393),
             (.250332, .323778, -.388616), (.298502, .334861, -.350584)],
    "ring": [(.25, .5, -.364921), (.3125, .375, -.561332), (.270408, .397959, -.443216),
             (.272021, .650617, -.302389), (.359833, .973316, -.330939),
             (.3125, .656956, -.279376)],
}
# fmt: on
VEE = make_distribution("vee")


@pytest.mark.parametrize("name", EXACT)
def test_exact_values_of_the_targets(name):
    for scheme, expected in zip(standard_schemes(name).values(), EXACT[name], strict=True):
        risks = population_risks(
            Target(name, scheme), name, points=2**20 if name in ("disc", "ring") else 2**17
        )
        found = (risks.error, risks.cost, risks.utility, risks.excess_utility)
        assert found == pytest.approx((*expected, EXACT[name][-1][2] - expected[2]), abs=1e-4)
        assert found[:3] == pytest.approx(expected, abs=2 * risks.accuracy + 1e-5)


@pytest.mark.parametrize(
    ("dimension", "flags", "share"),
    [
        (1, lambda X, t: X[:, 0] < t, lambda t: t),
        (1, lambda X, t: abs(X[:, 0] - 0.3) < t / 500, lambda t: t / 250),
        (2, lambda X, t: X[:, 1] < t, lambda t: t),
        (3, lambda X, t: ((X[:, :2] - 0.5) ** 2).sum(axis=1) < t / 4, lambda t: np.pi * t / 4),
    ],
    ids=["step", "sliver", "straight edge", "cylinder"],
)
def test_the_stated_accuracy_covers_the_error_and_is_not_far_above_it(dimension, flags, share):
    """With negatives alone, the hinge risk of F = ±1 is twice the flagged share."""
    nodes = SobolQuadrature(Distribution(lambda X: 0, [(0, 1)] * dimension), 2**10)
    ratios = []
    for t in np.random.default_rng(0).random(200):
        risks = nodes.risks(np.where(flags(nodes.X, t), 1.0, -1.0))
        ratios.append(abs(risks.hinge_risk - 2 * share(t)) / risks.accuracy)
    assert np.quantile(ratios, 0.99) <= 1 and max(ratios) > 0.1


def test_named_rules_are_the_schemes_targets():
    for rule, scheme in (("f_c", "original"), ("f_q'", "lin"), ("f_q", "utility")):
        assert (
            theory.disagreement(
                Target("ring", rule), Target("ring", standard_schemes("ring")[scheme]), "ring"
            )
            == 0
        )
    assert theory.disagreement(Target("vee", "f_c"), Target("vee", "f_q'"), "vee") == pytest.approx(
        1 / 6, abs=1e-4
    )


def test_the_target_of_a_sum():
    scheme = (
        make_scheme("lin", fn_cost=2)
        + make_scheme("wu_srihari")
        + theory.GrowingMesh(VEE, "x0 >= 0", rate=0.2)
    )
    assert Target(VEE, scheme).threshold([[-1], [1]]) == pytest.approx([0.9 / 1.9, 0.7 / 1.9])
    assert Target(VEE, make_scheme("wu_srihari", margin_power=1)).threshold([[0]]) == pytest.approx(
        0.5
    )


def test_confidence_as_a_function_of_x_and_y(tmp_path):
    def law(doubted):
        return replace(VEE, confidence=lambda X, y: np.where(y * X[:, 0] > 0, 1, doubted))

    X, y, confidence = law(0.25).sample(50, seed=0)
    assert (confidence == np.where(y * X[:, 0] > 0, 1, 0.25)).all()
    # The odds of a positive are divided by 4 on the left, and multiplied by 4 on the right.
    assert Target(law(0.25), "wu_srihari").threshold([[-1], [1]]) == pytest.approx([0.8, 0.2])
    settings = {"sizes": [2000], "seeds": 1, "points": 2**10, "folder": tmp_path}
    fit = theory.convergence_study(law(0.25), ["wu_srihari"], **settings).results.iloc[0]
    assert fit.distance_own < 0.08 and fit.distance_f_c > 0.25
    with pytest.raises(InputError, match=r"other settings \(law\)"):
        theory.convergence_study(law(0.5), ["wu_srihari"], **settings)
    with pytest.raises(InputError, match=r"confidence\(X, y\) is 0 in row"):
        law(0)


def test_lin_lee_wahba_gaussians():
    law = make_distribution("gaussians")
    assert population_risks(Target(law, "f_q'"), law).cost == pytest.approx(0.0781, abs=1e-4)
    assert population_risks(Target(law, "f_c"), law).cost == pytest.approx(0.0956, abs=1e-4)
    assert Target(law, law.scheme).threshold([[0, 0]]) == pytest.approx(0.75, abs=1e-4)
    X, y, _ = law.sample(40_000, seed=0)
    assert (np.mean(y > 0), *X[y < 0].mean(0), *X[y < 0].var(0)) == pytest.approx(
        (0.4, 2, 2, 2, 1), abs=0.04
    )


def test_any_classifier_on_a_distribution_of_ones_own():
    ramp = Distribution(lambda X: X[:, 0], [(0, 1)], density=lambda X: X[:, 0])
    assert population_risks(lambda X: X[:, 0] >= 0.5, ramp).error == pytest.approx(0.25, abs=1e-4)
    assert (
        population_risks(LogisticRegression().fit(*ramp.sample(5000, 0)[:2]), ramp).excess_utility
        < 0.002
    )
    assert population_risks(lambda X: 0 * X[:, 0], "checkerboard").hinge_risk == pytest.approx(1)
    for arguments in (
        (lambda X: X[:, 0], [(-1, 1)]),
        (lambda X: X, [(0, 1)]),
        (lambda X: 0.5, (0, 1)),
    ):
        with pytest.raises(InputError, match="eta|bounds"):
            Distribution(*arguments)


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


def test_the_offset_is_unstable():
    model = PriorSVC(kernel="linear", C=1 / 101, standardize=False)
    offsets = [
        model.fit([[0.5], [-0.5]], [1, -1], counts).intercept_[0] for counts in ([51, 50], [50, 51])
    ]
    assert offsets == pytest.approx([0.752475, -0.752475], abs=1e-6)
