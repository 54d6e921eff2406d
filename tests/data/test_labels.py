"""Which class is positive is stated or conventional, and never guessed."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from priorsvm import OnlinePriorSVC, PriorClassifier, PriorSVC, PriorSVCCV, make_scheme
from priorsvm.exceptions import InputError
from priorsvm.metrics import evaluate, risk_scorer, utility_scorer

random = np.random.default_rng(0)
X = pd.DataFrame(random.normal(size=(200, 2)), columns=["a", "b"])
y = (X.a + random.normal(size=200) > 0).to_numpy()
WORDS = np.where(y, "bad", "good")
COSTS = make_scheme("lin", fn_cost=5)
ONE_SIDED = [
    COSTS,
    make_scheme("lin", fn_cost="2 + abs(a)"),
    make_scheme("lin", prevalence=0.1),
    make_scheme("utility", region="a > 0"),
    make_scheme("mangasarian_wild", region="a > 1"),
    make_scheme("monotone", column="a"),
    make_scheme("rate_limit", mistake="miss", cap=0.2),
    make_scheme("guarantee", mistake="miss", cap=0.2),
    make_scheme("risk", at_most=0.9),
    make_scheme("actions", table={"lend": {"good": 0, "bad": 5}, "no": {"good": 1, "bad": 0}}),
]


@pytest.mark.parametrize("scheme", ONE_SIDED, ids=repr)
def test_an_asymmetric_scheme_needs_pos_label(scheme):
    with pytest.raises(InputError, match="'bad', 'good'.*pos_label"):
        PriorSVC(scheme, loss="logistic").fit(X, WORDS)


@pytest.mark.parametrize(
    "model",
    [PriorSVCCV(COSTS), OnlinePriorSVC(COSTS), PriorClassifier(LogisticRegression(), COSTS)],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.parametrize("labels", [WORDS, y + 1], ids=["words", "1 and 2"])
def test_every_estimator_asks_for_it(model, labels):
    with pytest.raises(InputError, match="pos_label"):
        model.fit(X, labels)


def test_a_model_without_one_refuses_asymmetric_uses():
    model = PriorSVC(loss="logistic").fit(X, WORDS)
    for use in (
        lambda: model.predict(X, costs=COSTS),
        lambda: model.decide(X, capacity=10),
        lambda: risk_scorer("average_precision")(model, X, WORDS),
    ):
        with pytest.raises(InputError, match="pos_label"):
            use()
    with pytest.raises(InputError, match="Set pos_label"):
        model.set_params(pos_label="bad").predict(X, costs=COSTS)
    model.set_params(pos_label=None)
    assert utility_scorer()(model, X, WORDS) == pytest.approx(model.score(X, WORDS) - 1)


@pytest.mark.parametrize(
    "pair",
    [
        (-1, 1),
        (0.0, 1.0),
        ("0", "1"),
        ("-1", "+1"),
        ("no", "Yes"),
        ("NO", "YES"),
        ("false", "True"),
    ],
    ids=str,
)
def test_conventional_labels_need_none(pair):
    labels = np.array(pair)[y.astype(int)]
    expected = PriorSVC(COSTS).fit(X, y).predict(X)
    model = PriorSVC(COSTS).fit(X, labels)
    assert model.pos_label_ == pair[1]
    np.testing.assert_array_equal(model.predict(X) == pair[1], expected)
    cost = np.mean(5 * (y & ~expected) + (~y & expected))
    assert evaluate(COSTS, X, labels, model.predict(X)).cost == pytest.approx(cost)
