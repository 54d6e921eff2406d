"""Datetimes, durations and stray text in numeric columns."""

from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression

import priorsvm
from priorsvm import PriorSVC, make_scheme
from priorsvm._data.conversion import as_table
from priorsvm.exceptions import FileError, InputError
from priorsvm.files import read_table
from tests.data.tables import DATED, DATES, DAYS, FULL, INCOMPLETE, ROWS, TIME_FORMS, Y, reloaded

pytestmark = pytest.mark.filterwarnings(
    "error::priorsvm.exceptions.DataWarning", "error::priorsvm.exceptions.KnowledgeWarning"
)


@pytest.mark.parametrize("form", TIME_FORMS)
def test_times_are_fitted_as_their_days(form, tmp_path):
    rows, in_days = TIME_FORMS[form], FULL.assign(t=DAYS)
    model = reloaded(PriorSVC().fit(rows, Y), tmp_path)
    assert_allclose(
        model.decision_function(rows), PriorSVC().fit(in_days, Y).decision_function(in_days)
    )
    with pytest.raises(InputError, match="'t' held d.* in training, but X has '18"):
        model.predict(in_days)


def test_arrays_and_lists_may_hold_dates():
    column = DATED[["t"]].to_numpy("datetime64[ns]")
    for rows in (column, [[date] for date in DATES], [[date, 1.5] for date in DATES]):
        assert_array_equal(as_table(rows)["x0"], DAYS)


def test_new_dates_may_be_text_or_missing_values():
    model = PriorSVC(missing="impute").fit(DATED, Y)
    texts = pd.Series([date.isoformat() for date in DATES]).mask(Y == 1)
    expected = model.decision_function(DATED.assign(t=DATED.t.mask(Y == 1)))
    assert_allclose(model.decision_function(FULL.assign(t=texts)), expected)
    for text in ("01/02/2020", "2020-02-30"):
        with pytest.raises(InputError, match=f"'t' held dates .* '{text}' in row 0"):
            model.predict(FULL.assign(t=text))
    with pytest.raises(InputError, match="'x' of X holds dates"):
        model.predict(DATED.assign(x=DATED.t))


@pytest.mark.slow
@pytest.mark.usefixtures("untuned_baselines")
def test_compare_takes_dates_and_missing_values():
    rows = DATED.assign(x=INCOMPLETE.x)
    costs = make_scheme("utility", region="t >= '2021-01-01' or missing(x)")
    models = [PriorSVC(costs, loss="logistic"), LogisticRegression(max_iter=5000)]
    priorsvm.compare(models, rows, Y, cv=2, repeats=1, missing="impute")
    priorsvm.compare(models[1], DATED[["t", "x"]], Y, costs=costs, cv=2, repeats=1)


@pytest.mark.parametrize(
    ("values", "stray"),
    [([">9", *"1234567890", "oops"], "oops"), ([*map(str, range(1, 99)), "<0.5"], "<0.5")],
)
def test_a_stray_text_value_is_refused(values, stray):
    with pytest.raises(InputError, match=f"holds numbers, but also '{stray}'"):
        PriorSVC().fit(FULL.assign(n=np.resize(values, ROWS)), Y)


@pytest.mark.parametrize(
    ("values", "frame_is_refused", "file_is_refused"),
    [
        ([*"123x"] * 5, False, True),  # three distinct numbers for a word
        ([*"12345", *"xxx"] * 5, True, True),  # five
        ([*"121x"], False, True),  # a single row with a word
        ([*"1212x"] * 4, True, True),  # words in a fifth of the rows
        ([*"12x"] * 5, False, False),
        ([*"12x", None, None] * 4, True, False),  # a frame's missing values count among its rows
        ([*"12345", "6+"] * 4, False, False),  # interval labels
        ([*"12345", "1e1", "20+"] * 4, False, True),
    ],
)
def test_frames_and_files_have_their_own_limits_for_stray_text(
    values, frame_is_refused, file_is_refused, tmp_path
):
    X = pd.DataFrame({"x": np.arange(len(values)), "grade": values})
    X.to_csv(tmp_path / "rows.csv", index=False)
    with pytest.raises(InputError, match="holds numbers") if frame_is_refused else nullcontext():
        PriorSVC(missing="impute").fit(X, X["x"] % 2)
    with pytest.raises(FileError, match="among numbers") if file_is_refused else nullcontext():
        read_table(tmp_path / "rows.csv")
