"""The Laplacian kernel's matrix on dense rows, in a loop that the compiler can vectorise."""

from itertools import combinations_with_replacement

import numpy as np

from priorsvm._parallel import batch_slices
from priorsvm.kernels._simd import compiled

_COLUMNS_AT_ONCE = 4  # so that each entry is loaded and stored a quarter as often
_VALUES_AT_A_TIME = 2**16  # stay in the cache until the exponential has been taken
_ROWS_OF_Y_AT_A_TIME = 512


def laplacian_matrix(X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """exp(−‖x − y‖₁), in the precision of X."""
    padding = [(0, 0), (0, -X.shape[1] % _COLUMNS_AT_ONCE)]
    X = np.pad(np.ascontiguousarray(X), padding)
    columns_of_Y = np.ascontiguousarray(np.pad(Y, padding).T, X.dtype)
    matrix = np.empty((len(X), len(Y)), X.dtype)
    for at in batch_slices(len(X), max(_VALUES_AT_A_TIME // len(Y), _COLUMNS_AT_ONCE)):
        _negative_distances(X[at], columns_of_Y, matrix[at])
        np.exp(matrix[at], out=matrix[at])
    return matrix


def symmetric_laplacian_matrix(X: np.ndarray) -> np.ndarray:
    """`laplacian_matrix(X, X)`, with each pair of blocks computed once."""
    matrix = np.empty((len(X), len(X)), X.dtype)
    blocks = batch_slices(len(X), _ROWS_OF_Y_AT_A_TIME)
    for rows, columns in combinations_with_replacement(blocks, 2):
        block = laplacian_matrix(X[rows], X[columns])
        matrix[rows, columns] = block
        matrix[columns, rows] = block.T
    return matrix


@compiled
def _negative_distances(X: np.ndarray, columns_of_Y: np.ndarray, out: np.ndarray) -> None:
    out[:] = 0
    for start in range(0, out.shape[1], _ROWS_OF_Y_AT_A_TIME):
        stop = start + _ROWS_OF_Y_AT_A_TIME
        for c in range(0, X.shape[1], _COLUMNS_AT_ONCE):
            y0 = columns_of_Y[c][start:stop]
            y1 = columns_of_Y[c + 1][start:stop]
            y2 = columns_of_Y[c + 2][start:stop]
            y3 = columns_of_Y[c + 3][start:stop]
            for row in range(len(X)):
                x0, x1, x2, x3 = X[row, c], X[row, c + 1], X[row, c + 2], X[row, c + 3]
                sums = out[row][start:stop]
                for j in range(len(sums)):
                    first_two = abs(x0 - y0[j]) + abs(x1 - y1[j])
                    sums[j] -= first_two + (abs(x2 - y2[j]) + abs(x3 - y3[j]))
