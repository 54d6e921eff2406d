"""The ball B_R of functions with ‖f‖ ≤ R: the best fit in it, and how well it fits noise."""

from __future__ import annotations

from functools import cache
from math import sqrt
from typing import Any

import numpy as np
from scipy.optimize import brentq
from sklearn.base import clone

from priorsvm._data.checks import check_count, check_number, check_sample_weight
from priorsvm._warnings import UnderfittingWarning, ignore_warnings
from priorsvm.kernels._expansion import Expansion
from priorsvm.kernels._standard import KernelLike
from priorsvm.theory._bounds import rkhs_norm
from priorsvm.theory._discrepancy import Model, require_norm_penalty
from priorsvm.theory._distributions import Distribution, as_distribution
from priorsvm.theory._space import Space

# At the papers' C, nothing in B_R has a mean loss lower than the fit's by more than R²/(2C).
# So the search may end this many decades above C = R².
_DECADES = 6
_LOG_C_TOLERANCE = 1e-5


def minimise_in_ball(model: Model, X: Any, y: Any, radius: float, **fit_arguments: Any) -> Model:
    """A fitted copy of the model that has the least training loss among all f with ‖f‖ ≤ radius.

    1/C acts as the multiplier of that constraint, and ‖f‖ never falls as C rises, so a root search
    finds the C at which ‖f‖ is the radius. If the loss needs no such norm, the copy lies inside
    the ball, and its loss per row is within 1e-6 of the least. The offset is not bounded.

    Parameters
    ----------
    model : PriorSVC or PriorSVR
        Its `C` is ignored.
    X, y : as for `fit`
    radius : float
    **fit_arguments
        Passed to `fit`.

    Examples
    --------
    >>> from priorsvm import PriorSVC
    >>> line = PriorSVC(kernel="linear", standardize=False)
    >>> round(rkhs_norm(minimise_in_ball(line, [[-1], [1]], [-1, 1], radius=0.5)), 3)
    0.5
    """
    radius = check_number("radius", radius, above=0)
    require_norm_penalty(model)
    total_weight = check_sample_weight(fit_arguments.get("sample_weight"), len(y)).sum() or 1

    inside: dict[float, Model] = {}

    @cache
    def excess(decades: float) -> float:
        """‖f‖ − radius, this many decades above the papers' C = radius²."""
        C = 10.0**decades * radius**2 / total_weight
        with ignore_warnings(UnderfittingWarning):  # a small C is intended
            fit = clone(model).set_params(C=C).fit(X, y, **fit_arguments)
        norm = rkhs_norm(fit)
        if norm <= radius:
            inside[decades] = fit
        return norm - radius

    low = 0
    while excess(low) > 0:
        low -= 1
    while low < _DECADES and excess(low + 1) <= 0:
        low += 1
    if low < _DECADES:
        brentq(excess, low, low + 1, xtol=_LOG_C_TOLERANCE)
    return inside[max(inside)]  # the root itself may lie a hair outside


def rademacher_average(
    distribution: str | Distribution,
    kernel: KernelLike,
    m: int,
    radius: float = 1.0,
    *,
    draws: int = 1000,
    seed: int = 0,
) -> float:
    """How well the ball ‖f‖ ≤ radius fits noise: the mean of sup |Σ σ_i·f(x_i)|/m over it.

    The x_i are m draws from the distribution, and the σ_i are random signs. The supremum is
    radius·‖Σ σ_i·K(x_i, ·)‖/m exactly. Its mean is at most κ·radius/√m, with κ² = sup K(x, x).

    Parameters
    ----------
    distribution : str or Distribution
    kernel : Kernel, str or callable
        On unscaled x.
    m : int
    radius : float
    draws : int
        Of the points and signs. The relative standard error is at most 1/√draws for a kernel with
        constant K(x, x).
    seed : int
    """
    distribution = as_distribution(distribution)
    space = Space.of(kernel, distribution)
    m = check_count("m", m)
    radius = check_number("radius", radius, above=0)
    draws = check_count("draws", draws)
    random = np.random.default_rng(check_count("seed", seed, at_least=0))
    samples = space.rows(distribution._draw(draws * m, random)).reshape(draws, m, -1)
    norms = []
    for rows in samples:
        signed_sum = Expansion.of(space.kernel, rows, random.choice([-1.0, 1.0], m))
        norms.append(sqrt(max(signed_sum.squared_norm(), 0)))
    return radius * float(np.mean(norms)) / m
