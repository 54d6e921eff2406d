"""Rate constraints and rules hold under costs that come after the fit, and under a capacity."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from priorsvm import PriorClassifier, PriorSVC, Scheme, compare, load, make_scheme, save
from priorsvm._cli import main
from priorsvm.exceptions import InfeasibleError, InputError
from priorsvm.schemes import Knowledge
from tests.evaluation.loans import ACTION_COSTS

COSTS = make_scheme("lin", fn_cost=2)
LENIENT = make_scheme("lin", fp_cost=30)
ACTIONS = make_scheme(
    "actions", table={"wait": {0: 0, 1: 1}, "test": {0: 5, 1: 0.5}, "treat": {0: 30, 1: 0}}
)
RULE = make_scheme("mangasarian_wild", region="0 <= a <= 3 and -3 <= b <= 3", points="all")


def rows(count, seed=0):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.normal(size=(count, 2)), columns=["a", "b"])
    return X, (random.random(count) < expit(1.5 * X.a + 0.5 * X.b)).to_numpy(int)


X, y = rows(600)
NEW, TRUTH = rows(3000, seed=1)


def limit(name, mistake="miss", cap=0.05):
    return make_scheme(name, mistake=mistake, cap=cap)


def line(scheme):
    return PriorSVC(scheme, kernel="linear", loss="logistic")


def wrapped(scheme):
    return PriorClassifier(LogisticRegression(), scheme)


def fn_rate(predicted, truth=y):
    return 1 - np.mean(np.asarray(predicted)[truth == 1])


@pytest.mark.parametrize("estimator", [line, wrapped])
@pytest.mark.parametrize("name", ["guarantee", "rate_limit"])
def test_a_limit_holds_under_any_costs(estimator, name):
    model = estimator(COSTS + limit(name)).fit(X, y)
    rows, truth = (NEW, TRUTH) if name == "guarantee" else (X, y)
    for same in (COSTS, model.scheme, COSTS + make_scheme("lin")):
        np.testing.assert_array_equal(
            model.decision_function(NEW, costs=same), model.decision_function(NEW)
        )
    assert fn_rate(estimator(LENIENT).fit(X, y).predict(rows), truth) > 0.5
    assert 0 < fn_rate(model.predict(rows, costs=LENIENT), truth) <= 0.05
    assert 0 < fn_rate(model.decide(rows, costs=ACTIONS).action != "wait", truth) <= 0.05
    assert model.predict(NEW, costs=make_scheme("lin", fn_cost=1e6)).all()


def test_rate_limits_on_both_errors_hold_under_any_costs():
    limits = limit("rate_limit", cap=0.4) + limit("rate_limit", "false_alarm", 0.4)
    model = line(limits).fit(X, y)
    assert fn_rate(model.predict(X, costs=LENIENT)) == pytest.approx(0.395, abs=0.005)
    predicted = model.predict(X, costs=make_scheme("lin", fn_cost=30))
    assert predicted[y == 0].mean() == pytest.approx(0.395, abs=0.005)


def test_a_whole_region_rule_holds_under_any_costs():
    model = line(COSTS + RULE).fit(X, y)
    inside = NEW.a.between(0, 3) & NEW.b.between(-3, 3)
    cheapest = model.predict_proba(NEW)[:, 1] >= 30 / 31
    assert not cheapest[inside].all()
    np.testing.assert_array_equal(model.predict(NEW, costs=LENIENT), inside | cheapest)
    assert (model.decide(NEW, costs=ACTIONS).action[inside] != "wait").all()
    with pytest.raises(InfeasibleError, match=f"implies positive.* {inside.sum():,} of these"):
        model.decide(NEW, capacity=100)


def test_a_hinge_model_takes_its_own_costs_and_no_others():
    model = PriorSVC(COSTS).fit(X, y)
    np.testing.assert_array_equal(model.predict(NEW, costs=COSTS), model.predict(NEW))
    with pytest.raises(InputError, match="built in"):
        model.predict(NEW, costs=LENIENT)


def test_the_command_keeps_a_stored_guarantee(tmp_path):
    model = line(COSTS + limit("guarantee")).fit(X, y)
    paths = [tmp_path / name for name in ("model", "new.csv", "costs.toml", "out.csv")]
    stored, data, knowledge, out = paths
    save(model, stored)
    NEW.to_csv(data, index=False)
    knowledge.write_text("fp_cost = 30")
    command = ["predict", stored, data, "--knowledge", knowledge, "--out", out]
    assert CliRunner().invoke(main, list(map(str, command))).exit_code == 0
    np.testing.assert_array_equal(pd.read_csv(out).prediction, model.predict(NEW))
    np.testing.assert_array_equal(load(stored).predict(NEW, costs=LENIENT), model.predict(NEW))


def test_a_capacity_serves_a_guarantee_first_or_is_refused():
    """The costs favour rows of a large b, which the guarantee does not need."""
    costs = make_scheme("lin", fn_cost="3 * exp(-2 * b)")
    model = line(costs + limit("guarantee", cap=0.3)).fit(X, y)
    needed = model.predict_proba(NEW)[:, 1] >= model.knowledge_[-1]["threshold"]
    places = int(needed.sum())
    assert model.predict(NEW).sum() > places + 100
    acted = model.decide(NEW, capacity=places + 50).action == 1
    assert acted[needed].all() and acted.sum() == places + 50
    with pytest.raises(InfeasibleError, match=f"miss rate at most 0.3.* {places:,} of these"):
        model.decide(NEW, capacity=places - 1)


@pytest.mark.parametrize("costs", ["9", "9 * exp(b)"])
def test_a_capacity_never_breaks_a_rate_limit(costs):
    fn_cost = 9 if costs == "9" else costs
    model = line(make_scheme("lin", fn_cost=fn_cost) + limit("rate_limit", cap=0.2)).fit(X, y)
    kept = []
    for places in range(0, 601, 20):
        try:
            kept.append(fn_rate(model.decide(X, capacity=places).action))
        except InfeasibleError:
            assert not kept and places < model.predict(X).sum()
    assert max(kept) <= 0.2
    assert fn_cost != 9 or max(kept) > 0.15


def test_a_comparison_breaks_no_guarantee_of_a_hinge_model():
    model = PriorSVC(limit("guarantee", cap=0.2), kernel="linear")
    options = {"cv": 2, "repeats": 1, "baselines": False}
    with pytest.raises(InfeasibleError, match="capacity of 30 breaks 'miss rate at most 0.2"):
        compare(model, X, y, capacity=0.1, **options)
    roomy = compare(model, X, y, capacity=0.9, **options)
    assert roomy.folds.equals(compare(model, X, y, **options).folds)


def test_a_guarantee_that_breaks_a_rate_limit_is_refused():
    both = limit("guarantee") + limit("rate_limit", "false_alarm", 0.1)
    with pytest.raises(InfeasibleError, match="on new rows.*breaks 'false-alarm rate at most 0.1'"):
        line(both).fit(X, y)


class OnScores(Scheme):
    def __init__(self, kind):
        self.kind = kind

    def knowledge(self, sample):
        impose = {
            "positive": lambda F: F >= 0.01,
            "parity": lambda F: cp.mean(F[:50]) == cp.mean(F[50:]),
            "penalty": cp.sum_squares,
        }
        points = sample.X[sample.X["a"] > 0][:100]
        return [Knowledge(self.kind, points, impose[self.kind])]


def test_a_plug_in_constraint_on_the_scores_is_kept_or_refused():
    model = line(COSTS + OnScores("positive")).fit(X, y)
    np.testing.assert_array_equal(model.predict(NEW, costs=COSTS), model.predict(NEW))
    with pytest.raises(InputError, match="'positive' was imposed on the scores"):
        model.predict(NEW, costs=LENIENT)
    assert not line(OnScores("penalty")).fit(X, y).predict(X, costs=LENIENT).any()
    for name in ("rate_limit", "guarantee"):
        few_false_positives = limit(name, "false_alarm")
        with pytest.raises(InfeasibleError, match="'positive', which then does not hold"):
            line(OnScores("positive") + few_false_positives).fit(X, y)
    parity = line(OnScores("parity") + limit("rate_limit", "false_alarm")).fit(X, y)
    assert parity.predict(X)[y == 0].mean() <= 0.05


def test_a_guarantee_refuses_new_actions_whose_mildest_differs_between_rows():
    guarantee = make_scheme("guarantee", mistake="miss", cap=0.1)
    model = PriorSVC(guarantee, kernel="linear", loss="logistic").fit(X, y)
    table = {"skip": {0: "fee", 1: 9}, "mail": {0: 5, 1: 8}}
    costs, new = make_scheme("actions", table=table), X[:40].assign(fee=[1, 20] * 20)
    with pytest.raises(InputError, match="differs between these rows"):
        model.decide(new, costs=costs)
    is_required = model.predict_proba(X[:40])[:, 1] >= model.knowledge_[-1]["threshold"]
    actions = model.decide(new.assign(fee=[1, 2] * 20), costs=costs).action
    assert is_required.any() and (actions[is_required] == "mail").all()


@pytest.mark.parametrize(
    "scheme",
    [
        make_scheme("lin", fn_cost=4, tp_cost=-1),
        make_scheme("actions", table={0: {0: 0, 1: 5}, 1: {0: 1, 1: 0}}),
        make_scheme("actions", table=ACTION_COSTS)
        + make_scheme("guarantee", mistake="miss", cap=0.1),
    ],
)
def test_the_intercept_and_the_base_value_hold_any_constant_costs(scheme):
    model = PriorSVC(scheme, kernel="linear", loss="logistic").fit(X, y)
    scores, explained = model.decision_function(X), model.explain(X)
    np.testing.assert_allclose(X @ model.coef_[0] + model.intercept_, scores, atol=1e-9)
    np.testing.assert_allclose(explained[["base", "a", "b"]].sum(axis=1), scores, atol=1e-9)


@pytest.mark.filterwarnings("ignore::priorsvm.exceptions.KnowledgeWarning")
def test_constant_costs_that_favour_both_errors_are_no_shift():
    model = PriorSVC(make_scheme("lin", tp_cost=3, tn_cost=2), kernel="linear", loss="logistic")
    explained = model.fit(X, y).explain(X)
    np.testing.assert_allclose(explained.sum(axis=1), model.decision_function(X), atol=1e-9)
