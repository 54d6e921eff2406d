"""Mutated formulas and knowledge files mean what another reader says, or are refused."""

import ast
import json
import math
import random
import tomllib

import numpy as np
import pandas as pd
import pytest

from priorsvm import make_scheme
from priorsvm.files import read_knowledge
from tests.catalogue_2 import as_json
from tests.io.test_format_2 import SCHEMES, STORED
from tests.io.test_fuzz import SEEDS, WORD, attempt, mutants

pytestmark = pytest.mark.filterwarnings("ignore")

FORMULAS = [
    "2 * a + abs(`b c`) / 3",
    "max(a, 1, `b c` - 2) ** 2 - -a",
    "sqrt(exp(a) + 1) * log(3 + abs(a - min(a, `b c`)))",
]
KINDS_OF_WORD = [
    ["+", "-", "*", "/"],
    ["min", "max"],
    ["abs", "sqrt", "log", "exp"],
    ["a", "`b c`"],
]
TABLE = pd.DataFrame({"a": [0.5, 1.0, 4.0], "b c": [2.0, -1.5, 3.0]})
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
    _, miss = make_scheme("lin", fn_cost=0, tp_cost=formula).costs(TABLE)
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
        return [float(eval(code, names, {"a": a, "b": b})) for a, b in TABLE.to_numpy().tolist()]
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
    alike = {word: kind for kind in KINDS_OF_WORD for word in kind}
    for seed in SEEDS[::2]:
        chance = random.Random(seed)
        words = WORD.findall(chance.choice(FORMULAS))
        formula = " ".join(chance.choice(alike.get(word, [word])) for word in words)
        found, expected = attempt(amounts, formula), amounts_for_python(formula)
        if expected is not None and np.isfinite(expected).all():
            assert found == pytest.approx(expected), formula


ODD_VALUES = [
    "-1",
    "0",
    "0.5",
    "2",
    "nan",
    "true",
    "'x'",
    "''",
    "[]",
    "[1]",
    "['a', 1]",
    "[[1], 2]",
]
ODD_VALUES += ["{}", "{a = 1}", "{a = {b = 1}}", "2024-01-01", "1e999", "9" * 30]


def test_knowledge_files_with_a_value_replaced_are_refused_or_state_that_value(file_of):
    for seed in SEEDS:
        chance = random.Random(seed)
        lines = (STORED / chance.choice(list(SCHEMES))).read_text("utf-8").splitlines()
        at = chance.choice([at for at, line in enumerate(lines) if " = " in line])
        key = lines[at].partition(" = ")[0]
        value = chance.choice(ODD_VALUES)
        lines[at] = f"{key} = {value}"
        scheme = attempt(read_knowledge, file_of("\n".join(lines).encode()))
        if scheme is not None:
            stated = json.dumps(as_json(tomllib.loads(f"value = {value}")["value"]))
            assert key == "version" or f'"{key.rpartition(".")[2]}": {stated}' in json.dumps(
                as_json(scheme)
            ), lines[at]
