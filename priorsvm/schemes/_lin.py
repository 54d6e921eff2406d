import numpy as np

from priorsvm._data.checks import check_number
from priorsvm.schemes._base import Sample, Scheme, stated_costs


class Lin(Scheme):
    """Class costs, equation (5): negatives weigh 1 and positives `fn_cost / fp_cost`.

    It tends to the rule that flags where P(positive | x) ≥ fp_cost / (fp_cost + fn_cost). The
    paper's weights are `fp_cost` times these, which only rescales C.

    Parameters
    ----------
    fp_cost, fn_cost : float
        The costs of a false alarm and of a miss. Only their ratio matters.
    prevalence : float, optional
        The positives' share in the population, if the data over- or under-samples them.
    """

    def __init__(
        self, fp_cost: float = 1, fn_cost: float = 1, prevalence: float | None = None
    ) -> None:
        self.fp_cost = fp_cost
        self.fn_cost = fn_cost
        self.prevalence = prevalence

    def weights(self, sample: Sample) -> np.ndarray:
        false_positive, false_negative = self.class_costs()
        ratio = false_negative / false_positive
        if (prevalence := self._prevalence()) is not None:
            share = sample.positive_share
            ratio *= prevalence / (1 - prevalence) * (1 - share) / share
        return np.where(sample.y > 0, ratio, 1.0)

    def class_costs(self) -> tuple[float, float]:
        return stated_costs(self.fp_cost, self.fn_cost)

    def _prevalence(self) -> float | None:
        if self.prevalence is None:
            return None
        return check_number("prevalence", self.prevalence, above=0, below=1)

    def _check(self) -> None:
        self.class_costs()
        self._prevalence()

    def _in_words(self, positive: str, negative: str) -> list[str]:
        if self.prevalence is None:
            return []
        return [
            f"{positive} is {self.prevalence:.1%} of the population, "
            "whatever its share in the table."
        ]
