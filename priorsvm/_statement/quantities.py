"""What can be said of a quantity that is to be predicted, as against a class."""

from __future__ import annotations

from dataclasses import dataclass, replace

from priorsvm._expressions.mesh import draw_mesh
from priorsvm._expressions.region import Region
from priorsvm._statement.bounds import Bound, BoundMesh, BoundPull
from priorsvm._statement.costs import ClassCosts
from priorsvm._statement.demands import Mesh
from priorsvm._statement.directions import Direction
from priorsvm._statement.invariances import Symmetry
from priorsvm._statement.records import MeshSource, Record
from priorsvm._statement.sample import Sample
from priorsvm._statement.statement import Statement
from priorsvm._statement.weightings import ConfidenceWeights
from priorsvm.exceptions import InputError

_SUBJECT = "the prediction"
_POINTS = 50


@dataclass(frozen=True)
class Limit(Record):
    """A floor or a ceiling on the quantity, as it was stated. No classifier takes one."""

    side: int
    value: float
    region: Region | None

    @property
    def name(self) -> str:
        return ValueBound(self.side, self.value, self.region).name

    def require_meaning_for_risks(self) -> None:
        raise InputError(f'{self.name!r} is for PriorSVR. In a classifier, use the scheme "risk".')

    require_meaning_without_risks = require_meaning_for_risks


@dataclass(frozen=True)
class ValueBound(Bound, MeshSource):
    """A limit as a regression keeps it: by the clamp, and by rows that have a loss on one side.

    Its `risk` is the limit, in the units of y.
    """

    @property
    def name(self) -> str:
        return f"{_SUBJECT} is {self._limit}{self._where}"

    @property
    def log_odds(self) -> float:
        return self.risk

    def require_meaning_without_risks(self) -> None:
        return

    def meshes(self, sample: Sample) -> list[Mesh]:
        points = sample.X[:_POINTS]
        if self.region is not None:
            points = draw_mesh(self.region, sample.X, _POINTS, both_sides=False)
        margin = self.side * self.risk
        return [BoundMesh(points, self.side, 1.0, self.region, name=self.name, margin=margin)]


def about_a_quantity(statement: Statement) -> Statement:
    """The statement as a regression reads it. Whatever speaks of classes is refused."""
    records: list[Record] = []
    for record in statement.records:
        if isinstance(record, Limit):
            records.append(ValueBound(record.side, record.value, record.region))
        elif isinstance(record, Bound):
            records.append(ValueBound(record.side, record.risk, record.region))
        elif isinstance(record, Direction):
            records.append(replace(record, subject=_SUBJECT))
        elif isinstance(record, ConfidenceWeights | Symmetry):
            records.append(record)
        elif not (isinstance(record, BoundPull) or record == ClassCosts(1, 1)):
            raise InputError(
                f"{record.name!r} speaks of classes, so PriorSVR cannot use it. It takes "
                '"monotone", "bound", "invariance", and "wu_srihari" without margin_power.'
            )
    return replace(statement, records=tuple(records))
