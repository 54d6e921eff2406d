"""What decisions cost: the table for each row, and the records that state it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np
from scipy.special import expit

from priorsvm._data.table import Table
from priorsvm._expressions.formula import Amount, Formula, amount_in, spelt
from priorsvm._expressions.notation import Line, Maths
from priorsvm._expressions.region import Region
from priorsvm._statement.records import Claim, Price
from priorsvm._statement.sample import Sample

NEGATIVE, POSITIVE = 0, 1  # the outcomes
PASS, FLAG = 0, 1  # the actions
_CERTAIN = 1000.0  # the score of a row whose action does not depend on the risk, in log-odds


@dataclass(frozen=True, eq=False)
class CostTable:
    """`values[row, outcome, action]` is the cost of that action, if the row has that outcome."""

    values: np.ndarray

    @classmethod
    def of(cls, rows: int, entries: Sequence[Sequence[np.ndarray | float]]) -> CostTable:
        """From a list for each outcome of each action's cost: one number, or one for each row."""
        shape = len(entries), len(entries[0])
        costs = list(chain(*entries))
        is_per_row = any(isinstance(cost, np.ndarray) for cost in costs)
        cells = np.stack(np.broadcast_arrays(*costs), axis=-1) if is_per_row else np.array(costs)
        return cls(np.broadcast_to(cells.astype(float).reshape(-1, *shape), (rows, *shape)))

    @classmethod
    def of_mistakes(
        cls, rows: int, false_alarm: np.ndarray | float, miss: np.ndarray | float
    ) -> CostTable:
        """The table in which right decisions are free."""
        return cls.of(rows, [[0.0, false_alarm], [miss, 0.0]])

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
        """log k(x), where k is the cost of a miss in false alarms; 0 in settled rows."""
        is_open = self.settled == 0
        return np.log(np.divide(self.miss, self.false_alarm, np.ones(len(is_open)), where=is_open))

    @cached_property
    def settled(self) -> np.ndarray:
        """+1 where flagging is best at any risk, −1 where passing is, and 0 where that depends."""
        is_open = np.sign(self.false_alarm) * np.sign(self.miss) > 0
        always = (self.false_alarm <= 0) & (self.miss >= 0)
        return np.select([is_open, always], [0, 1], -1)

    @property
    def is_reversed(self) -> np.ndarray:
        """Where both mistakes are cheaper than the right decisions, so low risks are flagged."""
        return (self.false_alarm < 0) & (self.miss < 0)

    @property
    def break_even(self) -> np.ndarray:
        """The risk at which both actions cost the same; 0 to flag always, and 1 to flag never."""
        return np.select([self.settled > 0, self.settled < 0], [0, 1], expit(-self.log_ratio))

    def scores(self, log_odds: np.ndarray) -> np.ndarray:
        """Values that are at least 0 exactly where flagging costs no more than passing."""
        return self.overruling(np.where(self.is_reversed, -1, 1) * (log_odds + self.log_ratio))

    def overruling(self, scores: np.ndarray) -> np.ndarray:
        """The scores, moved far to their side in the rows whose action is settled."""
        side = self.settled
        if not side.any():
            return scores
        return np.where(side == 0, scores, side * np.maximum(_CERTAIN + side * scores, 1))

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
class OutcomeCosts(Price):
    """A number or a formula for each of the four outcomes. A cost below 0 is a gain."""

    false_alarm: Amount
    miss: Amount
    hit: Amount  # flagging a positive
    all_clear: Amount  # passing a negative

    is_plain = False

    @property
    def name(self) -> str:
        stated = {"fp_cost": self.false_alarm, "fn_cost": self.miss}
        if self.hit or self.all_clear:
            stated |= {"tp_cost": self.hit, "tn_cost": self.all_clear}
        return " and ".join(f"{name} {spelt(amount)}" for name, amount in stated.items())

    @property
    def formulas(self) -> list[Formula]:
        amounts = self.false_alarm, self.miss, self.hit, self.all_clear
        return [amount for amount in amounts if isinstance(amount, Formula)]

    @property
    def usual(self) -> tuple[float, float]:
        """A formula has no usual value, and counts as 1."""
        false_alarm, miss = (
            1.0 if isinstance(amount, Formula) else amount
            for amount in (self.false_alarm, self.miss)
        )
        return false_alarm, miss

    def factors(self, table: Table) -> tuple[np.ndarray | float, np.ndarray | float]:
        return amount_in(table, self.false_alarm), amount_in(table, self.miss)

    def right_decisions(self, table: Table) -> tuple[np.ndarray | float, np.ndarray | float]:
        return amount_in(table, self.all_clear), amount_in(table, self.hit)

    def unit_in(self, sample: Sample) -> float:
        """The mean loss from a false alarm, or else from a miss, so that the currency cancels."""
        for wrong, right in zip(
            self.factors(sample.X), self.right_decisions(sample.X), strict=True
        ):
            loss = np.broadcast_to(np.maximum(wrong - right, 0), len(sample.y))
            if loss.any():
                return float(np.average(loss, weights=sample.weight))
        return 1.0

    def needs_all_rows(self, gives_risks: bool) -> bool:
        return bool(self.formulas) and not gives_risks  # for the mean that is its unit

    def notation(self) -> list[Line]:
        return [(f"the loss from the row's mistake under {self.name}, in mean false alarms",)]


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
