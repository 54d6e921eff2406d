"""Soft directions, effects and scores, on simulated tables whose truth is known."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit
from scipy.stats import binom, entropy
from sklearn.linear_model import LogisticRegression

from priorsvm import OnlinePriorSVC, PriorSVC, PriorSVCCV, make_scheme
from priorsvm.exceptions import InputError, KnowledgeWarning, RuleError
from priorsvm.kernels import Boxes

pytestmark = pytest.mark.filterwarnings("ignore::priorsvm.exceptions.DataWarning")

SLOPES = pd.Series([0.8, 0.6, 0.6, 0.5, 0.4, 0.4], list("abcdef"))


def effect(term, **more):
    return make_scheme("effect", term=term, **more)


def score(formula, **more):
    return make_scheme("score", formula=formula, **more)


def soft(column, **more):
    return make_scheme("monotone", column=column, hard=False, **more)


def logistic(scheme, **more):
    return PriorSVC(scheme, loss="logistic", **{"kernel": "linear", **more})


MODELS = {
    "linear": logistic,
    "rbf": lambda scheme, **more: PriorSVC(scheme, **more),
    "boxes": lambda scheme, **more: PriorSVC(scheme, kernel=Boxes(), **more),
    "tuned": lambda scheme, **more: PriorSVCCV(scheme, cv=2, **more),
}
every_model = pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)


def draw(rows, seed=0):
    """Linear log-odds, and 1 more for a smoker."""
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.normal(size=(rows, 6)), columns=SLOPES.index)
    log_odds = X @ SLOPES - 0.5
    X["smoker"] = random.choice(["no", "yes"], rows)
    proba = expit(log_odds + (X.smoker == "yes")).to_numpy()
    return X, (random.random(rows) < proba).astype(int), proba


def excess_log_loss(scheme, rows, seeds):
    """The tuned model's log loss above that of the truth, as a mean over training sets."""
    new, _, proba = draw(1000, seed=99)
    fits = [PriorSVCCV(scheme).fit(*draw(rows, seed)[:2]) for seed in seeds]
    true = np.column_stack([1 - proba, proba])
    return np.mean([entropy(true, fit.predict_proba(new), axis=1) for fit in fits])


# What the records say


@pytest.mark.parametrize("name", ["linear", "rbf", "tuned"])
@pytest.mark.slow
def test_sizes_and_verdicts_follow_the_truth(name):
    X, y, _ = draw(1500)
    X["a"] *= 10
    X["noise"] = np.random.default_rng(1).normal(size=1500)
    scheme = effect("a") + effect("smoker == 'yes'", size=0.2) + effect("b", increasing=False)
    records = MODELS[name](scheme + soft("c") + effect("noise")).fit(X, y).knowledge_
    verdicts = ["supports", "supports", "goes against", "supports", "cannot tell"]
    assert [record["verdict"] for record in records] == verdicts
    for record, true in zip(records, [0.08, 1, 0.6, 0.6, 0], strict=True):
        assert record["size"] == pytest.approx(true, rel=0.3, abs=0.12 * (not true))
        assert record["low"] <= record["size"] <= record["high"]


@pytest.mark.slow
def test_intervals_cover_the_truth_and_are_no_wider_than_need_be():
    scheme = effect("a") + effect("smoker == 'yes'", size=3) + soft("b")
    fits = [logistic(scheme).fit(*draw(300, seed)[:2]) for seed in range(40)]
    for at, true in enumerate([0.8, 1, 0.6]):
        records = pd.DataFrame([fit.knowledge_[at] for fit in fits])
        assert ((records.low < true) & (true < records.high)).sum() >= binom.ppf(0.002, 40, 0.95)
        assert (records.high - records.low).mean() < 1.5 * 3.92 * records["size"].std()


def test_a_scores_size_is_its_calibration_slope():
    X, y, proba = draw(1000)
    X["old"] = proba**2 / (proba**2 + (1 - proba) ** 2)  # twice the log-odds
    (record,) = logistic(score("old", scale="probability")).fit(X, y).knowledge_
    peer = LogisticRegression(C=1e9).fit(np.log(X[["old"]] / (1 - X[["old"]])), y)
    assert record["size"] == pytest.approx(peer.coef_[0, 0], abs=0.02)
    assert record["low"] < 0.5 < record["high"] < 0.7


# What the beliefs are worth


@pytest.mark.slow
def test_true_beliefs_help_and_reversed_ones_do_little_harm():
    none, true, false = (
        excess_log_loss(scheme, 60, range(6))
        for scheme in ("original", soft([*SLOPES.index]), soft([*SLOPES.index], increasing=False))
    )
    assert true < 0.85 * none and false < 1.3 * none


