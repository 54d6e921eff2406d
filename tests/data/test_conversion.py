"""Tables of every library and column type give what the plain pandas frame gives."""

import datetime
from decimal import Decimal
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy.special import logit
from sklearn.model_selection import KFold

from priorsvm import (
    OnlinePriorSVC,
    PriorSVC,
    PriorSVCCV,
    PriorSVR,
    Region,
    compare,
    load,
    make_scheme,
    save,
)
from priorsvm.exceptions import DataWarning, InputError, RuleError
from priorsvm.metrics import audit, evaluate

pl = pytest.importorskip("polars")
pytestmark = pytest.mark.filterwarnings("error::priorsvm.exceptions.DataWarning")

ROWS = 60
RANDOM = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "age": RANDOM.integers(20, 80, ROWS),
        "smoker": RANDOM.choice(["yes", "no", "former"], ROWS),
        "bmi": RANDOM.normal(28, 5, ROWS).round(1),
    }
)
Y = ((X.age - 50) / 10 + (X.smoker == "yes") + RANDOM.logistic(size=ROWS) > 0).to_numpy(int)
WEIGHT = RANDOM.uniform(0.5, 1, ROWS)
NUMBERS = X[["age", "bmi"]]
RULE = "age > 50 and smoker == 'yes'"
COSTS = make_scheme("utility", region=RULE, region_cost=4, fn_cost=2)

# How each library makes a table from a pandas frame, and a column from an array.
LIBRARIES = {
    "polars": (pl.from_pandas, pl.Series),
    "arrow": (pa.Table.from_pandas, lambda values: pa.chunked_array([values])),
    "arrow batch": (pa.RecordBatch.from_pandas, pa.array),
}


@pytest.fixture(params=LIBRARIES)
def library(request):
    return LIBRARIES[request.param]


@pytest.fixture
def table(library):
    return library[0]


@pytest.fixture
def column(library):
    return library[1]


def swapped(frame):
    return frame[frame.columns[::-1]]


def repeated(values):
    return [values[row % len(values)] for row in range(ROWS)]


def scores(model, rows):
    return getattr(model, "decision_function", model.predict)(rows)


def fitted_scores(rows, *arguments, **settings):
    return PriorSVC(*arguments, **settings).fit(rows, Y).decision_function(rows)


@pytest.mark.parametrize("rows", [NUMBERS, X], ids=["numbers", "text"])
@pytest.mark.parametrize("kind", [PriorSVC, PriorSVR, OnlinePriorSVC])
def test_columns_are_matched_by_name(kind, rows, table, column):
    expected = scores(kind().fit(rows, Y, WEIGHT), rows)
    model = kind().fit(table(rows), column(Y), column(WEIGHT))
    assert model.feature_names_in_.tolist() == list(rows)
    assert_allclose(scores(model, table(swapped(rows).assign(other=1))), expected)
    assert_allclose(scores(model, swapped(rows)), expected)
    with pytest.raises(InputError, match=r"lacks the column\(s\) 'bmi'"):
        model.predict(table(rows.rename(columns={"bmi": "BMI"})))


def test_tuning_takes_labels_confidences_and_groups_as_columns(table, column):
    labels = np.where(Y, "ill", "well")
    groups = np.array(repeated(list("abcdefghij")))
    scheme = COSTS + make_scheme("wu_srihari")
    settings = {"Cs": [1], "kernels": ["linear"], "cv": 2, "pos_label": "ill"}
    plain = PriorSVCCV(scheme, **settings).fit(X, labels, confidence=WEIGHT, groups=groups)
    model = PriorSVCCV(scheme, **settings)
    model.fit(table(X), column(labels), confidence=column(WEIGHT), groups=column(groups))
    assert model.best_score_ == pytest.approx(plain.best_score_)
    assert_allclose(model.predict_proba(table(swapped(X))), plain.predict_proba(X))
    assert model.score(table(X), column(labels)) == plain.score(X, labels)


def test_later_batches_of_a_stream_match_columns_by_name(table, column):
    plain = OnlinePriorSVC().partial_fit(NUMBERS[:30], Y[:30]).partial_fit(NUMBERS[30:], Y[30:])
    model = OnlinePriorSVC().partial_fit(table(NUMBERS[:30]), column(Y[:30]))
    model.partial_fit(table(swapped(NUMBERS[30:])), column(Y[30:]))
    assert_allclose(model.decision_function(NUMBERS), plain.decision_function(NUMBERS))


