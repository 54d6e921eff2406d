"""Checks of a fitted model, and the baselines that some of them compare it with.

A check returns a message if it fails, and otherwise None. It uses only predictions and public
fitted attributes. The baselines are independent of the library.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logit
from scipy.stats import binom, entropy
from sklearn.base import clone, is_regressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics.pairwise import laplacian_kernel
from sklearn.svm import SVC

from priorsvm import make_scheme
from priorsvm.exceptions import PriorSVMError
from tests.sweep.knowledge import AMOUNT, ReferenceCosts, ReferenceRegion
from tests.sweep.populations import SENTINEL, LabelledSample

Failure = str | None
Baseline = Callable[
    [LabelledSample, pd.DataFrame], np.ndarray
]  # (training set, X) -> probabilities

ROWS_PER_CELL = 10  # on average; with fewer, nobody would tabulate the rates
MIN_PROBABILITY = 1e-12  # so that one row cannot make the log loss infinite
ROUNDING = 1e-9
USELESS_GAP = 0.5  # from here on, a reference is taken to have failed
SINGLE_PRECISION = 1e-6  # learned kernels are evaluated in it
# "Far worse" is twice a baseline's excess loss, plus a margin that is both large enough to
# matter and large enough for the training rows to have shown it.
TIMES_THE_BASELINE = 2
REGRESSION_FACTOR = 1.25  # on a whole loss, which includes the noise
SHARE_THAT_MATTERS = 0.1  # of the loss of the best constant answer
DECISIVE_EVIDENCE = 10  # nats, over all training rows
INVARIANCE_TOL = 2e-3  # a relative difference that the solvers' tolerance explains
CONSTRAINT_TOL = 1e-4  # on values of F that are about 1
CHANCE_Z_SCORE = 4.2  # standard errors, exceeded by chance about once in 100,000
GUARANTEE_LEVEL = 1e-3  # significance level of the binomial test


def base_rate(train: LabelledSample, X: pd.DataFrame) -> np.ndarray:
    return np.tile(_counts(train).sum(axis=0) / train.effective_size, (len(X), 1))


def logistic_regression(train: LabelledSample, X: pd.DataFrame) -> np.ndarray:
    """scikit-learn's, at its default C."""
    seen, new = _standardised(train, X)
    fitted = LogisticRegression().fit(seen, train.outcome, _weight(train))
    proba = np.zeros((len(X), train.proba.shape[1]))
    proba[:, fitted.classes_] = fitted.predict_proba(new)
    return proba


def _standardised(train: LabelledSample, X: pd.DataFrame) -> list[np.ndarray]:
    """The training rows and the new ones, standardised and one-hot encoded."""
    both = pd.get_dummies(_features(train, X))
    is_number = (both.dtypes != "bool").to_numpy()
    values = both.to_numpy(float)
    seen = values[: len(train.X)]
    spread = np.where(is_number, np.nanstd(seen, axis=0), 1)
    values = np.nan_to_num((values - np.nanmean(seen, axis=0)) / np.where(spread, spread, 1))
    return np.split(values, [len(seen)])


def cell_rates(train: LabelledSample, X: pd.DataFrame) -> np.ndarray:
    """The rates among equal rows, with two more rows at the base rate. Else just the base rate."""
    both = _features(train, X)
    cell = both.groupby(list(both), dropna=False).ngroup().to_numpy()
    if (cell.max() + 1) * ROWS_PER_CELL > train.effective_size:
        return base_rate(train, X)
    counts = 2 * base_rate(train, X[:1]).repeat(cell.max() + 1, axis=0)
    np.add.at(counts, cell[: len(train.X)], _counts(train))
    return (counts / counts.sum(axis=1, keepdims=True))[cell[len(train.X) :]]


def excess_log_loss(proba: np.ndarray, true: np.ndarray) -> float:
    """The expected log loss per row, less that of the true probabilities."""
    log_ratio = np.log(np.maximum(true, MIN_PROBABILITY) / np.maximum(proba, MIN_PROBABILITY))
    return float(np.mean(np.sum(true * log_ratio, axis=1)))


