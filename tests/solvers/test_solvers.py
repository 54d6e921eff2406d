"""The native solvers, against cvxpy and against transcriptions that share no code with them."""

import warnings

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning
from sklearn.kernel_approximation import Nystroem
from sklearn.svm import SVC

from priorsvm import PriorSVC, make_scheme
from priorsvm._decision.choice import idle_actions
from priorsvm._problem.definition import Problem, ProblemRows
from priorsvm._problem.losses import Hinge
from priorsvm._solvers.certificate import optimal_intercept
from priorsvm.exceptions import InfeasibleError, InputError, SolverError
from priorsvm.kernels import Linear
from priorsvm.schemes._cost_matrix import CostMatrix
from tests.conftest import SOLVERS


def curved(rows, columns=4, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, columns))
    return X, (X[:, 0] + np.sin(2 * X[:, -1]) + 0.7 * random.normal(size=rows) > 0.4).astype(int)


SCHEMES = [
    make_scheme("original"),
    make_scheme("lin", fn_cost=20),
    make_scheme("wu_srihari", margin_power=1),
    make_scheme("mangasarian_wild", region="x0 > 0.5", points=15, slope=1),
    make_scheme("mangasarian_wild", region="x0 > 0 and x1 < 1", points=20, slope="learn"),
    make_scheme("utility", region="x1 > 0", region_cost=6, fn_cost=2),
]