def test_landmarks_and_meshes_match_columns_by_name_and_can_be_saved(table, tmp_path):
    def fitted(landmarks, points):
        rule = make_scheme("mangasarian_wild", region="age > 50", points=points)
        return PriorSVC(rule, landmarks=landmarks).fit(X, Y)

    points = X[:8].assign(age=70)
    expected = fitted(X[:12], points).decision_function(X)
    save(fitted(table(swapped(X[:12])), table(swapped(points))), tmp_path / "model")
    model = load(tmp_path / "model")
    assert_allclose(model.decision_function(X), expected)
    assert_allclose(model.fit(X, Y).decision_function(X), expected)


def test_rules_evaluations_and_audits_match_columns_by_name(table, column):
    rows = table(swapped(X))
    assert_array_equal(Region(RULE).contains(rows), (X.age > 50) & (X.smoker == "yes"))
    assert_array_equal(Region(lambda X: 50 - X["age"]).contains(rows), X.age >= 50)
    found = evaluate(COSTS, rows, column(Y), column(Y[::-1]), sample_weight=column(WEIGHT))
    assert_frame_equal(
        found.mistakes, evaluate(COSTS, X, Y, Y[::-1], sample_weight=WEIGHT).mistakes
    )
    assert_frame_equal(audit(COSTS, rows, column(Y)).rules, audit(COSTS, X, Y).rules)


@cache
def folds_in_pandas():
    return compare(PriorSVC(COSTS), X, Y, cv=KFold(2)).folds


@pytest.mark.slow
@pytest.mark.usefixtures("untuned_baselines")
def test_comparisons_match_columns_by_name(table, column):
    found = compare(PriorSVC(COSTS), table(X), column(Y), cv=KFold(2))
    assert_frame_equal(found.folds, folds_in_pandas())


DECIMALS = [Decimal("1.5"), None, Decimal("20.1"), Decimal("-3.0")]
WORDS = ["b", None, "a", "c"]
GRADES = ["1", "2", None, "3", "4", "5", "n/k"]  # refused as a stray word, unless categorical
# The values, their types in Polars and in Arrow, and their type in pandas.
COLUMN_TYPES = {
    "text": (WORDS, pl.String, pa.string(), object),
    "categorical": (GRADES, pl.Categorical, pa.dictionary(pa.int8(), pa.string()), "category"),
    "enum": (WORDS, pl.Enum(["c", "unused", "b", "a"]), pa.large_string(), "category"),
    "boolean": ([True, False], pl.Boolean, pa.bool_(), float),
    "boolean with nulls": ([True, None, False], pl.Boolean, pa.bool_(), float),
    "integer with nulls": ([1, None, 5], pl.Int8, pa.int8(), float),
    "wide integer": ([1, 2, 5], pl.Int128, pa.uint64(), float),
    "decimal": (DECIMALS, pl.Decimal(5, 1), pa.decimal128(5, 1), float),
}


@pytest.mark.parametrize("kind", COLUMN_TYPES)
def test_each_column_type_is_read_as_in_pandas(kind):
    values, in_polars, in_arrow, in_pandas = COLUMN_TYPES[kind]
    values = repeated(values)
    expected = fitted_scores(X.assign(c=pd.Series(values, dtype=in_pandas)), missing="impute")
    polars = pl.from_pandas(X).with_columns(c=pl.Series(values, dtype=in_polars))
    arrow = pa.table(X).append_column("c", pa.array(values, in_arrow))
    for rows in (polars, arrow, arrow.to_pandas(types_mapper=pd.ArrowDtype)):
        assert_allclose(fitted_scores(rows, missing="impute"), expected)


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ([None], "'c' has no values at all"),
        ([datetime.time(12, 30)], "'c' of X holds .* neither numbers nor text"),
        ([[1, 2]], "'c' of X holds .* neither numbers nor text"),
        (GRADES, "'c' holds numbers, but also 'n/k' in row 6"),
    ],
)
def test_unusable_columns_are_refused_as_in_pandas(values, complaint, table):
    rows = X.assign(c=repeated(values))
    for given in (rows, table(rows)):
        with pytest.raises(InputError, match=complaint):
            PriorSVC(missing="impute").fit(given, Y)


def test_a_column_of_nulls_is_imputed_in_new_rows(table):
    model = PriorSVC(missing="impute").fit(X, Y)
    usual = X.assign(bmi=X.bmi.mean(), smoker=X.smoker.mode()[0])
    with pytest.warns(DataWarning, match="no values at all"):
        found = model.decision_function(table(X.assign(bmi=None, smoker=None)))
    assert_allclose(found, model.decision_function(usual))


