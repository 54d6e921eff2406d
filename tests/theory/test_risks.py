import numpy as np
import pytest

from priorsvm.theory import (
    Distribution,
    Target,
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


@pytest.mark.slow
@pytest.mark.parametrize("name", EXACT)
def test_exact_values_of_the_targets(name):
    points = {"disc": 2**18, "ring": 2**19}.get(name, 2**17)
    for scheme, expected in zip(standard_schemes(name).values(), EXACT[name], strict=True):
        risks = population_risks(Target(name, scheme), name, points=points)
        found = (risks.error, risks.cost, risks.utility, risks.excess_utility)
        assert found == pytest.approx((*expected, EXACT[name][-1][2] - expected[2]), abs=1e-4)
        assert found[:3] == pytest.approx(expected, abs=2 * risks.accuracy + 1e-5)


@pytest.mark.parametrize(
    ("dimension", "is_positive", "share"),
    [
        (1, lambda X, t: X[:, 0] < t, lambda t: t),
        (1, lambda X, t: abs(X[:, 0] - 0.3) < t / 500, lambda t: t / 250),
        (2, lambda X, t: X[:, 1] < t, lambda t: t),
        (3, lambda X, t: ((X[:, :2] - 0.5) ** 2).sum(axis=1) < t / 4, lambda t: np.pi * t / 4),
    ],
    ids=["step", "sliver", "straight edge", "cylinder"],
)
def test_the_stated_accuracy_covers_the_error_and_is_not_far_above_it(
    dimension, is_positive, share
):
    """With negatives alone, the hinge risk of F = ±1 is twice the predicted positive share."""
    nodes = SobolQuadrature(Distribution(lambda X: 0, [(0, 1)] * dimension), 2**10)
    ratios = []
    for t in np.random.default_rng(0).random(200):
        risks = nodes.risks(np.where(is_positive(nodes.X, t), 1.0, -1.0))
        ratios.append(abs(risks.hinge_risk - 2 * share(t)) / risks.accuracy)
    assert np.quantile(ratios, 0.99) <= 1 and max(ratios) > 0.1
