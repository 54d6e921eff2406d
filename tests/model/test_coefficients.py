"""`X @ coef_.T + intercept_` is the score of a linear model."""

import numpy as np
import pytest
from sklearn.svm import SVC

from priorsvm import OnlinePriorSVC, PriorSVC, PriorSVCCV, PriorSVR, load, make_scheme, save

RANDOM = np.random.default_rng(0)
X = RANDOM.normal([50, -3, 0], [10, 1, 0.1], (400, 3))
SIGNAL = (X[:, 0] - 50) / 5 + RANDOM.logistic(size=400)
COSTS = make_scheme("lin", fn_cost=5)
MODELS = {
    "hinge": PriorSVC(COSTS),
    "no offset": PriorSVC(fit_intercept=False),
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
    duels = X @ model.coef_.T + model.intercept_
    np.testing.assert_allclose(duels, peer.decision_function(scaled), atol=1e-2)


@pytest.mark.filterwarnings("ignore:.*outliers")
def test_the_flag_for_wild_values_has_no_coefficient():
    rows = np.where((np.arange(400) < 5)[:, None], [999999, -3, 0], X)
    model = PriorSVC(kernel="linear").fit(rows, SIGNAL > 0)
    scores = X @ model.coef_[0] + model.intercept_
    np.testing.assert_allclose(scores, model.decision_function(X), atol=1e-8)
