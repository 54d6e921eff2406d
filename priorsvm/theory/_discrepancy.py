"""Choose C from a known noise level."""

from functools import cache
from typing import Any, TypeVar

import numpy as np
from scipy.optimize import brentq
from sklearn.base import clone

from priorsvm._data.checks import check_number
from priorsvm._estimators.svc import PriorSVC
from priorsvm._estimators.svr import PriorSVR
from priorsvm.exceptions import InputError
from priorsvm.theory._bounds import rkhs_norm

Model = TypeVar("Model", PriorSVC, PriorSVR)

_DECADES = 8  # of C, searched on either side of 1
_LOG_C_TOLERANCE = 1e-5


def require_norm_penalty(model: object) -> None:
    """Refuse a model in which C does not weigh the loss against ½‖f‖²."""
    if not isinstance(model, PriorSVC | PriorSVR) or getattr(model, "penalty", "l2") != "l2":
        raise InputError('model must be a PriorSVR, or a PriorSVC with penalty="l2".')


def discrepancy_principle(
    model: Model, X: Any, y: Any, noise: float, **fit_arguments: Any
) -> Model:
    """A fitted copy of the model, at the C where its training residual equals the noise level.

    The residual never rises with C, so a root search on log C finds it. It is the root mean square
    for the squared loss, and otherwise the training loss per unit of sample weight. The sources
    prove convergence for the squared loss alone; for the others this is an analogy.

    Parameters
    ----------
    model : PriorSVR or PriorSVC
    X, y : as for `fit`
    noise : float
    **fit_arguments
        Passed to `fit`.
    """
    noise = check_number("noise", noise, above=0)
    require_norm_penalty(model)
    weight = fit_arguments.get("sample_weight")
    total_weight = len(y) if weight is None else float(np.sum(weight))

    @cache
    def fitted(log_C: float) -> Model:
        return clone(model).set_params(C=10.0**log_C).fit(X, y, **fit_arguments)

    def residual(log_C: float) -> float:
        fit = fitted(log_C)
        penalty = rkhs_norm(fit) ** 2 / 2
        mean_loss = max(fit.objective_ - penalty, 0) / 10.0**log_C / total_weight
        if fit.loss == "squared":
            return mean_loss**0.5
        return mean_loss

    def excess(log_C: float) -> float:
        return residual(log_C) - noise

    # Walk from C = 1, a decade at a time, until the residual crosses the noise level.
    if excess(0.0) > 0:
        step = 1
        remedy = "Raise noise or use a more flexible kernel."
    else:
        step = -1
        remedy = "Lower noise: a constant fits that well."
    last = step * _DECADES
    for decade in range(0, last, step):
        if excess(decade + step) * step <= 0:
            return fitted(brentq(excess, decade, decade + step, xtol=_LOG_C_TOLERANCE))
    raise InputError(
        f"No C gives a residual of noise={noise:g}: at C=1e{last} it is still "
        f"{residual(last):.4g}. {remedy}"
    )
