import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer
from sklearn.svm import SVC

from priorsvm import PriorSVC, Scheme, available_schemes, make_scheme
from priorsvm.exceptions import InputError, KnowledgeWarning


def values(scheme, X, y, confidence=None, **settings):
    return PriorSVC(scheme, **settings).fit(X, y, confidence=confidence).decision_function(X)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_reductions(noisy, fit_intercept):
    def fitted(name, C=1.0, **parameters):
        return values(make_scheme(name, **parameters), *noisy, C=C, fit_intercept=fit_intercept)

    np.testing.assert_allclose(
        fitted("utility", region="x0 > 0", region_cost=1, fn_cost=3), fitted("lin", fn_cost=3)
    )
    np.testing.assert_allclose(fitted("lin", fp_cost=7, fn_cost=7), fitted("original"))
    np.testing.assert_allclose(
        fitted("mangasarian_wild", region="x0 > 0", weight=0), fitted("original")
    )
    printed = fitted("utility", region="x0 > 0", region_cost=1, fn_cost=3, as_printed=True)
    np.testing.assert_allclose(printed, fitted("original", C=3), atol=1e-6)


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
def test_agreement_with_svc(noisy, kernel):
    X, y = noisy
    u = np.random.default_rng(0).uniform(0.1, 1, len(y))
    share, inside = y.mean(), X[:, 1] > 0
    weights = [
        (make_scheme("original"), 1.0),
        (make_scheme("lin", fp_cost=2, fn_cost=5), np.where(y, 2.5, 1)),
        (
            make_scheme("lin", fn_cost=2, prevalence=0.3),
            np.where(y, 2 * (1 - share) * 0.3 / (share * 0.7), 1),
        ),
        (make_scheme("wu_srihari", power=2), u**2),
        (make_scheme("wu_srihari", power=np.sqrt), u**0.5),
        (
            make_scheme("utility", region="x1 > 0", region_cost=4, fn_cost=2),
            np.where(y, 2 + 6 * inside, 1),
        ),
        (
            make_scheme("utility", region="x1 > 0", region_cost=4, side="negative"),
            np.where(y, 1, 1 + 3 * inside),
        ),
        (make_scheme("lin", fn_cost=3) + make_scheme("wu_srihari"), np.where(y, 3, 1) * u),
    ]
    for scheme, weight in weights:
        expected = (
            SVC(kernel=kernel, tol=1e-6).fit(X, y, weight * np.ones(len(y))).decision_function(X)
        )
        found = values(
            scheme, X, y, u if scheme.uses_confidence else None, kernel=kernel, standardize=False
        )
        np.testing.assert_allclose(found, expected, atol=2e-3, err_msg=repr(scheme))


def test_scaling_inside_equals_scaling_outside(noisy):
    X, y = noisy
    expected = SVC(tol=1e-7).fit(Z := (X - X.mean(0)) / X.std(0), y).decision_function(Z)
    np.testing.assert_allclose(values("original", X * [1, 1e3, 1e-3] + 5e3, y), expected, atol=1e-4)


def test_a_mesh_without_slope_is_extra_labelled_rows(noisy):
    X, y = noisy
    mesh = np.abs(X[:20]) + 1
    scheme = make_scheme(
        "mangasarian_wild", region="x0 > 1", side="negative", points=mesh, weight=2
    )
    expected = SVC(gamma=0.5, tol=1e-7).fit(
        np.vstack([X, mesh]), [*y, *[0] * 20], [1] * len(y) + [2] * 20
    )
    np.testing.assert_allclose(
        values(scheme, X, y, gamma=0.5, standardize=False), expected.decision_function(X), atol=1e-4
    )


def test_obedience_is_recorded(noisy):
    X, y = noisy
    rules = make_scheme("mangasarian_wild", region="x0 > 0.5", side="negative", weight=50)
    rules += make_scheme("mangasarian_wild", region="x0 < -1 and x1 < 0", weight=0, slope="learn")
    model = PriorSVC(rules).fit(X, y)
    strong, off = model.knowledge_
    assert strong["name"] == "x0 > 0.5 implies negative" and strong["points_obeyed"] == 1
    assert strong["rows_obeyed"] == np.mean(model.predict(X[X[:, 0] > 0.5]) == 0)
    assert off["points_obeyed"] < 0.5 and off["slope"] == [0, 0]


