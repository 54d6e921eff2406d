"""`expansion_`, `coef_` and precomputed kernels."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC, SVR

from priorsvm import OnlinePriorSVC, PriorSVC, PriorSVCCV, PriorSVR, load, make_scheme, save
from priorsvm.exceptions import InputError
from priorsvm.kernels import Linear
from priorsvm.theory import rkhs_norm


@pytest.mark.parametrize(
    "model",
    [
        PriorSVC(make_scheme("mangasarian_wild", region="age > 70")),
        PriorSVC(make_scheme("monotone", column="bmi")),
        PriorSVC(landmarks=15),
        PriorSVC(penalty="l1"),
        OnlinePriorSVC(loss="hinge"),
    ],
    ids=str,
)
def test_centres_and_coefficients_rebuild_the_scores(patients, model):
    X, y = patients
    model.set_params(gamma=0.3, pos_label="ill").fit(X[:150], y[:150])
    f = model.expansion_
    rebuilt = rbf_kernel(f.encode(X), f.centres, gamma=0.3) @ f.coefficients + model.intercept_
    np.testing.assert_allclose(rebuilt, model.decision_function(X), atol=1e-6)
    assert not hasattr(model, "coef_")


def test_the_parts_of_an_average_rebuild_the_log_odds(patients):
    X, y = patients
    model = PriorSVCCV(make_scheme("lin", fn_cost=4), pos_label="ill").fit(X, y)
    f = model.expansion_
    log_odds = np.log(np.divide(*model.predict_proba(X).T[::-1]))
    by_parts = sum(part.sections(X) @ part.coefficients for part in f.parts)
    np.testing.assert_allclose(by_parts + model.intercept_, log_odds, atol=1e-6)
    np.testing.assert_allclose(f.sections(X) @ f.coefficients, by_parts, atol=1e-6)


def test_sections_take_in_the_derivatives_that_a_slope_adds(noisy):
    X, y = noisy
    model = PriorSVC().formulate(X, y)
    model.add(model.slope(X[:4], "x2") == 1)
    fitted = model.solve()
    f = fitted.expansion_
    assert (f.along == 2).sum() == 4
    rebuilt = f.sections(X) @ f.coefficients + fitted.intercept_
    np.testing.assert_allclose(rebuilt, fitted.decision_function(X), atol=1e-8)


@pytest.mark.parametrize(
    "settings",
    [{"kernel": "linear"}, {"kernel": 2 * Linear()}, {"kernel": "linear", "landmarks": 9}],
)
def test_coef_is_in_raw_units(patients, settings):
    X, y = patients
    model = PriorSVC(pos_label="ill", **settings).fit(X, y)
    raw = pd.get_dummies(X, prefix_sep="=", dtype=float)[model.expansion_.columns].to_numpy()
    np.testing.assert_allclose(
        raw @ model.coef_[0] + model.intercept_, model.decision_function(X), atol=1e-8
    )


def test_coef_is_that_of_svc_and_of_the_true_line(noisy):
    X, y = noisy
    ours = PriorSVC(kernel="linear", standardize=False).fit(sparse.csr_array(X), y)
    np.testing.assert_allclose(
        ours.coef_, SVC(kernel="linear", tol=1e-9).fit(X, y).coef_, atol=1e-5
    )
    line = PriorSVR(kernel="linear", C=1e3, epsilon=0).fit(100 * X + 7, X @ [1, 2, 0])
    np.testing.assert_allclose(line.coef_, [[0.01, 0.02, 0]], atol=1e-6)
    assert line.intercept_ == pytest.approx(-0.21, abs=1e-5)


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
