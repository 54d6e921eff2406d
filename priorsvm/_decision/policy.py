"""The one place where values of F become decisions.

Prediction, tuning, the knowledge records, the baselines and the report all ask a policy.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from priorsvm._data.checks import listing
from priorsvm._data.table import Table
from priorsvm._decision.choice import places_for, savings, within
from priorsvm._decision.pledges import Pledge, keeping, require_compatible
from priorsvm._decision.tolls import Evidence, Toll, find_tolls
from priorsvm._statement.actions import ActionTable, Menu
from priorsvm._statement.caps import Cap
from priorsvm._statement.costs import PASS, ClassCosts, CostTable
from priorsvm._statement.records import Price, Record
from priorsvm._statement.rules import WholeRule
from priorsvm._statement.statement import Statement
from priorsvm._warnings import warn
from priorsvm.exceptions import InfeasibleError, InputError, KnowledgeWarning

_ROUNDING = 1e-9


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
    score_constraints: tuple[str, ...] = ()  # of the fit; they hold only under the fitted costs
    capacity_first: bool = False  # a capacity overrules the caps, as in files of formats 1 and 2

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
            places = places_for(capacity, len(table))
            actions = within(places, actions, self.savings(table, F), self.default_action)
            self.require_limits(table, F, is_left_out=actions == self.default_action)
        return actions, expected[np.arange(len(table)), actions]

    def require_limits(self, table: Table, F: np.ndarray, is_left_out: np.ndarray) -> None:
        """Refuse a capacity that leaves out rows which a guarantee, a cap or a rule needs."""
        needs = self._needs(table, F)
        if broken := [name for name, rows in needs.items() if is_left_out[rows].any()]:
            needed = np.any([*needs.values()], axis=0).sum()
            conflict = (
                f"The capacity of {np.sum(~is_left_out):,} breaks {listing(broken)}. The model's "
                f"limits need action on {needed:,} of these {len(table):,} rows. Raise the "
                "capacity, or refit with looser limits."
            )
            if not self.capacity_first:
                raise InfeasibleError(conflict)
            warn(conflict, KnowledgeWarning)

    def savings(self, table: Table, F: np.ndarray) -> np.ndarray:
        """The claim of each row to a place under a capacity."""
        actions = self.actions(table, F)
        claims = savings(actions, self.expected_costs(table, F), self.default_action)
        if not self.capacity_first:
            for rows in self._needs(table, F).values():
                claims[rows] = np.inf
        return claims

    def utility(
        self, table: Table, F: np.ndarray, outcome: np.ndarray, weight: np.ndarray
    ) -> np.ndarray:
        """Minus the mean cost of the actions on these rows, in the statement's unit."""
        paid = self.costs(table).paid(outcome, self.actions(table, F))
        return -paid @ self.statement.population_shares(outcome, weight) / self.statement.unit

    def meeting(self, caps: list[Cap], evidence: list[Evidence]) -> Policy:
        """The policy with the tolls that meet these caps."""
        return replace(self, tolls=find_tolls(self.statement, caps, evidence))

    def require_caps(self, caps: list[Cap], trained: Evidence) -> None:
        """Refuse if a guarantee's threshold breaks a cap on the training rows."""
        sample = trained.sample
        for cap in caps:
            opposed = [p.promise.name for p in self.pledges if p.promise.label != cap.label]
            if opposed:
                mistaken = self.flags(sample.X, trained.F) != (cap.label > 0)
                rate = np.average(mistaken, weights=sample.weight * cap.counts(sample))
                if rate > cap.share + _ROUNDING:
                    raise InfeasibleError(
                        f"Keeping {listing(opposed)} breaks {cap.name!r}: the rate is {rate:.3g}. "
                        "Loosen or drop one of them."
                    )

    def under(self, costs: Statement, rows: Table) -> Policy:
        """The policy under other costs. It keeps the fitted guarantees, caps and rules."""
        self._require_no_refit(costs)
        if _prices(costs) == _prices(self.statement):
            others = self.statement.only(lambda record: not _is_price(record))
            return replace(self, statement=others + costs.only(_is_price))
        return self._repriced(costs.only(_is_price), rows)

    def _repriced(self, costs: Statement, rows: Table) -> Policy:
        """The policy under costs that differ from the fitted ones."""
        raise InputError('A hinge model has its costs built in. Refit, or use loss="logistic".')

    @abstractmethod
    def _by_costs(self, table: Table, F: np.ndarray) -> np.ndarray:
        """The scores, were there no pledges."""

    def _pledged(self, table: Table, F: np.ndarray, scores: np.ndarray) -> np.ndarray:
        require_compatible(self.pledges, table)
        # F keeps a whole-region rule up to the solver's tolerance, which a far row magnifies.
        for rule in self.statement.all(WholeRule):
            is_broken = rule.covers(table) & (rule.label * scores < 0)
            scores = np.where(is_broken, rule.label * _ROUNDING, scores)
        return keeping(self.pledges, table, F, scores)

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

    @property
    def _thresholds(self) -> list[Pledge]:
        """Thresholds on F that keep the guarantees, caps and whole-region rules under any costs."""
        thresholds = [Pledge(toll.cap, toll.cap.label * toll.log_odds) for toll in self.tolls]
        for rule in self.statement.all(WholeRule):
            false_alarm, miss = self.statement.class_costs if self.gives_risks else (1, 1)
            thresholds.append(Pledge(rule, rule.label * np.log(false_alarm / miss)))
        return [*self.pledges, *thresholds]

    def _needs(self, table: Table, F: np.ndarray) -> dict[str, np.ndarray]:
        """For each guarantee, cap and rule, the rows in which the default action would break it."""
        side = 1 if self.default_action == self.mildest else -1
        needs = {
            limit.promise.name: limit.promise.covers(table) & (side * (F - limit.threshold) >= 0)
            for limit in self._thresholds
            if limit.promise.label == side
        }
        statement = self.statement
        shares_a_threshold = self.tolls and statement.has_constant_costs and not statement.regions
        for cap in statement.all(Cap):
            if cap.label == side and not shares_a_threshold:
                needs[cap.name] = cap.covers(table)  # it rests on every action in its region
        is_acted_on = self.actions(table, F) != self.default_action
        return {name: rows & is_acted_on for name, rows in needs.items()}

    @property
    def mildest(self) -> int:
        """Of two classes, the action for a row that is taken for negative."""
        return PASS if self.menu is None else self.menu.mildest


def _is_price(record: Record) -> bool:
    return isinstance(record, Price | ActionTable)


def _prices(statement: Statement) -> tuple[object, ...]:
    """Equal for two statements of the same costs, whatever their order."""
    if statement.actions is not None:
        return list(statement.actions.table.items()), statement.actions.default
    others = [price for price in statement.all(Price) if not isinstance(price, ClassCosts)]
    others.sort(key=lambda price: price.name)
    return statement.class_costs, [(price.name, price.regions) for price in others]
