"""The logistic loss, and the classifier that tunes itself."""

import numpy as np
import pytest
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, KFold, cross_val_predict

from priorsvm import PriorSVC, PriorSVCCV, Scheme, make_scheme
from priorsvm.exceptions import InputError, KnowledgeWarning
from priorsvm.kernels import Gaussian
from priorsvm.metrics import evaluate
from priorsvm.theory import make_distribution, population_risks

COSTS = make_scheme("utility", region="x0 >= 0", region_cost=4, fn_cost=2)


def test_equal_costs_give_logistic_regression(noisy):
    model = PriorSVC(loss="logistic", kernel="linear", standardize=False).fit(*noisy)
    np.testing.assert_allclose(
        model.predict_proba(noisy[0]),
        LogisticRegression(tol=1e-10).fit(*noisy).predict_proba(noisy[0]),
        atol=1e-5,
    )


@pytest.mark.parametrize("rows", [120, 700])
def test_native_and_cvxpy_agree(rows):
    X, y, u = make_distribution("disc").sample(rows, seed=0)
    scheme = (
        COSTS
        + make_scheme("wu_srihari")
        + make_scheme("mangasarian_wild", region="x1 > 0", slope="learn", points=20)
    )
    native, defined = (
        PriorSVC(scheme, loss="logistic", solver=s).fit(X, y, confidence=u)
        for s in ("auto", "clarabel")
    )
    assert native.solver_ == "low_rank" and native.objective_ == pytest.approx(
        defined.objective_, rel=1e-4
    )


def test_a_kernel_of_high_rank_is_solved_exactly():
    X = np.random.default_rng(0).normal(size=(1500, 20))
    y = X[:, 0] * X[:, 1] > 0
    grown, whole = (
        PriorSVC(loss="logistic", C=10, landmarks=points).fit(X, y) for points in (None, X)
    )
    assert grown.objective_ == pytest.approx(whole.objective_, rel=2e-4)


@pytest.mark.parametrize("side", ["positive", "negative"])
def test_probabilities_are_risks_whatever_the_costs(side):
    scheme = make_scheme("utility", region="x0 >= 1", region_cost=10, fn_cost=3, side=side)
    X, y, counts = [[0], [0], [1], [1]], [1, 0, 1, 0], [300, 700, 100, 900]
    model = PriorSVC(scheme, loss="logistic", C=1e3).fit(X, y, counts)
    assert model.predict_proba([[0], [1]])[:, 1] == pytest.approx([0.3, 0.1], abs=1e-4)
    assert model.predict([[0], [1]]).tolist() == [1, side == "positive"]
    assert model.predict([[0], [1]], costs=make_scheme("lin", fn_cost=2)).tolist() == [0, 0]
    assert model.decision_function([[0]]) == pytest.approx(logit(0.3) + np.log(3), abs=1e-3)


def test_probabilities_are_the_populations_under_sampling_bias():
    model = PriorSVC(make_scheme("lin", fn_cost=5, prevalence=0.02), loss="logistic").fit(
        [[0], [0]], [0, 1]
    )
    assert model.predict_proba([[0]])[0, 1] == pytest.approx(0.02, abs=1e-5)
    with pytest.raises(InputError, match="another prevalence"):
        model.predict([[0]], costs=make_scheme("lin", prevalence=0.5))


def test_what_makes_no_sense_is_refused(noisy):
    for settings in (
        {"scheme": make_scheme("wu_srihari", margin_power=1)},
        {"scheme": make_scheme("utility", region="x0 > 0", as_printed=True)},
        {"slack_power": 2},
        {"C": np.inf},
    ):
        with pytest.raises(InputError, match="hinge"):
            PriorSVC(loss="logistic", **settings).fit(*noisy)
    hinge = PriorSVC().fit(*noisy)
    assert not hasattr(hinge, "predict_proba")
    with pytest.raises(InputError, match="built in"):
        hinge.predict(noisy[0], costs=COSTS)


