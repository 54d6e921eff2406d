"""Several actions, and a capacity."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from priorsvm import OnlinePriorSVC, PriorSVC, PriorSVCCV, load, make_scheme, save
from priorsvm.exceptions import InputError, KnowledgeWarning
from priorsvm.files import read_knowledge
from priorsvm.schemes._cost_matrix import CostMatrix, dominated_actions

TABLE = {
    "treat": {"well": 4, "ill": 0},
    "discharge": {"well": 0, "ill": 20},
    "test": {"well": 1, "ill": 3},
}
CLINIC = make_scheme("actions", table=TABLE)


def logistic(scheme="original", **settings):
    return PriorSVC(scheme, kernel="linear", loss="logistic", **settings)


@pytest.mark.filterwarnings("error")
def test_three_actions_take_over_at_their_break_even_probabilities(patients, tmp_path):
    X, y = patients
    X = X.set_axis(X.index + 100)
    save(logistic(CLINIC, pos_label="ill").fit(X, y), tmp_path / "model")
    model = load(tmp_path / "model")
    proba = model.predict_proba(X)[:, 0]
    decided = model.decide(X)
    expected = np.select([proba < 1 / 18, proba < 1 / 2], ["discharge", "test"], "treat")
    assert set(expected) == set(TABLE)
    assert decided.index.equals(X.index)
    assert (decided.action == expected).all()
    least = np.min([4 - 4 * proba, 20 * proba, 1 + 2 * proba], axis=0)
    np.testing.assert_allclose(decided.expected_cost, least)
    assert ((model.predict(X) == "ill") == (proba >= 1 / 2)).all()  # a tested patient is not "ill"
    np.testing.assert_allclose(expit(-model.decision_function(X)), proba)
    np.testing.assert_allclose(model.explain(X).sum(axis=1), model.decision_function(X))

    plain = logistic(pos_label="ill").fit(X, y)
    pd.testing.assert_frame_equal(plain.decide(X, costs=CLINIC), decided)


@pytest.mark.filterwarnings("ignore:.*can never be best")
@pytest.mark.parametrize("seed", range(20))
def test_decisions_are_the_brute_force_minimum_under_any_capacity(seed):
    random = np.random.default_rng(seed)
    classes, actions = 2 + seed % 2, 2 + seed % 3
    costs = random.integers(-2, 6, (60, classes, actions))
    X = pd.DataFrame(costs.reshape(60, -1)).add_prefix("c").assign(x=random.normal(size=60))
    y = pd.qcut(X.x + random.normal(size=60), classes, labels=False)
    table = {
        f"a{a}": {label: f"c{label * actions + a}" for label in range(classes)}
        for a in range(actions)
    }
    model = logistic(make_scheme("actions", table=table, default="a1"), ignore=X.columns[:-1])
    rows = X[:6]
    expected = np.einsum("ro,roa->ra", model.fit(X, y).predict_proba(rows), costs[:6])
    plans = np.array(list(product(range(actions), repeat=6)))
    totals = expected[np.arange(6), plans].sum(axis=1)
    for capacity in (None, 0, 1, 3, 10):
        places = 6 if capacity is None else capacity
        decided = model.decide(rows, capacity)
        chosen = decided.action.str[1].astype(int)
        assert (chosen != 1).sum() <= places
        np.testing.assert_allclose(
            decided.expected_cost, expected[np.arange(6), chosen], atol=1e-12
        )
        best = totals[(plans != 1).sum(axis=1) <= places].min()
        assert decided.expected_cost.sum() == pytest.approx(best)


def test_a_capacity_goes_by_the_saving_and_not_by_the_probability(patients):
    X, y = patients
    model = logistic(make_scheme("lin", fn_cost="100 - age", fp_cost=10), pos_label="ill").fit(X, y)
    proba = model.predict_proba(X)[:, 0]
    saving = proba * (100 - X.age) - (1 - proba) * 10
    assert (model.decide(X).action == model.predict(X)).all()
    for capacity in (24, 0.1):
        called = model.decide(X, capacity).action == "ill"
        assert set(X.index[called]) == set(saving.nlargest(24).index)
    assert set(saving.nlargest(24).index) != set(np.argsort(-proba)[:24])
    assert (model.decide(X, 1.0).action == "ill").sum() == (saving >= 0).sum() < len(X)


@pytest.mark.parametrize("capacity", [-1, 1.5, True, "10", np.nan])
def test_a_capacity_is_a_count_or_a_share(noisy, capacity):
    with pytest.raises(InputError, match="whole number of rows, or a share"):
        logistic().fit(*noisy).decide(noisy[0], capacity)


def test_abstaining_leaves_predict_to_choose_between_the_classes(noisy, tmp_path):
    X, y = noisy
    (tmp_path / "k.toml").write_text(
        '[[scheme]]\nname = "actions"\n[scheme.table]\n'
        "0 = {0 = 0, 1 = 3}\n1 = {0 = 1, 1 = 0}\nask = {0 = 0.4, 1 = 0.4}\n"
    )
    model = PriorSVCCV(read_knowledge(tmp_path / "k.toml")).fit(X, y)
    proba = model.predict_proba(X)[:, 1]
    assert (model.predict(X) == (proba >= 1 / 4)).all()
    expected = np.select([proba < 0.4 / 3, proba < 0.6], ["0", "ask"], "1")
    assert (model.decide(X).action == expected).all()
    assert -0.75 < model.best_score_ < -0.2  # a quarter costs 0.75 undecided; asking costs 0.4


def test_labels_that_are_numbers_survive_saving(noisy, tmp_path):
    scheme = make_scheme("actions", table={"go": {0: 0, 1: 5}, "stop": {0: 1, 1: 0}})
    model = OnlinePriorSVC(scheme, loss="logistic").fit(*noisy)
    save(model, tmp_path / "model")
    stopped = load(tmp_path / "model").decide(noisy[0]).action == "stop"
    assert (stopped == (model.predict_proba(noisy[0])[:, 1] >= 1 / 6)).all()


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(("price", "is_dominated"), [(0.99, False), (1.01, True)])
def test_an_action_that_only_a_mixture_of_others_beats_is_named(
    classes, price, is_dominated, recwarn
):
    table = {label: {y: int(y != label) for y in range(classes)} for label in range(classes)}
    table["ask"] = dict.fromkeys(range(classes), price * (1 - 1 / classes))
    X = np.arange(30.0)[:, None]
    logistic(make_scheme("actions", table=table)).fit(X, np.arange(30) % classes)
    said = [str(w.message) for w in recwarn if w.category is KnowledgeWarning]
    assert (
        said
        == ["The action 'ask' can never be best, at any probability. Check the costs."]
        * is_dominated
    )


@pytest.mark.parametrize(("last_price", "is_dominated"), [(0.4, False), (0.6, True)])
def test_one_row_in_thousands_keeps_an_action_from_being_dominated(
    last_price, is_dominated, recwarn
):
    X = pd.DataFrame({"x": np.arange(2500.0), "price": np.append(np.ones(2499), last_price)})
    table = {"no": {0: 0, 1: 1}, "yes": {0: 1, 1: 0}, "ask": {0: "price", 1: "price"}}
    logistic(make_scheme("actions", table=table)).fit(X, np.arange(2500) % 2)
    assert any("'ask' can never be best" in str(w.message) for w in recwarn) == is_dominated


def test_a_free_false_positive_is_allowed_and_pointed_out(noisy):
    with pytest.warns(KnowledgeWarning, match="Deciding on 0 can never be best"):
        assert logistic(make_scheme("lin", fp_cost=0)).fit(*noisy).predict(noisy[0]).all()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (PriorSVC(CLINIC), "needs probabilities"),
        (logistic(CLINIC + make_scheme("lin", fn_cost=2)), "cannot be combined"),
        (logistic(CLINIC + make_scheme("rate_limit", mistake="miss", cap=0.1)), "A guarantee can"),
        (
            logistic(make_scheme("actions", table=TABLE | {"wait": {"well": 0, "sick": 1}})),
            "'wait' has costs for 'well', 'sick', but the classes are 'ill', 'well'",
        ),
    ],
)
def test_what_does_not_go_together_is_refused(patients, model, message):
    with pytest.raises(InputError, match=message):
        model.fit(*patients)


def test_a_hinge_model_cannot_decide(noisy):
    with pytest.raises(InputError, match="no probabilities"):
        PriorSVC().fit(*noisy).decide(noisy[0])


@pytest.mark.parametrize("prohibitive", [1e3, 1e12, 1e30])
def test_a_prohibitive_cost_makes_no_other_action_look_dominated(prohibitive):
    """Each of the first three actions suits one class. The fourth is never best."""
    table = np.array([[0, 1, prohibitive, 2], [1, 0, 1, 2], [1, 1, 0, 2]])
    assert set(dominated_actions(CostMatrix(table[None]))) <= {3}
    assert dominated_actions(CostMatrix(np.minimum(table, 1e12)[None])) == [3]


@pytest.mark.parametrize("cost", [np.ones(9), [1, 2], pd.Series([1, 2])])
def test_a_cost_for_each_row_is_refused_with_the_remedy(noisy, cost):
    table = {"wait": {0: 0, 1: cost}, "act": {0: 1, 1: 0}}
    for name, stated in (("lin", {"fn_cost": cost}), ("actions", {"table": table})):
        with pytest.raises(InputError, match="as a column, give its name here"):
            logistic(make_scheme(name, **stated)).fit(*noisy)
    with pytest.raises(InputError, match="name a column as fn_cost"):
        logistic(make_scheme("utility", region="x0 > 0", region_cost=cost)).fit(*noisy)
