"""`best_estimator_` is one convex problem, which can be refitted, formulated and saved."""

import io
import pickle
import zipfile

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from priorsvm import PriorSVC, PriorSVCCV, PriorSVR, load, make_scheme, save
from priorsvm.exceptions import DataWarning, InputError
from priorsvm.kernels._learned import warp_inputs

pytestmark = pytest.mark.filterwarnings("ignore::priorsvm.exceptions.KnowledgeWarning")

ROWS = 70


def draw(seed=0, classes=2):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.normal(size=(ROWS, 3)), columns=list("abc"))
    X["kind"] = random.choice(list("pqr"), ROWS)
    quantity = X.a + X.b * X.c + random.logistic(size=ROWS) / 2
    return X, np.digitize(quantity, [0] if classes == 2 else [-0.6, 0.6])


BELIEFS = make_scheme("monotone", column="a") + make_scheme("effect", term="b * c", size=0.5)
RULES = make_scheme("mangasarian_wild", region="a > 1", points=8) + make_scheme(
    "invariance", transform={"b": "-b", "c": "-c"}
)
COSTS = make_scheme("utility", region="b > 0", region_cost=4, fn_cost=2)
WEIGHTS = {"sample_weight": 40 * (1 + np.arange(ROWS) % 3)}
# The parameters, the arguments of `fit`, and the number of classes.
CASES = {
    "default": ({}, {}, 2),
    "beliefs and weights": ({"scheme": BELIEFS}, WEIGHTS, 2),
    "counts and groups": (
        {"scheme": COSTS},
        {"counts": 1 + np.arange(ROWS) % 4, "groups": np.arange(ROWS) // 2},
        2,
    ),
    "rules and weights": ({"scheme": RULES, "rule_weights": [0.3]}, WEIGHTS, 2),
    "rules tuned away": ({"scheme": RULES, "rule_weights": [0]}, {}, 2),
    "hinge": ({"scheme": COSTS + BELIEFS, "loss": "hinge"}, WEIGHTS, 2),
    "given kernels": ({"scheme": BELIEFS, "kernels": ["linear"]}, WEIGHTS, 2),
    "three classes": ({}, WEIGHTS, 3),
    "three classes, hinge": ({"loss": "hinge"}, {}, 3),
}


@pytest.fixture(scope="module", params=CASES)
def case(request):
    parameters, given, classes = CASES[request.param]
    X, y = draw(classes=classes)
    return PriorSVCCV(cv=2, **parameters).fit(X, y, **given), X, y, given


def test_a_clone_refits_to_the_same_model_also_after_saving(case, tmp_path):
    model, X, y, given = case
    new = draw(1)[0]
    save(model, tmp_path / "tuned")
    save(model.best_estimator_, tmp_path / "best")
    copies = load(tmp_path / "tuned").best_estimator_, load(tmp_path / "best")
    for best in (model.best_estimator_, *copies):
        assert type(best) is PriorSVC
        for same in (best, clone(best).fit(X, y, **given)):
            np.testing.assert_allclose(
                same.decision_function(new), model.decision_function(new), atol=1e-6
            )


def test_cvxpy_solves_it_to_the_same_model(case):
    model, X, y, given = case
    given = {"sample_weight": given["counts"]} if "counts" in given else given
    if len(model.classes_) > 2:
        with pytest.raises(InputError, match="two classes|binary"):
            clone(model.best_estimator_).formulate(X, y, **given)
        return
    problem = clone(model.best_estimator_).formulate(X, y, **given)
    F = problem.F(X)
    optimum = problem.problem.solve(cp.CLARABEL)
    assert optimum == pytest.approx(model.best_estimator_.objective_, rel=1e-4)
    if model.loss == "hinge":
        np.testing.assert_allclose(F.value, model.decision_function(X), atol=2e-3)
    else:
        np.testing.assert_allclose(
            1 / (1 + np.exp(-F.value)), model.predict_proba(X)[:, 1], atol=1e-3
        )


def test_it_holds_no_training_row(case, tmp_path):
    """No array has a row's numbers side by side, whether raw, standardised or on the axes."""
    model, X, _, given = case
    raw = X[list("abc")].to_numpy()
    weight = given.get("sample_weight", given.get("counts"))
    centred = raw - np.average(raw, axis=0, weights=weight)
    forms = [raw, centred / np.sqrt(np.average(centred**2, axis=0, weights=weight))]
    for kernel in getattr(model.best_estimator_.kernel, "kernels", []):
        encoder = model.best_estimator_.kernel.encoder
        encoded = encoder(encoder.read(X))
        forms += [
            encoded[:, :3],
            (warp_inputs(encoded, kernel.mix, kernel.knots).T * kernel.scales)[:, :3],
        ]
    save(model, tmp_path / "model")
    with zipfile.ZipFile(tmp_path / "model") as archive:
        names = [name for name in archive.namelist() if name.endswith(".npy")]
        arrays = [np.load(io.BytesIO(archive.read(name))) for name in names]
    arrays += pickled_arrays(model)
    assert not any(holds_a_row(array, rows) for array in arrays for rows in forms)
    assert not any(is_a_column(array, raw) for array in arrays)


def pickled_arrays(model):
    arrays = []

    class Pickler(pickle.Pickler):
        def persistent_id(self, value):
            if isinstance(value, np.ndarray):
                arrays.append(value)

    Pickler(io.BytesIO()).dump(model)
    return arrays


def holds_a_row(array, rows):
    if array.dtype.kind != "f" or array.ndim != 2:
        return False
    tables = [table[:, None, :3] for table in (array, array.T) if table.shape[1] >= 3]
    return any(np.isclose(table, rows, rtol=0, atol=1e-6).all(axis=2).any() for table in tables)


def is_a_column(array, rows):
    return array.shape == (ROWS,) and any(np.isin(column, array).all() for column in rows.T)


def test_a_kernel_that_is_centred_on_rows_would_be_found():
    X, y = draw()
    f = PriorSVCCV(kernels=["rbf"], Cs=[1], cv=2).fit(X, y).expansion_
    assert holds_a_row(f.centres, f.encode(X)[:, :3])


@pytest.fixture(scope="module")
def best():
    return PriorSVCCV(BELIEFS, cv=2).fit(*draw()).best_estimator_


@pytest.mark.filterwarnings("ignore::priorsvm.exceptions.DataWarning")
def test_on_other_rows_it_keeps_its_features_and_its_directions(best):
    X, y = draw(1)
    X = X.assign(a=3 * X.a + 1, kind=X.kind.replace("p", "q"))
    refitted = clone(best).fit(X, y)
    for model in (best, refitted):
        F = model.decision_function(X[:1].loc[[0] * 50].assign(a=np.linspace(-20, 20, 50)))
        assert np.diff(F).min() >= -1e-12
    before, after = (each.expansion_ for each in (best, refitted))
    np.testing.assert_array_equal(after.kernel(after.encode(X)), before.kernel(before.encode(X)))
    assert refitted.objective_ == pytest.approx(
        clone(best).set_params(solver="clarabel").fit(X, y).objective_, rel=1e-4
    )


def test_it_is_refused_where_it_would_mean_something_else(best):
    X, y = draw(1)
    for rows, labels in [
        (X.assign(d=X.a), y),
        (X.assign(kind=X.a), y),
        (X.assign(c=pd.date_range("2020", periods=ROWS)), y),
        (X[["b", "a", "c", "kind"]], y),
    ]:
        with pytest.raises(InputError, match="other columns"):
            clone(best).fit(rows, labels)
    with pytest.raises(InputError, match="other beliefs"):
        clone(best).set_params(scheme="original").fit(X, y)
    with pytest.raises(InputError, match="missing"):
        clone(best).fit(X.assign(b=X.b.mask(X.index == 0)), y)
    with pytest.raises(InputError, match="another kind of target"):
        PriorSVR(best.scheme, kernel=best.kernel).fit(X, X.a)


def test_a_category_that_the_search_never_saw_gets_a_warning(best):
    X, y = draw(1)
    with pytest.warns(DataWarning, match="'z', not seen"):
        clone(best).fit(X.assign(kind=X.kind.replace("p", "z")), y)


def test_a_clone_may_impute_though_the_search_did_not(best):
    X, y = draw(1)
    gaps, filled = (X.assign(b=X.b.mask(X.index == 0, b)) for b in (np.nan, draw()[0].b.mean()))
    imputing = clone(best).set_params(missing="impute").fit(gaps, y)
    expected = clone(best).fit(filled, y).decision_function(filled)
    np.testing.assert_allclose(imputing.decision_function(gaps), expected, atol=1e-6)


def test_costs_may_change_unless_their_steps_are_in_the_prior_mean():
    X, y = draw()
    logistic, hinge = (
        PriorSVCCV(COSTS, loss=loss, cv=2).fit(X, y).best_estimator_
        for loss in ("logistic", "hinge")
    )
    without_costs = clone(logistic).set_params(scheme="original").fit(X, y)
    assert without_costs.predict_proba(X)[:, 1].mean() == pytest.approx(y.mean(), abs=1e-3)
    for change in ({"scheme": "original"}, {"scheme__region_cost": 0.2}, {"loss": "logistic"}):
        with pytest.raises(InputError, match="built into it"):
            clone(hinge).set_params(**change).fit(X, y)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*outliers")
def test_a_loaded_one_refits_alike_if_outliers_follow_a_constraint(tmp_path):
    random = np.random.default_rng(0)
    X = random.normal(size=(120, 2))
    y = X[:, 0] + random.logistic(size=120) > 1
    X[:4, 0], y[:4] = [900, 1000, 1100, 1300], True
    model = PriorSVCCV(make_scheme("monotone", column="x0")).fit(X, y)
    save(model, tmp_path / "model")
    again = clone(load(tmp_path / "model").best_estimator_).fit(X, y)
    np.testing.assert_allclose(again.decision_function(X), model.decision_function(X), atol=1e-6)
