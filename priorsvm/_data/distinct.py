"""Merge repeated rows and put the rest in an order that depends on their values alone.

That makes weights equal to repeats and the model independent of row order, at any tolerance. The
order is by a hash, so any leading stretch is also a fair sample.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pandas as pd
from scipy import sparse

from priorsvm._data.table import Table
from priorsvm._runtime.threads import spans


@dataclass(frozen=True, eq=False)
class Distinct:
    first: np.ndarray  # for each distinct row, one of the caller's rows
    home: np.ndarray  # for each of the caller's rows, its distinct row, or -1 at weight 0
    weight: np.ndarray
    keys: np.ndarray  # the hash of each distinct row, ascending

    @classmethod
    def of(cls, table: Table, weight: np.ndarray, *per_row: np.ndarray) -> Distinct:
        keys = row_keys(table)
        # Only the last bits see the label, so swapping the classes hardly changes the order.
        extras = _hashed(np.column_stack(per_row)) if per_row else np.uint64(0)
        keys = (keys & ~np.uint64(2**20 - 1)) | (extras >> np.uint64(44))
        kept = np.flatnonzero(weight)
        order = kept[np.argsort(keys[kept])]
        keys = keys[order]
        starts = np.ones(len(order), bool)
        suspects = np.flatnonzero(keys[1:] == keys[:-1])
        starts[suspects + 1] = _differ(table, per_row, order[suspects], order[suspects + 1])
        home = np.full(len(weight), -1)
        home[order] = group = np.cumsum(starts) - 1
        return cls(order[starts], home, np.bincount(group, weight[order]), keys[starts])

    def spread(self, values: np.ndarray) -> np.ndarray:
        """Per-row values in the caller's order, with 0 on the rows that were dropped."""
        return np.append(values, 0)[self.home]


def row_keys(table: Table) -> np.ndarray:
    numbers = table._numbers
    if sparse.issparse(numbers):
        terms = _mixed(_bits(numbers.data)) * _multipliers(numbers.shape[1])[numbers.indices]
        running = np.concatenate([np.zeros(1, np.uint64), np.cumsum(terms)])
        keys = _scrambled(np.diff(running[numbers.indptr]))
    else:
        keys = _hashed(numbers)
    for values in table._texts.values():
        hashes = pd.util.hash_array(np.asarray(values.categories, dtype=object))
        keys = _scrambled(keys + np.append(hashes, np.uint64(1))[values.codes])
    return keys


@lru_cache(maxsize=8)
def _multipliers(columns: int) -> np.ndarray:
    return _scrambled(np.arange(1, columns + 1, dtype=np.uint64)) | np.uint64(1)


def _bits(values: np.ndarray) -> np.ndarray:
    values = values + 0.0  # makes −0 into 0
    values[np.isnan(values)] = np.nan
    return values.view(np.uint64)


def _mixed(bits: np.ndarray) -> np.ndarray:
    # A round number has only high bits set, which multiplying alone would shift out.
    bits ^= bits >> np.uint64(37)
    bits *= np.uint64(0x9E3779B97F4A7C15)
    bits ^= bits >> np.uint64(29)
    return bits


def _scrambled(keys: np.ndarray) -> np.ndarray:
    return _mixed(_mixed(keys))


def _hashed(matrix: np.ndarray) -> np.ndarray:
    keys, multipliers = np.empty(len(matrix), np.uint64), _multipliers(matrix.shape[1])
    for at in spans(len(matrix), 2**15 // (matrix.shape[1] + 1)):
        keys[at] = _scrambled(np.einsum("ij,j->i", _mixed(_bits(matrix[at])), multipliers))
    return keys


def _differ(
    table: Table, per_row: tuple[np.ndarray, ...], left: np.ndarray, right: np.ndarray
) -> np.ndarray:
    """Equal hashes almost always mean equal rows; this makes sure."""
    differ = np.zeros(len(left), bool)
    if not len(left):
        return differ
    a, b = table[left]._numbers, table[right]._numbers
    if sparse.issparse(a):
        differ |= np.diff(sparse.csr_array(a != b).indptr) > 0
    else:
        unequal = np.flatnonzero(_bits(a) != _bits(b))
        differ[unequal // max(a.shape[1], 1)] = True
    for values in (*per_row, *(text.codes for text in table._texts.values())):
        differ |= values[left] != values[right]
    return differ
