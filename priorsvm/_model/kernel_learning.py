"""Learn kernels from labelled rows: soft boxes, or a scale for each axis.

A short run of boosted trees proposes splits. Only those are kept: the convex fit sets all values.

A product of ramps that all rise with the monotonic constraints rises with them too, for any values
of the other axes and however far outside the data. So does any sum of such boxes with coefficients
of at least 0. A box whose ramps disagree keeps those that agree with its last one.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.special import expit
from sklearn import config_context
from sklearn.tree import DecisionTreeRegressor, ExtraTreeRegressor

from priorsvm._model.axes import FORBIDDEN, FREE, AxisLayout, SignPattern
from priorsvm._problem.definition import Problem
from priorsvm.kernels._base import Kernel
from priorsvm.kernels._learned import ROOT, SoftBoxKernel, WarpedKernel, warp_inputs
from priorsvm.kernels._standard import Laplacian

Ramp = tuple[int, float, int]  # an axis, a threshold, and +1 for above it or −1 for below

_LEAVES = (3, 6, 8, 16, 24, 12, 6, 4)  # in turn, so that simple and intricate boxes both occur
_MIN_TREES = (48, 28)  # in a small table, whose gains are noisy, and in a larger one
_SMALL_TABLE = 1000
_MAX_TREES = 96
_PATIENCE = 12  # trees whose gain on the rows that they did not see decides whether to go on
_LEARNING_RATE = 0.2
_DAMPING = 0.01  # added to a row's curvature, so that no confident error dominates a tree
_MIN_SAMPLES_LEAF = 4
_MAX_SUBSAMPLE = 0.6  # of the rows, for one tree
_MAX_PROBABILITY = 0.8  # of a row, so that every row is sometimes left out
_ROWS_IN_A_TREE = (1.6, 0.75)  # a factor on the number of rows, after raising it to this power
_ENOUGH_ROWS = 250  # fewer would save no time
_MAX_FEATURES = 0.5
_TINY_TABLE = 16  # rows; each tree gets all of them

Feature = dict[int, float]  # the weight of each box

# A feature's size is how large an effect the penalty expects of it. A typical split has size 1.
_GAIN_POWER = 0.35
_SIGNED_BOX = 0.7  # a split on a monotonic axis gives two features
_AXIS = 2.5
_MONOTONIC_AXIS = 4.0
_MONOTONIC_SUM = 3.0  # their sum, which is a good guess from no rows at all
_SIZE = 0.17  # of all features together, so that C means about what it does for other kernels

# More rows support sharper features. These are the sizes at the reference number of rows.
_REFERENCE_ROWS = 375
_WIDTH = 0.2  # of a ramp
_WIDTH_LIMITS = (0.03, 0.3)
_WIDTH_POWER = -0.45
_SCALE_POWER = 1 / 4  # of the scales together, which are 1 there
_MAX_ROWS_FOR_SCALES = 8000
_BASE_RELEVANCE = 0.1  # of the mean relevance, which every axis gets
_MAX_SCALED_AXES = 48
_LINES_ALONE = 3.0  # their size, where they have to explain everything
_SMOOTHNESS = 0.45  # the Gaussian kernel's scales times the axes' deviations, in the 2-norm


@dataclass(frozen=True, eq=False)
class TreeKernelLearner:
    """A problem's rows on the axes. One run of boosted trees on them serves each kind of kernel."""

    layout: AxisLayout
    axes: np.ndarray  # a row for each row, in single precision
    y: np.ndarray
    cost: np.ndarray  # 0 at a rule's points, which are no evidence
    margin: np.ndarray  # of the logistic loss
    mean_weight: float  # of the sample
    seed: int = 0

    @classmethod
    def of(
        cls, layout: AxisLayout, problem: Problem, is_evidence: np.ndarray, mean_weight: float
    ) -> TreeKernelLearner:
        rows = problem.rows
        axes = np.ascontiguousarray(warp_inputs(rows.X, layout.mix, layout.knots).T, np.float32)
        margin = rows.margin * problem.loss.has_proba  # a hinge's margin is no log-odds
        return cls(layout, axes, rows.y, rows.cost * is_evidence, margin, mean_weight)

    def weighted(self, factor: np.ndarray | float, seed: int = 0) -> TreeKernelLearner:
        """The learner with the costs multiplied by this. Rows at 0 are dropped."""
        cost = self.cost * factor
        kept = np.flatnonzero(cost)
        axes, y, cost, margin = (each[kept] for each in (self.axes, self.y, cost, self.margin))
        return TreeKernelLearner(self.layout, axes, y, cost, margin, self.mean_weight, seed)

    def boxes(self) -> SoftBoxKernel:
        width = _WIDTH * (len(self.y) / _REFERENCE_ROWS) ** _WIDTH_POWER
        width = float(np.clip(width, *_WIDTH_LIMITS))
        return _soft_boxes(self.layout, self._splits, width, self._spread)

    def lines(self) -> SoftBoxKernel:
        """The axes alone, with no boxes."""
        return _soft_boxes(self.layout, [], _WIDTH, self._spread, _LINES_ALONE)

    def column_scales(self) -> WarpedKernel:
        return scaled_kernel(Laplacian(1.0), self.layout, self.scales())

    def scales(self) -> np.ndarray:
        """How steeply F changes along each axis, estimated from the trees' split gains."""
        spread = self._spread
        axes = [split.axis for split in self._splits]
        gain = np.bincount(axes, [split.gain for split in self._splits], len(spread))
        relevance = np.divide(gain, spread**2, np.zeros(len(spread)), where=spread > 0)
        scales = np.sqrt(relevance + _BASE_RELEVANCE * relevance.mean()) * (spread > 0)
        scales[np.argsort(-scales * spread, kind="stable")[_MAX_SCALED_AXES:]] = 0
        rows = min(len(self.y), _MAX_ROWS_FOR_SCALES)
        return scales / (scales @ spread or 1.0) * (rows / _REFERENCE_ROWS) ** _SCALE_POWER

    def smooth_scales(self) -> np.ndarray:
        """Scales for a Gaussian kernel. They differ less, since it is meant for blended columns."""
        scales = np.sqrt(self.scales())
        return _SMOOTHNESS * scales / (np.linalg.norm(scales * self._spread) or 1.0)

    @cached_property
    def _splits(self) -> list[TreeSplit]:
        return _boosted_splits(self)

    @cached_property
    def _spread(self) -> np.ndarray:
        return self.axes.std(axis=0, dtype=np.float64)


