"""Build the features of a soft-box kernel: linear terms, steps, boxes and Gaussian bumps.

A product of ramps that all rise with the monotonic constraints rises with them too, for any values
of the other axes and however far outside the data. So does any sum of such boxes with coefficients
of at least 0. A box whose ramps disagree keeps those that agree with its last one. The bumps see
only the axes that have no constraint.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import solve_triangular
from scipy.spatial.distance import cdist

from priorsvm._model.axes import FORBIDDEN, FREE, AxisLayout, SignPattern
from priorsvm._model.prior import standardising_scale
from priorsvm.kernels._expansion import pivoted_cholesky
from priorsvm.kernels._learned import ROOT, SoftBoxKernel

Ramp = tuple[int, float, int]  # an axis, a threshold, and +1 for above it or −1 for below
Feature = dict[int, float]  # the weight of each box

LINEAR, STEP, FINE_STEP = range(3)  # the kinds of main effect
MIN_STD = 0.1  # of an axis, so that a rare category is not scaled up without limit

_STEPS = 6  # along an axis
_MAX_STEPS = 600  # along all axes together
_STEP_WIDTH = 0.2
_MAX_FINE_STEPS = 400
_DIGITS = 5  # of an axis
_GAIN_POWER = 0.7  # a box's prior standard deviation is in proportion to this power of its gain
_SIGNED_BOX = 0.7  # a split on a monotonic axis gives two features

_MIN_CLUSTER = 5  # distinct rows, so that no centre is one row or close to it
_ROWS_PER_CLUSTER = 6
_MAX_CLUSTERED_ROWS = 3000
_LLOYD_ITERATIONS = 3
_MIN_LENGTH_SCALE = 0.4  # of the rows' spread
_OVERLAP = 1.5  # the length scale over the distance between neighbouring centres
_RANK_CUTOFF = 1e-5


class TreeSplits(NamedTuple):
    """The splits of all trees. Split s makes the nodes 2s, below the threshold, and 2s + 1."""

    node: np.ndarray  # that is split, or −1 for a root
    axis: np.ndarray
    threshold: np.ndarray
    share_above: np.ndarray
    gain: np.ndarray


class BoxKernelBuilder:
    """Collects features, and the boxes that they are made of, each box once."""

    def __init__(self, layout: AxisLayout) -> None:
        self.layout = layout
        self.boxes: dict[tuple[int, int, float, float], int] = {(ROOT, 0, 0.0, 0.0): ROOT}
        self.depths = [0]
        self.features: list[Feature] = []
        self.signed: list[bool] = []

    def __len__(self) -> int:
        return len(self.features)

    def add_main_effects(self, axes: np.ndarray, max_fine_steps: int = 0) -> MainEffects:
        """A linear term for each axis, and steps along those with more than two values.

        Fine steps lie between quantiles, and can follow a jump.
        """
        layout = self.layout
        mean, std = axes.mean(axis=1, dtype=float), axes.std(axis=1, dtype=float)
        scale = standardising_scale(np.maximum(std, MIN_STD))
        low, high = axes.min(axis=1), axes.max(axis=1)
        is_graded = ((axes > low[:, None]) & (axes < high[:, None])).any(axis=1) & ~layout.is_linear
        n_steps = min(_STEPS, _MAX_STEPS // max(is_graded.sum(), 1))
        n_fine = min(max_fine_steps, _MAX_FINE_STEPS // max(is_graded.sum(), 1))
        middles = (np.arange(n_steps) + 0.5) / max(n_steps, 1)

        linear, slopes = np.full(len(axes), -1), np.zeros(len(axes))
        owners, kinds, shares = [], [], []
        for pattern, is_new in layout.new_signs():
            parent = self._box(pattern, [])
            for axis in np.flatnonzero(is_new & (pattern.signs != FORBIDDEN)).tolist():
                sign, signed = pattern.signs[axis] or 1, pattern.signs[axis] != FREE
                slope = sign / scale[axis]
                if pattern.condition is None:
                    linear[axis], slopes[axis] = len(self), slope
                line = self._child(parent, axis, 0.5, 1.0)
                self._add({line: slope, parent: -slope * mean[axis]}, signed)
                is_inside = (middles > low[axis]) & (middles < high[axis]) & is_graded[axis]
                for middle in middles[is_inside].tolist():
                    step = self._child(parent, axis, middle, 1 / _STEP_WIDTH)
                    self._add({step: sign, parent: -sign * (1 - middle)}, signed)
                ends = _quantiles(axes[axis], n_fine) if n_fine and is_graded[axis] else []
                for start, end in pairwise(ends):
                    step = self._child(parent, axis, (start + end) / 2, 1 / (end - start))
                    self._add({step: sign, parent: -sign / 2}, signed)
                counts = [1, is_inside.sum(), len(ends[1:])]
                kinds += [LINEAR] + [STEP] * counts[1] + [FINE_STEP] * counts[2]
                shares += [1] + [_STEPS / max(n_steps, 1)] * counts[1]
                shares += [_STEPS / max(counts[2], 1)] * counts[2]
                owners += [axis] * sum(counts)
        if not owners:  # every axis is forbidden
            self._add({ROOT: 0.0}, signed=False)
            owners, kinds, shares = [0], [LINEAR], [1]
        return MainEffects(np.array(owners), np.array(kinds), np.array(shares), linear, slopes)

    def add_splits(self, splits: TreeSplits, max_splits: int, width: float) -> None:
        """Features for the splits with the largest gains. Their squared sizes sum to 1."""
        gain = splits.gain.astype(np.float32)  # so that rounding does not choose among equals
        chosen = np.sort(np.argsort(-gain, kind="stable")[:max_splits])
        sizes = splits.gain[chosen] ** _GAIN_POWER
        sizes /= np.linalg.norm(sizes) or 1.0
        nodes, axes, thresholds, shares, _ = (each.tolist() for each in splits)

        def path_to(node: int) -> list[Ramp]:
            split, is_above = divmod(node, 2)
            if node < 0:
                return []
            return [*path_to(nodes[split]), (axes[split], thresholds[split], 2 * is_above - 1)]

        for pattern, is_new in self.layout.new_signs():
            signs, new = pattern.signs.tolist(), is_new.tolist()
            merged: dict[tuple[object, ...], tuple[Feature, bool, float]] = {}
            for split, size in zip(chosen.tolist(), sizes.tolist(), strict=True):
                path = path_to(2 * split + 1)
                if signs[axes[split]] == FORBIDDEN or not any(new[axis] for axis, _, _ in path):
                    continue
                path = [ramp for ramp in path if signs[ramp[0]] != FORBIDDEN]
                features = self._features_of(pattern, signs, path, shares[split], width)
                for feature, signed in features:
                    # Two features on one box are, to the penalty, one larger feature.
                    key = (*feature, next(iter(feature.values())) > 0)
                    first, _, before = merged.get(key, (feature, signed, 0.0))
                    merged[key] = first, signed, math.hypot(before, size)
            for feature, signed, size in merged.values():
                self._add({box: size * weight for box, weight in feature.items()}, signed)

    def _features_of(
        self, pattern: SignPattern, signs: list[int], path: list[Ramp], share: float, width: float
    ) -> list[tuple[Feature, bool]]:
        """The contrast between a split's sides, or on monotonic axes each side with its sign."""
        *above_it, (axis, threshold, _) = path
        if not any(signs[own] for own, _, _ in path):
            parent = self._box(pattern, above_it, width)
            return [({self._child(parent, axis, threshold, 1 / width): 1.0, parent: -share}, False)]
        features = []
        # At the root the two sides differ by a constant, which the intercept supplies.
        for way in (1, -1) if above_it else (1,):
            ramps = [*above_it, (axis, threshold, way)]
            slopes = [signs[own] * side for own, _, side in ramps]
            last = next(slope for slope in reversed(slopes) if slope)
            agreeing = [ramp for ramp, slope in zip(ramps, slopes, strict=True) if slope != -last]
            features.append(({self._box(pattern, agreeing, width): last * _SIGNED_BOX}, True))
        return features

    def kernel(self, bumps: RBFFeatures | None = None) -> SoftBoxKernel:
        """The kernel of the features so far, followed by those of any bumps."""
        layout = self.layout
        order = np.argsort(self.depths, kind="stable")
        place = np.argsort(order)
        parent, axis, middle, steepness = np.array(list(self.boxes))[order].T
        starts = np.cumsum([0, *map(len, self.features)])
        boxes = [box for feature in self.features for box in feature]
        weights = [weight for feature in self.features for weight in feature.values()]
        n_bumps = 0 if bumps is None else len(bumps.bump_loadings)
        return SoftBoxKernel(
            mix=layout.mix,
            knots=layout.knots,
            parent=place[parent.astype(int)],
            axis=axis.astype(int),
            middle=middle,
            steepness=steepness,
            loadings=sparse.csr_array(
                (weights, place[boxes], starts), (len(self), len(order)), float
            ),
            signed=np.array(self.signed + [False] * n_bumps),
            obeys=[constraint.get_name() for constraint in layout.constraints],
            **({} if bumps is None else vars(bumps)),
        )

    def _add(self, feature: Feature, signed: bool) -> None:
        self.features.append(feature)
        self.signed.append(signed)

    def _box(self, pattern: SignPattern, path: list[Ramp], width: float = 1.0) -> int:
        box = ROOT if pattern.condition is None else self._child(ROOT, pattern.condition, 0.5, -1.0)
        for axis, threshold, way in path:
            box = self._child(box, axis, threshold, way / width)
        return box

    def _child(self, parent: int, axis: int, middle: float, steepness: float) -> int:
        box = self.boxes.setdefault((parent, axis, middle, steepness), len(self.boxes))
        if box == len(self.depths):
            self.depths.append(self.depths[parent] + 1)
        return box


