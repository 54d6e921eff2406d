"""Codes such as 999999 do not change what is learned from a column's other values."""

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
from priorsvm._data.encoder import Encoder
from priorsvm._data.intake import as_table
from priorsvm._data.wild import Histogram
from priorsvm._evaluation.encoded import Encoded
from priorsvm.exceptions import DataWarning, InputError

pytestmark = pytest.mark.filterwarnings("ignore:.*(wild values|far outside)")


def normal(rows, seed=0):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.normal(size=(rows, 4))).add_prefix("x")
    return X, (random.random(rows) < expit(2 * X.x0 + 0.5 * X.x1)).to_numpy(int)


def coded(X, rows, codes=(999999,), column="x0"):
    X = X.copy()
    X.loc[: rows - 1, column] = np.resize(codes, rows)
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
@pytest.mark.parametrize("codes", [[999999], [-999], [-999, 9999, 999998, 999999], [1e30]])
@pytest.mark.parametrize("rows", [1, 25, 150])
def test_the_statistics_are_those_of_the_other_values(column, codes, rows):
    usual = COLUMNS[column][rows:]
    encoder = encoder_of(coded(pd.DataFrame({"x0": COLUMNS[column]}), rows, codes))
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
    table = coded(normal(rows)[0], 3, [-999, 9999]).to_numpy()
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
    expected = [w for j in range(60) for w in Histogram.of(table[:, j], weight).wild(f"x{j}")]
    assert list(encoder_of(table, weight).wild) == expected and expected


def test_the_warning_names_the_column_and_the_code():
    with pytest.warns(DataWarning, match="'x0' runs from .* also has 999998, 999999"):
        model = PriorSVC().fit(coded(X, 25, [999998, 999999]), Y)
    with pytest.warns(DataWarning, match="'x0' has 5000. They are taken for codes"):
        model.predict(X[:1].assign(x0=5000))


@pytest.mark.parametrize("code", [999, -999])
@pytest.mark.parametrize("rows", [250, 400])
def test_a_code_in_most_rows(code, rows):
    assert encoder_of(coded(X, rows, [code])).fill[0] == pytest.approx(X.x0[rows:].mean())
    alone = PriorSVC().fit(X[rows:], Y[rows:]).score(NEW, TRUTH)
    assert PriorSVC().fit(coded(X, rows, [code]), Y).score(NEW, TRUTH) > alone - 0.02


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
    "baseline": lambda: Encoded(LogisticRegression(), "scaled"),
    "rule": lambda: PriorSVC(
        make_scheme("mangasarian_wild", region="x0 > 1.5", side="positive", points=30)
    ),
    "direction": lambda: PriorSVC(make_scheme("monotone", column="x0"), kernel="linear"),
}


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_classifiers_lose_no_accuracy(name):
    clean = CLASSIFIERS[name]().fit(X, Y).score(NEW, TRUTH)
    assert CLASSIFIERS[name]().fit(coded(X, 25), Y).score(NEW, TRUTH) > clean - 0.015


def test_codes_are_named_in_weights_and_in_columns_that_only_costs_read():
    amounts = coded(X, 5).x0.abs()
    with pytest.warns(DataWarning, match="sample_weight has 999999 in 5 rows"):
        PriorSVCCV(kernels=["linear"], Cs=[1]).fit(X, Y, amounts)
    model = PriorSVC(make_scheme("lin", fn_cost="amount"), loss="logistic", ignore=["amount"])
    with pytest.warns(DataWarning, match="'amount' has 999999 in 5 rows"):
        model.fit(X.assign(amount=amounts), Y)


def test_a_target_rule_names_a_code_and_refuses_it_once_it_is_missing(tmp_path):
    coded(X, 5).to_csv(tmp_path / "t.csv", index=False)
    command = ["fit", str(tmp_path / "t.csv"), "--target", "x0 > 0", "--C", "1"]
    command += ["--out", str(tmp_path / "m")]
    assert "'x0' has 999999 in 5 rows" in CliRunner().invoke(main, command).output
    refused = CliRunner().invoke(main, [*command, "--na-values", "999999"]).output
    assert "missing in line 2. Drop that row" in refused and "impute" not in refused


def test_labels_that_differ_only_in_case_are_pointed_out():
    with pytest.warns(DataWarning, match="y has the spellings 'BAD', 'bad'"):
        PriorSVC().fit(X, np.where(Y, np.where(X.x1 > 1, "BAD", "bad"), "good"))


