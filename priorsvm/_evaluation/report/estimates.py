"""A figure with its interval."""

from __future__ import annotations

import math
from dataclasses import dataclass

from scipy.special import ndtri

from priorsvm._data.sampling import LEVEL


@dataclass(frozen=True)
class Estimate:
    """What was seen, and the range in which the true value is likely to lie."""

    value: float
    low: float
    high: float

    @classmethod
    def around(cls, value: float, margin: float) -> Estimate:
        return cls(value, value - margin, value + margin)

    @classmethod
    def of_share(cls, share: float, observations: float, level: float = LEVEL) -> Estimate:
        """Wilson's interval, which stays honest near 0 and 1."""
        pull = ndtri((1 + level) / 2) ** 2 / observations
        middle = (share + pull / 2) / (1 + pull)
        margin = math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
        return cls(share, max(middle - margin, 0.0), min(middle + margin, 1.0))

    def with_odds_times(self, factor: float) -> Estimate:
        """The same share, in a population where its odds are so many times as high."""
        shares = self.value, self.low, self.high
        return Estimate(*(factor * share / (factor * share + 1 - share) for share in shares))
