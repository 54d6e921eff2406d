"""A scheme from another package, found through its entry point by new processes."""

import os
import subprocess
import sys

import pytest

import priorsvm
from priorsvm.exceptions import FileError

MODULE = """
import numpy as np
from priorsvm import Scheme

class Recent(Scheme):
    def __init__(self, factor=4.0):
        self.factor = factor

    def weights(self, sample):
        return np.where((sample.y > 0) & (sample.X["x0"] > 0), self.factor, 1.0)
"""
USER = """
import numpy as np, priorsvm
from sklearn.model_selection import cross_val_score
from priorsvm.theory import Target, make_distribution

X, y, _ = make_distribution("vee").sample(200, seed=0)
assert "recent" in priorsvm.available_schemes()
same = priorsvm.PriorSVC(priorsvm.make_scheme("utility", region="x0 > 0", region_cost=4))
scores = cross_val_score(priorsvm.PriorSVC("recent"), X, y, n_jobs=2, error_score="raise")
assert (scores == cross_val_score(same, X, y)).all()
assert np.allclose(Target("vee", "recent").threshold([[-1], [1]]), [0.5, 0.2])
priorsvm.save(priorsvm.PriorSVC("recent").fit(X, y), "model")
assert (priorsvm.load("model").predict(X) == same.fit(X, y).predict(X)).all()
"""


def test_plug_in_reaches_workers_targets_and_files(tmp_path):
    (tmp_path / "recent_scheme.py").write_text(MODULE)
    info = tmp_path / "recent_scheme-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: recent-scheme\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[priorsvm.schemes]\nrecent = recent_scheme:Recent\n")
    subprocess.run(
        [sys.executable, "-c", USER],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        check=True,
    )
    with pytest.raises(FileError, match="needs the package that provides the scheme 'recent'"):
        priorsvm.load(tmp_path / "model")
