"""The sweep's judges pass a sound model, and each objects to a model that is spoiled for it."""

import sys
import warnings
from copy import copy
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.tree import DecisionTreeClassifier

from priorsvm import PriorSVC, make_scheme
from priorsvm.exceptions import DataWarning, InputError, KnowledgeWarning
from tests.conftest import ROOT

sys.path.append(str(ROOT / "comparisons"))

import sweep
import sweep_baselines as baselines
import sweep_judges as judges
from sweep_statements import EVERYWHERE, Area, Costs
from sweep_tables import KINDS, Population, Rows
from sweep_trial import Trial

LABELS = np.arange(2)
LIN = make_scheme("lin", fn_cost=3)
COSTS = Costs(LIN, [0, 1], lambda X: np.tile([[0, 1], [3, 0]], (len(X), 1, 1)))
HIGH = Area("a >= 1", lambda X: (X.a >= 1).to_numpy())


def drawn(rows, seed):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.normal(size=(rows, 2)), columns=["a", "b"])
    risk = 1 / (1 + np.exp(-3 * X.a.to_numpy()))
    outcome = (random.random(rows) < risk).astype(int)
    return Rows(X, outcome, np.transpose([1 - risk, risk]), np.ones(rows))


TRAIN = drawn(150, 0)
FRESH = drawn(300, 1)
X, y = TRAIN.X, TRAIN.outcome


def fit(model):
    return model.fit(X, y)


def fitted(scheme=LIN, **settings):
    return fit(PriorSVC(scheme, **{"kernel": "linear", "loss": "logistic"} | settings))


def spoiled(model, **changes):
    model = copy(model)
    vars(model).update(changes)
    return model


@pytest.fixture(scope="module")
def model():
    return fitted()


@pytest.mark.parametrize(
    "spoil", [lambda p: p * 1.001, lambda p: 2 * p - 0.5, lambda p: p * np.nan]
)
def test_probabilities(model, spoil):
    bad = spoiled(model, predict_proba=lambda X: spoil(model.predict_proba(X)))
    assert judges.probabilities(model, X) is None
    assert "no probabilities" in judges.probabilities(bad, X)


@pytest.mark.parametrize("factor", [0, 12, -1], ids=["constant", "overconfident", "reversed"])
def test_risks(model, factor):
    def predict_proba(X):
        powers = model.predict_proba(X) ** factor
        return powers / powers.sum(axis=1, keepdims=True)

    rest = LABELS, TRAIN, FRESH, [baselines.base_rate, baselines.logistic_regression]
    assert judges.risks(model, *rest) is None
    assert "excess log loss" in judges.risks(spoiled(model, predict_proba=predict_proba), *rest)


def test_decisions():
    hinge = fitted(loss="hinge")
    bad = spoiled(hinge, predict=lambda X: 1 - hinge.predict(X))
    assert judges.decisions(hinge, COSTS, TRAIN, FRESH) is None
    assert "excess cost" in judges.decisions(bad, COSTS, TRAIN, FRESH)


@pytest.mark.parametrize("factor", [0.999, 1.001, np.nan])
def test_certificate(model, factor):
    bad = spoiled(model, objective_=factor * model.objective_)
    assert judges.certificate(model, fit) is None
    assert "objective" in judges.certificate(bad, fit)


@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
@pytest.mark.parametrize("factor", [0.999, 1.001])
def test_libsvm(kernel, factor):
    plain = fitted("original", loss="hinge", kernel=kernel, gamma=0.5, standardize=False)
    bad = spoiled(plain, objective_=factor * plain.objective_)
    assert judges.libsvm(plain, X.to_numpy(), y) is None
    assert "objective" in judges.libsvm(bad, X.to_numpy(), y)


def test_same_optimum(model):
    assert judges.same_optimum(model, clone(model), fit) is None
    assert "objective" in judges.same_optimum(model, clone(model).set_params(C=1.01), fit)


@pytest.mark.parametrize("loss", ["hinge", "logistic"])
def test_own_loss(loss):
    plain = fitted("original", loss=loss)
    bad = spoiled(plain, decision_function=lambda X: plain.decision_function(X) + 1)
    assert judges.own_loss(plain, X, y, TRAIN.weight) is None
    assert "below its own loss" in judges.own_loss(bad, X, y, TRAIN.weight)


@pytest.mark.parametrize("loss", ["hinge", "logistic"])
@pytest.mark.parametrize("pos_label", [0, 1])
def test_direction(loss, pos_label):
    pair = [X, X.assign(a=X.a + 1e-3)][:: 1 if pos_label else -1]
    line = fitted(loss=loss, pos_label=pos_label)
    assert judges.direction(line, *pair) is None
    assert "broken" in judges.direction(line, *pair[::-1])


@pytest.mark.parametrize("end", [{"at_least": 0.1}, {"at_most": 0.9}])
def test_bound(model, end):
    assert judges.bound(fitted(make_scheme("risk", **end)), FRESH.X, **end) is None
    assert "break the bounds" in judges.bound(model, FRESH.X, **end)


@pytest.mark.filterwarnings("ignore:.*cannot use those columns", "ignore:.*far outside")
def test_whole_rule(model):
    ruled = fitted(make_scheme("mangasarian_wild", region=HIGH.rule, points="all"))
    far = pd.DataFrame({"a": 1.0, "b": [-1e6, 1e6]})
    assert judges.whole_rule(ruled, far, 1) is None
    assert "broken in 1 rows" in judges.whole_rule(model, far, 1)


