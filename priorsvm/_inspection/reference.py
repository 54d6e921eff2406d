"""The background as rows that a model can read, and the raw column behind each encoded one."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from priorsvm._data.background import Background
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
        background = encoder.background or _from_means(encoder)
        numeric = [name for name in encoder.columns if name not in encoder.categories]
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
        table = Table(encoder.columns, numbers, texts, encoder.named)
        table = replace(table, _orders=encoder.orders, _clocks=encoder.time_types)
        return cls(encoder.filled(table), shares)


def _from_means(encoder: Encoder) -> Background:
    """For the models of release 0.1, which kept no more than this."""
    text_shares = {}
    start = len(encoder.fill)
    for name, known in encoder.categories.items():
        shares = encoder.centre[start : start + len(known)]  # an indicator's centre is its share
        if not shares.any():  # nothing was centred, so only the commonest category is known
            shares = np.eye(1, len(known))[0]
        text_shares[name] = shares
        start += len(known)
    return Background(encoder.fill[:, None], np.ones((len(encoder.fill), 1)), text_shares)


def owners_of(encoder: Encoder) -> np.ndarray:
    """For each encoded column, the position of the raw column that it comes from."""
    place = {name: position for position, name in enumerate(encoder.columns)}
    numeric = [place[name] for name in encoder.columns if name not in encoder.categories]
    indicators = [place[name] for name, known in encoder.categories.items() for _ in known]
    flags = [place[f.columns[0]] if len(f.columns) == 1 else SEVERAL for f in encoder.flags]
    return np.array(numeric + indicators + flags)
