"""The training ranges and background that a model keeps, for warnings and explanations."""

import pickle
from operator import methodcaller

import numpy as np
import pytest
from scipy import sparse

import priorsvm
from priorsvm import OnlinePriorSVC, PriorSVC, PriorSVR, make_scheme
from priorsvm._data.conversion import as_table
from priorsvm._data.summary import Background, ColumnRanges
from priorsvm.exceptions import DataWarning
from tests.data.tables import DATED, FULL, PRICED, ROWS, Y, fitted_on_dask, reloaded

pytestmark = pytest.mark.filterwarnings(
    "error::priorsvm.exceptions.DataWarning", "error::priorsvm.exceptions.KnowledgeWarning"
)


def test_one_outlier_is_reported_by_every_kind_of_fit(tmp_path):
    rows = FULL.assign(z=np.linspace(0, 1, ROWS))
    kinds = (PriorSVC, PriorSVR, OnlinePriorSVC)
    for model in (*(kind().fit(rows, Y) for kind in kinds), fitted_on_dask(rows)):
        with pytest.warns(
            DataWarning, match="'z' runs from 5000 to 5000, .* from 0 to 1"
        ) as caught:
            reloaded(model, tmp_path).predict(rows[:1].assign(z=5000))
        assert caught[0].filename == __file__ or not isinstance(model, PriorSVR)
        model.predict(rows[:1].assign(z=10))


@pytest.mark.parametrize("factor", [100, 10, 0.01, -1])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_batch_in_another_unit_is_reported(factor, sign):
    rows = PRICED.assign(price=sign * PRICED.price)
    model = PriorSVC(missing="impute").fit(rows, Y)
    mostly_missing = (factor * rows.price).where(rows.index < 10)
    with pytest.warns(DataWarning, match="column 'price' runs from"):
        model.predict(rows.assign(price=mostly_missing))


def test_sparse_rows_and_dates_are_reported():
    numbers = sparse.csr_array(FULL[["x", "z"]].to_numpy())
    with pytest.warns(DataWarning, match="'x1' runs from"):
        PriorSVC().fit(numbers, Y).predict(sparse.csr_array([[0, 5000.0]]))
    with pytest.warns(
        DataWarning, match="from 1900-01-01 to 1900-01-01, and in training from 2019"
    ):
        PriorSVC().fit(DATED, Y).predict(FULL.assign(t="1900-01-01"))


def test_a_stream_s_range_grows():
    rows = np.arange(3000.0)[:, None] ** 2
    y = np.arange(3000) % 2
    OnlinePriorSVC().partial_fit(rows[:1000], y[:1000]).partial_fit(rows, y).predict(rows)


@pytest.mark.slow
@pytest.mark.usefixtures("untuned_baselines")
def test_folds_meshes_and_probes_are_quiet():
    with_outlier = FULL.assign(z=FULL.z.mask(FULL.index == 0, 5000))
    scheme = make_scheme("utility", region="x > 3")
    with pytest.warns(DataWarning, match="but also has 5000") as caught:
        priorsvm.compare(PriorSVC(scheme, loss="logistic"), with_outlier, Y, cv=2, repeats=1)
    assert len(caught) == 1
    PriorSVC(make_scheme("mangasarian_wild", region="x > 3", points=with_outlier)).fit(FULL, Y)
    PriorSVC().formulate(FULL, Y).F(with_outlier[:1])


def test_a_training_outlier_is_named(patients):
    X, y = patients
    with pytest.warns(DataWarning, match="'bmi' runs from .* but also has 999,?999"):
        PriorSVC().fit(X.assign(bmi=X.bmi.mask(X.index < 2, 999999)), y)


def background(X, weight):
    return Background.of(as_table(X), weight, {}, {})


def test_bins_keep_the_mean_the_spread_the_missing_values_and_rare_values():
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


def used_bins(found, column=0):
    is_used = found.shares[column, :-1] > 0
    return found.values[column, :-1][is_used], found.shares[column, :-1][is_used]


