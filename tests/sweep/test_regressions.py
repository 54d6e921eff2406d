"""Faults that the sweep found, each on a small table that shows its cause."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeClassifier

from priorsvm import PriorClassifier, PriorSVC, PriorSVCCV, PriorSVRCV, load, make_scheme, save
from priorsvm.exceptions import InfeasibleError
from priorsvm.schemes import Knowledge, Scheme


@pytest.fixture
def claims():
    """Checking a claim costs 5, so that one of 5 or less is never worth it."""
    random = np.random.default_rng(0)
    X = pd.DataFrame({"a": random.normal(size=60), "amount": random.integers(0, 12, 60)})
    return X, (X.a + random.normal(0, 0.5, 60) > 0).to_numpy(int)


CHECKING = make_scheme("lin", fn_cost="amount", fp_cost=5, tp_cost=5)
FREE_FALSE_POSITIVES = make_scheme("lin", fn_cost=3, fp_cost="max(amount - 5, 0)")


@pytest.mark.parametrize(
    ("costs", "mistake", "label"), [(CHECKING, "miss", 1), (FREE_FALSE_POSITIVES, "false_alarm", 0)]
)
@pytest.mark.parametrize("cap", [0, 0.2])
def test_hinge_meets_a_rate_constraint_where_the_error_is_free(
    claims, costs, mistake, label, cap, tmp_path
):
    X, y = claims
    scheme = costs + make_scheme("rate_limit", mistake=mistake, cap=cap)
    model = PriorSVC(scheme, ignore=["amount"]).fit(X, y)
    rate = np.mean(model.predict(X)[y == label] != label)
    assert rate <= cap
    assert model.knowledge_[0]["training_rate"] == pytest.approx(rate)
    assert model.objective_ < 100  # the scores were not inflated to outweigh the costs
    save(model, tmp_path / "model")
    assert (load(tmp_path / "model").predict(X) == model.predict(X)).all()


def test_tuned_hinge_meets_a_rate_constraint_where_the_error_is_free(claims):
    X, y = claims
    scheme = CHECKING + make_scheme("rate_limit", mistake="miss", cap=0.2)
    model = PriorSVCCV(scheme, loss="hinge", kernels=["linear"], Cs=[1], cv=2, ignore=["amount"])
    assert np.mean(model.fit(X, y).predict(X)[y == 1] == 0) <= 0.2


def test_a_loose_rate_constraint_does_not_override_the_costs(claims):
    X, y = claims
    scheme = CHECKING + make_scheme("rate_limit", mistake="miss", cap=0.9)
    predicted = PriorSVC(scheme, ignore=["amount"]).fit(X, y).predict(X)
    assert predicted.any() and not predicted[X.amount <= 5].any()


class PositiveClaim(Scheme):
    """A claim of this amount must be predicted positive."""

    def __init__(self, amount=0):
        self.amount = amount

    def knowledge(self, sample):
        point = pd.DataFrame({"a": [-1.0], "amount": self.amount})
        return [Knowledge("positive", point, lambda F: F >= 1)]


@pytest.mark.parametrize("loss", ["hinge", "logistic"])
def test_a_constraint_that_the_costs_overrule_is_refused(claims, loss):
    X, y = claims
    model = PriorSVC(CHECKING + PositiveClaim(8), loss=loss).fit(X, y)
    assert model.predict(pd.DataFrame({"a": [-1.0], "amount": 8})) == 1
    with pytest.raises(InfeasibleError, match="The costs overrule 'positive' at 1 of its 1"):
        PriorSVC(CHECKING + PositiveClaim(2), loss=loss).fit(X, y)


RATE_LIMITED = CHECKING + make_scheme("rate_limit", mistake="miss", cap=0.15)


@pytest.mark.slow
@pytest.mark.parametrize("step", [1e-6, 1], ids=["measured", "discrete"])
@pytest.mark.parametrize(("scheme", "calibration"), [(RATE_LIMITED, None), (CHECKING, "sigmoid")])
def test_a_wrapped_estimators_folds_ignore_order_and_repeats(claims, scheme, calibration, step):
    X, y = claims
    X = X.assign(a=np.round(X.a / step) * step)
    line = LogisticRegression(tol=1e-12)
    model = PriorClassifier(line, scheme, calibration=calibration, ignore=["amount"])
    random = np.random.default_rng(1)
    weight = random.integers(0, 4, len(y))
    repeated = random.permutation(np.repeat(np.arange(len(y)), weight))
    # Among few distinct rows, repeats are separate cases. Among measurements, they are copies.
    stated = {"counts" if step == 1 else "sample_weight": weight}
    expected = model.fit(X, y, **stated).decision_function(X)
    model.fit(X.iloc[repeated], y[repeated])
    np.testing.assert_allclose(model.decision_function(X), expected, atol=1e-5)


def test_a_wrapped_estimator_is_calibrated_on_a_table_of_counts():
    rates = np.array([0.1, 0.7, 0.2, 0.9, 0.4, 0.6])
    X = np.tile(np.arange(6.0), 2)[:, None]
    model = PriorClassifier(DecisionTreeClassifier(), calibration="isotonic")
    model.fit(X, np.repeat([1, 0], 6), counts=np.rint(2000 * np.append(rates, 1 - rates)))
    np.testing.assert_allclose(model.predict_proba(X[:6])[:, 1], rates, atol=0.02)


def test_a_wrapped_estimator_is_not_tested_on_copies_of_its_rows():
    random = np.random.default_rng(0)
    X = np.repeat(random.normal(size=(100, 3)), 4, axis=0)
    noise = np.repeat(random.integers(2, size=100), 4)
    model = PriorClassifier(KNeighborsClassifier(1), calibration="sigmoid").fit(X, noise)
    assert np.abs(model.predict_proba(random.normal(size=(50, 3))) - 0.5).max() < 0.2


def test_a_wrapped_estimator_may_read_what_a_table_cannot(claims):
    X, y = claims
    X = np.where(X.a > 1, np.inf, X.a)[:, None]
    squashing = make_pipeline(FunctionTransformer(np.tanh), LogisticRegression())
    assert PriorClassifier(squashing, calibration="sigmoid").fit(X, y).score(X, y) > 0.75


def test_each_rule_weight_gets_its_own_regularisation_path():
    """With rare positives, the Hessian left by one path sent the next to log-odds of millions."""
    X = np.random.default_rng(3).normal(size=(100, 2))
    y = np.arange(100) < 2
    mirrored = make_scheme("invariance", transform={"x1": "-x1"})
    model = PriorSVCCV(mirrored, cv=2, Cs=[0.03, 3], rule_weights=[0, 1]).fit(X, y)
    base_rate_loss = -2 * np.log(0.02) - 98 * np.log(0.98)
    assert model.cv_results_.loss.max() < 2 * base_rate_loss
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(0.02, abs=0.01)


@pytest.mark.parametrize("fn_cost", [0.05, 20])
def test_a_tiny_C_gives_the_base_rate_whatever_the_costs(noisy, fn_cost):
    X, y = noisy
    default, given = (
        PriorSVCCV(make_scheme("lin", fn_cost=fn_cost), Cs=[1e-6], kernels=kernels).fit(X, y)
        for kernels in (None, ["linear", "rbf"])
    )
    assert given.cv_results_.loss.to_numpy() == pytest.approx(default.cv_results_.loss[0], rel=0.01)
    for model in (default, given):
        assert model.predict_proba(X)[:, 1] == pytest.approx(y.mean(), abs=0.015)


@pytest.mark.parametrize(("side", "fn_cost"), [("negative", 3), ("positive", 0.3)])
def test_a_whole_region_rule_leaves_the_shift_by_costs_in_explain_and_intercept(side, fn_cost):
    """At F = 0 these costs go against the rule, whose region has the typical row."""
    X = pd.DataFrame({"a": np.linspace(-1, 1, 60)})
    y = (X.a > 0.6) == (side == "negative")
    rule = make_scheme("mangasarian_wild", region="-1 <= a <= 0.2", side=side, points="all")
    scheme = rule + make_scheme("lin", fn_cost=fn_cost)
    model = PriorSVC(scheme, kernel="linear", loss="logistic").fit(X, y)
    scores = logit(model.predict_proba(X)[:, 1]) + np.log(fn_cost)
    np.testing.assert_allclose(model.explain(X).sum(axis=1), scores, atol=1e-9)
    np.testing.assert_allclose(X @ model.coef_[0] + model.intercept_, scores, atol=1e-9)


def test_within_groups_duplicates_are_no_more_evidence_than_weights():
    random = np.random.default_rng(0)
    groups = np.repeat(np.arange(20), 3)
    X = random.normal(size=(60, 1))
    y = X[:, 0] + random.normal(size=60) + random.normal(0, 0.5, 20)[groups] > 0
    times = random.integers(1, 4, 60)
    rows = np.repeat(np.arange(60), times)
    weighted = PriorSVCCV(cv=2).fit(X, y, times, groups=groups)
    repeated = PriorSVCCV(cv=2).fit(X[rows], y[rows], groups=groups[rows])
    np.testing.assert_allclose(repeated.predict_proba(X), weighted.predict_proba(X), atol=1e-6)


def test_counted_numbers_get_the_folds_of_repeated_ones():
    random = np.random.default_rng(0)
    X = random.integers(3, size=(90, 1))
    y = X[:, 0] + random.normal(size=90)
    counts = random.integers(1, 4, 90)
    model = PriorSVRCV(kernels=["linear"], Cs=[1], cv=2)
    expected = model.fit(X.repeat(counts, axis=0), y.repeat(counts)).best_score_
    assert model.fit(X, y, counts=counts).best_score_ == pytest.approx(expected, rel=1e-6)
