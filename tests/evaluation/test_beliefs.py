"""Beliefs in the report, the ablation and the audit, on rows whose true effects are known."""

import html
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_predict

from priorsvm import PriorSVC, PriorSVCCV, compare, make_scheme
from priorsvm.exceptions import InputError
from priorsvm.metrics import audit, check_knowledge, published_models
from tests.evaluation.loans import FOLDS, LIN, compare_one, linear

ROWS = 900
random = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "age": random.integers(20, 80, ROWS),
        "smoker": random.integers(0, 2, ROWS),
        "income": random.normal(50_000, 15_000, ROWS),
    }
)
LOG_ODDS = 0.05 * (X.age - 50) + X.smoker - 4e-5 * (X.income - 50_000) - 1
Y = (random.logistic(size=ROWS) < LOG_ODDS).to_numpy().astype(int)

AGE = make_scheme("monotone", column="age", hard=False)
REVERSED = make_scheme("monotone", column="income", hard=False)
SMOKER = make_scheme("effect", term="smoker == 1", size=3)
FORMULA = "0.1 * age + 2 * smoker - income / 12500"  # twice the truth
TOO_STEEP = make_scheme("score", formula=FORMULA, scale="log_odds")


@pytest.fixture
def report(tmp_path):
    def page(comparison):
        comparison.save_report(tmp_path / "r.html")
        return (tmp_path / "r.html").read_text("utf-8")

    return page


def text_of(markup):
    return " ".join(html.unescape(re.sub("<.*?>", " ", markup)).split())


def cards(page):
    found = re.findall(r'<div class="statement.*?</div>', page, re.DOTALL)
    return [text_of(card) for card in found]


def size_in(card):
    return [float(x) for x in re.search(r"([\d.]+) \(likely (\S+) to (\S+)\)", card).groups()]


def test_the_report_gives_the_audits_size_and_verdict_from_all_rows(report):
    scheme = AGE + REVERSED + SMOKER + TOO_STEEP
    income, smoker, score, age = cards(report(compare_one(linear(scheme), X, Y, cv=5, holdout=0.5)))
    assert income.startswith("goes against The risk of “1” tends to rise with income. It falls")
    assert age.startswith("supports")
    assert all(card.startswith("size is off") for card in (smoker, score))
    assert "10 more in age" in age and "10,000 more in income" in income
    assert "multiplies the odds by 20.1." in smoker
    assert "calibration slope" in score and "overstates" in score

    scales = [lambda b: np.exp(10 * b), lambda b: np.exp(1e4 * b), np.exp, lambda b: b]
    truths = [0.05, -4e-5, 1, 0.5]
    sizes = audit(scheme, X, Y).beliefs[["size", "low", "high"]].to_numpy()
    found = age, income, smoker, score
    for card, scale, truth, size in zip(found, scales, truths, sizes, strict=True):
        np.testing.assert_allclose(size_in(card), scale(size), rtol=0.005)
        assert size_in(card)[1] < scale(truth) < size_in(card)[2]


def test_a_guarantee_keeps_no_rows_from_the_verdict(report):
    guarantee = make_scheme("guarantee", mistake="miss", cap=0.2)
    plain, guaranteed = (compare_one(linear(each), X, Y) for each in (AGE, AGE + guarantee))
    assert cards(report(guaranteed))[0] == cards(report(plain))[0]


def test_the_report_shows_no_markup_and_no_figure_that_is_not_finite(report):
    name = "<img src=x>{{7*7}}"
    rows = X.assign(**{name: 1.0, "leak": Y})
    scheme = make_scheme("monotone", column=name, hard=False) + make_scheme(
        "effect", term=f"`{name}` + age"
    )
    page = report(compare_one(linear(scheme + make_scheme("effect", term="leak", size=9)), rows, Y))
    leak, constant, formula = cards(page)
    assert constant.startswith("cannot tell") and f"{name}. It could not be estimated" in constant
    assert f"in `{name}` + age" in formula and "multiplies the odds by over 1,000." in leak
    assert "<img" not in page
    assert not re.search(r"\b(nan|inf|None)\b|\de[-+]\d", text_of(page.split("main>")[1]))


