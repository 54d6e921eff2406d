"""Each check of the sweep passes a correct model, and fails one that is corrupted for it."""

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

from priorsvm import PriorSVC, PriorSVCCV, PriorSVR, make_scheme
from priorsvm.exceptions import DataWarning, InputError, KnowledgeWarning
from tests.sweep import checks, consistency, families
from tests.sweep.knowledge import EVERYWHERE, ReferenceCosts, ReferenceRegion
from tests.sweep.populations import KINDS, LabelledSample, Population
from tests.sweep.problems import SweepProblem

LABELS = np.arange(2)
LIN = make_scheme("lin", fn_cost=3)
COSTS = ReferenceCosts(LIN, [0, 1], lambda X: np.tile([[0, 1], [3, 0]], (len(X), 1, 1)))
HIGH = ReferenceRegion("a >= 1", lambda X: (X.a >= 1).to_numpy())


def drawn(rows, seed):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.normal(size=(rows, 2)), columns=["a", "b"])
    proba = 1 / (1 + np.exp(-3 * X.a.to_numpy()))
    outcome = (random.random(rows) < proba).astype(int)
    return LabelledSample(X, outcome, np.transpose([1 - proba, proba]), np.ones(rows))


TRAIN = drawn(150, 0)
TEST = drawn(300, 1)
X, y = TRAIN.X, TRAIN.outcome


def fit(model):
    return model.fit(X, y)


def fitted(scheme=LIN, **settings):
    return fit(PriorSVC(scheme, **{"kernel": "linear", "loss": "logistic"} | settings))


def corrupted(model, **changes):
    model = copy(model)
    vars(model).update(changes)
    return model


@pytest.fixture(scope="module")
def model():
    return fitted()


@pytest.mark.parametrize(
    "corrupt", [lambda p: p * 1.001, lambda p: 2 * p - 0.5, lambda p: p * np.nan]
)
def test_valid_probabilities(model, corrupt):
    bad = corrupted(model, predict_proba=lambda X: corrupt(model.predict_proba(X)))
    assert checks.valid_probabilities(model, X) is None
    assert "no probabilities" in checks.valid_probabilities(bad, X)


@pytest.mark.parametrize("factor", [0, 12, -1], ids=["constant", "overconfident", "reversed"])
def test_log_loss(model, factor):
    def predict_proba(X):
        powers = model.predict_proba(X) ** factor
        return powers / powers.sum(axis=1, keepdims=True)

    rest = LABELS, TRAIN, TEST, [checks.base_rate, checks.logistic_regression]
    assert checks.log_loss(model, *rest) is None
    assert "excess log loss" in checks.log_loss(
        corrupted(model, predict_proba=predict_proba), *rest
    )


def test_decision_cost():
    hinge = fitted(loss="hinge")
    bad = corrupted(hinge, predict=lambda X: 1 - hinge.predict(X))
    assert checks.decision_cost(hinge, COSTS, TRAIN, TEST) is None
    assert "excess cost" in checks.decision_cost(bad, COSTS, TRAIN, TEST)


@pytest.mark.parametrize("factor", [0.999, 1.001, np.nan])
def test_certificate(model, factor):
    bad = corrupted(model, objective_=factor * model.objective_)
    assert checks.certificate(model, fit) is None
    assert "objective" in checks.certificate(bad, fit)


@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
@pytest.mark.parametrize("factor", [0.999, 1.001])
def test_libsvm_bounds(kernel, factor):
    plain = fitted("original", loss="hinge", kernel=kernel, gamma=0.5, standardize=False)
    bad = corrupted(plain, objective_=factor * plain.objective_)
    assert checks.libsvm_bounds(plain, X.to_numpy(), y) is None
    assert "objective" in checks.libsvm_bounds(bad, X.to_numpy(), y)


def test_same_optimum(model):
    assert checks.same_optimum(model, clone(model), fit) is None
    assert "objective" in checks.same_optimum(model, clone(model).set_params(C=1.01), fit)


@pytest.mark.parametrize("loss", ["hinge", "logistic"])
def test_objective_covers_loss(loss):
    plain = fitted("original", loss=loss)
    bad = corrupted(plain, decision_function=lambda X: plain.decision_function(X) + 1)
    assert checks.objective_covers_loss(plain, X, y, TRAIN.weight) is None
    assert "below its own loss" in checks.objective_covers_loss(bad, X, y, TRAIN.weight)


