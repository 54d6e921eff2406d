"""New rows are matched to the training columns, and no category is lost."""

import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

from priorsvm import (
    OnlinePriorSVC,
    PriorSVC,
    PriorSVCCV,
    Region,
    load,
    make_scheme,
    save,
)
from priorsvm._data import encoder
from priorsvm.exceptions import DataWarning, InputError
from priorsvm.files import read_table
from priorsvm.kernels import Boxes

RANDOM = np.random.default_rng(0)
X = pd.DataFrame(RANDOM.normal(size=(300, 3))).add_prefix("x")
Y = (X.x0 + RANDOM.normal(0, 0.5, 300) > 0.3).to_numpy(int)


def zip_codes(count, rows):
    random = np.random.default_rng(0)
    codes = random.permutation(np.arange(rows) % count)
    return pd.DataFrame({"zip": [f"z{code}" for code in codes]}), random.integers(0, 2, count)[
        codes
    ]


@pytest.mark.parametrize(("count", "kernel"), [(1001, "linear"), (1500, "rbf")])
@pytest.mark.slow
def test_every_one_of_many_categories_is_learned(count, kernel, tmp_path):
    rows, y = zip_codes(count, 4 * count)
    save(PriorSVC(kernel=kernel).fit(rows, y), tmp_path / "m")
    model = load(tmp_path / "m")
    assert model.score(rows, y) == 1
    scores = model.decision_function(rows[:3])
    np.testing.assert_allclose(model.explain(rows[:3]).sum(axis=1), scores, atol=1e-6)


@pytest.mark.parametrize("count", [150, 1001])
@pytest.mark.slow
def test_tuning_learns_categories_of_a_few_rows_each(count, tmp_path):
    rows, y = zip_codes(count, 3 * count)
    rows["noise"] = np.random.default_rng(0).normal(size=len(y))
    save(PriorSVCCV().fit(rows, y), tmp_path / "m")
    assert load(tmp_path / "m").score(rows.assign(noise=-rows.noise), y) > 0.9


@pytest.mark.parametrize("name", ["other", encoder.OTHER])
def test_no_real_category_joins_the_pool(name, monkeypatch):
    monkeypatch.setattr(encoder, "_MAX_SPARSE_CATEGORIES", 5)
    rows = pd.DataFrame({"town": [name] * 20 + list("abcd") * 20 + list("efghijklmnop") * 8})
    model = PriorSVC(kernel="linear").fit(rows, rows.town == name)
    assert model.predict(pd.DataFrame({"town": [name, "p", "new"]})).tolist() == [
        True,
        False,
        False,
    ]


@pytest.mark.parametrize("ignore", [None, [2]])
@pytest.mark.parametrize("labels", [[2019, 2020, 2021], [0, 1, 2], [1, 0, 2], [0.5, 1.5, 2.5]])
def test_labels_that_are_not_text_are_matched(labels, ignore, tmp_path):
    rows = X.set_axis(labels, axis=1)
    save(PriorSVC(ignore=ignore).fit(rows, Y), tmp_path / "m")
    model = load(tmp_path / "m")
    expected = PriorSVC(ignore=ignore).fit(X, Y).decision_function(X)
    backwards = rows[labels[::-1]]
    with warnings.catch_warnings(action="error"):
        for new in (backwards, backwards.rename(columns=str), rows.to_numpy()):
            np.testing.assert_array_equal(model.decision_function(new), expected)


def test_other_labels_are_refused_and_text_names_find_integers():
    rows = X.set_axis([2019, 2020, 2021], axis=1)
    with pytest.raises(InputError, match=r"lacks the column\(s\) '2019'"):
        PriorSVC().fit(rows, Y).predict(X.set_axis([2020, 2021, 2022], axis=1))
    with pytest.raises(InputError, match="out of order and unlike"):
        PriorSVC().fit(X.to_numpy(), Y).predict(X.set_axis([2, 0, 1], axis=1))
    model = PriorSVC().fit(rows.rename(columns=str), Y)
    assert model.score(rows[[2021, 2020, 2019]], Y) == model.score(rows, Y) > 0.8


