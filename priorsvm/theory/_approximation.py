"""How nearly a kernel's functions can match a given one: the K-functional and I(g, R)."""

from __future__ import annotations

from math import sqrt

import numpy as np
from scipy.linalg import svd
from scipy.optimize import brentq

from priorsvm._data.checks import check_bool, check_count, check_number
from priorsvm._estimators.svr import PriorSVR
from priorsvm._parallel import single_threaded_blas
from priorsvm._warnings import UnderfittingWarning, ignore_warnings
from priorsvm.kernels._expansion import NystromBasis
from priorsvm.kernels._standard import KernelLike
from priorsvm.theory._distributions import Distribution, as_distribution
from priorsvm.theory._population import Quadrature, Rule, decision_values
from priorsvm.theory._regularisation import NODES, TOLERANCE, without_dust
from priorsvm.theory._space import Space
from priorsvm.theory._targets import Target

# The approximation error factors the nodes' whole kernel matrix.
_FACTORED_NODES = 2**11
_MOST_FACTORED_NODES = 2**13
_LEAST_RIDGE = 1e-20  # of the largest eigenvalue; anything less is lost in rounding


def k_functional(
    distribution: str | Distribution,
    kernel: KernelLike,
    penalty: float,
    *,
    function: Rule | None = None,
    offset: bool = True,
    points: int = NODES,
) -> float:
    """How well the kernel imitates a function g: the least mean|F − g| + penalty·‖f‖², over all F.

    Take g = f_q and the penalty 1/(2C). Times the largest weight of a row, it then bounds
    `regularisation_error`.

    Parameters
    ----------
    distribution : str or Distribution
        Gives the distribution of x.
    kernel : Kernel, str or callable
        On unscaled x.
    penalty : float
    function : callable, Target or fitted model, optional
        g. By default the distribution's f_q.
    offset : bool
        Whether there is a b.
    points : int
        How many weighted points stand in for the distribution.
    """
    penalty = check_number("penalty", penalty, above=0)
    distribution = as_distribution(distribution)
    space = Space.of(kernel, distribution)
    X, mass, g = _on_nodes(function, distribution, points)
    # This regression minimises ½‖f‖² + E|F − g|/(2·penalty): the same, divided by 2·penalty.
    regression = PriorSVR(
        C=1 / (2 * penalty * len(X)),
        epsilon=0,
        kernel=space.kernel,
        fit_intercept=check_bool("offset", offset),
        standardize=False,
        tol=TOLERANCE,
    )
    with ignore_warnings(UnderfittingWarning):
        regression.fit(space.rows(X), g, len(X) * without_dust(mass))
    return 2 * penalty * float(regression.objective_)


def approximation_error(
    distribution: str | Distribution,
    kernel: KernelLike,
    radius: float,
    *,
    function: Rule | None = None,
    points: int = _FACTORED_NODES,
) -> float:
    """How near the kernel's functions with ‖f‖ ≤ radius can come to a function g.

    It is the least root-mean-square distance between f and g, which the slides call I(g, R). There
    is no offset.

    Beyond a radius of about 1e6, rounding hides the functions that would do better, and the result
    is only an upper bound. The other parameters are those of `k_functional`.

    Examples
    --------
    The best line of slope at most 1 misses 3x by 2x, whose mean square on [−1, 1] is 4/3.

    >>> round(approximation_error("vee", "linear", 1, function=lambda X: 3 * X[:, 0]) ** 2, 3)
    1.333
    """
    radius = check_number("radius", radius, above=0)
    points = check_count("points", points, at_most=_MOST_FACTORED_NODES)
    distribution = as_distribution(distribution)
    space = Space.of(kernel, distribution)
    X, mass, g = _on_nodes(function, distribution, points)
    rows = space.rows(X)
    root_mass = np.sqrt(mass)
    with single_threaded_blas():
        features = NystromBasis.spanning(space.kernel, rows).features(
            rows
        )  # f = features·θ; ‖f‖ = |θ|
        return _least_residual(root_mass[:, None] * features, root_mass * g, radius)


def _on_nodes(
    function: Rule | None, distribution: Distribution, points: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The nodes, their masses, and the function's values there."""
    if function is None:
        function = Target(distribution, "f_q")
    nodes = Quadrature(distribution, points, sets=1)
    return nodes.X, nodes.mass.ravel(), decision_values(function, nodes.X)


def _least_residual(A: np.ndarray, target: np.ndarray, radius: float) -> float:
    """The least |A·θ − target| with |θ| ≤ radius: ridge regression, at the ridge that just fits."""
    directions, gains, _ = svd(A, full_matrices=False)
    wanted = directions.T @ target

    def theta(log_ridge: float) -> np.ndarray:
        return gains * wanted / (gains**2 + np.exp(log_ridge))

    def excess(log_ridge: float) -> float:
        return float(np.linalg.norm(theta(log_ridge))) - radius

    if not np.any(gains * wanted):  # no function of the kernel helps at all
        return sqrt(target @ target)
    log_ridge = np.log(_LEAST_RIDGE * gains[0] ** 2)
    if excess(log_ridge) > 0:
        ample = np.log(2 * np.linalg.norm(gains * wanted) / radius)  # |θ| is below radius/2 there
        log_ridge = brentq(excess, log_ridge, ample)
    return float(np.linalg.norm(directions @ (gains * theta(log_ridge)) - target))
