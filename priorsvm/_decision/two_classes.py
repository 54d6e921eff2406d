"""The policies for a positive and a negative class."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from priorsvm._data.checks import listing
from priorsvm._data.table import Table
from priorsvm._decision.policy import Policy
from priorsvm._decision.tolls import ScoredSample, toll_for_signs, with_tolls
from priorsvm.exceptions import InputError
from priorsvm.schemes._actions import ActionCosts
from priorsvm.schemes._compiled import CompiledScheme
from priorsvm.schemes._cost_matrix import CostMatrix
from priorsvm.schemes._rate_constraints import RateLimit

TIE = 1e-13  # a score so near 0 has its sign from rounding


@dataclass(frozen=True, eq=False)
class BySign(Policy):
    """Flag where F ≥ 0. The published models decide so, since their costs were weights."""

    def meeting(self, caps: list[RateLimit], evidence: list[ScoredSample]) -> Policy:
        if self.scheme.has_plain_costs:  # then nothing overrules F, which was fitted to the caps
            return self
        tolls = [toll_for_signs(self.scheme, cap, evidence[0]) for cap in caps]
        return replace(self, tolls=tolls)

    def _by_costs(self, table: Table, F: np.ndarray) -> np.ndarray:
        if self.scheme.has_plain_costs:
            return np.where(np.abs(F) < TIE, 0.0, F)
        costs = self.scheme.cost_matrix(table)
        if costs.is_reversed.any():
            raise InputError(
                f"In row {np.argmax(costs.is_reversed)} (counting from 0), both mistakes cost less "
                'than the right decisions. Check the signs, or use loss="logistic".'
            )
        return with_tolls(costs, self.tolls, table).overruling(F)


@dataclass(frozen=True, eq=False)
class LeastCost(Policy):
    """Flag where risk·(cost of a miss) ≥ (1 − risk)·(cost of a false alarm). F is the log-odds."""

    has_proba = True

    def risks(self, F: np.ndarray) -> np.ndarray:
        return np.stack([expit(-F), expit(F)], axis=-1)

    def _by_costs(self, table: Table, F: np.ndarray) -> np.ndarray:
        return with_tolls(self.scheme.cost_matrix(table), self.tolls, table).scores(F)

    def _repriced(self, costs: CompiledScheme, rows: Table) -> Policy:
        if self.score_constraints:
            raise InputError(
                f"{listing(self.score_constraints)} was imposed on the scores under the fitted "
                "costs, and would not hold under others. Refit with the new costs."
            )
        policy = two_class_policy(costs, True, self.outcomes, rows)
        if not self.tolls:
            self._require_built_in_caps(policy, rows)
        return replace(policy, pledges=self._thresholds)

    def _require_built_in_caps(self, repriced: Policy, rows: Table) -> None:
        """A cap that constrained the fit, as in a file of format 1, has no threshold to keep."""
        for cap in self.scheme.all(RateLimit):
            level = np.zeros(len(rows))
            shift = repriced.scores(rows, level) - self.scores(rows, level)
            if (cap.label * shift < 0)[cap.covers(rows)].any():
                raise InputError(
                    f"{cap.get_name()!r} is part of this model's fit, and the new costs would "
                    "break it. Refit with them."
                )


@dataclass(frozen=True, eq=False)
class FromMenu(LeastCost):
    """The cheapest of several actions. A row is flagged if that is any but the mildest.

    Where each class has an action of its own name, the flag is the cheaper of those two.
    """

    def actions(self, table: Table, F: np.ndarray) -> np.ndarray:
        others = self._others
        best_other = np.take(others, self.expected_costs(table, F)[..., others].argmin(axis=-1))
        is_acted_on = self._pledged(table, F, self._against_mildest(table, F, others)) >= 0
        return np.where(is_acted_on, best_other, self._menu.mildest)

    @property
    def default_action(self) -> int:
        stated = self._menu.stated_default
        return self._menu.mildest if stated is None else stated

    def _by_costs(self, table: Table, F: np.ndarray) -> np.ndarray:
        verdicts = self._menu.verdicts
        return self._against_mildest(table, F, self._others if verdicts is None else verdicts[1:])

    def _against_mildest(self, table: Table, F: np.ndarray, rivals: list[int]) -> np.ndarray:
        """At least 0 where one of the rivals costs no more than the mildest action."""
        values = self.costs(table).values
        duels = (CostMatrix(values[:, :, [self._menu.mildest, rival]]) for rival in rivals)
        return np.max([duel.scores(F) for duel in duels], axis=0)

    @property
    def _others(self) -> list[int]:
        return [at for at in range(len(self._menu.names)) if at != self._menu.mildest]

    @property
    def _menu(self) -> ActionCosts:
        assert self.menu is not None
        return self.menu


def two_class_policy(
    scheme: CompiledScheme, gives_risks: bool, outcomes: Sequence[Hashable], rows: Table | None
) -> Policy:
    """The policy before any tolls or pledges."""
    if scheme.actions is not None:
        return FromMenu(
            scheme, outcomes=outcomes, menu=ActionCosts.of(scheme.actions, outcomes, rows)
        )
    return (LeastCost if gives_risks else BySign)(scheme, outcomes=outcomes)
