"""The background as rows that a model can read, and the raw column behind each encoded one."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from priorsvm._data.encoder import Encoder
from priorsvm._data.table import Table

SEVERAL = -1  # the owner of a flag that reads more than one raw column


@dataclass(frozen=True, eq=False)
class Reference:
    """Column j takes its value from row i with probability shares[i, j], whatever the others do."""

    table: Table
    shares: np.ndarray

    @classmethod
    def of(cls, encoder: Encoder) -> Reference:
        background = encoder.background
        assert background
        numeric = encoder.numeric_columns
        by_name = dict(zip(numeric, background.shares, strict=True)) | background.category_shares
        rows = max(map(len, by_name.values()))

        # Values without a share are replaced by the commonest, so that every row can be read.
        shares = np.zeros((rows, len(encoder.columns)))
        picks = {}
        for column, name in enumerate(encoder.columns):
            used = np.flatnonzero(by_name[name])
            shares[: len(used), column] = by_name[name][used]
            picks[name] = np.append(used, np.full(rows - len(used), np.argmax(by_name[name])))

        numbers = np.empty((rows, len(numeric)))
        for position, name in enumerate(numeric):
            numbers[:, position] = background.values[position, picks[name]]
        texts = {}
        for name, known in encoder.categories.items():
            codes = np.where(picks[name] < len(known), picks[name], -1)
            texts[name] = pd.Categorical.from_codes(codes, pd.Index(known, dtype=object))
        return cls(encoder.filled(encoder.table_of(numbers, texts)), shares)


def owners_of(encoder: Encoder) -> np.ndarray:
    """For each encoded column, the position of the raw column that it comes from."""
    place = {name: position for position, name in enumerate(encoder.columns)}
    numeric = [place[name] for name in encoder.columns if name not in encoder.categories]
    indicators = [place[name] for name, known in encoder.categories.items() for _ in known]
    flags = [place[f.columns[0]] if len(f.columns) == 1 else SEVERAL for f in encoder.indicators]
    return np.array(numeric + indicators + flags)
