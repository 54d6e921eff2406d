"""The default search, which learns its kernel inside the folds."""

import numpy as np
import pandas as pd
import pytest

from priorsvm import PriorSVCCV, make_scheme
from priorsvm.exceptions import DataWarning
from priorsvm.kernels import Boxes, ColumnScales
from tests.model.test_kernel_learning import thresholds


@pytest.mark.parametrize("kernels", [None, [Boxes()], [ColumnScales()]], ids=str)
def test_held_out_scores_find_nothing_in_noise(kernels):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(200, 30)), random.integers(0, 2, 200)
    model = PriorSVCCV(kernels=kernels).fit(X, y)
    assert model.cv_results_.loss.min() > 0.95 * 200 * np.log(2)


def test_the_tuned_model_finds_thresholds():
    X, y, _ = thresholds(2500)
    new, _, proba = thresholds(2000, seed=1)
    model = PriorSVCCV().fit(X, y)
    assert np.abs(model.predict_proba(new)[:, 1] - proba).mean() < 0.05
    assert model.best_params_["kernel"] == "boxes" and model.duality_gap_ <= 1e-4


def test_probabilities_level_off_beyond_the_data():
    random = np.random.default_rng(1)
    X = pd.DataFrame({"ratio": random.random(300), "age": random.normal(size=300)})
    model = PriorSVCCV().fit(X, random.random(300) < 0.1 + 0.5 * X.ratio)
    with pytest.warns(DataWarning, match="ratio"):
        edge, far = model.predict_proba(pd.DataFrame({"ratio": [1.0, 5000], "age": 0.0}))[:, 1]
    assert far == pytest.approx(edge) and edge < 0.75


@pytest.mark.parametrize("present", ["done", 3.0])
def test_the_tuned_model_learns_from_missing_values(present):
    random = np.random.default_rng(0)
    tested = random.random(400) < 0.5
    X = pd.DataFrame(
        {"test": [present if t else None for t in tested], "age": random.normal(size=400)}
    )
    model = PriorSVCCV(missing="impute").fit(X, random.random(400) < np.where(tested, 0.8, 0.2))
    proba = model.predict_proba(X)[:, 1]
    np.testing.assert_allclose([proba[tested].mean(), proba[~tested].mean()], [0.8, 0.2], atol=0.07)


def table(rows):
    random = np.random.default_rng(0)
    X = pd.DataFrame({"a": random.normal(size=rows), "n": random.integers(0, 9, rows)})
    X["kind"] = pd.Series(random.choice(["u", "v", "w"], rows)).mask(X.index % 7 == 0)
    X["grade"] = pd.Categorical(random.choice(["low", "high"], rows), ["low", "high"], ordered=True)
    return X, X.a + (X.kind == "u") + random.normal(size=rows) > 0.5


def test_a_tuned_model_gives_each_row_alone_the_probability_it_has_in_a_batch():
    X, y = table(150)
    model = PriorSVCCV(missing="impute").fit(X, y)
    alone = np.vstack([model.predict_proba(X[row : row + 1]) for row in range(40)])
    np.testing.assert_allclose(alone, model.predict_proba(X)[:40], atol=1e-12)
    with pytest.warns(DataWarning, match="'x', not seen in training"):
        model.predict(X[:1].assign(kind="x"))


def degenerate_tables():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(60, 3)), np.arange(60) % 2
    return {
        "one column": (X[:, :1], y),
        "a constant first column": (X * [0, 1, 1], y),
        "only constant columns": (X * 0, y),
        "eight rows": (X[:8], y[:8]),
        "a rare class": (X, np.arange(60) < 4),
        "two values": (np.sign(X[:, :1]), y),
        "separable": (X, X[:, 0] > 0),
    }


@pytest.mark.filterwarnings("ignore::priorsvm.exceptions.DataWarning")
@pytest.mark.filterwarnings("ignore::priorsvm.exceptions.KnowledgeWarning")
@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", degenerate_tables())
@pytest.mark.parametrize(
    ("scheme", "loss"),
    [
        ("original", "logistic"),
        (make_scheme("monotone", column="x0") + make_scheme("effect", term="x0 > 0"), "hinge"),
        (
            make_scheme("score", formula="x0", scale="log_odds")
            + make_scheme("monotone", column="x0", hard=False),
            "logistic",
        ),
    ],
    ids=["plain", "hard", "soft"],
)
def test_degenerate_tables_give_a_certified_model(name, scheme, loss):
    X, y = degenerate_tables()[name]
    model = PriorSVCCV(scheme, loss=loss).fit(X, y)
    assert np.isfinite(model.decision_function(X)).all() and model.duality_gap_ <= 1e-4
    if loss == "logistic":
        assert model.predict_proba(X)[:, 1].mean() == pytest.approx(y.mean(), abs=1e-3)