def test_a_code_that_tells_the_class_is_learned():
    y = np.where(X.index < 15, 1, X.x0 > 1.5)
    assert PriorSVC().fit(coded(X, 15), y).predict(coded(NEW, 200)[:200]).mean() > 0.9


def test_sparse_rows_give_the_dense_model():
    rows = coded(X.where(X > 0.5, 0), 10, [999999, -999]).to_numpy()
    dense = PriorSVC().fit(rows, Y).decision_function(rows)
    model = PriorSVC().fit(sparse.csr_array(rows), Y)
    assert model.expansion_.centres.shape[1] == 6
    np.testing.assert_allclose(model.decision_function(sparse.csr_array(rows)), dense, atol=0.01)


def test_dask_finds_what_one_machine_does():
    da = pytest.importorskip("dask.array")
    rows, y = normal(3000)
    rows = coded(coded(rows, 2, [999, 999999]), 90, [-999], "x1").to_numpy()
    local = PriorSVC(landmarks=30).fit(rows, y)
    with pytest.warns(DataWarning, match="also has 999, 999999"):
        model = PriorSVC(landmarks=30).fit(da.from_array(rows, (700, 4)), da.from_array(y, 700))
    expected = local.decision_function(rows)
    np.testing.assert_allclose(model.decision_function(rows), expected, atol=0.02)


def test_a_stream_meets_a_code_late_in_its_first_batch():
    rows, y = normal(3000, 5)
    clean, model = (
        OnlinePriorSVC(kernel="linear", loss="logistic").partial_fit(each[::-1], y[::-1])
        for each in (rows, coded(rows, 60))
    )
    assert np.abs(clean.predict_proba(NEW) - model.predict_proba(NEW)).max() < 0.03


def test_a_stream_meets_its_first_code_late(tmp_path):
    rows, y = normal(3000, 5)
    scores = []
    for late in (rows[1500:], coded(rows[1500:].reset_index(drop=True), 60)):
        model = OnlinePriorSVC(kernel="linear", loss="logistic").partial_fit(rows[:1500], y[:1500])
        save(model.partial_fit(late, y[1500:]), tmp_path / "m")
        scores.append(load(tmp_path / "m").predict_proba(NEW))
    assert np.abs(scores[0] - scores[1]).max() < 0.03


@pytest.mark.parametrize(("code", "rows"), [(999999, 4), (1e30, 20)])
def test_clusters_survive(code, rows):
    points, ring = make_circles(400, noise=0.04, factor=0.4, random_state=0)
    points[:rows, 0] = code
    labels = SupportVectorClustering().fit_predict(points)
    assert adjusted_rand_score(ring[rows:], labels[rows:]) > 0.95


def test_two_far_groups_are_two_clusters():
    points, group = make_blobs([300, 15, 15], centers=[[0, 0], [60, 60], [99, 99]], random_state=0)
    assert adjusted_rand_score(group, SupportVectorClustering(nu=0.05).fit_predict(points)) > 0.95


@pytest.mark.parametrize("model", [PriorSVC(), PriorSVCCV()], ids=["gaussian", "tuned"])
def test_explanations_sum_and_files_agree(model, tmp_path):
    rows = coded(X, 25)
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
    with pytest.warns(DataWarning, match="wild values"):
        model = PriorSVR(kernel=kernel, loss=loss).fit(coded(X, 25) if where == "X" else X, y)
    assert model.score(NEW, 3 * NEW.x0 + NEW.x1 + 20) > 0.93


@pytest.mark.parametrize("is_far", [X.x0 > 1.5, X.index % 3 == 0], ids=["related", "common"])
def test_a_far_y_that_may_be_a_code_or_real_needs_numbers(is_far):
    y = np.where(is_far, 1000, X.x1)
    with pytest.raises(InputError, match="also has 1000. If such wild values are codes"):
        PriorSVR().fit(X, y)
    model = PriorSVR(C=1000, epsilon=1, standardize=False, gamma=0.3, tol=1e-8).fit(X, y)
    peer = SVR(C=1000, epsilon=1, gamma=0.3, tol=1e-6).fit(X, y)
    np.testing.assert_allclose(model.predict(X), peer.predict(X), atol=0.5)


def test_a_step_in_y_is_not_wild():
    y = 100 * (X.x0 > 1.5) + X.x1 / 2
    with warnings.catch_warnings(action="error"):
        model = PriorSVR(C=1000).fit(X, y)
    assert model.predict(X[:1].assign(x0=2.2, x1=0, x2=0, x3=0)) > 80
