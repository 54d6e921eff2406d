"""What a scheme's fits aim at under a loss, or why that is not known.

The expected loss at x is convex in F(x), so its minimiser has the sign towards which the loss falls
at F(x) = 0. There a row with weight w and margin r > 0 pulls towards its label in proportion to
w·r^(q−1), where q is the slack power. A row with r < 0 is content, and does not pull.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
from sklearn.base import BaseEstimator

from priorsvm._data.checks import check_number
from priorsvm._data.conversion import as_table
from priorsvm._data.table import Table
from priorsvm._estimators.decider import BasePolicyClassifier
from priorsvm._estimators.svc import PriorSVC
from priorsvm.exceptions import InputError
from priorsvm.kernels._standard import (
    Gaussian,
    GaussianMixture,
    Laplacian,
    Regional,
    Spline,
    as_kernel,
)
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._compiled import CompiledScheme, compile_scheme
from priorsvm.schemes._knowledge import Sample
from priorsvm.schemes._rate_constraints import Guarantee
from priorsvm.schemes._registry import as_scheme
from priorsvm.schemes._rules.mesh import MeshRule
from priorsvm.theory._distributions import Distribution

_Pulls = Callable[[Sample], np.ndarray]  # how hard each row pulls towards its label

_UNIVERSAL = (Gaussian, GaussianMixture, Laplacian, Regional, Spline)  # they approximate any rule
_POINTS_FOR_UNIT = 2**14


class UnknownLimit(InputError):
    """The limit does not follow from what is known of a scheme or a classifier."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"The limit is unknown: {reason}.")


def hinge_threshold(
    scheme: Scheme, distribution: Distribution, X: np.ndarray, slack_power: float = 1
) -> np.ndarray:
    """The P(y = +1 | x) from which the scheme's target flags each row, under the hinge loss."""
    if type(scheme).threshold is not Scheme.threshold and slack_power == 1:
        confidence, share = distribution._confidences(X), distribution._positive_share
        return scheme.threshold(X, confidence=confidence, positive_share=share)  # a plug-in's own
    compiled = compile_scheme(scheme)
    table = as_table(X)
    of_meshes = _pull_of_meshes(compiled, distribution, table)
    pulls = partial(_hinge_pulls, compiled, slack_power)
    return _balance(*_pulls_of_classes(compiled, distribution, X, pulls), of_meshes)


def threshold_of_model(
    model: BaseEstimator, distribution: Distribution, X: np.ndarray
) -> np.ndarray:
    """The same for a classifier, under its own scheme and loss."""
    if not isinstance(model, BasePolicyClassifier):
        raise UnknownLimit(f"{type(model).__name__} has no scheme")
    if model.pos_label not in (None, 1) or getattr(model, "ignore", None) is not None:
        raise UnknownLimit("the classifier sets pos_label or ignores columns")
    scheme = as_scheme(model.scheme)
    loss = getattr(model, "loss", "logistic")  # a borrowed classifier gives risks too
    if loss == "hinge":
        power = check_number("slack_power", getattr(model, "slack_power", 1), at_least=1)
        return hinge_threshold(scheme, distribution, X, power)
    if loss != "logistic":
        raise UnknownLimit("the loss is neither the hinge nor the logistic")
    compiled = compile_scheme(scheme)
    if _pull_of_meshes(compiled, distribution, as_table(X)).any():
        raise UnknownLimit("a growing mesh bends the risks")
    pulls = partial(_stakes, compiled)
    return _balance(*_pulls_of_classes(compiled, distribution, X, pulls), of_meshes=0.0)


def can_reach_any_rule(model: BaseEstimator) -> bool:
    """Whether the classifier's functions are known to come as near as one likes to any target."""
    if not hasattr(model, "kernel") or getattr(model, "landmarks", None) is not None:
        return False
    kernel = model._effective_kernel() if isinstance(model, PriorSVC) else model.kernel
    return type(as_kernel(kernel)) in _UNIVERSAL


def _hinge_pulls(scheme: CompiledScheme, slack_power: float, sample: Sample) -> np.ndarray:
    weight = scheme.weights(sample)
    margin = scheme.margins(sample)
    if slack_power == 1 and np.any((margin == 0) & (weight > 0)):
        raise UnknownLimit("a margin of 0 can hold F at 0, where it has no sign")
    return np.where(margin > 0, weight * np.abs(margin) ** (slack_power - 1), 0)


def _stakes(scheme: CompiledScheme, sample: Sample) -> np.ndarray:
    """A model of the risks learns from the rows' counts, and then decides by the costs."""
    at_stake = scheme.cost_matrix(sample.X).error_costs(sample.y > 0)
    return scheme.frequency_weights(sample) * np.maximum(at_stake, 0)


def _pulls_of_classes(
    scheme: CompiledScheme, distribution: Distribution, X: np.ndarray, pulls: _Pulls
) -> tuple[np.ndarray, np.ndarray]:
    """The mean pull of a negative at each point, and of a positive, over their confidences."""
    table = as_table(X)
    ones = np.ones(len(table))
    share = distribution._positive_share

    def mean_pull(label: int, confidences: np.ndarray) -> np.ndarray:
        values = confidences if scheme.uses_confidence else [1.0]
        samples = (Sample(table, label * ones, ones, value * ones, share) for value in values)
        return np.mean([pulls(sample) for sample in samples], axis=0)

    of_negatives, of_positives = distribution._confidences(X)
    return mean_pull(-1, of_negatives), mean_pull(+1, of_positives)


def _pull_of_meshes(scheme: CompiledScheme, distribution: Distribution, table: Table) -> np.ndarray:
    """The signed pull of the meshes per training row. Refuses all other knowledge."""
    if scheme.actions is not None:
        raise UnknownLimit("a table of actions has no single threshold")
    for term in scheme.terms:
        if not _is_understood(term):
            raise UnknownLimit(f"no formula says what {term.get_name()!r} does to it")
    pull = np.zeros(len(table)) + scheme._mesh_density(table)
    if not pull.any():
        return pull
    # Costs that are formulas count in units of their mean over the rows at hand, and meshes do not.
    X = distribution._spread(_POINTS_FOR_UNIT)
    true_unit = _unit(scheme, as_table(X), distribution._density(X))
    return pull * true_unit / _unit(scheme, table, np.ones(len(table)))


def _unit(scheme: CompiledScheme, table: Table, weight: np.ndarray) -> float:
    ones = np.ones(len(table))
    sample = Sample(table, ones, weight, ones, positive_share=1.0)
    return scheme._cost_unit(sample)


def _is_understood(term: Scheme) -> bool:
    """Whether its effect with unlimited data is known."""
    if term._defines("knowledge") or isinstance(term, Guarantee):
        return False
    if term._defines("meshes"):
        fades = isinstance(term, MeshRule)  # its mesh has a fixed size
        return fades or type(term)._mesh_density is not Scheme._mesh_density
    return all(map(_is_understood, term.get_parts()))


def _balance(
    negative: np.ndarray, positive: np.ndarray, of_meshes: np.ndarray | float
) -> np.ndarray:
    """The η at which η·positive + of_meshes = (1 − η)·negative."""
    if np.any((negative + positive == 0) & (of_meshes == 0)):
        raise UnknownLimit("at some x no row pulls either way, so the kernel decides there")
    with np.errstate(divide="ignore"):
        return (negative - of_meshes) / (negative + positive)
