"""`python -m tests.sweep`."""

import sys

import matplotlib.pyplot as plt
import pandas as pd
import pytest

from tests.sweep.__main__ import failures, main


@pytest.mark.slow
def test_one_problem_of_each_family_has_no_silent_fault(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["sweep", "--quick", "--out", str(tmp_path)])
    with plt.rc_context():
        main()
    assert {path.suffix for path in tmp_path.iterdir()} >= {".md", ".csv", ".tex"}


@pytest.mark.parametrize(("broken", "n_failures"), [(20, 0), (40, 2)])
def test_guarantees_are_counted_by_kind_of_table(broken, n_failures):
    results = pd.DataFrame({"seed": range(200), "table": "rare", "fault": None})
    results["guarantee broken"] = 1 * (results.seed < broken)
    assert len(failures(results)) == n_failures
