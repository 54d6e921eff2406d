"""Damaged and edited model files give sound answers, or are refused with our own error."""

import io
import json
import random
import zipfile
import zlib
from itertools import cycle, product

import numpy as np
import pandas as pd
import pytest

from priorsvm import PriorSVC, PriorSVCCV, load, save
from priorsvm.exceptions import FileError
from tests.io.fixtures_v2 import in_form
from tests.io.stored import EXPECTED, MODELS, ROWS, V1, V2, rewritten
from tests.mutations import SEEDS, attempt, mutants
from tests.schemes.examples import make_example, table

pytestmark = pytest.mark.filterwarnings("ignore")

V1_ROWS = pd.DataFrame(EXPECTED["rows"])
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


@pytest.mark.slow
def test_model_files_load_if_and_only_if_their_contents_survive(file_of):
    original = (V1 / "hinge.priorsvm").read_bytes()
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
            assert model.decision_function(V1_ROWS) == pytest.approx(EXPECTED["values"]["hinge"])


def places(node, path=()):
    """Each value in a JSON document, as its container and the keys that lead to it."""
    for key, child in node.items() if isinstance(node, dict) else enumerate(node):
        yield node, (*path, key)
        if isinstance(child, dict | list):
            yield from places(child, (*path, key))


def scores_and_classes(path):
    model = load(path)
    return model.decision_function(V1_ROWS), model.predict(V1_ROWS)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["hinge", "tuned", "stream"])
def test_edited_manifests(file_of, name):
    path = V1 / f"{name}.priorsvm"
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
def test_edited_models_are_refused_or_give_sound_answers(name, file_of, tmp_path):
    path = V2 / f"{name}.priorsvm"
    save(load(path), tmp_path / "current")
    formats = cycle([members(each.read_bytes()) for each in (path, tmp_path / "current")])
    expected = use(path, NEW_ROWS[name])
    for seed in SEEDS[::40]:
        content, keys = edited(next(formats), f"{name} {seed}")
        scores = attempt(use, file_of(content), NEW_ROWS[name])
        if scores is not None and keys[0] == "parameters":  # which only a refit reads
            assert scores == pytest.approx(expected), keys


@pytest.fixture(scope="module")
def with_beliefs(tmp_path_factory):
    """The files of a tuned model, and of one with a Gaussian kernel."""
    X, quantity = table(60, seed=0)
    scheme, folder = make_example("effect + score, probability"), tmp_path_factory.mktemp("beliefs")
    for estimator in (PriorSVCCV, PriorSVC):
        model = estimator(scheme, missing="impute").fit(X, quantity > 0)
        save(model, folder / estimator.__name__)
    return folder


@pytest.mark.parametrize(
    ("estimator", "part"),
    [("PriorSVCCV", part) for part in ("scales", "centres", "bump_loadings", "prior_mean")]
    + [("PriorSVC", "projection")],
)
def test_the_arrays_of_a_prior_must_fit_together(with_beliefs, estimator, part, file_of):
    path = with_beliefs / estimator
    manifest = json.loads(members(path.read_bytes())["model.json"])
    numbers = [
        node["array"]
        for node, keys in places(manifest)
        if keys[-2:] == (part, "array") and keys[-3] in ("soft_boxes", "projected_linear")
    ]
    assert numbers
    changes = [
        lambda array: array[..., :1],
        lambda array: array[..., :-1],
        lambda array: array[None],
        lambda array: array.astype(str),
        lambda array: np.full(array.shape, np.nan),
    ]
    for number, change in product(numbers, changes):

        def changed(old, change=change):
            np.save(content := io.BytesIO(), change(np.load(io.BytesIO(old))))
            return content.getvalue()

        with pytest.raises(FileError, match="damaged"):
            load(file_of(rewritten(path, f"{number}.npy", changed)))


@pytest.mark.parametrize("estimator", ["PriorSVCCV", "PriorSVC"])
def test_edited_models_with_beliefs_are_refused_or_give_sound_answers(
    with_beliefs, estimator, file_of
):
    parts, X = members((with_beliefs / estimator).read_bytes()), table(10, seed=1)[0]
    for seed in SEEDS[::10]:
        attempt(use, file_of(edited(parts, seed)[0]), X)
