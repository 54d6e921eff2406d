from collections.abc import Hashable, Mapping

from priorsvm._data.checks import check_count, listing
from priorsvm._expressions.formula import as_amount
from priorsvm._statement import actions
from priorsvm._statement.records import Record
from priorsvm.exceptions import InputError
from priorsvm.schemes._base import Scheme

MOST_ACTIONS = 100


class Actions(Scheme):
    """Several actions, such as discharge, test and treat. `decide` takes the cheapest.

    Parameters
    ----------
    table : dict
        For each action, a dict with its cost for each class: a number or a formula of columns.
    default : optional
        The action for the rows that the `capacity` of `decide` leaves out. With two classes it need
        not be given, and is then the action that is cheapest on a negative.

    Examples
    --------
    >>> scheme = Actions({"discharge": {"well": 0, "ill": 20}, "treat": {"well": 4, "ill": 0}})
    """

    def __init__(
        self,
        table: Mapping[Hashable, Mapping[Hashable, float | str]],
        default: Hashable | None = None,
    ) -> None:
        self.table = table
        self.default = default

    def _records(self) -> list[Record]:
        table = self.table
        if not (isinstance(table, Mapping) and all(isinstance(c, Mapping) for c in table.values())):
            raise InputError(
                "table must give each action's cost for each class, as in "
                f"{{'wait': {{'well': 0, 'ill': 20}}, 'treat': {{'well': 4, 'ill': 0}}}}; "
                f"got {table!r}."
            )
        check_count("The number of actions", len(table), at_least=2, at_most=MOST_ACTIONS)
        if self.default is not None and self.default not in list(table):
            raise InputError(f"default must be one of {listing(table)}; got {self.default!r}.")
        amounts = {
            action: {
                label: as_amount(f"The cost of {action!r} for {label!r}", cost)
                for label, cost in costs.items()
            }
            for action, costs in table.items()
        }
        return [actions.ActionTable(amounts, self.default)]
