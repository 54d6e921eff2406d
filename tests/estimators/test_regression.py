import numpy as np
import pytest
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVR

from priorsvm import PriorSVC, PriorSVR
from priorsvm.exceptions import InputError
from priorsvm.theory import discrepancy_principle

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(100, 2))
Z = np.sin(2 * X[:, 0]) + 0.2 * RANDOM.normal(size=100)


@pytest.mark.parametrize("solver", ["auto", "low_rank", "clarabel"])
def test_epsilon_insensitive_loss_is_svr(solver):
    expected = SVR(C=3, epsilon=0.2, tol=1e-8).fit(X, Z)
    model = PriorSVR(C=3, epsilon=0.2, standardize=False, solver=solver).fit(X, Z + 1e6)
    np.testing.assert_allclose(model.predict(X) - 1e6, expected.predict(X), atol=1e-4)
    assert model.support_.tolist() == expected.support_.tolist()


@pytest.mark.parametrize("solver", ["auto", "clarabel"])
def test_square_loss_is_kernel_ridge_also_on_landmarks(solver):
    model = PriorSVR(
        loss="squared", C=5, gamma=1, standardize=False, fit_intercept=False, solver=solver
    )
    np.testing.assert_allclose(
        model.fit(X, Z).predict(X),
        KernelRidge(0.1, kernel="rbf", gamma=1).fit(X, Z).predict(X),
        atol=1e-4,
    )
    K = rbf_kernel(X, X[:9], gamma=1)
    expected = K @ np.linalg.solve(K.T @ K + 0.1 * K[:9], K.T @ Z)
    np.testing.assert_allclose(
        model.set_params(landmarks=X[:9]).fit(X, Z).predict(X), expected, atol=1e-6
    )


def test_the_epsilon_insensitive_target_is_not_the_median():
    exponential = -np.log((np.arange(4000) + 0.5) / 4000)
    assert PriorSVR(epsilon=0.5).fit(np.zeros((4000, 1)), exponential).predict(
        [[0]]
    ) == pytest.approx(0.8133, abs=1e-3)


@pytest.mark.filterwarnings("ignore:All of y lies")
def test_targets_inside_the_tube_need_no_function():
    assert PriorSVR(epsilon=5).fit(X, Z).predict(X) == pytest.approx((Z.min() + Z.max()) / 2)


def test_discrepancy_principle():
    model = discrepancy_principle(PriorSVR(loss="squared"), X, Z, 0.2)
    assert np.sqrt(np.mean((model.predict(X) - Z) ** 2)) == pytest.approx(0.2, rel=1e-3)
    classifier = discrepancy_principle(PriorSVC(), X, Z > 0, 0.4)
    assert np.mean(
        np.maximum(1 - np.sign(Z) * classifier.decision_function(X), 0)
    ) == pytest.approx(0.4, rel=1e-3)
    with pytest.raises(InputError, match="Lower noise"):
        discrepancy_principle(PriorSVR(loss="squared"), X, Z, 5)
    with pytest.raises(InputError, match="Raise noise"):
        discrepancy_principle(PriorSVR(loss="squared", kernel="linear"), X, Z, 0.01)
