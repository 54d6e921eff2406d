"""The policies for three or more classes. F has a row for each row, and a column for each class."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from priorsvm._data.checks import listing
from priorsvm._data.table import Table
from priorsvm._decision.policy import Policy
from priorsvm.exceptions import InputError
from priorsvm.schemes._actions import ActionCosts
from priorsvm.schemes._compiled import CompiledScheme


@dataclass(frozen=True, eq=False)
class ByVotes(Policy):
    """The class that wins most duels, and of several the first, as in `SVC`."""

    def predictions(self, table: Table, F: np.ndarray) -> np.ndarray:
        return np.rint(F).argmax(axis=-1)  # the rest of F is less than a third of a vote

    def _by_costs(self, table: Table, F: np.ndarray) -> np.ndarray:
        return F


@dataclass(frozen=True, eq=False)
class ByRisks(Policy):
    """The action of least expected cost. F is the log of the risks."""

    has_proba = True

    def predictions(self, table: Table, F: np.ndarray) -> np.ndarray:
        return self.scores(table, F).argmax(axis=-1)

    def actions(self, table: Table, F: np.ndarray) -> np.ndarray:
        return self.expected_costs(table, F).argmin(axis=-1)

    @property
    def default_action(self) -> int:
        assert self.menu is not None
        if self.menu.stated_default is None:
            raise InputError(
                "With several classes, a capacity needs to know what is done with the other rows. "
                'Name that action as default, beside the table of the scheme "actions".'
            )
        return self.menu.stated_default

    def risks(self, F: np.ndarray) -> np.ndarray:
        return softmax(F, axis=-1)

    def _repriced(self, costs: CompiledScheme, rows: Table) -> Policy:
        return many_class_policy(costs, True, self.outcomes)

    def _by_costs(self, table: Table, F: np.ndarray) -> np.ndarray:
        """Minus the expected cost of each class's own action if there are such, and else F."""
        assert self.menu is not None
        if self.scheme.actions is None or self.menu.verdicts is None:
            return F
        return -self.expected_costs(table, F)[..., self.menu.verdicts]


def many_class_policy(
    scheme: CompiledScheme, gives_risks: bool, outcomes: Sequence[Hashable]
) -> Policy:
    """Without a table of actions, every mistake costs 1."""
    if unsuited := [term.get_name() for term in scheme.binary_terms]:
        raise InputError(  # scikit-learn's checks look for the first words
            f"Only binary classification is supported. {listing(unsuited)} needs a "
            f"positive and a negative class, but y has {len(outcomes)} labels: "
            f"{listing(outcomes, 6)}. Recode it to two, or state costs as a table of actions."
        )
    actions = scheme.actions
    menu = (
        ActionCosts.of_errors(outcomes)
        if actions is None
        else ActionCosts.of(actions, outcomes, None)
    )
    return (ByRisks if gives_risks else ByVotes)(scheme, outcomes=outcomes, menu=menu)
