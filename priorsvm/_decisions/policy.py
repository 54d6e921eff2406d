"""The one place where values of F become decisions.

Prediction, tuning, the knowledge records, the baselines and the report all ask a policy.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace

import numpy as np

from priorsvm._data.checks import listing
from priorsvm._data.table import Table
from priorsvm._decisions.tolls import Evidence, Toll, find_tolls, with_tolls
from priorsvm._statement.caps import Cap
from priorsvm._statement.records import Price
from priorsvm._statement.statement import Statement
from priorsvm.exceptions import InputError


@dataclass(frozen=True, eq=False)
class Policy(ABC):
    """A way to decide. In each method, the last axis of F runs over the rows of the table."""

    statement: Statement
    tolls: list[Toll] = field(default_factory=list)

    gives_risks = False  # whether F is the log-odds

    @abstractmethod
    def scores(self, table: Table, F: np.ndarray) -> np.ndarray:
        """Values that are at least 0 exactly where a row is flagged."""

    @abstractmethod
    def under(self, costs: Statement) -> Policy:
        """The policy for the same fitted function, under other costs."""

    def meeting(self, caps: list[Cap], evidence: list[Evidence]) -> Policy:
        """The policy with the tolls that meet these caps."""
        return replace(self, tolls=find_tolls(self.statement, caps, evidence))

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
        if self.statement.has_plain_costs:
            return F
        costs = self.statement.costs(table)
        if costs.is_reversed.any():
            raise InputError(
                f"In row {np.argmax(costs.is_reversed)} (counting from 0), both mistakes cost less "
                'than the right decisions. Check the signs, or use loss="logistic".'
            )
        return costs.overruling(F)

    def under(self, costs: Statement) -> Policy:
        raise InputError('A hinge model has its costs built in. Refit, or use loss="logistic".')


@dataclass(frozen=True, eq=False)
class LeastCost(Policy):
    """Flag where risk·(cost of a miss) ≥ (1 − risk)·(cost of a false alarm)."""

    gives_risks = True

    def scores(self, table: Table, F: np.ndarray) -> np.ndarray:
        return with_tolls(self.statement.costs(table), self.tolls, table).scores(F)

    def under(self, costs: Statement) -> Policy:
        self._require_no_refit(costs)
        stated = {cap.name for cap in costs.all(Cap)}
        kept = [toll for toll in self.tolls if toll.cap.name in stated]
        if not kept:
            return LeastCost(costs)
        if kept == self.tolls and _prices(costs) == _prices(self.statement):
            return self
        if len({toll.cap.label for toll in kept}) > 1:
            raise InputError(
                "Caps on both misses and false alarms were balanced for the fitted costs. Refit "
                "with the new costs, or leave one kind of cap out of them."
            )
        return Overruled(costs, kept)

    def _require_no_refit(self, costs: Statement) -> None:
        if costs.prevalence not in (None, self.statement.prevalence):
            raise InputError(
                "costs states another prevalence, which changes the risks. Refit with it."
            )
        fitted = {record.family for record in self.statement.records}
        new = [r.name for r in costs.records if r.shapes_the_fit and r.family not in fitted]
        if new:
            raise InputError(
                f"Only costs can change after the fit, but the new ones also state {listing(new)}, "
                "which the model was not fitted with. Refit with that, or leave it out."
            )


@dataclass(frozen=True, eq=False)
class Overruled(LeastCost):
    """Least cost, except where a cap needs the other action. For costs that came after the fit."""

    def scores(self, table: Table, F: np.ndarray) -> np.ndarray:
        scores = self.statement.costs(table).scores(F)
        for toll in self.tolls:
            keener = np.maximum if toll.cap.label > 0 else np.minimum
            scores = np.where(toll.cap.covers(table), keener(scores, F - toll.log_odds), scores)
        return scores


def _prices(statement: Statement) -> list[str]:
    return sorted(price.name for price in statement.all(Price))


def policy_for(statement: Statement, gives_risks: bool) -> Policy:
    """The policy of a model that has just been fitted."""
    return LeastCost(statement) if gives_risks else BySign(statement)
