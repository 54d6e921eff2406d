"""What the sweep holds against a fitted model. Each judge returns a complaint, or None.

The judges use only what a user can see: predictions and fitted attributes.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import binom, entropy
from sklearn.base import clone
from sklearn.metrics.pairwise import laplacian_kernel
from sklearn.svm import SVC
from sweep_baselines import Baseline, base_rate, excess_log_loss, logistic_regression
from sweep_statements import Area, Costs
from sweep_tables import Rows

from priorsvm.exceptions import PriorSVMError

Complaint = str | None

ROUNDING = 1e-9
USELESS_GAP = 0.5  # from here on, a reference is taken to have failed
SINGLE_PRECISION = 1e-6  # learned kernels are evaluated in it
# "Far worse" is twice a baseline's excess loss, plus a margin that is both large enough to
# matter and large enough for the training rows to have shown it.
TIMES_THE_BASELINE = 2
SHARE_THAT_MATTERS = 0.1  # of the loss of the best constant answer
DECISIVE_EVIDENCE = 10  # nats, over all training rows
SAME = 2e-3  # figures that differ by this share of their size are within the solvers' tolerance
LUCK = 4.2  # standard errors, by which about one honest figure in 100,000 beats chance
GUARANTEE_LEVEL = 1e-3  # the chance that true guarantees fail the binomial test


def risks_of(model: Any, X: pd.DataFrame, labels: np.ndarray) -> np.ndarray:
    """`predict_proba`, with a column for each of the labels in their order."""
    return model.predict_proba(X) @ (model.classes_[:, None] == labels)


def probabilities(model: Any, X: pd.DataFrame) -> Complaint:
    risks = model.predict_proba(X)
    are_sound = (risks >= 0).all(axis=1) & (np.abs(risks.sum(axis=1) - 1) <= ROUNDING)
    return None if are_sound.all() else f"risks of {risks[~are_sound][0]} are no probabilities"


def risks(
    model: Any, labels: np.ndarray, train: Rows, fresh: Rows, rivals: list[Baseline]
) -> Complaint:
    """On fresh rows, the risks are not far worse than those of any of the rivals."""
    matters = SHARE_THAT_MATTERS * entropy(fresh.risks.mean(axis=0))
    margin = max(matters, DECISIVE_EVIDENCE / train.effective_size)
    loss = excess_log_loss(risks_of(model, fresh.X, labels), fresh.risks)
    if loss <= margin:  # whatever the rivals do, so they need no fit
        return None
    rival = min(excess_log_loss(baseline(train, fresh.X), fresh.risks) for baseline in rivals)
    if loss <= TIMES_THE_BASELINE * rival + margin:
        return None
    return f"an excess log loss of {loss:.3f}, where a baseline has {rival:.3f}"


def decisions(model: Any, costs: Costs, train: Rows, fresh: Rows) -> Complaint:
    """For a model with no risks: the true cost of its decisions, against the worse baseline's."""
    table = costs.table(fresh.X)
    true = _expected(fresh.risks, table)

    def regret(actions: np.ndarray) -> float:
        return float(np.mean(true[np.arange(len(true)), actions] - true.min(axis=1)))

    estimates = [baseline(train, fresh.X) for baseline in (base_rate, logistic_regression)]
    rival = max(regret(_expected(each, table).argmin(axis=1)) for each in estimates)
    constant = true.mean(axis=0).min()
    # Bernstein's deviation for a mean of costs, each at most the dearest mistake.
    shows = np.sqrt(2 * DECISIVE_EVIDENCE * constant * table.max() / train.effective_size)
    own = regret(pd.Index(costs.actions).get_indexer(model.predict(fresh.X)))
    if own <= TIMES_THE_BASELINE * rival + max(SHARE_THAT_MATTERS * constant, shows):
        return None
    return f"an excess cost of {own:.3g}, where a baseline has {rival:.3g}"


