"""A fitted function of raw rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from priorsvm._data.encoder import Encoder
from priorsvm._data.table import Table
from priorsvm._runtime.threads import own_threads_for, spans
from priorsvm.exceptions import InputError
from priorsvm.kernels._span import Expansion, rows_at_a_time


@dataclass(frozen=True, eq=False)
class Predictor:
    """F = offset + the sum of the expansions, larger for the positive class."""

    encoder: Encoder
    expansions: list[Expansion]
    offset: float

    def __call__(self, table: Table) -> np.ndarray:
        """F at rows that the encoder has read."""
        values = np.full(len(table), self.offset)
        size = rows_at_a_time(len(self.encoder.scale), self.encoder.is_sparse)
        with own_threads_for(len(table)), np.errstate(over="ignore", invalid="ignore"):
            for at in spans(len(table), size):
                X = self.encoder(table[at])
                for expansion in self.expansions:
                    values[at] += expansion(X)
        if not np.isfinite(values).all():
            raise InputError(
                f"The kernel overflows in row {np.argmin(np.isfinite(values))} (counting from 0), "
                "which lies far outside the training data. Check its values."
            )
        return values