@pytest.mark.parametrize("loss", ["hinge", "logistic"])
@pytest.mark.parametrize("pos_label", [0, 1])
def test_monotonic(loss, pos_label):
    pair = [X, X.assign(a=X.a + 1e-3)][:: 1 if pos_label else -1]
    line = fitted(loss=loss, pos_label=pos_label)
    assert checks.monotonic(line, *pair) is None
    assert "broken" in checks.monotonic(line, *pair[::-1])


def test_monotonic_for_a_number():
    pair, line = [X, X.assign(a=X.a + 1e-3)], PriorSVR(kernel="linear").fit(X, X.a)
    assert checks.monotonic(line, *pair) is None
    assert "broken" in checks.monotonic(line, *pair[::-1])


@pytest.mark.parametrize("loss", ["hinge", "logistic"])
def test_stochastic_order(loss):
    labels, pair = np.array(["well", "mild", "ill"]), [X, X.assign(a=X.a + 1)]
    grades = pd.cut(X.a, [-np.inf, -0.5, 0.5, np.inf], labels=labels)
    line = PriorSVC(kernel="linear", loss=loss).fit(X, grades)
    assert checks.stochastic_order(line, labels, *pair) is None
    assert "broken" in checks.stochastic_order(line, labels, *pair[::-1])


@pytest.mark.parametrize("fn_cost", [1, 9])
def test_regression_loss(fn_cost):
    seen, new = (rows.X.a.to_numpy() + rows.outcome for rows in (TRAIN, TEST))
    line = PriorSVR(make_scheme("lin", fn_cost=fn_cost), kernel="linear").fit(X, seen)
    bad = corrupted(line, predict=lambda X: line.predict(X) - 0.8)
    assert checks.regression_loss(line, TRAIN, seen, TEST.X, new, fn_cost) is None
    assert "a loss of" in checks.regression_loss(bad, TRAIN, seen, TEST.X, new, fn_cost)


@pytest.mark.parametrize("end", [{"at_least": -1}, {"at_most": 1}])
def test_prediction_bounds(end):
    bounded, free = (PriorSVR(s).fit(X, X.a) for s in (make_scheme("bound", **end), "original"))
    assert checks.prediction_bounds(bounded, TEST.X, **end) is None
    assert "break the bounds" in checks.prediction_bounds(free, TEST.X, **end)


@pytest.mark.parametrize("loss", ["hinge", "logistic"])
def test_constraint_holds(loss):
    rows, free = X[y == 0][:3], fitted(loss=loss)
    opened = clone(free).formulate(X, y)
    opened.add(opened.F(rows) >= 1)

    def violation(F):
        return np.abs(F(rows).min() - 1)

    assert checks.constraint_holds(opened.solve(), violation) is None
    assert "broken" in checks.constraint_holds(free, violation)


@pytest.mark.parametrize("end", [{"at_least": 0.1}, {"at_most": 0.9}])
def test_probability_bounds(model, end):
    assert checks.probability_bounds(fitted(make_scheme("risk", **end)), TEST.X, **end) is None
    assert "break the bounds" in checks.probability_bounds(model, TEST.X, **end)


@pytest.mark.filterwarnings("ignore:.*cannot use those columns", "ignore:.*far outside")
def test_rule_holds_everywhere(model):
    ruled = fitted(make_scheme("mangasarian_wild", region=HIGH.rule, points="all"))
    far = pd.DataFrame({"a": 1.0, "b": [-1e6, 1e6]})
    assert checks.rule_holds_everywhere(ruled, far, 1) is None
    assert "broken in 1 rows" in checks.rule_holds_everywhere(model, far, 1)


def test_sizes_lie_in_their_intervals():
    believing = fitted(make_scheme("effect", term="a"))
    bad = corrupted(believing, knowledge_=[believing.knowledge_[0] | {"size": np.nan}])
    assert checks.sizes_lie_in_their_intervals(believing) is None
    assert "outside its interval" in checks.sizes_lie_in_their_intervals(bad)


def test_rows_obeyed():
    ruled = fitted(make_scheme("mangasarian_wild", region="a >= -1", points=5))
    inside = 1.0 * (X.a >= -1).to_numpy()
    bad = corrupted(ruled, knowledge_=[{"rows_obeyed": 1.0}])
    assert checks.rows_obeyed(ruled, X, 1, inside) is None
    assert "rows_obeyed is 1" in checks.rows_obeyed(bad, X, 1, inside)


