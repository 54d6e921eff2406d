"""Bounds: "in this region the probability, or the target, is at least or at most so much".

A bound informs the fit by one-sided rows. `clamp` then keeps it exactly.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from scipy.special import expit, logit

from priorsvm._data.checks import check_number
from priorsvm._data.table import Table
from priorsvm._expressions.mesh import draw_mesh
from priorsvm._expressions.region import Region, RegionLike
from priorsvm.exceptions import InfeasibleError, InputError
from priorsvm.schemes._base import ElementaryScheme, Scheme
from priorsvm.schemes._hypothesis_test import HypothesisTest
from priorsvm.schemes._knowledge import AuditEntry, Mesh, Sample

LOWER = 1
UPPER = -1

_HAIR = 1e-12  # of log-odds, by which a bound is overshot so that rounding cannot break it
_POINTS = 50
# Of all points, in training rows, for a bound at a risk of one half. Much more overshoots where
# the true risk lies just at the bound.
_TOTAL_WEIGHT = 20.0
_LEEWAY = 2.0  # how far past the bound, in log-odds, a point pulls with half of its weight


class Risk(Scheme):
    """The risk, or probability of the positive class, is at least or at most so much in a region.

    The bound informs the fit, and `predict_proba` obeys it at every point of the region, however
    far from the data. Beside `Monotone` it also holds wherever the directions imply it. It needs
    the logistic loss.

    Parameters
    ----------
    region : str, Region or callable, optional
        By default, everywhere. Beside directions it must be a rule, and not a function.
    at_least, at_most : float, optional
        Probabilities of the positive class, above 0 and below 1. Give one or both.
    """

    def __init__(
        self,
        region: RegionLike | None = None,
        at_least: float | None = None,
        at_most: float | None = None,
    ) -> None:
        self.region = region
        self.at_least = at_least
        self.at_most = at_most

    def get_parts(self) -> list[Scheme]:
        region = None if self.region is None else Region(self.region)
        neither = "The scheme 'risk' needs at_least, at_most or both, such as 0.6."
        ends = _sides(self.at_least, self.at_most, _probability, neither)
        return [Bound(side, value, region) for side, value in ends.items()]


class Bounded(Scheme):
    """The quantity that `PriorSVR` predicts is at least, or at most, so much in a region.

    It is to regression what `Risk` is to classification: the bound informs the fit, and `predict`
    obeys it at every point of the region.

    Parameters
    ----------
    region : str, Region or callable, optional
        By default, everywhere.
    at_least, at_most : float, optional
        In the units of y. Give one or both.
    """

    def __init__(
        self,
        region: RegionLike | None = None,
        at_least: float | None = None,
        at_most: float | None = None,
    ) -> None:
        self.region = region
        self.at_least = at_least
        self.at_most = at_most

    def get_parts(self) -> list[Scheme]:
        region = None if self.region is None else Region(self.region)
        neither = "The scheme 'bound' needs at_least, at_most or both."
        ends = _sides(self.at_least, self.at_most, check_number, neither)
        return [TargetBound(side, value, region) for side, value in ends.items()]


def _sides(
    at_least: object, at_most: object, check: Callable[[str, object], float], if_neither: str
) -> dict[int, float]:
    """The checked value for each side that was given, the floor first."""
    stated = [(LOWER, "at_least", at_least), (UPPER, "at_most", at_most)]
    ends = {side: check(name, value) for side, name, value in stated if value is not None}
    if not ends:
        raise InputError(if_neither)
    if len(ends) == 2 and ends[LOWER] > ends[UPPER]:
        raise InfeasibleError(
            f"at_least={ends[LOWER]!r} contradicts at_most={ends[UPPER]!r}, which is lower. "
            "Swap them, or loosen one."
        )
    return ends


def _probability(name: str, value: object) -> float:
    try:
        return check_number(f"{name}, a probability,", value, above=0, below=1)
    except InputError as error:
        raise InputError(
            f'{error} To bound what PriorSVR predicts, use the scheme "bound".'
        ) from None


@dataclass(frozen=True)
class Bound(ElementaryScheme):
    """A lower or an upper bound on the probability, everywhere or within a region."""

    side: int  # LOWER or UPPER
    value: float
    region: Region | None

    @property
    def limit(self) -> float:
        """The bound on F, which leaves the computed probability on the stated one's right side."""
        exact = float(logit(self.value))
        hair = _HAIR
        while self.side * (expit(exact + self.side * hair) - self.value) < 0:
            hair *= 2
        return exact + self.side * hair

    def meshes(self, sample: Sample) -> list[Mesh]:
        """Rows that draw F towards a bound that it would break.

        Their pull fades exponentially as F clears the bound. Their weight goes with the information
        in a row at that probability, so that a bound near 0 or 1 does not outweigh the data.
        """
        points = self._points(sample)
        weight = _TOTAL_WEIGHT * 4 * self.value * (1 - self.value) / len(points)
        margin = self.side * float(logit(self.value)) - _LEEWAY
        return [Mesh(points, self.side, weight, self.region, margin=margin, name=self.get_name())]

    def check_loss(self, loss: str) -> None:
        if loss == "hinge":
            raise InputError(
                f"{self.get_name()!r} is a bound on the probability, which only the logistic loss "
                'gives. Use loss="logistic", or state a rule with "mangasarian_wild".'
            )

    def check_data(self, test: HypothesisTest) -> str | None:
        is_rejected = test.rejects_bound(self.region, self.side, self.value)
        return test.describe_rate(self.region) if is_rejected else None

    def get_name(self) -> str:
        return f"risk is {self._phrase}{self._where}"

    def describe(self, positive: str, negative: str) -> list[str]:
        return [f"The risk of {positive} is {self._phrase}{self._where}."]

    @property
    def _phrase(self) -> str:
        return f"at {'least' if self.side == LOWER else 'most'} {self.value!r}"

    def _points(self, sample: Sample) -> Table:
        if self.region is None:
            return sample.X[:_POINTS]
        return draw_mesh(self.region, sample.X, _POINTS, both_sides=False)

    def _audit_entry(self, region: Region, table: Table) -> AuditEntry:
        return AuditEntry(region, f"risk {self._phrase}")

    def _for_regression(self) -> Scheme:
        return TargetBound(self.side, self.value, self.region)


class TargetBound(Bound):
    """A bound on what a regression predicts, in the units of y."""

    target_types = ("continuous",)

    @property
    def limit(self) -> float:
        return self.value

    def meshes(self, sample: Sample) -> list[Mesh]:
        points, margin = self._points(sample), self.side * self.value
        return [Mesh(points, self.side, 1.0, self.region, margin=margin, name=self.get_name())]

    def check_loss(self, loss: str) -> None:
        raise InputError(
            f'{self.get_name()!r} is for PriorSVR. In a classifier, use the scheme "risk".'
        )

    def check_data(self, test: HypothesisTest) -> str | None:
        """A sign test: under a true bound, no more than about half of the targets lie beyond it."""
        is_beyond = self.side * (test.sample.y - self.value) < 0
        if not test._rejects(self.region, is_beyond, 0.5):
            return None
        counts = test._units.counts * test._inside(self.region)
        beyond = counts @ (test._spread(is_beyond) > 0)
        return f"y is beyond that in {beyond:,} of its {counts.sum():,} rows"

    def get_name(self) -> str:
        return f"the prediction is {self._phrase}{self._where}"
