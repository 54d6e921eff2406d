from collections.abc import Callable

import numpy as np

from priorsvm._data.checks import check_number
from priorsvm._statement.records import Record
from priorsvm._statement.weightings import ConfidenceMargins, ConfidenceWeights
from priorsvm.schemes._base import Scheme


class WuSrihari(Scheme):
    """Label confidence, equation (7): a row with confidence u has the loss h(u)·(1 − s(u)·y·F)₊.

    That is weight h·s and margin 1/s. It tends to the Bayes rule when the mean weight at x is the
    same for both labels, and to a shifted threshold otherwise. Pass `confidence` to `fit`.

    Parameters
    ----------
    power : float or callable
        h(u) = u^power, or an increasing function of an array of confidences.
    margin_power : float
        s(u) = u^(−margin_power). 0 is the paper's form; 1 normalises the margin.
    """

    uses_confidence = True

    def __init__(
        self, power: float | Callable[[np.ndarray], np.ndarray] = 1, margin_power: float = 0
    ) -> None:
        self.power = power
        self.margin_power = margin_power

    def _records(self) -> list[Record]:
        if not callable(self.power):
            check_number("power, unless a function,", self.power, at_least=0)
        records: list[Record] = [ConfidenceWeights(self.power, self.margins)]
        if margin_power := check_number("margin_power", self.margin_power, at_least=0):
            records.append(ConfidenceMargins(margin_power))
        return records