@pytest.mark.parametrize("n_rows", [1, 4, 9, 10, 23, 100, 400])
def test_each_bin_is_the_mean_of_at_least_five_rows(n_rows):
    random = np.random.default_rng(n_rows)
    X = random.normal(size=(n_rows + 3, 3))
    X[:, 1] = X[:, 1].round()
    X[1::3, 2] = np.nan
    weight = np.append(random.lognormal(size=n_rows), [0, 0, 0])
    found = background(X, weight)
    for column, values in enumerate(X.T):
        rows = np.flatnonzero((weight > 0) & ~np.isnan(values))
        rows = rows[np.argsort(values[rows])]
        means, shares = used_bins(found, column)
        ends = np.searchsorted(np.cumsum(weight[rows]) / weight.sum(), np.cumsum(shares) + 1e-12)
        assert ends[-1] == len(rows)
        for mean, own in zip(means, np.split(rows, ends[:-1]), strict=True):
            assert len(own) >= min(5, len(rows))
            assert mean == pytest.approx(np.average(values[own], weights=weight[own]))
    assert len(used_bins(found)[0]) >= min(n_rows // 10, 20)


def test_a_heavy_row_of_a_long_table_has_no_bin_to_itself():
    X = np.arange(300_000.0)[:, None]
    found = background(X, np.where(X[:, 0] == 1000, 1e5, 1))
    assert 1000 not in used_bins(found)[0]


def test_bins_depend_on_neither_row_order_nor_units_and_a_weight_is_a_repeat():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(40, 2)), np.arange(40) % 2
    counts = random.integers(0, 8, 40)
    repeated = random.permutation(np.repeat(np.arange(40), counts))
    weighted = PriorSVC().fit(X, y, sample_weight=counts)._predictor.encoder.background
    other = PriorSVC().fit(3 * X[repeated] + 7, y[repeated])._predictor.encoder.background
    np.testing.assert_allclose(other.shares, weighted.shares)
    np.testing.assert_allclose(used_bins(other)[0], 3 * used_bins(weighted)[0] + 7)


@pytest.mark.parametrize("use", [methodcaller("discard_rows"), pickle.dumps])
def test_no_row_stays_once_the_bins_are_computed(use):
    X = np.random.default_rng(0).normal(size=(12, 2))
    found = background(X, np.ones(len(X)))
    use(found)
    held = pickle.dumps(vars(found)) + pickle.dumps(found)
    assert not any(value.tobytes() in held for value in X.ravel())


def test_a_long_table_is_sampled_by_weight():
    X = np.tile([[0.0], [1.0]], (200_000, 1))
    found = background(X, np.tile([1.0, 3.0], 200_000))
    assert np.nansum(found.values * found.shares) == pytest.approx(0.75, abs=0.005)


def test_the_background_is_saved(patients, tmp_path):
    model = PriorSVC().fit(*patients)
    priorsvm.save(model, tmp_path / "m")
    found = priorsvm.load(tmp_path / "m")._predictor.encoder.background
    np.testing.assert_array_equal(found.values, model._predictor.encoder.background.values)
    shares = patients[0].smoker.value_counts(normalize=True)
    np.testing.assert_allclose(found.category_shares["smoker"], [*shares, 0])


def test_the_background_neither_follows_the_callers_array_nor_pickles_its_rows():
    X = np.random.default_rng(0).normal(size=(20_000, 1))
    mean = X.mean()
    found = background(X, np.ones(len(X)))
    X[:] = 7
    pickled = pickle.dumps(found)
    assert len(pickled) < 2000
    copy = pickle.loads(pickled)
    assert np.nansum(copy.values * copy.shares) == pytest.approx(mean)


def test_ranges_of_a_long_table_skip_missing_values_and_reach_its_last_row():
    X = np.random.default_rng(0).normal(size=(1001, 3))
    X[-1, 0], X[0, 1], X[::2, 2] = 9, -9, np.nan
    found = ColumnRanges.of(as_table(X), np.ones(len(X)))
    np.testing.assert_array_equal([found.low, found.high], [np.nanmin(X, 0), np.nanmax(X, 0)])


def test_an_outlier_is_found_in_a_long_column_with_missing_values():
    X = np.random.default_rng(0).uniform(size=(5000, 2))
    y = X[:, 0] > 0.5
    X[::2, 1], X[7, 1] = np.nan, -9999
    with pytest.warns(DataWarning, match=r"'x1' runs from 0\.0\d+ to 0\.9\d+, .* has -9999"):
        PriorSVC(missing="impute").fit(X, y)
