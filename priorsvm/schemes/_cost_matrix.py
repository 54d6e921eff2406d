"""The cost of each action for each class, row by row."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import TypeAlias

import numpy as np
from scipy.special import expit

Cost: TypeAlias = np.ndarray | float  # one for each row, or one for all
OutcomeCosts: TypeAlias = tuple[Cost, Cost, Cost, Cost]  # tn, fp, fn and tp


NEGATIVE, POSITIVE = 0, 1  # the outcomes
PASS, FLAG = 0, 1  # the actions
_CERTAIN = 1000.0  # the score of a row whose action does not depend on the risk, in log-odds


@dataclass(frozen=True, eq=False)
class CostMatrix:
    """`values[row, outcome, action]` is the cost of that action, if the row has that outcome."""

    values: np.ndarray

    @classmethod
    def of(cls, rows: int, entries: Sequence[Sequence[Cost]]) -> CostMatrix:
        """From a list for each outcome of each action's cost: one number, or one for each row."""
        shape = len(entries), len(entries[0])
        costs = list(chain(*entries))
        is_per_row = any(isinstance(cost, np.ndarray) for cost in costs)
        cells = np.stack(np.broadcast_arrays(*costs), axis=-1) if is_per_row else np.array(costs)
        return cls(np.broadcast_to(cells.astype(float).reshape(-1, *shape), (rows, *shape)))

    @classmethod
    def binary(cls, rows: int, tn: Cost, fp: Cost, fn: Cost, tp: Cost) -> CostMatrix:
        """From the costs of the four outcomes."""
        return cls.of(rows, [[tn, fp], [fn, tp]])

    @property
    def fp(self) -> np.ndarray:
        """What flagging a negative costs beyond passing it."""
        return self.values[:, NEGATIVE, FLAG] - self.values[:, NEGATIVE, PASS]

    @property
    def fn(self) -> np.ndarray:
        """What passing a positive costs beyond flagging it."""
        return self.values[:, POSITIVE, PASS] - self.values[:, POSITIVE, FLAG]

    @property
    def log_ratio(self) -> np.ndarray:
        """log k(x), where k is the cost of a miss in false alarms; 0 in settled rows."""
        is_open = self.settled == 0
        return np.log(np.divide(self.fn, self.fp, np.ones(len(is_open)), where=is_open))

    @cached_property
    def settled(self) -> np.ndarray:
        """+1 where flagging is best at any risk, −1 where passing is, and 0 where that depends."""
        is_open = np.sign(self.fp) * np.sign(self.fn) > 0
        always = (self.fp <= 0) & (self.fn >= 0)
        return np.select([is_open, always], [0, 1], -1)

    @property
    def is_reversed(self) -> np.ndarray:
        """Where both mistakes are cheaper than the right decisions, so low risks are flagged."""
        return (self.fp < 0) & (self.fn < 0)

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

    def error_costs(self, positive: np.ndarray) -> np.ndarray:
        """What the wrong action costs in each row, given its outcome."""
        return np.where(positive, self.fn, self.fp)

    def dearer(self, label: int, amount: np.ndarray) -> CostMatrix:
        """The table with an amount for each row added to the mistake on one class, +1 or −1."""
        outcome, wrong_action = (POSITIVE, PASS) if label > 0 else (NEGATIVE, FLAG)
        values = self.values.copy()
        values[:, outcome, wrong_action] += amount
        return CostMatrix(values)

    def paid(self, positive: np.ndarray, flagged: np.ndarray) -> np.ndarray:
        """What each row's action costs. `flagged` may have leading axes, as for several models."""
        rows = np.arange(len(self.values))
        return self.values[rows, positive.astype(np.intp), flagged.astype(np.intp)]
