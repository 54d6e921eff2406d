"""Population error, cost, utility and hinge risk, by integration against the true P(y = +1 | x)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from priorsvm._data.checks import check_count, check_per_row
from priorsvm._data.table import as_table
from priorsvm.exceptions import InputError
from priorsvm.schemes._base import statement_of
from priorsvm.theory._distributions import Distribution, as_distribution
from priorsvm.theory._targets import Target, class_factors

_REPLICATES = 8
_STUDENT_99 = 3.5  # for 7 degrees of freedom


@dataclass(frozen=True)
class Risks:
    """Expectations under the distribution's own costs.

    Attributes
    ----------
    error, cost, utility : float
        Equations (4), (6) and (12).
    excess_utility : float
        The utility of f_q minus this one.
    hinge_risk : float
        The expected hinge loss under the utility's weights.
    accuracy : float
        The half-width of a 99% interval for the integration error, the widest among the above.
    """

    error: float
    cost: float
    utility: float
    excess_utility: float
    hinge_risk: float
    accuracy: float


class Quadrature:
    """Independently scrambled Sobol' sets. The spread of their answers measures the error."""

    def __init__(self, distribution: Distribution, points: int) -> None:
        each = 2 ** max(
            int(np.ceil(np.log2(check_count("points", points, at_most=2**26) / _REPLICATES))), 1
        )
        self.X = np.vstack([distribution._spread(each, seed) for seed in range(_REPLICATES)])
        self.mass = distribution._density(self.X).reshape(_REPLICATES, each)
        self.mass = self.mass / self.mass.sum(axis=1, keepdims=True)
        eta = distribution._eta(self.X)
        factors = class_factors(distribution)
        self.negative, self.positive = factors[0] * (1 - eta), factors[1] * eta
        self.class_costs = distribution.scheme.class_costs()
        statement = statement_of(distribution.scheme)
        costs = statement.costs(as_table(self.X))
        self.alarm = self.negative * costs.false_alarm / statement.unit
        self.miss = self.positive * costs.miss / statement.unit

    def integrals(self, values: np.ndarray) -> np.ndarray:
        return (self.mass * values.reshape(self.mass.shape)).sum(axis=1)

    def mean(self, values: np.ndarray) -> float:
        return float(self.integrals(values).mean())

    def risks(self, F: np.ndarray) -> Risks:
        flagged = F >= 0
        lost = np.where(flagged, self.alarm, self.miss)
        integrands = (
            np.where(flagged, self.negative, self.positive),
            np.where(
                flagged, self.class_costs[0] * self.negative, self.class_costs[1] * self.positive
            ),
            -lost,
            lost - np.minimum(self.alarm, self.miss),
            self.alarm * np.maximum(1 + F, 0) + self.miss * np.maximum(1 - F, 0),
        )
        answers = np.array([self.integrals(values) for values in integrands])
        spread = answers.std(axis=1, ddof=1).max() / np.sqrt(_REPLICATES)
        return Risks(*answers.mean(axis=1).tolist(), accuracy=float(_STUDENT_99 * spread))  # type: ignore[misc]


def decision_values(classifier: Any, X: np.ndarray) -> np.ndarray:
    """F at the rows of X, at least 0 exactly where the classifier answers +1."""
    if not hasattr(classifier, "predict"):
        if not callable(classifier):
            raise InputError(
                f"classifier must be a fitted model or a function of X; got {classifier!r}."
            )
        values = np.asarray(classifier(X))
        return check_per_row(
            "classifier(X)", 2.0 * values - 1 if values.dtype == bool else values, len(X)
        )
    if np.asarray(getattr(classifier, "classes_", [-1, 1])).tolist() not in ([-1, 1], [0, 1]):
        raise InputError("classifier must have been fitted on the labels -1 and 1, or 0 and 1.")
    if hasattr(classifier, "scheme_") or isinstance(classifier, Target):
        return classifier.decision_function(X)
    # Another library's model may move its threshold, so its predictions have the last word.
    signs = np.where(np.asarray(classifier.predict(X)) > 0, 1.0, -1.0)
    if hasattr(classifier, "decision_function"):
        values = classifier.decision_function(X)
        return np.where((values >= 0) == (signs > 0), values, 1e-12 * signs)
    return signs


def population_risks(
    classifier: Any, distribution: str | Distribution, *, points: int = 2**18
) -> Risks:
    """Integrate a classifier's mistakes over the distribution.

    Parameters
    ----------
    classifier : fitted model, Target or callable
        A function takes X and returns F, or True where it flags.
    distribution : str or Distribution
    points : int
        How many points to integrate on. The result states the accuracy reached.

    Examples
    --------
    >>> round(population_risks(Target("vee", "f_c"), "vee").error, 4)
    0.25
    """
    quadrature = Quadrature(as_distribution(distribution), points)
    return quadrature.risks(decision_values(classifier, quadrature.X))


def disagreement(
    first: Any, second: Any, distribution: str | Distribution, *, points: int = 2**18
) -> float:
    """The probability of an x on which two classifiers differ."""
    quadrature = Quadrature(as_distribution(distribution), points)
    flagged = [decision_values(classifier, quadrature.X) >= 0 for classifier in (first, second)]
    return quadrature.mean(flagged[0] != flagged[1])
