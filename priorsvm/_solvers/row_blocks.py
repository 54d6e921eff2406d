"""Sums over blocks of rows: all that Newton's method needs of the data.

A block answers each question from its own rows and the arguments alone, so blocks can run on
threads or on other machines, and a lost one can be rebuilt.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, Protocol

import numpy as np

from priorsvm._data.table import Matrix, dense, stack_rows, take_rows
from priorsvm._problem.certificate import Tally
from priorsvm._problem.definition import Rows
from priorsvm._problem.losses import Loss
from priorsvm._runtime.threads import spans, thread_map
from priorsvm.kernels._points import prepare
from priorsvm.kernels._span import Basis

STREAMED_BEYOND = 2**23  # feature values


class StoredFeatures:
    """A feature matrix Φ held in memory."""

    def __init__(self, matrix: Matrix) -> None:
        self.matrix = matrix

    def times(self, theta: np.ndarray) -> np.ndarray:
        return self.matrix @ theta

    def transposed_times(self, weights: np.ndarray) -> np.ndarray:
        return weights @ self.matrix

    def rows(self, index: np.ndarray) -> Matrix:
        return take_rows(self.matrix, index)


class StreamedFeatures:
    """A feature matrix recomputed from the kernel whenever it is needed."""

    def __init__(self, basis: Basis, X: Matrix, single: bool = False) -> None:
        self.basis = basis
        centres = prepare(basis.kernel, basis.centres)
        if single:  # converted together, so that both or neither change precision
            both = centres.like(stack_rows([basis.centres, X])).single()
            self.centres = both.take(slice(len(basis)))
            self.points = both.take(slice(len(basis), None))
        else:
            self.centres, self.points = centres, centres.like(X)

    def times(self, theta: np.ndarray) -> np.ndarray:
        return self.points.times(self.centres, self.basis.coefficients(theta))

    def transposed_times(self, weights: np.ndarray) -> np.ndarray:
        used = np.flatnonzero(weights)
        return self.basis.project(self.centres.times(self.points.take(used), weights[used]))

    def rows(self, index: np.ndarray) -> Matrix:
        return self.basis.project(self.centres.matrix(self.points.take(index)).T).T


@dataclass(frozen=True, eq=False)
class Sums:
    """The loss near a point z = (θ, b, v): its tally, and minus its gradient."""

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
    def __init__(self, features: StoredFeatures | StreamedFeatures, rows: Rows, loss: Loss) -> None:
        self.features, self.rows, self.loss = features, rows, loss
        self._recent: dict[bytes, np.ndarray] = {}

    def values(self, theta: np.ndarray) -> np.ndarray:
        """Φθ. The last few are remembered, since a line search asks for them repeatedly."""
        key = theta.tobytes()
        values = self._recent.pop(key, None)
        if values is None:
            values = self.features.times(theta) if theta.any() else np.zeros(len(self.rows))
        self._remember(key, values)
        return values

    def multipliers(self, z: np.ndarray, width: float) -> np.ndarray:
        return self.rows.cost * self.loss.derivatives(self._shortfall(z), width)[0]

    def settled_multipliers(self, z: np.ndarray, direction: np.ndarray, width: float) -> np.ndarray:
        """The multipliers that a Newton step predicts, which cancels their rounding noise."""
        slope, curvature = self.loss.derivatives(self._shortfall(z), width)
        slope = slope + curvature * self._shortfall(direction, margin=0.0)
        return self.rows.cost * np.clip(slope, *self.loss.slopes)

    def tally(self, z: np.ndarray) -> Tally:
        f = self.values(self._split(z)[0])
        return Tally.of(self.rows, self.loss, f, self._shortfall(z), np.zeros(len(f)))

    def sums(self, z: np.ndarray, width: float) -> Sums:
        rows, t = self.rows, self._shortfall(z)
        a = rows.cost * self.loss.derivatives(t, width)[0]
        tally = Tally.of(rows, self.loss, self.values(self._split(z)[0]), t, a)
        on_corner = a * (t < width) if self.loss.is_piecewise_linear else None
        corner_force = np.zeros(len(z)) if on_corner is None else self._force(on_corner)
        return Sums(
            tally,
            corner_force + self._force(a if on_corner is None else a - on_corner),
            corner_force,
            tally.loss - tally.dual + float(a @ (rows.margin - t)),
        )

    def hessian(self, z: np.ndarray, width: float, share: float) -> np.ndarray:
        """From a weighted sample of at most `share` of the rows."""
        curvature = self.rows.cost * self.loss.derivatives(self._shortfall(z), width)[1]
        curved = np.flatnonzero(curvature)
        weight = curvature[curved]
        allowed = max(share * len(curvature), 64)
        if len(curved) > allowed:
            chance = np.minimum(weight * (allowed / weight.sum()), 1)
            drawn = np.diff(np.floor(np.cumsum(chance) + 0.5), prepend=0) > 0
            curved, weight = curved[drawn], (weight / chance)[drawn]
        hessian, rank = np.zeros((len(z), len(z))), len(self._split(z)[0])
        for at in spans(len(curved), 4096):
            index, root = curved[at], np.sqrt(weight[at])[:, None]
            features = self.features.rows(index)
            features = features * root.astype(features.dtype)
            border = np.hstack([root, root * self.rows.y[index, None] * self.rows.G[index]])
            hessian[:rank, :rank] += dense(features.T @ features)
            hessian[:rank, rank:] += features.T @ border
            hessian[rank:, rank:] += border.T @ border
        hessian[rank:, :rank] = hessian[:rank, rank:].T
        return hessian

    def along(self, z: np.ndarray, direction: np.ndarray, step: float, width: float) -> np.ndarray:
        """The loss's first and second derivative in `step`, at z + step·direction."""
        theta, turn = self._split(z)[0], self._split(direction)[0]
        t, rate = self._shortfall(z), self._shortfall(direction, margin=0.0)
        # The last step tried is usually the one taken, and its values are then known already.
        # They drift by rounding, which a narrow corner would magnify where Φθ is cheap anyway.
        if isinstance(self.features, StreamedFeatures) or not self.loss.needs_smoothing:
            self._remember(
                (theta + step * turn).tobytes(), self.values(theta) + step * self.values(turn)
            )
        slope, curvature = self.loss.derivatives(t + step * rate, width)
        weighted = self.rows.cost * rate
        return np.array([weighted @ slope, (weighted * rate) @ curvature])

    def _remember(self, key: bytes, values: np.ndarray) -> None:
        self._recent = dict([*list(self._recent.items())[-2:], (key, values)])

    def _force(self, a: np.ndarray) -> np.ndarray:
        signed = self.rows.y * a
        return np.concatenate(
            [self.features.transposed_times(signed), [signed.sum()], a @ self.rows.G]
        )

    def _split(self, z: np.ndarray) -> tuple[np.ndarray, float, np.ndarray]:
        rank = len(z) - 1 - self.rows.G.shape[1]
        return z[:rank], z[rank], z[rank + 1 :]

    def _shortfall(self, z: np.ndarray, margin: float | None = None) -> np.ndarray:
        theta, b, v = self._split(z)
        reached = self.rows.y * (self.values(theta) + b)
        if len(v):
            reached += self.rows.G @ v
        return (self.rows.margin if margin is None else margin) - reached


