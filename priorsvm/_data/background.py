"""How each column was distributed in training, for explanations to compare rows with."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from priorsvm._data.table import Table, dense, systematic_sample, take_rows

BINS = 32  # for each numeric column; gaps have one more
MAX_SPARSE_COLUMNS = 1000  # explanations are dense, so wider sparse tables have none

_MOST_CELLS = 2**18  # of a larger table, a sample of the rows is summarised
_FEWEST_ROWS = 512
_ROUNDING_OF_RANK = 1e-9  # a rank on the edge of two bins goes up, however weights were summed


class Background:
    """Values that stand for each column, and their shares of the weight. Gaps come last."""

    def __init__(
        self, values: np.ndarray, shares: np.ndarray, text_shares: dict[str, np.ndarray]
    ) -> None:
        self._bins = (values, shares)
        self.category_shares = (
            text_shares  # of each text column's categories, in the encoder's order
        )

    @property
    def values(self) -> np.ndarray:
        """A row for each numeric column: the mean of each bin, and then NaN."""
        return self._bins[0]

    @property
    def shares(self) -> np.ndarray:
        """Of those values."""
        return self._bins[1]

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Background, (self.values, self.shares, self.category_shares)

    def with_categories(self, categories: Mapping[str, list[str]]) -> Background:
        """The background for longer lists of categories, in which the new ones have no share."""
        text_shares = {
            name: np.append(
                np.pad(shares[:-1], (0, len(categories[name]) + 1 - len(shares))), shares[-1]
            )
            for name, shares in self.category_shares.items()
        }
        return Background(self.values, self.shares, text_shares)

    @classmethod
    def of(
        cls,
        table: Table,
        weight: np.ndarray,
        categories: Mapping[str, list[str]],
        pools: Mapping[str, str],
    ) -> Background | None:
        """Of rows that still have their gaps. `pools` names the category of unlisted values."""
        if is_too_wide(table.columns, sparse.issparse(table._numbers)):
            return None
        weight = weight / weight.sum()
        text_shares = {
            name: _category_shares(table._texts[name], weight, known, pools.get(name))
            for name, known in categories.items()
        }
        numbers = table._numbers
        most_rows = max(_MOST_CELLS // len(table.columns), _FEWEST_ROWS)
        if len(table) > most_rows:
            numbers = take_rows(numbers, systematic_sample(weight, most_rows))
            weight = np.full(most_rows, 1 / most_rows)
        return _Unbinned(np.array(dense(numbers)), weight, text_shares)


class _Unbinned(Background):
    """Sorting is a good part of a quick fit's time, so it waits until the bins are asked for."""

    def __init__(
        self, numbers: np.ndarray, weight: np.ndarray, text_shares: dict[str, np.ndarray]
    ) -> None:
        self._numbers = numbers
        self._weight = weight
        self.category_shares = text_shares

    @cached_property
    def _bins(self) -> tuple[np.ndarray, np.ndarray]:  # type: ignore[override]
        return _binned(np.ascontiguousarray(self._numbers.T), self._weight)


def is_too_wide(columns: Collection[str], is_sparse: bool) -> bool:
    return is_sparse and len(columns) > MAX_SPARSE_COLUMNS


def _category_shares(
    values: pd.Categorical, weight: np.ndarray, known: list[str], pool: str | None
) -> np.ndarray:
    gap = len(known)
    places = {category: place for place, category in enumerate(known)}
    # Without a pool, a category is unlisted only if it has no weight.
    unlisted = gap if pool is None else places[pool]
    place_of_code = np.array([*(places.get(value, unlisted) for value in values.categories), gap])
    return np.bincount(place_of_code[values.codes], weight, gap + 1)  # a gap's code is −1


def _binned(columns: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each bin's mean and share. Bins weigh about alike, and never part equal values."""
    count, rows = columns.shape
    shape = (count, BINS + 1)
    if not count:
        return np.empty(shape), np.empty(shape)
    order = np.argsort(columns, axis=1)
    values = np.take_along_axis(columns, order, axis=1).ravel()

    # The columns now lie end to end, and are cut into runs of equal values.
    is_first = np.append(True, values[1:] != values[:-1])
    is_first[::rows] = True
    starts = np.flatnonzero(is_first)
    values = values[starts]
    column = starts // rows
    mass = np.add.reduceat(weight[order].ravel(), starts)
    rank = np.cumsum(mass) - mass / 2 - column

    bins = np.minimum((rank + _ROUNDING_OF_RANK) * BINS, BINS - 1).astype(np.intp)
    bins[np.isnan(values)] = BINS
    bins += column * (BINS + 1)
    shares = np.bincount(bins, mass, count * (BINS + 1)).reshape(shape)
    sums = np.bincount(bins, mass * values, shares.size).reshape(shape)
    means = sums / np.where(shares > 0, shares, 1)
    means[:, BINS] = np.nan

    # A bin of one value keeps it to the last digit, since a rule may ask for equality.
    alone = np.bincount(bins)[bins] == 1
    means.ravel()[bins[alone]] = values[alone]
    return means, shares
