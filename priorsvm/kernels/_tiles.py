"""The compiled kernel loop: products, exponential and weighted sum in one pass, in registers.

A row is its scaled coordinates followed by one extra term h, and a kernel value is
φ(x·z + h_x + h_z), where φ is 2^t for degree 0 and t^degree otherwise. For the Laplacian kernel,
−Σ max(x, z) takes the place of x·z. Rows are packed in *panels*: two registers' worth of rows,
stored coordinate by coordinate. A *tile* is one panel against four centres. Its eight sums stay in
registers, and each load serves four of them.

Where the centres are mostly zeros, as indicators are, a tile is four panels against one centre, so
that each centre can skip its own zeros.
"""

import math

import numpy as np

from priorsvm.kernels._simd import (
    Register,
    aligned,
    compiled,
    exp2,
    fma,
    lanes,
    larger,
    load,
    splat,
    store,
)

_Pair = tuple[Register, Register]  # one number for each row of a panel
# Where each row's entries begin, each entry's place within a panel, and its value.
Entries = tuple[np.ndarray, np.ndarray, np.ndarray]

TILE_CENTRES = 4  # `sweep` is written out for this many
_TILE_PANELS = 4  # and `sweep_skipping_zeros` for this many
_CHUNK = 128  # centres held in cache, and the longest sum taken in single precision


@compiled
def scale_rows(X: np.ndarray, origin: np.ndarray, scale: float, rows: np.ndarray) -> None:
    """Write scale·(X − origin) into the leading columns. numpy is slow at this on narrow rows."""
    for row in range(len(X)):
        for column in range(X.shape[1]):
            rows[row, column] = scale * (X[row, column] - origin[column])


def panels_of(rows: np.ndarray) -> np.ndarray:
    """The rows as `panels[panel, term, lane]`. The last row repeats to fill the last panel."""
    width = _panel_width(np.empty(0, rows.dtype))
    panels = aligned((math.ceil(len(rows) / width), rows.shape[1], width), rows.dtype)
    _pack(rows, panels)
    return panels


def entries_of(rows: np.ndarray) -> Entries:
    """The rows' non-zero coordinates."""
    capacity = np.count_nonzero(rows != 0) + 1
    bounds = np.zeros(len(rows) + 1, np.uintp)  # unsigned, which spares numba a test of sign
    entries = (bounds, np.empty(capacity, np.intp), np.empty(capacity, rows.dtype))
    _list_entries(rows, *entries)
    return entries


@compiled
def _list_entries(
    rows: np.ndarray, bounds: np.ndarray, offsets: np.ndarray, values: np.ndarray
) -> None:
    width = _panel_width(values)
    count = 0
    for row in range(len(rows)):
        for term in range(rows.shape[1] - 1):
            offsets[count] = term * width
            values[count] = rows[row, term]
            count += rows[row, term] != 0  # a zero is overwritten, which is quicker than a branch
        bounds[row + 1] = count


@compiled
def _panel_width(example: np.ndarray) -> int:
    """Asked of compiled code, which may come from a cache that another processor filled."""
    return 2 * lanes(example)


@compiled
def _pack(rows: np.ndarray, panels: np.ndarray) -> None:
    count, terms, width = panels.shape
    for panel in range(count):
        for lane in range(width):
            row = min(panel * width + lane, len(rows) - 1)
            for term in range(terms):
                panels[panel, term, lane] = rows[row, term]


@compiled
def sweep(
    panels: np.ndarray,
    first: int,
    last: int,
    centres: np.ndarray,
    degree: int,
    is_laplacian: bool,
    coef: np.ndarray,
    sums: np.ndarray,
    matrix: np.ndarray,
) -> None:
    """For panels first..last, fill `matrix[centre, row]`; if it is empty, add K·coef to `sums`.

    `coef` must go on with zeros to the end of the last tile, where the last centre repeats.
    """
    width = _checked_width(panels)
    columns = panels.shape[1] - 1  # and so the position of h
    last_centre = len(centres) - 1
    stride = matrix.shape[1]
    fills_matrix = stride != 0
    zero = splat(panels, 0.0)
    chunk_sums = np.empty(width, panels.dtype)

    # Every panel meets one chunk of centres before the next chunk is read.
    for start in range(0, len(centres), _CHUNK):
        for panel in range(first, last):
            first_row = panel * width
            at = first_row * (columns + 1)
            total = (zero, zero)
            for j0 in range(start, min(start + _CHUNK, len(centres)), TILE_CENTRES):
                j1 = min(j0 + 1, last_centre)
                j2 = min(j0 + 2, last_centre)
                j3 = min(j0 + 3, last_centre)

                # t = h_x + h_z + x·z, for each of the four centres z.
                h = _load_pair(panels, at + columns * width)
                t0 = _plus(h, splat(panels, centres[j0, columns]))
                t1 = _plus(h, splat(panels, centres[j1, columns]))
                t2 = _plus(h, splat(panels, centres[j2, columns]))
                t3 = _plus(h, splat(panels, centres[j3, columns]))
                if is_laplacian:
                    for k in range(columns):
                        x = _load_pair(panels, at + k * width)
                        t0 = _minus_larger(t0, x, splat(panels, centres[j0, k]))
                        t1 = _minus_larger(t1, x, splat(panels, centres[j1, k]))
                        t2 = _minus_larger(t2, x, splat(panels, centres[j2, k]))
                        t3 = _minus_larger(t3, x, splat(panels, centres[j3, k]))
                else:
                    for k in range(columns):
                        x = _load_pair(panels, at + k * width)
                        t0 = _plus_product(t0, x, splat(panels, centres[j0, k]))
                        t1 = _plus_product(t1, x, splat(panels, centres[j1, k]))
                        t2 = _plus_product(t2, x, splat(panels, centres[j2, k]))
                        t3 = _plus_product(t3, x, splat(panels, centres[j3, k]))

                K0 = _phi(t0, degree)
                K1 = _phi(t1, degree)
                K2 = _phi(t2, degree)
                K3 = _phi(t3, degree)
                if fills_matrix:
                    _store_pair(matrix, j0 * stride + first_row, K0)
                    _store_pair(matrix, j1 * stride + first_row, K1)
                    _store_pair(matrix, j2 * stride + first_row, K2)
                    _store_pair(matrix, j3 * stride + first_row, K3)
                else:
                    total = _plus_product(total, K3, splat(panels, coef[j0 + 3]))
                    total = _plus_product(total, K2, splat(panels, coef[j0 + 2]))
                    total = _plus_product(total, K1, splat(panels, coef[j0 + 1]))
                    total = _plus_product(total, K0, splat(panels, coef[j0]))
            if not fills_matrix:
                _store_pair(chunk_sums, 0, total)
                for lane in range(width):
                    sums[first_row + lane] += chunk_sums[lane]


