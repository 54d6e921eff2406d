"""The rule that each scheme tends to, as a classifier."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, clone

from priorsvm._data.checks import check_number
from priorsvm._data.conversion import as_table
from priorsvm._data.table import Table
from priorsvm._data.unique_rows import row_keys
from priorsvm._expressions.region import Region, RegionLike
from priorsvm.exceptions import InputError
from priorsvm.schemes._base import ElementaryScheme, Scheme
from priorsvm.schemes._compiled import compile_scheme
from priorsvm.schemes._confidence import WuSrihari
from priorsvm.schemes._cost_matrix import CostMatrix
from priorsvm.schemes._costs import Lin, Original
from priorsvm.schemes._knowledge import AuditEntry, Mesh, Sample, label_of
from priorsvm.schemes._registry import as_scheme
from priorsvm.theory._distributions import Distribution, as_distribution
from priorsvm.theory._limits import (
    hinge_threshold,
    threshold_of_model,
)

_ROWS_FOR_A_SEED = 4


class Target(ClassifierMixin, BaseEstimator):
    """An ideal classifier, which knows P(y = +1 | x). It needs no fitting, and ties go to +1.

    Parameters
    ----------
    distribution : str or Distribution
    rule : {"f_c", "f_q'", "f_q"}, str, Scheme or classifier
        The best rule for the error, for the distribution's class costs, or for its utility. Or the
        limit of a scheme under the hinge loss, which may be a sum or a plug-in. Or what a
        priorsvm classifier aims at under its own scheme and loss. A limit that no formula gives is
        refused.

    Examples
    --------
    >>> Target("vee", "f_q").predict([[-0.2], [0.2]]).tolist()
    [-1, 1]
    """

    classes_ = np.array([-1, 1])

    def __init__(self, distribution: str | Distribution, rule: str | BaseEstimator = "f_q") -> None:
        self.distribution = distribution
        self.rule = rule

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def fit(self, X: Any = None, y: Any = None) -> Target:
        """Does nothing, so that a target can stand wherever a classifier can."""
        return self

    def threshold(self, X: Any) -> np.ndarray:
        """The value of P(y = +1 | x) from which each row is flagged."""
        distribution = as_distribution(self.distribution)
        if self.rule == "f_c":
            return np.full(len(X), 0.5)
        if self.rule == "f_q'":
            class_costs = compile_scheme(distribution.scheme).class_costs()
            return _break_even(distribution, CostMatrix.binary(len(X), 0.0, *class_costs, 0.0))
        if self.rule == "f_q":
            return _break_even(
                distribution, compile_scheme(distribution.scheme).cost_matrix(as_table(X))
            )
        return _limit_of(self.rule, distribution, np.asarray(X, dtype=float))

    def predict(self, X: Any) -> np.ndarray:
        """+1 or −1 for each row."""
        distribution = as_distribution(self.distribution)
        X = np.asarray(X, dtype=float)
        if X.ndim != 2 or X.shape[1] != distribution.dimension:
            raise InputError(f"X must have shape (rows, {distribution.dimension}); got {X.shape}.")
        return np.where(distribution._eta(X) >= self.threshold(X), 1, -1)

    def decision_function(self, X: Any) -> np.ndarray:
        """The same as `predict`: these values also minimise the hinge risk."""
        return self.predict(X).astype(float)


def _break_even(distribution: Distribution, costs: CostMatrix) -> np.ndarray:
    """The P(y = +1 | x) at which flagging costs as much as not flagging."""
    of_negatives, of_positives = class_factors(distribution)
    false_alarm = of_negatives * costs.fp
    miss = of_positives * costs.fn
    return false_alarm / (false_alarm + miss)


def _limit_of(rule: str | BaseEstimator, distribution: Distribution, X: np.ndarray) -> np.ndarray:
    """The threshold that a scheme or a classifier aims at, on samples from the distribution."""
    if isinstance(rule, BaseEstimator) and not isinstance(rule, Scheme):
        return threshold_of_model(rule, distribution, X)
    return hinge_threshold(as_scheme(rule), distribution, X)


def class_factors(distribution: Distribution) -> tuple[float, float]:
    """How much commoner negatives and positives are in the population than in the samples."""
    if (prevalence := compile_scheme(distribution.scheme).prevalence) is None:
        return 1.0, 1.0
    share = distribution._positive_share
    return (1 - prevalence) / (1 - share), prevalence / share


class GrowingMesh(ElementaryScheme):
    """Mangasarian–Wild with a mesh that grows with the sample, and so never fades.

    The mesh is the made-up rows by which a rule joins the training data. For m training rows it
    draws `rate`·m points from the distribution and keeps those in the region. The threshold there
    moves from ½ to (1 − rate·weight)/2, or for the negative side to (1 + rate·weight)/2.

    Parameters
    ----------
    distribution : str or Distribution
    region : str, Region or callable
    rate : float
    side : {"positive", "negative"}
    weight : float
    """

    def __init__(
        self,
        distribution: str | Distribution,
        region: RegionLike,
        rate: float = 0.4,
        side: str = "positive",
        weight: float = 1,
    ) -> None:
        self.distribution = distribution
        self.region = region
        self.rate = rate
        self.side = side
        self.weight = weight

    def check_params(self) -> None:
        check_number("rate", self.rate, above=0)
        check_number("weight", self.weight, at_least=0)
        Region(self.region)
        label_of(self.side)

    def get_name(self) -> str:
        return f"{Region(self.region)} implies {self.side}"

    def _audit_entry(self, region: Region, table: Table) -> AuditEntry:
        return AuditEntry(region, self.side, asserts=label_of(self.side))

    def meshes(self, sample: Sample) -> list[Mesh]:
        seed = row_keys(sample.X[:_ROWS_FOR_A_SEED])  # a new mesh for each new sample
        random = np.random.default_rng(seed)
        count = max(round(self.rate * sample.weight.sum()), 1)
        points = as_distribution(self.distribution)._draw(count, random)
        points = points[self.covers(as_table(points))]
        if not len(points):
            return []
        return [Mesh(points, label_of(self.side), self.weight, Region(self.region))]

    def _mesh_density(self, table: Table) -> np.ndarray:
        return label_of(self.side) * self.rate * self.weight * self.covers(table)


def standard_schemes(distribution: str | Distribution) -> dict[str, Scheme]:
    """The five schemes and the printed utility SVM, with the distribution's costs and region.

    Those that need a region are left out if the distribution has none.
    """
    distribution = as_distribution(distribution)
    stated = distribution.scheme
    scheme = compile_scheme(stated)
    schemes = {
        "original": Original(),
        "lin": Lin(*stated.class_costs(), prevalence=scheme.prevalence),
        "wu_srihari": WuSrihari(),
    }
    parameters = stated.get_params(deep=False)
    if "as_printed" in parameters:  # the paper's own scheme, with one region
        mesh = GrowingMesh(distribution, parameters["region"], side=parameters["side"])
        schemes["mangasarian_wild"] = mesh
        schemes["utility_printed"] = clone(stated).set_params(as_printed=True)
    if stated.regions():
        schemes["utility"] = stated
    return schemes
