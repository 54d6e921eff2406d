"""`expansion_`, and `coef_`: `X @ coef_.T + intercept_` is the score of a linear model."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

from priorsvm import OnlinePriorSVC, PriorSVC, PriorSVCCV, PriorSVR, load, make_scheme, save
from priorsvm.kernels import Linear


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
@pytest.mark.slow
def test_centres_and_coefficients_rebuild_the_scores(patients, model):
    X, y = patients
    model.set_params(gamma=0.3, pos_label="ill").fit(X[:150], y[:150])
    f = model.expansion_
    rebuilt = rbf_kernel(f.encode(X), f.centres, gamma=0.3) @ f.coefficients + model.intercept_
    np.testing.assert_allclose(rebuilt, model.decision_function(X), atol=1e-6)
    assert not hasattr(model, "coef_")


@pytest.mark.parametrize("kernels", [None, ["rbf"]], ids=str)
def test_the_parts_rebuild_the_log_odds(patients, kernels):
    X, y = patients
    scheme = make_scheme("lin", fn_cost=4) + make_scheme("effect", term="age > 60")
    model = PriorSVCCV(scheme, kernels=kernels, pos_label="ill").fit(X, y)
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


RANDOM = np.random.default_rng(0)
X = RANDOM.normal([50, -3, 0], [10, 1, 0.1], (400, 3))
SIGNAL = (X[:, 0] - 50) / 5 + RANDOM.logistic(size=400)
COSTS = make_scheme("lin", fn_cost=5)
MODELS = {
    "hinge": PriorSVC(COSTS),
    "no intercept": PriorSVC(fit_intercept=False),
    "logistic": PriorSVC(COSTS, loss="logistic"),
    "first class positive": PriorSVC(COSTS, loss="logistic", pos_label=0),
    "cap": PriorSVC(make_scheme("rate_limit", mistake="miss", cap=0.05), loss="logistic"),
    "guarantee": PriorSVC(make_scheme("guarantee", mistake="miss", cap=0.1)),
    "ignored region": PriorSVC(make_scheme("utility", region="x0 > 55", region_cost=3), ignore=[0]),
    "tuned": PriorSVCCV(COSTS, kernels=["linear"], Cs=[1]),
    "online": OnlinePriorSVC(COSTS, loss="logistic"),
}


@pytest.mark.parametrize("name", MODELS)
def test_classifiers(name, tmp_path):
    model = MODELS[name] if name == "tuned" else MODELS[name].set_params(kernel="linear")
    model.fit(X, (SIGNAL > 0).astype(int))
    save(model, tmp_path / "m")
    for each in (model, load(tmp_path / "m")):
        scores = X[:, -each.coef_.size :] @ each.coef_[0] + each.intercept_
        np.testing.assert_allclose(scores, each.decision_function(X), atol=1e-8)


def test_regression():
    model = PriorSVR(kernel="linear").fit(X, SIGNAL)
    np.testing.assert_allclose(X @ model.coef_[0] + model.intercept_, model.predict(X), atol=1e-8)


def test_many_classes_as_svc():
    y = np.digitize(SIGNAL, [-1, 1])
    scaled = (X - X.mean(axis=0)) / X.std(axis=0)
    peer = SVC(kernel="linear", tol=1e-8, decision_function_shape="ovo").fit(scaled, y)
    model = PriorSVC(kernel="linear").fit(X, y)
    pairwise = X @ model.coef_.T + model.intercept_
    np.testing.assert_allclose(pairwise, peer.decision_function(scaled), atol=1e-2)


@pytest.mark.filterwarnings("ignore:.*outliers")
def test_the_outlier_indicator_has_no_coefficient():
    rows = np.where((np.arange(400) < 5)[:, None], [999999, -3, 0], X)
    model = PriorSVC(kernel="linear").fit(rows, SIGNAL > 0)
    scores = X @ model.coef_[0] + model.intercept_
    np.testing.assert_allclose(scores, model.decision_function(X), atol=1e-8)