@compiled
def sweep_skipping_zeros(
    panels: np.ndarray,
    first: int,
    last: int,
    centres: np.ndarray,
    entries: Entries,
    coef: np.ndarray,
    sums: np.ndarray,
    matrix: np.ndarray,
) -> None:
    """`sweep` for the Gaussian kernel, in time that grows with the centres' `entries`."""
    bounds, offsets, values = entries
    width = _checked_width(panels)
    columns = panels.shape[1] - 1
    panel_size = (columns + 1) * width
    stride = matrix.shape[1]
    fills_matrix = stride != 0
    zero = (splat(panels, 0.0), splat(panels, 0.0))
    chunk_sums = np.empty(_TILE_PANELS * width, panels.dtype)

    for start in range(0, len(centres), _CHUNK):
        for p0 in range(first, last, _TILE_PANELS):
            p1 = min(p0 + 1, last - 1)
            p2 = min(p0 + 2, last - 1)
            p3 = min(p0 + 3, last - 1)
            at0, at1, at2, at3 = p0 * panel_size, p1 * panel_size, p2 * panel_size, p3 * panel_size
            total0 = total1 = total2 = total3 = zero
            for j in range(start, min(start + _CHUNK, len(centres))):
                # t = h_x + h_z + x·z, for the rows x of each of the four panels.
                h = splat(panels, centres[j, columns])
                t0 = _plus(_load_pair(panels, at0 + columns * width), h)
                t1 = _plus(_load_pair(panels, at1 + columns * width), h)
                t2 = _plus(_load_pair(panels, at2 + columns * width), h)
                t3 = _plus(_load_pair(panels, at3 + columns * width), h)
                for entry in range(bounds[j], bounds[j + 1]):
                    z = splat(panels, values[entry])
                    t0 = _plus_product(t0, _load_pair(panels, at0 + offsets[entry]), z)
                    t1 = _plus_product(t1, _load_pair(panels, at1 + offsets[entry]), z)
                    t2 = _plus_product(t2, _load_pair(panels, at2 + offsets[entry]), z)
                    t3 = _plus_product(t3, _load_pair(panels, at3 + offsets[entry]), z)

                K0, K1, K2, K3 = _phi(t0, 0), _phi(t1, 0), _phi(t2, 0), _phi(t3, 0)
                if fills_matrix:
                    row = j * stride
                    _store_pair(matrix, row + p0 * width, K0)
                    _store_pair(matrix, row + p1 * width, K1)
                    _store_pair(matrix, row + p2 * width, K2)
                    _store_pair(matrix, row + p3 * width, K3)
                else:
                    weight = splat(panels, coef[j])
                    total0 = _plus_product(total0, K0, weight)
                    total1 = _plus_product(total1, K1, weight)
                    total2 = _plus_product(total2, K2, weight)
                    total3 = _plus_product(total3, K3, weight)
            if not fills_matrix:
                _store_pair(chunk_sums, 0, total0)
                _store_pair(chunk_sums, width, total1)
                _store_pair(chunk_sums, 2 * width, total2)
                _store_pair(chunk_sums, 3 * width, total3)
                for lane in range(min(_TILE_PANELS, last - p0) * width):
                    sums[p0 * width + lane] += chunk_sums[lane]


@compiled
def _checked_width(panels: np.ndarray) -> int:
    width = 2 * lanes(panels)
    if panels.shape[2] != width:
        raise RuntimeError("numba's cache mixes code for two processors. Delete the cache.")
    return width


@compiled
def _load_pair(array: np.ndarray, position: int) -> _Pair:
    return load(array, position), load(array, position + lanes(array))


@compiled
def _store_pair(array: np.ndarray, position: int, pair: _Pair) -> None:
    store(array, position, pair[0])
    store(array, position + lanes(array), pair[1])


@compiled
def _plus(pair: _Pair, term: Register) -> _Pair:
    return pair[0] + term, pair[1] + term


@compiled
def _plus_product(total: _Pair, pair: _Pair, factor: Register) -> _Pair:
    """total + pair·factor."""
    return fma(pair[0], factor, total[0]), fma(pair[1], factor, total[1])


@compiled
def _minus_larger(total: _Pair, pair: _Pair, other: Register) -> _Pair:
    """total − max(pair, other)."""
    return total[0] - larger(pair[0], other), total[1] - larger(pair[1], other)


@compiled
def _phi(t: _Pair, degree: int) -> _Pair:
    """2^t for degree 0, and otherwise t^degree."""
    if degree == 0:
        return exp2(t[0]), exp2(t[1])
    power = t
    for _ in range(degree - 1):
        power = (power[0] * t[0], power[1] * t[1])
    return power
