"""The sources' theorems as functions, in corrected form. They concern the plain hinge loss.

Here C is the papers': the estimator's C times the number of rows m. β is the largest weight,
max(1, fn_cost/fp_cost, region_cost·fn_cost/fp_cost), and κ is the largest √K(x, x).
"""

from __future__ import annotations

from dataclasses import dataclass
from math import log, sqrt

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, logit
from sklearn.utils.validation import check_is_fitted

from priorsvm._data.checks import check_count, check_number, check_per_row, require_rows
from priorsvm._data.conversion import as_table
from priorsvm._estimators.svc import PriorSVC
from priorsvm._estimators.svr import PriorSVR
from priorsvm.exceptions import InputError
from priorsvm.schemes._compiled import compile_scheme
from priorsvm.theory._distributions import Distribution, as_distribution
from priorsvm.theory._population import DEFAULT_POINTS, Quadrature, Rule, decision_values
from priorsvm.theory._targets import class_factors


def projection(values: ArrayLike) -> np.ndarray:
    """The paper's π: scores, cut off at −1 and 1. It keeps signs and never adds to a hinge loss.

    Examples
    --------
    >>> projection([-3, 0.5, 2]).tolist()
    [-1.0, 0.5, 1.0]
    """
    numbers = check_per_row("values", np.ravel(values), np.size(values))
    return np.clip(numbers, -1, 1).reshape(np.shape(values))


def pointwise_minimiser(
    eta: ArrayLike,
    *,
    weights: tuple[ArrayLike, ArrayLike] = (1, 1),
    margins: tuple[float, float] = (1, 1),
    slack_power: float = 1,
) -> np.ndarray:
    """The score t with the least expected loss, at a point where P(y = +1) is `eta`.

    The loss is weight·max(0, margin − y·t)^slack_power. `weights` and `margins` are pairs: for the
    negative class, then the positive.

    Examples
    --------
    >>> pointwise_minimiser([0.2, 0.4], weights=(1, 2)).tolist()
    [-1.0, 1.0]
    """
    eta = check_per_row("eta", eta, np.size(eta))
    require_rows("eta", eta, (eta >= 0) & (eta <= 1), "a probability")
    q = check_number("slack_power", slack_power, at_least=1)
    low, high = (check_number("Each of margins", margin, above=0) for margin in margins)
    negative, positive = (check_per_row("weights", weight, len(eta)) for weight in weights)
    lesser = np.minimum(negative, positive)
    require_rows("weights", lesser, lesser > 0, "above 0")
    if q == 1:
        return np.where(eta * positive >= (1 - eta) * negative, high, -low)
    # The slopes of the two losses cancel where ((low + t)/(high − t))^(q−1) is the weighted odds.
    weighted_log_odds = logit(eta) + np.log(positive / negative)
    return -low + (low + high) * expit(weighted_log_odds / (q - 1))


def comparison_inequality(
    classifier: Rule, distribution: str | Distribution, *, points: int = DEFAULT_POINTS
) -> tuple[float, float]:
    """A classifier's excess utility, and its excess hinge risk, which is never smaller.

    These are the two sides of U(f_q) − U(sgn F) ≤ E(F) − E(f_q), where sgn F is the sign of F.
    """
    quadrature = Quadrature(as_distribution(distribution), points)
    risks = quadrature.risks(decision_values(classifier, quadrature.X))
    return risks.excess_utility, risks.hinge_risk - quadrature.least_hinge_risk


def rkhs_norm(model: PriorSVC | PriorSVR) -> float:
    """‖f‖ of a fitted `PriorSVC` or `PriorSVR`: its norm in the kernel's Hilbert space (RKHS)."""
    check_is_fitted(model)
    expansions = model._predictor.expansions
    if len(expansions) != 1:
        raise InputError("This model averages several kernels, so it has no single norm.")
    squared = model._predictor.precomputed_norm
    return sqrt(max(expansions[0].squared_norm() if squared is None else squared, 0))


@dataclass(frozen=True)
class ErrorSplit:
    """The outcome of `error_split`: excess_hinge_risk ≤ sample_error + regularisation_error.

    Attributes
    ----------
    excess_hinge_risk : float
        E(F) − E(f_q), for the fitted F.
    sample_error : float
        How much better the sample makes F look, compared with the trial function.
    regularisation_error : float
        E(trial) − E(f_q) + ‖trial‖²/(2C), which is at least the function `regularisation_error`,
        and equal to it if the trial is `population_solution`.
    """

    excess_hinge_risk: float
    sample_error: float
    regularisation_error: float


