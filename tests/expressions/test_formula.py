"""Conditions that count as 1 or 0, in formulas and in rules."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from priorsvm import PriorSVC, Region, make_scheme
from priorsvm._data.conversion import as_table
from priorsvm._expressions.formula import Formula
from priorsvm._expressions.intervals import Interval, is_exact, may_hold
from priorsvm._expressions.mesh import draw_mesh
from priorsvm.exceptions import InputError, RuleError
from priorsvm.schemes._invariance import transformed
from tests.data.tables import filled, reloaded

STEPS = [-1.0, 0.0, 1.0, 2.0, 3.0]
GRID = pd.DataFrame(product(STEPS, STEPS, "xyz", [False, True]), columns=["a", "b", "c", "flag"])
X = GRID.assign(
    t=pd.date_range("2019-11-01", periods=len(GRID)),
    small=np.resize(np.float32([0.1, 0.2, 0.3, 0.4]), len(GRID)),
    x=np.resize([1, np.nan, 5, 2, np.nan, 7, 4], len(GRID)),
    kind=np.resize(np.array(["p", None, "q", "p"]), len(GRID)),
)
GRID = GRID.astype({"flag": "category"})  # a plain boolean column would be held as numbers
TABLE = as_table(X.assign(flag=GRID.flag))
Y = (GRID.a + GRID.b > np.random.default_rng(0).logistic(2, size=len(GRID))).astype(int)


def count(*conditions):
    return sum(condition.astype(int) for condition in conditions)


FORMULAS = {
    "100 + 400 * (a > 1)": 100 + 400 * (X.a > 1),
    "b * (c in ['x', 'y'])": X.b * X.c.isin(["x", "y"]),
    "(1 - flag) * (3 * exp(a) + 0.5 * (b == 1))": ~X.flag * (3 * np.exp(X.a) + 0.5 * (X.b == 1)),
    "-1 * (1 * a)": -X.a,
    "flag": X.flag,
    "2 * a > 3": 2 * X.a > 3,
    "max(a > 1, flag) - (t < '2020-01-01')": count((X.a > 1) | X.flag) - (X.t < "2020-01-01"),
    "small / 3 + (small == 0.1)": X.small.astype(float) / 3 + (X.small == np.float32(0.1)),
    "missing(x) + missing(kind)": count(X.x.isna(), X.kind.isna()),
}
RULES = {
    "a >= 1 and c == 'x'": (X.a >= 1) & (X.c == "x"),
    "not missing(x)": X.x.notna(),
    "flag == True or small <= 0.1": X.flag | (X.small <= np.float32(0.1)),
    "(a > 1) + (b > 1) + (c == 'x') >= 2": count(X.a > 1, X.b > 1, X.c == "x") >= 2,
    "(a > 1) + (b > 1) == 1": (X.a > 1) ^ (X.b > 1),
    "(c == 'x') == 0": X.c != "x",
    "(c != 'x') + flag > 1": (X.c != "x") & X.flag,
    "flag == (a > 1)": X.flag == (X.a > 1),
    "a + flag in [1, 2]": (X.a + X.flag).isin([1, 2]),
    "(t >= '2020-01-01') + (c == 'x') == 1": (X.t >= "2020-01-01") ^ (X.c == "x"),
    "t - 30 * (c == 'x') < '2020-01-01'": X.t
    < pd.to_datetime(np.where(X.c == "x", "2020-01-31", "2020-01-01")),
    "missing(x) + missing(kind) >= 1": X.x.isna() | X.kind.isna(),
    "(missing(x) or x > 3) + (a > 1) >= 2": ~(X.x <= 3) & (X.a > 1),
}


@pytest.mark.parametrize("text", FORMULAS)
def test_formulas_agree_with_pandas(text):
    assert_allclose(Formula(text)(TABLE), FORMULAS[text].astype(float), rtol=1e-14)
    assert Formula(text).is_condition == (text == "2 * a > 3")


@pytest.mark.parametrize("rule", RULES)
def test_a_condition_means_the_same_in_a_rule_and_in_a_formula(rule):
    inside = RULES[rule].to_numpy()
    assert_array_equal(Region(rule).contains(TABLE), inside)
    assert_array_equal(Formula(rule)(TABLE), inside)
    assert_array_equal(Formula(f"3 * ({rule})")(TABLE), 3 * inside)
    assert Formula(rule).is_condition


@pytest.mark.parametrize("rule", RULES)
def test_rules_that_count_have_a_g_and_a_mesh(rule):
    region, inside = Region(rule), RULES[rule].to_numpy()
    largest = region.g(TABLE).max(axis=1)
    assert (largest[inside] <= 0).all() and (largest[~inside] >= 0).all()
    mesh = draw_mesh(region, TABLE, 40, both_sides=True)
    assert region.contains(mesh).tolist() == [True] * 20 + [False] * 20


def test_a_mesh_reaches_a_count_beyond_the_data():
    region = Region("(a > 100) + (b < -100) + (c == 'x') >= 3")
    mesh = draw_mesh(region, TABLE, 40, both_sides=False).to_frame()
    assert ((mesh.a > 100) & (mesh.b < -100) & (mesh.c == "x")).all()


def test_values_are_nan_where_a_call_is_refused():
    rows = as_table(pd.DataFrame({"a": [1, 0, -1, 1, 1], "c": ["x", "x", "x", None, "y"]}))
    formula = Formula("1 / sqrt(a) + (c == 'x')")
    assert_array_equal(formula.values(rows), [2, np.nan, np.nan, np.nan, 1])
    assert_array_equal(Formula("log(a) < 1").values(rows), [1, 1, np.nan, 1, 1])
    assert_array_equal(Formula("a > 0 and log(a) < 1").values(rows), [1, 0, 0, 1, 1])
    with pytest.raises(RuleError, match="row 1 .* a is 0 and c is 'x'. Correct"):
        formula(rows)
    with pytest.raises(RuleError, match="row 0 .* c is missing. Fill"):
        formula(rows[3:])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2 * c", "'c' holds text"),
        ("2 * (c > 'x')", "no order"),
        ("2 * (c == 1)", "text with a number"),
        ("2 * (t > 2020)", "holds dates"),
        ("t > (c == 'x')", "holds dates"),
        ("2 * (a and b)", "must be a comparison"),
        ("2 * [a]", "may hold only"),
        ("(" * 60 + "a" + " > 0)" * 60, "nested more than"),
        ("(0 < " * 30 + "a" + " < 1)" * 30, "too many chained"),
    ],
    ids=lambda text: text[:20],
)
def test_errors_name_the_cause(text, message):
    with pytest.raises(RuleError, match=message):
        Formula(text).values(TABLE)


def test_a_column_with_a_third_value_is_not_boolean():
    rows = as_table(pd.DataFrame({"flag": ["True", "False", "unknown"]}))
    with pytest.raises(RuleError, match="'flag' holds text"):
        Formula("2 * flag")(rows)


@pytest.mark.parametrize(
    ("rule", "exact"),
    [
        ("(a > 1) + (b > 1) + (c == 'x') >= 2", True),
        ("b - 2 * (a == 1 or c == 'x') < 0", True),
        ("((a > 1) + flag >= 1) * b > 1", True),
        ("(a > 1) / 2 + b != 1", True),
        ("2 * (a > 1) + b == 1", False),
        ("abs(2 * (a > 1) - b) < 1", False),
        ("(a > 1) + (a < 1) >= 2", False),
    ],
)
def test_intervals_agree_with_a_search_of_the_box(rule, exact):
    region = Region(rule)
    assert is_exact(region, TABLE, ["a"]) == exact
    for low, high in [(-1, 0), (0, 1), (1, 1), (1, 3), (2, 3), (-1, 3)]:
        found = [region.contains(TABLE.assign(a=a)) for a in np.linspace(low, high, 9)]
        verdict = may_hold(region, TABLE, {"a": Interval(np.float64(low), np.float64(high))})
        assert verdict[np.any(found, axis=0)].all()
        assert not exact or (verdict == np.any(found, axis=0)).all()


@pytest.mark.filterwarnings("ignore::priorsvm.exceptions.KnowledgeWarning")
@pytest.mark.parametrize(
    "rule",
    ["(a == 1) + (b > 1) + flag == 3", "(a == 1) + (c == 'x') >= 2", "(a == 1) * b + flag > 2"],
)
def test_a_bound_on_a_count_spreads_along_a_monotonic_constraint(rule):
    scheme = make_scheme("risk", region=rule, at_least=0.999) + make_scheme("monotone", column="a")
    model = PriorSVC(scheme, kernel="linear", loss="logistic").fit(GRID, Y)
    below = [Region(rule).contains(GRID.assign(a=a)) & (GRID.a >= a) for a in STEPS]
    assert_array_equal(model.predict_proba(GRID)[:, 1] > 0.998, np.any(below, axis=0))


def test_what_cannot_take_a_count_says_so():
    whole = make_scheme("mangasarian_wild", region="(a > 1) + (b > 1) >= 1", points="all")
    with pytest.raises(RuleError, match='points="all" cannot take .* counts conditions'):
        PriorSVC(whole, kernel="linear").fit(GRID, Y)
    bound = make_scheme("risk", region="2 * (a > 1) + b == 1", at_least=0.9)
    with pytest.raises(InputError, match="counts a condition"):
        PriorSVC(bound + make_scheme("monotone", column="a"), loss="logistic").fit(GRID, Y)


@pytest.mark.filterwarnings("error::priorsvm.exceptions.KnowledgeWarning")
@pytest.mark.parametrize("ignore", [None, ["c", "flag"]])
def test_a_saved_model_decides_by_conditional_costs(ignore, tmp_path):
    scheme = make_scheme("lin", fn_cost="1 + 4 * (c == 'x') + 2 * flag")
    scheme += make_scheme("utility", region="(a > 1) + (c == 'x') >= 2", region_cost=3)
    model = PriorSVC(scheme, loss="logistic", ignore=ignore).fit(GRID, Y)
    model = reloaded(model, tmp_path)
    cost = (1 + 4 * (X.c == "x") + 2 * X.flag) * np.where((X.a > 1) & (X.c == "x"), 3, 1)
    for rows in (GRID, GRID[:1], GRID.astype({"flag": int})):
        negative, positive = model.predict_proba(rows).T
        ratio = np.exp(model.decision_function(rows)) * negative / positive
        assert_allclose(ratio, cost[: len(rows)])


def test_a_transform_that_guards_a_missing_value_gives_a_value():
    invariance = make_scheme("invariance", transform={"a": "a + missing(x)", "b": "b + (x > 3)"})
    copies = transformed(invariance, filled(X[["a", "b", "x"]]))
    assert_array_equal(copies["a"], X.a + X.x.isna())
    assert_array_equal(copies["b"], (X.b + (X.x > 3)).mask(X.x.isna()))


@pytest.mark.parametrize(
    ("cell", "text"),
    [
        (pd.Timestamp("2021-03-04"), "2021-03-04"),
        (pd.Timestamp("2021-03-04 15:30", tz="Asia/Tokyo"), "2021-03-04 15:30"),
        (pd.Timedelta(hours=36), "1.5 days"),
    ],
)
def test_an_undefined_formula_gives_a_time_as_a_time(cell, text):
    rows = as_table(pd.DataFrame({"when": [cell], "a": 0, "c": "x"}))
    with pytest.raises(RuleError, match=f"when is {text} and a is 0 and c is 'x'. "):
        Formula("when / a + (c == 'x')")(rows)
