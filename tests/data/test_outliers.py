"""Sentinel values such as 999999 do not change what is learned from a column's other values."""

import warnings

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import sparse
from scipy.special import expit
from sklearn.datasets import (
    load_breast_cancer,
    load_diabetes,
    load_digits,
    load_wine,
    make_blobs,
    make_circles,
)
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR

from priorsvm import (
    OnlinePriorSVC,
    PriorSVC,
    PriorSVCCV,
    PriorSVR,
    SupportVectorClustering,
    load,
    make_scheme,
    save,
)
from priorsvm._cli import main
from priorsvm._data.conversion import as_table
from priorsvm._data.encoder import Encoder
from priorsvm._data.outliers import Histogram
from priorsvm._evaluation.baselines import ScaledEstimator
from priorsvm.exceptions import DataWarning, InputError

pytestmark = pytest.mark.filterwarnings("ignore:.*(outliers|far outside)")


def normal(rows, seed=0):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.normal(size=(rows, 4))).add_prefix("x")
    return X, (random.random(rows) < expit(2 * X.x0 + 0.5 * X.x1)).to_numpy(int)


def with_sentinels(X, rows, sentinels=(999999,), column="x0"):
    X = X.copy()
    X.loc[: rows - 1, column] = np.resize(sentinels, rows)
    return X


def encoder_of(X, weight=None):
    table = as_table(X)
    return Encoder.imputing(table, np.ones(len(table)) if weight is None else weight, True)


X, Y = normal(500)
NEW, TRUTH = normal(3000, 1)
RANDOM = np.random.default_rng(2)
COLUMNS = {
    "normal": X.x0.to_numpy(),
    "ages": RANDOM.integers(20, 80, 500).astype(float),
    "answers": RANDOM.integers(1, 6, 500).astype(float),
    "yes or no": RANDOM.integers(0, 2, 500).astype(float),
    "mostly zero": RANDOM.exponential(size=500) * (RANDOM.random(500) < 0.08),
}


@pytest.mark.parametrize("column", COLUMNS)
@pytest.mark.parametrize("sentinels", [[999999], [-999], [-999, 9999, 999998, 999999], [1e30]])
@pytest.mark.parametrize("rows", [1, 25, 150])
def test_the_statistics_are_those_of_the_other_values(column, sentinels, rows):
    usual = COLUMNS[column][rows:]
    encoder = encoder_of(with_sentinels(pd.DataFrame({"x0": COLUMNS[column]}), rows, sentinels))
    assert encoder.fill[0] == encoder.centre[0] == pytest.approx(usual.mean())
    assert encoder.scale[0] == pytest.approx(usual.std() * (len(usual) / 500) ** 0.5)
    assert encoder.gamma == pytest.approx(1)
    assert (encoder.ranges.low[0], encoder.ranges.high[0]) == (usual.min(), usual.max())


@pytest.mark.parametrize("loader", [load_breast_cancer, load_diabetes, load_digits, load_wine])
def test_clean_columns_are_scaled_as_by_standard_scaler(loader):
    rows = loader().data
    skewed = np.random.default_rng(0).lognormal(0, 1.5, (len(rows), 5))
    rows = np.column_stack([rows, skewed, skewed * (skewed > 9), 5000 * (skewed > 20)])
    encoded = encoder_of(rows)(as_table(rows))
    np.testing.assert_allclose(encoded, StandardScaler().fit_transform(rows), atol=1e-9)


@pytest.mark.parametrize("rows", [500, 6000])
def test_order_unit_origin_and_repeats_change_nothing(rows):
    table = with_sentinels(normal(rows)[0], 3, [-999, 9999]).to_numpy()
    counts = np.random.default_rng(0).integers(1, 4, rows)
    repeated = np.random.default_rng(1).permutation(np.repeat(table, counts, axis=0))
    expected = encoder_of(table, counts.astype(float))(as_table(table))
    assert expected.shape[1] == 6
    moved = encoder_of(1e-3 * repeated + 50)(as_table(1e-3 * table + 50))
    np.testing.assert_allclose(moved, expected, atol=1e-6)


@pytest.mark.parametrize("rows", [3, 9, 200, 5000])
def test_the_quick_screens_miss_nothing(rows):
    random = np.random.default_rng(rows)
    shape = (rows, 60)
    table = np.round(random.normal(size=shape) * 10 ** random.uniform(-1, 1, 60))
    far = random.choice([-1e5, 40, 900, 1e6, np.nan], shape, p=[0.1, 0.1, 0.1, 0.6, 0.1])
    table = np.where(random.random(shape) < random.uniform(0, 0.8, 60) ** 2, far, table)
    table[0] = 0
    weight = random.exponential(size=rows)
    expected = [w for j in range(60) for w in Histogram.of(table[:, j], weight).thresholds(f"x{j}")]
    assert list(encoder_of(table, weight).outliers.thresholds) == expected and expected