class Blocks(Protocol):
    """Blocks of rows, wherever they are."""

    n_rows: int

    def total(self, question: Any, *arguments: Any) -> Any:
        """The sum over the blocks, in a fixed order, of a method of `Block`."""


class LocalBlocks:
    def __init__(self, blocks: Sequence[Block]) -> None:
        self.blocks = blocks
        self.n_rows = sum(len(block.rows) for block in blocks)

    @classmethod
    def stored(cls, features: Matrix, rows: Rows, loss: Loss) -> LocalBlocks:
        rank = features.shape[1]
        size = max(-(-len(rows) // 8), 2 * rank, min(2**27 // rank**2, 2**14))
        return cls(
            [
                Block(StoredFeatures(features[at]), rows.take(at), loss)
                for at in spans(len(rows), size)
            ]
        )

    @classmethod
    def streamed(cls, basis: Basis, rows: Rows, loss: Loss, single: bool = False) -> LocalBlocks:
        if len(rows) * len(basis) <= STREAMED_BEYOND:
            return cls.stored(basis.features(rows.X), rows, loss)
        size = max(min(-(-len(rows) // 8), 2**16), 8 * len(basis))
        parts = [rows.take(at) for at in spans(len(rows), size)]
        return cls(
            thread_map(
                lambda part: Block(StreamedFeatures(basis, part.X, single), part, loss), parts
            )
        )

    def each(self, question: Any, *arguments: Any) -> list[Any]:
        return thread_map(lambda block: question(block, *arguments), self.blocks)

    def transposed_times(self, weights: np.ndarray) -> np.ndarray:
        parts = np.split(weights, np.cumsum([len(block.rows) for block in self.blocks])[:-1])
        pairs = list(zip(self.blocks, parts, strict=True))
        return np.sum(
            thread_map(lambda pair: pair[0].features.transposed_times(pair[1]), pairs), axis=0
        )

    def total(self, question: Any, *arguments: Any) -> Any:
        # A few blocks at a time, since each answer may hold a Hessian.
        groups = (LocalBlocks(self.blocks[at]) for at in spans(len(self.blocks), 16))
        return reduce(
            operator.add,
            (answer for group in groups for answer in group.each(question, *arguments)),
        )
