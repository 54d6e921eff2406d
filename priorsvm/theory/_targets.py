"""The rule that each scheme tends to with unlimited data, or why that is not known.

The expected loss at x is convex in F(x), so its minimiser has the sign towards which the loss falls
at F(x) = 0. There the loss of a row with weight w and margin r > 0 has a slope proportional to
w·r^(q−1), where q is the slack power. With r < 0 the slope is 0.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, clone

from priorsvm._data.checks import check_number
from priorsvm._data.conversion import as_table
from priorsvm._data.table import Table, TableLike
from priorsvm._data.unique_rows import row_hashes
from priorsvm._estimators.classifier import BasePolicyClassifier
from priorsvm._expressions.region import Region, RegionLike
from priorsvm.exceptions import InputError
from priorsvm.schemes._base import ElementaryScheme, Scheme
from priorsvm.schemes._canonical import CanonicalScheme, canonicalize
from priorsvm.schemes._confidence import WuSrihari
from priorsvm.schemes._costs import Lin, Original
from priorsvm.schemes._knowledge import AuditEntry, Mesh, Sample, label_of
from priorsvm.schemes._registry import as_scheme
from priorsvm.schemes._weights import cost_unit, mean_by_label, mesh_density
from priorsvm.theory._distributions import Distribution, as_distribution

BAYES_RULES = ("f_c", "f_q'", "f_q")


class UnknownLimitError(InputError):
    """The limit does not follow from what is known of a scheme or a classifier."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"The limit is unknown: {reason}.")


