"""From the trees' splits to features of soft boxes, with signs that keep the directions.

A product of ramps that all rise with the risk's directions rises with them too, for any values of
the other axes and however far outside the data. So does any sum of such boxes with coefficients of
at least 0. A box whose ramps disagree keeps those that agree with its last one.
"""

from __future__ import annotations

import math

import numpy as np
from scipy import sparse

from priorsvm._model.kernel_learning.layout import FORBIDDEN, FREE, Context, Layout
from priorsvm._model.kernel_learning.trees import Ramp, Split
from priorsvm.kernels._learned import ROOT, SoftBoxKernel

Feature = dict[int, float]  # the weight of each box

# A feature's size is how large an effect the penalty expects of it. A typical split has size 1.
_GAIN_POWER = 0.35
_SIGNED_BOX = 0.7  # a split with a direction gives two features
_AXIS = 2.5
_DIRECTED_AXIS = 4.0
_ALL_DIRECTIONS = 3.0  # their sum, which is a good guess from no rows at all
_SIZE = 0.17  # of all features together, so that C means about what it does for other kernels


def soft_boxes(
    layout: Layout, splits: list[Split], width: float, spread: np.ndarray, size_of_all: float = 1.0
) -> SoftBoxKernel:
    """The kernel for these splits, with ramps of this width. `spread` is each axis's deviation."""
    builder = _Builder(width)
    everywhere = layout.contexts[0]
    sizes = np.array([split.gain for split in splits]) ** _GAIN_POWER
    sizes /= np.sqrt(np.mean(sizes**2)) if sizes.any() else 1.0
    for context in layout.contexts:
        # Behind a gate, only what the gate sets free is new.
        is_new = (context.signs != everywhere.signs) | (context is everywhere)
        for axis in np.flatnonzero(is_new).tolist():
            builder.add_axis(context, axis)
        for split, size in zip(splits, sizes.tolist(), strict=True):
            if is_new[split.axis] or any(is_new[axis] for axis, _, _ in split.path):
                builder.add_split(context, split, size)
    builder.add_all_directions(everywhere, spread)
    return builder.kernel(layout, _SIZE * size_of_all)


class _Builder:
    """Collects features, and the boxes that they are made of, each box once."""

    def __init__(self, width: float) -> None:
        self.steepness = 1 / width
        self.boxes: dict[tuple[int, int, float, float], int] = {(ROOT, 0, 0.0, 0.0): ROOT}
        self.depths = [0]
        self.features: list[Feature] = []
        self.signed: list[bool] = []
        self.places: dict[tuple[int, bool, bool], int] = {}  # of the features that have one box

    def add_axis(self, context: Context, axis: int) -> None:
        """The axis itself, as a straight line."""
        sign = context.signs[axis]
        box = self._line(context, axis)
        if sign == FREE:
            self._add({box: _AXIS}, signed=False)
        elif sign != FORBIDDEN:
            self._add({box: sign * _DIRECTED_AXIS}, signed=True)

    def add_all_directions(self, context: Context, spread: np.ndarray) -> None:
        """The sum of the directed axes, each standardised and turned towards the risk."""
        directed = np.flatnonzero((np.abs(context.signs) == 1) & (spread > 0)).tolist()
        if len(directed) > 1:
            size = _ALL_DIRECTIONS / np.sqrt(len(directed))
            lines = {self._line(context, a): size * context.signs[a] / spread[a] for a in directed}
            self._add(lines, signed=True)

    def add_split(self, context: Context, split: Split, size: float) -> None:
        """The contrast between the two sides, or with directions each side and its sign."""
        signs = context.signs
        if signs[split.axis] == FORBIDDEN:
            return
        path = [ramp for ramp in split.path if signs[ramp[0]] != FORBIDDEN]
        above = (split.axis, split.threshold, 1)
        below = (split.axis, split.threshold, -1)
        if not any(signs[axis] for axis, _, _ in [*path, above]):
            parent = self._box(context, path)
            contrast = {self._box(context, [*path, above]): size, parent: -size * split.share_above}
            self._add(contrast, signed=False)
            return
        # At the root the two sides differ by a constant, which is the offset's business.
        for side in (above, below) if path else (above,):
            slopes = [signs[axis] * way for axis, _, way in [*path, side]]
            last = next(slope for slope in reversed(slopes) if slope)
            agreeing = [r for r, slope in zip([*path, side], slopes, strict=True) if slope != -last]
            self._add({self._box(context, agreeing): last * size * _SIGNED_BOX}, signed=True)

    def kernel(self, layout: Layout, size: float) -> SoftBoxKernel:
        self._add({ROOT: 0.0}, signed=False)  # so that there is a feature, whatever the table
        order = np.argsort(self.depths, kind="stable")
        place = np.argsort(order)
        parent, axis, middle, steepness = np.array(list(self.boxes))[order].T
        rows = [row for row, feature in enumerate(self.features) for _ in feature]
        boxes = [box for feature in self.features for box in feature]
        weights = [size * weight for feature in self.features for weight in feature.values()]
        return SoftBoxKernel(
            mix=layout.mix,
            knots=layout.knots,
            parent=place[parent.astype(int)],
            axis=axis.astype(int),
            middle=middle,
            steepness=steepness,
            loadings=sparse.csr_array(
                (weights, (rows, place[boxes])), (len(self.signed), len(order))
            ),
            signed=np.array(self.signed),
            obeys=[direction.get_name() for direction in layout.directions],
        )

    def _add(self, feature: Feature, signed: bool) -> None:
        if len(feature) == 1:  # two features on one box are, to the penalty, one larger feature
            ((box, weight),) = feature.items()
            at = self.places.setdefault((box, signed, weight > 0), len(self.features))
            if at < len(self.features):
                self.features[at][box] = math.copysign(
                    math.hypot(self.features[at][box], weight), weight
                )
                return
        self.features.append(feature)
        self.signed.append(signed)

    def _line(self, context: Context, axis: int) -> int:
        return self._child(self._box(context, []), axis, 0.5, 1.0)

    def _box(self, context: Context, path: list[Ramp]) -> int:
        box = ROOT if context.gate is None else self._child(ROOT, context.gate, 0.5, -1.0)
        for axis, threshold, way in path:
            box = self._child(box, axis, threshold, way * self.steepness)
        return box

    def _child(self, parent: int, axis: int, middle: float, steepness: float) -> int:
        box = self.boxes.setdefault((parent, axis, middle, steepness), len(self.boxes))
        if box == len(self.depths):
            self.depths.append(self.depths[parent] + 1)
        return box
