"""Ordered classes, against cvxpy transcriptions and a known cumulative logit model."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.base import clone
from sklearn.metrics import log_loss

from priorsvm import PriorSVC, PriorSVCCV, Scheme, load, make_scheme, save
from priorsvm.exceptions import InputError, KnowledgeWarning
from priorsvm.schemes import Inequalities, Knowledge

pytestmark = pytest.mark.filterwarnings("ignore:.*outside")

ORDER = ["none", "mild", "severe", "critical"]  # which is not the sorted one
THRESHOLDS = np.array([-1, 0.5, 2.5])
RISING = make_scheme("monotone", column="fever")
COSTS = {"home": [0, 1, 10, 40], "gp": [1, 0, 3, 20], "hospital": [8, 6, 1, 0]}
ACTIONS = make_scheme(
    "actions", table={name: dict(zip(ORDER, own, strict=True)) for name, own in COSTS.items()}
)


def patients(n, seed):
    """The columns, y, and each class's true probability."""
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.normal(size=(n, 2)), columns=["fever", "fitness"])
    F = (2 * X.fever - X.fitness).to_numpy()
    codes = np.digitize(F + random.logistic(size=n), THRESHOLDS)
    proba = np.diff(expit(THRESHOLDS - F[:, None]), prepend=0, append=1)
    return X, pd.Series(pd.Categorical.from_codes(codes, ORDER, ordered=True)), proba


def in_order(model, X):
    return pd.DataFrame(model.predict_proba(X), columns=model.classes_)[ORDER].to_numpy()


X, Y, _ = patients(250, 0)
NEW, NEW_Y, NEW_PROBA = patients(2000, 1)


@pytest.fixture(scope="module")
def tuned():
    return PriorSVCCV(RISING + ACTIONS).fit(X, Y)


@pytest.mark.parametrize("solver", ["auto", "clarabel"])
@pytest.mark.parametrize("loss", ["hinge", "logistic"])
def test_the_problem_is_the_all_threshold_loss(loss, solver):
    model = PriorSVC(kernel="linear", loss=loss, C=0.5, standardize=False, solver=solver, tol=1e-7)
    w, thresholds = cp.Variable(2), cp.Variable(3)
    paid = 0
    for k in range(3):
        margins = cp.multiply(np.where(Y.cat.codes > k, 1, -1), X.to_numpy() @ w - thresholds[k])
        paid += cp.sum(cp.pos(1 - margins) if loss == "hinge" else cp.logistic(-margins))
    best = cp.Problem(cp.Minimize(cp.sum_squares(w) / 2 + 0.5 * paid)).solve("CLARABEL")

    assert model.fit(X, Y).objective_ == pytest.approx(best, rel=1e-6)
    np.testing.assert_allclose(model.coef_[0], w.value, atol=1e-3)
    assert model.formulate(X, Y).problem.solve("CLARABEL") == pytest.approx(best, rel=1e-6)
    assert model.thresholds_.index.tolist() == ORDER[:-1]
    if loss == "logistic":
        np.testing.assert_allclose(
            model.thresholds_ - model.intercept_, thresholds.value, atol=1e-3
        )
    else:
        passed = np.digitize(NEW @ model.coef_[0] + model.intercept_, model.thresholds_)
        assert model.predict(NEW).tolist() == [ORDER[at] for at in passed]


def test_probabilities_are_near_the_truth_and_in_the_order_that_scikit_learn_expects(tuned):
    assert np.abs(in_order(tuned, NEW) - NEW_PROBA).mean() < 0.035
    own = -np.log(in_order(tuned, NEW)[np.arange(2000), NEW_Y.cat.codes]).mean()
    assert log_loss(NEW_Y, tuned.predict_proba(NEW)) == pytest.approx(own)
    likeliest = tuned.classes_[tuned.decision_function(NEW).argmax(axis=1)]
    assert tuned.predict(NEW).tolist() == likeliest.tolist()


def test_the_order_is_worth_something(tuned):
    unordered = PriorSVCCV().fit(X, Y.cat.as_unordered())
    assert not hasattr(unordered, "thresholds_")
    losses = [log_loss(NEW_Y, model.predict_proba(NEW)) for model in (tuned, unordered)]
    assert losses[0] < losses[1] - 0.02


def test_a_monotonic_constraint_holds_for_each_class_or_a_higher_one_far_outside(tuned):
    far = NEW * np.random.default_rng(0).lognormal(0, 2, NEW.shape)
    below, below_after = (
        in_order(tuned, far.assign(fever=far.fever + step)).cumsum(axis=1) for step in (0, 0.3)
    )
    assert (below_after - below).max() < 1e-9
    assert tuned.knowledge_[0]["name"] == "the class does not fall as fever rises"


def test_the_action_is_the_cheapest_and_has_its_reason(tuned):
    expected = in_order(tuned, NEW) @ pd.DataFrame(COSTS)
    assert tuned.decide(NEW, reasons=0).action.tolist() == expected.idxmin(axis=1).tolist()
    assert -tuned.best_score_ == pytest.approx(expected.min(axis=1).mean(), rel=0.2)
    decided = tuned.decide(pd.DataFrame({"fever": [2, 0], "fitness": [0, 2.5]}))
    assert decided.action.tolist() == ["hospital", "home"]
    assert [reason.split()[0] for reason in decided.reason_1] == ["fever", "fitness"]