@pytest.mark.parametrize("seed", range(60))
def test_native_solvers_agree_with_cvxpy(seed):
    random = np.random.default_rng(seed)
    X, y = curved(70, 3, seed)
    scheme = SCHEMES[seed % 6]
    model = PriorSVC(
        scheme,
        C=10.0 ** (seed // 6 - 3),
        kernel=str(random.choice(["rbf", "linear", "poly", "laplacian", "spline"])),
        slack_power=random.choice([1, 1, 2]),
        fit_intercept=bool(random.integers(2)),
    )
    data = {
        "sample_weight": random.integers(0, 4, 70),
        "confidence": random.uniform(0.2, 1, 70) if scheme.uses_confidence else None,
    }
    expected = model.set_params(solver="clarabel").fit(X, y, **data).objective_
    optimum = pytest.approx(expected, rel=2e-4)

    model.set_params(solver="low_rank").fit(X, y, **data)
    assert (model.solver_, model.objective_) == ("low_rank", optimum)

    model.set_params(solver="working_set").fit(X, y, **data)
    assert model.objective_ == optimum
    if model.C <= 10:
        assert model.solver_ == "working_set"
    elif model.solver_ != "working_set":
        # At a large C it may run out of time and hand over, which max_iter forbids. It must then
        # own up to a gap that covers its distance from the optimum.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model.set_params(max_iter=1000).fit(X, y, **data)
        assert model.solver_ == "working_set"
        assert model.objective_ * (1 - model.duality_gap_) <= expected * (1 + 1e-8)
        assert expected <= model.objective_ * (1 + 1e-8)


@pytest.mark.parametrize("power", [1, 1.2, 1.5, 2, 3, 5.5])
@pytest.mark.parametrize("solver", ["auto", "clarabel"])
def test_any_slack_power_against_a_transcription(power, solver):
    X, y = curved(40, 2)
    values, vectors = np.linalg.eigh(np.exp(-cdist(X, X, "sqeuclidean")))
    theta, b = cp.Variable(40), cp.Variable()
    F = vectors * np.sqrt(values.clip(0)) @ theta + b
    loss = np.where(y, 3, 1) @ cp.pos(1 - cp.multiply(2 * y - 1, F)) ** power
    expected = cp.Problem(cp.Minimize(cp.sum_squares(theta) / 2 + 2 * loss)).solve(cp.CLARABEL)
    model = PriorSVC(
        make_scheme("lin", fn_cost=3),
        C=2,
        gamma=1,
        standardize=False,
        slack_power=power,
        solver=solver,
    ).fit(X, y)
    assert model.objective_ == pytest.approx(expected, rel=1e-6)
    np.testing.assert_allclose(model.decision_function(X), F.value, atol=2e-3)


@pytest.mark.parametrize(
    ("settings", "shift", "spread"),
    [
        ({}, 0, 1),
        ({"C": 1000}, 0, 1),
        ({"tol": 1e-9}, 0, 1),
        ({}, 1e6, 1),
        ({}, 0, 1e5),
        ({"fit_intercept": False}, 0, 1),
        ({"slack_power": 2}, 0, 1),
    ],
    ids=str,
)
def test_reported_objective_and_gap_are_true_in_double_precision(settings, shift, spread):
    X, y = curved(2500)
    X = X + shift
    X[::2, 1] += spread - 1
    require_true_certificate(X, y, **settings)


@pytest.mark.parametrize("settings", [{}, {"fit_intercept": False}, {"slack_power": 2}], ids=str)
@pytest.mark.parametrize("positives", [1, 300])
def test_a_start_from_a_sample_ends_at_the_optimum(settings, positives):
    X, _ = curved(10_500, 3)
    require_true_certificate(X, X[:, 0] >= np.sort(X[:, 0])[-positives], **settings)


@pytest.mark.parametrize("C", [1, 100])
def test_a_few_outliers_that_lose_digits_leave_the_certificate_true(C):
    X, y = curved(2500)
    X[:4, 0] += 300  # near each other, and with both labels
    y[:4] = [0, 1, 0, 1]
    require_true_certificate(X, y, C=C)


@pytest.mark.parametrize("rows", [300, 2000])
def test_columns_that_are_mostly_one_value_leave_the_certificate_true(rows):
    X, y = curved(rows, 30)
    require_true_certificate(np.where(X > 0.8, X, 3), y, C=10)


def require_true_certificate(X, y, **settings):
    model = PriorSVC(gamma=0.25, standardize=False, solver="working_set", **settings).fit(X, y)
    coef, q = model.dual_coef_[0], model.slack_power
    f = np.exp(-0.25 * cdist(X, X[model.support_], "sqeuclidean")) @ coef
    squared_norm = coef @ f[model.support_]
    primal = squared_norm / 2 + model.C * np.sum(
        np.maximum(1 - (2 * y - 1) * (f + model.intercept_), 0) ** q
    )
    dual = np.abs(coef).sum() - squared_norm / 2 - (q == 2) * coef @ coef / (4 * model.C)
    assert model.solver_ == "working_set"
    assert model.objective_ == pytest.approx(primal, rel=1e-10)
    assert (primal - dual) / primal <= model.duality_gap_ + 1e-11 <= model.tol + 1e-11
    np.testing.assert_allclose(model.decision_function(X), f + model.intercept_, atol=1e-7)


@pytest.mark.parametrize("scheme", [SCHEMES[4], SCHEMES[5]], ids=["learned slopes", "utility"])
@pytest.mark.parametrize("power", [1, 2])
def test_the_two_native_solvers_agree_beyond_one_block(scheme, power):
    X, y = curved(3000, 2)
    fits = [
        PriorSVC(scheme, slack_power=power, solver=solver).fit(X, y)
        for solver in ("working_set", "low_rank")
    ]
    assert [fit.solver_ for fit in fits] == ["working_set", "low_rank"]
    assert fits[0].objective_ == pytest.approx(fits[1].objective_, rel=2e-4)


@pytest.mark.parametrize("rows", [300, 30_000])
def test_landmarks_equal_a_linear_fit_on_nystroem_features(rows):
    X, y = curved(rows, 8)
    mapping = Nystroem(gamma=0.1, n_components=300 if rows > 300 else 20, random_state=0).fit(X)
    model = PriorSVC(gamma=0.1, standardize=False, landmarks=mapping.components_).fit(X, y)
    linear = PriorSVC(kernel="linear", standardize=False).fit(mapping.transform(X), y)
    assert model.objective_ == pytest.approx(linear.objective_, rel=2e-4)


@pytest.mark.parametrize("gamma", [0.1, 0.003], ids=["starts in single", "too close for single"])
def test_streamed_landmarks_reach_digits_that_single_precision_lacks(gamma):
    X, y = curved(30_000, 8)
    mapping = Nystroem(gamma=gamma, n_components=300, random_state=0).fit(X)
    settings = {"standardize": False, "tol": 1e-8, "slack_power": 2}
    model = PriorSVC(gamma=gamma, landmarks=mapping.components_, **settings).fit(X, y)
    linear = PriorSVC(kernel="linear", **settings).fit(mapping.transform(X), y)
    assert model.duality_gap_ <= 1e-8
    assert model.objective_ == pytest.approx(linear.objective_, rel=2e-8)


def test_rare_costly_rows_and_meshes_are_among_the_landmarks():
    X, y = curved(5000, 2)
    X[:3], y[:3] = [[9, 9], [9.1, 9], [9, 9.1]], 1
    scheme = make_scheme("utility", region="x0 > 8", region_cost=50)
    scheme += make_scheme("mangasarian_wild", region="x1 < -2", points=[[0, -9]] * 3, weight=5)
    assert PriorSVC(scheme, landmarks=20).fit(X, y).decision_function([[9, 9], [0, -9]]).min() > 0.9


def test_auto_picks_by_structure():
    X, y = curved(500)
    picks = [
        ({}, "working_set"),
        ({"kernel": "linear"}, "low_rank"),
        ({"landmarks": 20}, "low_rank"),
        ({"loss": "logistic"}, "low_rank"),
        ({"penalty": "l1", "landmarks": 20}, "clarabel"),
    ]
    assert [PriorSVC(**settings).fit(X, y).solver_ for settings, _ in picks] == [
        solver for _, solver in picks
    ]
    assert PriorSVC().fit(*curved(60_000, 1)).solver_ == "low_rank"


@pytest.mark.parametrize(
    "settings",
    [{}, {"kernel": "linear"}, {"landmarks": 30}, {"loss": "logistic"}, {"solver": "clarabel"}],
    ids=str,
)
def test_sparse_rows_give_the_dense_model(settings):
    X, y = curved(200, 12)
    X[np.abs(X) < 1] = 0
    X[:, 5] += 1e7
    model = PriorSVC(SCHEMES[5] + SCHEMES[3], **settings)
    expected = model.fit(X, y).decision_function(X)
    np.testing.assert_allclose(model.decision_function(sparse.csc_matrix(X)), expected)
    model.fit(sparse.csr_array(X), y)
    for rows in (X, sparse.coo_array(X), X[:1]):
        np.testing.assert_allclose(
            model.decision_function(rows), expected[: rows.shape[0]], atol=2e-3
        )


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_wide_sparse_rows_are_not_densified(kernel):
    random = np.random.default_rng(0)
    places = (np.arange(600).repeat(20), random.integers(1_000_000, size=12_000))
    X = sparse.csr_array((random.random(12_000), places), shape=(600, 1_000_000))
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    y = np.arange(600) % 2
    model = PriorSVC(kernel=kernel, gamma=0.1, standardize=False).fit(X, y)
    np.testing.assert_allclose(
        model.decision_function(X),
        SVC(kernel=kernel, gamma=0.1).fit(X, y).decision_function(X),
        atol=1e-2,
    )


@pytest.mark.parametrize("solver", ["working_set", "low_rank"])
def test_warm_starts_save_work_and_change_no_optimum(solver):
    X, y = curved(3000, 3)
    warm = PriorSVC(
        "lin",
        warm_start=True,
        solver=solver,
        loss="hinge" if solver == "working_set" else "logistic",
    )
    warm.fit(X, y)
    for change in ({"C": 1.2}, {"scheme__fn_cost": 1.1}):
        cold = PriorSVC(**warm.set_params(**change).get_params(deep=False)).fit(X, y)
        assert warm.fit(X, y).objective_ == pytest.approx(cold.objective_, rel=2e-4)
    assert warm.fit(X, y).n_iter_ < cold.n_iter_
    assert warm.fit(X, 1 - y).objective_ == pytest.approx(cold.fit(X, 1 - y).objective_, rel=2e-4)


@pytest.mark.parametrize("solver", ["working_set", "low_rank", "clarabel"])
def test_an_iteration_limit_warns(solver):
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        model = PriorSVC(C=100, max_iter=1, solver=solver).fit(
            *curved(200 if solver == "clarabel" else 1500)
        )
    assert model.duality_gap_ > model.tol


@pytest.mark.parametrize("solver", SOLVERS)
def test_hard_margin(solver):
    model = PriorSVC(C=np.inf, kernel="linear", standardize=False, solver=solver)
    model.fit([[0], [1], [1.2], [3]], [0, 0, 1, 1])
    assert model.objective_ == pytest.approx(10**2 / 2, rel=1e-4)
    with pytest.raises(InfeasibleError, match="hard margin"):
        model.fit([[0], [1], [2], [3]], [0, 1, 0, 1])


def test_hard_margin_on_the_checkerboard_matches_svc():
    X = np.array([(a, b) for a in np.arange(-0.75, 1, 0.5) for b in np.arange(-0.75, 1, 0.5)])
    y = np.floor(2 * X).sum(axis=1) % 2
    probe = np.random.default_rng(0).uniform(-1, 1, (50, 2))
    found = PriorSVC(C=np.inf, gamma=5, standardize=False).fit(X, y).decision_function(probe)
    np.testing.assert_allclose(
        found, SVC(C=1e9, gamma=5, tol=1e-8).fit(X, y).decision_function(probe), atol=1e-4
    )


def test_solvers_refuse_what_they_cannot_express(noisy):
    for settings in (
        {"solver": "osqp", "loss": "logistic"},
        {"solver": "working_set", "landmarks": 5},
        {"solver": "low_rank", "penalty": "l1"},
    ):
        with pytest.raises(InputError, match='solver="auto"'):
            PriorSVC(**settings).fit(*noisy)


def test_the_handed_over_problem_can_be_extended(noisy):
    X, y = noisy
    model = PriorSVC().formulate(X, y)
    F, problem = model.F(X), model.problem
    problem.solve(cp.CLARABEL)
    np.testing.assert_allclose(F.value, PriorSVC().fit(X, y).decision_function(X), atol=1e-4)
    extended = cp.Problem(problem.objective, [*problem.constraints, F[:5] >= 3])
    assert extended.solve(cp.CLARABEL) > problem.value + 1


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("solver", ["auto", "clarabel"])
def test_the_gap_allows_for_an_enormous_optimal_offset(solver):
    X, y = curved(200, 3)
    optimum = PriorSVC(kernel="linear", standardize=False).fit(X, y).objective_
    model = PriorSVC(kernel="linear", standardize=False, solver=solver).fit(
        sparse.csr_array(X + np.array([1e7, 0, 0])), y
    )
    assert model.objective_ * (1 - model.duality_gap_) <= optimum * (1 + 1e-6)


def test_a_kernel_beyond_double_precision_is_refused_and_the_last_fit_stays():
    X, y = curved(25)
    model = PriorSVC(kernel="poly", C=1e4, standardize=False, gamma=1).fit(X, y)
    before = model.decision_function(X)
    with pytest.raises(SolverError, match="Scale the columns"):
        model.fit(X + 1e4, y)
    np.testing.assert_array_equal(model.decision_function(X), before)


def test_a_fit_that_only_just_misses_tol_warns_and_is_right():
    X, y = curved(60)
    with pytest.warns(ConvergenceWarning, match="within 1% of the optimum"):
        model = PriorSVC(gamma=1, standardize=False, solver="osqp", tol=1e-300).fit(X, y)
    expected = SVC(gamma=1, tol=1e-8).fit(X, y).decision_function(X)
    np.testing.assert_allclose(model.decision_function(X), expected, atol=1e-5)


@pytest.mark.parametrize("prohibitive", [1e3, 1e12, 1e30])
def test_a_prohibitive_cost_makes_no_other_action_look_idle(prohibitive):
    """Each of the first three actions suits one class. The fourth is never best."""
    table = np.array([[0, 1, prohibitive, 2], [1, 0, 1, 2], [1, 1, 0, 2]])
    assert set(idle_actions(CostMatrix(table[None]))) <= {3}
    assert idle_actions(CostMatrix(np.minimum(table, 1e12)[None])) == [3]


@pytest.mark.parametrize("estimate", [-5, -0.1, 0, 0.05, 0.1, 0.2, 5])
def test_the_best_offset_does_not_depend_on_its_estimate(estimate):
    random = np.random.default_rng(0)
    y = random.choice([-1.0, 1.0], 1500)
    f, cost = y / 2 + random.normal(size=1500), random.uniform(1, 2, 1500)
    rows = ProblemRows(f[:, None], y, cost, np.ones(1500), np.empty((1500, 0)))
    corners = y - f
    losses = np.maximum(1 - y * (f + corners[:, None]), 0) @ cost
    found = optimal_intercept(Problem(rows, Linear(), Hinge(1.0)), f, estimate, np.empty(0))
    assert found == pytest.approx(corners[losses.argmin()], abs=1e-12)
