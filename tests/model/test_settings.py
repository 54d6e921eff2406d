"""Invalid parameters, and precomputed kernels."""

import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC, SVR

from priorsvm import OnlinePriorSVC, PriorSVC, PriorSVCCV, PriorSVR, load, make_scheme, save
from priorsvm.exceptions import InputError
from priorsvm.theory import rkhs_norm
from tests.estimators.line import X, Y, line


@pytest.mark.parametrize(
    "setting",
    [
        {"C": 0},
        {"C": "1"},
        {"C": np.nan},
        {"gamma": -1, "kernel": "rbf"},
        {"kernel": "sigmoid"},
        {"degree": 2.5, "kernel": "poly"},
        {"loss": "square"},
        {"slack_power": 0.5},
        {"penalty": "l0"},
        {"fit_intercept": "no"},
        {"landmarks": 0},
        {"standardize": None},
        {"missing": "drop"},
        {"tol": 0},
        {"max_iter": 0},
        {"scheme": "utilty"},
        {"warm_start": "no"},
    ],
    ids=str,
)
def test_bad_settings_are_named(setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        line(**setting).fit(X, Y)


def test_an_absent_solver_lists_the_present(monkeypatch):
    monkeypatch.setattr("priorsvm._solvers.options._installed", lambda: ["clarabel"])
    for solver in ("ecos", "gurobi"):
        with pytest.raises(InputError, match="'auto', 'working_set', 'low_rank', .*'clarabel'"):
            line(solver=solver).fit(X, Y)


@pytest.mark.parametrize("solver", ["auto", "low_rank", "interior_point", "clarabel"])
def test_a_precomputed_kernel_agrees_with_svc(noisy, solver, tmp_path):
    X, y = noisy
    K = rbf_kernel(X, X[:90])
    weight = np.arange(90) % 3
    peer = SVC(kernel="precomputed", class_weight={1: 3}, tol=1e-9)
    kept = np.flatnonzero(weight)
    peer.fit(K[np.ix_(kept, kept)], y[kept], weight[kept])
    scheme = make_scheme("lin", fn_cost=3)
    model = PriorSVC(scheme, kernel="precomputed", solver=solver).fit(K[:90], y[:90], weight)
    save(model, tmp_path / "model")
    loaded = load(tmp_path / "model")
    np.testing.assert_allclose(
        loaded.decision_function(K), peer.decision_function(K[:, kept]), atol=1e-4
    )
    direct = PriorSVC(scheme, gamma=1 / 3, standardize=False).fit(X[:90], y[:90], weight)
    assert rkhs_norm(loaded) == pytest.approx(rkhs_norm(direct), rel=1e-4)
    assert not hasattr(model, "coef_")


def test_a_precomputed_kernel_serves_regression_searches_and_models(noisy):
    X, y = noisy
    K = rbf_kernel(X)
    direct = PriorSVC(gamma=1 / 3, standardize=False)
    np.testing.assert_allclose(
        PriorSVR(kernel="precomputed", C=1, epsilon=0.1).fit(K, X[:, 0]).predict(K),
        SVR(kernel="precomputed", tol=1e-9).fit(K, X[:, 0]).predict(K),
        atol=1e-4,
    )
    np.testing.assert_array_equal(
        cross_val_score(PriorSVC(kernel="precomputed"), K, y), cross_val_score(direct, X, y)
    )
    scores = []
    for svc, rows in [(PriorSVC(kernel="precomputed"), K), (direct, X)]:
        model = svc.formulate(rows, y)
        model.add(model.F(rows[3:6]) >= 2)
        scores.append(model.solve().decision_function(rows))
    np.testing.assert_allclose(*scores, atol=1e-5)


def test_what_a_precomputed_kernel_cannot_do_is_refused(noisy):
    X, y = noisy
    K = rbf_kernel(X)
    region = make_scheme("utility", region="x0 > 0")
    for model, rows, message in [
        (PriorSVC(kernel="precomputed"), X, r"square.*\(120, 3\)"),
        (PriorSVC(kernel="precomputed"), np.tril(K), "not symmetric"),
        (PriorSVC(kernel="precomputed"), 1 - K, "indefinite"),
        (PriorSVC(region, kernel="precomputed"), K, "need the columns"),
        (PriorSVCCV(kernels=["precomputed"]), K, "GridSearchCV"),
        (OnlinePriorSVC(kernel="precomputed"), K, "works in PriorSVC"),
    ]:
        with pytest.raises(InputError, match=message):
            model.fit(rows, y)
    with pytest.raises(InputError, match="expecting 120 features"):
        PriorSVC(kernel="precomputed").fit(K, y).predict(X)


def test_a_kernel_matrix_in_single_precision_is_accepted(noisy):
    X, y = noisy
    rows = X.astype(np.float32)
    model = PriorSVC(kernel="precomputed").fit(rows @ rows.T, y)
    expected = PriorSVC(kernel="linear", standardize=False).fit(X, y).objective_
    assert model.objective_ == pytest.approx(expected, rel=1e-4)