@pytest.mark.parametrize("loss", ["hinge", "logistic"])
def test_a_true_rule_does_not_outweigh_the_rows(loss):
    X, benign = load_breast_cancer(return_X_y=True, as_frame=True)
    region = "`mean radius` > 18"
    assert not benign[X["mean radius"] > 18].any()

    def errors(scheme):
        model = PriorSVC(scheme, loss=loss, pos_label=0)
        fits = (model.fit(X[at::15], benign[at::15]) for at in range(3))
        return sum((fit.predict(X) != benign).sum() for fit in fits)

    plain = errors("original")
    assert errors(make_scheme("mangasarian_wild", region=region)) <= 1.1 * plain
    assert errors(make_scheme("mangasarian_wild", region=region, points=100)) > 1.3 * plain


def test_a_rule_decides_where_there_is_no_data():
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(200, 30))).add_prefix("c")
    y = (X.c0 > 0.5).astype(int)
    with pytest.warns(KnowledgeWarning, match="matches no training row"):
        model = PriorSVC(make_scheme("mangasarian_wild", region="c1 > 5")).fit(X, y)
    assert (
        model.predict(X.assign(c1=5.5)).mean()
        > 0.95
        > PriorSVC().fit(X, y).predict(X.assign(c1=5.5)).mean()
    )


def test_sums_multiply_costs_and_know_their_target():
    scheme = make_scheme("utility", region="x0 > 0", region_cost=4, fn_cost=2)
    scheme += make_scheme("utility", region="x0 > 1", region_cost=3, side="negative")
    X = [[-1], [0.5], [2]]
    assert np.transpose(scheme.costs(X)).tolist() == [[1, 2], [1, 8], [3, 8]]
    np.testing.assert_allclose(scheme.threshold(X), [1 / 3, 1 / 9, 3 / 11])
    with pytest.raises(InputError, match="first__region_cost, second__region_cost"):
        scheme.set_params(region_cost=2)
    other = make_scheme("wu_srihari") + make_scheme("lin")
    assert PriorSVC(other).set_params(scheme__fn_cost=9).scheme.second.fn_cost == 9
    assert PriorSVC("lin").set_params(scheme__fn_cost=9).scheme.fn_cost == 9


def test_sampling_bias_moves_the_threshold_on_the_sample_only():
    scheme = make_scheme("lin", fn_cost=2, prevalence=0.1)
    assert scheme.threshold([[0]], positive_share=0.4) == pytest.approx(0.75)
    assert scheme.threshold([[0]]) == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    ("name", "parameters", "message"),
    [
        ("utility", {}, "needs 'region'"),
        ("utility", {"region": "x0 > 0", "cost_fn": 2}, "no parameter 'cost_fn'"),
        ("utility", {"region": "x0 > 0", "region_cost": 0}, "region_cost"),
        ("utility", {"region": 3}, "region must be"),
        ("lin", {"fn_cost": -1}, "fn_cost"),
        ("lin", {"prevalence": 10}, "prevalence"),
        ("wu_srihari", {"power": -1}, "power"),
        ("mangasarian_wild", {"region": "x0 > 0", "slope": [1, -1]}, "slope"),
        ("mangasarian_wild", {"region": "x0 > 0", "side": "ill"}, "side"),
        ("rate_limit", {"mistake": "miss", "cap": 5}, "cap"),
        ("monotone", {"column": 0}, "column"),
    ],
)
def test_bad_parameters(name, parameters, message):
    with pytest.raises(InputError, match=message):
        make_scheme(name, **parameters)


@pytest.mark.slow
def test_parameters_that_only_the_data_shows_to_be_bad(noisy, monkeypatch):
    monkeypatch.setattr("priorsvm._expressions.mesh._SEARCH_STEPS", 50)  # one region is empty

    class Backwards(Scheme):
        def weights(self, sample):
            return sample.y

    for scheme, message in [
        (make_scheme("mangasarian_wild", region="x0 > 0", slope=[1, 2]), "slope has 2 values"),
        (
            make_scheme("mangasarian_wild", region="x0 > 0", points=[[1, 2]]),
            "points has 2 features",
        ),
        (make_scheme("mangasarian_wild", region="x0 > 1 and x0 < 0"), "No point could be found"),
        (make_scheme("wu_srihari", power=np.negative), "increasing"),
        (Backwards(), "Backwards.weights is -1"),
    ]:
        with pytest.raises(InputError, match=message):
            PriorSVC(scheme).fit(*noisy, confidence=np.linspace(0.1, 1, 120))


def test_the_five_schemes_come_first():
    assert available_schemes()[:5] == [
        "original",
        "lin",
        "wu_srihari",
        "mangasarian_wild",
        "utility",
    ]