def used_axes(scales: np.ndarray) -> np.ndarray:
    """The axes with a scale. Where no column varies, one is kept so that a kernel has an input."""
    return np.flatnonzero(scales) if scales.any() else np.zeros(1, int)


def scaled_kernel(kernel: Kernel, layout: AxisLayout, scales: np.ndarray) -> WarpedKernel:
    """The kernel on the axes times these scales."""
    kept = used_axes(scales)
    knots = [layout.knots[axis] * [[1], [scales[axis]]] for axis in kept]
    return WarpedKernel(kernel, layout.mix[kept], knots)


@dataclass(frozen=True)
class TreeSplit:
    """One split of one tree."""

    path: tuple[Ramp, ...]  # the splits above it
    axis: int
    threshold: float
    share_above: float
    gain: float


def _boosted_splits(rows: TreeKernelLearner) -> list[TreeSplit]:
    """Boost until more trees stop helping. Best splits and random ones take turns."""
    rng = np.random.default_rng(rows.seed)
    tree_rng = np.random.RandomState(rows.seed)
    y = rows.y
    cost = rows.cost / rows.cost.mean()
    leaf = int(np.clip(round(_MIN_SAMPLES_LEAF / rows.mean_weight), 1, _MIN_SAMPLES_LEAF))
    F = np.full(len(y), np.log(cost @ (y > 0) / (cost @ (y < 0))))
    min_trees = _MIN_TREES[len(y) > _SMALL_TABLE]
    splits = []
    gains = []
    with config_context(skip_parameter_validation=True):
        for number in range(_MAX_TREES):
            error = expit(rows.margin - y * F)
            gradient = y * cost * error  # of minus the loss
            curvature = cost * (error * (1 - error) + _DAMPING)
            probability = _sampling_probabilities(np.abs(gradient) + curvature)
            seen = rng.random(len(y)) < probability
            seen[np.argmax(probability)] |= not seen.any()

            kind = ExtraTreeRegressor if number % 2 else DecisionTreeRegressor
            tree = kind(
                max_leaf_nodes=_LEAVES[number % len(_LEAVES)],
                max_features=None if number % 2 else _MAX_FEATURES,
                min_samples_leaf=leaf,
                random_state=tree_rng,
            )
            # Equal splits abound in small nodes, and the last bits must not choose among them.
            target, weight = (
                _rounded(v[seen]) for v in (gradient / curvature, curvature / probability)
            )
            tree.fit(rows.axes[seen], target, weight, check_input=False)
            step = _LEARNING_RATE * tree.predict(rows.axes, check_input=False)
            F += step
            splits += _splits_of(tree)

            # The fit's own steps will be shorter, so only half of the curvature is charged.
            gain = (gradient - curvature * step / 4) * step
            gains.append(np.sum(gain[~seen] / (1 - probability[~seen])))
            if number + 1 >= min_trees and sum(gains[-_PATIENCE:]) <= 0:
                break
    return splits


