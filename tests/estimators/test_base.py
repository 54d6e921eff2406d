"""What must not change the model, for every estimator, on noisy overlapping classes."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from priorsvm import OnlinePriorSVC, PriorSVC, PriorSVCCV, PriorSVR, load, make_scheme, save
from priorsvm.theory import make_distribution

ESTIMATORS = {
    "hinge": PriorSVC(),
    "squared, no intercept": PriorSVC(slack_power=2, fit_intercept=False, kernel="laplacian"),
    "logistic": PriorSVC(loss="logistic"),
    "landmarks": PriorSVC(landmarks=15),
    "cvxpy": PriorSVC(solver="clarabel", kernel="poly"),
    "tuned": PriorSVCCV(Cs=[0.3, 3], rule_weights=[0, 1]),
    "tuned hinge": PriorSVCCV(loss="hinge", Cs=[0.3, 3], rule_weights=[1]),
    "online": OnlinePriorSVC(),
    "regressor": PriorSVR(),
}
pytestmark = pytest.mark.parametrize("seed", range(2))
NAMES = [pytest.param(name, marks=[pytest.mark.slow] * (name == "tuned")) for name in ESTIMATORS]
every_estimator = pytest.mark.parametrize("name", NAMES)


def scheme_for(unit=1, side="positive", costs=(1, 3)):
    scheme = make_scheme(
        "utility",
        region="a > 0 or kind == 'q'",
        region_cost=4,
        fp_cost=costs[0] * unit,
        fn_cost=costs[1] * unit,
        side=side,
    )
    return (
        scheme
        + make_scheme("wu_srihari")
        + make_scheme("mangasarian_wild", region="b > 1", points=8, side=side)
    )


class Case:
    def __init__(self, name, seed):
        random = np.random.default_rng(seed)
        self.X = pd.DataFrame(
            {
                "a": random.normal(size=90),
                "b": random.normal(size=90).round(1),
                "kind": random.choice(list("pqr"), 90),
            }
        )
        self.X.loc[5, "a"] = np.nan
        self.y = (self.X.b + random.normal(size=90) > 0.2).to_numpy(int)
        self.u, self.w = random.choice([0.5, 1], 90), random.integers(0, 4, 90)
        self.order = random.permutation(90)
        self.model = clone(ESTIMATORS[name]).set_params(missing="impute")

    def fit(self, rows=slice(None), weighted=True, y=None, scheme=None, **settings):
        X = self.X.iloc[rows]
        y = (self.y if y is None else y)[rows]
        w = self.w[rows] if weighted else None
        if isinstance(self.model, PriorSVR):
            return clone(self.model).fit(X, y, w)
        return (
            clone(self.model)
            .set_params(scheme=scheme or scheme_for(), **settings)
            .fit(X, y, w, confidence=self.u[rows])
        )

    def values(self, model):
        assert getattr(model, "duality_gap_", 0) <= 1e-4
        return getattr(model, "decision_function", model.predict)(self.X)


@pytest.fixture
def case(name, seed):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*imputed values")
        yield Case(name, seed)


@every_estimator
def test_row_order_repeats_and_saving(case, tmp_path):
    model = case.fit()
    expected = case.values(model).tolist()
    assert case.values(case.fit(case.order)).tolist() == expected
    assert (
        case.values(case.fit(case.order.repeat(case.w[case.order]), weighted=False)).tolist()
        == expected
    )
    save(model, tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert case.values(loaded).tolist() == expected and repr(loaded) == repr(model)
    assert {name for name in vars(loaded) if name.endswith("_")} == {
        name for name in vars(model) if name.endswith("_")
    }


@every_estimator
def test_units_and_swapped_labels(case):
    expected = case.values(case.fit())
    if isinstance(case.model, PriorSVR):
        np.testing.assert_allclose(case.values(case.fit(y=-case.y)), -expected, atol=1e-4)
        return
    np.testing.assert_allclose(
        case.values(case.fit(scheme=scheme_for(unit=0.01))), expected, atol=1e-4
    )
    np.testing.assert_allclose(
        case.values(case.fit(y=1 - case.y, pos_label=0)), -expected, atol=1e-12
    )


@pytest.mark.parametrize("name", [each for each in NAMES if each.values != ("regressor",)])
def test_swapping_the_costs_along_with_the_labels(case):
    # Weights are relative to a false positive, so the class costs are equal here and C stays.
    expected = case.values(case.fit(scheme=scheme_for(costs=(2, 2))))
    swapped = case.fit(y=1 - case.y, scheme=scheme_for(side="negative", costs=(2, 2)))
    np.testing.assert_allclose(case.values(swapped), -expected, atol=2e-3)


@pytest.mark.slow
def test_swapping_unequal_class_costs_only_rescales_C(seed):
    X, y, _ = make_distribution("disc").sample(80, seed)
    expected = PriorSVC(make_scheme("lin", fn_cost=3)).fit(X, y).decision_function(X)
    swapped = PriorSVC(make_scheme("lin", fp_cost=3), C=3).fit(X, -y)
    np.testing.assert_allclose(swapped.decision_function(X), -expected, atol=1e-5)
    for loss in ("hinge", "logistic"):  # the default grid follows the weights, so it needs no help
        first = PriorSVCCV(make_scheme("lin", fn_cost=3), loss=loss).fit(X, y)
        second = PriorSVCCV(make_scheme("lin", fp_cost=3), loss=loss).fit(X, -y)
        np.testing.assert_allclose(
            second.decision_function(X), -first.decision_function(X), atol=2e-2
        )
