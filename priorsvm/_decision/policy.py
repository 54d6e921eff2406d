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
from priorsvm._decision.pledges import DecisionThreshold, keeping, require_compatible
from priorsvm._decision.tolls import LagrangeMultiplier, ScoredSample, find_tolls
from priorsvm._warnings import warn
from priorsvm.exceptions import InfeasibleError, InputError, KnowledgeWarning
from priorsvm.schemes._actions import ActionCosts
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._compiled import CompiledScheme
from priorsvm.schemes._cost_matrix import PASS, CostMatrix
from priorsvm.schemes._rate_constraints import RateLimit
from priorsvm.schemes._rules.whole_region import WholeRegionRule

_ROUNDING = 1e-9


@dataclass(frozen=True, eq=False)
class Policy(ABC):
    """A way to decide. With two classes, the last axis of F runs over the rows of the table.

    Outcomes and actions are given as positions in `outcomes` and `action_names`.
    """

    scheme: CompiledScheme
    tolls: list[LagrangeMultiplier] = field(default_factory=list)
    pledges: list[DecisionThreshold] = field(default_factory=list)
    outcomes: Sequence[Hashable] = (False, True)  # of two classes, the negative one first
    menu: ActionCosts | None = None  # without one, the actions are to pass and to flag
    score_constraints: tuple[str, ...] = ()  # of the fit; they hold only under the fitted costs
    capacity_first: bool = False  # a capacity overrules the caps, as in files of formats 1 and 2

    has_proba = False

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

    def costs(self, table: Table) -> CostMatrix:
        """What each action costs in each row, for each outcome."""
        return self.scheme.cost_matrix(table) if self.menu is None else self.menu.costs(table)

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
        return -paid @ self.scheme.population_shares(outcome, weight) / self.scheme.unit

    def meeting(self, caps: list[RateLimit], evidence: list[ScoredSample]) -> Policy:
        """The policy with the tolls that meet these caps."""
        return replace(self, tolls=find_tolls(self.scheme, caps, evidence))

    def require_caps(self, caps: list[RateLimit], trained: ScoredSample) -> None:
        """Refuse if a guarantee's threshold breaks a cap on the training rows."""
        sample = trained.sample
        for cap in caps:
            opposed = [p.promise.get_name() for p in self.pledges if p.promise.label != cap.label]
            if opposed:
                mistaken = self.flags(sample.X, trained.F) != (cap.label > 0)
                rate = np.average(mistaken, weights=sample.weight * cap.at_risk(sample))
                if rate > cap.cap + _ROUNDING:
                    raise InfeasibleError(
                        f"Keeping {listing(opposed)} breaks {cap.get_name()!r}: the rate is "
                        f"{rate:.3g}. Loosen or drop one of them."
                    )

    def under(self, costs: CompiledScheme, rows: Table) -> Policy:
        """The policy under other costs. It keeps the fitted guarantees, caps and rules."""
        self._require_no_refit(costs)
        if costs.has_same_costs(self.scheme):
            return replace(self, scheme=self.scheme.with_costs_of(costs))
        return self._repriced(costs.costs_only(), rows)

    def _repriced(self, costs: CompiledScheme, rows: Table) -> Policy:
        """The policy under costs that differ from the fitted ones."""
        raise InputError('A hinge model has its costs built in. Refit, or use loss="logistic".')

    @abstractmethod
    def _by_costs(self, table: Table, F: np.ndarray) -> np.ndarray:
        """The scores, were there no pledges."""

    def _pledged(self, table: Table, F: np.ndarray, scores: np.ndarray) -> np.ndarray:
        require_compatible(self.pledges, table)
        # F keeps a whole-region rule up to the solver's tolerance, which a far row magnifies.
        for rule in self.scheme.all(WholeRegionRule):
            is_broken = rule.covers(table) & (rule.label * scores < 0)
            scores = np.where(is_broken, rule.label * _ROUNDING, scores)
        return keeping(self.pledges, table, F, scores)

    def _require_no_refit(self, costs: CompiledScheme) -> None:
        if costs.prevalence not in (None, self.scheme.prevalence):
            raise InputError(
                "costs states another prevalence, which changes the risks. Refit with it."
            )
        fitted = {_family(term) for term in self.scheme.fitted_terms}
        new = [term.get_name() for term in costs.fitted_terms if _family(term) not in fitted]
        if new:
            raise InputError(
                f"Only costs can change after the fit, but the new ones also state {listing(new)}, "
                "which the model was not fitted with. Refit with that, or leave it out."
            )

    @property
    def _thresholds(self) -> list[DecisionThreshold]:
        """Thresholds on F that keep the guarantees, caps and whole-region rules under any costs."""
        thresholds = [
            DecisionThreshold(toll.cap, toll.cap.label * toll.log_odds) for toll in self.tolls
        ]
        for rule in self.scheme.all(WholeRegionRule):
            false_alarm, miss = self.scheme.class_costs() if self.has_proba else (1, 1)
            thresholds.append(DecisionThreshold(rule, rule.label * np.log(false_alarm / miss)))
        return [*self.pledges, *thresholds]

    def _needs(self, table: Table, F: np.ndarray) -> dict[str, np.ndarray]:
        """For each guarantee, cap and rule, the rows in which the default action would break it."""
        side = 1 if self.default_action == self.mildest else -1
        needs = {
            limit.promise.get_name(): limit.promise.covers(table)
            & (side * (F - limit.threshold) >= 0)
            for limit in self._thresholds
            if limit.promise.label == side
        }
        scheme = self.scheme
        shares_a_threshold = self.tolls and scheme.has_constant_costs and not scheme.regions()
        for cap in scheme.all(RateLimit):
            if cap.label == side and not shares_a_threshold:
                needs[cap.get_name()] = cap.covers(table)  # it rests on every action in its region
        is_acted_on = self.actions(table, F) != self.default_action
        return {name: rows & is_acted_on for name, rows in needs.items()}

    @property
    def mildest(self) -> int:
        """Of two classes, the action for a row that is taken for negative."""
        return PASS if self.menu is None else self.menu.mildest


def _family(term: Scheme) -> object:
    """Equal for terms that may well say the same. What a method reads of a plug-in is unknown."""
    return type(term) if term.get_columns() is None else term.get_name()