def test_beliefs_that_the_reported_model_lacks_are_judged_too(report):
    comparison = compare_one(
        LogisticRegression(), X[["age", "smoker"]], Y, costs=AGE + SMOKER, ignore=["smoker"]
    )
    age, smoker = cards(report(comparison))
    assert age.startswith("supports") and age.endswith("The model was not given this.")
    assert "could not be estimated" in smoker


def test_beliefs_of_one_name_keep_their_own_gains(report):
    small, large = (make_scheme("effect", term="age", size=size) for size in (1e-9, 1))
    model = linear(small + large, C=0.001)
    assert check_knowledge(model, X, Y, cv=FOLDS).verdict[:2].tolist() == ["within noise", "hurts"]
    assert len(cards(report(compare_one(model, X, Y)))) == 2


def test_each_belief_is_ablated():
    def loss(scheme):
        proba = cross_val_predict(linear(scheme, C=0.01), X, Y, cv=FOLDS, method="predict_proba")
        return log_loss(Y, proba)

    gains = check_knowledge(linear(AGE + SMOKER + TOO_STEEP, C=0.01), X, Y, cv=FOLDS)
    rests = [SMOKER + TOO_STEEP, AGE + TOO_STEEP, AGE + SMOKER, "original"]
    expected = np.array([loss(rest) for rest in rests]) - loss(AGE + SMOKER + TOO_STEEP)
    np.testing.assert_allclose(gains.log_loss_gain, expected, atol=1e-6)
    with pytest.raises(InputError, match='no belief.*"effect", "score"'):
        check_knowledge(LIN, X, Y)


def test_a_tuned_kernel_is_not_ablated_and_draws_a_note(report):
    best = PriorSVCCV(AGE, cv=2).fit(X[:200], Y[:200]).best_estimator_
    with pytest.raises(InputError, match="not its best_estimator_"):
        check_knowledge(best, X, Y)
    comparison = compare_one(best, X[:200], Y[:200])
    assert "tuned beforehand" in str(comparison)
    assert "tuned beforehand" in report(comparison)


def test_the_audit_estimates_beliefs_as_logistic_regression_does():
    found = audit(AGE + REVERSED + SMOKER, X, Y)
    plain = LogisticRegression(C=1e6).fit(X / X.std(), Y).coef_[0] / X.std()
    np.testing.assert_allclose(found.beliefs["size"], plain[["age", "income", "smoker"]], rtol=0.1)
    assert found.beliefs.verdict.tolist() == ["supports", "goes against", "supports"]
    assert found.findings == ["The data goes against the belief 'risk tends to rise with income'."]
    counted = ["smoker == 1", "higher risk", X.smoker.sum(), X.smoker @ Y]
    assert found.rules.iloc[0].tolist()[:4] == counted
    assert audit(make_scheme("effect", term="age > 200"), X, Y).findings
    assert audit(LIN, X, Y).beliefs.empty
    with pytest.raises(InputError, match="is to be a probability"):
        audit(make_scheme("score", formula="age", scale="probability"), X, Y)


@pytest.mark.slow
@pytest.mark.usefixtures("untuned_baselines")
def test_baselines_get_the_costs_and_no_beliefs():
    plain, informed = (
        compare({}, X, Y, costs=c, holdout=0.7) for c in (LIN, LIN + SMOKER + REVERSED)
    )
    pd.testing.assert_frame_equal(plain.table(), informed.table())
    assert "Note: The data goes against the belief" in str(informed)


def test_the_published_schemes_refuse_a_belief_by_name():
    with pytest.raises(InputError, match="no place for 'risk tends to rise with age'"):
        published_models(make_scheme("utility", region="age > 60", region_cost=2) + AGE)


def test_new_costs_keep_the_fitted_beliefs_and_refuse_others():
    model = PriorSVC(SMOKER + AGE, loss="logistic").fit(X[:200], Y[:200])
    expected = model.predict_proba(X[:200])[:, 1] >= 1 / 5
    for costs in (LIN, LIN + SMOKER, AGE + LIN + SMOKER):
        np.testing.assert_array_equal(model.predict(X[:200], costs=costs), expected)
    with pytest.raises(InputError, match="also state 'risk tends to rise with income'"):
        model.predict(X[:200], costs=LIN + REVERSED)
