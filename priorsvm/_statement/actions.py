"""Several things that can be done with a row, and what each costs for each class."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from priorsvm._data.checks import listing
from priorsvm._data.labels import spells
from priorsvm._data.table import Table
from priorsvm._expressions.formula import Amount, Formula, amount_in, spelt
from priorsvm._statement.costs import NEGATIVE, CostTable
from priorsvm._statement.records import Record
from priorsvm.exceptions import InputError


@dataclass(frozen=True, eq=False)
class ActionTable(Record):
    """`table[action][label]` is the cost of that action on a row of that class."""

    table: dict[Hashable, dict[Hashable, Amount]]
    default: Hashable | None  # the action that takes up no capacity

    shapes_the_fit = False
    suits_many_classes = True

    @property
    def name(self) -> str:
        return f"the actions {listing(self.table)}"

    @property
    def formulas(self) -> list[Formula]:
        amounts = (amount for costs in self.table.values() for amount in costs.values())
        return [amount for amount in amounts if isinstance(amount, Formula)]

    def in_words(self, positive: str, negative: str) -> list[str]:
        return [
            f"The action “{action}” costs "
            + ", and ".join(f"{spelt(cost)} if a row is “{label}”" for label, cost in costs.items())
            + "."
            for action, costs in self.table.items()
        ]

    def require_meaning_without_risks(self) -> None:
        raise InputError(f'Choosing among {self.name} needs risks. Use loss="logistic".')

    def menu(self, outcomes: Sequence[Hashable], rows: Table | None) -> Menu:
        """The table for these classes. The rows show which action suits a negative."""
        names = list(self.table)
        amounts = [self._costs_of(action, outcomes) for action in names]
        own = [[at for at, name in enumerate(names) if spells(name, label)] for label in outcomes]
        menu = Menu(
            names=names,
            amounts=list(zip(*amounts, strict=True)),
            verdicts=[found[0] for found in own] if all(own) else None,
            stated_default=None if self.default is None else names.index(self.default),
        )
        return menu if rows is None else menu.judged_on(rows)

    def _costs_of(self, action: Hashable, outcomes: Sequence[Hashable]) -> list[Amount]:
        costs = self.table[action]
        found = [[cost for key, cost in costs.items() if spells(key, label)] for label in outcomes]
        if len(costs) != len(outcomes) or not all(found):
            raise InputError(
                f"The action {action!r} has costs for {listing(costs)}, but the classes are "
                f"{listing(sorted(outcomes, key=str))}. Give one cost for each class."
            )
        return [cost for (cost,) in found]


@dataclass(frozen=True, eq=False)
class Menu:
    """The actions' costs for a model's classes. Actions are numbered as in `names`."""

    names: list[Hashable]
    amounts: Sequence[Sequence[Amount]]  # by outcome and action
    verdicts: list[int] | None  # the action that is named after each outcome, if each has one
    stated_default: int | None
    mildest: int = 0  # of two classes, the action for a row that is taken for negative

    @classmethod
    def of_errors(cls, outcomes: Sequence[Hashable]) -> Menu:
        """An action for each class, where every mistake costs 1."""
        count = len(outcomes)
        return cls(list(outcomes), (1 - np.eye(count)).tolist(), list(range(count)), None)

    def costs(self, table: Table) -> CostTable:
        """What each action costs in each of these rows."""
        entries = [[amount_in(table, amount) for amount in row] for row in self.amounts]
        return CostTable.of(len(table), entries)

    def judged_on(self, rows: Table) -> Menu:
        """The menu with its mildest action: the negative class's own, or the cheapest on it."""
        if self.verdicts is not None:
            return replace(self, mildest=self.verdicts[NEGATIVE])
        on_negatives, on_others, *_ = self.costs(rows).values.mean(axis=0)
        return replace(self, mildest=int(np.lexsort((on_others, on_negatives))[0]))
