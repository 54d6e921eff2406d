from typing import Any

from priorsvm._data.checks import check_choice, check_number
from priorsvm._language.region import Region
from priorsvm.exceptions import InputError
from priorsvm.schemes._base import Decision, Knowledge, Sample, Scheme

_MISTAKES = {"false_alarm": -1, "miss": 1}


class RateLimit(Scheme):
    """A cap on the false-alarm or miss rate on the training data.

    The constraint is mean (1 − y·F)₊ ≤ cap over the rows of that class. The hinge is at least 1 on
    every mistake, so the cap is met, usually with much to spare.

    Parameters
    ----------
    mistake : {"false_alarm", "miss"}
    cap : float
        The largest share of negatives flagged, or of positives missed.
    region : str, Region or callable, optional
        Count only rows in this region.
    """

    def __init__(self, mistake: str, cap: float, region: Any = None) -> None:
        self.mistake = mistake
        self.cap = cap
        self.region = region

    def weights(self, sample: Sample) -> float:
        return 1.0

    def knowledge(self, sample: Sample) -> list[Knowledge]:
        import cvxpy as cp

        label = _MISTAKES[self.mistake]
        counted = sample.y == label
        name = f"{self.mistake.replace('_', '-')} rate at most {self.cap:g}"
        for region in self.regions():
            counted &= region.contains(sample.X)
            name += f" where {region}"
        if not counted.any():
            raise InputError(f"No training row can make the mistake in {name!r}. Widen the region.")
        points, share = sample.X[counted], sample.weight[counted] / sample.weight[counted].sum()

        def review(decision: Decision) -> dict[str, float]:
            wrong = (decision(points) >= 0) != (label > 0)
            return {"training_rate": float(share @ wrong), "cap": float(self.cap)}

        return [
            Knowledge(name, points, lambda F: share @ cp.pos(1 - label * F) <= self.cap, review)
        ]

    def regions(self) -> list[Region]:
        return [] if self.region is None else [Region(self.region)]

    def _check(self) -> None:
        self.regions()
        check_choice("mistake", self.mistake, list(_MISTAKES))
        check_number("cap", self.cap, at_least=0, below=1)

    def _in_words(self, positive: str, negative: str) -> list[str]:
        where = "".join(f" where {region}" for region in self.regions())
        rows, fate = (positive, "missed") if self.mistake == "miss" else (negative, "flagged")
        return [f"At most {self.cap:.1%} of the {rows} training rows{where} may be {fate}."]
