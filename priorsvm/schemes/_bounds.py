"""Bounds: "in this region the probability, or the target, is at least or at most so much".

A bound informs the fit through a mesh with a one-sided loss. `Clipper` then keeps it exactly.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logit, ndtri

from priorsvm._data.checks import check_number
from priorsvm._data.table import Table
from priorsvm._expressions.mesh import draw_mesh
from priorsvm._expressions.region import Region, RegionLike
from priorsvm.exceptions import InfeasibleError, InputError
from priorsvm.schemes._base import ElementaryScheme, Scheme
from priorsvm.schemes._beliefs import RISK, THE_PREDICTION, subject_in_full
from priorsvm.schemes._hypothesis_test import HypothesisTest
from priorsvm.schemes._knowledge import AuditEntry, Mesh, Sample

LOWER = 1
UPPER = -1

_OVERSHOOT = 1e-12  # of log-odds, by which a bound is exceeded so that rounding cannot break it
_N_POINTS = 50
# Of all points, in training rows, for a bound at a probability of one half. Much more overshoots
# where the true probability lies just at the bound.
_TOTAL_WEIGHT = 20.0
_SLACK = 2.0  # how far past the bound, in log-odds, a point's gradient is half of its weight


class _RangeScheme(Scheme):
    """A lower bound, an upper bound or both, in a region."""

    def __init__(
        self,
        region: RegionLike | None = None,
        at_least: float | None = None,
        at_most: float | None = None,
    ) -> None:
        self.region = region
        self.at_least = at_least
        self.at_most = at_most

    def _bounds(
        self, kind: type[Bound], check: Callable[[str, object], float], if_neither: str
    ) -> list[Scheme]:
        region = None if self.region is None else Region(self.region)
        stated = [(LOWER, "at_least", self.at_least), (UPPER, "at_most", self.at_most)]
        ends = {side: check(name, value) for side, name, value in stated if value is not None}
        if not ends:
            raise InputError(if_neither)
        if len(ends) == 2 and ends[LOWER] > ends[UPPER]:
            raise InfeasibleError(
                f"at_least={ends[LOWER]!r} contradicts at_most={ends[UPPER]!r}, which is lower. "
                "Swap them, or loosen one."
            )
        return [kind(side, value, region) for side, value in ends.items()]


class Risk(_RangeScheme):
    """The probability of the positive class is at least, or at most, so much in a region.

    The bound informs the fit, and `predict_proba` obeys it at every point of the region, however
    far from the data. Beside `Monotone` it also holds wherever the monotonic constraints imply it.
    It needs the logistic loss.

    Parameters
    ----------
    region : str, Region or callable, default=None
        None stands for everywhere. Beside `Monotone` it must be a rule, and not a function.
    at_least, at_most : float, default=None
        Probabilities of the positive class, above 0 and below 1. Give one or both.
    """

    def get_parts(self) -> list[Scheme]:
        needs = "The scheme 'risk' needs at_least, at_most or both, such as 0.6."
        return self._bounds(Bound, _check_probability, needs)


def _check_probability(name: str, value: object) -> float:
    try:
        return check_number(f"{name}, a probability,", value, above=0, below=1)
    except InputError as error:
        advice = 'To bound what a regression predicts, use the scheme "bound".'
        raise InputError(f"{error} {advice}") from None


class Bounded(_RangeScheme):
    """The quantity that a regression predicts is at least, or at most, so much in a region.

    It is to regression what `Risk` is to classification: the bound informs the fit, and `predict`
    obeys it at every point of the region.

    Parameters
    ----------
    region : str, Region or callable, default=None
        None stands for everywhere.
    at_least, at_most : float, default=None
        In the units of y. Give one or both.
    """

    def get_parts(self) -> list[Scheme]:
        needs = "The scheme 'bound' needs at_least, at_most or both."
        return self._bounds(TargetBound, check_number, needs)


class _BoundMesh(Mesh):
    """Its weight goes with the information in a row at the bound, as the rows were sampled."""

    def _factor_under(self, prevalence_offset: float) -> float:
        assert self.margin is not None
        limit = self.label * (self.margin + _SLACK)
        sampled, stated = (expit(F) * expit(-F) for F in (limit - prevalence_offset, limit))
        return float(sampled / stated)


@dataclass(frozen=True)
class Bound(ElementaryScheme):
    """A lower or an upper bound on the probability, everywhere or within a region."""

    side: int  # LOWER or UPPER
    value: float
    region: Region | None

    subject = RISK
    target_types = ("binary", "continuous")

    @property
    def limit(self) -> float:
        """The bound on F, which leaves the computed probability on the stated one's right side."""
        return self._through(logit, expit)

    def _through(self, link: Callable, inverse: Callable) -> float:
        exact = float(link(self.value))
        overshoot = _OVERSHOOT
        while self.side * (inverse(exact + self.side * overshoot) - self.value) < 0:
            overshoot *= 2
        return exact + self.side * overshoot

    def meshes(self, sample: Sample) -> list[Mesh]:
        """Points that draw F towards a bound that it would break.

        Their gradient decays exponentially past the bound. Their weight goes with the information
        in a row at that probability, so that a bound near 0 or 1 does not outweigh the data.
        """
        points = self._points(sample)
        weight = _TOTAL_WEIGHT * 4 * self.value * (1 - self.value) / len(points)
        margin = self.side * float(logit(self.value)) - _SLACK
        return [_BoundMesh(points, self.side, weight, self.region, 0.0, margin, self.get_name())]

    def check_loss(self, loss: str) -> None:
        if loss == "hinge":
            raise InputError(
                f"{self.get_name()!r} is a bound on the probability, which only the logistic loss "
                'gives. Use loss="logistic", or state a rule with "mangasarian_wild".'
            )

    def check_data(self, test: HypothesisTest) -> str | None:
        """All covered rows get half of the level, and those where it would bind share the rest."""
        worst = test._worst_case_subsets(self.region, self.side)
        if not worst:
            return self._check_pooled(test)
        tests = [replace(test, level=test.level / 2)]
        tests += [replace(each, level=test.level / 2 / len(worst)) for each in worst]
        return next(filter(None, map(self._check_pooled, tests)), None)

    def _check_pooled(self, test: HypothesisTest) -> str | None:
        """The evidence that the test's rows in the region, taken together, break it."""
        is_rejected = test.rejects_bound(self.region, self.side, self.value)
        return test.describe_rate(self.region) if is_rejected else None

    def get_name(self) -> str:
        return f"{self.subject} is {self._predicate}{self._region_suffix}"

    def describe(self, positive: str, negative: str) -> list[str]:
        limit = f"at {'least' if self.side == LOWER else 'most'} {self.value:,.15g}"
        return [f"{subject_in_full(self.subject, positive)} is {limit}{self._region_suffix}."]

    @property
    def _predicate(self) -> str:
        return f"at {'least' if self.side == LOWER else 'most'} {self.value!r}"

    def _points(self, sample: Sample) -> Table:
        if self.region is None:
            return sample.X[:_N_POINTS]
        return draw_mesh(self.region, sample.X, _N_POINTS, both_sides=False)

    def _audit_entry(self, region: Region, table: Table) -> AuditEntry:
        return AuditEntry(
            region, f"risk {self._predicate}" if self.subject == RISK else self._predicate
        )

    def _for_target(self, target_type: str, log_target: bool) -> Scheme | None:
        if log_target and self.value <= 0:
            if self.side == LOWER:  # it holds by itself
                return None
            raise InfeasibleError(f"log_target=True predicts above 0, against {self.get_name()!r}.")
        return TargetBound(self.side, self.value, self.region, log_target)