@dataclass(frozen=True, eq=False)
class MainEffects:
    """What the first features are."""

    axis: np.ndarray  # of each
    kind: np.ndarray
    share: np.ndarray  # of its kind's variance, which is above 1 if an axis has only a few steps
    linear: np.ndarray  # for each axis, its linear term under no condition, or −1 for none
    slope: np.ndarray  # of that term along the axis


def _quantiles(values: np.ndarray, n_steps: int) -> list[float]:
    """Values that part the rows evenly. One that many rows share takes less than their share."""
    distinct, counts = np.unique(values.round(_DIGITS), return_counts=True)
    ranks = np.cumsum(np.sqrt(counts))
    if len(distinct) > n_steps:
        wanted = np.linspace(ranks[0], ranks[-1], n_steps + 1) * (1 - 1e-9)
        distinct = np.unique(distinct[np.searchsorted(ranks, wanted)])
    return distinct.tolist()


@dataclass(frozen=True, eq=False)
class RBFFeatures:
    """Nyström features of a Gaussian kernel on scaled axes, centred on the means of clusters."""

    scales: np.ndarray
    centres: np.ndarray
    bump_loadings: np.ndarray

    @classmethod
    def of(cls, axes: np.ndarray, scales: np.ndarray, max_centres: int) -> RBFFeatures | None:
        """None if there are too few rows. Only the ratios of the scales count."""
        points = axes[:, :_MAX_CLUSTERED_ROWS].T * scales
        # Rows that differ only in other ways must not pass for a cluster.
        points = points[np.sort(np.unique(points, axis=0, return_index=True)[1])]
        spread = np.sqrt(points.var(axis=0).sum())
        centres = points[: min(max_centres, len(points) // _ROWS_PER_CLUSTER)]
        if len(centres) < 2:
            return None
        for iteration in range(_LLOYD_ITERATIONS):
            distances = (centres**2).sum(axis=1) - 2 * points @ centres.T
            nearest = distances.astype(np.float32).argmin(axis=1)
            sizes = np.bincount(nearest, minlength=len(centres))
            sums = sparse.eye_array(len(centres), format="csr")[nearest].T @ points
            is_kept = sizes >= (_MIN_CLUSTER if iteration else 1)
            centres = sums[is_kept] / sizes[is_kept, None]
        if len(centres) < 2:
            return None
        distances = cdist(centres, centres)
        spacing = np.median(np.partition(distances, 1, axis=1)[:, 1])
        length = max(_MIN_LENGTH_SCALE * spread, _OVERLAP * spacing)
        chosen, factor = pivoted_cholesky(
            np.exp(-((distances / length) ** 2) / 2), None, _RANK_CUTOFF
        )
        loadings = solve_triangular(factor, np.eye(len(factor)), lower=True)
        return cls(scales / length, centres[chosen] / length, loadings)
