import errno
import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, SVR

from priorsvm import PriorClassifier, PriorSVR, make_scheme
from priorsvm.exceptions import FileError, InputError
from priorsvm.theory import (
    Distribution,
    Study,
    convergence_study,
    make_distribution,
    population_risks,
)

SMALL = {
    "schemes": ["mangasarian_wild", "utility"],
    "sizes": [50, 100],
    "seeds": 2,
    "points": 2**10,
}


@pytest.mark.slow
def test_each_scheme_tends_to_its_own_target():
    study = convergence_study("vee", sizes=[100, 3200], seeds=3, points=2**13)
    last = study.summary().xs(3200, level="m")
    assert last.excess_utility["utility"] < 0.003 and last.excess_utility["utility_printed"] > 0.025
    nearest = last[[f"distance_{name}" for name in last.index]].to_numpy().argmin(axis=1)
    assert nearest.tolist() == list(range(6)) and last.distance_own.max() < 0.04
    assert study.rates().excess_utility_rate["utility"] < -0.4


def test_any_classifier_joins_a_study_and_resumes(tmp_path):
    vee = make_distribution("vee")
    neighbours = KNeighborsClassifier(25)
    estimators = {
        "neighbours": neighbours,
        "with costs": PriorClassifier(neighbours, vee.scheme),
        "SVC": SVC(C=7),
        "forest": make_pipeline(SimpleImputer(), RandomForestClassifier(3)),
    }
    settings = {"sizes": [300], "seeds": 1, "points": 2**12}
    fits = convergence_study(vee, estimators, folder=tmp_path, **settings).results
    again = convergence_study(vee, estimators, folder=tmp_path, **settings).results
    assert fits.equals(again) and fits.equals(
        convergence_study(vee, estimators, **settings).results
    )

    fits = fits.set_index("scheme")
    X, y, _ = vee.sample(300, seed=[300, 0])
    for name in ("neighbours", "SVC"):
        by_hand = population_risks(estimators[name].fit(X, y), vee, points=2**12)
        assert fits.excess_utility[name] == by_hand.excess_utility
    assert fits.limit.isna().all() and fits.C.isna().all()
    assert fits.distance_own.dropna().to_dict() == {"with costs": fits.distance_f_q["with costs"]}


def test_the_region_kernel_nears_f_q_faster_and_leaves_other_schemes_alone():
    smooth, jumping = (
        convergence_study(
            "ring", ["lin", "utility"], kernel=kernel, sizes=[1600], seeds=3, points=2**13
        ).summary()
        for kernel in ("rbf", "region")
    )
    assert jumping.excess_utility["utility", 1600] < smooth.excess_utility["utility", 1600] / 2
    assert jumping.loc["lin"].equals(smooth.loc["lin"]) and jumping.limit["utility", 1600] == 0


def test_summary_and_rates_on_known_numbers():
    rows = [
        ("s", m, seed, size * m**-0.5, size / m, 0.0)
        for m in (100, 400)
        for seed, size in enumerate((1, 3))
    ]
    study = Study(
        pd.DataFrame(
            rows, columns=["scheme", "m", "seed", "excess_utility", "distance_own", "limit"]
        )
    )
    assert study.summary().loc["s", 100][
        ["excess_utility", "excess_utility_se"]
    ].tolist() == pytest.approx([0.2, 0.1])
    assert study.rates().loc["s"].tolist() == pytest.approx([-0.5, 0, -1, 0], abs=1e-9)


@pytest.mark.slow
def test_workers_change_no_number():
    own = Distribution(
        lambda X: X[:, 0] ** 2, [(0, 1)], make_scheme("utility", region=lambda X: X[:, 0] - 0.5)
    )
    assert convergence_study(own, **SMALL).results.equals(
        convergence_study(own, n_jobs=2, **SMALL).results
    )


@pytest.mark.slow
def test_a_killed_study_resumes(tmp_path):
    code = (
        f"from priorsvm.theory import *; convergence_study('vee', folder={str(tmp_path)!r}, "
        f"**{SMALL | {'seeds': 9999}})"
    )
    with subprocess.Popen([sys.executable, "-c", code]) as child:
        while len(list(tmp_path.glob("fit-*"))) < 3 and child.poll() is None:
            time.sleep(0.01)
        child.kill()
    kept = {path: path.stat().st_mtime_ns for path in tmp_path.glob("fit-*")}
    assert len(Study.load(tmp_path).results) == len(kept) >= 3
    assert convergence_study("vee", folder=tmp_path, **SMALL).results.equals(
        convergence_study("vee", **SMALL).results
    )
    assert kept == {path: path.stat().st_mtime_ns for path in kept}


def test_a_full_disk_loses_no_finished_fit(tmp_path, monkeypatch):
    before = convergence_study("vee", folder=tmp_path, **SMALL).results

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(FileError, match="No space left"):
        convergence_study("vee", folder=tmp_path, **SMALL | {"seeds": 3})
    assert Study.load(tmp_path).results.equals(before)


def test_results_of_other_settings_are_never_mixed(tmp_path):
    convergence_study(
        Distribution(lambda X: X[:, 0], [(0, 1)]), ["lin"], sizes=[20], seeds=1, folder=tmp_path
    )
    with pytest.raises(FileError, match=r"other settings \(law\)"):
        convergence_study(
            Distribution(lambda X: X[:, 0] ** 2, [(0, 1)]), ["lin"], sizes=[20], folder=tmp_path
        )
    next(tmp_path.glob("fit-*")).write_text("{")
    with pytest.raises(FileError, match="damaged. Delete it"):
        Study.load(tmp_path)
    (tmp_path / "study.json").write_text(json.dumps({"version": 2, "distribution": "vee"}))
    with pytest.raises(FileError, match="Upgrade"):
        Study.load(tmp_path)


def test_a_format_1_study_opens_and_resumes(tmp_path):
    folder = shutil.copytree(
        Path(__file__).parents[1] / "stored" / "v1" / "study", tmp_path / "study"
    )
    stored = Study.load(folder).results
    resumed = convergence_study(
        "vee", ["mangasarian_wild", "utility"], sizes=[50], seeds=2, points=2**10, folder=folder
    )
    assert len(stored) == 2 and resumed.results[resumed.results.seed == 0].reset_index(
        drop=True
    ).equals(stored)


@pytest.mark.parametrize(
    "setting",
    [
        {"sizes": [3]},
        {"seeds": 0},
        {"C": 1},
        {"schemes": ["utilty"]},
        {"schemes": {"a": SVR()}},
        {"schemes": {"a": SVC}},
        {"kernel": "regoin"},
        {"n_jobs": 0},
    ],
    ids=str,
)
def test_bad_settings(setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        convergence_study("vee", **SMALL | setting)


def test_what_a_study_cannot_evaluate_is_refused():
    vee = make_distribution("vee")
    with pytest.raises(InputError, match="classifier"):
        convergence_study(vee, {"a": PriorSVR()}, sizes=[50], seeds=2)
    random = np.random.default_rng(0)
    functions = {
        "other values": lambda X, y: random.uniform(0.1, 1, len(y)),
        "two arg": lambda X: 1,
    }
    for message, function in functions.items():
        with pytest.raises(InputError, match=message):
            Distribution(vee.eta, vee.bounds, confidence=function).sample(20, 0)
