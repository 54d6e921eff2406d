from typing import Any

import numpy as np

from priorsvm._data.checks import check_flag, check_number
from priorsvm._language.region import Region
from priorsvm.exceptions import InputError
from priorsvm.schemes._base import Sample, Scheme, label_of, stated_costs


class Utility(Scheme):
    """Chen and Gao's utility SVM, equation (16): a mistake costs more inside a region.

    Negatives weigh 1, and positives k(x) = `fn_cost / fp_cost`, times `region_cost` in the region.
    It tends to f_q, which flags where P(positive | x) ≥ 1 / (1 + k(x)).

    Parameters
    ----------
    region : str, Region or callable
    region_cost : float
        The factor on the mistake's cost inside the region.
    fp_cost, fn_cost : float
        The costs of a false alarm and of a miss. Only their ratio matters.
    side : {"positive", "negative"}
        The true class whose mistakes get the factor: misses, or false alarms.
    as_printed : bool
        Give negatives the paper's weight `fn_cost / fp_cost`. That cancels the class costs, so
        the model no longer tends to f_q. It is here for comparison.
    """

    def __init__(
        self,
        region: Any,
        region_cost: float = 2,
        fp_cost: float = 1,
        fn_cost: float = 1,
        side: str = "positive",
        as_printed: bool = False,
    ) -> None:
        self.region = region
        self.region_cost = region_cost
        self.fp_cost = fp_cost
        self.fn_cost = fn_cost
        self.side = side
        self.as_printed = as_printed

    def weights(self, sample: Sample) -> np.ndarray:
        false_positive, false_negative = self.costs(sample.X)
        if self.as_printed:
            false_positive = false_positive * (self.fn_cost / self.fp_cost)
        return np.where(sample.y > 0, false_negative, false_positive) / self.fp_cost

    def class_costs(self) -> tuple[float, float]:
        return stated_costs(self.fp_cost, self.fn_cost)

    def costs(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        factor = np.where(Region(self.region).contains(X), float(self.region_cost), 1.0)
        false_positive, false_negative = self.class_costs()
        if label_of(self.side) > 0:
            return np.full(len(factor), false_positive), false_negative * factor
        return false_positive * factor, np.full(len(factor), false_negative)

    def regions(self) -> list[Region]:
        return [Region(self.region)]

    def _check(self) -> None:
        super()._check()
        label_of(self.side)
        check_number("region_cost", self.region_cost, above=0)
        check_flag("as_printed", self.as_printed)

    def _check_logistic(self) -> None:
        if self.as_printed:
            raise InputError(
                'as_printed=True reproduces the paper\'s hinge model. Use loss="hinge".'
            )

    def _in_words(self, positive: str, negative: str) -> list[str]:
        mistake = "a miss" if label_of(self.side) > 0 else "a false alarm"
        return [f"Where {Region(self.region)}, {mistake} costs {self.region_cost:g} times as much."]
