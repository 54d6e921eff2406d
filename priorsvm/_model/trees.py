"""Gradient-boosted trees on binned axes. They only propose splits: the convex fit sets all values.

Each tree is grown best first, on a sample of the rows that favours those with a large gradient.
The rows that it did not see say when more trees have stopped helping.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from priorsvm._model.box_features import TreeSplits
from priorsvm._problem.definition import ProblemRows
from priorsvm.kernels._simd import compiled

_BINS = (64, 255)  # the least and the most
_ROWS_PER_BIN = 20
_LEAVES = (3, 6, 8, 16, 24, 12, 6, 4)  # in turn, so that simple and intricate boxes both occur
_MIN_TREES = 64
_MAX_TREES = 128
_PATIENCE = 12  # trees whose gain on the rows that they did not see decides whether to go on
_LEARNING_RATE = 0.1
_DAMPING = 0.01  # added to a row's curvature, so that no confident error dominates a tree
_MAX_FEATURES = 0.5  # of the axes, at each node
_MAX_SUBSAMPLE = 0.6  # of the rows, for one tree
_MAX_PROBABILITY = 0.8  # of a row, so that every row is sometimes left out
_ROWS_IN_A_TREE = (1.6, 0.75)  # a factor on the number of rows, after raising it to this power
_ENOUGH_ROWS = 250  # fewer would save no time
_CLEARLY_LARGER = 1 + 1e-5  # equal gains abound in small nodes, and rounding must not choose
_MIN_GAIN = 1e-9


class _Booster(NamedTuple):
    """What all trees are grown from, and the table that they fill."""

    bins: np.ndarray  # of each axis and point
    midpoints: np.ndarray  # the middle of each axis's bins
    weighted: np.ndarray  # each point's gradient and curvature, over its probability of being seen
    min_samples_leaf: int
    rng: np.random.Generator
    splits: np.ndarray  # a row for each split


def boosted_splits(
    axes: np.ndarray, rows: ProblemRows, is_logistic: bool, min_samples_leaf: int, seed: int
) -> TreeSplits:
    """Boost the logistic or the squared hinge loss, from shortfalls that are the rows' margins.

    `axes` has a row for each axis, on [0, 1], and a column for each point.
    """
    n = rows.points.size
    n_bins = int(np.clip(n // _ROWS_PER_BIN, *_BINS))
    bins = np.ascontiguousarray(np.clip(axes * n_bins, 0, n_bins - 1), np.uint8)
    factor, power = _ROWS_IN_A_TREE
    n_sampled = float(min(_MAX_SUBSAMPLE * n, max(factor * n**power, _ENOUGH_ROWS)))
    splits = np.empty((_MAX_TREES * max(_LEAVES), len(TreeSplits._fields)))
    midpoints = _number_used_bins(bins, n_bins)
    rng = np.random.default_rng(seed)
    cost = rows.cost / rows.cost.mean()
    terms = rows.points.numbers, rows.y, cost, rows.margin.copy(), is_logistic
    count = _boost(bins, midpoints, *terms, n_sampled, min_samples_leaf, rng, splits)
    node, axis, *others = splits[:count].T
    return TreeSplits(node.astype(np.intp), axis.astype(np.intp), *others)


def _number_used_bins(bins: np.ndarray, n_bins: int) -> np.ndarray:
    """Renumber each axis's bins without the empty ones, and return the middle of each."""
    midpoints = np.full((len(bins), n_bins), -1.0)
    for own, middles in zip(bins, midpoints, strict=True):
        is_used = np.bincount(own, minlength=n_bins) > 0
        own[:] = (np.cumsum(is_used) - 1)[own]
        middles[: is_used.sum()] = (np.flatnonzero(is_used) + 0.5) / n_bins
    return midpoints


@compiled
def _boost(
    bins: np.ndarray,
    midpoints: np.ndarray,
    point: np.ndarray,
    y: np.ndarray,
    cost: np.ndarray,
    shortfall: np.ndarray,
    is_logistic: bool,
    n_sampled: float,
    min_samples_leaf: int,
    rng: np.random.Generator,
    splits: np.ndarray,
) -> int:
    """Fill `splits` with a row for each split, and return their number."""
    n = bins.shape[1]
    weighted = np.empty((n, 2))
    booster = _Booster(bins, midpoints, weighted, min_samples_leaf, rng, splits)
    gradient, curvature, probability = np.empty(n), np.empty(n), np.empty(n)
    seen = np.empty(n, np.int64)
    step = np.empty(n)
    gains = np.zeros(_PATIENCE)
    count = 0
    for tree in range(_MAX_TREES):
        gradient[:] = curvature[:] = 0
        for row, i in enumerate(point):
            t = shortfall[row]
            derivative = 1 / (1 + np.exp(-t)) if is_logistic else max(t, 0.0)
            second_derivative = derivative * (1 - derivative) if is_logistic else 1.0 * (t > 0)
            gradient[i] += y[row] * cost[row] * derivative  # of minus the loss
            curvature[i] += cost[row] * (second_derivative + _DAMPING)
        total = 0.0
        for i in range(n):
            total += abs(gradient[i]) + curvature[i]
        n_seen = 0
        for i in range(n):
            importance = (abs(gradient[i]) + curvature[i]) / total
            probability[i] = min(n_sampled * importance, _MAX_PROBABILITY)
            if rng.random() < probability[i]:
                weighted[i, 0] = gradient[i] / probability[i]
                weighted[i, 1] = curvature[i] / probability[i]
                probability[i] = 1
                seen[n_seen] = i
                n_seen += 1

        count = _grow(booster, seen[:n_seen], _LEAVES[tree % len(_LEAVES)], count, step)
        for row, i in enumerate(point):
            shortfall[row] -= y[row] * step[i]
        gain = 0.0
        for i in range(n):
            if probability[i] < 1:
                # The fit's own steps will be shorter, so only half of the curvature is charged.
                gain += (gradient[i] - curvature[i] * step[i] / 4) * step[i] / (1 - probability[i])
        gains[tree % _PATIENCE] = gain
        if tree + 1 >= _MIN_TREES and gains.sum() <= 0:
            break
    return count