def test_a_null_label_or_weight_is_refused_with_its_row(column):
    with_null = column([1, 0, None, *Y[3:].tolist()])
    with pytest.raises(InputError, match="y is missing.* row 2"):
        PriorSVC().fit(X, with_null)
    with pytest.raises(InputError, match="sample_weight is nan in row 2"):
        PriorSVC().fit(X, Y, with_null)


def test_the_row_numbers_of_pandas_are_no_feature_in_arrow():
    rows = pa.Table.from_pandas(X.sample(frac=1, random_state=0))
    assert rows.num_columns == 4
    assert PriorSVC().fit(rows, Y).feature_names_in_.tolist() == list(X)


def test_repeated_names_in_arrow_are_refused():
    with pytest.raises(InputError, match="repeats a column name"):
        PriorSVC().fit(pa.table([X.age, X.bmi], names=["a", "a"]), Y)


def test_a_lazy_frame_is_refused_by_name():
    lazy = pl.from_pandas(X).lazy()
    with pytest.raises(InputError, match="X is a lazy frame. Collect"):
        PriorSVC().fit(lazy, Y)
    with pytest.raises(InputError, match="landmarks is a lazy frame"):
        PriorSVC(landmarks=lazy).fit(X, Y)
    with pytest.raises(InputError, match="points is a lazy frame"):
        PriorSVC(make_scheme("mangasarian_wild", region=RULE, points=lazy)).fit(X, Y)


def test_an_array_after_a_named_fit_is_warned_of(table):
    model = PriorSVC().fit(table(NUMBERS), Y)
    with pytest.warns(DataWarning, match="no column names"):
        model.predict(NUMBERS.to_numpy())


HUGE = 2**60  # floats cannot tell the integers around it apart
CODES = {
    "long": [HUGE, HUGE + 1, HUGE + 2],
    "negative": [-HUGE, -HUGE - 1, 7],
    "beyond 64 bits": [2**70, 2**70 + 1, 7],
    "boolean": [True, False],
}


def as_words(values):
    """Categories that are plain text, in the same alphabetical order."""
    return [None if value is None else f"code {value}" for value in values]


@pytest.mark.parametrize("missing", [[], [None]], ids=["complete", "missing"])
@pytest.mark.parametrize("kind", CODES)
def test_categories_stay_distinct_in_whatever_form_new_rows_come(kind, missing):
    values = repeated(CODES[kind] + missing)
    objects = NUMBERS.assign(c=pd.Series(values, dtype=object))
    categorical = objects.astype({"c": "category"})
    expected = fitted_scores(NUMBERS.assign(c=as_words(values)), missing="impute", tol=1e-9)
    model = PriorSVC(missing="impute", tol=1e-9).fit(categorical, Y)
    polars = pl.from_pandas(NUMBERS).with_columns(c=pl.Series(values))
    for rows in (categorical, objects, polars):
        assert_allclose(model.decision_function(rows), expected, atol=1e-3)
    for rows in (objects.to_numpy(), objects.to_numpy().tolist()):
        with pytest.warns(DataWarning, match="no column names"):
            assert_allclose(model.decision_function(rows), expected, atol=1e-3)


def test_long_codes_are_exact_in_nullable_columns_and_in_lists_of_numbers():
    codes = repeated(CODES["long"])
    rows = NUMBERS.assign(c=pd.Categorical(codes))
    model = PriorSVC(missing="impute").fit(rows.set_axis(range(3), axis=1), Y)
    nullable = rows.assign(c=pd.array([*codes[:-1], None], dtype="Int64"))
    expected = model.decision_function(rows.assign(c=list(map(str, codes))))[:-1]
    assert_allclose(model.decision_function(nullable)[:-1], expected)
    listed = list(zip(rows.age, rows.bmi, codes, strict=True))
    assert_allclose(model.decision_function(listed)[:-1], expected)


def test_a_new_code_beside_a_known_one_is_unseen():
    model = PriorSVC().fit(X.assign(c=pd.Categorical(repeated([HUGE, 7]))), Y)
    with pytest.warns(DataWarning, match=f"'{HUGE + 1}', not seen"):
        model.predict(X.assign(c=HUGE + 1))


