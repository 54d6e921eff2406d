import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from priorsvm import Region
from priorsvm._data.conversion import as_table
from priorsvm._expressions.mesh import draw_mesh
from priorsvm.exceptions import RuleError

TABLE = pd.DataFrame(
    {
        "a": [-1.0, 0, 2, 4],
        "b c": [1, 2, 3, 4],
        "class": ["x", "y", "x", "z"],
        "µ": [True, False, True, False],
    }
)


@pytest.mark.parametrize(
    ("rule", "inside"),
    [
        ("a >= 0", [1, 2, 3]),
        ("a > 0", [2, 3]),
        ("-1 < a <= 2", [1, 2]),
        ("not (a > 0 and `b c` < 4)", [0, 1, 3]),
        ("not -1 < a < 4", [0, 3]),
        ("a < 0 OR a ≥ 2 and class == 'z'", [0, 3]),
        ('class in ["x", "z"] and a not in (-1, 7)', [2, 3]),
        ("class != 'x' and µ == False", [1, 3]),
        ("abs(a - `b c`) ** 2 / 2 == 2", [0, 1]),
        ("min(a, `b c`, 3) >= max(1e0, .5)", [2, 3]),
        ("a > 0 and log(a) < 1", [2]),
        ("a < 0 or sqrt(a) >= exp(0)", [0, 2, 3]),
        ("-a**2 <= -4\n and 1 < 2", [2, 3]),
    ],
)
def test_membership_and_the_sign_of_g(rule, inside):
    region = Region(rule)
    assert np.flatnonzero(region.contains(TABLE)).tolist() == inside
    assert (region.g(TABLE.iloc[inside]) <= 0).all()


def test_g_follows_the_written_order():
    assert Region("a <= 1 and `b c` >= 2").g(TABLE).tolist() == [[-2, 1], [-1, 0], [1, -1], [3, -2]]
    assert Region("a <= -1 or (a >= 1 and a <= 3)").g(TABLE).ravel().tolist() == [0, 1, -1, 1]


def test_functions_arrays_and_sparse_rows():
    assert Region(lambda rows: 1 - rows["a"]).contains(TABLE).tolist() == [False, False, True, True]
    assert Region("x1 > 0").contains(sparse.eye_array(3)).tolist() == [False, True, False]
    with pytest.raises(RuleError, match="at most 0 inside"):
        Region(lambda rows: rows["a"] > 1).contains(TABLE)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("", "brackets"),
        ("a > 1 & a < 3", "Write 'and'"),
        ("a = 1", "Write '=='"),
        ("a ^ 2 > 1", r"Write '\*\*'"),
        ("b c > 1", "backticks"),
        ("a + 1", "must be a comparison"),
        ("a > 1,5", "must be a comparison"),
        ("sqr(a) > 1", "Did you mean 'sqrt'"),
        ("min(a) > 1", "two or more"),
        ("a.real > 0", "unexpected '.'"),
        ("__import__('os') == 1", "no function"),
        ("a ** 9 ** 9 > 1", "exponent"),
        ("a > 1e999", "too large"),
        ("class > 'x'", "no order"),
        ("class == 1", "text with a number"),
        ("a in ['x']", "text with a number"),
        ("class * 2 > 1", "is text"),
        ("log(a) < 1", "undefined in row 0"),
        ("a in `b c`", "needs a list"),
    ],
)
def test_errors_name_the_cause(rule, message):
    with pytest.raises(RuleError, match=message):
        Region(rule).contains(TABLE)


def test_missing_values_are_an_error():
    with pytest.raises(RuleError, match="column 'class'.*row 1"):
        Region("class != 'x'").contains(TABLE.assign(**{"class": ["x", None, "x", "z"]}))


@pytest.mark.parametrize(
    "rule",
    [
        "age > 200",
        "age == 33.5",
        "abs(age - 2 * bmi) < 1e-7",
        "age + bmi == 90",
        "(age - 50)**2 + (bmi - 90)**2 < 0.01",
        "25 < (age - 50)**2 + (bmi - 28)**2 < 26",
        "smoker == 'yes' and (age < 21 or bmi > 45)",
        lambda rows: 100 - rows["age"],
    ],
    ids=lambda rule: rule if isinstance(rule, str) else "function",
)
def test_meshes_reach_thin_and_empty_regions(patients, rule):
    rows = patients[0].assign(other=np.arange(240.0))
    region = Region(rule)
    mesh = draw_mesh(region, as_table(rows), 100, both_sides=False)
    assert len(mesh) == 100 and region.contains(mesh).all()
    assert set(mesh["other"]) <= set(rows.other) and len(set(mesh["other"])) > 70
    assert region.contains(draw_mesh(region, as_table(rows), 100, both_sides=True)).sum() == 50