@pytest.mark.parametrize("loss", ["logistic", "hinge"])
def test_held_out_scores_equal_plain_cross_validation(noisy, loss):
    X, y = noisy
    shared = {"loss": loss, "standardize": False}
    model = PriorSVCCV(
        COSTS, Cs=[0.1, 3], kernels=[Gaussian(0.4)], cv=KFold(3), tol=1e-9, **shared
    ).fit(X, y)
    for C, utility in zip(model.cv_results_.C, model.cv_results_.utility, strict=True):
        predicted = cross_val_predict(PriorSVC(COSTS, C=C, gamma=0.4, **shared), X, y, cv=KFold(3))
        assert utility == pytest.approx(
            evaluate(COSTS, X, y, predicted).utility, abs=1e-9 if loss == "logistic" else 0.02
        )
    members = [
        PriorSVC(COSTS, C=C, gamma=0.4, **shared).fit(X, y).decision_function(X)
        for C in model.cv_results_.C
    ]
    np.testing.assert_allclose(
        model.decision_function(X), model.cv_results_.share @ np.array(members), atol=1e-3
    )


def test_the_tuned_model_follows_the_jump_in_the_best_rule():
    ring = make_distribution("ring")
    X, y, _ = ring.sample(1500, seed=0)
    logistic, hinge, smooth = (
        population_risks(
            PriorSVCCV(ring.scheme, **how).fit(X, y), ring, points=2**14
        ).excess_utility
        for how in ({}, {"loss": "hinge"}, {"loss": "hinge", "kernels": ["rbf"]})
    )
    assert max(logistic, hinge) < 0.005 < smooth


@pytest.mark.parametrize("loss", ["logistic", "hinge"])
def test_a_wrong_rule_is_tuned_away(noisy, loss):
    wrong = make_scheme(
        "mangasarian_wild", region="x0 > 0.5", side="negative", points=100, weight=5
    )
    right = make_scheme("mangasarian_wild", region="x0 < -1", side="negative", points=10)
    model = PriorSVCCV(wrong + right, loss=loss).fit(*noisy)
    assert model.best_params_["rule_weights"][0] == 0 and model.knowledge_[0]["rows_obeyed"] < 0.4


def test_groups_stop_near_copies_from_leaking():
    random = np.random.default_rng(0)
    groups = np.arange(60).repeat(4)
    X, y = random.normal(size=(60, 6))[groups] + 0.01 * random.normal(size=(240, 6)), groups % 2
    assert PriorSVCCV().fit(X, y).best_score_ > -0.1
    assert PriorSVCCV().fit(X, y, groups=groups).best_score_ < -0.3
    assert PriorSVCCV(cv=GroupKFold(3)).fit(X, y, groups=groups).best_score_ < -0.3
    with pytest.raises(InputError, match="one group on both sides"):
        PriorSVCCV(cv=KFold(3, shuffle=True, random_state=0)).fit(X, y, groups=np.arange(240) // 10)


def test_workers_change_no_number(patients):
    fits = [
        PriorSVCCV(n_jobs=n_jobs).fit(*patients).predict_proba(patients[0]) for n_jobs in (None, 2)
    ]
    assert fits[0].tolist() == fits[1].tolist()


def test_the_offset_is_fitted_even_if_the_kernel_is_zero():
    model = PriorSVC(kernel="linear", loss="logistic").fit([[0], [0]], [0, 1], [27, 29])
    assert model.intercept_[0] == pytest.approx(np.log(29 / 27), abs=1e-4)


class Money(Scheme):
    """A miss costs 9, and the weights may say something else."""

    def __init__(self, positive_weight):
        self.positive_weight = positive_weight

    def weights(self, sample):
        return np.where(sample.y > 0, self.positive_weight, 1.0)

    def costs(self, X):
        return np.ones(len(X)), np.full(len(X), 9.0)


@pytest.mark.parametrize("positive_weight", [1, 3, 9, 50])
def test_a_schemes_weights_beside_its_costs_leave_the_risks_true(positive_weight):
    model = PriorSVC(Money(positive_weight), loss="logistic").fit([[0], [0]], [1, 0], [300, 700])
    assert model.predict_proba([[0]])[0, 1] == pytest.approx(0.3, abs=1e-4)
    assert model.predict([[0]]) == 1


def test_weights_that_hide_the_costs_from_a_hinge_model_are_reported(noisy):
    with pytest.warns(KnowledgeWarning, match="Money.weights treats both classes alike"):
        PriorSVC(Money(1)).fit(*noisy)


def test_a_rules_record_counts_the_decisions_of_predict(noisy):
    X, y = noisy
    rule = make_scheme("mangasarian_wild", region="x0 < 0", side="negative")
    model = PriorSVC(make_scheme("lin", fn_cost=20) + rule, loss="logistic").fit(X, y)
    obeyed = np.mean(model.predict(X[X[:, 0] < 0]) == 0)
    assert model.knowledge_[0]["rows_obeyed"] == pytest.approx(obeyed) and obeyed < 0.9