def test_the_warning_names_the_column_and_the_sentinel():
    with pytest.warns(DataWarning, match="'x0' runs from .* also has 999998, 999999"):
        model = PriorSVC().fit(with_sentinels(X, 25, [999998, 999999]), Y)
    with pytest.warns(DataWarning, match="'x0' has 5000. They are treated as sentinel values"):
        model.predict(X[:1].assign(x0=5000))


@pytest.mark.parametrize("sentinel", [999, -999])
@pytest.mark.parametrize("rows", [250, 400])
def test_a_sentinel_in_most_rows(sentinel, rows):
    assert encoder_of(with_sentinels(X, rows, [sentinel])).fill[0] == pytest.approx(
        X.x0[rows:].mean()
    )
    alone = PriorSVC().fit(X[rows:], Y[rows:]).score(NEW, TRUTH)
    assert PriorSVC().fit(with_sentinels(X, rows, [sentinel]), Y).score(NEW, TRUTH) > alone - 0.02


def test_a_date_at_the_end_of_time():
    days = np.datetime64("2020-01-01", "s") + (300 * X.x0).astype(int).to_numpy() * 86400
    dated = X.assign(x0=np.where(X.index < 20, np.datetime64("9999-12-31", "s"), days))
    with pytest.warns(DataWarning, match="also has 9999-12-31"):
        model = PriorSVC(kernel="linear").fit(dated, Y)
    assert model.score(dated[20:], Y[20:]) > PriorSVC(kernel="linear").fit(X, Y).score(X, Y) - 0.02


CLASSIFIERS = {
    "gaussian": PriorSVC,
    "linear": lambda: PriorSVC(kernel="linear"),
    "logistic": lambda: PriorSVC(kernel="linear", loss="logistic"),
    "unscaled": lambda: PriorSVC(standardize=False),
    "tuned": PriorSVCCV,
    "online": lambda: OnlinePriorSVC(kernel="linear", loss="logistic"),
    "baseline": lambda: ScaledEstimator(LogisticRegression()),
    "rule": lambda: PriorSVC(
        make_scheme("mangasarian_wild", region="x0 > 1.5", side="positive", points=30)
    ),
    "direction": lambda: PriorSVC(make_scheme("monotone", column="x0"), kernel="linear"),
}


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_classifiers_lose_no_accuracy(name):
    clean, dirty = (CLASSIFIERS[name]().fit(rows, Y) for rows in (X, with_sentinels(X, 25)))
    assert np.mean(dirty.predict(NEW) == TRUTH) > np.mean(clean.predict(NEW) == TRUTH) - 0.015


def test_sentinels_are_named_in_weights_and_in_columns_that_only_costs_read():
    amounts = with_sentinels(X, 5).x0.abs()
    with pytest.warns(DataWarning, match="sample_weight has 999999 in 5 rows"):
        PriorSVCCV(kernels=["linear"], Cs=[1]).fit(X, Y, amounts)
    model = PriorSVC(make_scheme("lin", fn_cost="amount"), loss="logistic", ignore=["amount"])
    with pytest.warns(DataWarning, match="'amount' has 999999 in 5 rows"):
        model.fit(X.assign(amount=amounts), Y)


def test_a_target_rule_names_a_sentinel_and_refuses_it_once_it_is_missing(tmp_path):
    with_sentinels(X, 5).to_csv(tmp_path / "t.csv", index=False)
    command = ["fit", str(tmp_path / "t.csv"), "--target", "x0 > 0", "--C", "1"]
    command += ["--out", str(tmp_path / "m")]
    assert "'x0' has 999999 in 5 rows" in CliRunner().invoke(main, command).output
    refused = CliRunner().invoke(main, [*command, "--na-values", "999999"]).output
    assert "missing in line 2. Drop that row" in refused and "impute" not in refused


def test_labels_that_differ_only_in_case_are_pointed_out():
    with pytest.warns(DataWarning, match="y has the spellings 'BAD', 'bad'"):
        PriorSVC().fit(X, np.where(Y, np.where(X.x1 > 1, "BAD", "bad"), "good"))


def test_a_sentinel_that_tells_the_class_is_learned():
    y = np.where(X.index < 15, 1, X.x0 > 1.5)
    assert (
        PriorSVC().fit(with_sentinels(X, 15), y).predict(with_sentinels(NEW, 200)[:200]).mean()
        > 0.9
    )


def test_sparse_rows_give_the_dense_model():
    rows = with_sentinels(X.where(X > 0.5, 0), 10, [999999, -999]).to_numpy()
    dense = PriorSVC().fit(rows, Y).decision_function(rows)
    model = PriorSVC().fit(sparse.csr_array(rows), Y)
    assert model.expansion_.centres.shape[1] == 6
    np.testing.assert_allclose(model.decision_function(sparse.csr_array(rows)), dense, atol=0.01)


