"""Support vector clustering, against OneClassSVM and a test of every segment."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.sparse.csgraph import connected_components
from sklearn.datasets import load_iris, make_blobs, make_circles, make_moons
from sklearn.metrics import adjusted_rand_score
from sklearn.svm import OneClassSVM

from priorsvm import SupportVectorClustering, load, save
from priorsvm._cli import main
from priorsvm.exceptions import DataWarning, InputError

MOONS, _ = make_moons(200, noise=0.06, random_state=0)


@pytest.mark.parametrize(
    ("rows", "nu", "gamma"), [(200, 0.1, 2), (200, 0.6, "scale"), (3000, 0.3, 5)]
)
@pytest.mark.parametrize("weighted", [False, True])
def test_the_contour_is_that_of_one_class_svm(rows, nu, gamma, weighted):
    X, _ = make_moons(rows, noise=0.1, random_state=1)
    weight = np.random.default_rng(0).uniform(0.5, 2, rows) if weighted else None
    if weighted and gamma == "scale":
        gamma = 1  # scikit-learn's leaves the weights out
    ours = SupportVectorClustering(gamma=gamma, nu=nu, standardize=False, tol=1e-7)
    ours.fit(X, sample_weight=weight)
    peer = OneClassSVM(gamma=gamma, nu=nu, tol=1e-7).fit(X, sample_weight=weight)
    level = -peer.intercept_[0]
    np.testing.assert_allclose(
        ours.decision_function(MOONS), peer.decision_function(MOONS), atol=1e-4 * level
    )
    assert ours.dual_coef_.sum() == pytest.approx(peer.dual_coef_.sum())
    assert ours.duality_gap_ <= 1e-7
    assert nu - 0.1 < np.average(ours.outliers_, weights=weight) <= nu


@pytest.mark.parametrize("gamma", [2, 8, 16])
def test_clusters_are_those_that_all_segments_give(gamma):
    X = make_circles(120, noise=0.06, factor=0.4, random_state=0)[0]
    model = SupportVectorClustering(gamma=gamma, nu=0.4, tol=1e-8).fit(X)
    core = X[~model.outliers_]
    along = np.linspace(0, 1, 40)[1:-1, None, None, None]
    tried = along * core[:, None] + (1 - along) * core[None]
    values = model.decision_function(tried.reshape(-1, 2)).reshape(tried.shape[:3])
    count, expected = connected_components((values >= -1e-7).all(axis=0))
    assert model.n_clusters_ == count > 1
    assert adjusted_rand_score(expected, model.labels_[~model.outliers_]) == 1


@pytest.mark.parametrize(
    "shapes",
    [
        make_moons(400, noise=0.06, random_state=0),
        make_circles(500, noise=0.04, factor=0.4, random_state=0),
        make_blobs(600, centers=4, random_state=3),
    ],
)
def test_the_defaults_find_familiar_shapes(shapes):
    X, y = shapes
    assert adjusted_rand_score(y, SupportVectorClustering().fit_predict(X)) > 0.95


def test_order_repeats_categories_and_saving(tmp_path):
    X = load_iris(as_frame=True).data.assign(site=np.repeat(["north", "south"], 75))
    X.iloc[3, 0] = np.nan
    weight = np.arange(150) % 3
    model = SupportVectorClustering(missing="impute").fit(X, sample_weight=weight)
    repeated = SupportVectorClustering(missing="impute").fit(X.loc[X.index.repeat(weight)][::-1])
    save(repeated, tmp_path / "m")
    assert (load(tmp_path / "m").predict(X) == model.labels_).all()
    assert (np.diff(np.bincount(repeated.labels_)) <= 0).all()  # the largest comes first
    assert model.n_clusters_ > 1 and weight[model.support_].all()


@pytest.mark.filterwarnings("ignore:.*lower nu")
def test_edges():
    assert SupportVectorClustering().fit_predict([[1, 2]] * 3).tolist() == [0, 0, 0]
    assert SupportVectorClustering(nu=1).fit(MOONS).outliers_.sum() == 199
    with pytest.raises(InputError, match="at most 1"):
        SupportVectorClustering(nu=10).fit(MOONS)


def test_a_small_far_group_gets_advice_that_works():
    X, _ = make_blobs([200, 15], centers=[[0, 0], [50, 50]], random_state=0)
    with pytest.warns(DataWarning, match="15 outliers .* lower nu"):
        SupportVectorClustering().fit(X)
    assert np.bincount(SupportVectorClustering(nu=0.05).fit_predict(X)).tolist() == [200, 15]


def test_the_command_assigns_rows_to_saved_clusters(tmp_path):
    rows = pd.DataFrame({"a": [0, 0.1, 0.2, 5, 5.1]})
    rows.to_csv(tmp_path / "t.csv", index=False)
    save(SupportVectorClustering(gamma=2).fit(rows), tmp_path / "m")
    command = ["predict", str(tmp_path / "m"), str(tmp_path / "t.csv")]
    assert CliRunner().invoke(main, command).stdout.split() == ["prediction", *"00011"]
    assert "no reasons" in CliRunner().invoke(main, [*command, "--reasons", "1"]).output
