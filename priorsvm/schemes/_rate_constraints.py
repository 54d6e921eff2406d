"""Constraints on the rate of one kind of error: on the training rows, or on new ones.

For new rows, take n rows of the class that the fit has never seen, and put the threshold so that
just k of them are wrong. The rate on new rows then exceeds α with probability at most
P(Bin(n, α) ≤ k), whatever the model and the distribution (the Neyman–Pearson umbrella algorithm).
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from priorsvm._data.checks import check_choice, check_number
from priorsvm._expressions.region import RegionLike
from priorsvm.exceptions import InputError
from priorsvm.schemes._base import ElementaryScheme
from priorsvm.schemes._knowledge import Decision, Knowledge, Sample

if TYPE_CHECKING:
    import cvxpy as cp

_SMALLEST_CAP = 1e-7  # which already takes tens of millions of rows


class RateConstraint(ElementaryScheme):
    """At most a share `cap` of the rows of one class, within the region if any, may be wrong."""

    mistake: str
    cap: float
    region: RegionLike | None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RateConstraint) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    @property
    def _key(self) -> tuple[object, ...]:
        return (
            type(self),
            self.mistake,
            self.cap,
            getattr(self, "confidence", None),
            *self.regions(),
        )

    @property
    def label(self) -> int:
        """The class on which the error is made."""
        return 1 if self.mistake == "miss" else -1

    @property
    def _rate(self) -> str:
        return f"{self.mistake.replace('_', '-')} rate at most {self.cap:g}"

    def check_params(self) -> None:
        check_choice("mistake", self.mistake, ["false_alarm", "miss"])
        self.regions()

    def at_risk(self, sample: Sample) -> np.ndarray:
        """Whether each row could make the mistake that is capped."""
        return (sample.y == self.label) & self.covers(sample.X)

    def _affects_fit(self) -> bool:
        return True

    def _needs_all_rows(self, has_proba: bool) -> bool:
        return True


class RateLimit(RateConstraint):
    """A cap on the false-alarm or miss rate on the training data.

    Under the logistic loss the cap moves the threshold, just as far as it must, and the risks stay
    as they are. Under the hinge loss it caps the mean hinge loss over the rows of that class. That
    loss is at least 1 on every mistake, so the cap is usually met with much to spare. For a cap on
    new rows, use `Guarantee`.

    Parameters
    ----------
    mistake : {"false_alarm", "miss"}
    cap : float
        The largest share of negatives flagged, or of positives missed.
    region : str, Region or callable, optional
        Count only rows in this region.
    """

    def __init__(self, mistake: str, cap: float, region: RegionLike | None = None) -> None:
        self.mistake = mistake
        self.cap = cap
        self.region = region

    def check_params(self) -> None:
        super().check_params()
        check_number("cap", self.cap, at_least=0, below=1)

    def knowledge(self, sample: Sample) -> list[Knowledge]:
        """The cap as a convex constraint, which a model with risks has no need to impose."""
        counted = self.at_risk(sample)
        if not counted.any():
            raise InputError(
                f"No training row can make the mistake in {self.get_name()!r}. Widen the region."
            )
        points = sample.X[counted]
        shares = sample.weight[counted] / sample.weight[counted].sum()

        def impose(F: cp.Expression) -> cp.Constraint:
            import cvxpy as cp

            # The hinge is at least 1 on every mistake, so its mean bounds the rate.
            return shares @ cp.pos(1 - self.label * F) <= self.cap

        def review(decision: Decision) -> dict[str, float]:
            mistaken = (decision(points) >= 0) != (self.label > 0)
            return {"training_rate": float(shares @ mistaken), "cap": self.cap}

        return [RateLimitKnowledge(self.get_name(), points, impose, review, cap=self)]

    def get_name(self) -> str:
        return f"{self._rate}{self._where}"

    def describe(self, positive: str, negative: str) -> list[str]:
        rows = positive if self.label > 0 else negative
        fate = "missed" if self.label > 0 else "flagged"
        return [f"At most {self.cap:.1%} of the {rows} training rows{self._where} may be {fate}."]


@dataclass(frozen=True, eq=False)
class RateLimitKnowledge(Knowledge):
    """The constraint that stands for a cap."""

    cap: RateLimit = field(kw_only=True)


class Guarantee(RateConstraint):
    """A cap on the miss or false-alarm rate on new rows, which holds with a stated confidence.

    Some training rows are kept from the fit and the tuning, and set a threshold. New rows must come
    from the same population as those.

    Parameters
    ----------
    mistake : {"miss", "false_alarm"}
    cap : float
        The largest share of positives missed, or of negatives flagged.
    confidence : float
        The share of training sets for which the model will keep the cap.
    region : str, Region or callable, optional
        Count only rows in this region.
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
        check_number("cap", self.cap, at_least=_SMALLEST_CAP, below=1)
        check_number("confidence", self.confidence, above=0, below=1)

    def get_name(self) -> str:
        return f"{self._rate} on new rows{self._where}, with confidence {self.confidence:g}"

    def describe(self, positive: str, negative: str) -> list[str]:
        rows = positive if self.label > 0 else negative
        fate = "missed" if self.label > 0 else "flagged"
        return [
            f"With {100 * self.confidence:g}% confidence, at most {100 * self.cap:g}% of new "
            f"{rows} rows{self._where} will be {fate}."
        ]
