"""The base of all schemes, sums of schemes, and their compilation to a statement."""

from __future__ import annotations

from abc import ABC
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from priorsvm._data.intake import as_table
from priorsvm._data.table import Table
from priorsvm._expressions.region import Region
from priorsvm._statement.demands import Knowledge, Mesh
from priorsvm._statement.records import MeshSource, Record
from priorsvm._statement.sample import Sample
from priorsvm._statement.statement import Statement
from priorsvm.exceptions import InputError
from priorsvm.schemes._hooks import HOOKS, with_hooks

MOST_PARTS = 1000
# Copying and saving a sum recurse as deep as it is nested, so longer ones are regrouped.
_LONGEST_CHAIN = 101  # the parts of the largest knowledge file


class Scheme(BaseEstimator, ABC):
    """Base of all schemes. A scheme holds knowledge, such as costs or a rule, for an estimator.

    To write your own, subclass it and define only the methods that you need. As in scikit-learn,
    the constructor stores each argument under its own name. `a + b` multiplies weights, margins and
    costs, and keeps the `meshes` and `knowledge` of both. The report describes a subclass by the
    first paragraph of its docstring.

    Attributes
    ----------
    uses_confidence : bool
        Set this to True in a subclass that reads `sample.confidence`.
    """

    uses_confidence = False

    def class_costs(self) -> tuple[float, float]:
        """The costs of a false positive and of a false negative, outside every region.

        A cost that is a formula counts as 1 here.
        """
        return Statement(tuple(self._records())).class_costs

    def costs(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        """The costs of a false positive and of a false negative at each row of a `Table`.

        Each is less the cost of the right decision. Decisions, tuning and metrics all use these,
        and the weights follow from them.
        """
        statement = statement_of(self, without="costs")
        statement.require_two_actions("Scheme.costs")
        costs = statement.costs(as_table(X))
        return costs.false_alarm, costs.miss

    def weights(self, sample: Sample) -> Any:
        """The weight ≥ 0 of each row's loss, or one number for all. Judge each row by itself.

        By default it is the cost of that row's mistake. In a scheme without costs, the logistic
        loss takes the weights for counts, which shifts its probabilities.
        """
        return statement_of(self, without="weights").weights(sample)

    def margins(self, sample: Sample) -> Any:
        """The value that each row's label (±1) times its score should reach. By default 1."""
        return statement_of(self, without="margins").margins(sample)

    def meshes(self, sample: Sample) -> list[Mesh]:
        """Labelled points to add to the training rows."""
        return statement_of(self, without="meshes").meshes(sample)

    def knowledge(self, sample: Sample) -> list[Knowledge]:
        """Convex constraints or penalties on the decision function."""
        return statement_of(self, without="knowledge").knowledge(sample)

    def regions(self) -> list[Region]:
        """The regions that the scheme speaks of. Metrics count mistakes in each."""
        return Statement(tuple(self._records())).regions

    def threshold(
        self, X: Any, *, confidence: Any = None, positive_share: float | None = None
    ) -> np.ndarray:
        """The scheme's target: with unlimited data it flags where P(positive | x) reaches this.

        It follows from the weights, so a subclass need not define it. A fixed number of extra
        points (`meshes`) is outweighed as the data grows, and does not move it; convex constraints
        are not taken into account. Margins above 0 do not move it under the plain hinge loss. For
        another `slack_power`, ask `priorsvm.theory.Target`.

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
        statement = statement_of(self)
        statement.require_two_actions("Scheme.threshold")
        table = as_table(X)
        share = positive_share or statement.prevalence or 0.5
        of_negatives, of_positives = confidence or ([1.0], [1.0])
        negative = _expected_weight(statement, table, -1, of_negatives, share)
        positive = _expected_weight(statement, table, +1, of_positives, share)
        pull = np.zeros(len(table))
        for record in statement.all(MeshSource):
            pull += record.pull(table)
        with np.errstate(invalid="ignore"):
            return np.nan_to_num((negative - pull) / (negative + positive))

    def __add__(self, other: Scheme) -> Scheme:
        if not isinstance(other, Scheme):
            return NotImplemented
        total = SchemeSum(self, other)
        parts = total._parts()
        return total if len(parts) <= _LONGEST_CHAIN else _balanced_sum(parts)

    def _records(self) -> list[Record]:
        """What a built-in scheme says. Bad parameters are refused here, before any data is seen."""
        return []

    def _parts(self) -> list[Scheme]:
        """The schemes that were added to make this one."""
        return [self]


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

    def _records(self) -> list[Record]:
        return [record for part in self._parts() for record in statement_of(part).records]

    def _parts(self) -> list[Scheme]:
        parts = []
        for term in (self.first, self.second):
            if not isinstance(term, Scheme):
                raise InputError(f"Each part of a sum must be a Scheme; got {term!r}.")
            parts += term._parts()
        if len(parts) > MOST_PARTS:
            raise InputError(
                f"A sum may have {MOST_PARTS:,} schemes, and this one has more. Join rules that "
                "say the same with `or`, and give monotone its columns as one list."
            )
        return parts


def _balanced_sum(parts: list[Scheme]) -> Scheme:
    """The parts in their order, nested as little as may be."""
    if len(parts) == 1:
        return parts[0]
    half = len(parts) // 2
    return SchemeSum(_balanced_sum(parts[:half]), _balanced_sum(parts[half:]))


def statement_of(scheme: Scheme, without: str | None = None) -> Statement:
    """Check a scheme and compile it. `without` names a hook to leave out, for its own default."""
    records = scheme._records()
    hooks = [
        hook
        for hook in HOOKS
        if hook != without and getattr(type(scheme), hook) is not getattr(Scheme, hook)
    ]
    if hooks:
        records = with_hooks(scheme, records, hooks)
    return Statement(tuple(records), bool(scheme.uses_confidence))


def _expected_weight(
    statement: Statement, table: Table, label: int, confidences: Iterable[ArrayLike], share: float
) -> np.ndarray:
    """The mean weight of each row if it had this label, over equally likely confidences."""
    ones = np.ones(len(table))
    values = confidences if statement.uses_confidence else [1.0]
    samples = (
        Sample(table, label * ones, ones, ones * np.asarray(value), share) for value in values
    )
    return np.mean([statement.weights(sample) for sample in samples], axis=0)
