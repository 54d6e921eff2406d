from collections.abc import Mapping

from priorsvm._data.checks import check_number
from priorsvm._expressions.formula import Formula
from priorsvm._expressions.syntax import parse_formula
from priorsvm._statement.invariances import Symmetry
from priorsvm._statement.records import Record
from priorsvm.exceptions import InputError
from priorsvm.schemes._base import Scheme


class Invariance(Scheme):
    """A stated change to a row leaves its label as it is.

    The model learns from a changed copy of each training row, a *virtual sample*, as well as from
    the row. That draws it towards the invariance, without guaranteeing it.

    Parameters
    ----------
    transform : dict
        For each column that changes, a formula of the unchanged row, such as `{"x0": "-x0"}` or
        `{"left": "right", "right": "left"}`. A column of text can only take another such column.
    weight : float
        Of each copy, where its row has 1.
    """

    def __init__(self, transform: Mapping[str, str], weight: float = 1.0) -> None:
        self.transform = transform
        self.weight = weight

    def _records(self) -> list[Record]:
        changes = list(self.transform.items()) if isinstance(self.transform, Mapping) else []
        if not changes or not all(isinstance(text, str) for change in changes for text in change):
            raise InputError(
                'transform must give a formula for each column that changes, as in {"x0": "-x0"}; '
                f"got {self.transform!r}. For several transformations, add several schemes."
            )
        for _, text in changes:
            parse_formula(text)  # refuses a bad one now, and not at the fit
        formulas = tuple((name, Formula(text)) for name, text in changes)
        return [Symmetry(formulas, check_number("weight", self.weight, at_least=0))]