def _rounded(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float32).astype(float)


def _sampling_probabilities(importance: np.ndarray) -> np.ndarray:
    """Each row's probability of being sampled for a tree."""
    rows = len(importance)
    if rows <= _TINY_TABLE:
        return np.ones(rows)
    factor, power = _ROWS_IN_A_TREE
    target = min(_MAX_SUBSAMPLE * rows, max(factor * rows**power, _ENOUGH_ROWS))
    return np.minimum(target * importance / importance.sum(), _MAX_PROBABILITY)


def _splits_of(tree: DecisionTreeRegressor) -> list[TreeSplit]:
    nodes = tree.tree_
    weight = nodes.weighted_n_node_samples.tolist()
    value = nodes.value.ravel().tolist()
    tests = zip(nodes.feature.tolist(), nodes.threshold.tolist(), strict=True)
    children = zip(nodes.children_left.tolist(), nodes.children_right.tolist(), strict=True)
    paths: dict[int, tuple[Ramp, ...]] = {0: ()}
    splits = []
    for node, ((axis, threshold), (below, above)) in enumerate(zip(tests, children, strict=True)):
        if below >= 0:
            share = weight[above] / weight[node]
            gain = weight[below] * share * (value[above] - value[below]) ** 2
            splits.append(TreeSplit(paths[node], axis, threshold, share, gain))
            paths[below] = (*paths[node], (axis, threshold, -1))
            paths[above] = (*paths[node], (axis, threshold, 1))
    return splits


def _soft_boxes(
    layout: AxisLayout,
    splits: list[TreeSplit],
    width: float,
    spread: np.ndarray,
    size_of_all: float = 1.0,
) -> SoftBoxKernel:
    """The kernel for these splits, with ramps of this width. `spread` is each axis's deviation."""
    builder = _BoxKernelBuilder(width)
    everywhere = layout.patterns[0]
    sizes = np.array([split.gain for split in splits]) ** _GAIN_POWER
    sizes /= np.sqrt(np.mean(sizes**2)) if sizes.any() else 1.0
    for pattern in layout.patterns:
        # Behind a gate, only what the gate sets free is new.
        is_new = (pattern.signs != everywhere.signs) | (pattern is everywhere)
        for axis in np.flatnonzero(is_new).tolist():
            builder.add_axis(pattern, axis)
        for split, size in zip(splits, sizes.tolist(), strict=True):
            if is_new[split.axis] or any(is_new[axis] for axis, _, _ in split.path):
                builder.add_split(pattern, split, size)
    builder.add_monotonic_sum(everywhere, spread)
    return builder.kernel(layout, _SIZE * size_of_all)


