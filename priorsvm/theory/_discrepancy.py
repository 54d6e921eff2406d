"""Choose C from a known noise level."""

from functools import cache
from typing import Any

import numpy as np
from scipy.optimize import brentq
from sklearn.base import clone

from priorsvm._data.checks import check_number
from priorsvm._estimators.svc import PriorSVC
from priorsvm._estimators.svr import PriorSVR
from priorsvm.exceptions import InputError
from priorsvm.theory._bounds import rkhs_norm

_DECADES = 8


def discrepancy_principle(model: Any, X: Any, y: Any, noise: float, **fit_arguments: Any) -> Any:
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
    if not isinstance(model, PriorSVC | PriorSVR) or getattr(model, "penalty", "l2") != "l2":
        raise InputError('model must be a PriorSVR, or a PriorSVC with penalty="l2".')
    weight = fit_arguments.get("sample_weight")
    total = len(y) if weight is None else float(np.sum(weight))

    @cache
    def fitted(log_C: float) -> Any:
        return clone(model).set_params(C=10.0**log_C).fit(X, y, **fit_arguments)

    def residual(log_C: float) -> float:
        fit = fitted(log_C)
        loss = max(fit.objective_ - rkhs_norm(fit) ** 2 / 2, 0) / fit.C / total
        return loss**0.5 if fit.loss == "squared" else loss

    step = 1 if residual(0.0) > noise else -1
    for decade in range(0, step * _DECADES, step):
        if (residual(decade + step) - noise) * step <= 0:
            return fitted(
                brentq(lambda log_C: residual(log_C) - noise, decade, decade + step, xtol=1e-5)
            )
    raise InputError(
        f"No C gives a residual of noise={noise:g}: at C=1e{step * _DECADES} it is still "
        f"{residual(step * _DECADES):.4g}. "
        + (
            "Raise noise or use a more flexible kernel."
            if step > 0
            else "Lower noise: a constant fits that well."
        )
    )