def certificate(model: Any, fit: Callable[[Any], Any]) -> Complaint:
    """The objective lies between Clarabel's certified bounds. `fit` fits to the same problem."""
    return same_optimum(model, clone(model).set_params(solver="clarabel"), fit)


def same_optimum(model: Any, reference: Any, fit: Callable[[Any], Any]) -> Complaint:
    try:
        fit(reference)
    except PriorSVMError:
        return None
    lower = np.nan_to_num(reference.objective_ * (1 - reference.duality_gap_))
    upper = reference.objective_ if reference.duality_gap_ < USELESS_GAP else np.inf
    return _between(model, lower, upper)


def libsvm(model: Any, X: np.ndarray, y: np.ndarray) -> Complaint:
    """For a plain SVM too large for Clarabel: the objective lies between SVC's dual and primal."""
    laplacian = partial(laplacian_kernel, gamma=model.gamma)
    kernel = laplacian if model.kernel == "laplacian" else model.kernel
    svc = SVC(C=model.C, kernel=kernel, gamma=model.gamma, tol=model.tol).fit(X, y)
    scores = svc.decision_function(X)
    coef = svc.dual_coef_[0]
    penalty = coef @ (scores[svc.support_] - svc.intercept_) / 2
    loss = model.C * np.maximum(1 - (2 * y - 1) * scores, 0).sum()
    return _between(model, np.abs(coef).sum() - penalty, penalty + loss)


def _between(model: Any, lower: float, upper: float) -> Complaint:
    slack = 1.01 * model.tol * model.objective_
    if np.isfinite(slack) and lower - slack <= model.objective_ <= upper + slack:
        return None
    return f"an objective of {model.objective_:.8g}, outside {lower:.8g} to {upper:.8g}"


def own_loss(model: Any, X: Any, y: np.ndarray, weight: np.ndarray) -> Complaint:
    """With no scheme, the objective covers the loss of the model's own scores."""
    margin = np.where(y == model.classes_[1], 1, -1) * model.decision_function(X)
    hinge = np.maximum(1 - margin, 0) ** model.slack_power
    loss = model.C * weight @ (hinge if model.loss == "hinge" else np.logaddexp(0, -margin))
    if loss <= model.objective_ * (1 + 1.01 * model.tol):
        return None
    return f"an objective of {model.objective_:.8g}, below its own loss of {loss:.8g}"


def direction(model: Any, safer: pd.DataFrame, riskier: pd.DataFrame) -> Complaint:
    """No row of `riskier` scores below its twin in `safer`."""
    positive = list(model.classes_).index(model.pos_label_)
    both = pd.concat([safer, riskier])
    if hasattr(model, "predict_proba"):
        low, high = np.split(model.predict_proba(both)[:, positive], 2)
    else:
        low, high = np.split((2 * positive - 1) * model.decision_function(both), 2)
    fall = (low - high) / np.maximum(np.abs(low), 1)
    if (fall <= SINGLE_PRECISION).all():
        return None
    return f"a direction is broken in {np.sum(fall > SINGLE_PRECISION)} pairs, by {fall.max():.2g}"


def bound(model: Any, inside: pd.DataFrame, at_least: float = 0, at_most: float = 1) -> Complaint:
    risk = model.predict_proba(inside)[:, list(model.classes_).index(model.pos_label_)]
    if at_least <= risk.min() and risk.max() <= at_most:
        return None
    return f"risks from {risk.min()} to {risk.max()} break the bounds {at_least} and {at_most}"


def whole_rule(model: Any, inside: pd.DataFrame, label: object) -> Complaint:
    broken = np.sum(model.predict(inside) != label)
    return f"a whole rule is broken in {broken} rows" if broken else None


def rows_obeyed(model: Any, X: pd.DataFrame, label: object, weight: np.ndarray) -> Complaint:
    """`knowledge_` tells the truth about a rule. The weight is 0 outside its region."""
    if not weight.any():
        return None
    told = model.knowledge_[0]["rows_obeyed"]
    true = 1 - mistake_rate(model, X, label, weight)
    return None if abs(told - true) <= ROUNDING else f"rows_obeyed is {told:.4f}, not {true:.4f}"


