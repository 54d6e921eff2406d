"""Mutated inputs must be read, or refused with the library's own error.

PRIORSVM_FUZZ sets the number of mutants of each kind.
"""

import io
import json
import os
import random
import zipfile
from contextlib import suppress

import pandas as pd
import pytest
from test_model_files import EXPECTED, STORED, rewritten
from test_rules import TABLE
from test_tables import FORMS

from priorsvm import Region, load
from priorsvm.exceptions import PriorSVMError
from priorsvm.files import read_knowledge, read_table

pytestmark = pytest.mark.filterwarnings("ignore")
SEEDS = range(int(os.environ.get("PRIORSVM_FUZZ", 400)))
# fmt: off
PIECES = [*"()[]{}`'\",;.\n\t\0=<>*-+/#%\\ 0", "**", " not ", " in ", " and ", "1e999", "9" * 500,
          "lambda", "__import__", "log(", "é", "nan", "true", "[[", "\ufeff", "²", "class", "a"]
# fmt: on


def mutated(content, seed):
    chance, content = random.Random(seed), bytearray(content)
    for _ in range(chance.randint(1, 4)):
        at, other = chance.randrange(len(content) + 1), chance.randrange(len(content) + 1)
        options = [
            chance.choice(PIECES).encode(),
            b"",
            content[other : other + 12],
            chance.randbytes(1),
        ]
        content[at : at + chance.choice([0, 1, 1, 6])] = chance.choices(options, [6, 2, 2, 1])[0]
    return bytes(content)


def outcomes(read, originals):
    """How many mutants were read. Any foreign error fails the test."""
    accepted = 0
    for seed in SEEDS:
        with suppress(PriorSVMError):
            read(mutated(originals[seed % len(originals)], seed))
            accepted += 1
    return accepted


def through_file(reader, path):
    def read(content):
        path.write_bytes(content)
        return reader(path)

    return read


def test_rules():
    def read(content):
        region = Region(content.decode(errors="replace"))
        assert len(region.contains(TABLE)) == len(region.g(TABLE)) == 4

    rules = [
        b"-1 < a <= 2 or not class in ['x', 'y']",
        b"min(a, `b c`) ** 2 / 3 != abs(-a)",
        b"a>1",
    ]
    assert 0 < outcomes(read, rules) < len(SEEDS)


def test_tables(tmp_path):
    forms = [form.encode() if isinstance(form, str) else form for form in FORMS.values()]
    assert (
        0
        < outcomes(through_file(read_table, tmp_path / "t"), [*forms, b"1 1:2 3:4\n-1 2:1\n"])
        < len(SEEDS)
    )


def test_knowledge_files(tmp_path):
    original = (STORED / "knowledge.toml").read_bytes()
    assert 0 < outcomes(through_file(read_knowledge, tmp_path / "k"), [original]) < len(SEEDS)


def test_damaged_model_files_never_predict_differently(tmp_path):
    def read(path):
        values = load(path).decision_function(pd.DataFrame(EXPECTED["rows"]))
        assert values == pytest.approx(EXPECTED["values"]["hinge"])

    assert outcomes(
        through_file(read, tmp_path / "m"), [(STORED / "hinge.priorsvm").read_bytes()]
    ) < len(SEEDS)


@pytest.mark.parametrize("name", ["hinge", "tuned", "stream"])
def test_edited_manifests(tmp_path, name):
    path = STORED / f"{name}.priorsvm"
    values = [None, -1, 0, 1e300, "x", [], {}, {"array": 0}, {"array": 2}, True]
    text = zipfile.ZipFile(io.BytesIO(path.read_bytes())).read("model.json")

    def places(node):
        for key, child in node.items() if isinstance(node, dict) else enumerate(node):
            yield node, key
            yield from places(child) if isinstance(child, dict | list) else ()

    refused = 0
    for seed in SEEDS[::4]:
        chance, manifest = random.Random(seed), json.loads(text)
        node, key = chance.choice(list(places(manifest)))
        node[key] = chance.choice(values)
        try:
            content = rewritten(path, "model.json", lambda _, edited=manifest: json.dumps(edited))
            through_file(load, tmp_path / "m")(content).predict(pd.DataFrame(EXPECTED["rows"]))
        except PriorSVMError:
            refused += 1
    assert refused
