"""The kernel of soft boxes: K(x, y) = φ(x)·φ(y) for a fixed list of features φ.

A ramp rises or falls from 0 to 1 along one axis. A box is a ramp times its parent box, and a
feature is a weighted sum of a few boxes. So f = θ·φ, and a site's `along` picks an entry of θ.
"""

from __future__ import annotations

from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import DTypeLike

from priorsvm._data.table import Matrix
from priorsvm._parallel import batch_slices
from priorsvm.kernels._algebra import Kernel
from priorsvm.kernels._axes import Axes

ROOT = 0  # the box that is 1 everywhere, and its own parent
_VALUES_AT_A_TIME = 2**18  # stay in the cache


class SoftBoxes(Kernel):
    """Boxes that have been learned. They are listed by depth, so parents come first."""

    def __init__(
        self,
        mix: Matrix,
        knots: list[np.ndarray],
        parent: np.ndarray,
        axis: np.ndarray,
        middle: np.ndarray,
        steepness: np.ndarray,
        loadings: Matrix,
        signed: np.ndarray,
        obeys: list[str],
    ) -> None:
        self.mix = mix
        self.knots = knots
        self.parent = parent
        self.axis = axis
        self.middle = middle  # where the box's own ramp is ½
        self.steepness = steepness  # below 0 if it falls
        self.loadings = loadings  # a row for each feature and a column for each box
        self.signed = signed  # the features whose coefficients must be at least 0
        self.obeys = obeys  # the names of the directions that then hold

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        return f"<{len(self.signed)} features of soft boxes>"

    def features(self, X: Matrix, dtype: DTypeLike = np.float64) -> np.ndarray:
        """φ, with a row for each feature and a column for each row of X."""
        features = np.empty((len(self.signed), X.shape[0]), dtype)
        loadings = self.loadings.astype(dtype)
        axes = self._axes(X).astype(dtype)
        for at in self._blocks(X):
            features[:, at] = loadings @ self.boxes(axes[:, at])
        return features

    def times(self, X: Matrix, weights: np.ndarray) -> np.ndarray:
        """The weighted sum of the boxes at each row of X. For θ·φ, the weights are θ·loadings."""
        axes = self._axes(X)
        values = np.empty(X.shape[0])
        for at in self._blocks(X):
            values[at] = weights @ self.boxes(axes[:, at])
        return values

    def ramps(self, axes: np.ndarray) -> np.ndarray:
        """Each box's own ramp, from the output of `on_axes`."""
        ramps = axes[self.axis]
        ramps -= self.middle[:, None].astype(axes.dtype)
        ramps *= self.steepness[:, None].astype(axes.dtype)
        ramps += 0.5
        ramps[ROOT] = 1
        return np.clip(ramps, 0, 1, out=ramps)

    def boxes(self, axes: np.ndarray) -> np.ndarray:
        """Each box's value, from the output of `on_axes`."""
        boxes = self.ramps(axes)
        for level in self._levels:
            boxes[level] *= boxes[self.parent[level]]
        return boxes

    @cached_property
    def _axes(self) -> Axes:
        return Axes(self.mix, self.knots)

    @cached_property
    def _levels(self) -> list[slice]:
        """The boxes of each depth from 2 on."""
        depth = np.zeros(len(self.parent), int)
        for box in range(1, len(depth)):
            depth[box] = depth[self.parent[box]] + 1
        starts = np.searchsorted(depth, np.arange(2, depth.max() + 2))
        return [slice(*ends) for ends in pairwise(starts)]

    def _blocks(self, X: Matrix) -> list[slice]:
        return batch_slices(X.shape[0], _VALUES_AT_A_TIME // len(self.parent))

    def _matrix(self, X: Matrix, Y: Matrix) -> np.ndarray:
        return self.features(X).T @ self.features(Y)

    def _diagonal(self, X: Matrix) -> np.ndarray:
        return np.concatenate([(self.features(X[at]) ** 2).sum(axis=0) for at in self._blocks(X)])