class Target(ClassifierMixin, BaseEstimator):
    """An ideal classifier, which knows P(y = +1 | x). It needs no fitting, and ties go to +1.

    Parameters
    ----------
    distribution : str or Distribution
        The distribution of the data.
    rule : {"f_c", "f_q'", "f_q"}, str, Scheme or classifier, default="f_q"
        The Bayes rule for the error, for the distribution's class costs, or for its utility. Or the
        limit of a scheme under the hinge loss, which may be a sum or a plug-in. Or the limit of a
        priorsvm classifier under its own scheme and loss. A limit that no formula gives raises
        `InputError` when it is used. Beliefs do not move a limit, since the data outweighs them.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
        The labels, −1 and +1.

    References
    ----------
    .. [1] S. Chen and C. Gao, "Knowledge Integrated Classifier Design Based on Utility
       Optimization", Definition 5, equation (13), and Sections 4.1 and 4.2.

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

    def fit(self, X: TableLike = None, y: Any = None) -> Target:
        """Do nothing, so that a target can stand wherever a classifier can.

        Parameters
        ----------
        X, y : array-like, default=None
            Ignored.

        Returns
        -------
        Target
            This object.
        """
        return self

    def threshold(self, X: TableLike) -> np.ndarray:
        """Compute the value of P(y = +1 | x) from which the prediction is +1.

        Parameters
        ----------
        X : array-like of shape (n_samples, dimension)
            The points.

        Returns
        -------
        ndarray of shape (n_samples,)
            The threshold at each point.
        """
        distribution = as_distribution(self.distribution)
        if self.rule == "f_c":
            fp, fn = 1, 1
        elif self.rule == "f_q'":
            fp, fn = distribution._class_weights() * distribution.scheme.class_costs()
        elif self.rule == "f_q":
            fp, fn = distribution._error_costs(X)
        else:
            return _limit_threshold(self.rule, distribution, np.asarray(X, dtype=float))
        return np.full(len(X), fp / (fp + fn))

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Predict the label of each point.

        Parameters
        ----------
        X : array-like of shape (n_samples, dimension)
            The points.

        Returns
        -------
        ndarray of shape (n_samples,)
            The labels, ±1.
        """
        distribution = as_distribution(self.distribution)
        X = np.asarray(X, dtype=float)
        if X.shape[1:] != (distribution.dimension,):
            raise InputError(f"X must have shape (rows, {distribution.dimension}); got {X.shape}.")
        return np.where(distribution._eta(X) >= self.threshold(X), 1, -1)

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Compute the decision values that minimise the hinge risk, which equal the labels.

        Parameters
        ----------
        X : array-like of shape (n_samples, dimension)
            The points.

        Returns
        -------
        ndarray of shape (n_samples,)
            The values of `predict`, as floats.
        """
        return self.predict(X).astype(float)


def _scheme_and_slack_power(rule: str | BaseEstimator) -> tuple[Scheme, float | None]:
    """The power is None for a classifier that estimates probabilities."""
    if isinstance(rule, Scheme) or not isinstance(rule, BaseEstimator):
        return as_scheme(rule), 1
    if not isinstance(rule, BasePolicyClassifier):
        raise UnknownLimitError(f"{type(rule).__name__} has no scheme")
    if rule.pos_label not in (None, 1) or getattr(rule, "ignore", None) is not None:
        raise UnknownLimitError("the classifier sets pos_label or ignores columns")
    loss = getattr(rule, "loss", "logistic")  # a wrapped classifier gives probabilities too
    if loss not in ("hinge", "logistic"):
        raise UnknownLimitError("the loss is neither the hinge nor the logistic")
    power = check_number("slack_power", getattr(rule, "slack_power", 1), at_least=1)
    return as_scheme(rule.scheme), power if loss == "hinge" else None


def _limit_threshold(
    rule: str | BaseEstimator, distribution: Distribution, X: np.ndarray
) -> np.ndarray:
    """The P(y = +1 | x) at which the slopes of the losses and of the meshes cancel at F = 0."""
    given, power = _scheme_and_slack_power(rule)
    confidence, share = distribution._confidence_nodes(X), distribution._positive_share
    if type(given).threshold is not Scheme.threshold and power == 1:  # a plug-in states its own
        return given.threshold(X, confidence=confidence, positive_share=share)
    scheme = canonicalize(given)
    if scheme.actions is not None:
        raise UnknownLimitError("a table of actions has no single threshold")
    if unknown := scheme.terms_without_known_limit:
        raise UnknownLimitError(f"no formula says what {unknown[0].get_name()!r} does to it")

    table = as_table(X)
    meshes = mesh_density(scheme, table)
    if meshes.any():
        if power is None:
            raise UnknownLimitError("a growing mesh biases the probabilities")
        # Cost formulas count in units of their mean over the rows at hand, and meshes do not.
        points = distribution._sobol_points(2**14)
        meshes *= _cost_unit(scheme, points, distribution._density(points))
        meshes /= _cost_unit(scheme, X, np.ones(len(X)))

    def slope(sample: Sample) -> np.ndarray:
        if power is None:  # probabilities follow the frequency weights, and decisions the costs
            costs = scheme.cost_matrix(table).error_costs(sample.y > 0)
            return scheme.frequency_weights(sample) * np.maximum(costs, 0)
        weight, margin = scheme.weights(sample), scheme.margins(sample)
        if power == 1 and np.any((margin == 0) & (weight > 0)):
            raise UnknownLimitError("a margin of 0 can hold F at 0, where it has no sign")
        return np.where(margin > 0, weight * np.abs(margin) ** (power - 1), 0)

    negative, positive = mean_by_label(scheme, slope, table, confidence, share)
    if np.any((negative + positive == 0) & (meshes == 0)):
        raise UnknownLimitError("at some x the expected loss is flat, so the kernel decides there")
    with np.errstate(divide="ignore"):
        return (negative - meshes) / (negative + positive)


def _cost_unit(scheme: CanonicalScheme, X: np.ndarray, weight: np.ndarray) -> float:
    ones = np.ones(len(X))
    return cost_unit(scheme, Sample(as_table(X), ones, weight, ones, positive_share=1.0))


class GrowingMesh(ElementaryScheme):
    """Mangasarian and Wild's rule on a mesh that grows with the sample, and so keeps its effect.

    The mesh is the set of labelled points by which a rule joins the training data. For m training
    rows it draws `rate`·m points from the distribution and keeps those in the region. The threshold
    there moves from ½ to (1 − rate·weight)/2, or for the negative side to (1 + rate·weight)/2.

    Parameters
    ----------
    distribution : str or Distribution
        The source of the points.
    region : str, Region or callable
        Where the rule applies.
    rate : float, default=0.4
        The number of points drawn per training row.
    side : {"positive", "negative"}, default="positive"
        The class that the rule asserts.
    weight : float, default=1
        The weight of each point.

    References
    ----------
    .. [1] S. Chen and C. Gao, "Knowledge Integrated Classifier Design Based on Utility
       Optimization", equation (10) and Section 4.2.
    .. [2] O. L. Mangasarian and E. W. Wild, "Nonlinear Knowledge-Based Classification", IEEE
       Transactions on Neural Networks 19, 2008.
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
        random = np.random.default_rng(row_hashes(sample.X[:4]))  # a new mesh for each new sample
        count = max(round(self.rate * sample.weight.sum()), 1)
        points = as_distribution(self.distribution)._random_points(count, random)
        points = points[self._covers(as_table(points))]
        if not len(points):
            return []
        return [Mesh(points, label_of(self.side), self.weight, Region(self.region))]

    def _mesh_density(self, table: Table) -> np.ndarray:
        return label_of(self.side) * self.rate * self.weight * self._covers(table)


def standard_schemes(distribution: str | Distribution) -> dict[str, Scheme]:
    """Make the five published schemes and the printed utility SVM, for a distribution.

    Parameters
    ----------
    distribution : str or Distribution
        Gives the costs and the region.

    Returns
    -------
    dict of str to Scheme
        "original", "lin", "wu_srihari", "mangasarian_wild", "utility_printed" and "utility". The
        last three need a region, and are left out if the distribution has none.

    References
    ----------
    .. [1] S. Chen and C. Gao, "Knowledge Integrated Classifier Design Based on Utility
       Optimization", equations (3), (5), (7), (10) and (15).
    """
    distribution = as_distribution(distribution)
    scheme = distribution.scheme
    schemes = {
        "original": Original(),
        "lin": Lin(*scheme.class_costs(), prevalence=canonicalize(scheme).prevalence),
        "wu_srihari": WuSrihari(),
    }
    params = scheme.get_params(deep=False)
    if "as_printed" in params:  # the paper's own scheme, with one region
        mesh = GrowingMesh(distribution, params["region"], side=params["side"])
        schemes["mangasarian_wild"] = mesh
        schemes["utility_printed"] = clone(scheme).set_params(as_printed=True)
    if scheme.regions():
        schemes["utility"] = scheme
    return schemes