@pytest.mark.parametrize(
    ("values", "rule"),
    [
        ([HUGE + 1, HUGE], f"c == '{HUGE + 1}'"),
        ([True, False], "c == 'True'"),
        ([True, False], "c == True"),
        ([True, False], "False != c"),
        ([True, False], "c in [True]"),
        ([True, False], "c == '1'"),
        ([True, "unknown"], "c == True"),
        (["1", True], "c == '1'"),
    ],
)
@pytest.mark.filterwarnings("error::priorsvm.exceptions.KnowledgeWarning")
def test_such_categories_work_in_rules(values, rule):
    def fitted(rows, rule):
        scheme = make_scheme("utility", region=rule, region_cost=5)
        scheme += make_scheme("mangasarian_wild", region=rule, points=10)
        return PriorSVC(scheme, loss="logistic", tol=1e-9).fit(rows, Y)

    rows = NUMBERS.assign(c=pd.Categorical(repeated(values)))
    assert Region(rule).contains(rows).tolist() == repeated([True, False])
    model = fitted(rows, rule)
    assert model.knowledge_[0]["points"] == 10
    plain = NUMBERS.assign(c=repeated(["in", "out"]))
    # The meshes start from other rows, so the costs' shift of the log-odds is what must agree.
    shift = model.decision_function(rows) - logit(model.predict_proba(rows)[:, 1])
    reference = fitted(plain, "c == 'in'")
    expected = reference.decision_function(plain) - logit(reference.predict_proba(plain)[:, 1])
    assert_allclose(shift, expected, atol=1e-9)
    assert_allclose(model.decision_function(rows[1:2]), model.decision_function(rows)[1:2])


def test_other_categories_still_need_quotes():
    with pytest.raises(RuleError, match="compares text with a number"):
        Region("c == 1").contains(X.assign(c=pd.Categorical(repeated([0, 1, 2]))))


def test_booleans_match_however_a_reader_spells_them():
    booleans = pd.Series(repeated([True, False]))
    forms = [booleans, booleans.astype(int), booleans.astype(float)]
    forms += [form.astype("category") for form in forms] + [booleans.astype(str)]
    for trained in forms:
        model = PriorSVC().fit(X.assign(c=trained), Y)
        expected = model.decision_function(X.assign(c=trained))
        for form in forms:
            assert_allclose(model.decision_function(X.assign(c=form)), expected)


