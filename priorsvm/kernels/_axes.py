"""Axes: the columns on a common scale from 0 to 1, which is what learned kernels see."""

import numpy as np

from priorsvm._data.table import Matrix, dense
from priorsvm.kernels._algebra import Kernel
from priorsvm.kernels._warped import Warped


def on_axes(X: Matrix, mix: Matrix, knots: list[np.ndarray]) -> np.ndarray:
    """A row for each axis and a column for each row of X.

    An axis is a row of `mix` times the encoded row, passed through a piecewise-linear map. Its
    knots are a row of inputs above a row of outputs, and beyond them it is level.
    """
    values = np.ascontiguousarray(dense(mix @ X.T))
    for axis, (inputs, outputs) in enumerate(knots):
        values[axis] = np.interp(values[axis], inputs, outputs)
    return values


class OnAxes(Warped):
    """A kernel that sees axes in place of the encoded columns."""

    def __init__(self, kernel: Kernel, mix: Matrix, knots: list[np.ndarray]) -> None:
        self.kernel = kernel
        self.mix = mix
        self.knots = knots

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        return f"{self.kernel!r} on {len(self.knots)} scaled axes"

    def warp(self, X: Matrix) -> np.ndarray:
        return np.ascontiguousarray(on_axes(X, self.mix, self.knots).T)

    def _with_numbers(self, scale: float, columns: int) -> Kernel:
        return OnAxes(self.kernel._resolved(scale, columns), self.mix, self.knots)
