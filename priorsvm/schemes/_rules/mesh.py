"""Mangasarian and Wild's scheme: a rule as a mesh of labelled points."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from priorsvm._data.checks import check_choice, check_count, check_number
from priorsvm._data.columns import as_pandas
from priorsvm._data.table import Table
from priorsvm._expressions.mesh import draw_mesh
from priorsvm._expressions.region import Region, RegionLike
from priorsvm.exceptions import InputError
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._hypothesis_test import HypothesisTest
from priorsvm.schemes._knowledge import Mesh, Sample, label_of
from priorsvm.schemes._rules.base import Rule
from priorsvm.schemes._rules.whole_region import WholeRegionRule

MOST_POINTS = 100_000

_DEFAULT_POINTS = 100
_DEFAULT_SHARE = 0.05  # of the stated weight, for each of those points


class MangasarianWild(Scheme):
    """A rule "this region is of that class". This is Mangasarian and Wild's model, equation (10).

    The rule becomes made-up rows of that class, called the *mesh*, which join the training rows.
    Real rows can overrule them. So as the data grows the rule fades, and the model tends to predict
    the likelier class.

    At each mesh point t it asks for y·F(t) + v·g(t) ≥ 1, and charges for a shortfall. F is the
    model's score, y is +1 or −1 for the asserted class, v is the `slope`, and g is `Region.g`.

    Parameters
    ----------
    region : str, Region or callable
    side : {"positive", "negative"}
        The class that the rule asserts.
    points : int, array, data frame or "all", optional
        How many mesh points to draw near the data, or the mesh itself in raw units. With "all", a
        linear model obeys the rule on the whole region (Fung, Mangasarian and Shavlik). By default
        100 points are drawn that together count as five, so that they cannot outweigh the rows.
        They count for more, up to 100, the further they lie beyond the range of the rows.
    weight : float
        Of each mesh point, where a training row has 1. 0 switches the rule off.
    slope : float, sequence or "learn"
        v ≥ 0: one number, one per component of g, or learned. At 0, g plays no part. A learned v
        needs points on both sides of the boundary, and a drawn mesh then has them.
    """

    def __init__(
        self,
        region: RegionLike,
        side: str = "positive",
        points: Any = None,
        weight: float = 1,
        slope: ArrayLike | str = 0,
    ) -> None:
        self.region = region
        self.side = side
        self.points = points
        self.weight = weight
        self.slope = slope

    def get_parts(self) -> list[Scheme]:
        region = Region(self.region)
        weight = check_number("weight", self.weight, at_least=0)
        if isinstance(self.points, str):
            check_choice("points, unless a number or the mesh,", self.points, ["all"])
            if weight not in (0, 1) or np.any(self.slope):
                raise InputError('points="all" holds without fail, so it takes no weight or slope.')
            return [WholeRegionRule(region, label_of(self.side))] if weight else []
        points = as_pandas(self.points, "points")
        if points is not None and np.ndim(points) == 0:
            check_count("points, unless the mesh itself,", points, at_most=MOST_POINTS)
        if isinstance(self.slope, str):
            check_choice("slope, unless a number,", self.slope, ["learn"])
        else:
            for slope in np.array(self.slope, dtype=object).ravel():
                check_number("slope", slope, at_least=0)
        return [MeshRule(region, label_of(self.side), points, weight, self.slope)]


@dataclass(frozen=True, eq=False)
class MeshRule(Rule):
    """A rule, imposed on a mesh. As in `Mesh`, but `points` may be a count, or None."""

    region: Region
    label: int
    points: Any
    weight: float
    slope: ArrayLike | str

    def meshes(self, sample: Sample) -> list[Mesh]:
        points, weight = self.points, self.weight
        if np.ndim(points) == 0:
            # On a mesh that lies wholly inside the region, the best slope is always 0.
            learned = isinstance(self.slope, str)
            count = _DEFAULT_POINTS if points is None else points
            points = draw_mesh(self.region, sample.X, count, both_sides=learned)
        if self.points is None:
            # Near the rows, a heavy mesh drags them to its class. Far off, a light one is ignored.
            weight *= min(1.0, _DEFAULT_SHARE * (1 + self._squared_distance(points, sample.X)))
        return [Mesh(points, self.label, weight, self.region, self.slope)]

    def check_data(self, test: HypothesisTest) -> str | None:
        return super().check_data(test) if self.weight else None

    def _squared_distance(self, points: Table, rows: Table) -> float:
        """The points' mean squared distance from the rows' range, in standard deviations."""
        total = 0.0
        for name in self.region.columns:
            if name not in rows.categories and (spread := rows[name].std()) > 0:
                beyond = points[name] - points[name].clip(rows[name].min(), rows[name].max())
                total += np.nansum((beyond / spread) ** 2)
        return float(total / len(points))
