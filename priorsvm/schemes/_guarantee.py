from priorsvm._data.checks import check_number
from priorsvm._statement.promises import Promise
from priorsvm._statement.records import Record
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._parameters import RegionLike, class_mistaken, optional_region

_SMALLEST_CAP = 1e-7  # which already takes tens of millions of rows


class Guarantee(Scheme):
    """A cap on the miss or false-alarm rate on new rows, which holds with a stated confidence.

    Some training rows are kept from the fit and the tuning, and set a threshold. New rows must come
    from the same population as those.

    Parameters
    ----------
    mistake : {"miss", "false_alarm"}
    cap : float
        The largest share of positives missed, or of negatives flagged.
    confidence : float
        The share of training sets for which the model will keep the cap.
    region : str, Region or callable, optional
        Count only rows in this region.
    """

    def __init__(
        self, mistake: str, cap: float, confidence: float = 0.9, region: RegionLike | None = None
    ) -> None:
        self.mistake = mistake
        self.cap = cap
        self.confidence = confidence
        self.region = region

    def _records(self) -> list[Record]:
        share = check_number("cap", self.cap, at_least=_SMALLEST_CAP, below=1)
        confidence = check_number("confidence", self.confidence, above=0, below=1)
        region = optional_region(self.region)
        return [Promise(class_mistaken(self.mistake), share, region, confidence)]
