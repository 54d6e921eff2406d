"""The one place where values of F become decisions.

Prediction, tuning, the knowledge records, the baselines and the report all ask a policy.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from priorsvm._data.table import Table
from priorsvm._statement.statement import Statement
from priorsvm.exceptions import InputError


@dataclass(frozen=True, eq=False)
class Policy(ABC):
    """A way to decide. In each method, the last axis of F runs over the rows of the table."""

    statement: Statement

    gives_risks = False  # whether F is the log-odds

    @abstractmethod
    def scores(self, table: Table, F: np.ndarray) -> np.ndarray:
        """Values that are at least 0 exactly where a row is flagged."""

    @abstractmethod
    def under(self, costs: Statement) -> Policy:
        """The policy for the same fitted function, under other costs."""

    def flags(self, table: Table, F: np.ndarray) -> np.ndarray:
        """Whether each row is flagged. A tie is."""
        return self.scores(table, F) >= 0

    def utility(
        self, table: Table, F: np.ndarray, positive: np.ndarray, weight: np.ndarray
    ) -> np.ndarray:
        """Minus the mean cost of the decisions on these rows, in false alarms."""
        paid = self.statement.costs(table).paid(positive, self.flags(table, F))
        return -paid @ self.statement.population_shares(positive, weight) / self.statement.unit


@dataclass(frozen=True, eq=False)
class BySign(Policy):
    """Flag where F ≥ 0. The published models decide so, since their costs were weights."""

    def scores(self, table: Table, F: np.ndarray) -> np.ndarray:
        return F

    def under(self, costs: Statement) -> Policy:
        raise InputError('A hinge model has its costs built in. Refit, or use loss="logistic".')


@dataclass(frozen=True, eq=False)
class LeastCost(Policy):
    """Flag where risk·(cost of a miss) ≥ (1 − risk)·(cost of a false alarm)."""

    gives_risks = True

    def scores(self, table: Table, F: np.ndarray) -> np.ndarray:
        return F + self.statement.costs(table).log_ratio

    def under(self, costs: Statement) -> Policy:
        if costs.prevalence not in (None, self.statement.prevalence):
            raise InputError(
                "costs states another prevalence, which changes the risks. Refit with it."
            )
        return LeastCost(costs)


def policy_for(statement: Statement, gives_risks: bool) -> Policy:
    """The policy of a model that has just been fitted."""
    return LeastCost(statement) if gives_risks else BySign(statement)