def test_a_table_of_actions_can_come_after_the_fit(tuned):
    later = PriorSVCCV(RISING).fit(X, Y).decide(NEW, costs=RISING + ACTIONS, reasons=0)
    pd.testing.assert_frame_equal(later, tuned.decide(NEW, reasons=0))


def test_the_explanation_sums_to_the_shared_log_odds(tuned):
    F = tuned.explain(NEW[:20]).sum(axis=1).to_numpy()
    up_to = in_order(tuned, NEW[:20]).cumsum(axis=1)[:, :-1]
    np.testing.assert_allclose(expit(tuned.thresholds_.to_numpy() - F[:, None]), up_to, atol=1e-9)


def test_saving_and_refitting_by_cvxpy(tuned, tmp_path):
    save(tuned, tmp_path / "model")
    loaded = load(tmp_path / "model")
    pd.testing.assert_frame_equal(loaded.decide(NEW[:20]), tuned.decide(NEW[:20]))
    refitted = clone(loaded.best_estimator_).set_params(solver="interior_point").fit(X, Y)
    np.testing.assert_allclose(refitted.predict_proba(NEW), tuned.predict_proba(NEW), atol=1e-3)


def test_beliefs_get_sizes_in_log_odds_and_a_wrong_constraint_a_warning():
    scheme = make_scheme("monotone", column=["fever", "fitness"], hard=False)
    fever, fitness = PriorSVCCV(scheme).fit(X, Y).knowledge_
    assert fever["low"] < 2 < fever["high"] and fever["verdict"] == "supports"
    assert fitness["low"] < -1 < fitness["high"] and fitness["verdict"] == "goes against"
    with pytest.warns(KnowledgeWarning, match="risk of a class above"):
        PriorSVC(make_scheme("monotone", column="fitness"), kernel="linear").fit(X, Y)


@pytest.mark.parametrize("rare", ORDER)
def test_a_class_of_one_row_is_tuned_and_stays_rare(rare):
    rows = (rare != Y) | (Y.index == (rare == Y).idxmax())
    proba = in_order(PriorSVCCV().fit(X[rows], Y[rows]), X[rows]).mean(axis=0)
    assert proba == pytest.approx(Y[rows].value_counts(normalize=True)[ORDER], abs=0.02)
    assert proba.min() > 0.001


def test_unused_categories_are_no_classes_and_copies_share_the_thresholds():
    wider = Y.cat.set_categories(["dead", *ORDER][::-1], ordered=True)
    plain = PriorSVC(kernel="linear", loss="logistic", C=2).fit(X, Y)
    twice = PriorSVC(make_scheme("invariance", transform={"fever": "fever"}), kernel="linear")
    reversed_ = twice.set_params(loss="logistic").fit(X, wider)
    assert reversed_.thresholds_.index.tolist() == ORDER[:0:-1]
    np.testing.assert_allclose(reversed_.predict_proba(NEW), plain.predict_proba(NEW), atol=1e-4)


def test_a_table_of_actions_may_price_a_class_that_the_sample_lacks():
    rows = Y != "critical"
    with pytest.warns(KnowledgeWarning, match="'critical', which no training row"):
        model = PriorSVC(ACTIONS, loss="logistic").fit(X[rows], Y[rows])
    proba = pd.DataFrame(model.predict_proba(X), columns=model.classes_)
    expected = proba @ pd.DataFrame(COSTS, ORDER)[:-1]
    assert model.decide(X, reasons=0).action.tolist() == expected.idxmin(axis=1).tolist()


def test_intervals_must_be_named():
    with pytest.raises(InputError, match="labels="):
        PriorSVC().fit(X, pd.cut(X.fever, 3))


def test_a_plug_in_says_if_it_suits_ordered_classes():
    class Flat(Scheme):
        def knowledge(self, sample):
            points = pd.DataFrame({"fever": 0, "fitness": [0, 1]})
            return [Knowledge("flat", points, Inequalities(np.array([[-1, 1]]), 0))]

    with pytest.raises(InputError, match="ordered"):
        PriorSVC(Flat()).fit(X, Y)
    Flat.target_types = ("ordinal",)
    assert PriorSVC(Flat(), kernel="linear").fit(X, Y).coef_[0, 1] == pytest.approx(0, abs=1e-6)


def test_too_many_thresholds_are_refused_at_once():
    y = pd.Series(pd.Categorical(np.arange(30_000) % 100, ordered=True))
    with pytest.raises(InputError, match="Merge neighbouring classes"):
        PriorSVCCV().fit(np.arange(30_000.0)[:, None], y)


def test_two_classes_of_a_descending_order_need_the_positive_one_named():
    X = pd.DataFrame({"fever": np.linspace(-1, 1, 40)})
    y = pd.Series(pd.Categorical(1 * (X.fever < 0), [2, 1, 0], ordered=True))
    model = PriorSVC(RISING, kernel="linear")
    with pytest.raises(InputError, match="their order disagree. Set pos_label"):
        model.fit(X, y)
    assert model.set_params(pos_label=0).fit(X, y).score(X, y) == 1
    assert PriorSVC(RISING).fit(-X, y.cat.reorder_categories([0, 1, 2])).pos_label_ == 1
