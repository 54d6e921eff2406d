"""Where warnings point, and how they are ignored or collected."""

import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pandas as pd
import pytest

from priorsvm import PriorSVC, PriorSVCCV, PriorSVR, compare, make_scheme
from priorsvm._warnings import (
    UnderfittingWarning,
    UnknownCategoryWarning,
    collect_warnings,
    ignore_third_party_warning,
    ignore_warnings,
    warn,
)
from priorsvm.exceptions import DataWarning, KnowledgeWarning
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


def test_only_the_named_warning_is_ignored_and_only_inside_the_block():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        with ignore_warnings(UnderfittingWarning), ignore_warnings(UnknownCategoryWarning):
            warn("flat", UnderfittingWarning)
            warn("a rare value", UnknownCategoryWarning)
            warn("a common value", DataWarning)
            warn("a rare overflow", RuntimeWarning)
        warn("flat", UnderfittingWarning)
    assert [(str(warning.message), warning.category) for warning in caught] == [
        ("a common value", DataWarning),
        ("a rare overflow", RuntimeWarning),
        ("flat", DataWarning),
    ]


def test_warnings_are_collected_at_once_and_only_from_this_thread():
    with pytest.warns(UserWarning) as issued, collect_warnings() as collected:
        warn("mine", DataWarning)
        assert collected == [("mine", DataWarning)]
        with ThreadPoolExecutor(1) as other:
            other.submit(warn, "theirs", DataWarning).result()
    assert len(collected) == 1
    assert [str(warning.message) for warning in issued] == ["theirs"]


@pytest.mark.filterwarnings("error")
def test_ignoring_in_one_thread_leaves_the_others_alone():
    block = ExitStack()
    with ThreadPoolExecutor(1) as other:
        with ignore_warnings(DataWarning):
            other.submit(block.enter_context, ignore_warnings(KnowledgeWarning)).result()
            with pytest.raises(KnowledgeWarning):
                warn("theirs", KnowledgeWarning)
        other.submit(warn, "theirs", KnowledgeWarning).result()
        other.submit(block.close).result()
    for category in (DataWarning, KnowledgeWarning):
        with pytest.raises(category):
            warn("later", category)


@pytest.mark.filterwarnings("error")
def test_third_party_filters_may_overlap_can_be_pickled_and_are_removed():
    filters = list(warnings.filters)
    with ExitStack() as second:
        with ignore_third_party_warning(category=SyntaxWarning):
            second.enter_context(ignore_third_party_warning(category=SyntaxWarning))
        compile("x is 1", "rule", "eval")
        assert pickle.loads(pickle.dumps(warnings.filters)) == warnings.filters
    assert warnings.filters == filters
    with pytest.raises(SyntaxError):
        compile("x is 1", "rule", "eval")
