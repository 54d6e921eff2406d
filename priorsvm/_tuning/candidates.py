"""The default grid of `PriorSVCCV`. It is the same for every data set, up to the data's scale."""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtri

from priorsvm._data.encoder import Encoder
from priorsvm._data.table import Matrix
from priorsvm.kernels._algebra import Kernel
from priorsvm.kernels._families import Gaussian, Laplacian, Linear
from priorsvm.kernels._warped import Additive, Warped

LOGISTIC_CS = (0.5, 3, 20, 150, 1000)
HINGE_CS = (0.1, 0.5, 3, 20)
_WIDTHS = (0.03, 0.2, 1, 4)
_KNOTS = 200
_MOST_WARPED = 300


def gaussian_kernels(encoder: Encoder) -> dict[str, Kernel]:
    return {f"gaussian {width:g}": Gaussian(width * encoder.gamma) for width in _WIDTHS}


def varied_kernels(encoder: Encoder, X: Matrix, weight: np.ndarray) -> dict[str, Kernel]:
    """Kernels that err in different ways, so that their average is better than any one.

    Normal scores tame skewed columns, ranks suit steps and single-column effects, and the columns
    as they are suit geometric boundaries. A linear part carries trends beyond the data.
    """
    numeric = len(encoder.fill)

    def smooth(width: float, gamma: float) -> Kernel:
        return Gaussian(width * gamma) + Linear() * (gamma / 4)

    if encoder.is_sparse or not 0 < numeric <= _MOST_WARPED:
        return {f"gaussian {width:g}": smooth(width, encoder.gamma) for width in _WIDTHS}
    scores, ranks = (
        [_knots(column, weight, shape) for column in X[:, :numeric].T]
        for shape in (ndtri, np.positive)
    )
    variances = (
        np.average(X[:, numeric:] ** 2, axis=0, weights=weight)
        - np.average(X[:, numeric:], axis=0, weights=weight) ** 2
    )
    gamma, spread = 1 / (numeric + variances.sum()), numeric + np.sqrt(np.abs(variances)).sum()
    trend = Linear() * (gamma / 4)
    return {
        **{
            f"gaussian {width:g} on normal scores": Warped(smooth(width, gamma), scores)
            for width in _WIDTHS
        },
        "laplacian on ranks": Warped(Laplacian(0.5 / spread) + trend, ranks),
        "additive on ranks": Warped(Additive(numeric) * gamma + trend, ranks),
        **{f"gaussian {width:g}": smooth(width, encoder.gamma) for width in _WIDTHS[2:]},
    }


def _knots(
    column: np.ndarray, weight: np.ndarray, shape: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """A map from values to `shape` of their mid-ranks, scaled to mean 0 and variance 1."""
    values, position = np.unique(column, return_inverse=True)
    mass = np.bincount(position, weight) / weight.sum()
    outputs = shape(np.clip(np.cumsum(mass) - mass / 2, 1e-9, 1 - 1e-9))
    outputs -= mass @ outputs
    outputs /= np.sqrt(mass @ outputs**2) or 1.0
    kept = np.unique(
        np.searchsorted(outputs, np.linspace(outputs[0], outputs[-1], _KNOTS)).clip(
            max=len(values) - 1
        )
    )
    return np.array([values[kept], outputs[kept]])
