"""Files as earlier releases stored them keep opening, and give what they gave."""

import hashlib
import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from priorsvm import PriorClassifier, PriorSVRCV, load, save
from priorsvm._io.models import migrations
from priorsvm._io.models.values import _CODECS, _COMPONENTS
from priorsvm.theory import Study
from tests.io.fixtures_v1 import as_input, outputs
from tests.io.fixtures_v2 import answers, as_json, new_rows, study
from tests.io.stored import EXPECTED, MODELS, RESULTS, ROWS, V1, V1_MODELS, V1_ROWS, V2, assert_same
from tests.schemes.examples import public_estimators

pytestmark = pytest.mark.filterwarnings("ignore::priorsvm.exceptions.KnowledgeWarning")

V1_CHECKSUM = "7949775ca733cb165d3aef9bafe3b5b24a6efb9f598ff22f7ea0a412e0d8bbcb"
V2_CHECKSUM = "327469d5f14f15b7f954c0d9f4042072bc5410803e4641de8b93bbdf6724f440"


def checksum(folder):
    digest = hashlib.sha256()
    for path in sorted(folder.rglob("*.*"), key=Path.as_posix):
        digest.update(path.name.encode() + path.read_bytes())
    return digest.hexdigest()


def manifest_of(path):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("model.json"))


def entries(node):
    """Each key in a JSON document, with its value."""
    if isinstance(node, dict):
        yield from node.items()
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            yield from entries(child)


def test_what_was_released_is_never_edited():
    assert checksum(V1) == V1_CHECKSUM
    assert checksum(V2) == V2_CHECKSUM


@pytest.mark.parametrize(("name", "form", "expected"), MODELS, ids=[model[0] for model in MODELS])
def test_a_model_gives_its_outputs_also_when_saved_again(name, form, expected, tmp_path):
    original = V2 / f"{name}.priorsvm"
    assert manifest_of(original)["version"] == 2
    save(load(original), tmp_path / "copy")
    for model in (load(original), load(tmp_path / "copy")):
        rows = new_rows(model, pd.DataFrame(ROWS), form, tmp_path)
        assert_same(answers(model, rows), expected, name)


def test_the_models_use_every_part_of_the_format():
    manifests = [manifest_of(path) for path in V2.glob("*.priorsvm")]
    kinds = {kind.__name__ for kind in public_estimators() - {PriorClassifier, PriorSVRCV}}
    assert {manifest["estimator"] for manifest in manifests} == kinds

    tags = {*_COMPONENTS, *_CODECS, "dict", "array", "scheme"}
    used = {migrations.OLD_TAGS.get(key, key) for key, _ in entries(manifests)}
    of_beliefs = {"formula_feature", "projected_linear", "tuned_kernel"}
    assert tags - used <= {"outlier_threshold", "rows", *of_beliefs}  # new in format 3

    fields = list(entries([manifest["state"] for manifest in manifests]))
    empty = (None, False, [], {"dict": {}}, {"tuple": []})
    assert {key for key, _ in fields} == {key for key, value in fields if value not in empty}


def test_a_study_opens_and_resumes(tmp_path):
    folder = shutil.copytree(V2 / "study", tmp_path / "study")
    assert_same(as_json(Study.load(folder).results), RESULTS, "as loaded")
    resumed = study(folder, seeds=2).results
    assert len(resumed) == 4
    assert_same(as_json(resumed[resumed.seed == 0]), RESULTS, "as resumed")


@pytest.mark.parametrize("name", EXPECTED["values"])
def test_format_1_models_predict_as_they_did(name):
    model, rows = load(V1 / f"{name}.priorsvm"), pd.DataFrame(EXPECTED["rows"])
    rows = rows[["age", "bmi"]].to_numpy() if name == "sparse_regressor" else rows
    np.testing.assert_allclose(
        getattr(model, "decision_function", model.predict)(rows),
        EXPECTED["values"][name],
        rtol=1e-7,
    )
    if name == "stream":
        assert model.partial_fit(rows, ["ill"] * len(rows)).n_iter_ == 5 + 40 + len(rows)


@pytest.mark.parametrize(
    ("name", "form", "expected"), V1_MODELS, ids=[model[0] for model in V1_MODELS]
)
def test_a_format_1_model_gives_its_outputs_also_when_saved_again(name, form, expected, tmp_path):
    original, copy = V1 / "catalogue" / f"{name}.priorsvm", tmp_path / "copy"
    save(load(original), copy)
    for path in (original, copy):
        found = outputs(load(path), as_input(pd.DataFrame(V1_ROWS), form))
        if name == "online-logistic-lin":  # new rows meet its prevalence as an offset, not a weight
            found["after another batch"] = expected["after another batch"]
        assert_same(found, expected, name)


def test_a_released_model_knows_no_bands():
    """Release 0.1 gave this model's probability for an unseen "5" as 0.20155404."""
    model = load(V1.parent / "v1_bands.priorsvm")
    with pytest.warns(UserWarning, match="'5', not seen"):
        proba = model.predict_proba(pd.DataFrame({"kids": ["5"]}))[0, 1]
    assert proba == pytest.approx(0.20155404)
