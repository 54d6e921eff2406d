"""Promises about the rate of one kind of mistake on new rows.

Take n rows of the class that the fit has never seen, and put the threshold so that just k of them
are mistaken. The rate on new rows then exceeds a cap α with probability at most P(Bin(n, α) ≤ k),
whatever the model and the distribution (Tong, Feng and Li's Neyman–Pearson umbrella).
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr

from priorsvm._statement.caps import MistakeLimit


@dataclass(frozen=True)
class Promise(MistakeLimit):
    """With this confidence, at most `share` of new rows of class `label` will be mistaken."""

    confidence: float

    @property
    def name(self) -> str:
        return f"{self._rate} on new rows{self._where}, with confidence {self.confidence:g}"

    @property
    def fewest_rows(self) -> int:
        """The least n that will do, when none of the n may be mistaken."""
        return math.ceil(math.log1p(-self.confidence) / math.log1p(-self.share))

    def allowed_mistakes(self, rows: int) -> int:
        """The largest k for this n, or −1 if there is none."""
        failure = bdtr(np.arange(rows + 1), rows, self.share)
        return int(np.count_nonzero(failure <= 1 - self.confidence)) - 1

    def in_words(self, positive: str, negative: str) -> list[str]:
        rows = positive if self.label > 0 else negative
        fate = "missed" if self.label > 0 else "flagged"
        return [
            f"With {100 * self.confidence:g}% confidence, at most {100 * self.share:g}% of new "
            f"{rows} rows{self._where} will be {fate}."
        ]

    def needs_all_rows(self, gives_risks: bool) -> bool:
        return True
