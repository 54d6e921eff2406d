"""Monotonic constraints that hold by construction, on random tables and schemes."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit

from priorsvm import PriorSVC, PriorSVCCV, Region, load, make_scheme, save
from priorsvm.exceptions import InputError, KnowledgeWarning
from priorsvm.kernels import Boxes

pytestmark = pytest.mark.filterwarnings("ignore::priorsvm.exceptions.DataWarning")

PLANS = ["basic", "plus", "never seen", "premium"]
REGIONS = [
    None,
    None,
    "a > 0",
    "b < 1 and kind != 'q'",
    "kind == 'p'",
    "a + c > 0",
    "a < -0.5 or c > 1",
]
MODELS = {
    "tuned": lambda scheme: PriorSVCCV(scheme, cv=2),
    "tuned hinge": lambda scheme: PriorSVCCV(scheme, loss="hinge", Cs=[1, 10], cv=2),
    "boxes": lambda scheme: PriorSVC(scheme, kernel=Boxes(), C=10, loss="logistic"),
    "linear": lambda scheme: PriorSVC(scheme, kernel="linear"),
}


def random_rows(random, rows, extent=1):
    X = pd.DataFrame(extent * random.normal(size=(rows, 3)), columns=["a", "b", "c"])
    plans = PLANS if extent > 1 else ["basic", "plus", "premium"]
    return X.assign(kind=random.choice(list("pqr"), rows), plan=random.choice(plans, rows))


def random_case(seed):
    """A table whose labels go against the constraints as often as with them."""
    random = np.random.default_rng(seed)
    X = random_rows(random, 100)
    waves = np.sin(X[["a", "b", "c"]].to_numpy() @ random.normal(size=(3, 3)) * 2).sum(axis=1)
    y = random.random(100) < expit(2 * waves + 2 * (X.plan == "plus") - X.a * (X.kind == "p"))
    X.loc[random.random(100) < 0.1, "b"] = np.nan
    constraints = [
        {
            "column": str(column),
            "region": random.choice(REGIONS),
            "increasing": bool(random.integers(2)),
            "order": PLANS if column == "plan" else None,
        }
        for column in random.choice(["a", "b", "c", "plan"], random.integers(1, 5))
    ]
    return X, y, constraints


def worst_violation(score, constraint, random):
    low = pd.concat(
        [random_rows(random, 1500, extent) for extent in (1, 3, 1e4)], ignore_index=True
    )
    column = constraint["column"]
    if column != "b":
        low.loc[random.random(len(low)) < 0.1, "b"] = np.nan
    if column == "plan":
        steps = np.sort(random.integers(4, size=(len(low), 2)))
        low, high = (low.assign(plan=np.array(PLANS)[step]) for step in steps.T)
    else:
        high = low.assign(**{column: low[column] + 10 ** random.uniform(-3, 4, len(low))})
    inside = np.ones(len(low), bool)
    if constraint["region"]:
        region = Region(constraint["region"])
        inside = region.contains(low.fillna(9)) & region.contains(high.fillna(9))
    rise = (score(high) - score(low))[inside] * (1 if constraint["increasing"] else -1)
    return np.max(-rise, initial=0)


@pytest.mark.filterwarnings("ignore::priorsvm.exceptions.KnowledgeWarning")
@pytest.mark.parametrize("seed", range(20))
@pytest.mark.slow
def test_no_constraint_is_broken_anywhere(seed, tmp_path):
    X, y, constraints = random_case(seed)
    name = "tuned" if seed < 11 else list(MODELS)[1 + seed % 3]
    scheme = sum((make_scheme("monotone", **d) for d in constraints), make_scheme("lin", fn_cost=2))
    save(MODELS[name](scheme).set_params(missing="impute").fit(X, y), tmp_path / "model")
    model = load(tmp_path / "model")
    assert {record["holds"] for record in model.knowledge_} == {"everywhere"}
    random = np.random.default_rng(seed)
    assert max(worst_violation(model.decision_function, d, random) for d in constraints) <= 1e-9


@pytest.mark.filterwarnings("ignore::priorsvm.exceptions.KnowledgeWarning")
@pytest.mark.parametrize("seed", range(6))
@pytest.mark.slow
def test_bounds_and_monotonic_constraints_hold_together_in_the_tuned_model(seed):
    X, y, constraints = random_case(seed)
    constraints = [{**d, "region": None, "increasing": True} for d in constraints]
    lower, upper = "1 < a < 2 and kind == 'p'", "c < 0 and kind == 'q'"
    scheme = make_scheme("risk", region=lower, at_least=0.8)
    scheme += make_scheme("risk", region=upper, at_most=0.2)
    scheme = sum((make_scheme("monotone", **d) for d in constraints), scheme)
    model = PriorSVCCV(scheme, missing="impute", rule_weights=[1], cv=2).fit(X, y)
    random = np.random.default_rng(seed)
    assert max(worst_violation(model.decision_function, d, random) for d in constraints) <= 1e-9
    rows = pd.concat([random_rows(random, 2000, extent) for extent in (1.5, 1e4)])
    proba = model.predict_proba(rows)[:, 1]
    assert proba[Region(lower).contains(rows)].min() >= 0.8
    assert proba[Region(upper).contains(rows)].max() <= 0.2


def test_the_check_finds_falls_in_a_model_without_monotonic_constraints():
    X, y, constraints = random_case(0)
    score = PriorSVCCV(missing="impute", cv=2).fit(X, y).decision_function
    assert max(worst_violation(score, d, np.random.default_rng(0)) for d in constraints) > 0.01


@pytest.mark.slow
def test_a_monotonic_constraint_leaves_the_probability_free_outside_its_region():
    random = np.random.default_rng(0)
    X = pd.DataFrame({"age": random.uniform(0, 90, 3000), "sex": random.choice(["f", "m"], 3000)})
    grid = pd.DataFrame({"age": [5.0, 40, 85] * 2, "sex": list("fffmmm")})
    cases = {
        "age > 40": lambda rows: abs(rows.age - 40) / 12 - 2,
        "sex == 'f'": lambda rows: (rows.age - 45) / 20 * np.where(rows.sex == "f", 1, -1),
    }
    for region, log_odds in cases.items():
        y = random.random(3000) < expit(log_odds(X))
        model = PriorSVCCV(make_scheme("monotone", column="age", region=region), cv=2).fit(X, y)
        np.testing.assert_allclose(model.predict_proba(grid)[:, 1], expit(log_odds(grid)), atol=0.1)


@pytest.mark.parametrize("hard", [True, False])
def test_a_column_named_like_a_category_is_not_taken_for_it(hard):
    random = np.random.default_rng(0)
    X = pd.DataFrame({"x": random.normal(size=200), "g": random.choice(["lo", "hi"], 200)})
    y = random.random(200) < np.where(X.g == "lo", 0.9, 0.1)
    scheme = make_scheme("monotone", column="g", order=["lo", "hi"], hard=hard)
    model = PriorSVC(scheme, kernel="linear", loss="logistic", tol=1e-8)

    def probabilities(name):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", KnowledgeWarning)
            model.fit(X.rename(columns={"x": name}), y)
        return model.predict_proba(pd.DataFrame({name: X.x.mean(), "g": ["lo", "hi"]}))[:, 1]

    assert probabilities("g=hi") == pytest.approx(probabilities("x"), abs=1e-5)
    if hard:  # the rows say the opposite, so the two values are pooled
        assert probabilities("g=hi") == pytest.approx([y.mean()] * 2, abs=1e-3)


def test_an_ordered_categorical_needs_no_order():
    X, y, _ = random_case(1)
    X = X.fillna(0)
    stated = PriorSVCCV(make_scheme("monotone", column="plan", order=PLANS)).fit(X, y)
    ordered = X.assign(plan=pd.Categorical(X.plan, PLANS, ordered=True))
    declared = PriorSVCCV(make_scheme("monotone", column="plan")).fit(ordered, y)
    np.testing.assert_allclose(declared.predict_proba(X), stated.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize("loss", ["hinge", "logistic"])
def test_the_default_kernel_keeps_a_monotonic_constraint_far_beyond_the_rows(loss):
    random = np.random.default_rng(1)
    X = pd.DataFrame(random.normal(size=(150, 3)), columns=list("abc"))
    y = X.a + random.normal(0, 0.5, 150) > 0.8
    model = PriorSVC(make_scheme("monotone", column="a"), loss=loss).fit(X, y)
    scores = [model.decision_function(3 * X.assign(a=a)) for a in np.linspace(-4, 4, 17)]
    assert np.diff(scores, axis=0).min() >= -1e-9
    assert model.predict(X.assign(a=8)).all() and not model.predict(X.assign(a=-8)).any()
    assert model.knowledge_[0]["holds"] == "everywhere"
    plain = PriorSVC(loss=loss)
    assert plain.fit(X, y).objective_ == plain.set_params(kernel="rbf").fit(X, y).objective_


@pytest.mark.slow
def test_other_kernels_keep_sampled_pairs_and_say_so():
    X, y, _ = random_case(2)
    X = X.fillna(0)[:80]
    model = PriorSVC(make_scheme("monotone", column="plan", order=PLANS), kernel="rbf")
    model.fit(X, y[:80])
    assert model.knowledge_[0]["holds"] == "near the data"
    plus, premium = (model.decision_function(X.assign(plan=plan)) for plan in ("plus", "premium"))
    assert np.mean(premium < plus - 1e-6) < 0.03


def test_sparse_rows_keep_a_monotonic_constraint_too(noisy):
    X, y = noisy
    model = PriorSVCCV(make_scheme("monotone", column="x1")).fit(sparse.csr_array(X), y)
    assert np.min(model.decision_function(X + np.eye(3)[1]) - model.decision_function(X)) >= -1e-9
    assert model.score(X, y) > 0.7


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"column": "plan"}, r"is categorical.*order=\['basic', 'plus', 'premium'\]"),
        ({"column": "plan", "order": ["basic", "Plus", "premium"]}, "leaves out 'plus'"),
        ({"column": "plan", "order": ["basic", "basic"]}, "different values"),
        ({"column": "a", "order": ["low", "high"]}, "holds numbers"),
    ],
)
def test_a_bad_order_is_named(parameters, message):
    X, y, _ = random_case(0)
    with pytest.raises(InputError, match=message):
        PriorSVCCV(make_scheme("monotone", **parameters), missing="impute").fit(X, y)


@pytest.mark.slow
def test_opposite_monotonic_constraints_that_flatten_a_column_are_announced():
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(80, 2)), columns=["dose", "age"])
    y = X.dose * np.sign(X.age) + X.age > 0
    both = make_scheme("monotone", column="dose", region="age > 0") + make_scheme(
        "monotone", column="dose", region="age < 0", increasing=False
    )
    model = PriorSVC(both, kernel=Boxes(), loss="logistic")
    with warnings.catch_warnings(action="error"):
        assert np.ptp(model.fit(X, y).decision_function(X.assign(age=1))) > 1

    model.set_params(scheme=both + make_scheme("monotone", column="age"))
    with pytest.warns(KnowledgeWarning, match="'dose' has opposite monotonic constraints"):
        assert np.ptp(model.fit(X, y).decision_function(X.assign(age=1))) < 1e-9


@pytest.mark.parametrize(
    ("model", "regions"),
    [
        (PriorSVC(kernel="linear"), ("x0 >= 0", "x0 <= 0")),
        (PriorSVCCV(), (None, None)),
    ],
)
@pytest.mark.filterwarnings("ignore:The data contradicts")
def test_other_ways_to_flatten_a_column_are_announced_too(noisy, model, regions):
    up, down = regions
    both = make_scheme("monotone", column="x0", region=up) + make_scheme(
        "monotone", column="x0", region=down, increasing=False
    )
    with pytest.warns(KnowledgeWarning, match="'x0' has opposite monotonic constraints"):
        model.set_params(scheme=both).fit(*noisy)


def test_an_order_too_long_to_keep_apart_from_the_pool_is_refused():
    codes = [f"c{at}" for at in range(1200)]
    X = pd.DataFrame({"code": codes * 2})
    with pytest.raises(InputError, match="over 1,000 categories"):
        PriorSVCCV(make_scheme("monotone", column="code", order=codes)).fit(X, [0, 1] * 1200)
