"""The problem's rows under the logistic loss, whose probabilities stay true under any costs."""

from functools import partial

import numpy as np
import pytest
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

from priorsvm import PriorSVC, PriorSVCCV, Scheme, make_scheme
from priorsvm.exceptions import InputError, KnowledgeWarning
from priorsvm.schemes import Lin
from priorsvm.theory import make_distribution

COSTS = make_scheme("utility", region="x0 >= 0", region_cost=4, fn_cost=2)


def test_equal_costs_give_logistic_regression(noisy):
    model = PriorSVC(loss="logistic", kernel="linear", standardize=False).fit(*noisy)
    np.testing.assert_allclose(
        model.predict_proba(noisy[0]),
        LogisticRegression(tol=1e-10).fit(*noisy).predict_proba(noisy[0]),
        atol=1e-5,
    )


@pytest.mark.parametrize("rows", [120, 700])
@pytest.mark.slow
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


@pytest.mark.slow
def test_a_kernel_of_high_rank_is_solved_exactly():
    X = np.random.default_rng(0).normal(size=(1500, 20))
    y = X[:, 0] * X[:, 1] > 0
    grown, whole = (
        PriorSVC(loss="logistic", C=10, landmarks=points).fit(X, y) for points in (None, X)
    )
    assert grown.objective_ == pytest.approx(whole.objective_, rel=2e-4)


@pytest.mark.parametrize("side", ["positive", "negative"])
def test_probabilities_are_true_whatever_the_costs(side):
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


@pytest.mark.parametrize(
    "stated",
    [
        {"prevalence": 0.001},
        {"prevalence": 0.001, "fn_cost": 1000},
        {"prevalence": 0.999, "fp_cost": 30},
        {"fn_cost": 1e5},
    ],
)
@pytest.mark.parametrize(
    "estimator", [partial(PriorSVC, loss="logistic", kernel="linear"), PriorSVCCV]
)
def test_a_rare_or_costly_class_does_not_flatten_the_probabilities(estimator, stated):
    """Two normal classes, one apart in each column, are sampled equally."""
    rng = np.random.default_rng(0)
    y = np.arange(400) % 2
    X = rng.normal(size=(400, 3)) + y[:, None]
    truth = X.sum(axis=1) - 1.5 + logit(stated.get("prevalence", 0.5))
    log_odds = logit(estimator(make_scheme("lin", **stated)).fit(X, y).predict_proba(X)[:, 1])
    assert np.polyfit(truth, log_odds, 1)[0] > 0.65
    assert abs(np.mean(log_odds - truth)) < 0.6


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


def test_the_intercept_is_fitted_even_if_the_kernel_is_zero():
    model = PriorSVC(kernel="linear", loss="logistic").fit([[0], [0]], [0, 1], [27, 29])
    assert model.intercept_[0] == pytest.approx(np.log(29 / 27), abs=1e-4)


class Money(Scheme):
    """A false negative costs 9, and the weights may say something else."""

    def __init__(self, positive_weight):
        self.positive_weight = positive_weight

    def weights(self, sample):
        return np.where(sample.y > 0, self.positive_weight, 1.0)

    def costs(self, X):
        return np.ones(len(X)), np.full(len(X), 9.0)


@pytest.mark.parametrize("positive_weight", [1, 3, 9, 50])
def test_a_schemes_weights_beside_its_costs_leave_the_probabilities_true(positive_weight):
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


def test_shifting_a_bound_with_the_prevalence_only_shifts_the_log_odds():
    X, y = np.random.default_rng(0).normal(size=(100, 2)), np.arange(100) % 2
    found = []
    for prevalence in (0.5, 0.001):
        least = float(expit(logit(0.75) + logit(prevalence)))
        scheme = make_scheme("risk", region="x1 > 1", at_least=least)
        scheme += make_scheme("lin", prevalence=prevalence)
        model = PriorSVC(scheme, loss="logistic").fit(X, y)
        found.append(logit(model.predict_proba(X)[:, 1]) - logit(prevalence))
    np.testing.assert_allclose(*found, atol=1e-2)


@pytest.mark.parametrize("inherits", [True, False])
def test_a_subclass_with_its_own_weights_keeps_its_prevalence(inherits):
    class Doubled(Lin):
        def weights(self, sample):
            return 2 * (super().weights(sample) if inherits else np.ones(len(sample.y)))

    model = PriorSVC(Doubled(prevalence=0.02), loss="logistic").fit([[0], [0]], [0, 1])
    assert model.predict_proba([[0]])[0, 1] == pytest.approx(0.02, abs=1e-5)
