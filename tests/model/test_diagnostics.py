"""Warnings and errors about schemes, weights and C."""

import warnings

import dask.array as da
import numpy as np
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from priorsvm import OnlinePriorSVC, PriorSVC, PriorSVCCV, PriorSVR, make_scheme
from priorsvm.exceptions import DataWarning, InputError, KnowledgeWarning
from tests.estimators.line import X, Y, line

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


def test_small_weights_and_a_tiny_C_are_reported_on_dask_too(noisy):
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


WORDS = np.where(Y, "ill", "well")


def test_a_guessed_positive_class_is_refused():
    with pytest.raises(InputError, match="'ill', 'well' is the positive class"):
        line(make_scheme("lin", fn_cost=3)).fit(X, WORDS)
    with warnings.catch_warnings(action="error"):
        line().fit(X, WORDS)
        model = line(make_scheme("lin", fn_cost=3), pos_label="ill").fit(X, WORDS)
    assert model.decision_function([[0]])[0] > 0 and model.classes_[1] == "well"


def test_a_rule_behind_a_scaler_is_reported():
    with pytest.warns(KnowledgeWarning, match=r"x0 > 3.5.*matches no.*from -1.46\d* to 1.46"):
        make_pipeline(StandardScaler(), line(make_scheme("utility", region="x0 > 3.5"))).fit(X, Y)


def test_misspelt_names_get_the_nearest(patients):
    with pytest.raises(InputError, match="Did you mean 'smoker'"):
        PriorSVC(make_scheme("utility", region="smokr == 'yes'")).fit(*patients)
    with pytest.warns(KnowledgeWarning, match="'Yes'.*Did you mean 'yes'"):
        PriorSVC(make_scheme("utility", region="age > 60 or smoker == 'Yes'"), pos_label="ill").fit(
            *patients
        )


def test_a_missing_value_is_never_silently_outside(patients):
    table, y = patients
    table.loc[7, "bmi"] = np.nan
    model = PriorSVC(make_scheme("utility", region="bmi > 20"), pos_label="ill", loss="logistic")
    with pytest.raises(InputError, match="column 'bmi', row 7"):
        model.fit(table, y)
    with pytest.warns(KnowledgeWarning, match="imputed.*'bmi'"):
        model.set_params(missing="impute").fit(table, y)
    with pytest.warns(KnowledgeWarning, match="imputed.*'bmi'"):
        imputed = model.decision_function(table)
    filled = table.fillna({"bmi": table.bmi.mean()})
    np.testing.assert_allclose(imputed, model.fit(filled, y).decision_function(filled), atol=1e-4)
