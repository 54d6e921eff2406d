"""The SVM with unlimited data: f_{K,C}, and what the penalty costs it, D(C).

With unlimited data the training loss is the hinge risk E(F). A quadrature turns that into a sum,
with a positive and a negative row at each node, so the usual solvers and certificate apply.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from priorsvm._data.checks import check_bool, check_number
from priorsvm._data.conversion import as_table
from priorsvm._estimators.svc import PriorSVC
from priorsvm._expressions.region import Region
from priorsvm._warnings import UnderfittingWarning, ignore_warnings
from priorsvm.exceptions import InputError
from priorsvm.kernels._standard import KernelLike
from priorsvm.schemes._base import ElementaryScheme, Scheme
from priorsvm.schemes._compiled import CompiledScheme, compile_scheme
from priorsvm.schemes._costs import Prevalence
from priorsvm.schemes._knowledge import Sample
from priorsvm.theory._ball import minimise_in_ball
from priorsvm.theory._bounds import rkhs_norm
from priorsvm.theory._distributions import Distribution, as_distribution
from priorsvm.theory._population import Quadrature, decision_values
from priorsvm.theory._space import Space

NODES = 2**12
TOLERANCE = 1e-5  # of the relative duality gap


def population_solution(
    distribution: str | Distribution,
    kernel: KernelLike,
    C: float,
    *,
    radius: float | None = None,
    offset: bool = True,
    points: int = NODES,
) -> PriorSVC:
    """The SVM that unlimited data would give at this C, as a fitted model: the paper's f_{K,C}.

    It is the F = f + b that minimises E(F) + ‖f‖²/(2C), where E is the hinge risk. Fits tend to
    this function as m grows, if the papers' C stays fixed, so that the estimator's is C/m.

    Parameters
    ----------
    distribution : str or Distribution
    kernel : Kernel, str or callable
        On unscaled x, such as `Gaussian(gamma=10)`.
    C : float
        The papers' C.
    radius : float, optional
        Also require ‖f‖ ≤ radius. With `C=inf`, that gives the best function in the ball.
    offset : bool
        Whether there is a b.
    points : int
        How many weighted points stand in for the distribution. A narrow kernel or a large C needs
        more; double them to check.

    Examples
    --------
    >>> from priorsvm.kernels import Gaussian
    >>> population_solution("vee", Gaussian(10), C=100).predict([[-0.2], [0.5]]).tolist()
    [-1, 1]
    """
    C = check_number("C", C, above=0, infinite=radius is not None)
    if radius is not None:
        radius = check_number("radius", radius, above=0)
    distribution = as_distribution(distribution)
    Space.of(kernel, distribution)  # refuses a kernel that is not fixed
    scheme = _costs_alone(distribution.scheme)
    nodes = Quadrature(distribution, points, sets=1)
    X, y, weight = _rows(nodes, distribution)
    model = PriorSVC(
        scheme,
        kernel=kernel,
        fit_intercept=check_bool("offset", offset),
        standardize=False,
        tol=TOLERANCE,
    )
    if np.isfinite(C):
        # At F = 0 every slack is 1. So this C makes the loss there, and anywhere, C·E(F).
        risk_at_zero = nodes.mean(nodes.alarm + nodes.fn)
        model.set_params(C=C * risk_at_zero / _total_weight(scheme, X, y, weight))
        with ignore_warnings(UnderfittingWarning):
            model.fit(X, y, weight)
        if radius is None or rkhs_norm(model) <= radius:
            return model
    assert radius is not None
    return minimise_in_ball(model, X, y, radius, sample_weight=weight)


def regularisation_error(
    distribution: str | Distribution,
    kernel: KernelLike,
    C: float,
    *,
    offset: bool = True,
    points: int = NODES,
) -> float:
    """What the penalty on ‖f‖ costs even with unlimited data: the paper's D(C).

    It is the least value of E(F) − E(f_q) + ‖f‖²/(2C), which `population_solution` attains. It
    falls as C grows, and to 0 if the kernel can approximate f_q. The parameters are those of
    `population_solution`.
    """
    solution = population_solution(distribution, kernel, C, offset=offset, points=points)
    nodes = Quadrature(as_distribution(distribution), points, sets=1)
    hinge_risk = nodes.mean(nodes.hinge_losses(decision_values(solution, nodes.X)))
    return hinge_risk - nodes.least_hinge_risk + rkhs_norm(solution) ** 2 / (2 * C)


def _rows(
    nodes: Quadrature, distribution: Distribution
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """X, y and sample weights of mean 1 that stand for the distribution: each node, twice."""
    eta = distribution._eta(nodes.X)
    mass = nodes.mass.ravel()
    by_class = [without_dust(mass * (1 - eta)), without_dust(mass * eta)]
    if not all(weight.any() for weight in by_class):
        raise InputError("The distribution has only one class, so there is nothing to solve.")
    X = np.vstack([nodes.X, nodes.X])
    y = np.repeat([-1, 1], len(mass))
    return X, y, len(y) * np.concatenate(by_class)


def without_dust(mass: np.ndarray) -> np.ndarray:
    """The masses, with 0 for those too small to change a sum. Solvers refuse the tiniest."""
    return np.where(mass > np.finfo(float).eps, mass, 0)


def _total_weight(scheme: Scheme, X: np.ndarray, y: np.ndarray, weight: np.ndarray) -> float:
    """The sum of the weights in a fit, whose unit of cost need not be the utility's."""
    positive_share = float(np.average(y > 0, weights=weight))
    sample = Sample(as_table(X), y, weight, np.ones(len(y)), positive_share)
    return float(weight @ compile_scheme(scheme).weights(sample))


def _costs_alone(scheme: Scheme) -> Scheme:
    """The scheme, less all that plays no part in the hinge risk, such as rules."""
    whole = compile_scheme(scheme)
    costs = whole.costs_only() + CompiledScheme(tuple(whole.all(Prevalence)))
    return scheme if costs.terms == whole.terms else costs + _Regions(whole.regions())


@dataclass(frozen=True, eq=False)
class _Regions(ElementaryScheme):
    """Regions of which nothing is said, for a kernel that sees them."""

    stated: list[Region]

    def regions(self) -> list[Region]:
        return self.stated
