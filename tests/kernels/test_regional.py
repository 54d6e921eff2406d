"""The Regional kernel."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

from priorsvm import OnlinePriorSVC, PriorSVC, PriorSVCCV, load, make_scheme, save
from priorsvm.exceptions import InputError
from priorsvm.kernels import Linear, Regional

SCHEME = make_scheme("utility", region="x1 > 0.3", region_cost=6)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_it_agrees_with_svc_on_the_matrix_written_out(noisy, form, tmp_path):
    X, y = noisy
    inside = X[:, 1] > 0.3
    K = rbf_kernel(X, gamma=0.4) * np.where(inside[:, None] == inside, 1, np.exp(-2))
    theirs = SVC(kernel="precomputed", tol=1e-8).fit(K, y, np.where(inside & (y == 1), 6, 1))
    save(
        PriorSVC(SCHEME, kernel="region", gamma=0.4, standardize=False).fit(form(X), y),
        tmp_path / "m",
    )
    ours = load(tmp_path / "m")
    np.testing.assert_allclose(ours.decision_function(X), theirs.decision_function(K), atol=1e-4)
    np.testing.assert_allclose(ours.explain(X).sum(axis=1), theirs.decision_function(K), atol=1e-4)


@pytest.mark.slow
def test_hinge_tuning_follows_a_region_that_is_the_best_decision():
    random = np.random.default_rng(0)
    X = random.uniform(-1, 1, (600, 2))
    y = random.random(600) < 0.2  # worth predicting positive at a cost of 30, and not at 1
    stripes = make_scheme("utility", region="abs(abs(x0 + x1) - 0.5) < 0.06", region_cost=30)
    default = PriorSVCCV(stripes, loss="hinge").fit(X, y)
    tuned = PriorSVCCV(stripes, loss="hinge", kernels=["rbf", "region"]).fit(X, y)
    assert isinstance(tuned.best_estimator_.kernel, Regional)
    new = random.uniform(-1, 1, (2000, 2))
    for model in (default, tuned):
        assert np.mean(model.predict(new) == stripes.regions()[0].contains(new)) > 0.97

    blind = PriorSVCCV(stripes, loss="hinge", kernels=["rbf"]).fit(X, y).cv_results_
    same_kernel = tuned.cv_results_[tuned.cv_results_.kernel.isin(blind.kernel)]
    np.testing.assert_allclose(same_kernel.loss, blind.loss, rtol=1e-3)  # the folds' tolerance


def test_a_stream_jumps_at_the_edge(noisy):
    model = OnlinePriorSVC(SCHEME, kernel="region", loss="hinge").fit(*noisy)
    assert np.diff(model.decision_function([[0, 0.2999, 0], [0, 0.3001, 0]])) > 0.3


def test_it_needs_a_region_and_stands_alone(noisy):
    with pytest.raises(InputError, match="needs a scheme with a region"):
        PriorSVC(kernel="region").fit(*noisy)
    with pytest.raises(InputError, match="needs a scheme with a region"):
        PriorSVC(SCHEME, kernel="region", ignore=[1]).fit(*noisy)
    with pytest.raises(InputError, match="whole kernel"):
        PriorSVC(SCHEME, kernel=Regional() + Linear()).fit(*noisy)
