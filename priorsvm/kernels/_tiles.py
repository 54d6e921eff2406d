"""The compiled kernel loop: products, exponential and weighted sum in one pass, in registers.

A row is its scaled coordinates followed by one extra term h, and a kernel value is
φ(x·z + h_x + h_z), where φ is 2^t for degree 0 and t^degree otherwise. Rows are packed in panels:
two registers' worth of rows, stored coordinate by coordinate.
"""

from typing import Any

import numpy as np

from priorsvm._runtime.simd import (
    aligned,
    compiled,
    exp2,
    fma,
    lanes,
    load,
    splat,
    store,
)

_CHUNK = 128  # centres held in cache, and the longest sum taken in single precision


def panels_of(rows: np.ndarray) -> np.ndarray:
    width = _panel_width(np.empty(0, rows.dtype))
    panels = aligned((-(-len(rows) // width), rows.shape[1], width), rows.dtype)
    _pack(rows, panels)
    return panels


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
def _shaped(low: Any, high: Any, degree: int) -> tuple[Any, Any]:
    if degree == 0:
        return exp2(low), exp2(high)
    low_power, high_power = low, high
    for _ in range(degree - 1):
        low_power, high_power = low_power * low, high_power * high
    return low_power, high_power


@compiled
def sweep(
    panels: np.ndarray,
    first: int,
    last: int,
    centres: np.ndarray,
    degree: int,
    coef: np.ndarray,
    sums: np.ndarray,
    matrix: np.ndarray,
) -> None:
    """For panels first..last, fill `matrix[centre, row]`; if it is empty, add K·coef to `sums`."""
    half = lanes(panels)
    width = 2 * half
    if panels.shape[2] != width:
        raise RuntimeError("numba's cache mixes code for two processors. Delete the cache.")
    extra = panels.shape[1] - 1
    final = len(centres) - 1
    stride = matrix.shape[1]
    partial = np.empty(width, panels.dtype)
    for start in range(0, len(centres), _CHUNK):
        for panel in range(first, last):
            at = panel * (extra + 1) * width
            low_sum = high_sum = splat(panels, 0.0)
            for j0 in range(start, min(start + _CHUNK, final + 1), 4):
                # Past the end the last centre repeats, with weight 0.
                j1, j2, j3 = min(j0 + 1, final), min(j0 + 2, final), min(j0 + 3, final)
                low = load(panels, at + extra * width)
                high = load(panels, at + extra * width + half)
                z0, z1 = splat(panels, centres[j0, extra]), splat(panels, centres[j1, extra])
                z2, z3 = splat(panels, centres[j2, extra]), splat(panels, centres[j3, extra])
                a0, a1, a2, a3 = low + z0, low + z1, low + z2, low + z3
                b0, b1, b2, b3 = high + z0, high + z1, high + z2, high + z3
                for k in range(extra):
                    low, high = load(panels, at + k * width), load(panels, at + k * width + half)
                    z0, z1 = splat(panels, centres[j0, k]), splat(panels, centres[j1, k])
                    z2, z3 = splat(panels, centres[j2, k]), splat(panels, centres[j3, k])
                    a0, a1 = fma(low, z0, a0), fma(low, z1, a1)
                    a2, a3 = fma(low, z2, a2), fma(low, z3, a3)
                    b0, b1 = fma(high, z0, b0), fma(high, z1, b1)
                    b2, b3 = fma(high, z2, b2), fma(high, z3, b3)
                a0, b0 = _shaped(a0, b0, degree)
                a1, b1 = _shaped(a1, b1, degree)
                a2, b2 = _shaped(a2, b2, degree)
                a3, b3 = _shaped(a3, b3, degree)
                if stride:
                    for j, a, b in ((j0, a0, b0), (j1, a1, b1), (j2, a2, b2), (j3, a3, b3)):
                        store(matrix, j * stride + panel * width, a)
                        store(matrix, j * stride + panel * width + half, b)
                else:
                    z0, z1 = splat(panels, coef[j0]), splat(panels, coef[j0 + 1])
                    z2, z3 = splat(panels, coef[j0 + 2]), splat(panels, coef[j0 + 3])
                    low_sum = fma(a0, z0, fma(a1, z1, fma(a2, z2, fma(a3, z3, low_sum))))
                    high_sum = fma(b0, z0, fma(b1, z1, fma(b2, z2, fma(b3, z3, high_sum))))
            if not stride:
                store(partial, 0, low_sum)
                store(partial, half, high_sum)
                for lane in range(width):
                    sums[panel * width + lane] += partial[lane]
