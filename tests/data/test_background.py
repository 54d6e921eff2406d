"""The summaries of the training columns that a model keeps, for explanations and warnings."""

import pickle

import numpy as np
import pytest

import priorsvm
from priorsvm import PriorSVC
from priorsvm._data.background import Background
from priorsvm._data.intake import as_table
from priorsvm._data.ranges import ColumnRanges
from priorsvm.exceptions import DataWarning


def background(X, weight):
    return Background.of(as_table(X), weight, {}, {})


def test_bins_keep_the_mean_the_spread_the_gaps_and_rare_values():
    random = np.random.default_rng(0)
    X = random.normal(size=(1000, 3))
    X[:, 1] = np.where(np.arange(1000) < 5, 0.7, 0.1)
    X[:200, 2] = np.nan
    found = background(X, np.ones(1000))
    values = np.nan_to_num(found.values)
    np.testing.assert_allclose((values * found.shares).sum(axis=1), np.nansum(X, axis=0) / 1000)
    assert found.shares[0] @ values[0] ** 2 == pytest.approx(np.mean(X[:, 0] ** 2), rel=0.02)
    assert values[1, found.shares[1] > 0].tolist() == [0.1, 0.7]
    np.testing.assert_allclose(found.shares[:, -1], [0, 0, 0.2])


def test_a_long_table_is_sampled_by_weight():
    X = np.tile([[0.0], [1.0]], (200_000, 1))
    found = background(X, np.tile([1.0, 3.0], 200_000))
    assert np.nansum(found.values * found.shares) == pytest.approx(0.75, abs=0.005)


def test_it_is_saved(patients, tmp_path):
    model = PriorSVC().fit(*patients)
    priorsvm.save(model, tmp_path / "m")
    found = priorsvm.load(tmp_path / "m")._predictor.encoder.background
    np.testing.assert_array_equal(found.values, model._predictor.encoder.background.values)
    shares = patients[0].smoker.value_counts(normalize=True)
    np.testing.assert_allclose(found.category_shares["smoker"], [*shares, 0])


def test_it_neither_follows_the_callers_array_nor_pickles_its_rows():
    X = np.random.default_rng(0).normal(size=(20_000, 1))
    mean = X.mean()
    found = background(X, np.ones(len(X)))
    X[:] = 7
    pickled = pickle.dumps(found)
    assert len(pickled) < 2000
    copy = pickle.loads(pickled)
    assert np.nansum(copy.values * copy.shares) == pytest.approx(mean)


def test_ranges_of_a_long_table_skip_gaps_and_reach_its_last_row():
    X = np.random.default_rng(0).normal(size=(1001, 3))
    X[-1, 0], X[0, 1], X[::2, 2] = 9, -9, np.nan
    found = ColumnRanges.of(as_table(X), np.ones(len(X)))
    np.testing.assert_array_equal([found.low, found.high], [np.nanmin(X, 0), np.nanmax(X, 0)])


def test_a_wild_value_is_found_in_a_long_column_with_gaps():
    X = np.random.default_rng(0).uniform(size=(5000, 2))
    y = X[:, 0] > 0.5
    X[::2, 1], X[7, 1] = np.nan, -9999
    with pytest.warns(DataWarning, match=r"'x1' runs from 0\.0\d+ to 0\.9\d+, .* has -9999"):
        PriorSVC(missing="impute").fit(X, y)