@pytest.mark.slow
@pytest.mark.parametrize("sized", [False, True])
def test_one_false_belief_among_true_ones_is_discounted_alone(sized):
    X, y, _ = draw(400)
    stated = SLOPES * [-1, 1, 1, 1, 1, 1]
    parts = [
        effect(name, size=size) if sized else soft(name, increasing=size > 0)
        for name, size in stated.items()
    ]
    model = PriorSVCCV(sum(parts[1:], parts[0])).fit(X, y)
    assert [r["verdict"] == "goes against" for r in model.knowledge_] == [True] + [False] * 5
    slopes = (
        np.polyfit(X.a, model.decision_function(X), 1)[0],
        *(r["size"] for r in model.knowledge_[1:]),
    )
    np.testing.assert_allclose(slopes, SLOPES, atol=0.3)


# Beside other knowledge

BELIEFS = soft("a") + effect("smoker == 'yes' and b > 0", size=0.5) + score("c + d")


@pytest.mark.parametrize("loss", ["hinge", "logistic"])
@pytest.mark.parametrize(
    "published",
    [
        make_scheme("original"),
        make_scheme("lin", fn_cost=3),
        make_scheme("wu_srihari"),
        make_scheme("mangasarian_wild", region="a > 1", points=10),
        make_scheme("utility", region="e > 0", region_cost=3),
    ],
    ids=lambda scheme: type(scheme).__name__,
)
def test_beliefs_work_beside_each_published_scheme(published, loss):
    X, y, _ = draw(40)
    new, _, proba = draw(300, seed=1)
    given = {"confidence": np.resize([0.5, 1], 40)} if published.uses_confidence else {}
    model = PriorSVC(published + BELIEFS, loss=loss)
    formulated = model.formulate(X, y, **given)
    assert model.fit(X, y, **given).objective_ == pytest.approx(
        formulated.problem.solve("CLARABEL"), rel=1e-4
    )
    alone = PriorSVC(published, loss=loss).fit(X, y, **given)
    with_them, without = (
        np.corrcoef(m.decision_function(new), proba)[0, 1] for m in (model, alone)
    )
    assert with_them > without


@every_model
def test_a_rate_limit_holds_beside_beliefs(make):
    X, y, _ = draw(80)
    model = make(BELIEFS + make_scheme("rate_limit", mistake="miss", cap=0.03)).fit(X, y)
    assert model.predict(X[y == 1]).mean() >= 0.97 and not model.predict(X).all()


@pytest.mark.parametrize("name", ["linear", "tuned"])
def test_a_bound_and_a_guarantee_hold_beside_beliefs(name):
    scheme = BELIEFS + make_scheme("risk", region="a > 1", at_most=0.6)
    scheme += make_scheme("guarantee", mistake="miss", cap=0.2, confidence=0.99)
    model = MODELS[name](scheme).fit(*draw(300)[:2])
    new, _, proba = draw(2000, seed=1)
    assert model.predict_proba(new[new.a > 1])[:, 1].max() <= 0.6
    assert 0.8 <= np.average(model.predict(new), weights=proba) < 1


@pytest.mark.filterwarnings("ignore::priorsvm.exceptions.KnowledgeWarning")
@pytest.mark.parametrize("name", ["linear", "boxes", "tuned"])
@pytest.mark.parametrize("is_true", [True, False])
def test_a_hard_direction_holds_far_outside_the_data_beside_terms_that_agree(name, is_true):
    X, y, _ = draw(150)
    scheme = make_scheme("monotone", column="a") + effect("a > 0.5 and b > 0", size=1)
    scheme += score("2 * a - c") + effect("min(-a, 1)", increasing=False) + effect("d * e")
    model = MODELS[name](scheme).fit(X, y if is_true else 1 - y)
    rows = pd.concat([X[:15], X[15:30].assign(**50 * X[list("bcde")])])
    grid = [-1e6, -30, *np.linspace(-4, 4, 30), 30, 1e6]
    F = model.decision_function(pd.concat([rows.assign(a=a) for a in grid])).reshape(len(grid), -1)
    assert np.diff(F, axis=0).min() >= -1e-9
    assert not is_true or (F[-1] > F[0] + 1).all()


@pytest.mark.parametrize("name", ["linear", "boxes", "tuned"])
@pytest.mark.parametrize(
    ("belief", "message"),
    [
        (effect("a * b"), r"a \* b' cannot be shown to keep"),
        (effect("abs(a) > 1"), "> 1' cannot be shown to keep"),
        (score("b - a"), "b - a' goes against"),
        (effect("a > 0", size=-1), "a > 0' goes against"),
    ],
)
def test_other_terms_beside_a_hard_direction_are_refused_by_name(name, belief, message):
    with pytest.raises(InputError, match=message):
        MODELS[name](make_scheme("monotone", column="a") + belief).fit(*draw(40)[:2])


