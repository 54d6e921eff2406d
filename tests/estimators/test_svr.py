"""`PriorSVR`, against cvxpy transcriptions and scikit-learn's regressors."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import TransformedTargetRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR

from priorsvm import PriorSVC, PriorSVR, load, make_scheme, save
from priorsvm.exceptions import DataWarning, InfeasibleError, InputError, KnowledgeWarning
from priorsvm.theory import discrepancy_principle, minimise_in_ball, rkhs_norm

pytestmark = pytest.mark.filterwarnings("ignore:.*outside", "ignore:.*matches no training row")
RANDOM = np.random.default_rng(0)
X = pd.DataFrame({"dose": RANDOM.uniform(0, 4, 50), "age": RANDOM.normal(size=50)})
Y = (np.sin(X.dose) - 0.5 * X.age + RANDOM.normal(0, 0.2, 50)).to_numpy()
NEW = pd.DataFrame({"dose": np.linspace(0, 4, 20), "age": 0.3})
RAW = {"gamma": 0.5, "standardize": False, "tol": 1e-8}
AS_SVR = RAW | {"C": 1, "epsilon": 0.1}
RISING = make_scheme("monotone", column="dose")


def test_confidences_are_weights():
    sure = RANDOM.uniform(0.1, 1, 50)
    model = PriorSVR(make_scheme("wu_srihari", power=2), **AS_SVR).fit(X, Y, confidence=sure)
    peer = SVR(gamma=0.5, tol=1e-8).fit(X, Y, sure**2)
    np.testing.assert_allclose(model.predict(NEW), peer.predict(NEW), atol=1e-3)


@pytest.mark.parametrize("loss", ["epsilon_insensitive", "squared"])
@pytest.mark.parametrize("level", [0, 1e6])
def test_a_line_with_a_monotonic_constraint_and_a_floor(loss, level):
    floor = make_scheme("bound", at_least=level + 0.2)
    model = PriorSVR(RISING + floor, kernel="linear", loss=loss, **AS_SVR).fit(X, Y + level)
    w, b = cp.Variable(2), cp.Variable()
    F = X.to_numpy() @ w + b
    if loss == "squared":
        paid = cp.sum_squares(F - Y) + cp.sum_squares(cp.pos(0.2 - F))
    else:
        paid = cp.sum(cp.pos(cp.abs(F - Y) - 0.1) + cp.pos(0.2 - F))
    best = cp.Problem(cp.Minimize(cp.sum_squares(w) / 2 + paid), [w[0] >= 0]).solve("CLARABEL")
    assert model.objective_ == pytest.approx(best, rel=1e-5)
    np.testing.assert_allclose(model.predict(X) - level, np.maximum(F.value, 0.2), atol=1e-3)
    assert [record["holds"] for record in model.knowledge_] == ["everywhere"] * 2


@pytest.mark.parametrize("unit", [1e-8, 1000])
def test_a_monotonic_constraint_under_a_gaussian_kernel(unit):
    settings = {"C": 10 * unit, "epsilon": 0.1 * unit, "kernel": "rbf"}
    free, bound = (PriorSVR(s, **settings).fit(X, unit * Y) for s in ("original", RISING))
    assert np.diff(free.predict(NEW)).min() < -0.1 * unit
    assert np.diff(bound.predict(NEW)).min() > -0.002 * unit
    assert bound.knowledge_[0]["name"] == "the prediction does not fall as dose rises"
    assert bound.knowledge_[0]["holds"] == "near the data"


def test_a_bound_holds_wherever_a_monotonic_constraint_carries_it(tmp_path):
    scheme = RISING + make_scheme("bound", region="2 < dose < 3 and age > 1", at_least=-2)
    scheme += make_scheme("risk", region="age < -3", at_most=0.9)
    save(PriorSVR(scheme, kernel="linear").fit(X, Y), tmp_path / "m")
    model = load(tmp_path / "m")
    far = pd.DataFrame({"dose": [2.5, 1e3, 1, 1e3], "age": [50, 1e4, 50, -90]})
    predicted = model.predict(far)
    assert predicted[[0, 1, 3]].tolist() == [-2, -2, 0.9] and predicted[2] < -2
    np.testing.assert_allclose(model.explain(far).sum(axis=1), predicted, atol=1e-8)


@pytest.mark.parametrize("level", [0, 1e4])
def test_formulate_with_a_constraint_and_repeated_rows(level):
    rows, y = pd.concat([X, X[:5]]), np.append(Y, Y[:5])
    model = PriorSVR(C=3, epsilon=0.1, **RAW).formulate(rows, y + level)
    model.add(model.F(NEW[-3:]) >= level + 0.5)
    model.add(model.slack[7] <= 0)
    fitted = model.solve()

    sites = np.vstack([X, NEW[-3:]])
    values, vectors = np.linalg.eigh(rbf_kernel(sites, gamma=0.5))
    basis = vectors[:, values > 1e-10] / np.sqrt(values[values > 1e-10])
    theta, b = cp.Variable(basis.shape[1]), cp.Variable()

    def F(at):
        return rbf_kernel(at, sites, gamma=0.5) @ basis @ theta + b

    slack = cp.pos(cp.abs(F(rows) - y) - 0.1)
    objective = cp.Minimize(cp.sum_squares(theta) / 2 + 3 * cp.sum(slack))
    best = cp.Problem(objective, [F(NEW[-3:]) >= 0.5, slack[7] <= 0]).solve("CLARABEL")
    assert fitted.objective_ == pytest.approx(best, rel=1e-5)
    np.testing.assert_allclose(fitted.predict(NEW) - level, F(NEW).value, atol=1e-3)
    np.testing.assert_allclose(model.slack.value, slack.value, atol=1e-3)
    assert "|y_i − F(x_i)| ≤ 0.1 + ξ_i" in str(model)


def test_multipliers_and_the_dual_are_those_of_svr():
    model = PriorSVR(**AS_SVR).formulate(X, Y)
    fitted = model.solve()
    peer = SVR(gamma=0.5, tol=1e-8).fit(X, Y)
    np.testing.assert_allclose(model.multipliers[peer.support_], peer.dual_coef_[0], atol=1e-2)
    assert model.dual().solve("CLARABEL") == pytest.approx(fitted.objective_, rel=1e-5)
    assert model.problem.solve("CLARABEL") == pytest.approx(fitted.objective_, rel=1e-5)


def test_bounds_in_the_wrong_place_or_at_odds():
    with pytest.raises(InputError, match="is for a regression"):
        PriorSVC(make_scheme("bound", at_least=0.5), loss="logistic").fit(X, Y > 0)
    with pytest.raises(InputError, match='the scheme "bound"'):
        make_scheme("risk", at_least=5)
    with pytest.warns(KnowledgeWarning, match="in 50 of its 50"):
        PriorSVR(make_scheme("bound", at_least=50)).fit(X, Y)
    odds = make_scheme("bound", region="dose < 1", at_least=5) + RISING
    with pytest.raises(InfeasibleError, match="at least 5"):
        PriorSVR(odds + make_scheme("bound", region="dose > 3", at_most=2)).fit(X, Y)


@pytest.mark.parametrize("unit", [1e-6, 1e7])
def test_the_formulated_model_is_the_same_in_any_unit(unit):
    def solved(unit):
        model = PriorSVR(C=5 * unit, epsilon=0.1 * unit, tol=1e-7).formulate(X, unit * Y)
        steep = model.slope(NEW[-2:], "dose") >= 0.3 * unit
        model.add([steep, cp.sum_squares(model.F(NEW[:2]))])
        fitted = model.solve()
        scaled = fitted.predict(NEW), steep.dual_value, model.slack.value
        return np.concatenate([*scaled, [fitted.objective_ / unit]]) / unit

    np.testing.assert_allclose(solved(unit), solved(1), rtol=1e-3, atol=1e-3)


def test_the_multiplier_of_an_addition_is_its_shadow_price():
    def solved(floor):
        model = PriorSVR(C=5000, epsilon=100, tol=1e-8).formulate(X, 1000 * Y)
        model.add(stated := model.F(NEW[-1:]) >= floor)
        return model.solve().objective_, stated.dual_value[0]

    (low, price), (high, _) = solved(500), solved(500.5)
    assert price == pytest.approx((high - low) / 0.5, rel=1e-2)


@pytest.mark.parametrize(("unit", "message"), [(1e-4, "within epsilon"), (1e5, "Raise C")])
def test_settings_that_do_not_suit_the_unit_are_named(unit, message):
    with pytest.warns(DataWarning, match=message):
        PriorSVR(C=1, epsilon=0.1).fit(X, unit * Y)


@pytest.mark.filterwarnings("error")
def test_a_small_ball_is_asked_for_and_draws_no_warning():
    assert rkhs_norm(minimise_in_ball(PriorSVR(), X, Y, 0.01)) == pytest.approx(0.01, rel=1e-3)


@pytest.mark.parametrize("y", [Y, 1e6 - 1e-3 * (Y < 0.8), np.minimum(Y, -0.2)])
def test_a_contradicted_monotonic_constraint_is_named(y):
    rows = pd.DataFrame({"dose": -Y + np.random.default_rng(0).normal(0, 0.1, 50)})
    with pytest.warns(KnowledgeWarning, match="contradicts 'the prediction does not fall as dose"):
        PriorSVR(RISING, kernel="linear").fit(rows, y)
    PriorSVR(RISING, kernel="linear").fit(-rows, y)


@pytest.mark.parametrize("scheme", [RISING, make_scheme("bound", at_least=2)], ids=str)
def test_counts_are_evidence_and_weights_are_not(scheme):
    rows, y = pd.DataFrame({"dose": [0, 0, 0, 1, 1, 1]}), [1.2, 1.1, 0.3, 1.0, 0.2, 0.1]
    many = np.full(6, 50)
    weighted = PriorSVR(scheme, kernel="linear", C=0.3).fit(rows, y, many)
    with pytest.warns(KnowledgeWarning, match="contradicts"):
        counted = PriorSVR(scheme, kernel="linear", C=0.3).fit(rows, y, counts=many)
    assert counted.objective_ == weighted.objective_


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("loss", ["epsilon_insensitive", "squared"])
def test_a_constant_y_with_a_monotonic_constraint(kernel, loss):
    model = PriorSVR(RISING, kernel=kernel, loss=loss).fit(X[:20], np.full(20, 7.0))
    np.testing.assert_allclose(model.predict(NEW), 7, atol=model.epsilon_ / 10 + 1e-4)


SINE_RNG = np.random.default_rng(0)
SINE_X = SINE_RNG.normal(size=(100, 2))
SINE_Y = np.sin(2 * SINE_X[:, 0]) + 0.2 * SINE_RNG.normal(size=100)


@pytest.mark.parametrize("solver", ["auto", "low_rank", "clarabel"])
def test_epsilon_insensitive_loss_is_svr(solver):
    expected = SVR(C=3, epsilon=0.2, tol=1e-8).fit(SINE_X, SINE_Y)
    model = PriorSVR(C=3, epsilon=0.2, standardize=False, solver=solver).fit(SINE_X, SINE_Y + 1e6)
    np.testing.assert_allclose(model.predict(SINE_X) - 1e6, expected.predict(SINE_X), atol=1e-4)
    assert model.support_.tolist() == expected.support_.tolist()


@pytest.mark.parametrize("solver", ["auto", "clarabel"])
def test_square_loss_is_kernel_ridge_also_on_landmarks(solver):
    model = PriorSVR(
        loss="squared", C=5, gamma=1, standardize=False, fit_intercept=False, solver=solver
    )
    np.testing.assert_allclose(
        model.fit(SINE_X, SINE_Y).predict(SINE_X),
        KernelRidge(0.1, kernel="rbf", gamma=1).fit(SINE_X, SINE_Y).predict(SINE_X),
        atol=1e-4,
    )
    K = rbf_kernel(SINE_X, SINE_X[:9], gamma=1)
    expected = K @ np.linalg.solve(K.T @ K + 0.1 * K[:9], K.T @ SINE_Y)
    np.testing.assert_allclose(
        model.set_params(landmarks=SINE_X[:9]).fit(SINE_X, SINE_Y).predict(SINE_X),
        expected,
        atol=1e-6,
    )


def test_the_epsilon_insensitive_target_is_not_the_median():
    exponential = -np.log((np.arange(4000) + 0.5) / 4000)
    assert PriorSVR(epsilon=0.5).fit(np.zeros((4000, 1)), exponential).predict(
        [[0]]
    ) == pytest.approx(0.8133, abs=1e-3)


@pytest.mark.filterwarnings("ignore:All of y lies")
def test_targets_inside_the_tube_need_no_function():
    assert PriorSVR(epsilon=5).fit(SINE_X, SINE_Y).predict(SINE_X) == pytest.approx(
        (SINE_Y.min() + SINE_Y.max()) / 2
    )


def test_discrepancy_principle():
    model = discrepancy_principle(PriorSVR(loss="squared"), SINE_X, SINE_Y, 0.2)
    assert np.sqrt(np.mean((model.predict(SINE_X) - SINE_Y) ** 2)) == pytest.approx(0.2, rel=1e-3)
    classifier = discrepancy_principle(PriorSVC(), SINE_X, SINE_Y > 0, 0.4)
    assert np.mean(
        np.maximum(1 - np.sign(SINE_Y) * classifier.decision_function(SINE_X), 0)
    ) == pytest.approx(0.4, rel=1e-3)
    with pytest.raises(InputError, match="Lower noise"):
        discrepancy_principle(PriorSVR(loss="squared"), SINE_X, SINE_Y, 5)
    with pytest.raises(InputError, match="Raise noise"):
        discrepancy_principle(PriorSVR(loss="squared", kernel="linear"), SINE_X, SINE_Y, 0.01)


TANH_RNG = np.random.default_rng(0)
TANH_X = pd.DataFrame(TANH_RNG.normal(size=(60, 2)), columns=["dose", "age"])
TANH_Y = np.tanh(2 * TANH_X.dose) + 0.3 * TANH_X.age + TANH_RNG.normal(0, 0.3, 60)


def test_the_defaults_are_those_of_svr_on_a_standardised_y():
    peer = make_pipeline(StandardScaler(), SVR(tol=1e-8))
    peer = TransformedTargetRegressor(peer, transformer=StandardScaler()).fit(TANH_X, 1e5 * TANH_Y)
    model = PriorSVR().fit(TANH_X, 1e5 * TANH_Y)
    np.testing.assert_allclose(model.predict(TANH_X), peer.predict(TANH_X), atol=1)
    assert (model.C_, 10 * model.epsilon_) == pytest.approx([1e5 * np.std(TANH_Y)] * 2)


@pytest.mark.parametrize("loss", ["epsilon_insensitive", "squared"])
@pytest.mark.parametrize("knowledge", ["none", "bound", "monotone", "constraint"])
@pytest.mark.slow
def test_unit_and_origin(loss, knowledge):
    def predictions(unit, origin):
        scheme = {
            "bound": make_scheme("bound", region="dose > 0.5", at_least=origin + 0.6 * unit),
            "monotone": make_scheme("monotone", column="dose"),
        }.get(knowledge, "original")
        model = PriorSVR(scheme, loss=loss, kernel="rbf")
        if knowledge == "constraint":
            opened = model.formulate(TANH_X, origin + unit * TANH_Y)
            opened.add(opened.F(TANH_X[:1]) == origin + unit)
            model = opened.solve()
            assert model.C == "scale"
        else:
            model.fit(TANH_X, origin + unit * TANH_Y)
        return (model.predict(TANH_X) - origin) / unit

    expected = predictions(1, 0)
    for unit, origin in [(1e5, 3e6), (3e-7, -1e-4)]:
        np.testing.assert_allclose(predictions(unit, origin), expected, atol=1e-4)


@pytest.mark.parametrize("unit", [1e-3, 1, 1e3])
def test_the_default_C_of_a_repeated_table_follows_the_unit_of_y(unit):
    random = np.random.default_rng(0)
    X = random.integers(0, 3, (90, 2)).astype(float)
    y = X[:, 0] + random.normal(size=90)
    thrice = PriorSVR().fit(np.tile(X, (3, 1)), np.tile(unit * y, 3))
    assert pytest.approx(unit * y.std() / 3) == thrice.C_


def test_a_scheme_given_by_name_takes_nested_parameters():
    assert PriorSVR("lin").set_params(scheme__fn_cost=3).scheme.fn_cost == 3


@pytest.mark.parametrize(
    "scheme",
    [make_scheme("bound", region="x1 > 1", at_least=1.0), make_scheme("monotone", column="x1")],
)
def test_with_the_default_C_the_unit_of_the_weights_does_not_matter(scheme):
    rng = np.random.default_rng(0)
    X, weight = rng.normal(size=(150, 2)), rng.uniform(0.5, 2, 150)
    y = X @ [2, 1] + rng.normal(size=150)
    usual, large = (PriorSVR(scheme).fit(X, y, unit * weight).predict(X) for unit in (1, 1000))
    np.testing.assert_allclose(large, usual, atol=1e-3)
