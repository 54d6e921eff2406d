"""The one place where values of F become decisions.

Prediction, tuning, the knowledge records, the baselines and the report all ask a policy.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from priorsvm._data.table import Table
from priorsvm._decisions.choice import places_for, savings, within
from priorsvm._decisions.pledges import Pledge, keeping, require_compatible
from priorsvm._decisions.tolls import Evidence, Toll, find_tolls
from priorsvm._runtime.notices import warn
from priorsvm._statement.actions import Menu
from priorsvm._statement.caps import Cap, MistakeLimit
from priorsvm._statement.costs import PASS, CostTable
from priorsvm._statement.statement import Statement
from priorsvm.exceptions import InputError, KnowledgeWarning


@dataclass(frozen=True, eq=False)
class Policy(ABC):
    """A way to decide. With two classes, the last axis of F runs over the rows of the table.

    Outcomes and actions are given as positions in `outcomes` and `action_names`.
    """

    statement: Statement
    tolls: list[Toll] = field(default_factory=list)
    pledges: list[Pledge] = field(default_factory=list)
    outcomes: Sequence[Hashable] = (False, True)  # of two classes, the negative one first
    menu: Menu | None = None  # without one, the actions are to pass and to flag

    gives_risks = False

    def scores(self, table: Table, F: np.ndarray) -> np.ndarray:
        """Values that are at least 0 exactly where a row is flagged."""
        return self._pledged(table, F, self._by_costs(table, F))

    def flags(self, table: Table, F: np.ndarray) -> np.ndarray:
        """Whether each row is flagged. A tie is."""
        return self.scores(table, F) >= 0

    def predictions(self, table: Table, F: np.ndarray) -> np.ndarray:
        """The outcome that each row is taken for."""
        return self.flags(table, F).astype(np.intp)

    def actions(self, table: Table, F: np.ndarray) -> np.ndarray:
        """What is done with each row."""
        return self.predictions(table, F)

    @property
    def action_names(self) -> Sequence[Hashable]:
        """Without a menu, each action is called after the class that it suits."""
        return self.outcomes if self.menu is None else self.menu.names

    @property
    def default_action(self) -> int:
        """The action that takes up no capacity."""
        return PASS

    def costs(self, table: Table) -> CostTable:
        """What each action costs in each row, for each outcome."""
        return self.statement.costs(table) if self.menu is None else self.menu.costs(table)

    def risks(self, F: np.ndarray) -> np.ndarray:
        """The probability of each outcome, along a new last axis."""
        raise InputError('The hinge loss gives no risks to decide by. Fit with loss="logistic".')

    def expected_costs(self, table: Table, F: np.ndarray) -> np.ndarray:
        """The expected cost of each action, along the last axis."""
        return np.einsum("...ro,roa->...ra", self.risks(F), self.costs(table).values)

    def decide(
        self, table: Table, F: np.ndarray, capacity: float | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's action and its expected cost, with at most `capacity` rows acted on."""
        expected = self.expected_costs(table, F)
        actions = self.actions(table, F)
        if capacity is not None:
            wanted = actions
            claims = savings(wanted, expected, self.default_action)
            actions = within(places_for(capacity, len(table)), wanted, claims, self.default_action)
            self._warn_if_crowded_out(table, changed=actions != wanted)
        return actions, expected[np.arange(len(table)), actions]

    def savings(self, table: Table, F: np.ndarray) -> np.ndarray:
        """The claim of each row to a place under a capacity."""
        expected = self.expected_costs(table, F)
        return savings(self.actions(table, F), expected, self.default_action)

    def utility(
        self, table: Table, F: np.ndarray, outcome: np.ndarray, weight: np.ndarray
    ) -> np.ndarray:
        """Minus the mean cost of the actions on these rows, in the statement's unit."""
        paid = self.costs(table).paid(outcome, self.actions(table, F))
        return -paid @ self.statement.population_shares(outcome, weight) / self.statement.unit

    def meeting(self, caps: list[Cap], evidence: list[Evidence]) -> Policy:
        """The policy with the tolls that meet these caps."""
        return replace(self, tolls=find_tolls(self.statement, caps, evidence))

    def under(self, costs: Statement, rows: Table) -> Policy:
        """The policy for the same fitted function, under other costs."""
        raise InputError('A hinge model has its costs built in. Refit, or use loss="logistic".')

    @abstractmethod
    def _by_costs(self, table: Table, F: np.ndarray) -> np.ndarray:
        """The scores, were there no pledges."""

    def _pledged(self, table: Table, F: np.ndarray, scores: np.ndarray) -> np.ndarray:
        require_compatible(self.pledges, table)
        return keeping(self.pledges, table, F, scores)

    def _warn_if_crowded_out(self, table: Table, changed: np.ndarray) -> None:
        """A capacity is a fact, so it comes before any cap or promise."""
        limits: list[MistakeLimit] = [toll.cap for toll in self.tolls]
        limits += [pledge.promise for pledge in self.pledges]
        for limit in limits:
            adds_this_mistake = (limit.label > 0) == (self.default_action == self.mildest)
            if adds_this_mistake and (changed & limit.covers(table)).any():
                warn(
                    f"The capacity leaves out {changed.sum():,} rows that would be acted on, so "
                    f"{limit.name!r} may not hold.",
                    KnowledgeWarning,
                )

    @property
    def mildest(self) -> int:
        """Of two classes, the action for a row that is taken for negative."""
        return PASS if self.menu is None else self.menu.mildest
