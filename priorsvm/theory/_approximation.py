"""What a kernel's functions can fit: a given function, or random signs."""

from collections.abc import Callable
from math import sqrt

import numpy as np
from scipy.linalg import svd
from scipy.optimize import brentq

from priorsvm._data.checks import check_bool, check_count, check_number
from priorsvm._estimators.svr import PriorSVR
from priorsvm._parallel import single_threaded_blas
from priorsvm._warnings import UnderfittingWarning, ignore_warnings
from priorsvm.exceptions import InputError
from priorsvm.kernels._base import Kernel, require_mercer
from priorsvm.kernels._expansion import Expansion, NystromBasis
from priorsvm.kernels._standard import KernelLike, Regional, as_kernel
from priorsvm.schemes._compiled import compile_scheme
from priorsvm.theory._distributions import Distribution, as_distribution
from priorsvm.theory._risks import ClassifierLike, SobolQuadrature, decision_values
from priorsvm.theory._targets import Target

DEFAULT_NODES = 2**12
TOLERANCE = 1e-5  # of the relative duality gap
_MIN_RIDGE = 1e-20  # of the largest eigenvalue; anything less is lost in rounding


def resolve_kernel(
    kernel: KernelLike, distribution: str | Distribution
) -> tuple[Kernel, Callable[[np.ndarray], np.ndarray]]:
    """The kernel with numeric parameters, and a map that adds any region indicators to points."""
    kernel, distribution = as_kernel(kernel), as_distribution(distribution)
    if kernel._needs_learning():
        raise InputError(
            f"The theory concerns a fixed kernel, but {kernel!r} is learned from the rows. "
            "Use one such as Gaussian(gamma=10)."
        )
    # On large samples, gamma="scale" tends to 1/(n_features · the variance of all entries).
    X = distribution._sobol_points(2**12)
    density = distribution._density(X)
    mean = np.average(X.mean(axis=1), weights=density)
    scale = float(1 / np.average(((X - mean) ** 2).sum(axis=1), weights=density))
    if not isinstance(kernel, Regional):
        kernel = kernel._resolved(scale, distribution.dimension)
        require_mercer(kernel, X[:256])
        return kernel, np.asarray
    if not (regions := compile_scheme(distribution.scheme).regions()):
        raise InputError('The kernel "region" needs a distribution with a region.')
    kernel = kernel._with_regions(scale, distribution.dimension, len(regions))
    return kernel, lambda X: np.column_stack([X, *(region.contains(X) for region in regions)])


def zero_if_negligible(mass: np.ndarray) -> np.ndarray:
    """The masses, with 0 for those too small to change a sum, which solvers may refuse."""
    return np.where(mass > np.finfo(float).eps, mass, 0)


