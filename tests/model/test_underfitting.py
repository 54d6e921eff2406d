"""Weights or a C so small that the model learns next to nothing."""

import warnings

import dask.array as da
import numpy as np
import pytest

from priorsvm import OnlinePriorSVC, PriorSVC, PriorSVCCV, PriorSVR
from priorsvm.exceptions import DataWarning

SHARES = np.full(120, 1 / 120)


@pytest.mark.parametrize("model", [PriorSVC(), PriorSVR(C=1), OnlinePriorSVC()], ids=str)
def test_weights_that_sum_to_one_are_reported(noisy, model):
    with pytest.warns(DataWarning, match="sample_weight averages 0.0083"):
        model.fit(*noisy, SHARES)


@pytest.mark.parametrize("model", [PriorSVC(), PriorSVR(C=1)], ids=str)
def test_survey_sized_weights_are_reported_and_counts_are_not(noisy, model):
    heavy = np.full(120, 50)
    with pytest.warns(DataWarning, match="sample_weight averages 50"):
        model.fit(*noisy, heavy)
    with warnings.catch_warnings(action="error"):
        model.fit(*noisy, counts=heavy)


@pytest.mark.parametrize("unit", [1 / 120, 5000])
def test_the_default_regression_does_not_depend_on_the_unit_of_the_weights(noisy, unit):
    X, y = noisy[0], noisy[0][:, 0] + noisy[1]
    weighted = PriorSVR().fit(X, y, np.full(120, unit))
    np.testing.assert_allclose(weighted.predict(X), PriorSVR().fit(X, y).predict(X), atol=1e-3)


def test_light_weights_and_a_tiny_C_are_reported_on_dask_too(noisy):
    X, y, shares = (da.from_array(values, chunks=60) for values in (*noisy, SHARES))
    with pytest.warns(DataWarning, match="sample_weight averages 0.0083"):
        PriorSVC(landmarks=20).fit(X, y, shares)
    with pytest.warns(DataWarning, match="C=0.001"):
        PriorSVC(landmarks=20, C=1e-3).fit(X, y)


@pytest.mark.parametrize("loss", ["hinge", "logistic"])
def test_a_tiny_C_is_reported(noisy, loss):
    with pytest.warns(DataWarning, match="C=0.001.*constant"):
        model = PriorSVC(C=1e-3, loss=loss).fit(*noisy)
    assert len(set(model.predict(noisy[0]))) == 1


def test_settings_that_make_up_for_each_other_are_not_reported(noisy):
    X, y = noisy
    with warnings.catch_warnings(action="error"):
        PriorSVC(C=120).fit(X, y, SHARES)
        PriorSVCCV(Cs=[100, 1000]).fit(X, y, SHARES)
        PriorSVC(C=1e-3).fit(X, y, np.full(120, 1000))
        assert (
            PriorSVC(C=1e-5, kernel="linear", standardize=False).fit(1e3 * X, y).score(1e3 * X, y)
            > 0.7
        )
