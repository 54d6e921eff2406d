"""Kernel values, by every route that computes them."""

import numpy as np
import pytest
from scipy import sparse
from scipy.integrate import quad
from sklearn.metrics import pairwise
from sklearn.svm import SVC

from priorsvm import PriorSVC
from priorsvm.exceptions import InputError
from priorsvm.kernels import (
    Custom,
    Gaussian,
    GaussianMixture,
    Laplacian,
    Linear,
    Polynomial,
    PowerSeries,
    Spline,
)
from priorsvm.kernels._prepared import prepare
from priorsvm.kernels._simd import JIT_ENABLED


def rbf(gamma):
    return lambda A, B: pairwise.rbf_kernel(A, B, gamma=gamma)


KERNELS = [
    (Linear(), pairwise.linear_kernel),
    (Gaussian(0.3), rbf(0.3)),
    (Laplacian(0.3), lambda A, B: pairwise.laplacian_kernel(A, B, gamma=0.3)),
    (Polynomial(3, 0.2, 1), lambda A, B: (0.2 * A @ B.T + 1) ** 3),
    (GaussianMixture([0.1, 2], [3, 1]), lambda A, B: 3 * rbf(0.1)(A, B) + rbf(2)(A, B)),
    (PowerSeries([1, 0, 0.5]), lambda A, B: 1 + 0.5 * (A @ B.T) ** 2),
    (Gaussian(1) + 0.5 * Linear(), lambda A, B: rbf(1)(A, B) + A @ B.T / 2),
    (Gaussian(1) * Linear(), lambda A, B: rbf(1)(A, B) * (A @ B.T)),
    (Custom(rbf(0.7)), rbf(0.7)),
]
every_kernel = pytest.mark.parametrize(
    ("kernel", "formula"), KERNELS, ids=[type(k).__name__ for k, _ in KERNELS]
)


@every_kernel
@pytest.mark.parametrize(("rows", "centres", "columns"), [(1, 1, 1), (33, 7, 3), (300, 131, 40)])
def test_every_route_gives_the_formula(kernel, formula, rows, centres, columns):
    random = np.random.default_rng(0)
    A = random.normal(size=(rows, columns))
    B = random.normal(size=(centres, columns))
    coef = random.normal(size=centres)
    expected = formula(A, B)
    close = {"atol": 1e-12 * max(np.abs(expected).max(), 1)}
    np.testing.assert_allclose(kernel(A, B), expected, **close)
    np.testing.assert_allclose(kernel._diagonal(A), formula(A, A).diagonal(), **close)
    for form in (np.asarray, sparse.csr_array):
        points = prepare(kernel, form(A))
        np.testing.assert_allclose(points.matrix(points.like(form(B))).T, expected, **close)
        np.testing.assert_allclose(
            points.times(points.like(form(B)), coef), expected @ coef, **close
        )


def test_the_compiled_exponential_over_its_range():
    x = np.linspace(-9, 9, 1001)[:, None]
    points, expected = prepare(Gaussian(1.0), x), np.exp(-(x[:, 0] ** 2))
    np.testing.assert_allclose(points.matrix(points.take([500]))[0], expected, rtol=1e-13)
    single = points.to_float32()
    np.testing.assert_allclose(
        single.matrix(single.take([500]))[0], expected, rtol=2e-5, atol=1e-17
    )


@every_kernel
def test_fits_agree_with_svc_on_the_gram_matrix(noisy, kernel, formula):
    X, y = noisy
    expected = (
        SVC(kernel="precomputed", tol=1e-7).fit(formula(X, X), y).decision_function(formula(X, X))
    )
    np.testing.assert_allclose(
        PriorSVC(kernel=kernel, standardize=False).fit(X, y).decision_function(X),
        expected,
        atol=2e-3,
    )


def test_spline_is_its_integral_and_positive_semidefinite():
    integral = quad(lambda t: (0.7 - t) * (1.5 - t), 0, 0.7)[0]
    assert Spline()([[0.7], [-0.7]], [[1.5], [-1.5]]).ravel() == pytest.approx(
        [2.05 + integral, -0.05, -0.05, 2.05 + integral]
    )
    assert np.linalg.eigvalsh(Spline()(np.random.default_rng(0).normal(size=(80, 2))))[0] > -1e-9


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (PowerSeries([1, -1]), "coefficients"),
        (GaussianMixture([1, 2], [1]), "one entry for each"),
        (-1 * Linear(), "factor"),
        (Polynomial(2, 1, -3), "indefinite"),
        (lambda A, B: A, "returned shape"),
        (lambda A, B: np.add.outer(A[:, 0], 2 * B[:, 0]), "not symmetric"),
    ],
)
def test_bad_kernels(noisy, kernel, message):
    with pytest.raises(InputError, match=message):
        PriorSVC(kernel=kernel).fit(*noisy)


@pytest.mark.parametrize("spread", [1, 1e3, 1e9])
def test_the_laplacian_keeps_its_digits_in_clusters_far_apart(spread):
    random = np.random.default_rng(0)
    X = random.normal(size=(70, 5)) + spread * random.choice([-1, 1], (70, 1))
    expected = np.exp(-0.4 * np.abs(X[:, None] - X).sum(axis=2))
    points = prepare(Laplacian(0.4), X)
    np.testing.assert_allclose(points.matrix(points), expected, atol=1e-10)
    single = points.to_float32()
    np.testing.assert_allclose(single.matrix(single), expected, atol=1e-5)


@pytest.mark.parametrize(("rows", "centres"), [(1, 1), (33, 7), (129, 128), (700, 300)])
def test_skipping_column_modes_changes_no_kernel_value(rows, centres):
    random = np.random.default_rng(0)
    usual = random.normal(size=40)
    X = usual + random.normal(size=(1000, 40)) * (random.random((1000, 40)) < 0.15)
    X[0], X[-1] = usual, usual + 0.1  # a row with no entries, and one with all
    A, B, coef = X[:rows], X[-centres:], random.normal(size=centres)
    expected = rbf(0.1)(B, A)
    exact = prepare(Gaussian(0.1), X)
    assert getattr(exact, "skips_zeros", not JIT_ENABLED)
    for points, digits in ((exact, 1e-12), (exact.to_float32(), 1e-4)):
        left, right = points.take(slice(rows)), points.take(slice(-centres, None))
        np.testing.assert_allclose(left.matrix(right), expected, atol=digits)
        np.testing.assert_allclose(left.times(right, coef), coef @ expected, atol=digits)
        np.testing.assert_allclose(right.matrix(left), expected.T, atol=digits)
