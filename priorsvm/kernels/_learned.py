"""Kernels that are learned from labelled rows: placeholders for users, and their fitted forms.

A fitted kernel sees *axes*: linear combinations of the encoded columns, each warped on to a common
scale from 0 to 1. `_model.kernel_learning` does the learning.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from priorsvm._data.matrices import Matrix, dense
from priorsvm._parallel import batch_slices
from priorsvm.exceptions import InputError
from priorsvm.kernels._base import Kernel, KernelLearner, TransformedKernel

ROOT = 0  # the box that is 1 everywhere, and its own parent
_VALUES_PER_BATCH = 2**19  # stay in the cache


class _PlaceholderKernel(Kernel):
    def _matrix(self, X: Matrix, Y: Matrix) -> np.ndarray:
        raise InputError(
            f"{self!r} is learned from y, so it works in PriorSVC, PriorSVR and their tuned "
            "forms, on rows in memory. After a fit, expansion_.kernel is what was learned."
        )

    def _needs_learning(self) -> bool:
        return True


class Boxes(_PlaceholderKernel):
    """Kernel of linear terms, steps and soft boxes, which is learned during the fit.

    A box is a smoothed conjunction of thresholds, such as "age above 50 and income below 30,000",
    that boosted trees propose. The marginal likelihood sets each column's weight, and the trust in
    any beliefs. With this kernel `monotone` holds everywhere, the decision function is constant
    beyond the training range, and the model holds no training row.
    """

    def _learned(self, learner: KernelLearner) -> Kernel:
        return learner.boxes()


class ColumnScales(_PlaceholderKernel):
    """Laplacian kernel with a scale for each column, learned during the fit.

    Columns that matter little get a small scale. The kernel suits smooth boundaries. The decision
    function is constant beyond the training range.
    """

    def _learned(self, learner: KernelLearner) -> Kernel:
        return learner.column_scales()


def warp_inputs(X: Matrix, mix: Matrix, knots: list[np.ndarray]) -> np.ndarray:
    """The axes' values, of shape (n_axes, n_samples).

    An axis is a row of `mix` times the encoded row, passed through a piecewise-linear map. Its
    knots are a row of inputs above a row of outputs, and beyond them it is constant. Axes after
    the last of `knots` are left as they are.
    """
    values = np.ascontiguousarray(dense(mix @ X.T))
    for axis, (inputs, outputs) in enumerate(knots):
        values[axis] = np.interp(values[axis], inputs, outputs)
    return values


class WarpedKernel(TransformedKernel):
    """A kernel on warped axes in place of the encoded columns."""

    def __init__(self, kernel: Kernel, mix: Matrix, knots: list[np.ndarray]) -> None:
        self.kernel = kernel
        self.mix = mix
        self.knots = knots

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        return f"{self.kernel!r} on {len(self.knots)} scaled axes"

    def warp(self, X: Matrix) -> np.ndarray:
        return np.ascontiguousarray(warp_inputs(X, self.mix, self.knots).T)


@dataclass(eq=False, repr=False)
class SoftBoxKernel(Kernel):
    """The fitted form of `Boxes`: K(x, y) = φ(x)·φ(y) for a fixed list of features φ.

    A ramp rises or falls from 0 to 1 along one axis. A box is a ramp times its parent box, and a
    feature is a weighted sum of a few boxes. Boxes are listed by depth, so parents come first.
    The last features may be weighted sums of Gaussian bumps on the scaled axes. An axis whose knots
    reach beyond 0 and 1 is a formula to extrapolate by, and its ramps are straight lines.
    """

    mix: Matrix
    knots: list[np.ndarray]
    parent: np.ndarray
    axis: np.ndarray
    middle: np.ndarray  # where the box's own ramp is ½
    steepness: np.ndarray  # below 0 if it falls
    loadings: Matrix  # a row for each feature and a column for each box
    signed: np.ndarray  # the features whose coefficients must be at least 0
    obeys: list[str]  # the names of the monotonic constraints that then hold
    scales: np.ndarray | None = None  # of the axes, for the bumps
    centres: np.ndarray | None = None  # on the scaled axes
    bump_loadings: np.ndarray | None = None
    prior_mean: np.ndarray | None = None  # of the coefficients, in log-odds or in the unit of y

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        return f"<{len(self.signed)} features of soft boxes>"

    def with_prior_mean(self, theta: np.ndarray) -> SoftBoxKernel:
        return replace(self, prior_mean=theta if theta.any() else None)

    def scaled(self, factors: np.ndarray) -> SoftBoxKernel:
        """The kernel with each feature multiplied by its factor, or dropped if that is 0."""
        kept = np.flatnonzero(factors)
        of_boxes, of_bumps = np.split(factors, [self.loadings.shape[0]])
        loadings = (sparse.diags_array(of_boxes) @ self.loadings)[np.flatnonzero(of_boxes)]
        is_used = np.bincount(np.append(loadings.indices, ROOT), minlength=len(self.parent)) > 0
        for level in reversed(self._levels):
            is_used[self.parent[level][is_used[level]]] = True
        changes = {
            "parent": (np.cumsum(is_used) - 1)[self.parent[is_used]],
            **{name: getattr(self, name)[is_used] for name in ("axis", "middle", "steepness")},
            "loadings": loadings[:, np.flatnonzero(is_used)],
            "signed": self.signed[kept],
        }
        if self.bump_loadings is not None:
            changes["bump_loadings"] = (of_bumps[:, None] * self.bump_loadings)[of_bumps != 0]
        if self.prior_mean is not None:
            changes["prior_mean"] = self.prior_mean[kept] / factors[kept]
        return replace(self, **changes)

    def features(self, X: Matrix, dtype: DTypeLike = np.float64) -> np.ndarray:
        """φ, with a row for each of its features and a column for each row of X."""
        features = np.empty((len(self.signed), X.shape[0]), dtype)
        of_boxes, of_bumps = np.split(features, [self.loadings.shape[0]])
        loadings = self.loadings.astype(dtype)
        axes = warp_inputs(X, self.mix, self.knots)
        for at in self._batches(X):
            of_boxes[:, at] = loadings @ self.boxes(axes[:, at].astype(dtype))
            if self.bump_loadings is not None:
                of_bumps[:, at] = self.bump_loadings @ self._bumps(axes[:, at])
        return features

    def weights(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """θ·φ as a weight for each box and for each bump."""
        of_boxes, of_bumps = np.split(theta, [self.loadings.shape[0]])
        has_bumps = self.bump_loadings is not None and of_bumps.any()
        return of_boxes @ self.loadings, of_bumps @ self.bump_loadings if has_bumps else np.empty(0)

    def times(self, X: Matrix, theta: np.ndarray) -> np.ndarray:
        """θ·φ at each row of X."""
        of_boxes, of_bumps = self.weights(theta)
        axes = warp_inputs(X, self.mix, self.knots)
        values = np.empty(X.shape[0])
        for at in self._batches(X):
            values[at] = of_boxes @ self.boxes(axes[:, at])
            if len(of_bumps):
                values[at] += of_bumps @ self._bumps(axes[:, at])
        return values

    def _bumps(self, axes: np.ndarray) -> np.ndarray:
        assert self.scales is not None and self.centres is not None
        points = axes * self.scales[:, None]
        exponent = self.centres @ points
        exponent -= (points**2).sum(axis=0) / 2
        exponent -= (self.centres**2).sum(axis=1)[:, None] / 2
        return np.exp(exponent, out=exponent)

    def ramps(self, axes: np.ndarray) -> np.ndarray:
        """Each box's own ramp, from the output of `warp_inputs`."""
        first, inverse, lines = self._distinct_ramps
        ramps = axes[self.axis[first]]
        ramps -= self.middle[first, None].astype(axes.dtype)
        ramps *= self.steepness[first, None].astype(axes.dtype)
        ramps += 0.5
        unclipped = ramps[lines]
        np.clip(ramps, 0, 1, out=ramps)
        ramps[lines] = unclipped
        ramps = ramps.take(inverse, axis=0)
        ramps[ROOT] = 1
        return ramps

    @cached_property
    def _distinct_ramps(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A box for each, each box's number among them, and those that are straight lines."""
        keys = zip(self.axis.tolist(), self.middle.tolist(), self.steepness.tolist(), strict=True)
        seen: dict[tuple[int, float, float], int] = {}
        earliest = [seen.setdefault(key, box) for box, key in enumerate(keys)]
        first, inverse = np.unique(earliest, return_inverse=True)
        is_unbounded = np.array([outputs[0] < 0 for _, outputs in self.knots])
        return first, inverse, np.flatnonzero(is_unbounded[self.axis[first]])

    def boxes(self, axes: np.ndarray) -> np.ndarray:
        """Each box's value, from the output of `warp_inputs`."""
        return self.accumulate(np.multiply, self.ramps(axes), self.parent)

    def accumulate(self, ufunc: np.ufunc, values: np.ndarray, ancestor: np.ndarray) -> np.ndarray:
        """Combine each box's values with those of one ancestor, in place and from the root down."""
        for level in self._levels:
            ufunc(values[level], values[ancestor[level]], out=values[level])
        return values

    @cached_property
    def _levels(self) -> list[slice]:
        """The boxes of each depth from 2 on."""
        depth = [0]
        for parent in self.parent[1:].tolist():
            depth.append(depth[parent] + 1)
        starts = np.searchsorted(depth, np.arange(2, max(depth) + 2))
        return [slice(*ends) for ends in pairwise(starts)]

    def _batches(self, X: Matrix) -> list[slice]:
        return batch_slices(X.shape[0], _VALUES_PER_BATCH // len(self.parent))

    def _matrix(self, X: Matrix, Y: Matrix) -> np.ndarray:
        return self.features(X).T @ self.features(Y)

    def _diagonal(self, X: Matrix) -> np.ndarray:
        return np.concatenate([(self.features(X[at]) ** 2).sum(axis=0) for at in self._batches(X)])
