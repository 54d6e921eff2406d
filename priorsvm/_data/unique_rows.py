"""Merge repeated rows and put the rest in an order that depends on their values alone.

That makes weights equal to repeats and the model independent of row order, at any tolerance. The
order is by a hash, so any prefix is also a random sample. What is hashed is each number's
position within its column's range, so a change of unit or origin leaves the order as it is.

The exception is a position that rounding errors carry into the next bin. A number x at a distance d
from the nearer extreme has a chance of about 2e-9·|x|/d of that, or of 5e-13·|x|/d if d is tiny.
Ranks would have none, but a part of a table cannot know them.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pandas as pd
from scipy import sparse

from priorsvm._data.matrices import Extremes, Matrix, cache_sized_slices, take_rows
from priorsvm._data.table import Table, extremes_of

# The last bits of a row's key come from its label and other per-row values, and only they do. So
# swapping the classes hardly changes the order.
_LABEL_BITS = 20
_LABEL_MASK = np.uint64(2**_LABEL_BITS - 1)

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)  # 2**64/φ, the usual multiplier for hashing
_MISSING_CATEGORY = np.uint64(1)  # in place of a category's hash
_NOISY_BITS = 28  # the last of a float's 52, which a change of unit may disturb
_TINY = 2.0**-22  # of the range; a shift of origin leaves so small a distance few good bits
_NOISY_BITS_IF_TINY = 40
_OFF_CENTRE = 2**-1.1  # of the range; just under half, so that no round value lies on it


@dataclass(frozen=True, eq=False)
class UniqueRows:
    """Which of the caller's rows are repeats of each other."""

    first: np.ndarray  # for each distinct row, one of the caller's rows
    inverse: np.ndarray  # for each of the caller's rows, its distinct row, or -1 at weight 0
    weight: np.ndarray
    keys: np.ndarray  # the hash of each distinct row, ascending

    @classmethod
    def of(
        cls,
        table: Table,
        weight: np.ndarray,
        *per_row: np.ndarray,
        extremes: Extremes | None = None,
    ) -> UniqueRows:
        """Rows are repeats if they agree in the table and in each of `per_row`.

        `extremes` are those of all rows, if these are only a part.
        """
        keys = row_hashes(table, extremes or extremes_of(table, weight)) & ~_LABEL_MASK
        if per_row:
            keys |= _hashed(np.column_stack(per_row)) >> (64 - _LABEL_BITS)
        kept = np.flatnonzero(weight)
        order = kept[np.argsort(keys[kept])]
        is_new = np.ones(len(order), bool)
        if len(ties := np.flatnonzero(np.diff(keys[order]) == 0)):
            is_new[ties + 1] = _differ(table, per_row, order[ties], order[ties + 1])
            if is_new[ties + 1].any():  # rows that differ only in their last digits
                digits = _hashed_ranks(table, kept)
                order = kept[np.lexsort([*(key[kept] for key in per_row), digits, keys[kept]])]
                is_new[ties + 1] = _differ(table, per_row, order[ties], order[ties + 1])
        keys = keys[order]

        group = np.cumsum(is_new) - 1
        inverse = np.full(len(weight), -1)
        inverse[order] = group
        return cls(order[is_new], inverse, np.bincount(group, weight[order]), keys[is_new])


def row_hashes(table: Table, extremes: Extremes | None = None) -> np.ndarray:
    """A 64-bit hash of each row's values, or with `extremes` of their positions between those."""
    keys = (_hashed_sparse if table.is_sparse else _hashed)(table._numbers, extremes)
    for values in table._categoricals.values():
        hashes = pd.util.hash_array(np.asarray(values.categories, dtype=object), categorize=False)
        hashes = np.append(hashes, _MISSING_CATEGORY)  # where the code −1 points
        keys = _scrambled(keys + hashes[values.codes])
    return keys


def _hashed_ranks(table: Table, rows: np.ndarray) -> np.ndarray:
    """A hash that tells these rows apart by their last digits, in any unit if they are dense."""
    if table.is_sparse:
        return row_hashes(table)[rows]
    return _hashed(pd.DataFrame(table._numbers[rows]).rank(method="dense").to_numpy())