@compiled
def _grow(booster: _Booster, rows: np.ndarray, n_leaves: int, count: int, step: np.ndarray) -> int:
    """Add one tree's splits to the first `count` in `splits`, and set its `step` at every row."""
    bins, splits, size = booster.bins, booster.splits, 2 * n_leaves - 1
    start, end = np.zeros(size, np.int64), np.zeros(size, np.int64)  # each node's part of `rows`
    below = np.zeros(size, np.int64)  # its first child, or 0 for a leaf
    best = np.zeros((size, 6))
    end[0] = len(rows)
    n_nodes, n_examined, first = 1, 0, count
    while True:
        leaf = booster.min_samples_leaf if n_nodes < size else len(rows)  # a full tree: no splits
        for node in range(n_examined, n_nodes):
            _find_best_split(booster, rows[start[node] : end[node]], leaf, best[node])
        n_examined = n_nodes
        node, gain = -1, _MIN_GAIN
        for other in range(n_nodes):
            if not below[other] and best[other, 1] > gain * _CLEARLY_LARGER:
                node, gain = other, best[other, 1]
        if node < 0 or n_nodes == size:
            break

        axis, last_below = int(best[node, 2]), best[node, 3]
        middle = start[node]
        for at in range(start[node], end[node]):
            if bins[axis, rows[at]] <= last_below:
                rows[at], rows[middle] = rows[middle], rows[at]
                middle += 1
        start[n_nodes], end[n_nodes] = start[node], middle
        start[n_nodes + 1], end[n_nodes + 1] = middle, end[node]
        below[node] = n_nodes
        n_nodes += 2
        splits[count, 0] = 2 * first + node - 1 if node else -1
        splits[count, 1], splits[count, 2] = axis, best[node, 4]
        splits[count, 3], splits[count, 4] = best[node, 5], gain
        count += 1

    for i in range(len(step)):
        node = 0
        while below[node]:
            node = below[node] + (bins[int(best[node, 2]), i] > best[node, 3])
        step[i] = _LEARNING_RATE * best[node, 0]
    return count


@compiled
def _find_best_split(
    booster: _Booster, rows: np.ndarray, min_samples_leaf: int, best: np.ndarray
) -> None:
    """Set a node's value, and its best split's gain, axis, last bin below, threshold and share."""
    bins, midpoints, weighted, rng = booster.bins, booster.midpoints, booster.weighted, booster.rng
    G = H = 0.0
    for i in rows:
        G += weighted[i, 0]
        H += weighted[i, 1]
    best[0] = G / H if H else 0.0
    if len(rows) < 2 * min_samples_leaf:
        return
    histogram = np.zeros((midpoints.shape[1], 3))
    for axis in range(len(bins)):
        if rng.random() > max(_MAX_FEATURES, 1 / len(bins)):
            continue
        for i in rows:
            at = bins[axis, i]
            histogram[at, 0] += weighted[i, 0]
            histogram[at, 1] += weighted[i, 1]
            histogram[at, 2] += 1
        g = h = n_below = 0.0  # of the bins up to `last`
        last = at = 0
        while n_below < len(rows):
            if histogram[at, 2]:
                if min_samples_leaf <= n_below <= len(rows) - min_samples_leaf:
                    gain = h * (H - h) / H * (g / h - (G - g) / (H - h)) ** 2
                    if gain > best[1] * _CLEARLY_LARGER and h < H:
                        best[1], best[2], best[3] = gain, axis, (last + at - 1) // 2
                        best[4] = (midpoints[axis, last] + midpoints[axis, at]) / 2
                        best[5] = 1 - h / H
                g += histogram[at, 0]
                h += histogram[at, 1]
                n_below += histogram[at, 2]
                histogram[at, 0] = histogram[at, 1] = histogram[at, 2] = 0
                last = at
            at += 1