def cheapest(
    model: Any,
    labels: np.ndarray,
    costs: Costs,
    X: pd.DataFrame,
    capacity: float | None = None,
    later: bool = False,
) -> Complaint:
    """`decide` keeps the capacity, and costs no more than need be under the model's own risks.

    `later` says that the model was not fitted with these costs.
    """
    expected = _expected(risks_of(model, X, labels), costs.table(X))
    rounding = ROUNDING * np.abs(expected).max()
    decided = model.decide(X, capacity, costs=costs.scheme if later else None)
    actions = pd.Index(costs.actions).get_indexer(decided.action)
    paid = expected[np.arange(len(X)), actions]
    if not np.allclose(decided.expected_cost, paid, rtol=0, atol=rounding):
        return "expected_cost is not that of the action"

    places = len(X) if capacity is None else capacity
    if isinstance(places, float):
        places = int(places * len(X))
    if (acted := np.sum(actions != costs.default)) > places:
        return f"{acted} rows are acted on, with a capacity of {places}"
    savings = np.sort(expected[:, costs.default] - expected.min(axis=1))[::-1]
    least = expected[:, costs.default].sum() - savings[:places].sum()
    if paid.sum() > least + len(X) * rounding:
        return f"the decisions cost {paid.sum():.8g}, where {least:.8g} would do"
    return None


def cheapest_but_for(
    model: Any, labels: np.ndarray, costs: Costs, X: pd.DataFrame, area: Area, protected: int
) -> Complaint:
    """`predict` leaves the cheapest class only for the protected one, and only in the area."""
    expected = _expected(risks_of(model, X, labels), costs.table(X))
    taken = pd.Index(labels).get_indexer(model.predict(X))
    excess = expected[np.arange(len(X)), taken] - expected.min(axis=1)
    is_excused = area.contains(X) & (taken == protected)
    dearer = np.sum((excess > ROUNDING * np.abs(expected).max()) & ~is_excused)
    return f"{dearer} predictions are not the cheapest" if dearer else None


def mistake_rate(model: Any, X: pd.DataFrame, label: object, weight: np.ndarray) -> float:
    """The share of the weight that is not taken for this class."""
    return float(weight @ (model.predict(X) != label) / weight.sum()) if weight.any() else 0.0


def cap(model: Any, X: pd.DataFrame, label: object, weight: np.ndarray, share: float) -> Complaint:
    rate = mistake_rate(model, X, label, weight)
    return None if rate <= share + ROUNDING else f"a rate of {rate:.4f} breaks a cap of {share:.4f}"


def guarantees(broken: int, given: int, confidence: float) -> Complaint:
    """Over many problems, guarantees fail no more often than their confidence allows."""
    if binom.sf(broken - 1, given, 1 - confidence) >= GUARANTEE_LEVEL:
        return None
    return f"{broken} of {given} guarantees at a confidence of {confidence} were broken"


def no_better_than_chance(model: Any, errors: Callable[[Any], pd.Series], train: Rows) -> Complaint:
    """The labels are noise, so no held-out error rate may be clearly below the best constant's."""
    share = train.risks[0].min()
    least = share - LUCK * np.sqrt(share * (1 - share) / train.effective_size)
    found = errors(model)
    if found.min() >= least:
        return None
    return f"{found.idxmin()} errs on {found.min():.3f} of noise, where chance is {share:.3f}"


def same_figures(
    model: Any, figures: Callable[[Any], np.ndarray], again: Callable[[], np.ndarray]
) -> Complaint:
    """`again` gives the figures after a fit to the same rows, in another order and other units."""
    first = figures(model)
    change = np.abs(first - again()).max() / max(np.abs(first).max(), 1)
    return None if change <= SAME else f"order or units move a figure by {change:.2g}"


def _expected(risks: np.ndarray, table: np.ndarray) -> np.ndarray:
    return np.einsum("rc,rca->ra", risks, table)