def _features(train: LabelledSample, X: pd.DataFrame) -> pd.DataFrame:
    """The training rows and then the new ones, without sentinel values or the cost column."""
    both = pd.concat([train.X, X]).drop(columns=AMOUNT, errors="ignore")
    return both.replace([-SENTINEL, SENTINEL], np.nan)


def _counts(train: LabelledSample) -> np.ndarray:
    return np.eye(train.proba.shape[1])[train.outcome] * _weight(train)[:, None]


def _weight(train: LabelledSample) -> np.ndarray:
    """The weights, scaled to sum to the effective sample size."""
    return train.weight * train.effective_size / train.weight.sum()


def aligned_proba(model: Any, X: pd.DataFrame, labels: np.ndarray) -> np.ndarray:
    """`predict_proba`, with a column for each of the labels in their order."""
    return model.predict_proba(X) @ (model.classes_[:, None] == labels)


def valid_probabilities(model: Any, X: pd.DataFrame) -> Failure:
    proba = model.predict_proba(X)
    is_valid = (proba >= 0).all(axis=1) & (np.abs(proba.sum(axis=1) - 1) <= ROUNDING)
    return None if is_valid.all() else f"{proba[~is_valid][0]} are no probabilities"


def log_loss(
    model: Any,
    labels: np.ndarray,
    train: LabelledSample,
    test: LabelledSample,
    baselines: list[Baseline],
) -> Failure:
    """On test rows, the log loss is not far worse than that of any of the baselines."""
    relevant_loss = SHARE_THAT_MATTERS * entropy(test.proba.mean(axis=0))
    margin = max(relevant_loss, DECISIVE_EVIDENCE / train.effective_size)
    loss = excess_log_loss(aligned_proba(model, test.X, labels), test.proba)
    if loss <= margin:  # whatever the baselines' loss, so they need no fit
        return None
    reference = min(excess_log_loss(baseline(train, test.X), test.proba) for baseline in baselines)
    if loss <= TIMES_THE_BASELINE * reference + margin:
        return None
    return f"an excess log loss of {loss:.3f}, where a baseline has {reference:.3f}"


def decision_cost(
    model: Any, costs: ReferenceCosts, train: LabelledSample, test: LabelledSample
) -> Failure:
    """For a model without probabilities: its true expected cost, against the worse baseline's."""
    table = costs.table(test.X)
    true = _expected(test.proba, table)

    def regret(actions: np.ndarray) -> float:
        return float(np.mean(true[np.arange(len(true)), actions] - true.min(axis=1)))

    estimates = [baseline(train, test.X) for baseline in (base_rate, logistic_regression)]
    reference = max(regret(_expected(each, table).argmin(axis=1)) for each in estimates)
    constant = true.mean(axis=0).min()
    # Bernstein's deviation for a mean of costs, each at most the largest cost.
    deviation = np.sqrt(2 * DECISIVE_EVIDENCE * constant * table.max() / train.effective_size)
    own = regret(pd.Index(costs.actions).get_indexer(model.predict(test.X)))
    if own <= TIMES_THE_BASELINE * reference + max(SHARE_THAT_MATTERS * constant, deviation):
        return None
    return f"an excess cost of {own:.3g}, where a baseline has {reference:.3g}"


def cost_at_prevalence(
    model: Any,
    fit: Callable[[Any], Any],
    prevalence: float,
    costs: ReferenceCosts,
    train: LabelledSample,
    test: LabelledSample,
) -> Failure:
    """Tuned for another prevalence, `best_score_` estimates the true cost in that population."""
    scheme = model.scheme + make_scheme("lin", prevalence=prevalence)
    tuned = fit(clone(model).set_params(scheme=scheme))
    table = costs.table(test.X) / costs.scheme.fp_cost
    shares = np.array([1 - prevalence, prevalence])
    paid = table[
        np.arange(len(table)), :, pd.Index(costs.actions).get_indexer(tuned.predict(test.X))
    ]
    true = shares @ np.average(paid, axis=0, weights=test.proba)
    # Hoeffding's deviation for a weighted sum of the two classes' mean costs.
    sizes = np.array([train.take(train.outcome == outcome).effective_size for outcome in (0, 1)])
    deviation = np.sqrt(
        DECISIVE_EVIDENCE / 2 * np.sum((shares * table.max(axis=(0, 2))) ** 2 / sizes)
    )
    if abs(tuned.best_score_ + true) <= deviation:
        return None
    return f"a held-out cost of {-tuned.best_score_:.3g}, where the population's is {true:.3g}"


