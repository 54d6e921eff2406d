from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from priorsvm import theory
from priorsvm.exceptions import InputError
from priorsvm.theory import (
    Distribution,
    Target,
    make_distribution,
    population_risks,
)

VEE = make_distribution("vee")


def test_confidence_as_a_function_of_x_and_y(tmp_path):
    def distribution(low):
        return replace(VEE, confidence=lambda X, y: np.where(y * X[:, 0] > 0, 1, low))

    X, y, confidence = distribution(0.25).sample(50, seed=0)
    assert (confidence == np.where(y * X[:, 0] > 0, 1, 0.25)).all()
    # The odds of a positive are divided by 4 on the left, and multiplied by 4 on the right.
    assert Target(distribution(0.25), "wu_srihari").threshold([[-1], [1]]) == pytest.approx(
        [0.8, 0.2]
    )
    settings = {"sizes": [2000], "seeds": 1, "points": 2**10, "folder": tmp_path}
    fit = theory.convergence_study(distribution(0.25), ["wu_srihari"], **settings).results.iloc[0]
    assert fit.distance_own < 0.08 and fit.distance_f_c > 0.25
    with pytest.raises(InputError, match=r"other settings \(law\)"):
        theory.convergence_study(distribution(0.5), ["wu_srihari"], **settings)
    with pytest.raises(InputError, match=r"confidence\(X, y\) is 0 in row"):
        distribution(0)


def test_lin_lee_wahba_gaussians():
    distribution = make_distribution("gaussians")
    assert population_risks(Target(distribution, "f_q'"), distribution).cost == pytest.approx(
        0.0781, abs=1e-4
    )
    assert population_risks(Target(distribution, "f_c"), distribution).cost == pytest.approx(
        0.0956, abs=1e-4
    )
    assert Target(distribution, distribution.scheme).threshold([[0, 0]]) == pytest.approx(
        0.75, abs=1e-4
    )
    X, y, _ = distribution.sample(40_000, seed=0)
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
