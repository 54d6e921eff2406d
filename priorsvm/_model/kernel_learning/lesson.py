"""What some of the training rows teach: soft boxes, and a scale for each axis."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from priorsvm._model.kernel_learning.boxes import soft_boxes
from priorsvm._model.kernel_learning.layout import Layout
from priorsvm._model.kernel_learning.trees import Labelled, Split, propose_splits
from priorsvm._problem.definition import Problem
from priorsvm.kernels._base import Kernel
from priorsvm.kernels._learned import SoftBoxKernel, WarpedKernel, warp_inputs
from priorsvm.kernels._standard import Laplacian

# More rows support sharper features. These are the sizes at the reference number of rows.
_REFERENCE_ROWS = 375
_WIDTH = 0.2  # of a ramp
_WIDTH_LIMITS = (0.03, 0.3)
_WIDTH_POWER = -0.45
_SCALE_POWER = 1 / 4  # of the scales together, which are 1 there
_MOST_ROWS_FOR_SCALES = 8000
_BENEFIT_OF_THE_DOUBT = 0.1  # of the mean relevance, which every axis gets
_MOST_SCALED_AXES = 48
_LINES_ALONE = 3.0  # their size, where they have to explain everything
_SMOOTHNESS = 0.45  # the Gaussian kernel's scales times the axes' deviations, in the 2-norm


@dataclass(frozen=True, eq=False)
class Course:
    """A problem's rows on the axes, ready for any part of them to be learned from."""

    layout: Layout
    rows: Labelled  # the cost of a rule's points is 0 here, since they are no evidence

    @classmethod
    def of(
        cls, layout: Layout, problem: Problem, is_evidence: np.ndarray, repeats: float
    ) -> Course:
        rows = problem.rows
        axes = np.ascontiguousarray(warp_inputs(rows.X, layout.mix, layout.knots).T, np.float32)
        margin = rows.margin * problem.loss.has_proba  # a hinge's margin is no log-odds
        return cls(layout, Labelled(axes, rows.y, rows.cost * is_evidence, margin, repeats))

    def lesson(self, factor: np.ndarray | float = 1.0, seed: int = 0) -> Lesson:
        """From the rows with their costs multiplied by this. Those at 0 are never seen."""
        rows = self.rows
        cost = rows.cost * factor
        kept = np.flatnonzero(cost)
        seen = Labelled(rows.axes[kept], rows.y[kept], cost[kept], rows.margin[kept], rows.repeats)
        return Lesson(self.layout, seen, seed)


@dataclass(frozen=True, eq=False)
class Lesson:
    """One run of trees serves both kinds of kernel."""

    layout: Layout
    rows: Labelled
    seed: int

    def boxes(self) -> SoftBoxKernel:
        width = _WIDTH * (len(self.rows.y) / _REFERENCE_ROWS) ** _WIDTH_POWER
        width = float(np.clip(width, *_WIDTH_LIMITS))
        return soft_boxes(self.layout, self._splits, width, self._spread)

    def lines(self) -> SoftBoxKernel:
        """The axes alone, with no boxes."""
        return soft_boxes(self.layout, [], _WIDTH, self._spread, _LINES_ALONE)

    def column_scales(self) -> WarpedKernel:
        return scaled_kernel(Laplacian(1.0), self.layout, self.scales())

    def scales(self) -> np.ndarray:
        """How steeply F changes along each axis, judged by what the trees gained on it."""
        spread = self._spread
        axes = [split.axis for split in self._splits]
        gain = np.bincount(axes, [split.gain for split in self._splits], len(spread))
        relevance = np.divide(gain, spread**2, np.zeros(len(spread)), where=spread > 0)
        scales = np.sqrt(relevance + _BENEFIT_OF_THE_DOUBT * relevance.mean()) * (spread > 0)
        scales[np.argsort(-scales * spread, kind="stable")[_MOST_SCALED_AXES:]] = 0
        rows = min(len(self.rows.y), _MOST_ROWS_FOR_SCALES)
        return scales / (scales @ spread or 1.0) * (rows / _REFERENCE_ROWS) ** _SCALE_POWER

    def smooth_scales(self) -> np.ndarray:
        """Scales for a Gaussian kernel. They differ less, since it is meant for blended columns."""
        scales = np.sqrt(self.scales())
        return _SMOOTHNESS * scales / (np.linalg.norm(scales * self._spread) or 1.0)

    @cached_property
    def _splits(self) -> list[Split]:
        return propose_splits(self.rows, self.seed)

    @cached_property
    def _spread(self) -> np.ndarray:
        return self.rows.axes.std(axis=0, dtype=np.float64)


def used_axes(scales: np.ndarray) -> np.ndarray:
    """The axes with a scale. Where no column varies, one is kept so that a kernel has an input."""
    return np.flatnonzero(scales) if scales.any() else np.zeros(1, int)


def scaled_kernel(kernel: Kernel, layout: Layout, scales: np.ndarray) -> WarpedKernel:
    """The kernel on the axes times these scales."""
    kept = used_axes(scales)
    knots = [layout.knots[axis] * [[1], [scales[axis]]] for axis in kept]
    return WarpedKernel(kernel, layout.mix[kept], knots)
