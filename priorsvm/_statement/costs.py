"""What decisions cost: the table for each row, and the records that state it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from priorsvm._data.table import Table
from priorsvm._language.notation import Line, Maths
from priorsvm._language.region import Region
from priorsvm._statement.records import Claim, Price

NEGATIVE, POSITIVE = 0, 1  # the outcomes
PASS, FLAG = 0, 1  # the actions


@dataclass(frozen=True, eq=False)
class CostTable:
    """`values[row, outcome, action]` is the cost of that action, if the row has that outcome."""

    values: np.ndarray

    @classmethod
    def of_mistakes(
        cls, rows: int, false_alarm: np.ndarray | float, miss: np.ndarray | float
    ) -> CostTable:
        """The table in which right decisions are free."""
        same_in_every_row = np.ndim(false_alarm) == np.ndim(miss) == 0
        values = np.zeros((1 if same_in_every_row else rows, 2, 2))
        values[:, NEGATIVE, FLAG] = false_alarm
        values[:, POSITIVE, PASS] = miss
        return cls(np.broadcast_to(values, (rows, 2, 2)))

    @property
    def false_alarm(self) -> np.ndarray:
        """What flagging a negative costs beyond passing it."""
        return self.values[:, NEGATIVE, FLAG] - self.values[:, NEGATIVE, PASS]

    @property
    def miss(self) -> np.ndarray:
        """What passing a positive costs beyond flagging it."""
        return self.values[:, POSITIVE, PASS] - self.values[:, POSITIVE, FLAG]

    @property
    def log_ratio(self) -> np.ndarray:
        """log k(x), where k is the cost of a miss in false alarms."""
        return np.log(self.miss / self.false_alarm)

    def at_stake(self, positive: np.ndarray) -> np.ndarray:
        """What the wrong action costs in each row, given its outcome."""
        return np.where(positive, self.miss, self.false_alarm)

    def dearer(self, label: int, amount: np.ndarray) -> CostTable:
        """The table with an amount for each row added to the mistake on one class, +1 or −1."""
        outcome, wrong_action = (POSITIVE, PASS) if label > 0 else (NEGATIVE, FLAG)
        values = self.values.copy()
        values[:, outcome, wrong_action] += amount
        return CostTable(values)

    def paid(self, positive: np.ndarray, flagged: np.ndarray) -> np.ndarray:
        """What each row's action costs. `flagged` may have leading axes, as for several models."""
        rows = np.arange(len(self.values))
        return self.values[rows, positive.astype(np.intp), flagged.astype(np.intp)]


@dataclass(frozen=True)
class ClassCosts(Price):
    """The costs of a false alarm and of a miss, in every row."""

    false_alarm: float
    miss: float

    @property
    def name(self) -> str:
        return f"fp_cost {self.false_alarm!r} and fn_cost {self.miss!r}"

    @property
    def usual(self) -> tuple[float, float]:
        return self.false_alarm, self.miss

    def factors(self, table: Table) -> tuple[float, float]:
        return self.usual

    def notation(self) -> list[Line]:
        if self.miss == self.false_alarm:
            return []
        return [(Maths(f"c⁻/c⁺ = {self.miss / self.false_alarm:g}"), " if ", Maths("y_i = +1"))]


@dataclass(frozen=True)
class RegionCost(Price):
    """Inside a region, mistakes on one class cost `factor` times as much."""

    region: Region
    label: int
    factor: float

    @property
    def mistake(self) -> str:
        """The name of the mistake that the factor applies to."""
        return "miss" if self.label > 0 else "false alarm"

    @property
    def name(self) -> str:
        return f"{self.mistake} × {self.factor!r} where {self.region}"

    @property
    def regions(self) -> list[Region]:
        return [self.region]

    def factors(self, table: Table) -> tuple[np.ndarray | float, np.ndarray | float]:
        factor = np.where(self.region.contains(table), self.factor, 1.0)
        return (1.0, factor) if self.label > 0 else (factor, 1.0)

    def claims(self, table: Table) -> list[Claim]:
        return [Claim(self.region, f"{self.mistake} × {self.factor:g}", mistake=self.mistake)]

    def in_words(self, positive: str, negative: str) -> list[str]:
        return [f"Where {self.region}, a {self.mistake} costs {self.factor:g} times as much."]

    def notation(self) -> list[Line]:
        label = Maths(f"y_i = {self.label:+d}")
        where = " and ", Maths("x_i"), f" is in the region {self.region}"
        return [(Maths(f"ĉ = {self.factor:g}"), " if ", label, *where)]