def test_dask_finds_what_one_machine_does():
    da = pytest.importorskip("dask.array")
    rows, y = normal(3000)
    rows = with_sentinels(with_sentinels(rows, 2, [999, 999999]), 90, [-999], "x1").to_numpy()
    local = PriorSVC(landmarks=30).fit(rows, y)
    with pytest.warns(DataWarning, match="also has 999, 999999"):
        model = PriorSVC(landmarks=30).fit(da.from_array(rows, (700, 4)), da.from_array(y, 700))
    expected = local.decision_function(rows)
    np.testing.assert_allclose(model.decision_function(rows), expected, atol=0.02)


def test_a_stream_meets_a_sentinel_late_in_its_first_batch():
    rows, y = normal(3000, 5)
    clean, model = (
        OnlinePriorSVC(kernel="linear", loss="logistic").partial_fit(each[::-1], y[::-1])
        for each in (rows, with_sentinels(rows, 60))
    )
    assert np.abs(clean.predict_proba(NEW) - model.predict_proba(NEW)).max() < 0.03


def test_a_stream_meets_its_first_sentinel_late(tmp_path):
    rows, y = normal(3000, 5)
    scores = []
    for late in (rows[1500:], with_sentinels(rows[1500:].reset_index(drop=True), 60)):
        model = OnlinePriorSVC(kernel="linear", loss="logistic").partial_fit(rows[:1500], y[:1500])
        save(model.partial_fit(late, y[1500:]), tmp_path / "m")
        scores.append(load(tmp_path / "m").predict_proba(NEW))
    assert np.abs(scores[0] - scores[1]).max() < 0.03


@pytest.mark.parametrize(("sentinel", "rows"), [(999999, 4), (1e30, 20)])
def test_clusters_survive(sentinel, rows):
    points, ring = make_circles(400, noise=0.04, factor=0.4, random_state=0)
    points[:rows, 0] = sentinel
    labels = SupportVectorClustering().fit_predict(points)
    assert adjusted_rand_score(ring[rows:], labels[rows:]) > 0.95


def test_two_far_groups_are_two_clusters():
    points, group = make_blobs([300, 15, 15], centers=[[0, 0], [60, 60], [99, 99]], random_state=0)
    assert adjusted_rand_score(group, SupportVectorClustering(nu=0.05).fit_predict(points)) > 0.95


@pytest.mark.parametrize("model", [PriorSVC(), PriorSVCCV(cv=2)], ids=["gaussian", "tuned"])
def test_explanations_sum_and_files_agree(model, tmp_path):
    rows = with_sentinels(X, 25)
    save(model.fit(rows, Y), tmp_path / "m")
    terms = load(tmp_path / "m").explain(rows[:100])
    np.testing.assert_allclose(terms.sum(axis=1), model.decision_function(rows[:100]), atol=1e-6)
    assert np.corrcoef(terms.x0[25:], rows.x0[25:100])[0, 1] > 0.9
    assert abs(terms.x0[25:].mean()) < 0.4


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("loss", ["epsilon_insensitive", "squared"])
@pytest.mark.parametrize("where", ["X", "y", "slips in y"])
def test_regression(kernel, loss, where):
    y = (3 * X.x0 + X.x1 + 20).to_numpy(copy=True)
    if where != "X":
        y[:25] = 999999 if where == "y" else 1000 * y[:25]
    with pytest.warns(DataWarning, match="outliers"):
        model = PriorSVR(kernel=kernel, loss=loss).fit(
            with_sentinels(X, 25) if where == "X" else X, y
        )
    assert model.score(NEW, 3 * NEW.x0 + NEW.x1 + 20) > 0.93


@pytest.mark.parametrize("is_far", [X.x0 > 1.5, X.index % 3 == 0], ids=["related", "common"])
def test_a_far_y_that_may_be_a_sentinel_or_real_needs_numbers(is_far):
    y = np.where(is_far, 1000, X.x1)
    with pytest.raises(InputError, match="also has 1000. If such outliers stand for unknown"):
        PriorSVR().fit(X, y)
    model = PriorSVR(C=1000, epsilon=1, standardize=False, gamma=0.3, tol=1e-8).fit(X, y)
    peer = SVR(C=1000, epsilon=1, gamma=0.3, tol=1e-6).fit(X, y)
    np.testing.assert_allclose(model.predict(X), peer.predict(X), atol=0.5)


def test_a_step_in_y_is_no_outlier():
    y = 100 * (X.x0 > 1.5) + X.x1 / 2
    with warnings.catch_warnings(action="error"):
        model = PriorSVR(C=1000).fit(X, y)
    assert model.predict(X[:1].assign(x0=2.2, x1=0, x2=0, x3=0)) > 80


