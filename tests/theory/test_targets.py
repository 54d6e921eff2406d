"""A study's limit is what its fits tend to, or else it is unknown."""

import json

import cvxpy as cp
import numpy as np
import pytest

from priorsvm import PriorSVC, Scheme, make_scheme
from priorsvm.exceptions import InputError
from priorsvm.schemes import Mesh
from priorsvm.theory import (
    GrowingMesh,
    Study,
    Target,
    convergence_study,
    disagreement,
    make_distribution,
    standard_schemes,
)

VEE = make_distribution("vee")
NORMALISED = make_scheme("wu_srihari", margin_power=1)


class Margins(Scheme):
    def __init__(self, negative=1.0, positive=1.0):
        self.negative = negative
        self.positive = positive

    def margins(self, sample):
        return np.where(sample.y > 0, self.positive, self.negative)


class LenientOnTheLeft(Scheme):
    def margins(self, sample):
        return np.where((sample.y > 0) & (sample.X["x0"] < 0), -0.5, 1)


class Balanced(Scheme):
    def weights(self, sample):
        return np.where(sample.y > 0, 1 - sample.positive_share, sample.positive_share)


class Mirrored(Scheme):
    """Every positive has a mirror image, so on vee the positives count twice."""

    def meshes(self, sample):
        positives = sample.X[sample.y > 0]
        return [Mesh(positives.assign(x0=-positives["x0"]), 1)]


class MirroredWithThreshold(Mirrored):
    def threshold(self, X, **_):
        return np.full(len(X), 1 / 3)


def study_of(model, m=50, **settings):
    settings = {"sizes": [m], "seeds": 1, "points": 2**12} | settings
    return convergence_study(VEE, {"it": model}, **settings)


def excess(left, right):
    """The excess utility on vee of predicting +1 where |x| reaches these, by integration."""
    lost = (left**2 + (1 - left) ** 2 / 2 + 4 * right**2 + (1 - right) ** 2 / 2) / 2
    return lost - 7 / 18


@pytest.mark.parametrize(
    ("model", "left", "right"),
    [
        (PriorSVC(NORMALISED, slack_power=2), 9 / 14, 9 / 14),
        (PriorSVC(Margins(positive=2), slack_power=3), 1 / 5, 1 / 5),
        (PriorSVC(Margins(positive=2) + GrowingMesh(VEE, "x0 > 0"), slack_power=2), 1 / 3, 1 / 5),
        (PriorSVC(LenientOnTheLeft()), 1, 1 / 2),
        (PriorSVC(VEE.scheme + make_scheme("wu_srihari"), loss="logistic"), 9 / 19, 9 / 49),
        (PriorSVC(MirroredWithThreshold()), 1 / 3, 1 / 3),
    ],
)
def test_the_limit_follows_the_loss_and_fits_tend_to_it(model, left, right):
    fit = study_of(model, m=3000, seeds=3).summary().iloc[0]
    assert fit.limit == pytest.approx(excess(left, right), abs=2e-3)
    assert fit.distance_own < 0.05


def test_weights_may_read_the_share_of_positives():
    distribution = make_distribution("gaussians")
    assert Target(distribution, Balanced()).threshold([[0, 0]]) == pytest.approx(0.4, abs=1e-3)


def test_a_mesh_is_weighed_against_the_mean_of_a_cost_formula():
    """False positives cost 2 on average, so at x = 1 the classes weigh 3/2 and 1/2."""
    scheme = make_scheme("lin", fp_cost="2 + x0") + GrowingMesh(VEE, "x0 > 0", rate=0.5)
    assert Target(VEE, scheme).threshold([[1]]) == pytest.approx((1.5 - 0.5) / 2, abs=1e-4)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "model",
    [
        PriorSVC(Mirrored()),
        PriorSVC(VEE.scheme + Mirrored(), loss="logistic"),
        PriorSVC(GrowingMesh(VEE, "x0 > 0"), loss="logistic"),
        PriorSVC(Margins(-1, -1)),
        PriorSVC(Margins(positive=0)),
        PriorSVC(make_scheme("invariance", transform={"x0": "-x0"})),
        PriorSVC(make_scheme("monotone", column="x0")),
        PriorSVC(make_scheme("rate_limit", mistake="miss", cap=0.1), loss="logistic"),
        PriorSVC(make_scheme("risk", region="x0 > 0", at_least=0.6), loss="logistic"),
        PriorSVC(loss=lambda margin: cp.square(1 - margin)),
        PriorSVC(VEE.scheme, pos_label=-1),
    ],
)
def test_an_unknown_target_is_never_guessed(model):
    study = study_of(model)
    fit = study.summary().iloc[0]
    assert np.isnan([fit.limit, fit.distance_own, fit.distance_it]).all() and fit.distance_f_q >= 0
    with pytest.raises(InputError, match="The limit is unknown"):
        Target(VEE, model).predict([[0.5]])


@pytest.mark.parametrize(
    ("model", "settings"),
    [(PriorSVC(kernel="linear"), {}), (PriorSVC(landmarks=2), {}), (PriorSVC(), {"C": (50, 0)})],
)
def test_a_target_that_fits_need_not_reach_is_no_limit(model, settings):
    fit = study_of(model, **settings).results.iloc[0]
    assert np.isnan(fit.limit) and fit.distance_own == fit.distance_f_c


def test_an_unknown_target_is_refused():
    with pytest.raises(InputError, match="unknown.*Mirrored"):
        Target(VEE, Mirrored()).threshold([[0.5]])


def test_a_wrong_stored_limit_is_replaced_on_resuming(tmp_path):
    right = study_of(Mirrored(), folder=tmp_path).results
    path = next(tmp_path.glob("fit-*"))
    assert "NaN" not in path.read_text() and Study.load(tmp_path).results.equals(right)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"limit": 0.361}))
    assert study_of(Mirrored(), folder=tmp_path).results.equals(right)


def test_named_rules_are_the_schemes_targets():
    for rule, scheme in (("f_c", "original"), ("f_q'", "lin"), ("f_q", "utility")):
        assert (
            disagreement(
                Target("ring", rule), Target("ring", standard_schemes("ring")[scheme]), "ring"
            )
            == 0
        )
    assert disagreement(Target("vee", "f_c"), Target("vee", "f_q'"), "vee") == pytest.approx(
        1 / 6, abs=1e-4
    )


def test_the_target_of_a_sum():
    scheme = (
        make_scheme("lin", fn_cost=2)
        + make_scheme("wu_srihari")
        + GrowingMesh(VEE, "x0 >= 0", rate=0.2)
    )
    assert Target(VEE, scheme).threshold([[-1], [1]]) == pytest.approx([0.9 / 1.9, 0.7 / 1.9])
    assert Target(VEE, make_scheme("wu_srihari", margin_power=1)).threshold([[0]]) == pytest.approx(
        0.5
    )


def test_the_data_outweighs_a_false_belief():
    costs = make_scheme("lin", fn_cost=3)
    scheme = costs + make_scheme("effect", term="x0 > 0", size=-2)
    np.testing.assert_allclose(Target(VEE, scheme).threshold([[-0.5], [0.5]]), 1 / 4)
    study = convergence_study(VEE, {"it": scheme}, sizes=[1500], seeds=1)
    assert study.summary().distance_own.iloc[0] < 0.1
