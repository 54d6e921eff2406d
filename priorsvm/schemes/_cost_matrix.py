"""The cost of each action for each class, row by row, and when each action is optimal."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import TypeAlias

import numpy as np
from scipy.optimize import linprog
from scipy.special import expit

from priorsvm._parallel import batch_slices

Cost: TypeAlias = np.ndarray | float  # one for each row, or one for all
OutcomeCosts: TypeAlias = tuple[Cost, Cost, Cost, Cost]  # tn, fp, fn and tp

NEGATIVE, POSITIVE = 0, 1  # the outcomes
PREDICT_NEGATIVE, PREDICT_POSITIVE = 0, 1  # the actions

_CERTAIN = 1000.0  # the score of a row that has a dominant action, in log-odds
_ROUNDING = 1e-9
_BATCH_SIZE = 1000  # most actions are optimal somewhere in the first batch, which spares the rest
_MAX_PROGRAMS = 50  # with several classes, each different cost matrix takes a linear program


@dataclass(frozen=True, eq=False)
class CostMatrix:
    """`values[row, outcome, action]` is the cost of that action, if the row has that outcome."""

    values: np.ndarray

    @classmethod
    def of(cls, n_samples: int, entries: Sequence[Sequence[Cost]]) -> CostMatrix:
        """From a list for each outcome of each action's cost: one number, or one for each row."""
        shape = len(entries), len(entries[0])
        costs = list(chain(*entries))
        is_per_row = any(isinstance(cost, np.ndarray) for cost in costs)
        cells = np.stack(np.broadcast_arrays(*costs), axis=-1) if is_per_row else np.array(costs)
        return cls(np.broadcast_to(cells.astype(float).reshape(-1, *shape), (n_samples, *shape)))

    @classmethod
    def binary(cls, n_samples: int, tn: Cost, fp: Cost, fn: Cost, tp: Cost) -> CostMatrix:
        """From the costs of the four outcomes."""
        return cls.of(n_samples, [[tn, fp], [fn, tp]])

    @property
    def fp(self) -> np.ndarray:
        """The cost of a false positive, less that of a true negative."""
        costs = self.values[:, NEGATIVE]
        return costs[:, PREDICT_POSITIVE] - costs[:, PREDICT_NEGATIVE]

    @property
    def fn(self) -> np.ndarray:
        """The cost of a false negative, less that of a true positive."""
        costs = self.values[:, POSITIVE]
        return costs[:, PREDICT_NEGATIVE] - costs[:, PREDICT_POSITIVE]

    @cached_property
    def dominant(self) -> np.ndarray:
        """The prediction, +1 or −1, that is best at any probability, or 0 where none is."""
        has_threshold = np.sign(self.fp) * np.sign(self.fn) > 0
        return np.select([has_threshold, (self.fp <= 0) & (self.fn >= 0)], [0, 1], -1)

    @property
    def log_ratio(self) -> np.ndarray:
        """log(fn / fp), or 0 where a prediction is dominant."""
        ones = np.ones(len(self.values))
        return np.log(np.divide(self.fn, self.fp, ones, where=self.dominant == 0))

    @property
    def is_reversed(self) -> np.ndarray:
        """Where both errors cost less than the right decisions, so the threshold is turned."""
        return (self.fp < 0) & (self.fn < 0)

    @property
    def break_even(self) -> np.ndarray:
        """The probability at which both predictions cost the same; 0 or 1 if one is dominant."""
        return np.select([self.dominant > 0, self.dominant < 0], [0, 1], expit(-self.log_ratio))

    def scores(self, log_odds: np.ndarray) -> np.ndarray:
        """Values that are at least 0 exactly where predicting positive costs no more."""
        return self.override(np.where(self.is_reversed, -1, 1) * (log_odds + self.log_ratio))

    def override(self, scores: np.ndarray) -> np.ndarray:
        """The scores, moved far to the side of the dominant prediction where there is one."""
        side = self.dominant
        if not side.any():
            return scores
        return np.where(side == 0, scores, side * np.maximum(_CERTAIN + side * scores, 1))

    def error_costs(self, positive: np.ndarray | bool) -> np.ndarray:
        """What the wrong prediction costs in each row, given its outcome."""
        return np.where(positive, self.fn, self.fp)

    def penalised(self, label: int, amount: np.ndarray) -> CostMatrix:
        """The costs with an amount for each row added to the error on one class, +1 or −1."""
        outcome, error = (POSITIVE, PREDICT_NEGATIVE) if label > 0 else (NEGATIVE, PREDICT_POSITIVE)
        values = self.values.copy()
        values[:, outcome, error] += amount
        return CostMatrix(values)

    def incurred(self, outcomes: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """What each row's action costs. `actions` may have leading axes, as for several models."""
        rows = np.arange(len(self.values))
        return self.values[rows, outcomes.astype(np.intp), actions.astype(np.intp)]


def optimal_interval(costs: CostMatrix, action: int) -> tuple[np.ndarray, np.ndarray]:
    """For two classes, the least and greatest probability at which an action is best in each row.

    Where it never is, the first is not below the second.
    """
    excess = costs.values[:, :, [action]] - costs.values  # over each other action
    at_0, at_1 = excess[:, NEGATIVE], excess[:, POSITIVE]
    with np.errstate(divide="ignore", invalid="ignore"):
        crossing = at_0 / (at_0 - at_1)
    always_loses = (at_0 == at_1) & (at_0 > 0)
    least = np.select([always_loses, at_1 < at_0], [1, crossing], 0).max(axis=1)
    return least, np.where(at_1 > at_0, crossing, 1).min(axis=1)


def dominated_actions(costs: CostMatrix) -> list[int]:
    """The actions that are best at no probability in any row, as far as that can be told."""
    _, n_classes, n_actions = costs.values.shape
    is_constant = costs.values.strides[0] == 0
    matrices = costs.values[:1] if is_constant else costs.values
    if n_classes > 2:
        matrices = np.unique(matrices, axis=0)
        if len(matrices) > _MAX_PROGRAMS:
            return []
        return [at for at in range(n_actions) if not any(_can_be_best(m, at) for m in matrices)]

    def is_ever_best(action: int) -> bool:
        batches = (CostMatrix(matrices[rows]) for rows in batch_slices(len(matrices), _BATCH_SIZE))
        intervals = (optimal_interval(batch, action) for batch in batches)
        return any((high - low > _ROUNDING).any() for low, high in intervals)

    return [at for at in range(n_actions) if not is_ever_best(at)]


def _can_be_best(matrix: np.ndarray, action: int) -> bool:
    """Whether some probabilities of the classes put the action ahead of all that differ from it."""
    excess = (matrix[:, [action]] - matrix).T
    excess = excess[excess.any(axis=1)]
    # In units of each row's least difference, so that one prohibitive cost hides no other.
    excess = excess / np.abs(excess).min(axis=1, keepdims=True, where=excess != 0, initial=np.inf)
    n_classes = len(matrix)
    # The variables are the probabilities, and the action's lead, which is maximised.
    best = linprog(
        c=np.append(np.zeros(n_classes), -1),
        A_ub=np.column_stack([excess, np.ones(len(excess))]),
        b_ub=np.zeros(len(excess)),
        A_eq=[np.append(np.ones(n_classes), 0)],
        b_eq=[1],
        bounds=[*[(0, 1)] * n_classes, (None, 1)],
    )
    return not best.success or -best.fun > _ROUNDING  # a failure shows nothing against it