def test_long_codes_survive_in_a_model_file(tmp_path):
    rows = NUMBERS.assign(c=pd.Categorical(repeated([HUGE + 1, HUGE + 2, None])))
    model = PriorSVC(landmarks=rows[:9], missing="impute").fit(rows, Y)
    save(model, tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert_allclose(loaded.decision_function(rows), model.decision_function(rows))
    assert_allclose(loaded.fit(rows, Y).decision_function(rows), model.decision_function(rows))


def test_a_format_1_stream_goes_on_rounding_its_categories():
    model = load(Path(__file__).parents[1] / "stored/v1/catalogue/online-hinge-original.priorsvm")
    rows = X.assign(smoker="yes", insured=True, clinic=HUGE + 1)
    for _ in range(2):
        model.partial_fit(rows, np.where(Y, "ill", "well"))
    as_stored = rows.assign(insured="1", clinic=str(HUGE))
    assert_allclose(model.decision_function(rows), model.decision_function(as_stored))


MISSING_MARKS = [pd.NA, None, pd.NaT, np.nan, np.datetime64("NaT", "s")]
CONTAINERS = {
    "list": lambda cells: cells.tolist(),
    "array": lambda cells: cells,
    "masked array": lambda cells: np.ma.array(
        np.where(pd.isna(cells), 7, cells), mask=pd.isna(cells)
    ),
    "frame": lambda cells: pd.DataFrame(cells, dtype=object),
}


@pytest.mark.parametrize("mark", MISSING_MARKS, ids=repr)
@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("rows", [NUMBERS, X], ids=["numbers", "text"])
def test_every_marker_of_a_missing_value_is_read(rows, container, mark):
    missing = np.eye(*rows.shape, k=-1, dtype=bool)
    cells = rows.to_numpy(object)
    cells[missing] = mark
    given = CONTAINERS[container](cells)
    expected = fitted_scores(rows.mask(missing), missing="impute")
    model = PriorSVC(missing="impute").fit(given, Y)
    assert_allclose(model.decision_function(given), expected)
    assert_allclose(model.decision_function(given[1:2]), expected[1:2])  # an empty column
    with pytest.raises(InputError, match="missing value .* column 'x0', row 1"):
        PriorSVC().fit(given, Y)


@pytest.mark.parametrize("mark", MISSING_MARKS, ids=repr)
def test_a_missing_value_in_a_list_of_labels_or_weights_is_refused_with_its_row(mark):
    with pytest.raises(InputError, match="y is missing.* row 2"):
        PriorSVC().fit(X, repeated(["ill", "well", mark]))
    with pytest.raises(InputError, match="sample_weight is nan in row 2"):
        PriorSVC().fit(X, Y, repeated([1.0, 2.0, mark]))


def test_landmarks_with_missing_values_can_be_saved(tmp_path):
    model = PriorSVC(landmarks=[[30, pd.NA], [pd.NaT, 25.0]], missing="impute").fit(NUMBERS, Y)
    save(model, tmp_path / "model")
    refitted = load(tmp_path / "model").fit(NUMBERS, Y)
    assert_allclose(refitted.decision_function(NUMBERS), model.decision_function(NUMBERS))


@pytest.mark.parametrize("name", ["self", "columns", "cls", "name"])
def test_a_column_may_have_the_name_of_an_argument(name):
    def schemes(age):
        return [
            make_scheme("mangasarian_wild", region=f"{age} > 60", points=10),
            make_scheme("mangasarian_wild", region=lambda X: 60 - X[age], points=10),
            make_scheme("monotone", column=age),
        ]

    renamed = X.rename(columns={"age": name})
    for scheme, plain in zip(schemes(name), schemes("age"), strict=True):
        found = fitted_scores(renamed, scheme, kernel="linear")
        assert_allclose(found, fitted_scores(X, plain, kernel="linear"))


@pytest.fixture
def dd():
    settings = {"scheduler": "sync", "dataframe.convert-string": False}  # objects stay objects
    with pytest.importorskip("dask").config.set(settings):
        yield pytest.importorskip("dask.dataframe")


def test_a_dask_frame_that_has_to_be_gathered_goes_by_name(dd):
    model = PriorSVR().fit(NUMBERS, Y)
    assert_allclose(model.predict(dd.from_pandas(swapped(NUMBERS), 2)), model.predict(NUMBERS))


DASK_COLUMNS = {
    "arrow decimal": pd.array(repeated(DECIMALS), pd.ArrowDtype(pa.decimal128(5, 1))),
    "object decimal": pd.Series(repeated(DECIMALS), dtype=object),
    "object number": pd.Series(repeated([1, 2.5, pd.NA]), dtype=object),
    "object boolean": pd.Series(repeated([True, None, False]), dtype=object),
    "nullable integer": pd.array(repeated([1, None, 5]), "Int64"),
    "text in one partition": pd.Series([None] * 40 + ["a", "b"] * 10, dtype=object),
    "long codes": pd.Categorical(repeated(CODES["long"])),
    "arrow categories": pd.array(
        repeated([1, 2, 9]), pd.ArrowDtype(pa.dictionary(pa.int8(), pa.int64()))
    ),
}


@pytest.mark.parametrize("kind", DASK_COLUMNS)
def test_dask_gives_columns_the_types_that_they_have_in_memory(kind, dd):
    rows = X.assign(c=DASK_COLUMNS[kind])
    settings = {"landmarks": rows[35:50], "missing": "impute", "loss": "logistic", "tol": 1e-9}
    frame = dd.from_pandas(rows.assign(y=Y), 3)
    model = PriorSVC(**settings).fit(frame[list(rows)], frame.y)
    assert_allclose(model.decision_function(rows), fitted_scores(rows, **settings), atol=1e-3)


def test_a_dask_array_of_objects_may_hold_text(dd):
    da = pytest.importorskip("dask.array")
    cells = X.to_numpy()
    settings = {"landmarks": cells[:15], "loss": "logistic", "tol": 1e-9}
    model = PriorSVC(**settings).fit(da.from_array(cells, (20, 2)), Y)
    assert_allclose(model.decision_function(cells), fitted_scores(cells, **settings), atol=1e-3)


def test_dask_refuses_periods_as_memory_does(dd):
    frame = dd.from_pandas(NUMBERS.assign(c=pd.Period("2020-01"), y=Y), 2)
    with pytest.raises(InputError, match="'c' of X holds period.* neither numbers nor text"):
        PriorSVC(landmarks=5).fit(frame[["age", "c"]], frame.y)
