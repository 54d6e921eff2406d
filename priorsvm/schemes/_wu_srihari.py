from collections.abc import Callable

import numpy as np

from priorsvm._data.checks import check_number, check_per_row
from priorsvm.exceptions import InputError
from priorsvm.schemes._base import Sample, Scheme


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

    def weights(self, sample: Sample) -> np.ndarray:
        u = sample.confidence
        if not callable(self.power):
            return u**self.power / self.margins(sample)
        h = check_per_row("power(confidence)", self.power(u), len(u))
        if (np.diff(h[np.argsort(u)]) < -1e-12 * np.abs(h).max()).any():
            raise InputError(
                "power must be an increasing function, but it falls as confidence rises."
            )
        return h / self.margins(sample)

    def margins(self, sample: Sample) -> np.ndarray:
        return sample.confidence**self.margin_power

    def _check(self) -> None:
        check_number("margin_power", self.margin_power, at_least=0)
        if not callable(self.power):
            check_number("power, unless a function,", self.power, at_least=0)

    def _check_logistic(self) -> None:
        if self.margin_power:
            raise InputError(
                'The logistic loss has no margin. Set margin_power=0, or loss="hinge".'
            )

    def _in_words(self, positive: str, negative: str) -> list[str]:
        return ["Rows whose label is less certain count for less in training."]
