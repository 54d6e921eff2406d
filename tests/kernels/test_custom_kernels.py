"""Derivatives of the built-in kernels, and kernels that a user writes."""

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.svm import SVC

from priorsvm import PriorSVC, PriorSVCCV, PriorSVR, save
from priorsvm.exceptions import InputError
from priorsvm.kernels import (
    Gaussian,
    GaussianMixture,
    Kernel,
    Laplacian,
    Linear,
    Polynomial,
    PowerSeries,
    Spline,
)

SMOOTH = [
    Linear(),
    Gaussian(0.4),
    Polynomial(1, 0.5, 1),
    Polynomial(3, 0.5, 1),
    PowerSeries([1, 0, 2, 0.5]),
    GaussianMixture([0.1, 1], [2, 1]),
    Spline(),
    2 * Gaussian(0.3) * Polynomial(2, 1, 1) + Linear(),
]


@pytest.mark.parametrize("kernel", SMOOTH, ids=repr)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_derivatives_match_differences(kernel, form):
    X, Y = np.random.default_rng(0).normal(size=(2, 7, 3))
    steps = 1e-4 * np.eye(3)

    def by_y(X):
        return (kernel(X, Y + steps[1]) - kernel(X, Y - steps[1])) / 2e-4

    np.testing.assert_allclose(kernel.derivative(form(X), form(Y), None, 1), by_y(X), atol=1e-5)
    for i in (0, 1):
        mixed = (by_y(X + steps[i]) - by_y(X - steps[i])) / 2e-4
        np.testing.assert_allclose(kernel.derivative(form(X), form(Y), i, 1), mixed, atol=1e-5)


def test_a_kernel_with_corners_has_no_derivative():
    with pytest.raises(InputError, match="Laplacian.*no derivative"):
        (Laplacian() + Linear()).derivative([[1.0]], [[2.0]], None, 0)


class Cauchy(Kernel):
    def __init__(self, width=2.0):
        self.width = width

    def __call__(self, X, Y):
        return 1 / (1 + cdist(X, Y, "sqeuclidean") / self.width)


class Lifted(Gaussian):
    def __call__(self, X, Y):
        return super().__call__(X, Y) + X @ Y.T


@pytest.mark.parametrize(
    ("kernel", "function"),
    [
        (Cauchy(), Cauchy()),
        (3 * Cauchy() + Linear(), lambda X, Y: 3 * Cauchy()(X, Y) + X @ Y.T),
        (Lifted(0.5), lambda X, Y: np.exp(-0.5 * cdist(X, Y, "sqeuclidean")) + X @ Y.T),
    ],
)
@pytest.mark.parametrize("solver", ["working_set", "low_rank", "clarabel"])
def test_a_subclass_with_only_call_agrees_with_svc(noisy, kernel, function, solver):
    X, y = noisy
    model = PriorSVC(kernel=kernel, standardize=False, solver=solver).fit(X, y)
    peer = SVC(kernel=lambda X, Y: function(X, Y), tol=1e-9).fit(X, y)
    np.testing.assert_allclose(
        model.decision_function(X + 1), peer.decision_function(X + 1), atol=1e-4
    )


def test_a_subclass_can_be_tuned_and_used_in_regression(noisy):
    X, y = noisy
    model = PriorSVC(kernel=Cauchy()).set_params(kernel__width=1e-6).fit(X, y)
    assert model.score(X, y) == 1  # so narrow a kernel memorises each row
    assert PriorSVCCV(kernels=[Cauchy(1e-6), Cauchy(4)]).fit(X, y).best_params_["kernel"][0] == "1"
    assert PriorSVR(kernel=Cauchy(), C=10).fit(X, X[:, 0]).score(X, X[:, 0]) > 0.95


def test_errors_in_a_subclass_are_named(noisy, tmp_path):
    class Empty(Kernel):
        pass

    class Distance(Kernel):
        def __call__(self, X, Y):
            return cdist(X, Y)

    for kernel, message in [
        (Empty(), "define __call__"),
        (Distance(), "indefinite"),
        (Cauchy, "Call it"),
    ]:
        with pytest.raises(InputError, match=message):
            PriorSVC(kernel=kernel).fit(*noisy)
    with pytest.raises(InputError, match="only the built-in kernels"):
        save(PriorSVC(kernel=Cauchy()).fit(*noisy), tmp_path / "model")


def test_a_fitted_model_keeps_its_own_copy_of_the_kernel(noisy):
    X, y = noisy
    kernel = Cauchy()
    model = PriorSVC(kernel=kernel).fit(X, y)
    before = model.decision_function(X)
    kernel.width = 100
    np.testing.assert_array_equal(model.decision_function(X), before)
