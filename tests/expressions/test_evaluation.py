"""Rules on missing values and on dates."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from priorsvm import OnlinePriorSVC, PriorSVC, PriorSVCCV, Region, make_scheme
from priorsvm._data.conversion import as_table
from priorsvm._expressions.mesh import draw_mesh
from priorsvm.exceptions import KnowledgeWarning, RuleError
from priorsvm.metrics import audit
from tests.data.tables import (
    DATE_FORMS,
    DATED,
    DAYS,
    FULL,
    INCOMPLETE,
    ROWS,
    Y,
    filled,
    fitted_on_dask,
    missing_mask,
    reloaded,
)

pytestmark = pytest.mark.filterwarnings(
    "error::priorsvm.exceptions.DataWarning", "error::priorsvm.exceptions.KnowledgeWarning"
)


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
def test_guarded_rules_agree_with_pandas_and_get_a_mesh(rule, monkeypatch):
    monkeypatch.setattr("priorsvm._expressions.mesh._SEARCH_STEPS", 20)  # some searches must fail
    region, inside = Region(rule), GUARDED[rule]
    for rows in (INCOMPLETE, filled(INCOMPLETE)):
        assert_array_equal(region.contains(rows), inside(INCOMPLETE))
        assert_array_equal(region.g(rows).max(axis=1) <= 0, inside(INCOMPLETE))
    for rows in (INCOMPLETE, filled(INCOMPLETE), FULL):
        mesh = draw_mesh(region, as_table(rows), 40, both_sides=False)
        assert inside(mesh.to_frame().mask(missing_mask(mesh))).all()
    for slope in (0, "learn"):
        scheme = make_scheme("mangasarian_wild", region=rule, slope=slope)
        PriorSVC(scheme, missing="impute").fit(INCOMPLETE, Y)
    assert audit(scheme, INCOMPLETE, Y).rules.rows[0] == inside(INCOMPLETE).sum()


def test_a_guarded_rule_needs_no_imputing_on_complete_rows():
    PriorSVC(make_scheme("mangasarian_wild", region="missing(x) or x > 4")).fit(FULL, Y)


def test_a_guard_that_leaves_a_way_round_is_no_guard():
    rule = "not missing(x) and x > 4 or x < 2"
    with pytest.raises(RuleError, match="needs column 'x'"):
        Region(rule).contains(INCOMPLETE)
    with pytest.warns(KnowledgeWarning, match="imputed values"):
        PriorSVC(make_scheme("mangasarian_wild", region=rule), missing="impute").fit(INCOMPLETE, Y)


@pytest.mark.parametrize("rule", ["missing(x + 1)", "missing('x')", "missing()"])
def test_missing_takes_one_column(rule):
    with pytest.raises(RuleError, match=r"missing\(age\)"):
        Region(rule)


def test_a_column_may_still_be_called_missing():
    rows = pd.DataFrame({"missing": [1, 5, None]})
    assert Region("missing(missing) or missing > 3").contains(rows).tolist() == [False, True, True]


def test_costs_follow_the_missing_values_in_every_kind_of_fit(tmp_path):
    scheme = make_scheme("utility", region="missing(x)", region_cost=50)
    settings = {"scheme": scheme, "missing": "impute"}
    stream = OnlinePriorSVC(loss="logistic", **settings).fit(INCOMPLETE[:100], Y[:100])
    stream = reloaded(stream, tmp_path).partial_fit(INCOMPLETE[100:], Y[100:])
    assert_array_equal(
        missing_mask(stream._stream.initial_rows.table).sum(axis=0), INCOMPLETE.isna().sum()
    )
    for model in (
        stream,
        PriorSVCCV(**settings).fit(INCOMPLETE, Y),
        fitted_on_dask(INCOMPLETE, **settings),
    ):
        probabilities = model.predict_proba(INCOMPLETE)
        ratio = (
            np.exp(model.decision_function(INCOMPLETE)) * probabilities[:, 0] / probabilities[:, 1]
        )
        assert_allclose(ratio, np.where(INCOMPLETE.x.isna(), 50, 1))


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
@pytest.mark.slow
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
