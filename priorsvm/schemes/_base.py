"""What a scheme is given, what it may return, and sums of schemes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from priorsvm._data.checks import check_choice, check_number, check_per_row, require_rows
from priorsvm._data.table import Table, as_table
from priorsvm._language.region import Region
from priorsvm.exceptions import InputError

Decision = Callable[[Any], np.ndarray]


@dataclass(frozen=True, eq=False)
class Sample:
    """Training rows as a scheme sees them: raw, distinct, and in a fixed shuffled order.

    Attributes
    ----------
    X : Table
    y : ndarray
        +1 for the positive class and −1 for the other.
    weight : ndarray
        The sample weight, summed over repeats. The estimator applies it; a scheme need not.
    confidence : ndarray
        In (0, 1]; all 1 if none were given.
    positive_share : float
        The positives' share of the weight in all the training data, of which this may be a part.
    """

    X: Table
    y: np.ndarray
    weight: np.ndarray
    confidence: np.ndarray
    positive_share: float


@dataclass(frozen=True, eq=False)
class Mesh:
    """Extra rows that ask for label·F(t) + v·g(t) ≥ 1 at each point t, with slack.

    Attributes
    ----------
    points : Table, data frame or array
        In raw units, with the training data's columns.
    label : int
        +1 or −1.
    weight : float
        Of each point, where a training row has 1.
    region : Region, optional
        Gives g, and the rows on which obedience is recorded.
    slope : float, array or "learn"
        The vector v.
    """

    points: Any
    label: int
    weight: float = 1.0
    region: Region | None = None
    slope: Any = 0.0


@dataclass(frozen=True, eq=False)
class Knowledge:
    """Any convex statement about the decision function F at some points.

    Attributes
    ----------
    name : str
        For error messages and the model's `knowledge_`.
    points : Table, data frame or array
        In raw units. They join the kernel expansion.
    impose : callable
        Takes F at the points as a cvxpy expression, larger for the positive class. Returns a
        constraint, a convex scalar to add to the objective, or a list of those.
    review : callable, optional
        Takes the fitted F, a function of rows, and returns figures for `knowledge_`.
    refine : callable, optional
        Takes the fitted F and returns knowledge to refit with in place of this, or None.
    about_risk : bool
        Under the logistic loss, F is then the log-odds without the shift that applies the costs.
    """

    name: str
    points: Any
    impose: Callable[[Any], Any]
    review: Callable[[Decision], Mapping[str, float]] | None = None
    refine: Callable[[Decision], Knowledge | None] | None = None
    about_risk: bool = False


class Scheme(BaseEstimator, ABC):
    """Base of all schemes. A subclass needs only `weights`.

    As in scikit-learn, the constructor stores each argument under its own name. `a + b`
    multiplies weights, margins and costs, and joins meshes and convex knowledge.

    Attributes
    ----------
    uses_confidence : bool
        Set this to True in a subclass that reads `sample.confidence`.
    """

    uses_confidence = False

    @abstractmethod
    def weights(self, sample: Sample) -> Any:
        """The weight w ≥ 0 of each row's slack, or one number for all. Judge each row by itself."""

    def margins(self, sample: Sample) -> Any:
        """The margin r that each row should reach."""
        return 1.0

    def meshes(self, sample: Sample) -> list[Mesh]:
        """Labelled points to add to the training rows."""
        return []

    def knowledge(self, sample: Sample) -> list[Knowledge]:
        """Convex constraints or penalties on the decision function."""
        return []

    def regions(self) -> list[Region]:
        """The regions that the scheme speaks of. Metrics count mistakes in each."""
        return []

    def class_costs(self) -> tuple[float, float]:
        """The costs of a false positive and of a false negative, outside every region."""
        return 1.0, 1.0

    def costs(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        """The costs of a false positive and of a false negative at each row.

        Define this if the weights stand for costs. Otherwise metrics count every mistake alike,
        and the logistic loss takes the weights for counts, which shifts its probabilities.
        """
        rows = len(as_table(X))
        false_positive, false_negative = self.class_costs()
        return np.full(rows, false_positive), np.full(rows, false_negative)

    def threshold(
        self, X: Any, *, confidence: Any = None, positive_share: float | None = None
    ) -> np.ndarray:
        """The scheme's target: with unlimited data it flags where P(positive | x) reaches this.

        It follows from the weights, so a subclass need not define it. A mesh of fixed size fades
        as the data grows and does not move it; convex constraints are not taken into account.

        Parameters
        ----------
        X : array or data frame
        confidence : pair of arrays, optional
            Equally likely confidences of a negative and of a positive label, each of shape
            (values,) or (values, rows). By default confidence does not depend on the label.
        positive_share : float, optional
            The positives' share in the sampled data, if the scheme corrects for sampling bias and
            the threshold is wanted on that data's probabilities and not the population's.
        """
        table = as_table(X)
        share = positive_share or self._prevalence() or 0.5
        negative, positive = (
            self._expected_weight(table, label, values, share)
            for label, values in zip((-1.0, 1.0), confidence or ([1.0], [1.0]), strict=True)
        )
        with np.errstate(invalid="ignore"):
            return np.nan_to_num((negative - self._mesh_pull(table)) / (negative + positive))

    def __add__(self, other: Scheme) -> Scheme:
        return SchemeSum(self, other) if isinstance(other, Scheme) else NotImplemented

    def _expected_weight(
        self, table: Table, label: float, confidences: Any, share: float
    ) -> np.ndarray:
        ones = np.ones(len(table))
        values = confidences if self.uses_confidence else [1.0]
        samples = (Sample(table, label * ones, ones, value * ones, share) for value in values)
        return np.mean([checked_weights(self, sample) for sample in samples], axis=0)

    def _parts(self) -> list[Scheme]:
        return [self]

    def _defines(self, hook: str) -> bool:
        """Whether any part has its own version of this method."""
        return any(getattr(type(part), hook) is not getattr(Scheme, hook) for part in self._parts())

    def _check(self) -> None:
        """Refuse bad parameters before any data is seen."""
        self.regions()
        self.class_costs()

    def _prevalence(self) -> float | None:
        """The positives' share in the population, if it differs from the data's."""
        return None

    def _mesh_pull(self, table: Table) -> Any:
        """The signed weight of mesh points per training row near each row, in the limit."""
        return 0.0

    def _check_logistic(self) -> None:
        """Refuse parameters that have no meaning under the logistic loss."""

    def _in_words(self, positive: str, negative: str) -> list[str]:
        """The statement as sentences for a domain expert."""
        return [f"The scheme {self!r} applies."]


class SchemeSum(Scheme):
    """`first + second`."""

    def __init__(self, first: Scheme, second: Scheme) -> None:
        self.first = first
        self.second = second

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        return f"{self.first!r} + {self.second!r}"

    def set_params(self, **params: Any) -> Scheme:
        """Also takes a part's parameter by its bare name, if just one part has it."""
        for name in [name for name in params if name.split("__")[0] not in ("first", "second")]:
            paths = [path for path in self.get_params() if path.endswith(f"__{name}")]
            if len(paths) > 1:
                raise InputError(
                    f"Several parts of the scheme have {name}. Name one: {', '.join(paths)}."
                )
            if paths:
                params[paths[0]] = params.pop(name)
        return super().set_params(**params)

    @property
    def uses_confidence(self) -> bool:  # type: ignore[override]
        return self.first.uses_confidence or self.second.uses_confidence

    def weights(self, sample: Sample) -> np.ndarray:
        return checked_weights(self.first, sample) * checked_weights(self.second, sample)

    def margins(self, sample: Sample) -> np.ndarray:
        return checked_margins(self.first, sample) * checked_margins(self.second, sample)

    def meshes(self, sample: Sample) -> list[Mesh]:
        return [*self.first.meshes(sample), *self.second.meshes(sample)]

    def knowledge(self, sample: Sample) -> list[Knowledge]:
        return [*self.first.knowledge(sample), *self.second.knowledge(sample)]

    def regions(self) -> list[Region]:
        return list(dict.fromkeys([*self.first.regions(), *self.second.regions()]))

    def class_costs(self) -> tuple[float, float]:
        first, second = self.first.class_costs(), self.second.class_costs()
        return first[0] * second[0], first[1] * second[1]

    def costs(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        first = checked_costs(self.first, as_table(X))
        second = checked_costs(self.second, as_table(X))
        return first[0] * second[0], first[1] * second[1]

    def _parts(self) -> list[Scheme]:
        return self.first._parts() + self.second._parts()

    def _check(self) -> None:
        for part in self._parts():
            part._check()
        if sum(part._prevalence() is not None for part in self._parts()) > 1:
            raise InputError("Several parts of the scheme give a prevalence. Give it once.")

    def _prevalence(self) -> float | None:
        return self.first._prevalence() or self.second._prevalence()

    def _mesh_pull(self, table: Table) -> Any:
        return self.first._mesh_pull(table) + self.second._mesh_pull(table)

    def _check_logistic(self) -> None:
        for part in self._parts():
            part._check_logistic()

    def _in_words(self, positive: str, negative: str) -> list[str]:
        return [line for part in self._parts() for line in part._in_words(positive, negative)]


def checked_weights(scheme: Scheme, sample: Sample) -> np.ndarray:
    name = f"{type(scheme).__name__}.weights"
    weights = check_per_row(name, scheme.weights(sample), len(sample.y))
    require_rows(name, weights, weights >= 0, "0 or more")
    return weights


def checked_margins(scheme: Scheme, sample: Sample) -> np.ndarray:
    return check_per_row(f"{type(scheme).__name__}.margins", scheme.margins(sample), len(sample.y))


def checked_costs(scheme: Scheme, table: Table) -> tuple[np.ndarray, np.ndarray]:
    name = f"{type(scheme).__name__}.costs"
    false_positive, false_negative = (
        check_per_row(name, cost, len(table)) for cost in scheme.costs(table)
    )
    for cost in (false_positive, false_negative):
        require_rows(name, cost, cost > 0, "above 0")
    return false_positive, false_negative


def stated_costs(fp_cost: Any, fn_cost: Any) -> tuple[float, float]:
    return check_number("fp_cost", fp_cost, above=0), check_number("fn_cost", fn_cost, above=0)


def label_of(side: Any) -> int:
    return 1 if check_choice("side", side, ["positive", "negative"]) == "positive" else -1
