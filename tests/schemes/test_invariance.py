"""Virtual samples, against fits on a table that holds the copies."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris
from sklearn.svm import SVC

from priorsvm import OnlinePriorSVC, PriorSVC, PriorSVCCV, PriorSVR, load, make_scheme, save
from priorsvm.exceptions import InputError
from priorsvm.files import read_knowledge
from priorsvm.metrics import check_knowledge

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(80, 2))
Y = (np.abs(X[:, 0]) + X[:, 1] + 0.3 * RANDOM.normal(size=80) > 0.8) * 1
NEW = RANDOM.normal(size=(30, 2))
MIRROR = make_scheme("invariance", transform={"x0": "-x0"})
RAW = {"gamma": 0.5, "standardize": False, "tol": 1e-8}


def doubled(rows):
    return np.vstack([rows, rows * [-1, 1, 1, 1][: rows.shape[1]]])


def test_a_weighted_copy_of_each_row_as_in_svc():
    weight = RANDOM.uniform(0.5, 2, 80)
    scheme = make_scheme("invariance", transform={"x0": "x1", "x1": "x0 + 1"}, weight=0.25)
    model = PriorSVC(scheme, **RAW).fit(X, Y, weight)
    both = np.vstack([X, X[:, ::-1] + [0, 1]])
    peer = SVC(gamma=0.5, tol=1e-8).fit(both, np.tile(Y, 2), np.append(weight, weight / 4))
    np.testing.assert_allclose(model.decision_function(NEW), peer.decision_function(NEW), atol=1e-3)


def test_a_mirror_gives_a_symmetric_function(tmp_path):
    (tmp_path / "k.toml").write_text('[[scheme]]\nname = "invariance"\ntransform = {x0 = "-x0"}')
    save(PriorSVC(read_knowledge(tmp_path / "k.toml"), **RAW).fit(X, Y), tmp_path / "m")
    model = load(tmp_path / "m")
    left, right = np.split(model.decision_function(doubled(NEW)), 2)
    np.testing.assert_allclose(left, right, atol=1e-3)
    assert model.knowledge_[0]["rows_decided_alike"] == 1
    assert "invariance under x0 → -x0" in str(model.formulate(X, Y))


@pytest.mark.parametrize("loss", ["hinge", "logistic"])
def test_copies_are_priced_where_they_lie_and_keep_their_confidence(loss):
    rest = make_scheme("utility", region="x0 > 0.5", fn_cost=2) + make_scheme("wu_srihari")
    sure = RANDOM.uniform(0.2, 1, 80)
    model = PriorSVC(rest + MIRROR, loss=loss, **RAW).fit(X, Y, confidence=sure)
    peer = PriorSVC(rest, loss=loss, **RAW)
    peer.fit(doubled(X), np.tile(Y, 2), confidence=np.tile(sure, 2))
    assert model.objective_ == pytest.approx(peer.objective_, rel=1e-6)


def test_many_classes_and_regression():
    flowers, species = load_iris(return_X_y=True)
    model = PriorSVC(MIRROR, **RAW).fit(flowers, species)
    peer = SVC(gamma=0.5, tol=1e-8).fit(doubled(flowers), np.tile(species, 2))
    np.testing.assert_allclose(
        model.decision_function(doubled(flowers)),
        peer.decision_function(doubled(flowers)),
        atol=1e-2,
    )
    tuned = PriorSVCCV(MIRROR, loss="hinge", Cs=[1], cv=2).fit(flowers, species)
    assert tuned.score(doubled(flowers), np.tile(species, 2)) > 0.85
    fitted = PriorSVR(MIRROR, **RAW).fit(X, X[:, 1])
    both = PriorSVR(**RAW).fit(doubled(X), np.tile(X[:, 1], 2))
    assert fitted.objective_ == pytest.approx(both.objective_, rel=1e-6)


@pytest.mark.slow
def test_tuning_learns_the_half_that_it_never_saw():
    random = np.random.default_rng(1)
    rows = random.normal(size=(300, 2))
    y = (np.abs(rows[:, 0]) > 0.7) * 1
    seen = rows[:, 0] > 0
    model = PriorSVCCV(MIRROR, rule_weights=[1]).fit(rows[seen], y[seen])
    assert model.score(rows[~seen], y[~seen]) > 0.9


@pytest.mark.parametrize("loss", ["hinge", "logistic"])
def test_a_held_out_rows_copy_does_not_give_its_label_away(loss):
    random = np.random.default_rng(0)
    nudge = make_scheme("invariance", transform={"x0": "x0 + 0.001"})
    model = PriorSVCCV(nudge, loss=loss).fit(random.normal(size=(120, 5)), np.arange(120) % 2)
    assert model.best_score_ < -0.35  # the labels are noise


def test_a_false_invariance_is_found_out():
    model = PriorSVC(make_scheme("invariance", transform={"x1": "-x1"}), loss="logistic")
    assert check_knowledge(model, X, Y).verdict.iloc[0] == "hurts"


def test_categories_and_missing_values_change_places():
    teams = RANDOM.choice(list("abc"), (2, 80))
    rows = pd.DataFrame({"s": teams[0], "t": teams[1], "u": X[:, 0], "v": X[:, 1]})
    rows.loc[:9, "u"] = np.nan
    swap = {"s": "t", "t": "s", "u": "v", "v": "u"}
    scheme = make_scheme("invariance", transform=swap)
    model = PriorSVC(scheme, missing="impute", landmarks=160).fit(rows, Y)
    copies = model.expansion_.encode(rows.rename(columns=swap))
    distances = np.abs(copies[:, None] - model.expansion_.centres).sum(axis=2).min(axis=1)
    assert np.mean(distances < 1e-9) > 0.9


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        ({"x9": "-x0"}, "'x9', which is not a column"),
        ({"x0": "log(x0)"}, "undefined in row"),
        ({"x0": "x0 +"}, "x0 \\+"),
        ("x0 = -x0", "a formula for each column"),
    ],
)
def test_bad_transformations(transform, message):
    with pytest.raises(InputError, match=message):
        PriorSVC(make_scheme("invariance", transform=transform)).fit(X, Y)


def test_streams_refuse_it():
    with pytest.raises(InputError, match="invariance under x0"):
        OnlinePriorSVC(MIRROR).partial_fit(X, Y, classes=[0, 1])


def test_columns_are_scaled_over_the_copies_too():
    rows = X * [1, 1e-3]
    labels = np.digitize(X[:, 0], [-0.5, 0.5])
    model = PriorSVC(make_scheme("invariance", transform={"x0": "x1", "x1": "x0"})).fit(
        rows, labels
    )
    both = np.vstack([rows, rows[:, ::-1]])
    peer = PriorSVC().fit(both, np.tile(labels, 2))
    assert model.objective_ == pytest.approx(peer.objective_, rel=1e-3)
    assert model.knowledge_[0]["rows_decided_alike"] > 0.95
