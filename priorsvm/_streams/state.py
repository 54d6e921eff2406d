"""The state of online learning. Each update makes a new state, so a failed one changes nothing."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from priorsvm._data.table import Table, join_tables, stack_rows
from priorsvm._problem.definition import Rows
from priorsvm._problem.losses import Loss
from priorsvm._runtime.threads import spans
from priorsvm.kernels._families import squared_norms
from priorsvm.kernels._span import Basis

_NOVELTY = 0.05  # a row joins the landmarks if they miss this share of its K(x, x)


@dataclass(frozen=True, eq=False)
class Batch:
    table: Table
    y: np.ndarray
    weight: np.ndarray
    confidence: np.ndarray

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: Any) -> Batch:
        return Batch(self.table[rows], self.y[rows], self.weight[rows], self.confidence[rows])

    def __add__(self, other: Batch) -> Batch:
        arrays = (
            np.append(getattr(self, name), getattr(other, name))
            for name in ("y", "weight", "confidence")
        )
        return Batch(join_tables([self.table, other.table]), *arrays)


@dataclass(frozen=True)
class Rule:
    """How steps are taken."""

    loss: Loss
    C: float
    rate: float
    offset: bool
    most_landmarks: int


@dataclass(frozen=True, eq=False)
class Stream:
    basis: Basis
    iterates: np.ndarray
    steps: int = 0
    weight: float = 0.0  # of the training rows so far
    positive_weight: float = 0.0
    opening: Batch | None = None  # all rows so far, while they are too few to fix the encoding

    def after(self, rows: Rows, weight: np.ndarray, rule: Rule) -> Stream:
        """The state after a step on each row. `weight` is what each adds to the sample's size."""
        stream = self
        for at in spans(len(rows), 4096):
            stream = stream._after_chunk(rows.take(at), weight[at], rule)
        return stream

    def _after_chunk(self, rows: Rows, weight: np.ndarray, rule: Rule) -> Stream:
        stream, features, start = self, self.basis.features(rows.X), 0
        size = self.basis.kernel._diagonal(rows.X)
        missed = size - squared_norms(features)
        while len(stream.basis) < rule.most_landmarks:
            novel = start + np.flatnonzero(missed[start:] > _NOVELTY * size[start:])
            if not len(novel):
                break
            row, basis = novel[0], stream.basis
            at = slice(start, row)
            stream = stream._stepped(features[at], rows.take(at), weight[at], rule)
            # One more row of the Cholesky factor leaves the earlier coordinates as they are.
            factor = np.pad(basis.factor, (0, 1))
            factor[-1] = [*features[row], np.sqrt(missed[row])]
            centre = rows.X[row : row + 1]
            column = (
                basis.kernel._matrix(rows.X, centre)[:, 0] - features @ features[row]
            ) / factor[-1, -1]
            features, missed, start = np.column_stack([features, column]), missed - column**2, row
            basis = Basis(basis.kernel, stack_rows([basis.centres, centre]), factor)
            stream = replace(
                stream, basis=basis, iterates=np.pad(stream.iterates, ((0, 0), (0, 1)))
            )
        at = slice(start, None)
        return stream._stepped(features[at], rows.take(at), weight[at], rule)

    def _stepped(self, features: np.ndarray, rows: Rows, weight: np.ndarray, rule: Rule) -> Stream:
        from priorsvm._solvers.gradient_steps import take_steps

        seen = np.cumsum(np.append(self.weight, weight))
        # After m rows, the batch objective divided by C·m has the penalty ‖f‖²/(2·C·m).
        shrinkage = weight / (rule.C * np.maximum(seen[1:], 1e-300))
        iterates = self.iterates.copy()
        power = rule.loss.step_power
        take_steps(
            features,
            rows.y,
            rows.cost,
            rows.margin,
            shrinkage,
            iterates,
            self.steps,
            rule.rate,
            power,
            rule.offset,
        )
        positives = self.positive_weight + float(weight @ (rows.y > 0))
        return replace(
            self,
            iterates=iterates,
            steps=self.steps + len(rows),
            weight=float(seen[-1]),
            positive_weight=positives,
        )
