"""The training rows, as a statement is shown them."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from priorsvm._data.table import Table, join_tables


@dataclass(frozen=True, eq=False)
class Sample:
    """Training rows as a scheme sees them: raw, distinct, and in a fixed shuffled order.

    Attributes
    ----------
    X : Table
    y : ndarray
        +1 for the positive class and −1 for the other.
    weight : ndarray
        The sample weight, summed over repeats. The estimator applies it; a scheme need not.
    confidence : ndarray
        In (0, 1]; all 1 if none were given.
    positive_share : float
        The positives' share of the weight in all the training data, of which this may be a part.
    """

    X: Table
    y: np.ndarray
    weight: np.ndarray
    confidence: np.ndarray
    positive_share: float

    def _take(self, rows: np.ndarray, weight: np.ndarray) -> Sample:
        """Some of the rows, with other weights."""
        return Sample(
            self.X[rows], self.y[rows], weight, self.confidence[rows], self.positive_share
        )

    def _with_copies(self, copies: list[Table]) -> Sample:
        """The rows, followed by changed copies of them."""
        if not copies:
            return self
        rows = np.tile(np.arange(len(self.y)), 1 + len(copies))
        return replace(self._take(rows, self.weight[rows]), X=join_tables([self.X, *copies]))
