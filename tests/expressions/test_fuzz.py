"""Mutated rules and formulas mean what Python says, or are refused with our own error."""

import ast
import math
import random
import re

import numpy as np
import pandas as pd
import pytest

from priorsvm import Region, make_scheme
from tests.expressions.test_region import TABLE
from tests.mutations import SEEDS, attempt, mutants

pytestmark = pytest.mark.filterwarnings("ignore")

RULES = [
    "-1 < a <= 2 or not class in ['x', 'y']",
    "min(a, `b c`) ** 2 / 3 != abs(-a)",
    "a>1",
    "not (a + 1 > `b c` and class == 'x') and a * 2 - 1 >= 3",
]
RULE_WORDS = [
    ["<", "<=", ">", ">="],
    ["==", "!="],
    ["+", "*"],
    ["and", "or"],
    ["min", "max"],
    ["a", "`b c`"],
    ["1", "2", "3"],
    ["'x'", "'y'", "'z'"],
]
WORD = re.compile(r"`b c`|'\w'|\w+|[<>=!]=|\*\*|\S")


def rows_inside(rule):
    region = Region(rule)
    assert len(region.g(TABLE)) == len(TABLE)
    return region.contains(TABLE).tolist()


def rows_inside_for_python(rule):
    """The truth of a rule on each row by Python's own evaluation, or None if Python has none."""
    source = re.sub(r"\bclass\b", "kind", rule.replace("`b c`", "b"))
    names = {"__builtins__": {}, "min": min, "max": max, "abs": abs, "log": math.log}
    rows = [{"a": a, "b": float(b), "kind": kind} for a, b, kind, _ in TABLE.to_numpy()]
    try:
        tree = ast.parse(source.strip(), mode="eval")
        for node in ast.walk(tree):
            if isinstance(node, ast.Constant) and isinstance(node.value, int):
                node.value = float(node.value)  # or a huge power would never finish
        return [bool(eval(compile(tree, "rule", "eval"), names, row)) for row in rows]
    except (SyntaxError, NameError, TypeError, ArithmeticError, ValueError):
        return None


def test_damaged_rules_are_refused_or_mean_what_python_says():
    for content in mutants(*map(str.encode, RULES)):
        rule = content.decode(errors="replace")
        inside = attempt(rows_inside, rule)
        if inside is not None:
            assert rows_inside_for_python(rule) in (inside, None), rule


@pytest.mark.slow
def test_rules_with_words_swapped_mean_what_python_says():
    alike = {word: kind for kind in RULE_WORDS for word in kind}
    for seed in SEEDS:
        chance = random.Random(seed)
        words = WORD.findall(chance.choice(RULES))
        rule = " ".join(chance.choice(alike.get(word, [word])) for word in words)
        assert rows_inside(rule) == rows_inside_for_python(rule), rule


FORMULAS = [
    "2 * a + abs(`b c`) / 3",
    "max(a, 1, `b c` - 2) ** 2 - -a",
    "sqrt(exp(a) + 1) * log(3 + abs(a - min(a, `b c`)))",
]
FORMULA_WORDS = [
    ["+", "-", "*", "/"],
    ["min", "max"],
    ["abs", "sqrt", "log", "exp"],
    ["a", "`b c`"],
]
NUMBERS = pd.DataFrame({"a": [0.5, 1.0, 4.0], "b c": [2.0, -1.5, 3.0]})
FUNCTIONS = {
    "abs": abs,
    "min": min,
    "max": max,
    "sqrt": math.sqrt,
    "log": math.log,
    "exp": math.exp,
}


def amounts(formula):
    """A right decision may cost any amount, and a miss costs 0 less that."""
    _, miss = make_scheme("lin", fn_cost=0, tp_cost=formula).costs(NUMBERS)
    return -miss


def amounts_for_python(formula):
    """Python's own value in each row, or None if it has none."""
    names = {"__builtins__": {}, **FUNCTIONS}
    try:
        tree = ast.parse(formula.replace("`b c`", "b").strip(), mode="eval")
        for node in ast.walk(tree):
            if isinstance(node, ast.Constant) and isinstance(node.value, int):
                node.value = float(node.value)  # or a huge power would never finish
        code = compile(tree, "formula", "eval")
        return [float(eval(code, names, {"a": a, "b": b})) for a, b in NUMBERS.to_numpy().tolist()]
    except (SyntaxError, NameError, TypeError, ArithmeticError, ValueError):
        return None


def test_damaged_formulas_are_refused_or_come_to_what_python_says():
    compared = 0
    for content in mutants(*map(str.encode, FORMULAS)):
        formula = content.decode(errors="replace")
        found, expected = attempt(amounts, formula), amounts_for_python(formula)
        assert found is None or np.isfinite(found).all(), formula
        if found is not None and expected is not None:
            assert found == pytest.approx(expected), formula
            compared += 1
    assert compared > len(SEEDS) / 100


def test_formulas_with_words_swapped_come_to_what_python_says():
    alike = {word: kind for kind in FORMULA_WORDS for word in kind}
    for seed in SEEDS[::2]:
        chance = random.Random(seed)
        words = WORD.findall(chance.choice(FORMULAS))
        formula = " ".join(chance.choice(alike.get(word, [word])) for word in words)
        found, expected = attempt(amounts, formula), amounts_for_python(formula)
        if expected is not None and np.isfinite(expected).all():
            assert found == pytest.approx(expected), formula
