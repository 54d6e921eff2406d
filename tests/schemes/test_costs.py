"""Costs as formulas, for all four outcomes."""

import numpy as np
import pandas as pd
import pytest
from sklearn.svm import SVC

from priorsvm import OnlinePriorSVC, PriorSVC, PriorSVCCV, load, make_scheme, save
from priorsvm.exceptions import InputError, KnowledgeWarning, RuleError
from priorsvm.files import read_knowledge
from priorsvm.metrics import evaluate

MONEY = {"fn_cost": "0.75 * amount", "fp_cost": "0.04 * amount * years"}


@pytest.fixture
def loans():
    random = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "amount": random.uniform(100, 5000, 300).round(),
            "years": random.integers(1, 6, 300),
            "score": random.normal(size=300),
        }
    )
    return X, (X.score + X.years / 3 - 1.5 > random.logistic(size=300)).to_numpy().astype(int)


def logistic(scheme="original", **settings):
    return PriorSVC(scheme, kernel="linear", loss="logistic", **settings)


@pytest.mark.filterwarnings("ignore:.*both errors cost less")
@pytest.mark.parametrize("seed", range(12))
def test_predictions_are_the_brute_force_minimum_for_costs_of_any_sign(seed):
    random = np.random.default_rng(seed)
    names = ["tn", "fp", "fn", "tp"]
    X = pd.DataFrame(random.integers(-2, 4, (200, 4)), columns=names).assign(
        x=random.normal(size=200)
    )
    y = X.x > random.logistic(size=200)
    model = logistic(make_scheme("lin", **{f"{name}_cost": name for name in names})).fit(X, y)
    proba = model.predict_proba(X)[:, 1]
    if_negative = (1 - proba) * X.tn + proba * X.fn
    if_positive = (1 - proba) * X.fp + proba * X.tp
    np.testing.assert_allclose(
        np.where(model.predict(X), if_positive, if_negative),
        np.minimum(if_negative, if_positive),
        atol=1e-12,
    )
    np.testing.assert_allclose(model.explain(X).sum(axis=1), model.decision_function(X))


def test_formulas_leave_the_probabilities_alone(loans):
    plain = PriorSVCCV(cv=2).fit(*loans)
    costly = PriorSVCCV(make_scheme("lin", **MONEY), cv=2).fit(*loans)
    X = loans[0]
    np.testing.assert_allclose(costly.predict_proba(X), plain.predict_proba(X))
    assert (costly.predict(X) == plain.predict(X, costs=costly.scheme)).all()
    assert (costly.predict(X) != plain.predict(X)).any()


@pytest.mark.parametrize("currency", [1, 1000])
def test_a_hinge_model_weighs_each_row_by_its_loss_in_mean_false_positives(loans, currency):
    X, y = loans
    costs = {name: f"{currency} * {formula}" for name, formula in MONEY.items()}
    scheme = make_scheme("lin", **costs, tp_cost=-20 * currency)
    ours = PriorSVC(scheme, gamma=0.3).fit(X, y)
    fp_cost = 0.04 * X.amount * X.years
    weight = np.where(y, 0.75 * X.amount + 20, fp_cost) / fp_cost.mean()
    scaled = (X - X.mean()) / X.std(ddof=0)
    theirs = SVC(gamma=0.3, tol=1e-8).fit(scaled, y, weight)
    np.testing.assert_allclose(
        ours.decision_function(X), theirs.decision_function(scaled), atol=1e-4
    )


@pytest.mark.parametrize("loss", ["hinge", "logistic"])
def test_where_a_false_negative_is_free_nothing_is_predicted_positive_however_probable(loans, loss):
    X, y = loans
    scheme = make_scheme("lin", fn_cost="max(amount - 1000, 0)", fp_cost="100 * (years - 1)")
    model = PriorSVC(scheme, kernel="linear", loss=loss).fit(X, y)
    rows = pd.DataFrame({"amount": [500, 2000, 2000], "years": [3, 3, 1], "score": [30, 30, -30]})
    assert model.predict(rows).tolist() == [0, 1, 1]