def regression_loss(
    model: Any,
    train: LabelledSample,
    y: np.ndarray,
    X_test: pd.DataFrame,
    y_test: np.ndarray,
    fn_cost: float,
) -> Failure:
    """On test rows, the loss is not far above that of a constant or of ridge regression.

    It is the squared error, or the pinball loss if an underestimate has a cost other than 1.
    """
    weight = _weight(train)

    def loss(predicted: np.ndarray) -> float:
        error = y_test - predicted
        return np.mean(error**2 if fn_cost == 1 else np.maximum(fn_cost * error, -error))

    def best_constant(values: np.ndarray) -> float:
        if fn_cost == 1:
            return np.average(values, weights=weight)
        level = fn_cost / (1 + fn_cost)
        return np.quantile(values, level, weights=weight, method="inverted_cdf")

    seen, new = _standardised(train, X_test)
    ridge = Ridge().fit(seen, y, weight)
    constant = loss(best_constant(y))
    reference = min(constant, loss(ridge.predict(new) + best_constant(y - ridge.predict(seen))))
    margin = constant * max(SHARE_THAT_MATTERS, 2 * DECISIVE_EVIDENCE / train.effective_size)
    own = loss(model.predict(X_test))
    if own <= REGRESSION_FACTOR * reference + margin:
        return None
    return f"a loss of {own:.3g}, where a baseline has {reference:.3g}"


def certificate(model: Any, fit: Callable[[Any], Any]) -> Failure:
    """The objective lies between Clarabel's certified bounds. `fit` fits to the same problem."""
    return same_optimum(model, clone(model).set_params(solver="clarabel"), fit)


def same_optimum(model: Any, reference: Any, fit: Callable[[Any], Any]) -> Failure:
    try:
        fit(reference)
    except PriorSVMError:
        return None
    lower = np.nan_to_num(reference.objective_ * (1 - reference.duality_gap_))
    upper = reference.objective_ if reference.duality_gap_ < USELESS_GAP else np.inf
    return _between(model, lower, upper)


def libsvm_bounds(model: Any, X: np.ndarray, y: np.ndarray) -> Failure:
    """For a plain SVM too large for Clarabel: the objective lies between SVC's dual and primal."""
    laplacian = partial(laplacian_kernel, gamma=model.gamma)
    kernel = laplacian if model.kernel == "laplacian" else model.kernel
    svc = SVC(C=model.C, kernel=kernel, gamma=model.gamma, tol=model.tol).fit(X, y)
    scores = svc.decision_function(X)
    coef = svc.dual_coef_[0]
    penalty = coef @ (scores[svc.support_] - svc.intercept_) / 2
    loss = model.C * np.maximum(1 - (2 * y - 1) * scores, 0).sum()
    return _between(model, np.abs(coef).sum() - penalty, penalty + loss)


def _between(model: Any, lower: float, upper: float) -> Failure:
    slack = 1.01 * model.tol * model.objective_
    if np.isfinite(slack) and lower - slack <= model.objective_ <= upper + slack:
        return None
    return f"an objective of {model.objective_:.8g}, outside {lower:.8g} to {upper:.8g}"


def objective_covers_loss(model: Any, X: Any, y: np.ndarray, weight: np.ndarray) -> Failure:
    """With no scheme, the objective covers the loss of the model's own scores."""
    margin = np.where(y == model.classes_[1], 1, -1) * model.decision_function(X)
    hinge = np.maximum(1 - margin, 0) ** model.slack_power
    loss = model.C * weight @ (hinge if model.loss == "hinge" else np.logaddexp(0, -margin))
    if loss <= model.objective_ * (1 + 1.01 * model.tol):
        return None
    return f"an objective of {model.objective_:.8g}, below its own loss of {loss:.8g}"