# Bad statements and awkward tables


@pytest.mark.parametrize(
    ("name", "parameters", "message"),
    [
        ("effect", {"term": 3}, "term must be text"),
        ("effect", {"term": "1 + 2"}, "names no column"),
        ("effect", {"term": "a >"}, "Cannot read"),
        ("effect", {"term": "aa"}, "'aa'"),
        ("effect", {"term": "smoker"}, "smoker"),
        ("effect", {"term": "a", "size": 0}, "size is 0"),
        ("effect", {"term": "a", "size": np.nan}, "size"),
        ("effect", {"term": "a", "size": "large"}, "size"),
        ("effect", {"term": "a", "increasing": "no"}, "increasing"),
        ("score", {"formula": np.zeros(40)}, "in a column"),
        ("score", {"formula": "a", "scale": "odds"}, "log_odds"),
        ("score", {"formula": "a", "scale": "probability"}, "is to be a probability"),
        ("monotone", {"column": "a", "hard": "no"}, "hard"),
        ("monotone", {"column": "aa", "hard": False}, "'aa'"),
        ("monotone", {"column": "smoker", "hard": False}, "order"),
    ],
)
def test_bad_statements_are_refused(name, parameters, message):
    with pytest.raises(InputError, match=message):
        PriorSVC(make_scheme(name, **parameters)).fit(*draw(40)[:2])


@every_model
def test_a_term_that_is_undefined_in_a_row_is_refused(make):
    X, y, _ = draw(40)
    with pytest.raises(RuleError, match=r"log\(a\)"):
        make(effect("log(a)")).fit(X, y)
    model = make(effect("log(a + 9)")).fit(X, y)
    with pytest.raises(RuleError, match=r"log\(a \+ 9\)"):
        model.predict(X.assign(a=-10.0))


@every_model
def test_a_score_in_the_wrong_units_gets_a_warning(make):
    X, y, _ = draw(40)
    with pytest.warns(KnowledgeWarning, match="score income' changes the log-odds by"):
        make(score("income", scale="log_odds")).fit(X.assign(income=3000 + 500 * X.a), y)


def test_a_condition_that_no_row_meets_gets_a_warning_and_keeps_its_stated_size():
    X, y, _ = draw(40)
    for make in (PriorSVCCV, logistic):
        with pytest.warns(KnowledgeWarning, match="same in every training row"):
            model = make(effect("missing(a)", size=2), missing="impute").fit(X, y)
        change = model.decision_function(X.assign(a=np.nan)) - model.decision_function(
            X.assign(a=X.a.mean())
        )
        assert change == pytest.approx(2) and model.knowledge_[0]["verdict"] == "cannot tell"


@every_model
@pytest.mark.filterwarnings("ignore::priorsvm.exceptions.KnowledgeWarning")
def test_a_term_reads_the_imputed_value(make):
    X, y, _ = draw(60)
    X.loc[0, "a"] = np.nan
    model = make(score("a + b", scale="log_odds"), missing="impute").fit(X, y)
    filled = model.decision_function(X.fillna({"a": X.a.mean()}))
    np.testing.assert_allclose(model.decision_function(X), filled, atol=1e-9)


@every_model
def test_sparse_rows_give_the_model_of_dense_ones(make):
    X, y, _ = draw(60)
    X = X[SLOPES.index].clip(lower=0).to_numpy()
    scheme = soft("x0") + effect("x1 > 0.5", size=1) + score("x2 + x3")
    dense, other = (
        make(scheme, standardize=False).fit(rows, y).decision_function(rows)
        for rows in (X, sparse.csr_array(X))
    )
    np.testing.assert_allclose(other, dense, atol=2e-3)


@every_model
@pytest.mark.parametrize(
    "belief", [soft("a"), effect("a"), score("a + b", scale="log_odds")], ids=str
)
def test_one_wild_value_does_not_spoil_a_belief(make, belief):
    X, y, _ = draw(100)
    new = draw(200, seed=1)[0]
    wild = X.assign(a=[999_999, *X.a[1:]])
    clean, spoilt = (make(belief).fit(rows, y).decision_function(new) for rows in (X, wild))
    assert np.corrcoef(clean, spoilt)[0, 1] > 0.9
    assert np.polyfit(new.a, spoilt, 1)[0] > 0.7 * np.polyfit(new.a, clean, 1)[0]


