"""Caps on the rate of one kind of mistake."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from priorsvm._data.table import Table
from priorsvm._expressions.region import Region
from priorsvm._statement.demands import Decision, Knowledge
from priorsvm._statement.records import KnowledgeSource, Record
from priorsvm._statement.sample import Sample
from priorsvm.exceptions import InputError

if TYPE_CHECKING:
    import cvxpy as cp


@dataclass(frozen=True)
class MistakeLimit(Record):
    """At most `share` of the rows of class `label`, within the region if any, may be mistaken."""

    label: int
    share: float
    region: Region | None

    @property
    def regions(self) -> list[Region]:
        return [] if self.region is None else [self.region]

    def covers(self, table: Table) -> np.ndarray:
        """Whether each row is in the region."""
        return np.ones(len(table), bool) if self.region is None else self.region.contains(table)

    @property
    def _rate(self) -> str:
        return f"{'miss' if self.label > 0 else 'false-alarm'} rate at most {self.share:g}"

    @property
    def _where(self) -> str:
        return "" if self.region is None else f" where {self.region}"


@dataclass(frozen=True)
class Cap(MistakeLimit, KnowledgeSource):
    """A limit on the training rows."""

    @property
    def name(self) -> str:
        return f"{self._rate}{self._where}"

    def counts(self, sample: Sample) -> np.ndarray:
        """Whether each row could make the mistake that is capped."""
        return (sample.y == self.label) & self.covers(sample.X)

    def knowledge(self, sample: Sample) -> list[Knowledge]:
        """The cap as a convex constraint, which a model with risks has no need to impose."""
        counted = self.counts(sample)
        if not counted.any():
            raise InputError(
                f"No training row can make the mistake in {self.name!r}. Widen the region."
            )
        points = sample.X[counted]
        shares = sample.weight[counted] / sample.weight[counted].sum()

        def impose(F: cp.Expression) -> cp.Constraint:
            import cvxpy as cp

            # The hinge is at least 1 on every mistake, so its mean bounds the rate.
            return shares @ cp.pos(1 - self.label * F) <= self.share

        def review(decision: Decision) -> dict[str, float]:
            mistaken = (decision(points) >= 0) != (self.label > 0)
            return {"training_rate": float(shares @ mistaken), "cap": self.share}

        return [CapKnowledge(self.name, points, impose, review, cap=self)]

    def in_words(self, positive: str, negative: str) -> list[str]:
        rows = positive if self.label > 0 else negative
        fate = "missed" if self.label > 0 else "flagged"
        return [f"At most {self.share:.1%} of the {rows} training rows{self._where} may be {fate}."]


@dataclass(frozen=True, eq=False)
class CapKnowledge(Knowledge):
    """The constraint that stands for a cap."""

    cap: Cap = field(kw_only=True)
