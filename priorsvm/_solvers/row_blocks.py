"""Sums over blocks of rows: all that Newton's method needs of the data.

A block answers each question from its own rows and the arguments alone, so blocks can run on
threads or on other machines, and a lost one can be rebuilt. `newton` states the problem, whose
unknowns are z = (θ, b, v).
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Protocol, TypeVar

import numpy as np

from priorsvm._data.table import Matrix, dense, stack_rows, take_rows
from priorsvm._parallel import batch_slices, thread_map
from priorsvm._problem.certificate import Tally
from priorsvm._problem.definition import Rows
from priorsvm._problem.losses import Loss
from priorsvm.kernels._points import prepare
from priorsvm.kernels._span import Basis

Answer = TypeVar("Answer")

STREAMED_BEYOND = 2**23  # feature values; more are recomputed, not stored

# The size of a block does not depend on the number of threads, and so neither do the sums.
_BLOCKS = 8
_LEAST_STORED_ROWS_PER_FEATURE = 2  # or adding up the blocks' Hessians would outweigh making them
_LEAST_STREAMED_ROWS_PER_FEATURE = 8
_WORK_FOR_A_THREAD = 2**27  # multiply-adds in a block's Hessian
_ROWS_FOR_A_THREAD = 2**14  # enough even if the features are few
_MOST_STREAMED_ROWS = 2**16
_BLOCKS_AT_A_TIME = 16  # since each answer may hold a Hessian

_LEAST_SAMPLE = 64  # rows of a block in a sampled Hessian
_HESSIAN_ROWS_AT_A_TIME = 4096
_REMEMBERED = 3  # values at the point, along the direction, and at the last step tried


def split(z: np.ndarray, rank: int) -> tuple[np.ndarray, float, np.ndarray]:
    """θ, b and v."""
    return z[:rank], float(z[rank]), z[rank + 1 :]


class StoredFeatures:
    """A feature matrix Φ held in memory, with a row for each training row."""

    def __init__(self, matrix: Matrix) -> None:
        self.matrix = matrix

    def times(self, theta: np.ndarray) -> np.ndarray:
        return self.matrix @ theta

    def transposed_times(self, weights: np.ndarray) -> np.ndarray:
        return weights @ self.matrix

    def rows(self, index: np.ndarray) -> Matrix:
        return take_rows(self.matrix, index)


class StreamedFeatures:
    """The same as `StoredFeatures`, but recomputed from the kernel whenever it is needed."""

    def __init__(self, basis: Basis, X: Matrix, single: bool = False) -> None:
        self.basis = basis
        centres = prepare(basis.kernel, basis.centres)
        if single:  # converted together, so that both or neither change precision
            both = centres.like(stack_rows([basis.centres, X])).single()
            self.centres = both.take(slice(len(basis)))
            self.points = both.take(slice(len(basis), None))
        else:
            self.centres = centres
            self.points = centres.like(X)

    def times(self, theta: np.ndarray) -> np.ndarray:
        return self.points.times(self.centres, self.basis.coefficients(theta))

    def transposed_times(self, weights: np.ndarray) -> np.ndarray:
        used = np.flatnonzero(weights)
        at_centres = self.centres.times(self.points.take(used), weights[used])
        return self.basis.project(at_centres)

    def rows(self, index: np.ndarray) -> Matrix:
        sections = self.centres.matrix(self.points.take(index))
        return self.basis.project(sections.T).T


@dataclass(frozen=True, eq=False)
class Sums:
    """The loss near a point z = (θ, b, v): its tally, and its *force*, or minus its gradient."""

    tally: Tally
    force: np.ndarray
    corner_force: np.ndarray  # the part from rows on the plain hinge's rounded corner
    smoothing_gap: float  # the part of the duality gap that only a narrower corner removes

    def __add__(self, other: Sums) -> Sums:
        return Sums(
            self.tally + other.tally,
            self.force + other.force,
            self.corner_force + other.corner_force,
            self.smoothing_gap + other.smoothing_gap,
        )


class Block:
    """Some rows and their features. `width` is always that of the loss's rounded corner."""

    def __init__(self, features: StoredFeatures | StreamedFeatures, rows: Rows, loss: Loss) -> None:
        self.features = features
        self.rows = rows
        self.loss = loss
        self._recent: dict[bytes, np.ndarray] = {}  # Φθ by θ, the oldest first

    def values(self, theta: np.ndarray) -> np.ndarray:
        """Φθ. The last few are remembered, since a line search asks for them repeatedly."""
        key = theta.tobytes()
        values = self._recent.pop(key, None)
        if values is None:
            values = self.features.times(theta) if theta.any() else np.zeros(len(self.rows))
        self._remember(key, values)
        return values

    def multipliers(self, z: np.ndarray, width: float) -> np.ndarray:
        """Each row's cost times the slope of its loss."""
        slope, _ = self.loss.derivatives(self._shortfall(z), width)
        return self.rows.cost * slope

    def settled_multipliers(self, z: np.ndarray, direction: np.ndarray, width: float) -> np.ndarray:
        """The multipliers that a Newton step predicts, which cancels their rounding noise."""
        slope, curvature = self.loss.derivatives(self._shortfall(z), width)
        predicted = slope + curvature * self._shortfall_rate(direction)
        return self.rows.cost * np.clip(predicted, *self.loss.slopes)

    def tally(self, z: np.ndarray) -> Tally:
        """The tally with no multipliers, which tells the loss and the size of F."""
        f = self.values(self._theta(z))
        return Tally.of(self.rows, self.loss, f, self._shortfall(z), np.zeros(len(f)))

    def sums(self, z: np.ndarray, width: float) -> Sums:
        """All that a Newton step needs to know at z, except the Hessian."""
        rows = self.rows
        t = self._shortfall(z)
        a = rows.cost * self.loss.derivatives(t, width)[0]
        tally = Tally.of(rows, self.loss, self.values(self._theta(z)), t, a)
        corner_force = np.zeros(len(z))
        off_corner = a
        if self.loss.is_piecewise_linear:
            on_corner = a * (t < width)
            corner_force = self._force(on_corner)
            off_corner = a - on_corner
        force = corner_force + self._force(off_corner)
        # Σ cost·(loss + conjugate) − a·t, which is 0 if the multipliers are the true loss's slopes.
        smoothing_gap = tally.loss - tally.dual + float(a @ (rows.margin - t))
        return Sums(tally, force, corner_force, smoothing_gap)

    def hessian(self, z: np.ndarray, width: float, share: float) -> np.ndarray:
        """The loss's Hessian in z, from a weighted sample of at most `share` of the rows."""
        rows = self.rows
        curvature = rows.cost * self.loss.derivatives(self._shortfall(z), width)[1]
        sample, weight = _sample_by_weight(curvature, max(share * len(rows), _LEAST_SAMPLE))

        # It is Σ weight·u·uᵀ for u = (φ(x), 1, y·G). The *border* is the part for b and v.
        rank = len(self._theta(z))
        hessian = np.zeros((len(z), len(z)))
        for at in batch_slices(len(sample), _HESSIAN_ROWS_AT_A_TIME):
            index = sample[at]
            root = np.sqrt(weight[at])[:, None]
            features = self.features.rows(index)
            features = features * root.astype(features.dtype)
            border = np.hstack([root, root * rows.y[index, None] * rows.G[index]])
            hessian[:rank, :rank] += dense(features.T @ features)
            hessian[:rank, rank:] += features.T @ border
            hessian[rank:, rank:] += border.T @ border
        hessian[rank:, :rank] = hessian[:rank, rank:].T
        return hessian

    def along(self, z: np.ndarray, direction: np.ndarray, step: float, width: float) -> np.ndarray:
        """The loss's first and second derivative in `step`, at z + step·direction."""
        t = self._shortfall(z)
        rate = self._shortfall_rate(direction)
        # The last step tried is usually the one taken, and its values are then known already.
        # They drift by rounding, which a narrow corner would magnify where Φθ is cheap anyway.
        if isinstance(self.features, StreamedFeatures) or not self.loss.needs_smoothing:
            theta = self._theta(z)
            turn = self._theta(direction)
            values_there = self.values(theta) + step * self.values(turn)
            self._remember((theta + step * turn).tobytes(), values_there)
        slope, curvature = self.loss.derivatives(t + step * rate, width)
        weighted = self.rows.cost * rate
        return np.array([weighted @ slope, (weighted * rate) @ curvature])

    def _remember(self, key: bytes, values: np.ndarray) -> None:
        entries = [*self._recent.items(), (key, values)]
        self._recent = dict(entries[-_REMEMBERED:])

    def _force(self, a: np.ndarray) -> np.ndarray:
        """How these multipliers push θ, b and v."""
        signed = self.rows.y * a
        on_theta = self.features.transposed_times(signed)
        return np.concatenate([on_theta, [signed.sum()], a @ self.rows.G])

    def _rank(self, z: np.ndarray) -> int:
        return len(z) - 1 - self.rows.G.shape[1]

    def _theta(self, z: np.ndarray) -> np.ndarray:
        return z[: self._rank(z)]

    def _shortfall(self, z: np.ndarray) -> np.ndarray:
        return self.rows.margin - self._reached(z)

    def _shortfall_rate(self, direction: np.ndarray) -> np.ndarray:
        """How the shortfalls change along a direction."""
        return 0.0 - self._reached(direction)

    def _reached(self, z: np.ndarray) -> np.ndarray:
        """y·F + G·v, which is linear in z."""
        theta, b, v = split(z, self._rank(z))
        reached = self.rows.y * (self.values(theta) + b)
        if len(v):
            reached += self.rows.G @ v
        return reached