class _BoxKernelBuilder:
    """Collects features, and the boxes that they are made of, each box once."""

    def __init__(self, width: float) -> None:
        self.steepness = 1 / width
        self.boxes: dict[tuple[int, int, float, float], int] = {(ROOT, 0, 0.0, 0.0): ROOT}
        self.depths = [0]
        self.features: list[Feature] = []
        self.signed: list[bool] = []
        self.places: dict[tuple[int, bool, bool], int] = {}  # of the features that have one box

    def add_axis(self, pattern: SignPattern, axis: int) -> None:
        """The axis itself, as a straight line."""
        sign = pattern.signs[axis]
        box = self._line(pattern, axis)
        if sign == FREE:
            self._add({box: _AXIS}, signed=False)
        elif sign != FORBIDDEN:
            self._add({box: sign * _MONOTONIC_AXIS}, signed=True)

    def add_monotonic_sum(self, pattern: SignPattern, spread: np.ndarray) -> None:
        """The sum of the monotonic axes, each standardised and signed so that F rises."""
        monotonic = np.flatnonzero((np.abs(pattern.signs) == 1) & (spread > 0)).tolist()
        if len(monotonic) > 1:
            size = _MONOTONIC_SUM / np.sqrt(len(monotonic))
            lines = {self._line(pattern, a): size * pattern.signs[a] / spread[a] for a in monotonic}
            self._add(lines, signed=True)

    def add_split(self, pattern: SignPattern, split: TreeSplit, size: float) -> None:
        """The contrast between the two sides, or on monotonic axes each side and its sign."""
        signs = pattern.signs
        if signs[split.axis] == FORBIDDEN:
            return
        path = [ramp for ramp in split.path if signs[ramp[0]] != FORBIDDEN]
        above = (split.axis, split.threshold, 1)
        below = (split.axis, split.threshold, -1)
        if not any(signs[axis] for axis, _, _ in [*path, above]):
            parent = self._box(pattern, path)
            contrast = {self._box(pattern, [*path, above]): size, parent: -size * split.share_above}
            self._add(contrast, signed=False)
            return
        # At the root the two sides differ by a constant, which the intercept supplies.
        for side in (above, below) if path else (above,):
            slopes = [signs[axis] * way for axis, _, way in [*path, side]]
            last = next(slope for slope in reversed(slopes) if slope)
            agreeing = [r for r, slope in zip([*path, side], slopes, strict=True) if slope != -last]
            self._add({self._box(pattern, agreeing): last * size * _SIGNED_BOX}, signed=True)

    def kernel(self, layout: AxisLayout, size: float) -> SoftBoxKernel:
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
            obeys=[constraint.get_name() for constraint in layout.constraints],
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

    def _line(self, pattern: SignPattern, axis: int) -> int:
        return self._child(self._box(pattern, []), axis, 0.5, 1.0)

    def _box(self, pattern: SignPattern, path: list[Ramp]) -> int:
        box = ROOT if pattern.gate is None else self._child(ROOT, pattern.gate, 0.5, -1.0)
        for axis, threshold, way in path:
            box = self._child(box, axis, threshold, way * self.steepness)
        return box

    def _child(self, parent: int, axis: int, middle: float, steepness: float) -> int:
        box = self.boxes.setdefault((parent, axis, middle, steepness), len(self.boxes))
        if box == len(self.depths):
            self.depths.append(self.depths[parent] + 1)
        return box
