"""Regularised solutions: with unlimited data, in a ball, and at a known noise level."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import numpy as np
from scipy.optimize import brentq
from sklearn.base import clone

from priorsvm._data.checks import check_bool, check_number, check_sample_weight
from priorsvm._data.conversion import as_table
from priorsvm._estimators.svc import PriorSVC
from priorsvm._estimators.svr import PriorSVR
from priorsvm._expressions.region import Region
from priorsvm._warnings import UnderfittingWarning, ignore_warnings
from priorsvm.exceptions import InputError
from priorsvm.kernels._standard import KernelLike
from priorsvm.schemes._base import ElementaryScheme, Scheme
from priorsvm.schemes._compiled import CompiledScheme, compile_scheme
from priorsvm.schemes._costs import Prevalence
from priorsvm.schemes._knowledge import Sample
from priorsvm.theory._approximation import (
    DEFAULT_NODES,
    TOLERANCE,
    resolve_kernel,
    zero_if_negligible,
)
from priorsvm.theory._bounds import rkhs_norm
from priorsvm.theory._distributions import Distribution, as_distribution
from priorsvm.theory._risks import SobolQuadrature, decision_values

_SVM = TypeVar("_SVM", PriorSVC, PriorSVR)


def population_solution(
    distribution: str | Distribution,
    kernel: KernelLike,
    C: float,
    *,
    radius: float | None = None,
    offset: bool = True,
    points: int = DEFAULT_NODES,
) -> PriorSVC:
    """Fit f_{K,C}, the SVM that unlimited data would give.

    It is the F = f + b that minimises E(F) + ‖f‖²/(2C), where E is the hinge risk. Fits tend to
    this function as m grows, if the papers' C stays fixed, so that the estimator's is C/m.

    Parameters
    ----------
    distribution : str or Distribution
        The distribution of the data, with its costs.
    kernel : Kernel, str or callable
        A fixed kernel on unscaled x, such as `Gaussian(gamma=10)`.
    C : float
        The papers' C, which is m times an estimator's.
    radius : float, default=None
        Also require ‖f‖ ≤ radius. With `C=inf`, that gives the best function in the ball.
    offset : bool, default=True
        Whether F has an intercept b.
    points : int, default=4096
        The number of weighted points that stand for the distribution. A narrow kernel or a large C
        needs more; double them to check.

    Returns
    -------
    PriorSVC
        Fitted on a negative and a positive row at each point.

    References
    ----------
    .. [1] S. Chen and C. Gao, "Knowledge Integrated Classifier Design Based on Utility
       Optimization", Definition 13.

    Examples
    --------
    >>> from priorsvm.kernels import Gaussian
    >>> population_solution("vee", Gaussian(10), C=100).predict([[-0.2], [0.5]]).tolist()
    [-1, 1]
    """
    C = check_number("C", C, above=0, infinite=radius is not None)
    radius = np.inf if radius is None else check_number("radius", radius, above=0)
    distribution = as_distribution(distribution)
    resolve_kernel(kernel, distribution)  # refuses a kernel that is not fixed

    nodes = SobolQuadrature(distribution, points, n_sets=1)
    eta = distribution._eta(nodes.X)
    by_class = zero_if_negligible(nodes.mass * [1 - eta, eta])
    if not by_class.any(axis=1).all():
        raise InputError("The distribution has only one class, so there is nothing to solve.")
    X, y = np.vstack([nodes.X, nodes.X]), np.repeat([-1, 1], len(eta))
    weight = len(y) * by_class.ravel()

    scheme = _costs_and_regions(distribution.scheme)
    offset = check_bool("offset", offset)
    model = PriorSVC(scheme, kernel=kernel, fit_intercept=offset, standardize=False, tol=TOLERANCE)
    if np.isfinite(C):
        # A fit's unit of cost need not be the utility's. At F = 0 every slack is 1, so this C makes
        # the loss there, and anywhere, C·E(F).
        share = float(np.average(y > 0, weights=weight))
        sample = Sample(as_table(X), y, weight, np.ones(len(y)), share)
        loss_at_zero = float(weight @ compile_scheme(scheme).weights(sample))
        model.set_params(C=C * nodes.mean(nodes.fp + nodes.fn) / loss_at_zero)
        with ignore_warnings(UnderfittingWarning):
            model.fit(X, y, weight)
        if np.isinf(radius) or rkhs_norm(model) <= radius:
            return model
    return minimise_in_ball(model, X, y, radius, sample_weight=weight)


def _costs_and_regions(scheme: Scheme) -> Scheme:
    """The scheme, less all that plays no part in the hinge risk, such as rules."""
    whole = compile_scheme(scheme)
    costs = whole.costs_only() + CompiledScheme(tuple(whole.all(Prevalence)))
    return scheme if costs.terms == whole.terms else costs + _KernelRegions(whole.regions())


@dataclass(frozen=True, eq=False)
class _KernelRegions(ElementaryScheme):
    """Regions of which nothing is stated, for a kernel that sees them."""

    stated: list[Region]

    def regions(self) -> list[Region]:
        return self.stated


def regularisation_error(
    distribution: str | Distribution,
    kernel: KernelLike,
    C: float,
    *,
    offset: bool = True,
    points: int = DEFAULT_NODES,
) -> float:
    """Compute D(C), what the penalty on ‖f‖ costs even with unlimited data.

    It is the least value of E(F) − E(f_q) + ‖f‖²/(2C), which `population_solution` attains. It
    falls as C grows, and to 0 if the kernel can approximate f_q.

    Parameters
    ----------
    distribution : str or Distribution
        The distribution of the data, with its costs.
    kernel : Kernel, str or callable
        A fixed kernel on unscaled x, such as `Gaussian(gamma=10)`.
    C : float
        The papers' C, which is m times an estimator's.
    offset : bool, default=True
        Whether F has an intercept b.
    points : int, default=4096
        The number of weighted points that stand for the distribution. A narrow kernel or a large C
        needs more; double them to check.

    Returns
    -------
    float
        D(C).

    References
    ----------
    .. [1] S. Chen and C. Gao, "Knowledge Integrated Classifier Design Based on Utility
       Optimization", Theorem 15.
    """
    solution = population_solution(distribution, kernel, C, offset=offset, points=points)
    nodes = SobolQuadrature(distribution, points, n_sets=1)
    excess = nodes.excess_hinge_risk(decision_values(solution, nodes.X))
    return excess + rkhs_norm(solution) ** 2 / (2 * C)


def minimise_in_ball(model: _SVM, X: Any, y: Any, radius: float, **fit_arguments: Any) -> _SVM:
    """Minimise the training loss over all f with ‖f‖ ≤ radius. The intercept is not bounded.

    1/C acts as the Lagrange multiplier of that constraint, and ‖f‖ never falls as C rises, so a
    root search finds the C at which ‖f‖ is the radius. If the loss needs no such norm, the result
    lies inside the ball, and its loss per row is within 1e-6 of the least.

    Parameters
    ----------
    model : PriorSVC or PriorSVR
        Its `C` is ignored.
    X : array-like or DataFrame of shape (n_samples, n_features)
        The training rows.
    y : array-like of shape (n_samples,)
        Their targets.
    radius : float
        The radius of the ball.
    **fit_arguments : dict
        Passed to `fit`.

    Returns
    -------
    PriorSVC or PriorSVR
        A fitted clone of the model.

    References
    ----------
    .. [1] Q. Wu and D.-X. Zhou, "Analysis of Support Vector Machine Classification", slides.

    Examples
    --------
    >>> from priorsvm import PriorSVC
    >>> line = PriorSVC(kernel="linear", standardize=False)
    >>> round(rkhs_norm(minimise_in_ball(line, [[-1], [1]], [-1, 1], radius=0.5)), 3)
    0.5
    """
    radius = check_number("radius", radius, above=0)
    total_weight = _check_fit(model, y, fit_arguments)
    feasible: dict[float, _SVM] = {}

    @cache
    def excess(decades: float) -> float:
        C = 10.0**decades * radius**2 / total_weight
        with ignore_warnings(UnderfittingWarning):  # a small C is intended
            fit = clone(model).set_params(C=C).fit(X, y, **fit_arguments)
        if (norm := rkhs_norm(fit)) <= radius:
            feasible[decades] = fit
        return norm - radius

    # At the papers' C, nothing in the ball has a mean loss lower than the fit's by more than
    # radius²/(2C). So the search may end six decades above C = radius².
    _find_root(excess, -np.inf, 6)
    return feasible[max(feasible)]  # the root itself may lie just outside


def discrepancy_principle(model: _SVM, X: Any, y: Any, noise: float, **fit_arguments: Any) -> _SVM:
    """Fit at the C where the training residual equals a known noise level.

    The residual never rises with C, so a root search finds that C, between 1e-8 and 1e8. The
    sources prove convergence for the squared loss alone; for the others this is an analogy.

    Parameters
    ----------
    model : PriorSVC or PriorSVR
        Its `C` is ignored.
    X : array-like or DataFrame of shape (n_samples, n_features)
        The training rows.
    y : array-like of shape (n_samples,)
        Their targets.
    noise : float
        The residual to reach: the root mean square for the squared loss, and otherwise the training
        loss per unit of sample weight.
    **fit_arguments : dict
        Passed to `fit`.

    Returns
    -------
    PriorSVC or PriorSVR
        A fitted clone of the model.

    References
    ----------
    .. [1] Q. Wu and D.-X. Zhou, "Analysis of Support Vector Machine Classification", slides.
    .. [2] V. A. Morozov, "Methods for Solving Incorrectly Posed Problems", Springer, 1984.
    """
    noise = check_number("noise", noise, above=0)
    total_weight = _check_fit(model, y, fit_arguments)

    @cache
    def fitted(log_C: float) -> _SVM:
        return clone(model).set_params(C=10.0**log_C).fit(X, y, **fit_arguments)

    def residual(log_C: float) -> float:
        fit = fitted(log_C)
        mean_loss = max(fit.objective_ - rkhs_norm(fit) ** 2 / 2, 0) / 10.0**log_C / total_weight
        return mean_loss**0.5 if fit.loss == "squared" else mean_loss

    if (root := _find_root(lambda log_C: noise - residual(log_C), -8, 8)) is not None:
        return fitted(root)
    last, remedy = -8, "Lower noise: a constant fits that well."
    if residual(0) > noise:
        last, remedy = 8, "Raise noise or use a more flexible kernel."
    raise InputError(
        f"No C gives a residual of noise={noise:g}: at C=1e{last} it is still "
        f"{residual(last):.4g}. {remedy}"
    )


def _check_fit(model: object, y: Any, fit_arguments: dict[str, Any]) -> float:
    """Refuse a model in which C does not weigh the loss against ½‖f‖². Returns the total weight."""
    if not isinstance(model, PriorSVC | PriorSVR) or getattr(model, "penalty", "l2") != "l2":
        raise InputError('model must be a PriorSVR, or a PriorSVC with penalty="l2".')
    return check_sample_weight(fit_arguments.get("sample_weight"), len(y)).sum() or 1


def _find_root(increasing: Callable[[float], float], low: float, high: float) -> float | None:
    """The root of a function of log C, if it lies within the limits. Unit steps bracket it."""
    step = -1 if increasing(0.0) > 0 else 1
    start = 0.0
    while low <= start + step <= high:
        if (increasing(start + step) > 0) == (step > 0):
            return brentq(increasing, start, start + step, xtol=1e-5)
        start += step
    return None