@every_model
@pytest.mark.parametrize("is_in_dtype", [False, True])
def test_a_soft_direction_follows_an_order_even_through_a_value_without_rows(make, is_in_dtype):
    order = ["low", "mid", "high", "extreme"]
    dtype = pd.CategoricalDtype(order, ordered=True) if is_in_dtype else object
    X = pd.DataFrame({"grade": np.repeat(order[:3], 4)}, dtype=dtype)
    y = [0, 0, 0, 1, 0, 0, 1, 1, 0, 1, 1, 1]
    model = make(soft("grade", order=None if is_in_dtype else order)).fit(X, y)
    F = model.decision_function(pd.DataFrame({"grade": order}, dtype=dtype))
    assert np.diff(F[:3]).min() > 0 and F[3] > F[1]


@pytest.mark.parametrize("belief", [soft("x0"), effect("x0 > 0"), score("x0 + x1")], ids=str)
def test_what_cannot_use_a_belief_refuses_it_by_name(noisy, belief):
    X, y = noisy
    for model, target in [
        (OnlinePriorSVC(belief), y),
        (PriorSVC(belief), np.arange(120) % 3),
        (PriorSVCCV(belief), np.arange(120) % 3),
    ]:
        with pytest.raises(InputError, match="x0"):
            model.fit(X, target)
    with pytest.raises(InputError, match="x0"):
        OnlinePriorSVC(belief).partial_fit(X, y, classes=[0, 1])
    array = pytest.importorskip("dask.array")
    with pytest.raises(InputError, match="x0"):
        PriorSVC(belief, landmarks=10).fit(array.from_array(X), array.from_array(y))


def test_new_costs_may_repeat_a_belief_but_not_change_it():
    X = pd.DataFrame({"a": np.linspace(-2, 2, 20)})
    model = logistic(effect("a", size=1)).fit(X, X.a > 0)
    costs = make_scheme("lin", fn_cost=3)
    repeated = model.predict(X, costs=costs + effect("a", size=1))
    assert (repeated == model.predict(X, costs=costs)).all()
    with pytest.raises(InputError, match="not fitted with"):
        model.predict(X, costs=costs + effect("a", size=2))


@pytest.mark.filterwarnings("ignore::priorsvm.exceptions.KnowledgeWarning")
def test_a_condition_on_one_column_gets_its_log_odds_ratio_despite_a_missing_value():
    X = pd.DataFrame({"treated": [0.0] * 200 + [1.0] * 200 + [np.nan]})
    y = [1] * 120 + [0] * 80 + [1] * 60 + [0] * 141
    (record,) = logistic(effect("treated == 1"), missing="impute").fit(X, y).knowledge_
    assert record["verdict"] == "goes against"
    assert (record["low"] + record["high"]) / 2 == pytest.approx(np.log(60 / 140 / 1.5), abs=0.03)


def test_a_score_s_interval_is_that_of_the_calibration_slope():
    random = np.random.default_rng(0)
    X = pd.DataFrame({"s": random.exponential(size=2000) - 1})
    y = 0.7 * X.s > random.logistic(size=2000)
    (record,) = logistic(score("s", scale="log_odds")).fit(X, y).knowledge_
    slope = LogisticRegression(C=1e9).fit(X, y).coef_.item()
    assert (record["low"] + record["high"]) / 2 == pytest.approx(slope, abs=0.005)


def test_two_estimates_of_the_log_odds_are_averaged():
    X = pd.DataFrame({"a": np.linspace(-2, 2, 21)})
    scheme = score("a", scale="log_odds") + score("2 * a", scale="log_odds")
    model = PriorSVCCV(scheme + make_scheme("lin", prevalence=0.5)).fit(X, None)
    np.testing.assert_allclose(model.predict_proba(X)[:, 1], expit(1.5 * X.a), atol=1e-6)


@pytest.mark.parametrize(
    "scheme", [score("a + (sex == 'male')"), make_scheme("lin", fn_cost="2 + (sex == 'male')")]
)
def test_a_misspelt_category_in_a_formula_is_named(scheme):
    X = pd.DataFrame({"a": np.linspace(-2, 2, 20), "sex": ["m", "f"] * 10})
    with pytest.warns(KnowledgeWarning, match="'male', which never occurs in column 'sex'"):
        logistic(scheme).fit(X, X.a > 0)


def test_a_score_warns_of_a_missing_value_in_new_rows():
    X = pd.DataFrame({"a": np.linspace(1, 5, 20)})
    model = logistic(score("log(a)"), missing="impute").fit(X, X.a > 3)
    with pytest.warns(KnowledgeWarning, match="takes the training mean.*as in row 1"):
        model.predict_proba(pd.DataFrame({"a": [2, np.nan]}))
