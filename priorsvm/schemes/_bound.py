from priorsvm._data.checks import check_number
from priorsvm._statement.quantities import Limit
from priorsvm._statement.records import Record
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._ends import stated_ends
from priorsvm.schemes._parameters import RegionLike, optional_region


class Bounded(Scheme):
    """The quantity that `PriorSVR` predicts is at least, or at most, so much in a region.

    It is to regression what `Risk` is to classification: the bound informs the fit, and `predict`
    obeys it at every point of the region.

    Parameters
    ----------
    region : str, Region or callable, optional
        By default, everywhere.
    at_least, at_most : float, optional
        In the units of y. Give one or both.
    """

    def __init__(
        self,
        region: RegionLike | None = None,
        at_least: float | None = None,
        at_most: float | None = None,
    ) -> None:
        self.region = region
        self.at_least = at_least
        self.at_most = at_most

    def _records(self) -> list[Record]:
        region = optional_region(self.region)
        neither = "The scheme 'bound' needs at_least, at_most or both."
        ends = stated_ends(self.at_least, self.at_most, check_number, neither)
        return [Limit(side, value, region) for side, value in ends.items()]
