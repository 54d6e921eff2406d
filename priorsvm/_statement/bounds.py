"""Bounds: "in this region the risk is at least, or at most, so much".

A bound is two records. `Bound` is the promise, which `clamp` keeps. `BoundPull` tells the fit.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from priorsvm._data.table import Table
from priorsvm._expressions.mesh import draw_mesh
from priorsvm._expressions.region import Region
from priorsvm._statement.demands import Mesh
from priorsvm._statement.records import Claim, MeshSource, Record
from priorsvm._statement.sample import Sample
from priorsvm.exceptions import InputError

FLOOR = 1
CEILING = -1

_HAIR = 1e-12  # of log-odds, by which a bound is overshot so that rounding cannot break it
_POINTS = 50
# Of all points, in training rows, for a bound at a risk of one half. Much more overshoots where
# the true risk lies just at the bound.
_TOTAL_WEIGHT = 20.0
_LEEWAY = 2.0  # how far past the bound, in log-odds, a point pulls with half of its weight


@dataclass(frozen=True)
class Bound(Record):
    """A floor or a ceiling on the risk, everywhere or within a region."""

    side: int  # FLOOR or CEILING
    risk: float
    region: Region | None

    @property
    def name(self) -> str:
        return f"risk is {self._limit}{self._where}"

    @property
    def regions(self) -> list[Region]:
        return [] if self.region is None else [self.region]

    @property
    def log_odds(self) -> float:
        """The bound on F, which leaves the computed risk on the right side of the stated one."""
        exact = float(logit(self.risk))
        hair = _HAIR
        while self.side * (expit(exact + self.side * hair) - self.risk) < 0:
            hair *= 2
        return exact + self.side * hair

    def contains(self, table: Table) -> np.ndarray:
        """Whether each row is in the region as it was stated."""
        return np.ones(len(table), bool) if self.region is None else self.region.contains(table)

    def claims(self, table: Table) -> list[Claim]:
        return [Claim(region, f"risk {self._limit}") for region in self.regions]

    def in_words(self, positive: str, negative: str) -> list[str]:
        return [f"The risk of {positive} is {self._limit}{self._where}."]

    def require_meaning_without_risks(self) -> None:
        raise InputError(
            f"{self.name!r} is a bound on the risk, which only the logistic loss gives. "
            'Use loss="logistic", or state a rule with "mangasarian_wild".'
        )

    @property
    def _limit(self) -> str:
        return f"at {'least' if self.side == FLOOR else 'most'} {self.risk!r}"

    @property
    def _where(self) -> str:
        return "" if self.region is None else f" where {self.region}"


@dataclass(frozen=True, eq=False, kw_only=True)
class BoundMesh(Mesh):
    """Points that ask for label·F(t) ≥ margin, and so assert no class."""

    name: str
    margin: float


@dataclass(frozen=True)
class BoundPull(MeshSource):
    """One-sided soft rows, which draw F towards a bound that it would break.

    Their pull fades exponentially as F clears the bound. Their weight goes with the information
    in a row at that risk, so that a bound near 0 or 1 does not outweigh the data.
    """

    bound: Bound

    shapes_the_fit = False  # its `Bound` answers for both

    @property
    def name(self) -> str:
        return self.bound.name

    def meshes(self, sample: Sample) -> list[Mesh]:
        side = self.bound.side
        risk = self.bound.risk
        region = self.bound.region
        points = sample.X[:_POINTS]
        if region is not None:
            points = draw_mesh(region, sample.X, _POINTS, both_sides=False)
        weight = _TOTAL_WEIGHT * 4 * risk * (1 - risk) / len(points)
        margin = side * float(logit(risk)) - _LEEWAY
        return [BoundMesh(points, side, weight, region, name=self.name, margin=margin)]