def _sample_by_weight(weights: np.ndarray, most: float) -> tuple[np.ndarray, np.ndarray]:
    """About `most` rows at most, and weights with which they stand for all.

    The sampling is systematic, and needs no random numbers: a row is drawn where the running sum of
    the chances passes another half-integer.
    """
    rows = np.flatnonzero(weights)
    weight = weights[rows]
    if len(rows) <= most:
        return rows, weight
    chance = np.minimum(weight * (most / weight.sum()), 1)
    drawn_so_far = np.floor(np.cumsum(chance) + 0.5)
    drawn = np.diff(drawn_so_far, prepend=0) > 0
    return rows[drawn], (weight / chance)[drawn]


class Blocks(Protocol):
    """Blocks of rows, wherever they are."""

    n_rows: int

    def total(self, question: Callable[..., Answer], *arguments: object) -> Answer:
        """The sum over the blocks, in a fixed order, of a method of `Block`."""


class LocalBlocks:
    """Blocks in this process, which answer on its threads."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        self.blocks = blocks
        self.n_rows = sum(len(block.rows) for block in blocks)

    @classmethod
    def stored(cls, features: Matrix, rows: Rows, loss: Loss) -> LocalBlocks:
        """Blocks on a given feature matrix."""
        rank = features.shape[1]
        even_share = math.ceil(len(rows) / _BLOCKS)
        worth_a_thread = min(_WORK_FOR_A_THREAD // rank**2, _ROWS_FOR_A_THREAD)
        size = max(even_share, _LEAST_STORED_ROWS_PER_FEATURE * rank, worth_a_thread)
        parts = batch_slices(len(rows), size)
        return cls([Block(StoredFeatures(features[at]), rows.take(at), loss) for at in parts])

    @classmethod
    def streamed(cls, basis: Basis, rows: Rows, loss: Loss, single: bool = False) -> LocalBlocks:
        """Blocks on a basis's features, which are stored only if they are few."""
        if len(rows) * len(basis) <= STREAMED_BEYOND:
            return cls.stored(basis.features(rows.X), rows, loss)

        def block_of(part: Rows) -> Block:
            return Block(StreamedFeatures(basis, part.X, single), part, loss)

        even_share = min(math.ceil(len(rows) / _BLOCKS), _MOST_STREAMED_ROWS)
        size = max(even_share, _LEAST_STREAMED_ROWS_PER_FEATURE * len(basis))
        return cls(thread_map(block_of, [rows.take(at) for at in batch_slices(len(rows), size)]))

    def each(self, question: Callable[..., Answer], *arguments: object) -> list[Answer]:
        """Each block's answer to a method of `Block`."""
        return thread_map(lambda block: question(block, *arguments), self.blocks)

    def total(self, question: Callable[..., Answer], *arguments: object) -> Answer:
        """The sum of those answers, of which only a few are held at a time."""
        groups = (
            LocalBlocks(self.blocks[at]) for at in batch_slices(len(self.blocks), _BLOCKS_AT_A_TIME)
        )
        answers = (answer for group in groups for answer in group.each(question, *arguments))
        return reduce(operator.add, answers)

    def transposed_times(self, weights: np.ndarray) -> np.ndarray:
        """Φᵀ·weights, for a weight on every row of every block."""
        ends = np.cumsum([len(block.rows) for block in self.blocks])
        parts = np.split(weights, ends[:-1])

        def of_block(at: int) -> np.ndarray:
            return self.blocks[at].features.transposed_times(parts[at])

        return np.sum(thread_map(of_block, range(len(parts))), axis=0)
