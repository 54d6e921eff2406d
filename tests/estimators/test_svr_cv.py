"""`PriorSVRCV`, and the costs, beliefs and logarithm that it shares with `PriorSVR`."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.base import clone
from sklearn.linear_model import LinearRegression, QuantileRegressor
from sklearn.model_selection import KFold

from priorsvm import PriorSVC, PriorSVR, PriorSVRCV, load, make_scheme, save
from priorsvm.exceptions import DataWarning, InfeasibleError, InputError
from priorsvm.theory import rkhs_norm

pytestmark = pytest.mark.filterwarnings("ignore:.*outside")

GRADES = ["poor", "fair", "good"]
RISING = make_scheme("monotone", column="area") + make_scheme(
    "monotone", column="grade", order=GRADES
)
DEAR_SHORTFALL = make_scheme("lin", fn_cost=4)


def houses(n, seed, noise=lambda X: 1.0):
    """The columns, y, and its mean."""
    random = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "area": random.uniform(1, 5, n),
            "age": random.uniform(0, 60, n),
            "grade": random.choice(GRADES, n),
        }
    )
    mean = 10 + 4 * np.log(X.area) + np.sin(X.age / 10) + X.grade.map(GRADES.index)
    return X, mean + noise(X) * random.normal(size=n), mean


X, Y, _ = houses(200, 0)
NEW, NEW_Y, NEW_MEAN = houses(4000, 1)


@pytest.fixture(scope="module")
def tuned():
    return PriorSVRCV(RISING).fit(X, Y)


def test_it_comes_near_the_true_mean_and_knows_its_error(tuned):
    assert np.std(tuned.predict(NEW) - NEW_MEAN) < 0.35
    assert -tuned.best_score_ == pytest.approx(np.mean((tuned.predict(NEW) - NEW_Y) ** 2), rel=0.2)


def test_it_follows_a_jump():
    x = np.random.default_rng(0).uniform(size=(400, 1))
    y = (x[:, 0] > 0.37) + np.random.default_rng(1).normal(0, 0.02, 400)
    assert PriorSVRCV().fit(x, y).predict([[0.34], [0.4]]) == pytest.approx([0, 1], abs=0.05)


def test_the_best_estimator_is_the_cvxpy_problem(tuned):
    model = clone(tuned.best_estimator_).set_params(solver="clarabel").fit(X, Y)
    np.testing.assert_allclose(model.predict(NEW), tuned.predict(NEW), atol=1e-3)


@pytest.mark.parametrize("model", [PriorSVRCV(RISING), PriorSVR(RISING)], ids=["tuned", "plain"])
def test_monotonic_constraints_hold_far_outside_the_data(model):
    model = clone(model).fit(X, Y + np.sin(3 * X.area))
    random = np.random.default_rng(0)
    far = NEW.assign(area=random.standard_cauchy(4000) * 3, age=random.normal(0, 300, 4000))
    larger = far.assign(area=far.area + random.exponential(size=4000))
    assert (model.predict(larger) - model.predict(far)).min() > -1e-9
    assert np.diff([model.predict(far.assign(grade=g)) for g in GRADES], axis=0).min() > -1e-9
    assert {record["holds"] for record in model.knowledge_} == {"everywhere"}
    with pytest.raises(InputError, match="prior mean"):
        rkhs_norm(getattr(model, "best_estimator_", model))


@pytest.mark.parametrize("has_costs", [False, True])
def test_the_unit_and_origin_of_y_change_nothing(has_costs):
    def predictions(unit, origin):
        scheme = (
            RISING
            + make_scheme("effect", term="age > 30", size=-unit)
            + make_scheme("bound", region="area > 4", at_least=origin + 15 * unit)
            + make_scheme("lin", fn_cost=4 if has_costs else 1)
        )
        model = PriorSVRCV(scheme, cv=2, rule_weights=[1]).fit(X[:80], origin + unit * Y[:80])
        return (model.predict(NEW) - origin) / unit

    expected = predictions(1, 0)
    for unit, origin in [(1e6, 3e8), (1e-7, -1e-4)]:
        np.testing.assert_allclose(predictions(unit, origin), expected, atol=5e-3)


@pytest.mark.parametrize("y", [np.full(30, 7.0), np.zeros(30)])
@pytest.mark.parametrize("scheme", [RISING, DEAR_SHORTFALL], ids=["monotone", "costs"])
def test_a_constant_y(y, scheme):
    np.testing.assert_allclose(PriorSVRCV(scheme).fit(X[:30], y).predict(NEW), y[0], atol=1e-3)


# Costs


def test_costs_make_a_line_the_quantile_regression():
    numbers = X[["area", "age"]]
    peer = QuantileRegressor(quantile=0.8, alpha=0).fit(numbers, Y)
    model = PriorSVR(DEAR_SHORTFALL, kernel="linear", C=1e4, tol=1e-7).fit(numbers, Y)
    np.testing.assert_allclose(model.predict(numbers), peer.predict(numbers), atol=1e-2)


@pytest.mark.parametrize("loss", ["smooth_pinball", "squared"])
def test_costs_by_region_and_formula_against_cvxpy(loss):
    scheme = make_scheme("utility", region="age > 30", region_cost=3, fp_cost=2, fn_cost="area")
    numbers = X[["area", "age"]]
    model = PriorSVR(scheme, kernel="linear", loss=loss, C=2, epsilon=0.3, standardize=False)
    w, b = cp.Variable(2), cp.Variable()
    short = Y.to_numpy() - numbers.to_numpy() @ w - b
    under, over = (
        cp.pos(t) ** 2 if loss == "squared" else 0.3 * cp.logistic(t / 0.3) for t in (short, -short)
    )
    paid = (X.area * np.where(X.age > 30, 3, 1)).to_numpy() @ under + 2 * cp.sum(over)
    best = cp.Problem(cp.Minimize(cp.sum_squares(w) / 2 + paid)).solve("CLARABEL")
    assert model.fit(numbers, Y).objective_ == pytest.approx(best, rel=1e-5)


@pytest.mark.slow
def test_four_in_five_new_targets_lie_below_where_the_noise_is_small_and_where_it_is_large():
    def noise(X):
        return 0.3 + X.age / 30

    new, y, mean = houses(4000, 1, noise)
    predicted = PriorSVRCV(DEAR_SHORTFALL).fit(*houses(1000, 2, noise)[:2]).predict(new)
    is_below = y < predicted
    assert is_below.groupby(new.age > 30).mean().tolist() == pytest.approx([0.8, 0.8], abs=0.04)
    assert np.abs(predicted - mean - norm.ppf(0.8) * noise(new)).mean() < 0.25


@pytest.mark.slow
@pytest.mark.parametrize(("side", "inside"), [("positive", 0.9), ("negative", 0.1)])
def test_each_region_gets_its_own_quantile(side, inside):
    scheme = make_scheme("utility", region="age > 40", region_cost=9, side=side)
    is_below = PriorSVRCV(scheme).fit(*houses(600, 2)[:2]).predict(NEW) > NEW_Y
    assert is_below.groupby(NEW.age > 40).mean().tolist() == pytest.approx([0.5, inside], abs=0.05)


@pytest.mark.parametrize(
    ("region", "ignore", "cause"),
    [
        ("area < 3", None, "does not fall as area"),
        ("grade == 'poor'", None, "does not fall as grade"),
        ("age > 30", ["age"], "it is ignored"),
        ("area > 3 and age < 30 and grade != 'poor'", None, None),
    ],
)
def test_costs_that_the_prediction_cannot_follow_are_named(region, ignore, cause, recwarn):
    PriorSVR(RISING + make_scheme("utility", region=region), kernel="linear", ignore=ignore).fit(
        X, Y
    )
    said = [str(each.message) for each in recwarn if "another quantile" in str(each.message)]
    assert [cause in message for message in said] == ([True] if cause else [])


def test_a_cost_below_zero_names_its_row():
    with pytest.raises(InputError, match="fn_cost.*row 2"):
        PriorSVR(make_scheme("lin", fn_cost="age - 10")).fit(X.assign(age=[20, 30, 5, 20] * 50), Y)


# Beliefs


@pytest.mark.parametrize("unit", [1, 0.001])
def test_a_formula_is_corrected_and_followed_beyond_the_data(unit):
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"volts": random.uniform(1, 5, 60), "ohms": random.uniform(1, 2, 60)})
    rows["heat"] = random.uniform(0, 1, 60)

    def watts(rows):
        return rows.volts**2 / rows.ohms + 2 * rows.heat

    law = make_scheme("score", formula=f"{unit} * volts**2 / ohms", scale="target")
    model = PriorSVRCV(law).fit(rows, watts(rows) + random.normal(0, 0.1, 60))
    new = pd.DataFrame({"volts": [3, 3, 30], "ohms": 1.5, "heat": [0.1, 0.9, 0.5]})
    np.testing.assert_allclose(model.predict(new), watts(new), rtol=0.03)
    np.testing.assert_allclose(model.explain(new).sum(axis=1), model.predict(new))
    assert model.knowledge_[0]["size"] == pytest.approx(1 / unit, rel=0.04)


def test_a_formula_in_the_wrong_unit_is_overruled():
    law = make_scheme("score", formula="40 * log(area)", scale="target")
    model = PriorSVRCV(law).fit(X, Y)
    assert np.std(model.predict(NEW) - NEW_MEAN) < 0.4
    assert model.knowledge_[0]["low"] < 0.1 < model.knowledge_[0]["high"]


def test_beliefs_help_on_few_rows_and_are_overruled_on_many():
    def error(sign, n, seed):
        known = make_scheme("score", formula=f"{sign} * (area + 2 * (grade == 'good'))")
        model = PriorSVRCV(known if sign else "original").fit(*houses(n, seed, lambda X: 2)[:2])
        return np.std(model.predict(NEW) - NEW_MEAN)

    assert sum(error(1, 20, seed) - error(0, 20, seed) for seed in range(5)) < -0.3
    assert error(-1, 300, 0) < 1.1 * error(0, 300, 0)


def test_the_interval_of_an_effect_is_that_of_least_squares():
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.integers(0, 2, (300, 3)), columns=["a", "b", "c"])
    y = 500 * rows.a - 200 * rows.b + random.normal(0, 400, 300)
    scheme = make_scheme("effect", term="a == 1") + make_scheme("monotone", column="b", hard=False)
    effect, direction = PriorSVRCV(scheme).fit(rows, y).knowledge_

    peer = LinearRegression().fit(rows, y)
    error = np.std(y - peer.predict(rows)) / rows.a.std() / np.sqrt(300)
    expected = peer.coef_[0] + np.array([-1.96, 1.96]) * error
    assert [effect["low"], effect["high"]] == pytest.approx(expected, abs=0.15 * error)
    assert (effect["verdict"], direction["verdict"]) == ("supports", "goes against")


def test_a_classifier_refuses_a_formula_for_the_target():
    with pytest.raises(InputError, match="for a regression"):
        PriorSVC(make_scheme("score", formula="area", scale="target")).fit(X, Y > 14)


# The logarithm


def test_log_target_is_the_model_of_log_y_with_bounds_and_scores_in_the_units_of_y(tmp_path):
    def known(score, floor):
        bound = make_scheme("bound", region="area > 4", at_least=floor)
        return bound + make_scheme("score", formula=score, scale="target")

    model = PriorSVRCV(known("area**4", 8e6), log_target=True).fit(X, np.exp(Y))
    save(model.set_params(log_target=False), tmp_path / "model")  # the fit is what counts
    model = load(tmp_path / "model")
    peer = PriorSVRCV(known("log(area**4)", np.log(8e6))).fit(X, Y)
    predicted = model.predict(NEW[:300])
    np.testing.assert_allclose(np.log(predicted), peer.predict(NEW[:300]), atol=1e-4)
    assert 8e6 <= predicted[NEW.area[:300] > 4].min() < 8e6 + 1
    np.testing.assert_allclose(model.explain(NEW[:300]).sum(axis=1), np.log(predicted))


def test_log_target_needs_a_y_above_zero():
    with pytest.raises(InputError, match="log_target.*row 3"):
        PriorSVRCV(log_target=True).fit(X, Y.mask(Y.index == 3, 0))
    with pytest.raises(InfeasibleError, match="above 0"):
        PriorSVR(make_scheme("bound", at_most=0), log_target=True).fit(X, Y)
    trivial = PriorSVR(make_scheme("bound", at_least=0), log_target=True).fit(X, Y)
    assert trivial.objective_ == PriorSVR(log_target=True).fit(X, Y).objective_


# Rows


def test_groups_keep_the_score_honest():
    random = np.random.default_rng(0)
    person = np.repeat(np.arange(40), 6)
    rows = random.normal(size=(40, 3))[person] + random.normal(0, 0.01, (240, 3))
    y = random.normal(size=40)[person]
    assert -PriorSVRCV().fit(rows, y).best_score_ < 0.3 * y.var()
    assert -PriorSVRCV().fit(rows, y, groups=person).best_score_ > 0.8 * y.var()


@pytest.mark.parametrize("model", [PriorSVR(), PriorSVRCV(cv=KFold(3))], ids=["plain", "tuned"])
def test_an_ignored_column_changes_nothing(model):
    ignoring = clone(model).set_params(ignore=["leak"]).fit(X.assign(leak=Y), Y)
    np.testing.assert_allclose(ignoring.predict(NEW), clone(model).fit(X, Y).predict(NEW))


@pytest.mark.parametrize(("sentinel", "log_target"), [(999, False), (999, True), (54321, False)])
def test_a_sentinel_in_y_is_left_out(sentinel, log_target):
    model = PriorSVRCV(log_target=log_target)
    expected = model.fit(X[3:], Y[3:]).predict(NEW)
    with pytest.warns(DataWarning, match=f"{sentinel}.*left out"):
        model.fit(X, Y.mask(Y.index < 3, sentinel))
    np.testing.assert_allclose(model.predict(NEW), expected)


@pytest.mark.parametrize("usual", [0, 2], ids=["always 100", "varied"])
def test_rare_bulk_orders_are_kept(usual):
    random = np.random.default_rng(0)
    is_bulk = np.arange(200) < 10
    demand = np.where(is_bulk, 100 + random.poisson(usual, 200), random.poisson(2, 200))
    with pytest.warns(DataWarning, match="taken as real"):
        model = PriorSVRCV(make_scheme("lin", fn_cost=99)).fit(X, demand)
    assert np.median(model.predict(NEW)) > 90


def test_weights_are_taken_for_a_frequency_table_only_if_y_is_one():
    random = np.random.default_rng(0)
    cells = pd.MultiIndex.from_product([list("abcd"), list("xyz"), range(5)]).to_frame(index=False)
    rows, weight = cells[[0, 1]], random.integers(2, 30, 60)
    with pytest.raises(InputError, match="frequency table"):
        PriorSVRCV().fit(rows, cells[2], weight)
    y = 3 * (rows[0] == "a") + random.normal(0, 0.3, 60)
    assert PriorSVRCV().fit(rows, y, weight).score(rows, y) > 0.9


def test_times_are_refused():
    with pytest.raises(InputError, match="holds times"):
        PriorSVRCV().fit(X, pd.to_timedelta(Y, "D"))


@pytest.mark.parametrize("seed", range(3))
def test_a_long_tail_in_y_is_kept(seed):
    random = np.random.default_rng(seed)
    claims = random.lognormal(7, 2, 200) * (random.random(200) < 0.3)
    assert PriorSVRCV().fit(X, claims).predict(X).mean() == pytest.approx(claims.mean(), rel=1e-3)


def test_the_score_is_a_mean_under_confidences_too():
    model = PriorSVRCV("wu_srihari", kernels=["linear"], Cs=[1000])
    certain, doubtful = (
        clone(model).fit(X, Y, confidence=np.full(len(Y), each)).best_score_ for each in (1, 0.25)
    )
    assert doubtful == pytest.approx(certain, rel=0.1)


@pytest.mark.parametrize(
    ("fn_cost", "n_warnings"), [("max(area - 3, 0)", 0), ("max(3 - area, 0)", 1)]
)
def test_a_cost_of_zero_in_some_rows_is_no_conflict_by_itself(fn_cost, n_warnings, recwarn):
    PriorSVR(RISING + make_scheme("lin", fn_cost=fn_cost), kernel="linear").fit(X, Y)
    assert sum("another quantile" in str(each.message) for each in recwarn) == n_warnings


def test_the_best_score_is_in_the_unit_of_a_cost_formula():
    """For errors that are standard normal, the least mean cost is (fp + fn)·φ(Φ⁻¹(¾))."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=600), "amount": rng.uniform(10, 30, 600)})
    costs = make_scheme("lin", fp_cost="amount", fn_cost="3 * amount")
    model = PriorSVRCV(costs).fit(X, X.x + rng.normal(size=600))
    assert model.best_score_ == pytest.approx(-4 * 20 * 0.3178, rel=0.12)


