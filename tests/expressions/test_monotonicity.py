"""The direction of a formula in a column: ordinary cases, and soundness by brute force."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

from priorsvm._data.conversion import as_table
from priorsvm._expressions.formula import Formula
from priorsvm.exceptions import RuleError
from tests.mutations import SEEDS

GRADES = ("low", "mid", "high")
TYPES = as_table(
    pd.DataFrame(
        {
            "x": [1.0],
            "y": [1.0],
            "grade": ["mid"],
            "town": ["Ulm"],
            "flag": pd.Categorical([True]),
            "t": pd.to_datetime(["2020-01-01"]),
        }
    )
)
POSITIVE = (0, np.inf)


@pytest.mark.parametrize(
    ("text", "ranges", "expected"),
    [
        ("-1 * (1 * x)", {}, -1),
        ("2 * x - x / 2 + y ** 2", {}, 1),
        ("x - 0.5 * max(x - 10, 0)", {}, 1),
        ("y + missing(x) + 0 * x", {}, 0),
        ("log(x) + exp(x) + sqrt(x) + x ** 3 + x ** 0.5 + min(x, y)", {}, 1),
        ("x ** -0.5 + exp(-x)", {}, -1),
        ("x * (town == 'Ulm') + x * (1 - (y == 1)) + x * flag", {}, 1),
        ("x * exp(y) * abs(y) * sqrt(y) * y ** 2", {}, 1),
        ("1 / (1 + exp(-x))", {}, 1),
        ("x >= 65 and y == 1 or not x < 80", {}, 1),
        ("missing(x) or 3 > x", {}, -1),
        ("(x > 1) + (x > y) + (town == 'Ulm') >= 2", {}, 1),
        ("(x > 1) == 0", {}, -1),
        ("x * y", {}, None),
        ("x * y", {"y": (-3, 0)}, -1),
        ("x * y", {"y": (np.nan, np.nan)}, None),
        ("abs(x)", {}, None),
        ("abs(x) + x ** 2", {"x": (-9, 0)}, -1),
        ("1 / x", {}, None),
        ("1 < x < 2", {}, None),
        ("(1 - y) * 3 * log(x) + y * 2 * log(x)", {}, None),
        ("(1 - y) * 3 * log(x) + y * 2 * log(x)", {"y": (0, 1)}, 1),
        ("y / x", {"x": POSITIVE, "y": POSITIVE}, -1),
        ("y / x > 0.4", {"x": POSITIVE, "y": POSITIVE}, -1),
        ("x / y ** 2", {}, 1),
        ("x / y", {"y": POSITIVE}, 1),
        ("x == 1", {}, None),
        ("x == 1", {"x": (0, 1)}, 1),
        ("x == 0", {"x": (0, 1)}, -1),
        ("x not in [0]", {"x": POSITIVE}, 1),
        ("x == 1", {"x": (0, 2)}, None),
    ],
)
def test_numeric_columns(text, ranges, expected):
    assert Formula(text).monotonicity("x", TYPES, ranges=ranges) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("grade in ['mid', 'high']", 1),
        ("grade == 'mid' or grade == 'high'", 1),
        ("grade == 'mid'", None),
        ("grade != 'high' and x > 3", -1),
        ("x + 2 * (grade == 'mid') + 3 * (grade == 'high')", 1),
        ("x + 3 * (grade == 'mid') + 2 * (grade == 'high')", None),
        ("missing(grade) or grade == 'low'", -1),
        ("grade == town", None),
        ("grade == 'other'", 0),
        ("town == 'Ulm'", 0),
    ],
)
def test_ordered_categories(text, expected):
    assert Formula(text).monotonicity("grade", TYPES, GRADES) == expected


def test_booleans_dates_and_categories_without_an_order():
    assert Formula("x - 2 * flag").monotonicity("flag", TYPES) == -1
    assert Formula("flag == True").monotonicity("flag", TYPES, (1, 0)) == -1
    assert Formula("t < '2021-01-01'").monotonicity("t", TYPES) == -1
    assert Formula("grade == 'high'").monotonicity("grade", TYPES) is None


def test_a_formula_that_does_not_suit_the_columns_is_refused():
    with pytest.raises(RuleError, match="text with a number"):
        Formula("x > 'a'").monotonicity("x", TYPES)


STEPS = [-2, -1, -0.5, -0.0, 0.5, 1, 2, 4]
GRID = pd.DataFrame(product(STEPS, STEPS, GRADES), columns=["x", "y", "grade"])
GRID_TABLE = as_table(GRID)
LIMITS = [(-np.inf, np.inf), POSITIVE, (0, 1), (0.5, 4), (-np.inf, 0), (-2, -1), (-1, 1)]
SHAPES = ["({} + {})", "({} - {})", "({} * {})", "({} / {})", "min({}, {})", "max({}, {})"] * 2
SHAPES += ["abs({})", "exp({})", "log({})", "sqrt({})", "(-{})"]
SHAPES += [f"({{}} ** {power})" for power in (2, 3, -1, -2, 0.5, 1.5, -0.5, 0)]


def quantity(random, depth):
    if not depth or random.random() < 0.15:
        return random.choice(["x", "y", "x", "y", "0", "1", "2", "(-1)"])
    if random.random() < 0.25:
        return condition(random, depth)
    return random.choice(SHAPES).format(quantity(random, depth - 1), quantity(random, depth - 1))


def condition(random, depth):
    draw = random.random()
    if depth and draw < 0.3:
        shape = random.choice(["({} and {})", "({} or {})", "(not {})"])
        return shape.format(condition(random, depth - 1), condition(random, depth - 1))
    if draw < 0.55:
        return f"(grade in {random.choice(GRADES, random.integers(1, 3)).tolist()})"
    test = random.choice(["< {}", "<= {}", "> {}", ">= {}", "== {}", "!= {}", "in [0, 1]"])
    left, right = (quantity(random, max(depth - 1, 0)) for _ in range(2))
    return f"({left} {test.format(right)})"


def test_no_two_rows_contradict_the_direction_of_a_random_formula():
    n_directions = 0
    for seed in SEEDS:
        random = np.random.default_rng(seed)
        formula = Formula(str(quantity(random, random.integers(2, 5))))
        ranges = {name: LIMITS[random.integers(len(LIMITS))] for name in "xy"}
        is_within = GRID.x.between(*ranges["x"]) & GRID.y.between(*ranges["y"])
        values = np.where(is_within, formula.values(GRID_TABLE), np.nan)
        for axis, column in enumerate(GRID):
            direction = formula.monotonicity(column, GRID_TABLE, GRADES, ranges)
            if direction is None:
                continue
            lines = np.moveaxis(values.reshape(len(STEPS), len(STEPS), -1), axis, 0)
            lower, higher = (lines[at] for at in np.triu_indices(len(lines), 1))
            moves = ~np.isclose(lower, higher) & ~np.isnan(higher - lower)
            assert (np.sign(higher - lower)[moves] == direction).all(), (formula, column, ranges)
            n_directions += moves.any()
    assert n_directions > len(SEEDS) / 3