def test_a_rate_limit_is_met_where_errors_are_free(loans):
    X, y = loans
    free = make_scheme("lin", fn_cost="max(amount - 3000, 0)", fp_cost="max(amount - 2000, 0)")
    for mistake, label in (("miss", 1), ("false_alarm", 0)):
        model = logistic(free + make_scheme("rate_limit", mistake=mistake, cap=0.1)).fit(X, y)
        assert np.mean(model.predict(X)[y == label] != label) <= 0.1


def test_an_undefined_cost_names_the_formula_and_the_callers_row(loans):
    X, y = loans
    scheme = make_scheme("lin", fn_cost="1 / amount")
    spoilt = X.assign(amount=X.amount.mask(X.index == 17, 0))
    message = r"'1 / amount' is undefined in row 17 .* amount is 0"
    with pytest.raises(RuleError, match=message):
        PriorSVCCV(scheme).fit(spoilt, y)
    with pytest.raises(RuleError, match=message):
        logistic(scheme).fit(X, y).predict(spoilt)


def test_a_cost_on_an_imputed_value_is_announced(loans):
    X, y = loans
    model = logistic(make_scheme("lin", **MONEY), missing="impute").fit(X, y)
    with pytest.warns(KnowledgeWarning, match="takes the training mean .* 'amount' .* row 4 "):
        model.predict(X.assign(amount=X.amount.mask(X.index == 4)))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("amout * 2", "Did you mean 'amount'"),
        ("2 *", "A formula looks like"),
        ("5 * (years and 2)", "must be a comparison"),
        ("'amount'", "is text"),
        ("kind * 2", "'kind' holds text"),
        ("1 - 2", "at least 0"),
        ("__import__('os')", "no function"),
    ],
)
def test_bad_formulas_are_refused(loans, formula, message):
    X, y = loans
    with pytest.raises(InputError, match=message):
        logistic(make_scheme("lin", fn_cost=formula)).fit(X.assign(kind="a"), y)


def test_swapped_signs_are_announced_or_refused(loans):
    scheme = make_scheme("lin", tp_cost="amount", tn_cost="amount")
    with pytest.warns(KnowledgeWarning, match="both errors cost less"):
        logistic(scheme).fit(*loans)
    with pytest.raises(InputError, match="both errors cost less"):
        PriorSVC(scheme).fit(*loans)


def test_evaluate_charges_all_four_outcomes_and_a_region(loans):
    X, y = loans
    predicted_positive = X.score > 0
    scheme = make_scheme("lin", **MONEY, tp_cost=5, tn_cost="-years") + make_scheme(
        "utility", region="years > 3", region_cost=2
    )
    paid = np.where(
        predicted_positive,
        np.where(y, 5, 0.04 * X.amount * X.years),
        np.where(y, 0.75 * X.amount, -X.years),
    )
    result = evaluate(scheme, X, y, predicted_positive.astype(int))
    assert result.class_cost == pytest.approx(paid.mean())
    doubled = (y == 1) & ~predicted_positive & (X.years > 3)
    assert result.cost == pytest.approx(np.mean(paid * (1 + doubled)))


def test_formulas_come_from_a_file_and_are_saved(loans, tmp_path):
    X, y = loans
    (tmp_path / "k.toml").write_text('fn_cost = "0.75 * amount"\nfp_cost = 400\ntp_cost = -50\n')
    save(logistic(read_knowledge(tmp_path / "k.toml")).fit(X, y), tmp_path / "model")
    model = load(tmp_path / "model")
    proba = model.predict_proba(X)[:, 1]
    assert (model.predict(X) == (proba * (0.75 * X.amount + 50) >= (1 - proba) * 400)).all()


def test_a_stream_takes_formulas_under_the_logistic_loss_alone(loans):
    X, y = loans
    scheme = make_scheme("lin", **MONEY)
    model = OnlinePriorSVC(scheme, loss="logistic").partial_fit(X, y)
    proba = model.predict_proba(X)[:, 1]
    assert (model.predict(X) == (proba * 0.75 >= (1 - proba) * 0.04 * X.years)).all()
    with pytest.raises(InputError, match=r"0\.75 \* amount.* on a stream"):
        OnlinePriorSVC(scheme, loss="hinge").partial_fit(X, y)
