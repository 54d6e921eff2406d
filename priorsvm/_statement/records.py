"""The kinds of record. A new piece of knowledge is a subclass of one of these."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from priorsvm._data.table import Table
from priorsvm._expressions.formula import Formula
from priorsvm._expressions.notation import Line
from priorsvm._expressions.region import Region
from priorsvm._statement.demands import Knowledge, Mesh
from priorsvm._statement.sample import Sample


@dataclass(frozen=True)
class Claim:
    """What is said of one region, in the form that the audit holds against the data."""

    region: Region
    says: str
    asserts: int = 0  # the class, as +1 or −1, that the rows there are said to have
    mistake: str | None = None  # "miss" or "false alarm", if its cost is multiplied there


class Record(ABC):
    """One thing that was said."""

    shapes_the_fit = True  # otherwise it can be changed afterwards, by `predict(costs=)`
    suits_many_classes = False  # most records speak of a positive and a negative class
    is_opaque = False  # whether it runs the caller's code, which may read any column

    @property
    @abstractmethod
    def name(self) -> str:
        """A short phrase for messages. Records that say the same have the same name."""

    @property
    def family(self) -> str:
        """Equal for records that may well say the same, as far as can be told."""
        return self.name

    @property
    def regions(self) -> list[Region]:
        """The regions that it speaks of."""
        return []

    @property
    def formulas(self) -> list[Formula]:
        """The formulas that it states."""
        return []

    def claims(self, table: Table) -> list[Claim]:
        """What it says of each of its regions, on these rows."""
        return [Claim(region, self.name) for region in self.regions]

    def in_words(self, positive: str, negative: str) -> list[str]:
        """Sentences for a domain expert, given the names of the two classes."""
        return []

    def require_meaning_for_risks(self) -> None:
        """Refuse, if it belongs to the hinge models alone."""
        return

    def require_meaning_without_risks(self) -> None:
        """Refuse, if it needs a model that gives risks."""
        return

    def needs_all_rows(self, gives_risks: bool) -> bool:
        """Whether a fit that sees the rows part by part, as from a stream, cannot use it."""
        return False


class Price(Record):
    """What mistakes cost. Prices multiply, and each pair is (false alarm, miss)."""

    shapes_the_fit = False
    is_plain = True  # whether both mistakes cost something in every row, and nothing else does

    @property
    def usual(self) -> tuple[float, float]:
        """The factors outside every region."""
        return 1.0, 1.0

    @property
    def priced_regions(self) -> list[Region]:
        """The regions in which the factors may differ from the usual ones."""
        return self.regions

    @abstractmethod
    def factors(self, table: Table) -> tuple[np.ndarray | float, np.ndarray | float]:
        """The factors at each row."""

    def right_decisions(self, table: Table) -> tuple[np.ndarray | float, np.ndarray | float]:
        """What passing a negative and flagging a positive cost. These add."""
        return 0.0, 0.0

    def unit_in(self, sample: Sample) -> float:
        """Its factor in the cost that a weight of 1 stands for."""
        return self.usual[0]

    def notation(self) -> list[Line]:
        """Its factors in the weight w_i, in the papers' symbols."""
        return []


class Weighting(Record):
    """A factor in each row's weight or margin that does not stand for a cost."""

    def weights(self, sample: Sample) -> np.ndarray | float:
        """The factor under a loss that takes the costs as weights."""
        return 1.0

    def counts(self, sample: Sample) -> np.ndarray | float:
        """The factor under a loss that gives risks: how many observations each row stands for."""
        return self.weights(sample)

    def margins(self, sample: Sample) -> np.ndarray | float:
        """The factor on the margin."""
        return 1.0

    def margin_notation(self) -> list[Line]:
        """Its factors in the margin r_i, in the papers' symbols."""
        return []

    def doubt_without_risks(self, sample: Sample) -> str | None:
        """A warning, if a model that decides by sign will probably not do what was meant."""
        return None

    def notation(self) -> list[Line]:
        """Its factors in the weight w_i, in the papers' symbols."""
        return []


class MeshSource(Record):
    """Knowledge that takes the form of extra labelled points."""

    @abstractmethod
    def meshes(self, sample: Sample) -> list[Mesh]:
        """The points for these training rows."""

    def pull(self, table: Table) -> np.ndarray | float:
        """The signed weight of mesh points per training row near each row, with unlimited data."""
        return 0.0


class KnowledgeSource(Record):
    """Knowledge that takes the form of convex constraints or penalties on F."""

    @abstractmethod
    def knowledge(self, sample: Sample) -> list[Knowledge]:
        """The constraints and penalties for these training rows."""