@pytest.mark.parametrize(
    ("corrupt", "failure"),
    [
        (lambda model, X: model.decide(X, 21), "21 rows are acted on"),
        (lambda model, X: model.decide(X, 19), "would do"),
        (lambda model, X: model.decide(X, 20).assign(expected_cost=0), "not that of the action"),
    ],
)
def test_minimum_cost(model, corrupt, failure):
    bad = corrupted(model, decide=lambda X, capacity, **_: corrupt(model, X))
    assert checks.minimum_cost(model, LABELS, COSTS, X, capacity=20) is None
    assert failure in checks.minimum_cost(bad, LABELS, COSTS, X, capacity=20)


def test_rate_constraint(model):
    constrained = fitted(LIN + make_scheme("rate_limit", mistake="miss", cap=0))
    assert checks.rate_constraint(constrained, X, 1, y, 0) is None
    assert "exceeds the limit" in checks.rate_constraint(model, X, 1, y, 0)
    assert (
        checks.minimum_cost_unless_protected(constrained, LABELS, COSTS, X, EVERYWHERE, 1) is None
    )
    assert "not the cheapest" in checks.minimum_cost_unless_protected(
        constrained, LABELS, COSTS, X, EVERYWHERE, 0
    )
    assert "not the cheapest" in checks.minimum_cost_unless_protected(
        constrained, LABELS, COSTS, X, HIGH, 1
    )


def test_a_guarantee_is_checked_against_the_true_probabilities():
    problem = families.guarantees(np.random.default_rng(1))
    constants = [SimpleNamespace(predict=lambda X, c=c: np.full(len(X), c)) for c in set(problem.y)]
    assert sorted(map(problem.is_guarantee_broken, constants)) == [False, True]


@pytest.mark.parametrize(("tested_on", "is_leak"), [("new rows", False), ("copies", True)])
def test_no_better_than_chance(tested_on, is_leak):
    noise = replace(TRAIN, outcome=np.arange(150) % 2, proba=np.full((150, 2), 0.5))
    tree = DecisionTreeClassifier(random_state=0).fit(X, noise.outcome)
    rows = X if tested_on == "copies" else TEST.X[:150]

    def errors(model):
        return pd.Series({"tree": 1 - model.score(rows, noise.outcome)})

    assert bool(checks.no_better_than_chance(tree, errors, noise)) == is_leak


@pytest.mark.parametrize("standardize", [True, False])
def test_order_and_unit_invariance(standardize):
    model = fitted(kernel="rbf", standardize=standardize)

    def refitted_outputs():
        return clone(model).fit(X[::-1] * [1000, 1], y[::-1]).decision_function(X * [1000, 1])

    failure = checks.order_and_unit_invariance(
        model, lambda model: model.decision_function(X), refitted_outputs
    )
    assert (failure is None) == standardize


THIRDS = pd.cut(X.a + X.b * y, [-np.inf, -0.5, 0.5, np.inf], labels=["well", "mild", "ill"])
TARGETS = {"binary": y, "unordered": THIRDS.astype(str), "ordered": THIRDS}
PROBLEM = SweepProblem("smooth", None, X, y, {})


def quickly_tuned(cls=PriorSVCCV):
    return fit(cls(LIN, kernels=["linear"], Cs=[1], cv=2))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("loss", ["hinge", "logistic"])
def test_predictions_follow_scores(target, loss):
    line = PriorSVC(kernel="linear", loss=loss).fit(X, TARGETS[target])
    bad = corrupted(line, predict=lambda X: np.where(X.b > 2, line.classes_[0], line.predict(X)))
    counts_votes = (target, loss) == ("unordered", "hinge")
    assert consistency.predictions_follow_scores(line, TEST.X, counts_votes) is None
    assert "largest score" in consistency.predictions_follow_scores(bad, TEST.X, counts_votes)


@pytest.mark.parametrize("target", TARGETS)
def test_probabilities_and_decisions_follow_scores(target):
    line = PriorSVC(kernel="linear", loss="logistic").fit(X, TARGETS[target])
    bad = corrupted(line, predict_proba=lambda X: line.predict_proba(X)[:, ::-1])
    assert consistency.probabilities_follow_scores(line, X) is None
    assert "that of its score" in consistency.probabilities_follow_scores(bad, X)
    assert consistency.decisions_follow_predictions(line, X) is None
    assert "the risks" in consistency.decisions_follow_predictions(bad, X)
    bad = corrupted(line, predict=lambda X: line.predict(X)[::-1])
    assert "the actions" in consistency.decisions_follow_predictions(bad, X)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("loss", ["hinge", "logistic"])
def test_explanation_sums_to_score(target, loss):
    line = PriorSVC(kernel="linear", loss=loss).fit(X, TARGETS[target])
    bad = corrupted(line, explain=lambda X: 1.001 * line.explain(X))
    assert consistency.explanation_sums_to_score(line, X[:5]) is None
    assert "explain misses" in consistency.explanation_sums_to_score(bad, X[:5])


