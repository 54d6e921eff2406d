"""Constraints on the rate of one kind of error: on the training rows, or on new ones."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from priorsvm._data.checks import check_choice, check_number
from priorsvm._expressions.region import RegionLike
from priorsvm.exceptions import InputError
from priorsvm.kernels._base import Kernel
from priorsvm.schemes._base import ElementaryScheme
from priorsvm.schemes._knowledge import (
    ON_THE_TRAINING_ROWS,
    DecisionRule,
    FitContext,
    Knowledge,
    KnowledgeRecord,
    Sample,
    ScoredSample,
    subsample,
)

if TYPE_CHECKING:
    import cvxpy as cp

_MIN_GUARANTEED_RATE = 1e-7  # which already takes tens of millions of rows


class RateConstraint(ElementaryScheme):
    """At most a share `cap` of the rows of one class, within the region if any, may be wrong."""

    mistake: str
    cap: float
    region: RegionLike | None

    _needs_all_rows = True

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RateConstraint) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    @property
    def _key(self) -> tuple[object, ...]:
        confidence = getattr(self, "confidence", None)
        return type(self), self.mistake, self.cap, confidence, *self.regions()

    @property
    def label(self) -> int:
        """The class, +1 or −1, on which the error is made."""
        return 1 if self.mistake == "miss" else -1

    @property
    def _rate(self) -> str:
        return f"{self.mistake.replace('_', '-')} rate at most {self.cap:g}"

    def check_params(self) -> None:
        check_choice("mistake", self.mistake, ["false_alarm", "miss"])
        self.regions()


def counted_rows(constraint: RateConstraint, sample: Sample) -> np.ndarray:
    """Whether the error could be made on each row: it is of that class, and in the region."""
    return (sample.y == constraint.label) & constraint._covers(sample.X)


class RateLimit(RateConstraint):
    """A limit on the false positive or false negative rate on the training data.

    Under the logistic loss it moves the threshold just as far as it must, and the probabilities
    stay as they are. Under the hinge loss it limits the mean hinge loss over the rows of that
    class. That loss is at least 1 on every error, so the limit is usually met with much to spare.
    For a limit on new rows, use `Guarantee`.

    Parameters
    ----------
    mistake : {"false_alarm", "miss"}
        The kind of error: a false positive or a false negative.
    cap : float
        The largest rate of that error, in [0, 1).
    region : str, Region or callable, default=None
        Count only rows in this region.

    Examples
    --------
    >>> RateLimit("miss", cap=0.05).get_name()
    'miss rate at most 0.05'
    """

    def __init__(self, mistake: str, cap: float, region: RegionLike | None = None) -> None:
        self.mistake = mistake
        self.cap = cap
        self.region = region

    def check_params(self) -> None:
        super().check_params()
        check_number("cap", self.cap, at_least=0, below=1)

    def knowledge(self, sample: Sample) -> list[Knowledge]:
        counted = counted_rows(self, sample)
        if not counted.any():
            raise InputError(
                f"No training row can have the error in {self.get_name()!r}. Widen the region."
            )
        points = sample.X[counted]
        shares = sample.weight[counted] / sample.weight[counted].sum()

        def impose(F: cp.Expression) -> cp.Constraint:
            import cvxpy as cp

            return shares @ cp.pos(1 - self.label * F) <= self.cap

        return [RateLimitKnowledge(self.get_name(), points, impose, constraint=self)]

    def get_name(self) -> str:
        return f"{self._rate}{self._region_suffix}"

    def describe(self, positive: str, negative: str) -> list[str]:
        rows, error = (positive, "missed") if self.label > 0 else (negative, "flagged")
        where = self._region_suffix
        return [f"At most {self.cap:.1%} of the {rows} training rows{where} may be {error}."]

    def _error_rate(self, policy: DecisionRule, rows: ScoredSample) -> float | None:
        """The weighted rate of the error on these rows, or None if none of them can have it."""
        rows = rows.take(counted_rows(self, rows.sample))
        if not rows.sample.weight.any():
            return None
        is_error = policy.predictions(rows.sample.X, rows.F) != (self.label > 0)
        return float(np.average(is_error, weights=rows.sample.weight))

    def _record(
        self, policy: DecisionRule, trained: ScoredSample, held_out: ScoredSample | None
    ) -> KnowledgeRecord:
        record: KnowledgeRecord = {
            "name": self.get_name(),
            "holds": ON_THE_TRAINING_ROWS,
            "training_rate": self._error_rate(policy, trained),
            "cap": float(self.cap),
        }
        if held_out is not None and (rate := self._error_rate(policy, held_out)) is not None:
            record["held_out_rate"] = rate
        return record


@dataclass(frozen=True, eq=False)
class RateLimitKnowledge(Knowledge):
    """The convex surrogate of a rate limit: a bound on the mean hinge loss."""

    constraint: RateLimit = field(kw_only=True)

    def _as_constraint(self, has_proba: bool) -> Knowledge | None:
        # It binds F itself. Where the costs would override F, a Lagrange multiplier stops them.
        return None if has_proba else replace(self, about_risk=True)

    def _scope(self, kernels: Sequence[Kernel]) -> str:
        return ON_THE_TRAINING_ROWS

    def _record(self, context: FitContext) -> KnowledgeRecord:
        rows = subsample(context.sample, counted_rows(self.constraint, context.sample))
        trained = ScoredSample(rows, context.F(rows.X))
        own = self.constraint._record(context.policy, trained, context.held_out)
        return super()._record(context) | own


class Guarantee(RateConstraint):
    """A limit on the false negative or false positive rate on new rows, with a stated confidence.

    This is the Neyman–Pearson umbrella algorithm [1]. Of the error's class, n rows are kept from
    the fit and the tuning, as a calibration set. The threshold is put so that just k of them are
    misclassified. The rate on new rows then exceeds `cap` with probability at most
    P(Bin(n, cap) ≤ k), whatever the model. New rows must come from the same population.

    Parameters
    ----------
    mistake : {"miss", "false_alarm"}
        The kind of error: a false negative or a false positive.
    cap : float
        The largest rate of that error, from 1e-7 to below 1.
    confidence : float, default=0.9
        The share of training sets for which the model will keep the limit.
    region : str, Region or callable, default=None
        Count only rows in this region.

    References
    ----------
    .. [1] X. Tong, Y. Feng and J. J. Li, "Neyman-Pearson classification algorithms and NP receiver
       operating characteristics", Science Advances 4(2), 2018.
    """

    def __init__(
        self, mistake: str, cap: float, confidence: float = 0.9, region: RegionLike | None = None
    ) -> None:
        self.mistake = mistake
        self.cap = cap
        self.confidence = confidence
        self.region = region

    def check_params(self) -> None:
        super().check_params()
        check_number("cap", self.cap, at_least=_MIN_GUARANTEED_RATE, below=1)
        check_number("confidence", self.confidence, above=0, below=1)

    def get_name(self) -> str:
        return f"{self._rate} on new rows{self._region_suffix}, with confidence {self.confidence:g}"

    def describe(self, positive: str, negative: str) -> list[str]:
        rows, error = (positive, "missed") if self.label > 0 else (negative, "flagged")
        return [
            f"With {100 * self.confidence:g}% confidence, at most {100 * self.cap:g}% of new "
            f"{rows} rows{self._region_suffix} will be {error}."
        ]
