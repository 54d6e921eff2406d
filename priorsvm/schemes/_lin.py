from priorsvm._data.checks import check_number
from priorsvm._statement.records import Record
from priorsvm._statement.weightings import Prevalence
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._parameters import class_costs_of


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

    def _records(self) -> list[Record]:
        records: list[Record] = [class_costs_of(self.fp_cost, self.fn_cost)]
        if self.prevalence is not None:
            share = check_number("prevalence", self.prevalence, above=0, below=1)
            records.append(Prevalence(share))
        return records
