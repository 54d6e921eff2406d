"""Rules: "the rows in this region are of that class"."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from priorsvm._data.table import Table
from priorsvm._expressions.mesh import draw_mesh
from priorsvm._expressions.polyhedra import Piece, pieces_of
from priorsvm._expressions.region import Region
from priorsvm._statement.demands import Decision, Inequalities, Knowledge, Mesh
from priorsvm._statement.records import Claim, KnowledgeSource, MeshSource, Record
from priorsvm._statement.sample import Sample
from priorsvm.exceptions import RuleError

_SPOT_CHECKS = 50
_DEFAULT_POINTS = 100
_DEFAULT_SHARE = 0.05  # of the stated weight, for each of those points


def side_of(label: int) -> str:
    """The word for the class +1 or −1."""
    return "positive" if label > 0 else "negative"


@dataclass(frozen=True, eq=False)
class Assertion(Record):
    """The rows in a region are of one class."""

    region: Region
    label: int

    @property
    def name(self) -> str:
        return f"{self.region} implies {side_of(self.label)}"

    @property
    def regions(self) -> list[Region]:
        return [self.region]

    def covers(self, table: Table) -> np.ndarray:
        """Whether each row is in the region."""
        return self.region.contains(table)

    def claims(self, table: Table) -> list[Claim]:
        return [Claim(self.region, side_of(self.label), asserts=self.label)]

    def in_words(self, positive: str, negative: str) -> list[str]:
        asserted = positive if self.label > 0 else negative
        return [f"Where {self.region}, the expert expects {asserted}."]


@dataclass(frozen=True, eq=False)
class Rule(Assertion, MeshSource):
    """A rule, imposed on a mesh. As in `Mesh`, but `points` may be a count, or None."""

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

    def _squared_distance(self, points: Table, rows: Table) -> float:
        """The points' mean squared distance from the rows' range, in standard deviations."""
        total = 0.0
        for name in self.region.columns:
            if name not in rows._texts and (spread := rows[name].std()) > 0:
                beyond = points[name] - points[name].clip(rows[name].min(), rows[name].max())
                total += np.nansum((beyond / spread) ** 2)
        return float(total / len(points))


@dataclass(frozen=True, eq=False)
class WholeRule(Assertion, KnowledgeSource):
    """A rule that a linear model obeys at every point of its region."""

    def knowledge(self, sample: Sample) -> list[Knowledge]:
        numeric, pieces = pieces_of(self.region, sample.X)
        if not pieces:
            raise RuleError(f"No point lies in the region {str(self.region)!r}. Check its limits.")
        points = draw_mesh(self.region, sample.X, _SPOT_CHECKS, both_sides=False)

        def review(decision: Decision) -> dict[str, float]:
            obeyed = (decision(points) >= 0) == (self.label > 0)
            return {"pieces": len(pieces), "points_obeyed": obeyed.mean()}

        at_points = Inequalities(self.label * sparse.eye_array(len(points)), np.ones(len(points)))
        return [
            WholeKnowledge(
                self.name, points, at_points, review, rule=self, numeric=numeric, pieces=pieces
            )
        ]


@dataclass(frozen=True, eq=False, kw_only=True)
class WholeKnowledge(Knowledge):
    """The pieces of a rule's region. Its points serve only to check the result."""

    rule: WholeRule
    numeric: list[str]  # the columns of the pieces' limits
    pieces: list[Piece]