def error_split(
    model: PriorSVC,
    X: ArrayLike,
    y: ArrayLike,
    distribution: str | Distribution,
    trial: PriorSVC,
    *,
    points: int = DEFAULT_POINTS,
) -> ErrorSplit:
    """Split a model's excess hinge risk into sample error and regularisation error.

    Parameters
    ----------
    model : PriorSVC
        Fitted on X and y under the distribution's scheme, with the plain hinge loss.
    X, y : array
        Its training sample, with labels ±1.
    distribution : str or Distribution
    trial : PriorSVC
        Any model with the same kernel. The best is `population_solution` at the model's C times
        m. Both need `standardize=False`.
    """
    distribution = as_distribution(distribution)
    same_kernel = _kernel_of(model) == _kernel_of(trial)
    if model.standardize or trial.standardize or not same_kernel:
        raise InputError(
            "model and trial must share one kernel: set standardize=False and a numeric gamma."
        )
    quadrature = Quadrature(distribution, points)
    signs = np.where(np.asarray(y) > 0, 1, -1)
    weight = _utility_weights(distribution, X, signs > 0)

    def true_risk(fitted: PriorSVC) -> float:
        return quadrature.risks(decision_values(fitted, quadrature.X)).hinge_risk

    def sample_risk(fitted: PriorSVC) -> float:
        return float(np.mean(weight * np.maximum(1 - signs * fitted.decision_function(X), 0)))

    model_risk = true_risk(model)
    trial_risk = true_risk(trial)
    least_risk = quadrature.least_hinge_risk
    trial_penalty = rkhs_norm(trial) ** 2 / (2 * model.C * len(signs))
    return ErrorSplit(
        excess_hinge_risk=model_risk - least_risk,
        sample_error=(model_risk - sample_risk(model)) - (trial_risk - sample_risk(trial)),
        regularisation_error=trial_risk - least_risk + trial_penalty,
    )


def _kernel_of(model: PriorSVC) -> str:
    return repr(model._predictor.expansions[0].kernel)


def _utility_weights(distribution: Distribution, X: ArrayLike, positive: np.ndarray) -> np.ndarray:
    """Each row's weight in the hinge risk: what a mistake on it costs, in the population."""
    scheme = compile_scheme(distribution.scheme)
    at_stake = scheme.cost_matrix(as_table(X)).error_costs(positive) / scheme.unit
    of_negatives, of_positives = class_factors(distribution)
    return at_stake * np.where(positive, of_positives, of_negatives)


def norm_bound(C: float, mean_weight: float = 1.0) -> float:
    """The largest ‖f‖ that a hinge fit can have: √(C·mean_weight), with the papers' C.

    `mean_weight` is that of the training rows. The bound is √2 tighter than the paper's.
    """
    return sqrt(check_number("C", C, above=0) * check_number("mean_weight", mean_weight, above=0))


def offset_bound(C: float, mean_weight: float = 1.0, *, kappa: float = 1.0) -> float:
    """The largest size of a hinge fit's offset b, if both classes are present: 1 + kappa·‖f‖.

    ‖f‖ is from `norm_bound`, with the papers' C. `kappa` is the largest √K(x, x).
    """
    return 1 + check_number("kappa", kappa, above=0) * norm_bound(C, mean_weight)


def finite_sample_bound(
    m: int,
    C: float,
    *,
    beta: float = 1.0,
    kappa: float = 1.0,
    delta: float = 0.05,
    offset: bool = True,
    regularisation_error: float = 0.0,
) -> float:
    """A bound on the excess utility that holds with probability 1 − delta, with the papers' C.

    It is D(C) + 2βM/√m + 2β(1 + M)·√(ln(2/δ)/(2m)), where M = κ√(βC) without offset and 1 + 2κ√(βC)
    with one. Here β (`beta`) is the largest weight of a row, κ (`kappa`) the largest √K(x, x), and
    δ is `delta`. Pass D(C), from `regularisation_error`; with the default 0 this is the sampling
    part alone. It is very loose: a bound, never an estimate.

    Examples
    --------
    >>> round(finite_sample_bound(10_000, 100, beta=8, offset=False), 1)
    10.9
    """
    m = check_count("m", m)
    beta = check_number("beta", beta, at_least=1)
    delta = check_number("delta", delta, above=0, below=1)
    largest_f = check_number("kappa", kappa, above=0) * norm_bound(C, beta)
    M = largest_f  # the largest |F|
    if offset:
        M = 1 + 2 * largest_f
    D = check_number("regularisation_error", regularisation_error, at_least=0)
    complexity = 2 * beta * M / sqrt(m)
    deviation = 2 * beta * (1 + M) * sqrt(log(2 / delta) / (2 * m))
    return D + complexity + deviation


def separable_bound(
    m: int, C: float, margin: float, *, kappa: float = 1.0, delta: float = 0.05
) -> float:
    """A bound on the error, with probability 1 − delta, if the classes are separable by margin Δ.

    It is 1/(2CΔ²) + 2(1 + 2κ/Δ)/√m + √(ln(1/δ)/(2m)), with the papers' C, which may be infinite. Δ
    is `margin`, κ (`kappa`) is the largest √K(x, x), and δ is `delta`.
    """
    m = check_count("m", m)
    margin = check_number("margin", margin, above=0)
    C = check_number("C", C, above=0, infinite=True)
    kappa = check_number("kappa", kappa, above=0)
    delta = check_number("delta", delta, above=0, below=1)
    training_loss = 1 / (2 * C * margin**2)
    complexity = 2 * (1 + 2 * kappa / margin) / sqrt(m)
    deviation = sqrt(log(1 / delta) / (2 * m))
    return training_loss + complexity + deviation