def test_na_values_follow_their_labels(tmp_path):
    rows = X.set_axis([2019, 2020, 2021], axis=1).round(2)
    rows.loc[:20, 2019] = -9
    rows.assign(y=Y).to_csv(tmp_path / "t.csv", index=False)
    read = read_table(tmp_path / "t.csv", header=True, na_values={"2019": [-9]}).drop(columns="y")
    model = PriorSVC(missing="impute").fit(read, Y)
    scores = model.decision_function(rows[[2021, 2020, 2019]])
    np.testing.assert_allclose(scores, model.decision_function(read))


@pytest.mark.parametrize("spelling", ["SÃO PAULO", " são  paulo ", "Sa\u0303o\u00a0Paulo"])
def test_another_spelling_is_the_training_category(spelling):
    rows = X[["x1"]].assign(town=np.where(Y, "São Paulo", "Lima"))
    model = PriorSVC(
        make_scheme("risk", region="town == 'São Paulo'", at_least=0.999), loss="logistic"
    )
    model.fit(rows, Y)
    with warnings.catch_warnings(action="error"):
        assert model.predict_proba(rows.assign(town=spelling))[:, 1].min() >= 0.999 - 1e-12


def test_a_cost_matches_spellings_in_an_ignored_column_and_keeps_no_rare_ones():
    rows = X.assign(town=["Smith", *np.resize(["Lima", "Quito"], 299)])
    scheme = make_scheme("utility", region="town == 'Lima'", region_cost=50)
    model = PriorSVC(scheme, loss="logistic", ignore=["town"]).fit(rows, Y)
    new = rows.iloc[[0, 0, 0]].assign(town=["Lima", "LIMA", "Quito"])
    scores = model.decision_function(new)
    np.testing.assert_allclose(scores - scores[2], np.log([50, 50, 1]), atol=1e-9)
    assert b"Smith" not in pickle.dumps(model)


def test_spellings_that_training_told_apart_stay_apart():
    rows = pd.DataFrame({"gene": np.where(Y, "Aa", "AA")})
    with pytest.warns(DataWarning, match="count as different"):
        model = PriorSVC().fit(rows, Y)
    assert model.score(rows, Y) == 1
    with pytest.warns(DataWarning, match="'aa', not seen in training"):
        model.predict(pd.DataFrame({"gene": ["aa"]}))


@pytest.mark.parametrize("column", ["x0", "kind"])
def test_a_column_that_is_suddenly_empty(column):
    rows = X.assign(kind=np.resize(["a", "b"], 300), x2=X.x2.where(X.index < 10))
    model = PriorSVC(missing="impute").fit(rows, Y)
    with pytest.warns(DataWarning, match=rf"no values at all in column\(s\) '{column}', unlike"):
        model.predict(rows[-20:].assign(**{column: None}))
    with warnings.catch_warnings(action="error"):
        model.predict(rows[-20:])  # x2 is mostly empty in training too
        model.predict(rows[:1].assign(**{column: None}))


@pytest.mark.parametrize("kernel", ["linear", "rbf", Boxes()], ids=str)
def test_an_unseen_level_of_an_ordered_column_is_missing(kernel):
    grades = pd.cut(X.x0, [-9, 0, 0.5, 1, 9], labels=list("ABCD"))
    rows = X.assign(x0=grades.where(X.index % 9 > 0))
    model = PriorSVC(kernel=kernel, loss="logistic", missing="impute").fit(rows, Y | rows.x0.isna())
    with pytest.warns(DataWarning, match="count as missing in this ordered column, and so as 'A'"):
        unseen = model.predict_proba(rows[:1].assign(x0="F"))
    np.testing.assert_array_equal(unseen, model.predict_proba(rows[:1].assign(x0=None)))


@pytest.mark.filterwarnings("ignore:.*none of the categories")
def test_a_learned_kernel_takes_a_third_category_for_neither():
    rows = pd.DataFrame({"kind": np.where(X.x0 > 0.3, "a", "b")})
    model = PriorSVC(kernel=Boxes(), loss="logistic").fit(rows, Y)
    a, new, b = model.predict_proba(pd.DataFrame({"kind": ["a", "c", "b"]}))[:, 1]
    assert a - 0.1 > new > b + 0.1


