"""Gaps, ordered levels, rows far from training, very many categories, dates and bands."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import LogisticRegression

import priorsvm
from priorsvm import OnlinePriorSVC, PriorSVC, PriorSVCCV, PriorSVR, Region, make_scheme
from priorsvm._data.encoder import Encoder
from priorsvm._data.intake import as_table
from priorsvm._data.summary import TableSummary
from priorsvm._data.table import concat_tables
from priorsvm._expressions.mesh import draw_mesh
from priorsvm.exceptions import DataWarning, InputError, KnowledgeWarning, RuleError
from priorsvm.files import read_table
from priorsvm.metrics import audit

pytestmark = pytest.mark.filterwarnings(
    "error::priorsvm.exceptions.DataWarning", "error::priorsvm.exceptions.KnowledgeWarning"
)

ROWS = 200
RANDOM = np.random.default_rng(0)
FULL = pd.DataFrame(
    {
        "check": RANDOM.choice(["done", "due"], ROWS),
        "x": RANDOM.normal(3, 1, ROWS),
        "z": RANDOM.random(ROWS),
    }
)
Y = (FULL.x + RANDOM.normal(size=ROWS) > 3).to_numpy(int)
GAPPY = FULL.mask(RANDOM.random(FULL.shape) < [0.2, 0.2, 0])


def encoder_of(model):
    return model._predictor.encoder


def filled(rows):
    table = as_table(rows)
    return Encoder.of(table, TableSummary.of(table, np.ones(len(table))), True, True).filled(table)


def gaps_of(table):
    return np.column_stack([table.is_missing(name) for name in table.columns])


def reloaded(model, folder):
    priorsvm.save(model, folder / "model.psvm")
    return priorsvm.load(folder / "model.psvm")


def fitted_on_dask(rows, y=Y, **settings):
    frame = pytest.importorskip("dask.dataframe").from_pandas(rows.assign(y=y), 3)
    return PriorSVC(landmarks=20, loss="logistic", **settings).fit(frame[list(rows)], frame.y)


# Gaps


@pytest.mark.parametrize("is_sparse", [False, True])
def test_a_table_remembers_its_gaps(is_sparse):
    rows = GAPPY[["x", "z"]] if is_sparse else GAPPY
    given = sparse.csr_array(rows.to_numpy()) if is_sparse else rows
    gaps = rows.isna().to_numpy()
    table = filled(given)
    assert not table.to_frame().isna().any(axis=None)
    assert_array_equal(gaps_of(table), gaps)
    assert_array_equal(gaps_of(table[Y == 1]), gaps[Y == 1])
    assert_array_equal(gaps_of(concat_tables([table, as_table(given)])), np.vstack([gaps, gaps]))

    is_x = rows.columns == "x"
    x = table.columns[is_x.argmax()]
    assert_array_equal(gaps_of(table.assign(**{x: 1.0})), gaps & ~is_x)
    takes_x = np.arange(rows.shape[1])[None] == 0  # the first numeric column
    blend = table._blended(table[::-1], takes_x)
    assert_array_equal(gaps_of(blend), np.where(is_x, gaps[::-1], gaps))


def test_gaps_survive_being_read_in_another_order():
    encoder = encoder_of(PriorSVC(missing="impute").fit(GAPPY, Y))
    assert_array_equal(gaps_of(encoder.read(filled(GAPPY[["z", "x", "check"]]))), GAPPY.isna())


GUARDED = {
    "missing(x)": lambda X: X.x.isna(),
    "not missing(check)": lambda X: X.check.notna(),
    "missing(x) or x > 3": lambda X: ~(X.x <= 3),
    "not missing(x) and x > 2": lambda X: X.x > 2,
    "not (missing(x) or x <= 2)": lambda X: X.x > 2,
    "missing(check) or check in ['due']": lambda X: X.check != "done",
    "missing(x) and missing(check) and z > 0.5": lambda X: (
        X.x.isna() & X.check.isna() & (X.z > 0.5)
    ),
}


@pytest.mark.parametrize("rule", GUARDED)
def test_guarded_rules_agree_with_pandas_and_get_a_mesh(rule):
    region, inside = Region(rule), GUARDED[rule]
    for rows in (GAPPY, filled(GAPPY)):
        assert_array_equal(region.contains(rows), inside(GAPPY))
        assert_array_equal(region.g(rows).max(axis=1) <= 0, inside(GAPPY))
    for rows in (GAPPY, filled(GAPPY), FULL):
        mesh = draw_mesh(region, as_table(rows), 40, both_sides=False)
        assert inside(mesh.to_frame().mask(gaps_of(mesh))).all()
    for slope in (0, "learn"):
        scheme = make_scheme("mangasarian_wild", region=rule, slope=slope)
        PriorSVC(scheme, missing="impute").fit(GAPPY, Y)
    assert audit(scheme, GAPPY, Y).rules.rows[0] == inside(GAPPY).sum()


def test_a_guarded_rule_needs_no_imputing_on_complete_rows():
    PriorSVC(make_scheme("mangasarian_wild", region="missing(x) or x > 4")).fit(FULL, Y)


def test_a_guard_that_leaves_a_way_round_is_no_guard():
    rule = "not missing(x) and x > 4 or x < 2"
    with pytest.raises(RuleError, match="needs column 'x'"):
        Region(rule).contains(GAPPY)
    with pytest.warns(KnowledgeWarning, match="imputed values"):
        PriorSVC(make_scheme("mangasarian_wild", region=rule), missing="impute").fit(GAPPY, Y)


@pytest.mark.parametrize("rule", ["missing(x + 1)", "missing('x')", "missing()", "missing(x) == 1"])
def test_missing_takes_one_column(rule):
    with pytest.raises(RuleError, match=r"missing\(age\)"):
        Region(rule)


def test_a_column_may_still_be_called_missing():
    rows = pd.DataFrame({"missing": [1, 5, None]})
    assert Region("missing(missing) or missing > 3").contains(rows).tolist() == [False, True, True]


def test_costs_follow_the_gaps_in_every_kind_of_fit(tmp_path):
    scheme = make_scheme("utility", region="missing(x)", region_cost=50)
    settings = {"scheme": scheme, "missing": "impute"}
    stream = OnlinePriorSVC(loss="logistic", **settings).fit(GAPPY[:100], Y[:100])
    stream = reloaded(stream, tmp_path).partial_fit(GAPPY[100:], Y[100:])
    assert_array_equal(gaps_of(stream._stream.opening.table).sum(axis=0), GAPPY.isna().sum())
    for model in (stream, PriorSVCCV(**settings).fit(GAPPY, Y), fitted_on_dask(GAPPY, **settings)):
        risks = model.predict_proba(GAPPY)
        ratio = np.exp(model.decision_function(GAPPY)) * risks[:, 0] / risks[:, 1]
        assert_allclose(ratio, np.where(GAPPY.x.isna(), 50, 1))


# Ordered levels

LEVELS = ("low", "unused", "mid", "high")
GRADES = RANDOM.choice(["low", "mid", "high"], ROWS)
GRADED = FULL.assign(grade=pd.Categorical(GRADES, LEVELS, ordered=True))


def test_each_library_s_order_is_kept():
    arrow = pa.table(GRADED)
    polars = pl.from_pandas(FULL).with_columns(grade=pl.Series(GRADES, dtype=pl.Enum(LEVELS)))
    for rows in (GRADED, polars, arrow, arrow.to_pandas(types_mapper=pd.ArrowDtype)):
        table = as_table(rows)
        assert_array_equal(table["grade"], GRADES)
        for kept in (table, table[:3], concat_tables([table, table]), as_table(table.to_frame())):
            assert kept._orders == {"grade": LEVELS}
    assert as_table(GRADED.assign(grade=pd.Categorical(GRADES)))._orders == {}


def test_every_kind_of_fit_keeps_the_order(tmp_path):
    stream = reloaded(OnlinePriorSVC().partial_fit(GRADED[:100], Y[:100]), tmp_path)
    stream.partial_fit(FULL.assign(grade=GRADES)[100:], Y[100:])
    for model in (
        PriorSVC().fit(GRADED, Y),
        PriorSVR().fit(GRADED, Y),
        stream,
        fitted_on_dask(GRADED),
    ):
        assert encoder_of(reloaded(model, tmp_path)).orders == {"grade": LEVELS}


# Dates and durations

DAYS = RANDOM.integers(18_000, 19_000, ROWS)
DATES = [datetime.date(1970, 1, 1) + datetime.timedelta(int(days)) for days in DAYS]
DATED = FULL.assign(t=pd.to_datetime(DATES))
IN_ARROW = pa.table(FULL).append_column("t", pa.array(DATES))
DATE_FORMS = {
    "pandas": DATED,
    "nanoseconds": DATED.astype({"t": "datetime64[ns]"}),
    "objects": FULL.assign(t=DATES),
    "zoned": DATED.assign(t=DATED.t.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")),
    "polars": pl.from_pandas(FULL).with_columns(t=pl.Series(DATES)),
    "arrow": IN_ARROW,
    "arrow in pandas": IN_ARROW.to_pandas(types_mapper=pd.ArrowDtype),
}
DURATIONS = FULL.assign(t=pd.to_timedelta(DAYS, "D"))
TIME_FORMS = DATE_FORMS | {"durations": DURATIONS, "polars durations": pl.from_pandas(DURATIONS)}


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


def test_new_dates_may_be_text_or_gaps():
    model = PriorSVC(missing="impute").fit(DATED, Y)
    texts = pd.Series([date.isoformat() for date in DATES]).mask(Y == 1)
    expected = model.decision_function(DATED.assign(t=DATED.t.mask(Y == 1)))
    assert_allclose(model.decision_function(FULL.assign(t=texts)), expected)
    for text in ("01/02/2020", "2020-02-30"):
        with pytest.raises(InputError, match=f"'t' held dates .* '{text}' in row 0"):
            model.predict(FULL.assign(t=text))
    with pytest.raises(InputError, match="'x' of X holds dates"):
        model.predict(DATED.assign(x=DATED.t))


@pytest.mark.parametrize("zone", [None, "Europe/Berlin", "America/Lima"])
def test_rules_compare_dates_as_pandas_does(zone):
    t = pd.Series(pd.date_range("2019-12-30", periods=ROWS, freq="h", tz=zone))
    rows = FULL.assign(t=t, later=t + pd.to_timedelta(FULL.x, "D"))
    expected = {
        "t >= '2020-01-01'": t >= "2020-01-01",
        "'2020-01-01' < t <= '2020-01-02T07:00'": (t > "2020-01-01") & (t <= "2020-01-02 07:00"),
        "t in ['2020-01-01']": t == "2020-01-01",
        "later - t > 3 and check == 'done'": (FULL.x > 3) & (FULL.check == "done"),
    }
    for rule, inside in expected.items():
        assert_array_equal(Region(rule).contains(rows), inside)
    model = PriorSVC().fit(rows, Y)
    for local in (t.dt.tz_localize(None), t.dt.strftime("%Y-%m-%d %H:%M"), t.astype(str)):
        assert_allclose(
            model.decision_function(rows.assign(t=local)), model.decision_function(rows)
        )


@pytest.mark.parametrize("rule", ["t >= 2020-10-10", "t > 2020", "t in [1]", "t > 'May'"])
def test_a_date_is_compared_only_with_a_date(rule):
    with pytest.raises(RuleError, match="Cannot apply the rule .* such as '2020-01-31'"):
        Region(rule).contains(DATED)


@pytest.mark.parametrize("form", ["nanoseconds", "zoned", "objects"])
def test_rules_on_dates_work_in_every_kind_of_fit(form, tmp_path):
    rows = DATE_FORMS[form]
    rule = make_scheme("mangasarian_wild", region="t >= '2021-01-01'")
    given = make_scheme("mangasarian_wild", region="t >= '2021-01-01'", points=rows[DAYS > 18_700])
    stream = reloaded(OnlinePriorSVC(rule).partial_fit(rows[:100], Y[:100]), tmp_path)
    models = [PriorSVC(given).fit(rows, Y), stream.partial_fit(rows[100:], Y[100:])]
    models.append(PriorSVC(make_scheme("monotone", column="t")).fit(rows, Y))
    if form != "objects":  # of which Dask makes text
        models.append(fitted_on_dask(rows, scheme=rule))
    for model in models:
        assert_allclose(
            reloaded(model, tmp_path).decision_function(rows), model.decision_function(rows)
        )
    refitted = reloaded(models[0], tmp_path).fit(rows, Y)
    assert_allclose(refitted.decision_function(rows), models[0].decision_function(rows))


def test_compare_takes_dates_and_gaps():
    rows = DATED.assign(x=GAPPY.x)
    costs = make_scheme("utility", region="t >= '2021-01-01' or missing(x)")
    models = [PriorSVC(costs, loss="logistic"), LogisticRegression(max_iter=5000)]
    priorsvm.compare(models, rows, Y, cv=2, repeats=1, missing="impute")
    priorsvm.compare(models[1], DATED[["t", "x"]], Y, costs=costs, cv=2, repeats=1)


# Bands


@pytest.mark.parametrize(
    ("bands", "is_ordered"),
    [
        (("1", "2", "3", "4", "10", ">10"), True),
        (("0", "1", "2", "3", "4", "5+"), True),
        (("2", "3", "4", "5", "6", "more"), True),
        (("<9", "9-19", "20 to 99", "100 or more"), True),
        (("1", "2", "3", "4", "5", ">3"), False),
        (("1", "2", "3", "4", "5", ">5", "more"), False),
        (("1", "2", "3"), False),
        (("<18", "18-64", "unknown"), False),
    ],
)
def test_bands_are_categories(bands, is_ordered):
    rows = FULL.assign(n=np.sort(np.resize(bands, ROWS)))  # so that partitions differ
    orders = {"n": bands} if is_ordered else {}
    assert as_table(rows)._orders == orders
    model = PriorSVC().fit(rows, Y)
    declared = PriorSVC().fit(rows.astype({"n": "category"}), Y)
    assert_allclose(model.decision_function(rows), declared.decision_function(rows))
    stream = OnlinePriorSVC().partial_fit(rows[:99], Y[:99]).partial_fit(rows[99:], Y[99:])
    for fitted in (model, stream, fitted_on_dask(rows)):
        assert encoder_of(fitted).orders == orders


def test_a_file_may_hold_bands(tmp_path):
    (tmp_path / "rows.csv").write_text("n,y\n1,0\n2,1\n3,0\n4,1\n>4,0\n")
    assert as_table(read_table(tmp_path / "rows.csv"))._orders == {"n": ("1", "2", "3", "4", ">4")}


@pytest.mark.parametrize(
    ("values", "stray"),
    [([">9", *"1234567890", "oops"], "oops"), ([*map(str, range(1, 99)), "<0.5"], "<0.5")],
)
def test_a_stray_word_is_still_refused(values, stray):
    with pytest.raises(InputError, match=f"holds numbers, but also '{stray}'"):
        PriorSVC().fit(FULL.assign(n=np.resize(values, ROWS)), Y)


# Very many categories


@pytest.fixture(scope="module")
def towns():
    """Town k is the k-th most frequent of the first 120, and 1,158 more have two rows each."""
    sizes = [*range(130, 10, -1), *[2] * 1158]
    town = np.repeat([f"t{k}" for k in range(len(sizes))], sizes)
    random = np.random.default_rng(1)
    rows = pd.DataFrame({"town": town, "x": random.normal(size=len(town))})
    return rows, (rows.x + random.normal(size=len(rows)) > 0).to_numpy(int)


def test_rare_categories_are_pooled_as_by_hand(towns, tmp_path, monkeypatch):
    rows, y = towns
    by_hand = rows.assign(town=rows.town.where(rows.town.str[1:].astype(int) < 100, "(infrequent)"))
    expected = encoder_of(PriorSVC(landmarks=10).fit(by_hand, y))
    expected = pd.DataFrame(expected(expected.read(by_hand)), columns=expected.outputs)
    monkeypatch.setattr("priorsvm._data.encoder._MOST_SPARSE_CATEGORIES", 100)
    local = PriorSVC(landmarks=10).fit(rows, y)
    monkeypatch.setattr("priorsvm._data.encoder.MOST_CATEGORIES", 100)
    for model in (local, fitted_on_dask(rows, y)):
        model = reloaded(model, tmp_path)
        found = model.expansion_
        assert len(found.columns) == 102
        assert_allclose(found.encode(rows), expected[found.columns], atol=1e-9)
        rare, unseen = model.decision_function(pd.DataFrame({"town": ["t900", "new"], "x": 0}))
        assert rare == pytest.approx(unseen)


def test_rules_see_pooled_values(towns):
    rows, y = towns
    scheme = make_scheme("utility", region="town == 't900'", region_cost=1e6)
    model = PriorSVC(scheme, loss="logistic", landmarks=10).fit(rows, y)
    assert model.predict(pd.DataFrame({"town": ["t900", "t901"], "x": -2})).tolist() == [1, 0]


def test_a_thousand_categories_keep_their_indicators():
    rows = pd.DataFrame({"c": np.arange(2000) // 2}, dtype="category")
    assert len(PriorSVC(landmarks=5).fit(rows, np.arange(2000) < 900).expansion_.columns) == 1000


def test_an_identifier_is_not_pooled(towns):
    rows, y = towns
    with pytest.raises(InputError, match="'town' has 10,776 different .* identifier"):
        PriorSVC().fit(rows.assign(town=[f"id{k}" for k in rows.index]), y)


# Rows far from the training range

PRICED = FULL.assign(price=RANDOM.uniform(200, 900, ROWS))


def test_one_wild_value_is_reported_by_every_kind_of_fit(tmp_path):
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
    mostly_gaps = (factor * rows.price).where(rows.index < 10)
    with pytest.warns(DataWarning, match="column 'price' runs from"):
        model.predict(rows.assign(price=mostly_gaps))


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


def test_folds_meshes_and_probes_are_quiet():
    wild = FULL.assign(z=FULL.z.mask(FULL.index == 0, 5000))
    scheme = make_scheme("utility", region="x > 3")
    with pytest.warns(DataWarning, match="but also has 5000") as caught:
        priorsvm.compare(PriorSVC(scheme, loss="logistic"), wild, Y, cv=2, repeats=1)
    assert len(caught) == 1
    PriorSVC(make_scheme("mangasarian_wild", region="x > 3", points=wild)).fit(FULL, Y)
    PriorSVC().formulate(FULL, Y).F(wild[:1])


def test_a_wild_training_value_is_named(patients):
    X, y = patients
    with pytest.warns(DataWarning, match="'bmi' runs from .* but also has 999,?999"):
        PriorSVC().fit(X.assign(bmi=X.bmi.mask(X.index < 2, 999999)), y)


def test_a_new_number_joins_its_band():
    X = pd.DataFrame({"visits": ["1", "2", "3-4", ">4"] * 30})
    model = PriorSVC().fit(X, [0, 0, 0, 1] * 30)
    scores = model.decision_function(pd.DataFrame({"visits": [7, 4, 3]}))
    np.testing.assert_allclose(scores, model.decision_function(X.iloc[[3, 2, 2]]))


@pytest.mark.parametrize("band", ["4+", ">=4", "≥4", "At least 4", "4 or more", "<=4", "up to 4"])
def test_an_open_band_holds_its_end_if_it_says_so(band):
    X = pd.DataFrame({"visits": [band, "9-12" if band[0] in "<u" else "1-3"] * 30})
    model = PriorSVC().fit(X, [1, 0] * 30)
    end = model.decision_function(pd.DataFrame({"visits": [4]}))
    assert_allclose(end, model.decision_function(X[:1]))


@pytest.mark.parametrize("band", [">4", "over 4", "more than 4"])
def test_other_open_bands_leave_their_end_out(band):
    model = PriorSVC().fit(pd.DataFrame({"visits": [band, "1-3"] * 30}), [1, 0] * 30)
    with pytest.warns(DataWarning, match="'4', not seen"):
        model.predict(pd.DataFrame({"visits": [4]}))
