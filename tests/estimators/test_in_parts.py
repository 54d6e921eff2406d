"""Each scheme on a stream and on Dask data: it does what the manual's table says."""

import re

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from priorsvm import (
    OnlinePriorSVC,
    PriorClassifier,
    PriorSVC,
    PriorSVCCV,
    PriorSVR,
    SupportVectorClustering,
)
from priorsvm.exceptions import InputError
from priorsvm.kernels import Boxes
from tests.conftest import ROOT
from tests.statements import STATEMENTS, stated, table

dask, dd = pytest.importorskip("dask"), pytest.importorskip("dask.dataframe")
pytestmark = pytest.mark.filterwarnings("ignore::priorsvm.exceptions.KnowledgeWarning")

X, QUANTITY = table(1200, seed=0)
Y = (QUANTITY > 0).astype(int)
SURE = np.where(Y, 1, 0.4)  # which moves the model far enough to be seen
SETTINGS = {"missing": "impute", "kernel": "linear", "landmarks": 12}  # which span all six columns

_ROWS = re.findall(
    r"^\| `(\w+)` \| (.*?) ?\| (\w+) \| (\w+) \|$",
    (ROOT / "docs/scale.md").read_text("utf-8"),
    re.M,
)
MANUAL = {
    f"{scheme}, {form}" if form else scheme: {"stream": stream, "dask": on_dask}
    for scheme, form, stream, on_dask in _ROWS
}
# What a refusal has to quote.
WORDS = {
    "lin, formulas": "amount",
    "wu_srihari, margins": "margin_power",
    "mangasarian_wild, learned slope": "b > 1",
    "mangasarian_wild, whole region": "b > 1 implies positive",
    "monotone": "risk .* b",
    "risk": "at least 0.75 where b > 0",
    "bound": "at least 0.5 where b > 0",
    "invariance": "invariance under a → -a",
    "actions": "actions 'wait', 'test', 'treat'",
    "rate_limit": "miss.*0.15",
    "guarantee": "miss.*0.25",
}


def streamed(scheme, loss, y=Y, **settings):
    model = OnlinePriorSVC(scheme, loss=loss, **SETTINGS | settings)
    for at in (slice(1100), slice(1100, None)):
        sure = SURE[at] if scheme.uses_confidence else None
        model.partial_fit(X[at], y[at], confidence=sure)
    return model


def spread(scheme, loss, y=Y, **settings):
    rows = dd.from_pandas(X.assign(y=y, sure=SURE), 2)
    sure = rows.sure if scheme.uses_confidence else None
    model = PriorSVC(scheme, loss=loss, **SETTINGS | settings)
    with dask.config.set(scheduler="synchronous"):
        return model.fit(rows[list(X)], rows.y, confidence=sure)


WAYS = {"stream": streamed, "dask": spread}


def test_the_manual_has_every_scheme():
    assert sorted(MANUAL) == sorted(STATEMENTS)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("statement", STATEMENTS)
def test_it_gives_the_model_of_one_machine_or_is_refused_by_name(statement, way):
    scheme, promised = stated(statement), MANUAL[statement][way]
    for loss in ("hinge", "logistic"):
        if promised not in ("yes", loss):
            with pytest.raises(InputError, match=WORDS[statement]):
                WAYS[way](scheme, loss)
            continue
        model = WAYS[way](scheme, loss)
        sure = SURE if scheme.uses_confidence else None
        whole = PriorSVC(scheme, loss=loss, **SETTINGS).fit(X, Y, confidence=sure)
        # One pass of gradient steps only nears the optimum. The scores are about 1 in size.
        difference = np.abs(model.decision_function(X) - whole.decision_function(X))
        assert difference.mean() < {"stream": 0.25, "dask": 0.05}[way]


@pytest.mark.parametrize("way", WAYS)
def test_many_classes_and_learned_kernels_are_refused(way):
    with pytest.raises(InputError, match="More classes need .* rows in memory"):
        WAYS[way](stated("original"), "logistic", y=np.arange(len(Y)) % 3)
    with pytest.raises(InputError, match=r"Boxes\(\) is learned .* rows in memory"):
        WAYS[way](stated("original"), "logistic", kernel=Boxes())


def test_other_estimators_refuse_dask_data_or_gather_it():
    rows = dd.from_pandas(X[:60].assign(y=Y[:60]), 2)
    with pytest.raises(InputError, match="PriorSVCCV needs the rows in memory"):
        PriorSVCCV().fit(rows[list(X)], rows.y)
    with pytest.raises(InputError, match="PriorClassifier needs the rows in memory"):
        PriorClassifier(LogisticRegression()).fit(rows[list(X)], rows.y)
    for kind in (OnlinePriorSVC, PriorSVR, SupportVectorClustering):
        gathered = kind(missing="impute").fit(rows[list(X)], rows.y)
        expected = kind(missing="impute").fit(X[:60], Y[:60]).predict(X[:60])
        assert gathered.predict(X[:60]).tolist() == expected.tolist()
