"""What a kernel's functions can fit, under a penalty on their norm or within a ball."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from math import sqrt
from typing import Any, TypeVar

import numpy as np
from scipy.linalg import svd
from scipy.optimize import brentq
from sklearn.base import clone

from priorsvm._data.checks import check_bool, check_count, check_number, check_sample_weight
from priorsvm._data.conversion import as_table
from priorsvm._data.encoder import Encoder
from priorsvm._estimators.svc import PriorSVC
from priorsvm._estimators.svr import PriorSVR
from priorsvm._expressions.region import Region
from priorsvm._parallel import single_threaded_blas
from priorsvm._warnings import UnderfittingWarning, ignore_warnings
from priorsvm.exceptions import InputError
from priorsvm.kernels._base import Kernel, require_mercer
from priorsvm.kernels._expansion import Expansion, NystromBasis
from priorsvm.kernels._standard import KernelLike, Regional, as_kernel
from priorsvm.schemes._base import ElementaryScheme, Scheme
from priorsvm.schemes._canonical import CanonicalScheme, canonicalize
from priorsvm.schemes._costs import Prevalence
from priorsvm.schemes._knowledge import Sample
from priorsvm.theory._bounds import rkhs_norm
from priorsvm.theory._distributions import Distribution, as_distribution
from priorsvm.theory._risks import ClassifierLike, SobolQuadrature, decision_values
from priorsvm.theory._targets import Target

_SVM = TypeVar("_SVM", PriorSVC, PriorSVR)

_DEFAULT_NODES = 2**12
_TOLERANCE = 1e-5  # of the relative duality gap
_MIN_RIDGE = 1e-20  # of the largest eigenvalue; anything less is lost in rounding


def _resolve_kernel(
    kernel: KernelLike, distribution: str | Distribution
) -> tuple[Kernel, Callable[[np.ndarray], np.ndarray]]:
    """The kernel with numeric parameters, and a map that adds any region indicators to points."""
    kernel, distribution = as_kernel(kernel), as_distribution(distribution)
    if kernel._needs_learning():
        raise InputError(
            f"The theory concerns a fixed kernel, but {kernel!r} is learned from the rows. "
            "Use one such as Gaussian(gamma=10)."
        )
    X = distribution._sobol_points(2**12)
    scale = Encoder.imputing(as_table(X), distribution._density(X)).gamma  # as on a large sample
    if not isinstance(kernel, Regional):
        kernel = kernel._resolved(scale, distribution.dimension)
        require_mercer(kernel, X[:256])
        return kernel, np.asarray
    if not (regions := canonicalize(distribution.scheme).regions()):
        raise InputError('The kernel "region" needs a distribution with a region.')
    kernel = kernel._with_regions(scale, distribution.dimension, len(regions))
    return kernel, lambda X: np.column_stack([X, *(region.contains(X) for region in regions)])


def _zero_if_negligible(mass: np.ndarray) -> np.ndarray:
    """The masses, with 0 for those too small to change a sum, which solvers may refuse."""
    return np.where(mass > np.finfo(float).eps, mass, 0)


def _discretise(
    distribution: str | Distribution, function: ClassifierLike | None, points: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Quadrature nodes, their masses, and the values there of the function or else of f_q."""
    nodes = SobolQuadrature(distribution, points, n_sets=1)
    g = decision_values(Target(distribution) if function is None else function, nodes.X)
    return nodes.X, nodes.mass.ravel(), g


def population_solution(
    distribution: str | Distribution,
    kernel: KernelLike,
    C: float,
    *,
    radius: float | None = None,
    offset: bool = True,
    points: int = _DEFAULT_NODES,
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
    _resolve_kernel(kernel, distribution)  # refuses a kernel that is not fixed

    nodes = SobolQuadrature(distribution, points, n_sets=1)
    eta = distribution._eta(nodes.X)
    by_class = _zero_if_negligible(nodes.mass * [1 - eta, eta])
    if not by_class.any(axis=1).all():
        raise InputError("The distribution has only one class, so there is nothing to solve.")
    X, y = np.vstack([nodes.X, nodes.X]), np.repeat([-1, 1], len(eta))
    weight = len(y) * by_class.ravel()

    scheme = _costs_and_regions(distribution.scheme)
    offset = check_bool("offset", offset)
    model = PriorSVC(scheme, kernel=kernel, fit_intercept=offset, standardize=False, tol=_TOLERANCE)
    if np.isfinite(C):
        # A fit's unit of cost need not be the utility's. At F = 0 every slack is 1, so this C makes
        # the loss there, and anywhere, C·E(F).
        share = float(np.average(y > 0, weights=weight))
        sample = Sample(as_table(X), y, weight, np.ones(len(y)), share)
        loss_at_zero = float(weight @ canonicalize(scheme).weights(sample))
        model.set_params(C=C * nodes.mean(nodes.fp + nodes.fn) / loss_at_zero)
        with ignore_warnings(UnderfittingWarning):
            model.fit(X, y, weight)
        if np.isinf(radius) or rkhs_norm(model) <= radius:
            return model
    return minimise_in_ball(model, X, y, radius, sample_weight=weight)


def _costs_and_regions(scheme: Scheme) -> Scheme:
    """The scheme, less all that plays no part in the hinge risk, such as rules."""
    whole = canonicalize(scheme)
    costs = whole.costs_only() + CanonicalScheme(tuple(whole.all(Prevalence)))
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
    points: int = _DEFAULT_NODES,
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


def k_functional(
    distribution: str | Distribution,
    kernel: KernelLike,
    penalty: float,
    *,
    function: ClassifierLike | None = None,
    offset: bool = True,
    points: int = _DEFAULT_NODES,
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
    kernel, encode = _resolve_kernel(kernel, distribution)
    X, mass, g = _discretise(distribution, function, points)
    # This regression minimises ½‖f‖² + E|F − g|/(2·penalty): the same, divided by 2·penalty.
    regression = PriorSVR(
        C=1 / (2 * penalty * len(X)),
        epsilon=0,
        kernel=kernel,
        fit_intercept=check_bool("offset", offset),
        standardize=False,
        tol=_TOLERANCE,
    )
    with ignore_warnings(UnderfittingWarning):
        regression.fit(encode(X), g, len(X) * _zero_if_negligible(mass))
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
    kernel, encode = _resolve_kernel(kernel, distribution)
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
    kernel, encode = _resolve_kernel(kernel, distribution)
    m = check_count("m", m)
    radius = check_number("radius", radius, above=0)
    draws = check_count("draws", draws)
    random = np.random.default_rng(check_count("seed", seed, at_least=0))
    X = encode(as_distribution(distribution)._random_points(draws * m, random))
    samples = np.split(X, draws)
    sums = (Expansion.of(kernel, rows, random.choice([-1.0, 1.0], m)) for rows in samples)
    return radius * float(np.mean([sqrt(max(f.squared_norm(), 0)) for f in sums])) / m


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
    weight, counts = (
        check_sample_weight(fit_arguments.get(name), len(y)) for name in ("sample_weight", "counts")
    )
    return weight @ counts or 1


def _find_root(increasing: Callable[[float], float], low: float, high: float) -> float | None:
    """The root of a function of log C, if it lies within the limits. Unit steps bracket it."""
    step = -1 if increasing(0.0) > 0 else 1
    start = 0.0
    while low <= start + step <= high:
        if (increasing(start + step) > 0) == (step > 0):
            return brentq(increasing, start, start + step, xtol=1e-5)
        start += step
    return None