@pytest.mark.parametrize("copier", [consistency.saved_and_loaded, consistency.unpickled])
def test_a_copy_predicts_and_refits_alike(copier):
    tuned = quickly_tuned()

    def with_another_fit(model):
        return corrupted(copier(model), best_estimator_=fitted(C=0.5))

    def with_another_parameter(model):
        copied = copier(model)
        copied.best_estimator_.set_params(C=0.5)
        return copied

    assert consistency.copy_predicts_alike(tuned, copier, X) is None
    assert "differs in a copy" in consistency.copy_predicts_alike(tuned, with_another_fit, X)
    assert "differs in a copy" in consistency.copy_predicts_alike(fitted(C=0.5), lambda _: tuned, X)
    assert consistency.clone_refits_alike(tuned, copier, fit, X) is None
    assert "a refit" in consistency.clone_refits_alike(tuned, with_another_parameter, fit, X)


@pytest.mark.parametrize("name", ["sample_weight", "counts"])
def test_repeats_equal_weights(model, name):
    class Ignoring(PriorSVC):
        def fit(self, X, y, **per_row):
            return super().fit(X, y, **per_row | {name: None})

    rest = PROBLEM, 1 + np.arange(len(y)) % 3, ["sample_weight", "counts"], X
    assert consistency.repeats_equal_weights(model, *rest) is None
    assert name in consistency.repeats_equal_weights(Ignoring(LIN, kernel="linear"), *rest)


class RewardsFalsePositives(PriorSVCCV):
    """Under a prevalence, its held-out score has the wrong sign."""

    def fit(self, X, y):
        super().fit(X, y)
        if "prevalence" in str(self.scheme):
            self.best_score_ = abs(self.best_score_)
        return self


def test_own_prevalence_changes_nothing(model):
    check = consistency.own_prevalence_changes_nothing
    shifted = corrupted(model, decision_function=lambda X: model.decision_function(X) + 0.1)
    assert check(quickly_tuned(), PROBLEM, X) is None
    assert "changes best_score_" in check(quickly_tuned(RewardsFalsePositives), PROBLEM, X)
    assert "changes an output" in check(shifted, PROBLEM, X)


def test_cost_at_prevalence():
    rest = fit, 0.2, COSTS, TRAIN, TEST
    assert checks.cost_at_prevalence(quickly_tuned(), *rest) is None
    bad = quickly_tuned(RewardsFalsePositives)
    assert "a held-out cost" in checks.cost_at_prevalence(bad, *rest)


def run(model, fit, *check):
    problem = SweepProblem("smooth", corrupted(model, fit=fit), X, y, {})
    if check:
        problem.add(*check)
    return problem.run()


@pytest.mark.parametrize(
    ("error", "outcome"), [(InputError("no"), "refused"), (ValueError("no"), "crashed")]
)
def test_only_the_librarys_own_errors_are_no_fault(model, error, outcome):
    def fail(X, y):
        raise error

    result = run(model, fail)
    assert (result["outcome"], bool(result["fault"])) == (outcome, outcome == "crashed")


@pytest.mark.parametrize("category", [ConvergenceWarning, DataWarning, KnowledgeWarning])
def test_only_a_convergence_warning_excuses_and_only_an_optimality_check(model, category):
    def warn(X, y):
        warnings.warn("mind", category, stacklevel=1)

    false = run(
        corrupted(model, objective_=0), warn, checks.objective_covers_loss, X, y, TRAIN.weight
    )
    assert bool(false["fault"]) == (category is not ConvergenceWarning)
    assert run(model, warn, checks.rate_constraint, X, 1, y, 0)["fault"]


def test_outcomes_follow_the_true_probabilities():
    seen = set()
    for seed in range(60):
        population = Population(np.random.default_rng(seed), classes=2 + seed % 2)
        rows = population.training_rows(scale=20)
        surprise = rows.weight[:, None] * (
            np.eye(len(population.labels))[rows.outcome] - rows.proba
        )
        for scores in (surprise, surprise * rows.proba):
            by_group = (
                scores if rows.group is None else pd.DataFrame(scores).groupby(rows.group).sum()
            )
            by_case = by_group if rows.counts is None else scores / np.sqrt(rows.counts[:, None])
            assert (np.abs(scores.sum(axis=0)) < 4 * np.linalg.norm(by_case, axis=0)).all()
        seen.add(population.kind)
    assert seen == set(KINDS)