def monotonic(model: Any, lower: pd.DataFrame, higher: pd.DataFrame) -> Failure:
    """No row of `higher` scores below the corresponding row of `lower`."""
    return _never_falls(_scores(model, pd.concat([lower, higher])))


def _scores(model: Any, X: pd.DataFrame) -> np.ndarray:
    """The prediction, the positive class's probability, or else F."""
    if is_regressor(model):
        return model.predict(X)
    positive = list(model.classes_).index(model.pos_label_)
    if hasattr(model, "predict_proba"):
        return model.predict_proba(X)[:, positive]
    return (2 * positive - 1) * model.decision_function(X)


def stochastic_order(
    model: Any, labels: np.ndarray, lower: pd.DataFrame, higher: pd.DataFrame
) -> Failure:
    """No class or higher one is less likely in `higher`. Without probabilities, none is lower."""
    both = pd.concat([lower, higher])
    if hasattr(model, "predict_proba"):
        return _never_falls(1 - aligned_proba(model, both, labels).cumsum(axis=1))
    return _never_falls(pd.Index(labels).get_indexer(model.predict(both)))


def _never_falls(scores: np.ndarray) -> Failure:
    """From each row of the first half to the same row of the second."""
    low, high = np.split(scores, 2)
    decrease = (low - high) / np.maximum(np.abs(low), 1)
    if (decrease <= SINGLE_PRECISION).all():
        return None
    n_broken = np.sum(decrease > SINGLE_PRECISION)
    return f"a monotonic constraint is broken in {n_broken} pairs, by {decrease.max():.2g}"


def sizes_lie_in_their_intervals(model: Any) -> Failure:
    """A belief may have no size, but then the data cannot tell whether it is true."""
    for record in model.knowledge_:
        if "verdict" not in record:
            continue
        is_unknown = np.isnan(record["size"]) and record["verdict"] == "cannot tell"
        if not (is_unknown or record["low"] <= record["size"] <= record["high"]):
            return f"a size is outside its interval in {record}"
    return None


def probability_bounds(
    model: Any, inside: pd.DataFrame, at_least: float = 0, at_most: float = 1
) -> Failure:
    proba = model.predict_proba(inside)[:, list(model.classes_).index(model.pos_label_)]
    if at_least <= proba.min() and proba.max() <= at_most:
        return None
    return f"probabilities {proba.min()} to {proba.max()} break the bounds {at_least} and {at_most}"


def prediction_bounds(
    model: Any, inside: pd.DataFrame, at_least: float = -np.inf, at_most: float = np.inf
) -> Failure:
    predicted = model.predict(inside) if len(inside) else np.empty(0)
    n_broken = np.sum(~((at_least <= predicted) & (predicted <= at_most)))
    return f"{n_broken} predictions break the bounds {at_least} and {at_most}" if n_broken else None


def constraint_holds(model: Any, violation: Callable[[Callable], float]) -> Failure:
    """`violation` takes the fitted F, as a function of rows, and is at most 0 if all is well."""
    link = logit if hasattr(model, "predict_proba") else np.asarray
    found = violation(lambda X: link(_scores(model, X)))
    return None if found <= CONSTRAINT_TOL else f"an added constraint is broken by {found:.2g}"


def rule_holds_everywhere(model: Any, inside: pd.DataFrame, label: object) -> Failure:
    broken = np.sum(model.predict(inside) != label)
    return f"a rule for the whole region is broken in {broken} rows" if broken else None


def rows_obeyed(model: Any, X: pd.DataFrame, label: object, weight: np.ndarray) -> Failure:
    """`knowledge_` reports the true share of rows. The weight is 0 outside its region."""
    if not weight.any():
        return None
    reported = model.knowledge_[0]["rows_obeyed"]
    true = 1 - error_rate(model, X, label, weight)
    return (
        None
        if abs(reported - true) <= ROUNDING
        else f"rows_obeyed is {reported:.4f}, not {true:.4f}"
    )


