"""Sums over blocks of rows, which are all that Newton's method needs of the data.

A block computes each sum from its own rows and the arguments alone, so blocks can run on threads
or on other machines, and a lost one can be rebuilt. `newton` states the problem, whose variables
are z = (θ, b, v).
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import chain
from typing import Protocol, TypeVar

import numpy as np

from priorsvm._data.matrices import Matrix, dense, stack_rows, take_rows
from priorsvm._parallel import batch_slices, thread_map
from priorsvm._problem.definition import ProblemRows
from priorsvm._problem.losses import Loss
from priorsvm._solvers.certificate import GapTerms
from priorsvm.kernels._expansion import NystromBasis
from priorsvm.kernels._prepared import prepare

Result = TypeVar("Result")

MAX_STORED_FEATURES = 2**23  # feature values; more are recomputed, not stored

# The size of a block does not depend on the number of threads, and so neither do the sums.
_BLOCKS = 8
_MIN_STORED_ROWS_PER_FEATURE = 2  # or adding up the blocks' Hessians would outweigh making them
_MIN_STREAMED_ROWS_PER_FEATURE = 8
_WORK_FOR_A_THREAD = 2**27  # multiply-adds in a block's Hessian
_ROWS_FOR_A_THREAD = 2**14  # enough even if the features are few
_MAX_STREAMED_ROWS = 2**16
_BLOCKS_PER_BATCH = 16  # since each result may hold a Hessian

_MIN_SAMPLE = 64  # rows of a block in a sampled Hessian
_HESSIAN_ROWS_PER_BATCH = 4096
_CACHE_SIZE = 3  # values at the point, along the direction, and at the last step tried


def split(z: np.ndarray, rank: int) -> tuple[np.ndarray, float, np.ndarray]:
    """θ, b and v."""
    return z[:rank], float(z[rank]), z[rank + 1 :]


class StreamedFeatures:
    """A basis's feature matrix Φ, recomputed from the kernel for each product or index."""

    __array_ufunc__ = None  # so that numpy leaves `weights @ self` to `__rmatmul__`

    def __init__(self, basis: NystromBasis, X: Matrix, float32: bool = False) -> None:
        self.basis = basis
        self.centres = prepare(basis.kernel, basis.centres)
        if float32:  # converted together, so that both or neither change precision
            both = self.centres.like(stack_rows([basis.centres, X])).to_float32()
            self.centres = both.take(slice(len(basis)))
            self.points = both.take(slice(len(basis), None))
        else:
            self.points = self.centres.like(X)
        precision = np.float32 if self.points.is_float32 else float
        self._rounded = replace(basis, factor=basis.factor.astype(precision, copy=False))

    def __matmul__(self, theta: np.ndarray) -> np.ndarray:
        return self.points.times(self.centres, self.basis.coefficients(theta))

    def __rmatmul__(self, weights: np.ndarray) -> np.ndarray:
        used = np.flatnonzero(weights)
        return self.basis.project(self.centres.times(self.points.take(used), weights[used]))

    def __getitem__(self, index: np.ndarray) -> np.ndarray:
        kernel_values = self.centres.matrix(self.points.take(index))
        return self._rounded.project(kernel_values.T).T


@dataclass(frozen=True, eq=False)
class LossSums:
    """The loss's sums over some rows at a point z = (θ, b, v)."""

    gap_terms: GapTerms
    neg_gradient: np.ndarray
    kink_neg_gradient: np.ndarray  # the part from rows on the plain hinge's smoothed kink
    smoothing_gap: float  # the part of the duality gap that only a narrower kink removes

    def __add__(self, other: LossSums) -> LossSums:
        return LossSums(
            self.gap_terms + other.gap_terms,
            self.neg_gradient + other.neg_gradient,
            self.kink_neg_gradient + other.kink_neg_gradient,
            self.smoothing_gap + other.smoothing_gap,
        )


@dataclass(frozen=True, eq=False)
class NewtonIterate:
    """A point of Newton's method, and what was measured there. A start needs only the point."""

    theta: np.ndarray
    b: float
    v: np.ndarray
    width: float = 0.0  # of the smoothed kink; 0 leaves the choice to the solver
    objective: float = np.inf
    gap: float = np.inf
    steps: int = 0
    hessian: np.ndarray | None = None  # of the loss nearby, which a warm start may reuse

    @classmethod
    def zero(cls, rank: int, n_slopes: int) -> NewtonIterate:
        return cls(np.zeros(rank), 0.0, np.zeros(n_slopes))

    @property
    def z(self) -> np.ndarray:
        return np.concatenate([self.theta, [self.b], self.v])


