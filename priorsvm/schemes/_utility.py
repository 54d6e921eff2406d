from priorsvm._data.checks import check_flag, check_number
from priorsvm._expressions.region import Region
from priorsvm._statement.costs import RegionCost
from priorsvm._statement.records import Record
from priorsvm._statement.weightings import PrintedWeight
from priorsvm.exceptions import InputError
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._parameters import RegionLike, label_of, price_of


class Utility(Scheme):
    """Chen and Gao's utility SVM, equation (16): a mistake costs more inside a region.

    Let k(x) be `fn_cost / fp_cost`, times `region_cost` if the row x is in the region. Under the
    hinge loss, negatives weigh 1 and positives k(x). With unlimited data, the model makes the
    cheapest decisions: it predicts positive where P(positive | x) ≥ 1 / (1 + k(x)).

    Parameters
    ----------
    region : str, Region or callable
    region_cost : float
        The factor on the mistake's cost inside the region.
    fp_cost, fn_cost : float or str
        The costs of a false alarm and of a miss, as in `Lin`.
    side : {"positive", "negative"}
        The true class whose mistakes get the factor: misses, or false alarms.
    as_printed : bool
        Give negatives the paper's weight `fn_cost / fp_cost`. That cancels the class costs, so
        the model no longer tends to the cheapest decisions. It is here for comparison.
    """

    def __init__(
        self,
        region: RegionLike,
        region_cost: float = 2,
        fp_cost: float | str = 1,
        fn_cost: float | str = 1,
        side: str = "positive",
        as_printed: bool = False,
    ) -> None:
        self.region = region
        self.region_cost = region_cost
        self.fp_cost = fp_cost
        self.fn_cost = fn_cost
        self.side = side
        self.as_printed = as_printed

    def _records(self) -> list[Record]:
        region = Region(self.region)
        price = price_of(self.fp_cost, self.fn_cost)
        factor = check_number("region_cost", self.region_cost, above=0)
        records: list[Record] = [price, RegionCost(region, label_of(self.side), factor)]
        if check_flag("as_printed", self.as_printed):
            if not price.is_plain:
                raise InputError("as_printed=True needs numbers above 0 as fp_cost and fn_cost.")
            false_alarm, miss = price.usual
            records.append(PrintedWeight(miss / false_alarm))
        return records
