"""A few rows take shorter routes than a batch, and must get the batch's answers."""

import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse

from priorsvm import PriorSVC, PriorSVCCV
from priorsvm._data.categories import as_categorical, category_name
from priorsvm._io.models.migrations import rounded_category_name
from priorsvm.exceptions import DataWarning
from priorsvm.kernels._learned import InputWarping

WORDS = ["b", None, "é", "", "b"]
CODES = [7, None, 2**60 + 1, 0, 7]
SHARES = [0.1, None, 2.0, -0.0, 0.1]
COLUMNS = [
    *(pd.Series(WORDS, dtype=kind) for kind in (object, "string", pd.ArrowDtype(pa.string()))),
    *(pd.Series(CODES, dtype=kind) for kind in (object, "Int64", pd.ArrowDtype(pa.int64()))),
    *(pd.Series(SHARES, dtype=kind) for kind in (float, "float32", "Float32", "float[pyarrow]")),
    *(pd.Series([True, None, False], dtype=kind) for kind in (object, "boolean")),
    pd.Series([Decimal("1.50"), pd.NA, Decimal("2.00"), np.nan, pd.NaT]),
]
COLUMNS += [column.astype("category") for column in COLUMNS]
COLUMNS.append(pd.Series(pd.arrays.ArrowExtensionArray(pa.array(WORDS).dictionary_encode())))


@pytest.mark.parametrize("spelling", [category_name, rounded_category_name])
@pytest.mark.parametrize("column", COLUMNS, ids=lambda column: str(column.dtype))
def test_a_cell_is_the_same_category_in_a_short_column_and_a_long_one(column, spelling):
    long = pd.concat([column] * 20)
    expected = pd.Series(as_categorical(long, ["known"], spelling)[: len(column)])
    pd.testing.assert_series_equal(pd.Series(as_categorical(column, ["known"], spelling)), expected)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_the_axes_of_one_row_on_between_and_beyond_their_knots(form):
    knots = [np.array([[0.0, 1, 1, 3], [0, 0.2, 0.6, 1]]), np.array([[2.0], [0.5]])]
    axes = InputWarping(sparse.csr_array([[1.0, 0], [-1, 2]]), knots)
    for x in (-1e100, -1, 0, 0.3, 1, 2.5, 3, 9):
        expected = [[np.interp(x, *knots[0])], [0.5]]
        np.testing.assert_allclose(axes(form(np.array([[x, 1.0]]))), expected, atol=1e-15)


def table(rows):
    random = np.random.default_rng(0)
    X = pd.DataFrame({"a": random.normal(size=rows), "n": random.integers(0, 9, rows)})
    X["kind"] = pd.Series(random.choice(["u", "v", "w"], rows)).mask(X.index % 7 == 0)
    X["grade"] = pd.Categorical(random.choice(["low", "high"], rows), ["low", "high"], ordered=True)
    return X, X.a + (X.kind == "u") + random.normal(size=rows) > 0.5


def test_a_tuned_model_gives_each_row_alone_the_risk_it_has_in_a_batch():
    X, y = table(150)
    model = PriorSVCCV(missing="impute").fit(X, y)
    alone = np.vstack([model.predict_proba(X[row : row + 1]) for row in range(40)])
    np.testing.assert_allclose(alone, model.predict_proba(X)[:40], atol=1e-12)
    with pytest.warns(DataWarning, match="'x', not seen in training"):
        model.predict(X[:1].assign(kind="x"))


def test_predicting_does_not_enlarge_a_pickle():
    X, y = table(400)
    model = PriorSVC(missing="impute").fit(X, y)
    before = len(pickle.dumps(model))
    scores = model.decision_function(X)
    assert len(pickle.dumps(model)) < 1.05 * before
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).decision_function(X), scores)