def _hashed(matrix: np.ndarray, extremes: Extremes | None = None) -> np.ndarray:
    """For each row, the sum of its mixed entries times their columns' multipliers, scrambled."""
    keys = np.empty(len(matrix), np.uint64)
    multipliers = _multipliers(matrix.shape[1])
    for at in cache_sized_slices(matrix):
        keys[at] = _scrambled(
            np.einsum("ij,j->i", _hashed_entries(matrix[at], extremes), multipliers)
        )
    return keys


def _hashed_sparse(matrix: Matrix, extremes: Extremes | None) -> np.ndarray:
    """The keys that `_hashed` gives for the dense matrix: a row of zeros, and what differs."""
    multipliers = _multipliers(matrix.shape[1])
    columns = matrix.indices
    of_zeros = _hashed_entries(np.zeros(matrix.shape[1]), extremes)
    of_entries = _hashed_entries(
        matrix.data, extremes and (extremes[0][columns], extremes[1][columns])
    )
    changes = (of_entries - of_zeros[columns]) * multipliers[columns]
    running = np.concatenate([np.zeros(1, np.uint64), np.cumsum(changes)])
    return _scrambled(np.diff(running[matrix.indptr]) + of_zeros @ multipliers)


def _hashed_entries(values: np.ndarray, extremes: Extremes | None) -> np.ndarray:
    if extremes is None:
        return _mixed(_bits(values))
    low, high = extremes
    with np.errstate(all="ignore"):  # a constant or empty column gives NaN, which will do
        # Measured from the nearer end, so that an outlier at the other costs no precision.
        is_high = values > low + _OFF_CENTRE * (high - low)
        bits = _bits(np.abs(values - np.where(is_high, high, low)) / (high - low))
    bits += 1 << (_NOISY_BITS - 1)  # rounds to nearest
    is_tiny = bits.view(float) < _TINY
    # These bins are unions of the finer ones, so that no round value lies on an edge either.
    np.bitwise_and(bits, ~np.uint64(2**_NOISY_BITS_IF_TINY - 1), out=bits, where=is_tiny)
    return _mixed((bits >> _NOISY_BITS) * 2 + is_high)


@lru_cache(maxsize=8)
def _multipliers(columns: int) -> np.ndarray:
    """A number for each column. It is odd, so that multiplying by it loses no bits."""
    return _scrambled(np.arange(1, columns + 1, dtype=np.uint64)) | 1


def _bits(values: np.ndarray) -> np.ndarray:
    """A copy of the floats as integers, with one pattern for 0 and −0, and one for every NaN."""
    values = values + 0.0  # makes −0 into 0
    values[np.isnan(values)] = np.nan
    return values.view(np.uint64)


def _mixed(bits: np.ndarray) -> np.ndarray:
    """One round of shifting and multiplying, in place."""
    # A round number has only high bits set, which multiplying alone would shift out.
    bits ^= bits >> 37
    bits *= _GOLDEN_RATIO
    bits ^= bits >> 29
    return bits


def _scrambled(keys: np.ndarray) -> np.ndarray:
    return _mixed(_mixed(keys))


def _differ(
    table: Table, per_row: tuple[np.ndarray, ...], left: np.ndarray, right: np.ndarray
) -> np.ndarray:
    """Whether each pair of rows differs. This guards against hash collisions."""
    differ = np.zeros(len(left), bool)
    first = take_rows(table._numbers, left)
    second = take_rows(table._numbers, right)
    if sparse.issparse(first):
        differ |= np.diff(sparse.csr_array(first != second).indptr) > 0
    elif first.size:
        unequal_cells = np.flatnonzero(_bits(first) != _bits(second))
        differ[unequal_cells // first.shape[1]] = True
    if table._imputed is not None:
        differ |= (table._imputed[left] != table._imputed[right]).sum(axis=1) > 0
    codes = [values.codes for values in table._categoricals.values()]
    for values in (*per_row, *codes):
        differ |= values[left] != values[right]
    return differ