@dataclass(frozen=True)
class TargetBound(Bound):
    """A bound on what a regression predicts, in the units of y."""

    is_log: bool = False  # whether F, and the sample's y, are logarithms

    subject = THE_PREDICTION
    target_types = ("continuous",)  # type: ignore[assignment]

    @property
    def limit(self) -> float:
        return self._through(np.log, np.exp) if self.is_log else self.value

    def meshes(self, sample: Sample) -> list[Mesh]:
        points, margin = self._points(sample), self.side * self.limit
        return [Mesh(points, self.side, 1.0, self.region, margin=margin, name=self.get_name())]

    def check_loss(self, loss: str) -> None:
        raise InputError(
            f'{self.get_name()!r} is for a regression. With two classes, use the scheme "risk".'
        )

    def _check_pooled(self, test: HypothesisTest) -> str | None:
        """A sign test of the quantile that the costs ask for, which without costs is the median.

        The model may then predict the mean instead, so a z-test must reject that too.
        """
        units, inside = test._units, test._inside(self.region)
        is_beyond = self.is_broken_by(test.sample.y)
        if not test._rejects(self.region, is_beyond, self.max_share_beyond(test)):
            return None
        y, weight = test._per_row(test.sample.y), units.total_weight * inside
        mean = np.average(y, weights=weight)
        error = np.sqrt(units.sum_of_squares(weight / weight.sum() * (y - mean)))
        nearest = mean - self.side * ndtri(test.level) * error
        if not (test._scheme.cost_terms or self.is_broken_by(nearest)):
            return None
        beyond = (units.counts * inside) @ (test._per_row(is_beyond) > 0)
        return f"y is beyond that in {beyond:,} of {test._rows_label.format(units.counts @ inside)}"

    def max_share_beyond(self, test: HypothesisTest) -> float:
        """Of the targets, if it is true of the quantile that the costs ask for."""
        break_even = test._per_row(test._scheme.cost_matrix(test.sample.X).break_even)
        weight = test._units.total_weight * test._inside(self.region)
        above = float(np.average(break_even, weights=weight)) if weight.any() else 0.5
        return above if self.side == UPPER else 1 - above

    def is_broken_by(self, y: np.ndarray) -> np.ndarray:
        return self.side * (y - (np.log(self.value) if self.is_log else self.value)) < 0
