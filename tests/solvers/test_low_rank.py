"""The low-rank solver on landmarks."""

from unittest.mock import Mock

import pytest
from sklearn.kernel_approximation import Nystroem

from priorsvm import PriorSVC, make_scheme
from priorsvm._solvers import low_rank, row_blocks
from tests.solvers.problems import curved


@pytest.fixture
def streams_early(monkeypatch):
    """Features are streamed from 3,500 rows on 300 landmarks."""
    for module in (low_rank, row_blocks):
        monkeypatch.setattr(module, "MAX_STORED_FEATURES", 2**20)


@pytest.mark.parametrize("rows", [300, 5000])
def test_landmarks_equal_a_linear_fit_on_nystroem_features(rows, streams_early):
    X, y = curved(rows, 8)
    mapping = Nystroem(gamma=0.1, n_components=300 if rows > 300 else 20, random_state=0).fit(X)
    model = PriorSVC(gamma=0.1, standardize=False, landmarks=mapping.components_).fit(X, y)
    linear = PriorSVC(kernel="linear", standardize=False).fit(mapping.transform(X), y)
    assert model.objective_ == pytest.approx(linear.objective_, rel=2e-4)


@pytest.mark.parametrize(("gamma", "starts_in_float32"), [(0.1, True), (0.003, False)])
def test_streamed_landmarks_reach_digits_that_single_precision_lacks(
    gamma, starts_in_float32, streams_early, monkeypatch
):
    start = Mock(wraps=low_rank._start_in_single_precision)
    monkeypatch.setattr(low_rank, "_start_in_single_precision", start)
    X, y = curved(5000, 8)
    mapping = Nystroem(gamma=gamma, n_components=300, random_state=0).fit(X)
    settings = {"standardize": False, "tol": 1e-8, "slack_power": 2}
    model = PriorSVC(gamma=gamma, landmarks=mapping.components_, **settings).fit(X, y)
    linear = PriorSVC(kernel="linear", **settings).fit(mapping.transform(X), y)
    assert start.called == starts_in_float32
    assert model.duality_gap_ <= 1e-8
    assert model.objective_ == pytest.approx(linear.objective_, rel=2e-8)


def test_rare_costly_rows_and_meshes_are_among_the_landmarks():
    X, y = curved(5000, 2)
    X[:3], y[:3] = [[9, 9], [9.1, 9], [9, 9.1]], 1
    scheme = make_scheme("utility", region="x0 > 8", region_cost=50)
    scheme += make_scheme("mangasarian_wild", region="x1 < -2", points=[[0, -9]] * 3, weight=5)
    assert PriorSVC(scheme, landmarks=20).fit(X, y).decision_function([[9, 9], [0, -9]]).min() > 0.9
