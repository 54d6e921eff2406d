"""Kernels that are learned from the rows, their solvers, and the search that averages them."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from sklearn.svm import SVC

from priorsvm import OnlinePriorSVC, PriorSVC, PriorSVCCV, PriorSVR, load, make_scheme, save
from priorsvm.exceptions import DataWarning, InputError
from priorsvm.kernels import Boxes, ColumnScales, Linear


def thresholds(rows, seed=0):
    """Two columns and two thresholds decide, beside ten columns of noise."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, 12))
    risk = np.where((X[:, 0] > 0.3) & (X[:, 1] < 0.5), 0.9, 0.1)
    return X, random.random(rows) < risk, risk


@pytest.mark.parametrize("kernel", [Boxes(), ColumnScales(), Boxes() + 0.1 * Linear()], ids=repr)
def test_a_learned_kernel_is_an_ordinary_kernel(kernel, tmp_path):
    X, y, _ = thresholds(200)
    new, truth, _ = thresholds(1000, seed=1)
    save(PriorSVC(kernel=kernel).fit(X, y), tmp_path / "model")
    model = load(tmp_path / "model")
    f = model.expansion_
    peer = SVC(kernel="precomputed", tol=1e-8).fit(f.kernel(f.encode(X)), y)
    expected = peer.decision_function(f.kernel(f.encode(new), f.encode(X)))
    np.testing.assert_allclose(model.decision_function(new), expected, atol=1e-3)
    np.testing.assert_allclose(
        f.sections(new) @ f.coefficients + model.intercept_, expected, atol=1e-3
    )
    assert model.score(new, truth) > PriorSVC().fit(X, y).score(new, truth) + 0.03


def test_formulate_takes_boxes_with_a_direction():
    X, y, _ = thresholds(150)
    scheme = make_scheme("monotone", column="x1")  # against the data
    model = PriorSVC(scheme, kernel=Boxes()).formulate(X, y)
    native = model.solve()
    assert native.solver_ == "interior_point"
    assert native.objective_ == pytest.approx(model.problem.solve(cp.CLARABEL), rel=1e-6)
    model.add(model.F(X[:3]) >= 2)
    assert model.solve().decision_function(X[:3]).min() == pytest.approx(2, abs=1e-5)


def test_what_cannot_learn_a_kernel_says_so(noisy):
    for model in (PriorSVR(kernel=Boxes()), OnlinePriorSVC(kernel=ColumnScales())):
        with pytest.raises(InputError, match="learned from class labels"):
            model.fit(*noisy)


@pytest.mark.parametrize("kernels", [None, [Boxes()], [ColumnScales()]], ids=str)
def test_held_out_scores_find_nothing_in_noise(kernels):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(200, 30)), random.integers(0, 2, 200)
    model = PriorSVCCV(kernels=kernels).fit(X, y)
    assert model.cv_results_.loss.min() > 0.95 * 200 * np.log(2)


def test_the_tuned_model_finds_thresholds_and_drops_what_is_hopeless():
    X, y, _ = thresholds(2500)
    new, _, risk = thresholds(2000, seed=1)
    model = PriorSVCCV().fit(X, y)
    assert np.abs(model.predict_proba(new)[:, 1] - risk).mean() < 0.05
    assert model.best_params_["kernel"] == "boxes" and "lines" not in set(model.cv_results_.kernel)
    assert model.cv_results_.share.sum() == pytest.approx(1) and model.duality_gap_ <= 1e-4


def test_risks_level_off_beyond_the_data():
    random = np.random.default_rng(1)
    X = pd.DataFrame({"ratio": random.random(300), "age": random.normal(size=300)})
    model = PriorSVCCV().fit(X, random.random(300) < 0.1 + 0.5 * X.ratio)
    with pytest.warns(DataWarning, match="ratio"):
        edge, wild = model.predict_proba(pd.DataFrame({"ratio": [1.0, 5000], "age": 0.0}))[:, 1]
    assert wild == pytest.approx(edge) and edge < 0.75


@pytest.mark.parametrize("present", ["done", 3.0])
def test_the_tuned_model_learns_from_gaps(present):
    random = np.random.default_rng(0)
    tested = random.random(400) < 0.5
    X = pd.DataFrame(
        {"test": [present if t else None for t in tested], "age": random.normal(size=400)}
    )
    model = PriorSVCCV(missing="impute").fit(X, random.random(400) < np.where(tested, 0.8, 0.2))
    risk = model.predict_proba(X)[:, 1]
    np.testing.assert_allclose([risk[tested].mean(), risk[~tested].mean()], [0.8, 0.2], atol=0.07)
