"""Mutated inputs must be read as another reader reads them, or refused with our own error.

PRIORSVM_FUZZ sets the number of mutants of each kind.
"""

import ast
import csv
import io
import json
import math
import os
import random
import re
import tomllib
import zipfile
import zlib

import numpy as np
import pandas as pd
import pytest

from priorsvm import Region, load
from priorsvm.exceptions import PriorSVMError
from priorsvm.files import read_knowledge, read_table
from tests.expressions.test_region import TABLE
from tests.io.test_model_files import EXPECTED, STORED, rewritten
from tests.io.test_tables import FORMS

pytestmark = pytest.mark.filterwarnings("ignore")
SEEDS = range(int(os.environ.get("PRIORSVM_FUZZ", 400)))
ROWS = pd.DataFrame(EXPECTED["rows"])
# fmt: off
PIECES = [*"()[]{}`'\",;.\n\t\0=<>*-+/#%\\ 0", "**", " not ", " in ", " and ", "1e999", "9" * 500,
          "lambda", "__import__", "log(", "é", "nan", "true", "[[", "\ufeff", "²", "class", "a"]
# fmt: on


def mutated(content, seed):
    chance = random.Random(seed)
    content = bytearray(content)
    for _ in range(chance.randint(1, 4)):
        at = chance.randrange(len(content) + 1)
        other = chance.randrange(len(content) + 1)
        options = [
            chance.choice(PIECES).encode(),
            b"",
            content[other : other + 12],
            chance.randbytes(1),
        ]
        content[at : at + chance.choice([0, 1, 1, 6])] = chance.choices(options, [6, 2, 2, 1])[0]
    return bytes(content)


def mutants(*originals):
    return [mutated(originals[seed % len(originals)], seed) for seed in SEEDS]


def attempt(read, *arguments):
    """What was read, or None if it was refused. Any foreign error fails the test."""
    try:
        return read(*arguments)
    except PriorSVMError:
        return None


RULES = [
    "-1 < a <= 2 or not class in ['x', 'y']",
    "min(a, `b c`) ** 2 / 3 != abs(-a)",
    "a>1",
    "not (a + 1 > `b c` and class == 'x') and a * 2 - 1 >= 3",
]
KINDS_OF_WORD = [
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


def test_rules_with_words_swapped_mean_what_python_says():
    alike = {word: kind for kind in KINDS_OF_WORD for word in kind}
    for seed in SEEDS:
        chance = random.Random(seed)
        words = WORD.findall(chance.choice(RULES))
        rule = " ".join(chance.choice(alike.get(word, [word])) for word in words)
        assert rows_inside(rule) == rows_inside_for_python(rule), rule


def test_damaged_tables_raise_no_foreign_error(file_of):
    forms = [form.encode() if isinstance(form, str) else form for form in FORMS.values()]
    for content in mutants(*forms, b"1 1:2 3:4\n-1 2:1\n"):
        attempt(read_table, file_of(content))


def test_any_text_in_a_cell_comes_back_and_leaves_the_other_cells_alone(file_of):
    for seed, content in enumerate(mutants(b"Frankfurt am Main")):
        letters = (letter for letter in content.decode(errors="ignore") if letter >= " ")
        town = f"A{''.join(letters)}\nz"
        lines = [[41, "Köln", 1070.5], [35, town, 3.0], [-2, "Bonn", 0.25]]
        text = io.StringIO()
        writer = csv.writer(text, delimiter=",;\t"[seed % 3], lineterminator="\n")
        writer.writerows([["age", "town", "weight"], *lines])
        table = read_table(file_of(text.getvalue().encode()))
        assert table.to_numpy().tolist() == lines, text.getvalue()


def test_knowledge_files_state_what_tomllib_reads(file_of):
    original = (STORED / "knowledge.toml").read_bytes()
    meaning = tomllib.loads(original.decode())
    expected = repr(read_knowledge(file_of(original)))
    # A comment hides most damage, so these mutants often keep their meaning.
    commented = [b"# " + content + b"\n" + original for content in mutants(b"a note on costs")]
    for content in mutants(original) + commented:
        scheme = attempt(read_knowledge, file_of(content))
        try:
            stated = tomllib.loads(content.decode("utf-8-sig"))
        except tomllib.TOMLDecodeError:
            assert scheme is None, content
            continue
        except UnicodeDecodeError:
            continue  # we also try other encodings
        if repr(stated) == repr(meaning):  # == would take true for 1
            assert repr(scheme) == expected, content
        elif scheme is not None:
            fn_cost = stated.get("fn_cost", 1)
            assert scheme.class_costs() == pytest.approx((1, fn_cost)), content


def members(content):
    """An archive's files as the standard library reads them, or None if it cannot."""
    damage = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, OSError)
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            return {name: archive.read(name) for name in archive.namelist()}
    except damage:
        return None


def declared_sizes(content):
    return [member.file_size for member in zipfile.ZipFile(io.BytesIO(content)).infolist()]


def test_model_files_load_if_and_only_if_their_contents_survive(file_of):
    original = (STORED / "hinge.priorsvm").read_bytes()
    intact = members(original)
    # An inserted byte shifts all that follows. One that is overwritten is often only a date.
    overwritten = []
    for seed in SEEDS:
        chance = random.Random(seed)
        content = bytearray(original)
        content[chance.randrange(len(content))] = chance.randrange(256)
        overwritten.append(bytes(content))
    for number, content in enumerate(mutants(original) + overwritten):
        model = attempt(load, file_of(content))
        survives = members(content) == intact
        if model is None:  # a false size is also a reason to refuse
            assert not survives or declared_sizes(content) != declared_sizes(original), number
        else:
            assert survives, number
            assert model.decision_function(ROWS) == pytest.approx(EXPECTED["values"]["hinge"])


def places(node, path=()):
    """Each value in a JSON document, as its container and the keys that lead to it."""
    for key, child in node.items() if isinstance(node, dict) else enumerate(node):
        yield node, (*path, key)
        if isinstance(child, dict | list):
            yield from places(child, (*path, key))


def scores_and_classes(path):
    model = load(path)
    return model.decision_function(ROWS), model.predict(ROWS)


@pytest.mark.parametrize("name", ["hinge", "tuned", "stream"])
def test_edited_manifests(file_of, name):
    path = STORED / f"{name}.priorsvm"
    text = members(path.read_bytes())["model.json"]
    values = [None, -1, 0, 1e300, "x", [], {}, {"array": 0}, {"array": 2}, True]

    def edited(manifest):
        content = rewritten(path, "model.json", lambda _: json.dumps(manifest))
        return attempt(scores_and_classes, file_of(content))

    assert edited(json.loads(text))[0] == pytest.approx(EXPECTED["values"][name])
    for seed in SEEDS[::4]:
        chance = random.Random(seed)
        manifest = json.loads(text)
        node, keys = chance.choice(list(places(manifest)))
        old = node[keys[-1]]
        new = node[keys[-1]] = chance.choice(values)
        outputs = edited(manifest)
        if outputs is None:
            continue
        scores, classes = outputs
        assert set(classes) <= {"ill", "well"}, (keys, new)
        assert np.isfinite(scores).all(), (keys, new)
        if keys[0] == "parameters":  # which only a refit reads
            assert scores == pytest.approx(EXPECTED["values"][name]), (keys, new)
        if keys[:2] == ("state", "predictor") and isinstance(old, dict):
            assert isinstance(new, dict), f"{new!r} passed for the record at {keys}"
