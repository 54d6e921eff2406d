"""A table of actions, and what each costs for each class."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from priorsvm._data.checks import check_count, listing
from priorsvm._data.labels import matches_label
from priorsvm._data.table import Table
from priorsvm._expressions.formula import Amount, Formula, amount_in, as_amount, format_amount
from priorsvm.exceptions import InputError
from priorsvm.schemes._base import ElementaryScheme
from priorsvm.schemes._cost_matrix import NEGATIVE, POSITIVE, CostMatrix

_MAX_ACTIONS = 100


class Actions(ElementaryScheme):
    """Several actions, such as discharge, test and treat. `decide` takes the cheapest.

    Parameters
    ----------
    table : dict
        For each action, a dict with its cost for each class: a number or a formula of columns.
    default : hashable, default=None
        The action for the rows that the `capacity` of `decide` leaves out. With two classes it need
        not be given, and is then the action that is cheapest on a negative.

    Examples
    --------
    >>> scheme = Actions({"discharge": {"well": 0, "ill": 20}, "treat": {"well": 4, "ill": 0}})
    """

    target_types = ("binary", "multiclass")
    _has_actions = True

    def __init__(
        self,
        table: Mapping[Hashable, Mapping[Hashable, float | str]],
        default: Hashable | None = None,
    ) -> None:
        self.table = table
        self.default = default

    def check_params(self) -> None:
        table = self.table
        if not (isinstance(table, Mapping) and all(isinstance(c, Mapping) for c in table.values())):
            raise InputError(
                "table must give each action's cost for each class, as in "
                f"{{'wait': {{'well': 0, 'ill': 20}}, 'treat': {{'well': 4, 'ill': 0}}}}; "
                f"got {table!r}."
            )
        check_count("The number of actions", len(table), at_least=2, at_most=_MAX_ACTIONS)
        if self.default is not None and self.default not in list(table):
            raise InputError(f"default must be one of {listing(table)}; got {self.default!r}.")
        self._amounts()

    def _amounts(self) -> dict[Hashable, dict[Hashable, Amount]]:
        return {
            action: {
                label: as_amount(f"The cost of {action!r} for {label!r}", cost)
                for label, cost in costs.items()
            }
            for action, costs in self.table.items()
        }

    def _absent_from(self, outcomes: Sequence[Hashable]) -> list[Hashable]:
        """The classes that have a cost, but are none of these."""
        stated = dict.fromkeys(label for costs in self.table.values() for label in costs)
        return [key for key in stated if not any(matches_label(key, y) for y in outcomes)]

    def get_name(self) -> str:
        return f"the actions {listing(self.table)}"

    def _formulas(self) -> list[Formula]:
        amounts = (amount for costs in self._amounts().values() for amount in costs.values())
        return [amount for amount in amounts if isinstance(amount, Formula)]

    def describe(self, positive: str, negative: str) -> list[str]:
        return [
            f"The action “{action}” costs "
            + ", and ".join(
                f"{format_amount(cost)} if a row is “{label}”" for label, cost in costs.items()
            )
            + "."
            for action, costs in self._amounts().items()
        ]

    def check_loss(self, loss: str) -> None:
        if loss == "hinge":
            raise InputError(
                f'Choosing among {self.get_name()} needs probabilities. Use loss="logistic".'
            )


@dataclass(frozen=True, eq=False)
class ActionCosts:
    """The actions' costs for a model's classes. Actions are numbered as in `names`."""

    names: list[Hashable]
    amounts: Sequence[Sequence[Amount]]  # by outcome and action
    class_actions: list[int] | None  # the action that is named after each outcome, if each has one
    default: int | None  # if one was stated
    negative_action: int = 0  # of two classes, the action for a row that is predicted negative
    positive_action: int | None = None  # and the one that is a false alarm on a negative row

    @classmethod
    def of(cls, actions: Actions, outcomes: Sequence[Hashable], rows: Table | None) -> ActionCosts:
        """The table for these classes.

        The negative action is the negative class's own, or else the cheapest on it in these rows,
        and the positive action likewise.
        """
        names = list(actions.table)
        amounts = [_by_class(*action, outcomes) for action in actions._amounts().items()]
        own = [[at for at, name in enumerate(names) if matches_label(name, y)] for y in outcomes]
        costs = cls(
            names=names,
            amounts=list(zip(*amounts, strict=True)),
            class_actions=[found[0] for found in own] if all(own) else None,
            default=None if actions.default is None else names.index(actions.default),
        )
        if rows is None:
            return costs
        if all(own):
            return replace(
                costs, negative_action=own[NEGATIVE][0], positive_action=own[POSITIVE][0]
            )
        negative, positive = map(int, suited_actions(costs.costs(rows).values.mean(axis=0)))
        return replace(costs, negative_action=negative, positive_action=positive)

    @classmethod
    def zero_one(cls, outcomes: Sequence[Hashable]) -> ActionCosts:
        """An action for each class, where every error costs 1."""
        n_classes = len(outcomes)
        return cls(list(outcomes), (1 - np.eye(n_classes)).tolist(), list(range(n_classes)), None)

    def costs(self, table: Table) -> CostMatrix:
        """What each action costs in each of these rows."""
        entries = [[amount_in(table, amount) for amount in row] for row in self.amounts]
        return CostMatrix.of(len(table), entries)


def suited_actions(costs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cheapest action on a negative, and the cheapest other one on a positive.

    The last two axes of `costs` run over the outcomes and the actions.
    """
    on_negatives, on_positives = costs[..., NEGATIVE, :], costs[..., POSITIVE, :]
    negative = np.lexsort((on_positives, on_negatives))[..., 0]
    is_taken = np.arange(costs.shape[-1]) == negative[..., None]
    return negative, np.lexsort((on_negatives, on_positives, is_taken))[..., 0]


def _by_class(
    action: Hashable, costs: dict[Hashable, Amount], outcomes: Sequence[Hashable]
) -> list[Amount]:
    found = [
        [cost for key, cost in costs.items() if matches_label(key, label)] for label in outcomes
    ]
    # Among three or more classes, a rare one may be absent from a sample.
    if any(len(own) != 1 for own in found) or len(outcomes) == 2 < len(costs):
        raise InputError(
            f"The action {action!r} has costs for {listing(costs)}, but the classes are "
            f"{listing(sorted(outcomes, key=str))}. Give one cost for each class."
        )
    return [cost for (cost,) in found]
