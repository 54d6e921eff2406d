"""A warning names the caller's line, however deep it arises."""

import warnings

import numpy as np
import pandas as pd
import pytest

from priorsvm import PriorSVC, PriorSVCCV, PriorSVR, compare, make_scheme
from priorsvm.files import read_table

X = pd.DataFrame({"a": np.arange(60.0), "kind": ["p", "q", "r"] * 20})
y = (X.a > 29).astype(int)
NOWHERE = make_scheme("utility", region="a > 100", region_cost=2)


def read_a_total(folder):
    (folder / "t.csv").write_text("name,a\nx,1\ny,2\nz,4\nTotal,7\n")
    read_table(folder / "t.csv")


CALLS = {
    "a region": lambda _: PriorSVC(NOWHERE).fit(X, y),
    "tuning": lambda _: PriorSVCCV(NOWHERE, kernels=["linear"]).fit(X, y),
    "a formulation": lambda _: PriorSVC(NOWHERE).formulate(X, y),
    "a regression": lambda _: PriorSVR().fit(X, X.a, confidence=np.ones(60)),
    "new rows": lambda _: PriorSVC().fit(X, y).explain(X.assign(a=X.a * 1e6)),
    "a comparison": lambda _: compare({"p": PriorSVC(NOWHERE)}, X, y, cv=2, baselines=False),
    "a file": read_a_total,
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_warning_points_at_the_caller(call, tmp_path):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        call(tmp_path)
    assert {warning.filename for warning in caught if warning.category is not ResourceWarning} == {
        __file__
    }
