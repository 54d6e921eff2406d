"""Edited models of format 2 give sound answers, or are refused with our own error."""

import io
import json
import random
import zipfile

import numpy as np
import pandas as pd
import pytest

from priorsvm import load
from tests.catalogue_2 import in_form
from tests.io.test_format_2 import MODELS, ROWS, STORED
from tests.io.test_fuzz import SEEDS, attempt, members, places

pytestmark = pytest.mark.filterwarnings("ignore")

NEW_ROWS = {
    name: in_form(pd.DataFrame(ROWS), form) for name, form, _ in MODELS if "file" not in form
}
ODD_ENTRIES = [None, -1, 0, 2, 1e300, "x", [], {}, True, {"float": "nan"}, {"array": 0}]
ODD_ENTRIES += [{"array": 2}, {"dict": {}}, {"tuple": []}, {"region": "age > 1"}]
ODD_ARRAYS = [
    lambda array: array[:-1],
    lambda array: array[:1],
    lambda array: array[..., :-1],
    lambda array: array[None],
    lambda array: np.concatenate([array, array]),
    lambda array: array.astype(str),
    lambda array: np.full(array.shape, np.nan),
    lambda array: np.full_like(array, -2),
    lambda array: np.full(array.shape, 10**6),
]


def edited(parts, seed):
    """An archive with one value of the manifest, or one array, changed; and where that is."""
    chance = random.Random(seed)
    manifest = json.loads(parts["model.json"])
    section = chance.choice(["state", "state", "state", "fitted", "parameters"])
    node, keys = chance.choice(list(places(manifest[section], (section,))))
    if keys[-1] == "array":
        name, content = f"{node['array']}.npy", io.BytesIO()
        np.save(content, chance.choice(ODD_ARRAYS)(np.load(io.BytesIO(parts[name]))))
        parts = parts | {name: content.getvalue()}
    else:
        node[keys[-1]] = chance.choice(ODD_ENTRIES)
        parts = parts | {"model.json": json.dumps(manifest)}
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as writer:
        for name, content in parts.items():
            writer.writestr(name, content)
    return archive.getvalue(), keys


def use(path, X):
    model = load(path)
    scores = getattr(model, "decision_function", model.predict)(X)
    assert len(model.predict(X)) == len(scores) == X.shape[0] and np.isfinite(scores).all()
    if hasattr(model, "predict_proba"):
        assert model.predict_proba(X).sum(axis=1) == pytest.approx(1)
        assert np.isfinite(model.decide(X).expected_cost).all()
    if hasattr(model, "partial_fit"):
        attempt(model.partial_fit, X, np.resize(["ill", "well"], len(X)))
    return scores


@pytest.mark.parametrize("name", NEW_ROWS)
def test_edited_models_are_refused_or_give_sound_answers(name, file_of):
    path = STORED / f"{name}.priorsvm"
    parts = members(path.read_bytes())
    expected = use(path, NEW_ROWS[name])
    for seed in SEEDS[::40]:
        content, keys = edited(parts, f"{name} {seed}")
        scores = attempt(use, file_of(content), NEW_ROWS[name])
        if scores is not None and keys[0] == "parameters":  # which only a refit reads
            assert scores == pytest.approx(expected), keys