class RowBlock:
    """Some rows and their features Φ. `width` is always that of the loss's smoothed kink."""

    def __init__(self, features: Matrix | StreamedFeatures, rows: ProblemRows, loss: Loss) -> None:
        self.features = features
        self.rows = rows
        self.loss = loss
        self._theta = slice(-1 - rows.G.shape[1])  # within z
        self._cache: dict[bytes, np.ndarray] = {}  # Φθ by θ, the oldest first

    def multipliers(
        self, z: np.ndarray, width: float, direction: np.ndarray | None = None
    ) -> np.ndarray:
        """Each row's cost times the slope of its loss.

        Given a Newton direction, they are those that its step predicts, without rounding noise.
        """
        slope, curvature = self.loss.derivatives(self.rows.margin - self._margins(z), width)
        if direction is not None:
            slope = np.clip(
                slope - curvature * self._margins(direction), *self.loss.derivative_range
            )
        return self.rows.cost * slope

    def sums(self, z: np.ndarray, width: float) -> LossSums:
        """All that a Newton step needs to know at z, except the Hessian."""
        rows = self.rows
        t = rows.margin - self._margins(z)
        a = rows.cost * self.loss.derivatives(t, width)[0]
        gap_terms = GapTerms.of(rows, self.loss, self._values(z), t, a)
        kink_neg_gradient = np.zeros(len(z))
        off_kink = a
        if self.loss.is_piecewise_linear:
            on_kink = a * (t < width)
            kink_neg_gradient = self._neg_gradient(on_kink)
            off_kink = a - on_kink
        neg_gradient = kink_neg_gradient + self._neg_gradient(off_kink)
        # Σ cost·(loss + conjugate) − a·t, which is 0 if the multipliers are the true loss's slopes.
        smoothing_gap = gap_terms.loss - gap_terms.dual + float(a @ (rows.margin - t))
        return LossSums(gap_terms, neg_gradient, kink_neg_gradient, smoothing_gap)

    def hessian(self, z: np.ndarray, width: float, share: float = 1.0) -> np.ndarray:
        """The loss's Hessian in z, from a weighted sample of at most `share` of the rows."""
        rows = self.rows
        curvature = rows.cost * self.loss.derivatives(rows.margin - self._margins(z), width)[1]
        max_rows = max(share * len(rows), _MIN_SAMPLE)
        if np.count_nonzero(curvature) > max_rows:
            curvature = sampled_weights(curvature, curvature.sum() / max_rows)
        sample = np.flatnonzero(curvature)

        # It is Σ weight·u·uᵀ for u = (φ(x), 1, y·G). The *border* is the part for b and v.
        rank = len(z[self._theta])
        hessian = np.zeros((len(z), len(z)))
        for at in batch_slices(len(sample), _HESSIAN_ROWS_PER_BATCH):
            index = sample[at]
            root = np.sqrt(curvature[index])[:, None]
            features = take_rows(self.features, index)
            features = features * root.astype(features.dtype)
            border = np.hstack([root, root * rows.y[index, None] * rows.G[index]])
            hessian[:rank, :rank] += dense(features.T @ features)
            hessian[:rank, rank:] += features.T @ border.astype(features.dtype)
            hessian[rank:, rank:] += border.T @ border
        hessian[rank:, :rank] = hessian[:rank, rank:].T
        return hessian

    def line_derivatives(
        self, z: np.ndarray, direction: np.ndarray, step: float, width: float
    ) -> np.ndarray:
        """The loss's first and second derivative in `step`, at z + step·direction."""
        t = self.rows.margin - self._margins(z)
        rate = -self._margins(direction)
        # The last step tried is usually the one taken, and its values are then known already.
        # They drift by rounding, which a narrow kink would magnify where Φθ is cheap anyway.
        if isinstance(self.features, StreamedFeatures) or not self.loss.needs_smoothing:
            self._values(z + step * direction, self._values(z) + step * self._values(direction))
        slope, curvature = self.loss.derivatives(t + step * rate, width)
        weighted = self.rows.cost * rate
        return np.array([weighted @ slope, (weighted * rate) @ curvature])

    def _values(self, z: np.ndarray, known: np.ndarray | None = None) -> np.ndarray:
        """Φθ, which may be `known`. The last few are cached, since a line search repeats them."""
        theta = z[self._theta]
        key = theta.tobytes()
        values = self._cache.pop(key, None) if known is None else known
        if values is None:
            values = self.features @ theta if theta.any() else np.zeros(len(self.rows))
        self._cache = dict([*self._cache.items(), (key, values)][-_CACHE_SIZE:])
        return values

    def _margins(self, z: np.ndarray) -> np.ndarray:
        """y·F + G·v, which is linear in z."""
        _, b, v = split(z, self._theta.stop + len(z))
        margins = self.rows.y * (self._values(z) + b)
        return margins + self.rows.G @ v if len(v) else margins

    def _neg_gradient(self, a: np.ndarray) -> np.ndarray:
        """Minus the loss's gradient in z, given the rows' multipliers."""
        signed = self.rows.y * a
        return np.concatenate([signed @ self.features, [signed.sum()], a @ self.rows.G])


