"""Operations on the rows and columns of a matrix that may be dense or sparse."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from priorsvm._parallel import batch_slices

Matrix: TypeAlias = Any  # a float64 array or CSR array, which have no common type
RowIndex = slice | np.ndarray | list[int]  # an array holds positions or a mask
Extremes: TypeAlias = tuple[np.ndarray, np.ndarray]  # the minimum and maximum of each column

_CACHED_NUMBERS = 2**15  # 256 kB of floats, which stay in the processor's cache between passes
_GOLDEN_RATIO = (5**0.5 - 1) / 2  # its multiples spread evenly, and follow no period of the rows
_ROWS_IN_A_BLOCK = 64
_MIN_BLOCKS = 8


def dense(matrix: Matrix) -> np.ndarray:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def take_rows(matrix: Matrix, rows: RowIndex) -> Matrix:
    """Also of a data frame, by position."""
    if isinstance(matrix, np.ndarray) and isinstance(rows, np.ndarray) and rows.dtype.kind == "i":
        return matrix.take(rows, axis=0)  # several times faster than indexing, for narrow rows
    return matrix.iloc[rows] if isinstance(matrix, pd.DataFrame) else matrix[rows]


def take_column(matrix: Matrix, position: int) -> np.ndarray:
    """A dense copy of one column."""
    if sparse.issparse(matrix):
        return matrix[:, [position]].toarray().ravel()
    return matrix[:, position].copy()


def stack_rows(matrices: Sequence[Matrix]) -> Matrix:
    """The matrices one below the other; sparse if any of them is."""
    if len(matrices) == 1:
        return matrices[0]
    if any(sparse.issparse(matrix) for matrix in matrices):
        return sparse.vstack([sparse.csr_array(matrix) for matrix in matrices], format="csr")
    return np.vstack(matrices)


def cache_sized_slices(matrix: np.ndarray) -> list[slice]:
    """Slices of rows that are small enough for several passes over each to be cheap."""
    return batch_slices(len(matrix), _CACHED_NUMBERS // (matrix.shape[1] + 1))


def systematic_sample(weight: np.ndarray, count: int) -> np.ndarray:
    """The positions of a sample of the rows, each drawn in proportion to its weight."""
    ranks = np.sort(np.modf(np.arange(1, count + 1) * _GOLDEN_RATIO)[0])
    return np.searchsorted(np.cumsum(weight / weight.sum()), ranks)


def column_extremes(matrix: Matrix) -> Extremes:
    """The minimum and maximum of each column, skipping NaN. Without rows they are ∞ and −∞."""
    return _reduce_columns(np.fmin, matrix, np.inf), _reduce_columns(np.fmax, matrix, -np.inf)


def _reduce_columns(ufunc: np.ufunc, matrix: Matrix, initial: float) -> np.ndarray:
    if not isinstance(matrix, np.ndarray):
        has_zeros = np.bincount(matrix.indices, minlength=matrix.shape[1]) < matrix.shape[0]
        reduced = np.where(has_zeros, 0, initial)
        ufunc.at(reduced, matrix.indices, matrix.data)
        return reduced
    # numpy reduces short rows slowly, so blocks of them are first laid end to end.
    n_blocks, n_columns = len(matrix) // _ROWS_IN_A_BLOCK, matrix.shape[1]
    if n_blocks > _MIN_BLOCKS and n_columns < _ROWS_IN_A_BLOCK:
        end = n_blocks * _ROWS_IN_A_BLOCK
        long_rows = matrix[:end].reshape(n_blocks, _ROWS_IN_A_BLOCK * n_columns)
        reduced = ufunc.reduce(long_rows).reshape(_ROWS_IN_A_BLOCK, n_columns)
        matrix = np.vstack([reduced, matrix[end:]])
    return ufunc.reduce(matrix, initial=initial)


def weighted_std(values: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The standard deviation along the last axis."""
    centred = values - np.average(values, axis=-1, weights=weight, keepdims=True)
    return np.sqrt(np.average(centred**2, axis=-1, weights=weight))
