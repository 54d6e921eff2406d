"""Rules: "the rows in this region are of that class"."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from priorsvm._data.table import Table
from priorsvm._language.mesh import draw_mesh
from priorsvm._language.region import Region
from priorsvm._statement.demands import Mesh
from priorsvm._statement.records import Claim, MeshSource
from priorsvm._statement.sample import Sample


def side_of(label: int) -> str:
    """The word for the class +1 or −1."""
    return "positive" if label > 0 else "negative"


@dataclass(frozen=True, eq=False)
class Rule(MeshSource):
    """A rule, imposed on a mesh. The fields are those of `Mesh`, but `points` may be a count."""

    region: Region
    label: int
    points: Any
    weight: float
    slope: ArrayLike | str

    @property
    def name(self) -> str:
        return f"{self.region} implies {side_of(self.label)}"

    @property
    def regions(self) -> list[Region]:
        return [self.region]

    def meshes(self, sample: Sample) -> list[Mesh]:
        points = self.points
        if np.ndim(points) == 0:
            # On a mesh that lies wholly inside the region, the best slope is always 0.
            learned = isinstance(self.slope, str)
            points = draw_mesh(self.region, sample.X, points, both_sides=learned)
        return [Mesh(points, self.label, self.weight, self.region, self.slope)]

    def claims(self, table: Table) -> list[Claim]:
        return [Claim(self.region, side_of(self.label), asserts=self.label)]

    def in_words(self, positive: str, negative: str) -> list[str]:
        asserted = positive if self.label > 0 else negative
        return [f"Where {self.region}, the expert expects {asserted}."]