def test_repeated_measures_get_the_same_folds_under_any_labels_and_order():
    rng = np.random.default_rng(0)
    visit, subject = np.tile([0.0, 1, 2], 120)[:, None], np.repeat(np.arange(120), 3)
    y = visit[:, 0] + rng.normal(size=360)
    scores = [
        PriorSVRCV(kernels=["linear"]).fit(visit[at], y[at], groups=sign * subject[at]).best_score_
        for sign, at in [(1, np.arange(360)), (-1, np.arange(360)), (1, rng.permutation(360))]
    ]
    assert scores == pytest.approx([scores[0]] * 3, rel=1e-9)


@pytest.mark.filterwarnings("error:The data contradicts")
def test_a_bound_is_tested_at_the_quantile_of_its_own_region():
    """Where an underestimate costs 9, the cheapest prediction for standard normal noise is 1.28."""
    rng = np.random.default_rng(0)
    X, y = pd.DataFrame({"a": rng.uniform(size=1000)}), rng.normal(size=1000)
    scheme = make_scheme("lin", fn_cost="1 + 8 * (a > 0.7)")
    PriorSVR(scheme + make_scheme("bound", region="a > 0.7", at_least=1)).fit(X, y)
    with pytest.warns(UserWarning, match="The data contradicts"):
        PriorSVR(scheme + make_scheme("bound", region="a > 0.7", at_least=2)).fit(X, y)