def test_rows_obeyed():
    ruled = fitted(make_scheme("mangasarian_wild", region="a >= -1", points=5))
    inside = 1.0 * (X.a >= -1).to_numpy()
    bad = spoiled(ruled, knowledge_=[{"rows_obeyed": 1.0}])
    assert judges.rows_obeyed(ruled, X, 1, inside) is None
    assert "rows_obeyed is 1" in judges.rows_obeyed(bad, X, 1, inside)


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda model, X: model.decide(X, 21), "21 rows are acted on"),
        (lambda model, X: model.decide(X, 19), "would do"),
        (lambda model, X: model.decide(X, 20).assign(expected_cost=0), "not that of the action"),
    ],
)
def test_cheapest(model, spoil, complaint):
    bad = spoiled(model, decide=lambda X, capacity, costs: spoil(model, X))
    assert judges.cheapest(model, LABELS, COSTS, X, capacity=20) is None
    assert complaint in judges.cheapest(bad, LABELS, COSTS, X, capacity=20)


def test_caps(model):
    capped = fitted(LIN + make_scheme("rate_limit", mistake="miss", cap=0))
    assert judges.cap(capped, X, 1, y, 0) is None
    assert "breaks a cap" in judges.cap(model, X, 1, y, 0)
    assert judges.cheapest_but_for(capped, LABELS, COSTS, X, EVERYWHERE, 1) is None
    assert "not the cheapest" in judges.cheapest_but_for(capped, LABELS, COSTS, X, EVERYWHERE, 0)
    assert "not the cheapest" in judges.cheapest_but_for(capped, LABELS, COSTS, X, HIGH, 1)


def test_a_guarantee_is_judged_by_the_true_risks():
    trial = sweep.families.guarantees(np.random.default_rng(1))
    constants = [SimpleNamespace(predict=lambda X, c=c: np.full(len(X), c)) for c in set(trial.y)]
    assert sorted(map(trial.is_guarantee_broken, constants)) == [False, True]


@pytest.mark.parametrize(("broken", "complaints"), [(20, 0), (40, 2)])
def test_guarantees_are_counted_by_kind_of_table(broken, complaints):
    results = pd.DataFrame({"seed": range(200), "table": "rare", "fault": None})
    results["guarantee broken"] = 1 * (results.seed < broken)
    assert len(sweep.complaints(results)) == complaints


@pytest.mark.parametrize(("tested_on", "is_leak"), [("new rows", False), ("copies", True)])
def test_no_better_than_chance(tested_on, is_leak):
    noise = replace(TRAIN, outcome=np.arange(150) % 2, risks=np.full((150, 2), 0.5))
    tree = DecisionTreeClassifier(random_state=0).fit(X, noise.outcome)
    rows = X if tested_on == "copies" else FRESH.X[:150]

    def errors(model):
        return pd.Series({"tree": 1 - model.score(rows, noise.outcome)})

    assert bool(judges.no_better_than_chance(tree, errors, noise)) == is_leak


@pytest.mark.parametrize("standardize", [True, False])
def test_same_figures(standardize):
    model = fitted(kernel="rbf", standardize=standardize)

    def again():
        return clone(model).fit(X[::-1] * [1000, 1], y[::-1]).decision_function(X * [1000, 1])

    complaint = judges.same_figures(model, lambda model: model.decision_function(X), again)
    assert (complaint is None) == standardize


def run(model, fit, *judge):
    trial = Trial("smooth", spoiled(model, fit=fit), X, y, {})
    if judge:
        trial.add(*judge)
    return trial.run()


@pytest.mark.parametrize(
    ("error", "outcome"), [(InputError("no"), "refused"), (ValueError("no"), "crashed")]
)
def test_only_the_librarys_own_errors_are_no_fault(model, error, outcome):
    def fail(X, y):
        raise error

    result = run(model, fail)
    assert (result["outcome"], bool(result["fault"])) == (outcome, outcome == "crashed")


@pytest.mark.parametrize("category", [ConvergenceWarning, DataWarning, KnowledgeWarning])
def test_a_warning_excuses_only_what_it_speaks_of(model, category):
    def warn(X, y):
        warnings.warn("mind", category, stacklevel=1)

    false = run(spoiled(model, objective_=0), warn, judges.own_loss, X, y, TRAIN.weight)
    assert bool(false["fault"]) == (category is not ConvergenceWarning)
    assert run(model, warn, judges.cap, X, 1, y, 0)["fault"]


def test_outcomes_follow_the_true_risks():
    seen = set()
    for seed in range(60):
        population = Population(np.random.default_rng(seed), classes=2 + seed % 2)
        rows = population.training_rows(scale=20)
        surprise = rows.weight[:, None] * (
            np.eye(len(population.labels))[rows.outcome] - rows.risks
        )
        for scores in (surprise, surprise * rows.risks):
            by_unit = scores if rows.unit is None else pd.DataFrame(scores).groupby(rows.unit).sum()
            by_case = by_unit if rows.counts is None else scores / np.sqrt(rows.counts[:, None])
            assert (np.abs(scores.sum(axis=0)) < 4 * np.linalg.norm(by_case, axis=0)).all()
        seen.add(population.kind)
    assert seen == set(KINDS)
