"""Population error, cost, utility and hinge risk, by integration against the true P(y = +1 | x)."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from sklearn.base import BaseEstimator

from priorsvm._data.checks import check_count, check_per_row
from priorsvm._data.conversion import as_table
from priorsvm._warnings import ExtrapolationWarning, ignore_warnings
from priorsvm.exceptions import InputError
from priorsvm.schemes._compiled import compile_scheme
from priorsvm.theory._distributions import Distribution, Function, as_distribution
from priorsvm.theory._targets import Target, class_factors

Rule: TypeAlias = BaseEstimator | Function  # a fitted model, or a function giving F or flags

DEFAULT_POINTS = 2**18
_MOST_POINTS = 2**26
_REPLICATES = 8
_STUDENT_99 = 3.5  # for 7 degrees of freedom
_BARELY = 1e-12  # a decision value that has a sign and no size


@dataclass(frozen=True)
class Risks:
    """The outcome of `population_risks`: true means, under the distribution's own costs.

    Attributes
    ----------
    error, cost, utility : float
        The share of mistakes; the mean cost by the two class costs alone; and minus the mean cost
        with the regions' factors, in false alarms. These are equations (4), (6) and (12).
    excess_utility : float
        The best possible utility minus this one.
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
    """Independently scrambled Sobol' sets. The spread of their answers measures the error.

    At each point of `X`, `negative` and `positive` are the classes' probabilities, reweighted to
    any stated prevalence. `alarm` is the expected cost of flagging it, and `fn` that of not.
    """

    def __init__(self, distribution: Distribution, points: int, sets: int = _REPLICATES) -> None:
        wanted = check_count("points", points, at_most=_MOST_POINTS) / sets
        each = 2 ** max(math.ceil(math.log2(wanted)), 1)  # only such Sobol' sets are balanced
        self.X = np.vstack([distribution._spread(each, seed) for seed in range(sets)])
        density = distribution._density(self.X).reshape(sets, each)
        self.mass = density / density.sum(axis=1, keepdims=True)

        eta = distribution._eta(self.X)
        of_negatives, of_positives = class_factors(distribution)
        self.negative = of_negatives * (1 - eta)
        self.positive = of_positives * eta

        self.class_costs = distribution.scheme.class_costs()
        scheme = compile_scheme(distribution.scheme)
        costs = scheme.cost_matrix(as_table(self.X))
        self.alarm = self.negative * costs.fp / scheme.unit
        self.fn = self.positive * costs.fn / scheme.unit

    def integrals(self, values: np.ndarray) -> np.ndarray:
        """Each set's estimate of the mean of a function with these values at `X`."""
        return (self.mass * values.reshape(self.mass.shape)).sum(axis=1)

    def mean(self, values: np.ndarray) -> float:
        return float(self.integrals(values).mean())

    def hinge_losses(self, F: np.ndarray) -> np.ndarray:
        """The expected hinge loss at each point, given these decision values there."""
        return self.alarm * np.maximum(1 + F, 0) + self.fn * np.maximum(1 - F, 0)

    @property
    def least_hinge_risk(self) -> float:
        """E(f_q). It is ±1 everywhere, so each of its mistakes has a hinge loss of 2."""
        return 2 * self.mean(np.minimum(self.alarm, self.fn))

    def risks(self, F: np.ndarray) -> Risks:
        """The risks of a classifier with these decision values at `X`."""
        integrands = self._integrands(F)
        estimates = np.array([self.integrals(values) for values in integrands.values()])
        means = dict(zip(integrands, estimates.mean(axis=1).tolist(), strict=True))
        standard_error = estimates.std(axis=1, ddof=1).max() / np.sqrt(_REPLICATES)
        return Risks(**means, accuracy=float(_STUDENT_99 * standard_error + self._resolution(F)))

    def _resolution(self, F: np.ndarray) -> float:
        """The most that one point adds to any of its set's answers, under F or its opposite.

        A boundary may fall between the same two neighbours in every set. They then agree exactly,
        and their spread says nothing of an error of up to this size.
        """
        either_way = [*self._integrands(F).values(), *self._integrands(-F).values()]
        return max(np.abs(self.mass.ravel() * values).max() for values in either_way)

    def _integrands(self, F: np.ndarray) -> dict[str, np.ndarray]:
        """The values at `X` whose means are the fields of `Risks`."""
        flagged = F >= 0
        fp_cost, fn_cost = self.class_costs
        lost = np.where(flagged, self.alarm, self.fn)
        return {
            "error": np.where(flagged, self.negative, self.positive),
            "cost": np.where(flagged, fp_cost * self.negative, fn_cost * self.positive),
            "utility": -lost,
            "excess_utility": lost - np.minimum(self.alarm, self.fn),
            "hinge_risk": self.hinge_losses(F),
        }


def decision_values(classifier: Rule, X: np.ndarray) -> np.ndarray:
    """F at the rows of X, at least 0 exactly where the classifier answers +1."""
    if hasattr(classifier, "predict"):
        return _values_of_model(classifier, X)
    if not callable(classifier):
        raise InputError(
            f"classifier must be a fitted model or a function of X; got {classifier!r}."
        )
    values = np.asarray(classifier(X))
    if values.dtype == bool:
        values = np.where(values, 1.0, -1.0)
    return check_per_row("classifier(X)", values, len(X))


def _values_of_model(model: BaseEstimator, X: np.ndarray) -> np.ndarray:
    classes = np.asarray(getattr(model, "classes_", [-1, 1])).tolist()
    if classes not in ([-1, 1], [0, 1]):
        raise InputError("classifier must have been fitted on the labels -1 and 1, or 0 and 1.")
    if hasattr(model, "scheme_") or isinstance(model, Target):
        # A small sample covers little of its distribution.
        with ignore_warnings(ExtrapolationWarning):
            return model.decision_function(X)
    # Another library's model may move its threshold, so its predictions have the last word.
    signs = np.where(np.asarray(model.predict(X)) > 0, 1.0, -1.0)
    if not hasattr(model, "decision_function"):
        return signs
    values = model.decision_function(X)
    agrees = (values >= 0) == (signs > 0)
    return np.where(agrees, values, _BARELY * signs)


def population_risks(
    classifier: Rule, distribution: str | Distribution, *, points: int = DEFAULT_POINTS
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
    first: Rule, second: Rule, distribution: str | Distribution, *, points: int = DEFAULT_POINTS
) -> float:
    """The probability of an x on which two classifiers differ."""
    quadrature = Quadrature(as_distribution(distribution), points)
    first_flags = decision_values(first, quadrature.X) >= 0
    second_flags = decision_values(second, quadrature.X) >= 0
    return quadrature.mean(first_flags != second_flags)
