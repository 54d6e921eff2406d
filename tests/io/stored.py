"""The files that earlier releases wrote, and what they gave."""

import io
import json
import zipfile
from pathlib import Path

import pytest

V1 = Path(__file__).parents[1] / "stored" / "v1"
V2 = V1.with_name("v2")
EXPECTED = json.loads((V1 / "expected.json").read_text())
V1_ROWS, *V1_MODELS = map(json.loads, (V1 / "catalogue" / "outputs.jsonl").read_text().splitlines())
ROWS, SCHEMES, RESULTS, *MODELS = map(json.loads, (V2 / "outputs.jsonl").read_text().splitlines())


def assert_same(found, expected, where):
    if isinstance(expected, dict):
        for key, item in expected.items():
            assert_same(found[key], item, f"{where}.{key}")
    elif isinstance(expected, list):
        for own, item in zip(found, expected, strict=True):
            assert_same(own, item, where)
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=1e-7, abs=1e-9, nan_ok=True), where
    else:
        assert found == expected, where


def rewritten(path, name, change):
    content = io.BytesIO()
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(content, "w") as new:
        for member in old.namelist():
            new.writestr(member, change(old.read(member)) if member == name else old.read(member))
    return content.getvalue()