DOSES = [0.1, 0.2, 0.3, 0.7, 1 / 3] * 8
NARROW = {
    "float32": lambda: pd.DataFrame({"x0": np.float32(DOSES), "kind": "a"}),
    "float16": lambda: pd.DataFrame({"x0": np.float16(DOSES)}),
    "nullable": lambda: pd.DataFrame({"x0": DOSES}, dtype="Float32"),
    "pandas on Arrow": lambda: pd.DataFrame({"x0": DOSES}, dtype="float32[pyarrow]"),
    "Arrow": lambda: pa.table({"x0": np.float32(DOSES)}),
    "polars": lambda: pl.DataFrame({"x0": np.float32(DOSES)}),
    "array": lambda: np.float32(DOSES)[:, None],
    "sparse": lambda: sparse.csr_array(np.float32(DOSES)[:, None]),
}


@pytest.mark.parametrize("form", NARROW)
def test_rules_read_narrow_floats_in_their_own_precision(form):
    dose = np.array(DOSES, np.float16 if form == "float16" else np.float32)
    expected = {
        "x0 <= 0.1": dose <= 0.1,
        "x0 >= 0.7": dose >= 0.7,
        "x0 in [0.2, 0.3]": (dose == 0.2) | (dose == 0.3),
        "x0 == 0.3333333333": dose == 0.3333333333,
        "10 * x0 <= 1": 10 * dose <= 1,
    }
    for rule, inside in expected.items():
        assert inside.any() and Region(rule).contains(NARROW[form]()).tolist() == inside.tolist()


@pytest.mark.parametrize("form", ["float32", "nullable", "array"])
def test_a_bound_keeps_its_edge_on_narrow_floats(form):
    scheme = make_scheme("risk", region="x0 >= 0.7", at_least=0.9)
    scheme += make_scheme("monotone", column="x0")
    rows = NARROW[form]()
    with warnings.catch_warnings(action="ignore"):
        model = PriorSVC(scheme, kernel="linear", loss="logistic", C=0.001)
        probabilities = model.fit(rows, np.arange(40) % 2).predict_proba(rows)[:, 1]
    assert (probabilities > 0.899).tolist() == [dose == 0.7 for dose in DOSES]


def test_string_views():
    texts = np.where(Y, "a", "b").tolist()
    arrow = pa.table({"kind": pa.array([None, *texts[1:]], pa.string_view()), "x": X.x1})
    plain = pd.DataFrame({"kind": [None, *texts[1:]], "x": X.x1})
    expected = PriorSVC(missing="impute").fit(plain, texts).decision_function(plain)
    labels = pd.Series(pd.arrays.ArrowExtensionArray(pa.array(texts, pa.string_view())))
    for rows in (arrow, arrow.to_pandas(types_mapper=pd.ArrowDtype)):
        model = PriorSVC(missing="impute").fit(rows, labels)
        np.testing.assert_array_equal(model.decision_function(rows), expected)


def shops(rows, names, seed):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.normal(size=(rows, 6))).add_prefix("x")
    table["shop"] = random.choice(list(names), rows)
    return table, table.shop.isin(list("ace")).to_numpy()


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("size", [100, 4000])
def test_a_stream_learns_late_categories(kernel, size, tmp_path):
    model = OnlinePriorSVC(kernel=kernel, landmarks=100).partial_fit(*shops(4000, "ab", 0))
    rows, y = shops(4000, "abcdef", 1)
    for start in range(0, 4000, size):
        model.partial_fit(rows[start : start + size], y[start : start + size])
    save(model, tmp_path / "m")
    model = load(tmp_path / "m")
    assert model.score(*shops(1000, "cdef", 2)) > 0.95
    assert model.score(*shops(1000, "ab", 3)) > 0.95
    assert len(model.expansion_.coefficients) <= 100
    scores = model.decision_function(rows[:5])
    np.testing.assert_allclose(model.explain(rows[:5]).sum(axis=1), scores, atol=1e-6)
