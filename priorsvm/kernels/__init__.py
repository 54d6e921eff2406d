"""Kernels, shared by every scheme. Combine them with `+` and `*`.

A kernel K(x, y) measures the similarity of two rows x and y, and x·y is their dot product.
`gamma` means what it does in scikit-learn's `SVC`.

A kernel sees encoded rows: the numeric columns, scaled unless `standardize=False`, followed by the
indicator columns of each categorical column.
"""

from priorsvm.kernels._base import Custom, Kernel
from priorsvm.kernels._learned import Boxes, ColumnScales
from priorsvm.kernels._standard import (
    Gaussian,
    GaussianMixture,
    Laplacian,
    Linear,
    Polynomial,
    PowerSeries,
    Regional,
    Spline,
)

__all__ = [
    "Boxes",
    "ColumnScales",
    "Custom",
    "Gaussian",
    "GaussianMixture",
    "Kernel",
    "Laplacian",
    "Linear",
    "Polynomial",
    "PowerSeries",
    "Regional",
    "Spline",
]