def minimum_cost(
    model: Any,
    labels: np.ndarray,
    costs: ReferenceCosts,
    X: pd.DataFrame,
    capacity: float | None = None,
    later: bool = False,
) -> Failure:
    """`decide` keeps the capacity, and minimises expected cost under the model's probabilities.

    `later` says that the model was not fitted with these costs.
    """
    expected = _expected(aligned_proba(model, X, labels), costs.table(X))
    rounding = ROUNDING * np.abs(expected).max()
    decided = model.decide(X, capacity, costs=costs.scheme if later else None, reasons=0)
    actions = pd.Index(costs.actions).get_indexer(decided.action)
    paid = expected[np.arange(len(X)), actions]
    if not np.allclose(decided.expected_cost, paid, rtol=0, atol=rounding):
        return "expected_cost is not that of the action"

    n_places = len(X) if capacity is None else capacity
    if isinstance(n_places, float):
        n_places = int(n_places * len(X))
    if (acted := np.sum(actions != costs.default)) > n_places:
        return f"{acted} rows are acted on, with a capacity of {n_places}"
    savings = np.sort(expected[:, costs.default] - expected.min(axis=1))[::-1]
    least = expected[:, costs.default].sum() - savings[:n_places].sum()
    if paid.sum() > least + len(X) * rounding:
        return f"the decisions cost {paid.sum():.8g}, where {least:.8g} would do"
    return None


def minimum_cost_unless_protected(
    model: Any,
    labels: np.ndarray,
    costs: ReferenceCosts,
    X: pd.DataFrame,
    region: ReferenceRegion,
    protected: int,
) -> Failure:
    """`predict` minimises expected cost, except to choose the protected class in the region."""
    expected = _expected(aligned_proba(model, X, labels), costs.table(X))
    taken = pd.Index(labels).get_indexer(model.predict(X))
    excess = expected[np.arange(len(X)), taken] - expected.min(axis=1)
    is_excused = region.contains(X) & (taken == protected)
    n_costlier = np.sum((excess > ROUNDING * np.abs(expected).max()) & ~is_excused)
    return f"{n_costlier} predictions are not the cheapest" if n_costlier else None


def error_rate(model: Any, X: pd.DataFrame, label: object, weight: np.ndarray) -> float:
    """The weighted share of rows that are not predicted as `label`."""
    return float(weight @ (model.predict(X) != label) / weight.sum()) if weight.any() else 0.0


def rate_constraint(
    model: Any, X: pd.DataFrame, label: object, weight: np.ndarray, share: float
) -> Failure:
    rate = error_rate(model, X, label, weight)
    return (
        None
        if rate <= share + ROUNDING
        else f"a rate of {rate:.4f} exceeds the limit of {share:.4f}"
    )


def guarantee_failure_rate(broken: int, given: int, confidence: float) -> Failure:
    """Over many problems, guarantees fail no more often than their confidence allows."""
    if binom.sf(broken - 1, given, 1 - confidence) >= GUARANTEE_LEVEL:
        return None
    return f"{broken} of {given} guarantees at a confidence of {confidence} were broken"


def no_better_than_chance(
    model: Any, errors: Callable[[Any], pd.Series], train: LabelledSample
) -> Failure:
    """The labels are noise, so no held-out error rate may be clearly below the best constant's."""
    share = train.proba[0].min()
    least = share - CHANCE_Z_SCORE * np.sqrt(share * (1 - share) / train.effective_size)
    found = errors(model)
    if found.min() >= least:
        return None
    return f"{found.idxmin()} errs on {found.min():.3f} of noise, where chance is {share:.3f}"


def order_and_unit_invariance(
    model: Any, outputs: Callable[[Any], np.ndarray], refitted_outputs: Callable[[], np.ndarray]
) -> Failure:
    """The outputs equal those of a fit to the same rows in another order and other units."""
    first = outputs(model)
    change = np.abs(first - refitted_outputs()).max() / max(np.abs(first).max(), 1)
    return None if change <= INVARIANCE_TOL else f"order or units change an output by {change:.2g}"


def _expected(proba: np.ndarray, table: np.ndarray) -> np.ndarray:
    return np.einsum("rc,rca->ra", proba, table)
