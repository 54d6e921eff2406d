"""The prior mean in F = m + f + b, against the problem written out in cvxpy."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn.metrics.pairwise import rbf_kernel

from priorsvm import PriorSVC, PriorSVCCV, make_scheme
from priorsvm.exceptions import InputError
from priorsvm.kernels import Boxes
from tests.conftest import CVXPY_SOLVERS, SOLVERS

_random = np.random.default_rng(0)
X = pd.DataFrame(_random.normal(size=(40, 2)), columns=["a", "b"])
Y = np.where(X.a + _random.logistic(size=40) > 0, 1, -1)
STATED = make_scheme("effect", term="a > 0.5", size=1.2) + make_scheme(
    "score", formula="a - b / 2", scale="log_odds"
)
LOG_ODDS = (1.2 * (X.a > 0.5) + X.a - X.b / 2).to_numpy()
C = 2
both_losses = pytest.mark.parametrize("loss", ["hinge", "logistic"])


class Transcription:
    """The problem on the training rows, with the kernel that a fitted model reports."""

    def __init__(self, fitted):
        f = fitted.expansion_.parts[0]
        values, vectors = np.linalg.eigh(f.kernel(f.encode(X)))
        root = (vectors * np.sqrt(values.clip(0)))[:, values > 1e-10]
        theta, is_hinge = cp.Variable(root.shape[1]), fitted.loss == "hinge"
        self.F = LOG_ODDS / (2 if is_hinge else 1) + root @ theta + cp.Variable()
        margins = cp.multiply(Y, self.F)
        self.slack = cp.pos(1 - margins) if is_hinge else -margins
        losses = self.slack if is_hinge else cp.logistic(self.slack)
        self.objective = cp.sum_squares(theta) / 2 + C * cp.sum(losses)

    def solve(self, constraints=(), penalty=0):
        return cp.Problem(cp.Minimize(self.objective + penalty), constraints).solve(cp.CLARABEL)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize(
    ("loss", "solver"),
    [("hinge", solver) for solver in [*SOLVERS, "interior_point"]]
    + [
        ("logistic", solver)
        for solver in ["auto", "low_rank", "interior_point", *CVXPY_SOLVERS]
        if solver != "osqp"
    ],
)
def test_every_solver_agrees_with_the_transcription(loss, solver, kernel):
    model = PriorSVC(STATED, C=C, loss=loss, kernel=kernel, solver=solver).fit(X, Y)
    literal = Transcription(model)
    assert model.objective_ == pytest.approx(literal.solve(), rel=1e-4)
    np.testing.assert_allclose(model.decision_function(X), literal.F.value, atol=5e-3)


def test_the_kernel_gains_only_a_linear_part_in_the_terms():
    f = PriorSVC(STATED, gamma=0.3).fit(X, Y).expansion_.parts[0]
    encoded = f.encode(X)
    gained = f.kernel(encoded) - rbf_kernel(encoded, gamma=0.3)
    terms = np.column_stack([X.a > 0.5, X.a - X.b / 2, np.ones(len(X))])
    np.testing.assert_allclose(terms @ np.linalg.lstsq(terms, gained)[0], gained, atol=1e-9)
    assert np.linalg.matrix_rank(gained, tol=1e-8) == 2


@both_losses
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_a_models_expressions_and_views_include_the_prior_mean(loss, kernel):
    model = PriorSVC(STATED, C=C, loss=loss, kernel=kernel).formulate(X, Y)
    literal = Transcription(model.solve())
    assert "F = m + f + b" in str(model)
    optimum = literal.solve()
    assert model.dual().solve(cp.CLARABEL) == pytest.approx(optimum, rel=1e-5)
    assert model.problem.solve(cp.CLARABEL) == pytest.approx(optimum, rel=1e-5)

    def additions(F, slack):
        return [F[:3] >= 1.5, cp.sum(slack[3:12]) <= -3 * (loss == "logistic") + 2], cp.square(
            F[20] - 2
        )

    F = model.F(X)
    constraints, penalty = additions(F, model.slack)
    model.add([*constraints, penalty])
    optimum = literal.solve(*additions(literal.F, literal.slack))
    fitted = model.solve()
    assert fitted.objective_ == pytest.approx(optimum, rel=1e-4)
    for found in (F.value, fitted.decision_function(X)):
        np.testing.assert_allclose(found, literal.F.value, atol=5e-3)
    np.testing.assert_allclose(model.slack.value, literal.slack.value, atol=5e-3)
    assert model.dual().solve(cp.CLARABEL) == pytest.approx(optimum, rel=1e-4)
    assert model.problem.solve(cp.CLARABEL) == pytest.approx(optimum, rel=1e-4)
    np.testing.assert_allclose(F.value, literal.F.value, atol=5e-3)


@both_losses
@pytest.mark.parametrize("kernel", ["linear", Boxes()], ids=str)
@pytest.mark.parametrize("more", [{}, {"penalty": "l1"}, {"landmarks": 10}], ids=str)
@pytest.mark.filterwarnings("ignore::priorsvm.exceptions.KnowledgeWarning")
def test_a_direction_against_the_data_has_one_optimum_in_every_view(loss, kernel, more):
    scheme = make_scheme("monotone", column="a", increasing=False) + make_scheme("effect", term="b")
    model = PriorSVC(scheme, loss=loss, kernel=kernel, **more).formulate(X, Y)
    fitted = model.solve()
    F = model.F(X)
    assert model.dual().solve(cp.CLARABEL) == pytest.approx(fitted.objective_, rel=1e-4)
    assert model.problem.solve(cp.CLARABEL) == pytest.approx(fitted.objective_, rel=1e-4)
    np.testing.assert_allclose(F.value, fitted.decision_function(X), atol=5e-3)


def test_a_slope_includes_the_prior_mean():
    model = PriorSVC(make_scheme("monotone", column="a", hard=False)).formulate(X, Y)
    slope = model.slope(X[:5], "a")
    model.add(slope <= 0.1)
    F = model.solve().decision_function
    measured = (F(X[:5] + np.array([1e-4, 0])) - F(X[:5] - np.array([1e-4, 0]))) / 2e-4
    np.testing.assert_allclose(slope.value, measured, atol=1e-5)
    assert measured.max() == pytest.approx(0.1, abs=1e-4)


@both_losses
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize(
    "more", [{}, {"landmarks": 10}, {"penalty": "l1"}, {"standardize": False}], ids=str
)
def test_a_tiny_C_leaves_the_stated_sizes(loss, kernel, more):
    model = PriorSVC(STATED, C=1e-6, loss=loss, kernel=kernel, **more).fit(X, Y)
    log_odds = model.decision_function(X) * (2 if loss == "hinge" else 1)
    assert np.ptp(log_odds - LOG_ODDS) < 1e-3


def test_a_tiny_C_leaves_a_probability_score_but_for_its_level():
    rows = X.assign(old=expit(X.a))
    scheme = make_scheme("score", formula="old", scale="probability")
    proba = PriorSVC(scheme, C=1e-6, loss="logistic").fit(rows, Y).predict_proba(rows)[:, 1]
    assert np.ptp(logit(proba) - X.a) < 1e-3
    assert proba.mean() == pytest.approx(np.mean(Y > 0), abs=1e-4)


# Without labels

PREVALENCE = make_scheme("lin", prevalence=0.15)
without_labels = pytest.mark.parametrize(
    "make",
    [PriorSVCCV, lambda *scheme, **more: PriorSVC(*scheme, loss="logistic", **more)],
    ids=["tuned", "plain"],
)


@without_labels
def test_without_labels_the_model_is_the_prior_at_the_stated_prevalence(make):
    weight = np.arange(40) % 3
    model = make(STATED + PREVALENCE).fit(X, None, weight)
    proba = model.predict_proba(X)[weight > 0, 1]
    assert np.average(proba, weights=weight[weight > 0]) == pytest.approx(0.15)
    assert np.ptp(logit(proba) - LOG_ODDS[weight > 0]) < 1e-5
    for record in model.knowledge_:
        assert np.isnan(record["size"]) and record["verdict"] == "cannot tell"
        assert (record["low"], record["high"]) == (-np.inf, np.inf)


@without_labels
@pytest.mark.parametrize("pos_label", ["ill", "sick", 0, True])
def test_without_labels_directions_bounds_and_costs_hold(make, pos_label):
    scheme = make_scheme("monotone", column="a") + make_scheme("risk", region="b > 1", at_least=0.3)
    scheme += make_scheme("lin", prevalence=0.15, fn_cost=4)
    model = make(scheme, pos_label=pos_label).fit(X, None)
    column = model.classes_.tolist().index(pos_label)
    proba = model.predict_proba(X)[:, column]
    assert proba.mean() == pytest.approx(0.15) and proba[X.b > 1].min() >= 0.3
    assert (model.predict(X) == pos_label).tolist() == (proba > 0.2).tolist()
    along = model.predict_proba(X.sort_values("a").assign(b=0.0))[:, column]
    assert np.diff(along).min() >= 0 and along[-1] > 2 * along[0]


@without_labels
@pytest.mark.parametrize(
    ("scheme", "message"),
    [
        (STATED, "share of positives"),
        (PREVALENCE, "y"),
        (STATED + PREVALENCE + make_scheme("rate_limit", mistake="miss", cap=0.1), "needs labels"),
        (STATED + PREVALENCE + make_scheme("guarantee", mistake="miss", cap=0.1), "needs labels"),
        (STATED + PREVALENCE + make_scheme("mangasarian_wild", region="a > 1"), "needs labels"),
        (STATED + PREVALENCE + make_scheme("risk", region="a > -9", at_least=0.5), "do not allow"),
    ],
)
def test_what_cannot_do_without_labels_says_so(make, scheme, message):
    with pytest.raises(InputError, match=message):
        make(scheme).fit(X, None)


@pytest.mark.parametrize("estimator", [PriorSVC, PriorSVCCV])
def test_the_hinge_loss_needs_labels(estimator):
    with pytest.raises(InputError, match='needs loss="logistic"'):
        estimator(STATED + PREVALENCE, loss="hinge").fit(X, None)


@without_labels
def test_a_fit_without_labels_keeps_nothing_of_an_earlier_fit(make):
    model = make(STATED + PREVALENCE)
    fresh, reused = make(model.scheme).fit(X, None), model.fit(X, Y).fit(X, None)
    assert [name for name in vars(reused).keys() - vars(fresh).keys() if name.endswith("_")] == []