def sampled_weights(weights: np.ndarray, unit: float) -> np.ndarray:
    """The weights with those below `unit` rounded to it or to 0, which keeps their expectation.

    The sampling is systematic: a row is drawn where their running sum passes a multiple of `unit`.
    """
    small = weights * (weights < unit)
    return weights - small + np.diff(np.floor(np.cumsum(small) / unit), prepend=0) * unit


class RowBlocks(Protocol):
    """Blocks of rows, wherever they are."""

    n_samples: int

    def total(self, method: Callable[..., Result], *arguments: object) -> Result:
        """The sum over the blocks, in a fixed order, of a method of `RowBlock`."""


class LocalRowBlocks:
    """Blocks in this process, which are evaluated on its threads."""

    def __init__(self, blocks: Sequence[RowBlock]) -> None:
        self.blocks = blocks
        self.n_samples = sum(len(block.rows) for block in blocks)

    @classmethod
    def stored(cls, features: Matrix, rows: ProblemRows, loss: Loss) -> LocalRowBlocks:
        """Blocks on a given feature matrix."""
        rank = features.shape[1]
        even_share = math.ceil(len(rows) / _BLOCKS)
        worth_a_thread = min(_WORK_FOR_A_THREAD // rank**2, _ROWS_FOR_A_THREAD)
        size = max(even_share, _MIN_STORED_ROWS_PER_FEATURE * rank, worth_a_thread)
        parts = batch_slices(len(rows), size)
        return cls([RowBlock(features[at], rows.take(at), loss) for at in parts])

    @classmethod
    def streamed(
        cls, basis: NystromBasis, rows: ProblemRows, loss: Loss, float32: bool = False
    ) -> LocalRowBlocks:
        """Blocks on a basis's features, which are stored only if they are few."""
        if len(rows) * len(basis) <= MAX_STORED_FEATURES:
            return cls.stored(basis.features(rows.X), rows, loss)

        def block_of(part: ProblemRows) -> RowBlock:
            return RowBlock(StreamedFeatures(basis, part.X, float32), part, loss)

        even_share = min(math.ceil(len(rows) / _BLOCKS), _MAX_STREAMED_ROWS)
        size = max(even_share, _MIN_STREAMED_ROWS_PER_FEATURE * len(basis))
        return cls(thread_map(block_of, [rows.take(at) for at in batch_slices(len(rows), size)]))

    def total(self, method: Callable[..., Result], *arguments: object) -> Result:
        """The sum over the blocks of a method of `RowBlock`. Few results are held at a time."""
        batches = (
            thread_map(lambda block: method(block, *arguments), self.blocks[at])
            for at in batch_slices(len(self.blocks), _BLOCKS_PER_BATCH)
        )
        return reduce(operator.add, chain.from_iterable(batches))

    def multipliers(
        self, iterate: NewtonIterate, direction: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """`RowBlock.multipliers` for every row, and the dual function's coordinates Φᵀ(y·a)."""

        def of_block(block: RowBlock) -> tuple[np.ndarray, np.ndarray]:
            a = block.multipliers(iterate.z, iterate.width, direction)
            return a, (block.rows.y * a) @ block.features

        a, coordinates = zip(*thread_map(of_block, self.blocks), strict=True)
        return np.concatenate(a), np.sum(coordinates, axis=0)