# Constraints hold at outliers and unknown categories too

RISING = make_scheme("monotone", column="x0")
LINE = X[:9].assign(x0=[-1e7, -999, -50, -1, 0, 2, 50, 999999, 1e7], x1=0.0, x2=0.0, x3=0.0)


@pytest.mark.parametrize(
    "model", [PriorSVC(RISING, kernel="linear"), PriorSVCCV(RISING, cv=2)], ids=str
)
@pytest.mark.slow
def test_a_monotonic_constraint_holds_through_the_sentinels(model, tmp_path):
    save(model.fit(with_sentinels(X, 25, [999999, -999]), Y), tmp_path / "m")
    scores = load(tmp_path / "m").decision_function(LINE)
    assert (np.diff(scores) >= -1e-9).all() and scores[0] < 0 < scores[-1]


@pytest.mark.parametrize("model", [PriorSVC(RISING, loss="logistic"), PriorSVCCV(RISING)], ids=str)
@pytest.mark.slow
def test_a_real_level_far_along_a_monotonic_constraint_keeps_its_step(model, tmp_path):
    random = np.random.default_rng(0)
    dose = np.where(random.random(len(X)) < 0.3, 0, random.uniform(90, 110, len(X)))
    y = random.random(len(X)) < np.where(dose > 0, 0.6 + (dose - 90) / 100, 0.05)
    save(model.fit(X.assign(x0=dose), y), tmp_path / "m")
    rows = LINE[:4].assign(x0=[0, 95, 100, 105])
    probabilities = load(tmp_path / "m").predict_proba(rows)[:, 1]
    np.testing.assert_allclose(probabilities, [0.05, 0.65, 0.7, 0.75], atol=0.13)


def test_sentinels_in_a_monotonic_column_have_no_leverage():
    model = PriorSVR(RISING, kernel="linear", loss="squared").fit(with_sentinels(X, 25), 3 * X.x0)
    assert model.score(NEW, 3 * NEW.x0) > 0.99


@pytest.mark.filterwarnings("ignore:.*cannot use those columns")
def test_a_whole_region_rule_holds_at_the_sentinels():
    rule = make_scheme("mangasarian_wild", region="x0 >= 1", side="positive", points="all")
    model = PriorSVC(rule, kernel="linear").fit(with_sentinels(X, 25), np.where(X.index < 25, 0, Y))
    assert model.predict(LINE).tolist() == [0, 0, 0, 0, model.predict(LINE[4:5])[0], 1, 1, 1, 1]


@pytest.mark.filterwarnings("ignore:.*cannot use those columns")
def test_a_sentinel_does_not_magnify_the_rounding_in_a_column_that_a_rule_silences():
    rule = make_scheme("mangasarian_wild", region="x1 >= 1", side="positive", points="all")
    model = PriorSVC(rule, kernel="linear", loss="logistic").fit(
        with_sentinels(X, 4, [1e15, -1e15]), Y
    )
    assert np.ptp(model.decision_function(LINE[:3].assign(x0=[-1e15, 0, 1e15]))) < 1e-6


@pytest.mark.filterwarnings("ignore:.*(contradicts|cannot use those columns)")
def test_a_whole_region_rule_holds_however_far_its_region_reaches():
    rule = make_scheme("mangasarian_wild", region="-1e12 <= x0 <= 9", side="negative", points="all")
    model = PriorSVC(rule, kernel="linear", loss="logistic").fit(X[["x0"]], 1 - Y)
    assert not model.predict(LINE[["x0"]][:3].assign(x0=[-1e12, -1e11, 9])).any()


@pytest.mark.slow
def test_an_unseen_grade_of_a_stated_order_is_missing():
    rows = X.assign(x0=np.array(list("AAABCDE"))[np.digitize(X.x0, [-2, -1, 0, 0.4, 0.8, 1.2])])
    scheme = make_scheme("monotone", column="x0", order=list("ABCDE"))
    model = PriorSVCCV(scheme, Cs=[1], cv=2, missing="impute").fit(rows, Y)
    with pytest.warns(DataWarning, match="count as missing"):
        unseen = model.predict_proba(rows[:1].assign(x0="F"))
    np.testing.assert_array_equal(unseen, model.predict_proba(rows[:1].assign(x0=None)))


@pytest.mark.filterwarnings("ignore:.*not seen in training")
def test_a_whole_region_rule_holds_at_an_unseen_interval():
    intervals = np.array(["<18", "18-64", "65+"])[np.digitize(X.x0, [0.2, 1])]
    rule = make_scheme("mangasarian_wild", region="age == 'retired'", side="positive", points="all")
    with pytest.warns(Warning, match="matches no training row"):
        model = PriorSVC(rule, kernel="linear").fit(X[[]].assign(age=intervals), Y)
    assert model.predict(X[[]][:1].assign(age="retired")) == [1]