def _discretise(
    distribution: str | Distribution, function: ClassifierLike | None, points: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Quadrature nodes, their masses, and the values there of the function or else of f_q."""
    nodes = SobolQuadrature(distribution, points, n_sets=1)
    g = decision_values(Target(distribution) if function is None else function, nodes.X)
    return nodes.X, nodes.mass.ravel(), g


def k_functional(
    distribution: str | Distribution,
    kernel: KernelLike,
    penalty: float,
    *,
    function: ClassifierLike | None = None,
    offset: bool = True,
    points: int = DEFAULT_NODES,
) -> float:
    """Compute the K-functional of a function g: the least E|F − g| + penalty·‖f‖², over all F.

    Take g = f_q and the penalty 1/(2C). Times the largest weight of a row, it then bounds
    `regularisation_error`.

    Parameters
    ----------
    distribution : str or Distribution
        The distribution of x.
    kernel : Kernel, str or callable
        A fixed kernel on unscaled x, such as `Gaussian(gamma=10)`.
    penalty : float
        The factor of the squared norm.
    function : callable, Target or fitted classifier, default=None
        The function g. None means the distribution's f_q.
    offset : bool, default=True
        Whether F has an intercept b.
    points : int, default=4096
        The number of weighted points that stand for the distribution.

    Returns
    -------
    float
        The minimum.

    References
    ----------
    .. [1] S. Chen and C. Gao, "Knowledge Integrated Classifier Design Based on Utility
       Optimization", Theorem 26.
    .. [2] Q. Wu and D.-X. Zhou, "Analysis of Support Vector Machine Classification", slides,
       Theorem 2.
    """
    penalty = check_number("penalty", penalty, above=0)
    kernel, encode = resolve_kernel(kernel, distribution)
    X, mass, g = _discretise(distribution, function, points)
    # This regression minimises ½‖f‖² + E|F − g|/(2·penalty): the same, divided by 2·penalty.
    regression = PriorSVR(
        C=1 / (2 * penalty * len(X)),
        epsilon=0,
        kernel=kernel,
        fit_intercept=check_bool("offset", offset),
        standardize=False,
        tol=TOLERANCE,
    )
    with ignore_warnings(UnderfittingWarning):
        regression.fit(encode(X), g, len(X) * zero_if_negligible(mass))
    return 2 * penalty * float(regression.objective_)


def approximation_error(
    distribution: str | Distribution,
    kernel: KernelLike,
    radius: float,
    *,
    function: ClassifierLike | None = None,
    points: int = 2**11,
) -> float:
    """Compute I(g, R), the least root-mean-square distance between g and an f with ‖f‖ ≤ R.

    There is no intercept.

    Parameters
    ----------
    distribution : str or Distribution
        The distribution of x.
    kernel : Kernel, str or callable
        A fixed kernel on unscaled x, such as `Gaussian(gamma=10)`.
    radius : float
        R. Beyond about 1e6, rounding hides the functions that would do better, and the result is
        only an upper bound.
    function : callable, Target or fitted classifier, default=None
        The function g. None means the distribution's f_q.
    points : int, default=2048
        The number of weighted points that stand for the distribution. It is at most 8192, since
        their whole kernel matrix is factorised.

    Returns
    -------
    float
        The distance.

    References
    ----------
    .. [1] Q. Wu and D.-X. Zhou, "Analysis of Support Vector Machine Classification", slides,
       Example 4.

    Examples
    --------
    The best line of slope at most 1 misses 3x by 2x, whose mean square on [−1, 1] is 4/3.

    >>> round(approximation_error("vee", "linear", 1, function=lambda X: 3 * X[:, 0]) ** 2, 3)
    1.333
    """
    radius = check_number("radius", radius, above=0)
    kernel, encode = resolve_kernel(kernel, distribution)
    X, mass, g = _discretise(distribution, function, check_count("points", points, at_most=2**13))
    rows, root_mass = encode(X), np.sqrt(mass)
    with single_threaded_blas():
        features = NystromBasis.spanning(kernel, rows).features(rows)  # f = features·θ; ‖f‖ = |θ|
        return _least_residual(root_mass[:, None] * features, root_mass * g, radius)


def _least_residual(A: np.ndarray, b: np.ndarray, radius: float) -> float:
    """The least |A·θ − b| with |θ| ≤ radius: ridge regression, with the least feasible ridge."""
    U, s, _ = svd(A, full_matrices=False)
    gradient = s * (U.T @ b)
    if not gradient.any():  # θ = 0 is optimal
        return sqrt(b @ b)

    def theta(log_ridge: float) -> np.ndarray:
        return gradient / (s**2 + np.exp(log_ridge))

    log_ridge = np.log(_MIN_RIDGE * s[0] ** 2)
    if np.linalg.norm(theta(log_ridge)) > radius:
        feasible = np.log(2 * np.linalg.norm(gradient) / radius)  # |θ| is below radius/2 there
        log_ridge = brentq(lambda t: np.linalg.norm(theta(t)) - radius, log_ridge, feasible)
    return float(np.linalg.norm(U @ (s * theta(log_ridge)) - b))


def rademacher_average(
    distribution: str | Distribution,
    kernel: KernelLike,
    m: int,
    radius: float = 1.0,
    *,
    draws: int = 1000,
    seed: int = 0,
) -> float:
    """Estimate the Rademacher average of the ball ‖f‖ ≤ R: the mean of sup |Σ σ_i·f(x_i)|/m.

    The x_i are m draws from the distribution, and the σ_i are random signs. The supremum is
    R·‖Σ σ_i·K(x_i, ·)‖/m exactly. Its mean is at most κ·R/√m, with κ² = sup K(x, x).

    Parameters
    ----------
    distribution : str or Distribution
        The distribution of x.
    kernel : Kernel, str or callable
        A fixed kernel on unscaled x, such as `Gaussian(gamma=10)`.
    m : int
        The sample size.
    radius : float, default=1.0
        The radius R.
    draws : int, default=1000
        The number of samples of points and signs. The relative standard error is at most 1/√draws
        for a kernel with constant K(x, x).
    seed : int, default=0
        The seed of those samples.

    Returns
    -------
    float
        The Monte Carlo estimate.

    References
    ----------
    .. [1] S. Chen and C. Gao, "Knowledge Integrated Classifier Design Based on Utility
       Optimization", Definition 18.
    """
    kernel, encode = resolve_kernel(kernel, distribution)
    m = check_count("m", m)
    radius = check_number("radius", radius, above=0)
    draws = check_count("draws", draws)
    random = np.random.default_rng(check_count("seed", seed, at_least=0))
    X = encode(as_distribution(distribution)._random_points(draws * m, random))
    samples = np.split(X, draws)
    sums = (Expansion.of(kernel, rows, random.choice([-1.0, 1.0], m)) for rows in samples)
    return radius * float(np.mean([sqrt(max(f.squared_norm(), 0)) for f in sums])) / m
