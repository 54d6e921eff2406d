"""A short run of boosted trees. Only their splits are kept: the convex fit sets all the values."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import expit
from sklearn import config_context
from sklearn.tree import DecisionTreeRegressor, ExtraTreeRegressor

Ramp = tuple[int, float, int]  # an axis, a threshold, and +1 for above it or −1 for below

_LEAVES = (3, 6, 8, 16, 24, 12, 6, 4)  # in turn, so that simple and intricate boxes both occur
_FEWEST_TREES = (48, 28)  # in a small table, whose gains are noisy, and in a larger one
_SMALL_TABLE = 1000
_MOST_TREES = 96
_PATIENCE = 12  # trees whose gain on the rows that they did not see decides whether to go on
_RATE = 0.2
_DAMPING = 0.01  # added to a row's curvature, so that no confident mistake dominates a tree
_ROWS_IN_A_LEAF = 4
_LARGEST_SHARE = 0.6  # of the rows, for one tree
_LARGEST_CHANCE = 0.8  # of a row, so that every row is sometimes left out
_ROWS_IN_A_TREE = (1.6, 0.75)  # a factor on the number of rows, after raising it to this power
_ENOUGH_ROWS = 250  # fewer would save no time
_SHARE_OF_AXES = 0.5
_TINY_TABLE = 16  # rows; each tree gets all of them


@dataclass(frozen=True)
class Split:
    """One split of one tree."""

    path: tuple[Ramp, ...]  # the splits above it
    axis: int
    threshold: float
    share_above: float
    gain: float


@dataclass(frozen=True, eq=False)
class Labelled:
    """Rows on axes, with the costs and margins of the logistic loss."""

    axes: np.ndarray  # a row for each row, in single precision
    y: np.ndarray
    cost: np.ndarray
    margin: np.ndarray
    repeats: float  # the mean sample weight


def propose_splits(rows: Labelled, seed: int) -> list[Split]:
    """Boost until more trees stop helping. Best splits and random ones take turns."""
    random = np.random.default_rng(seed)
    tree_random = np.random.RandomState(seed)
    y = rows.y
    cost = rows.cost / rows.cost.mean()
    leaf = int(np.clip(round(_ROWS_IN_A_LEAF / rows.repeats), 1, _ROWS_IN_A_LEAF))
    F = np.full(len(y), np.log(cost @ (y > 0) / (cost @ (y < 0))))
    fewest = _FEWEST_TREES[len(y) > _SMALL_TABLE]
    splits = []
    gains = []
    with config_context(skip_parameter_validation=True):
        for number in range(_MOST_TREES):
            error = expit(rows.margin - y * F)
            pull = y * cost * error
            curvature = cost * (error * (1 - error) + _DAMPING)
            chance = _chances(np.abs(pull) + curvature)
            seen = random.random(len(y)) < chance
            seen[np.argmax(chance)] |= not seen.any()

            kind = ExtraTreeRegressor if number % 2 else DecisionTreeRegressor
            tree = kind(
                max_leaf_nodes=_LEAVES[number % len(_LEAVES)],
                max_features=None if number % 2 else _SHARE_OF_AXES,
                min_samples_leaf=leaf,
                random_state=tree_random,
            )
            # Equal splits abound in small nodes, and the last bits must not choose among them.
            wanted, weight = (_rounded(v[seen]) for v in (pull / curvature, curvature / chance))
            tree.fit(rows.axes[seen], wanted, weight, check_input=False)
            step = _RATE * tree.predict(rows.axes, check_input=False)
            F += step
            splits += _splits_of(tree)

            # The fit's own steps will be shorter, so only half of the curvature is charged.
            gain = (pull - curvature * step / 4) * step
            gains.append(np.sum(gain[~seen] / (1 - chance[~seen])))
            if number + 1 >= fewest and sum(gains[-_PATIENCE:]) <= 0:
                break
    return splits


def _rounded(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float32).astype(float)


def _chances(importance: np.ndarray) -> np.ndarray:
    """Each row's chance of being shown to a tree."""
    rows = len(importance)
    if rows <= _TINY_TABLE:
        return np.ones(rows)
    factor, power = _ROWS_IN_A_TREE
    wanted = min(_LARGEST_SHARE * rows, max(factor * rows**power, _ENOUGH_ROWS))
    return np.minimum(wanted * importance / importance.sum(), _LARGEST_CHANCE)


def _splits_of(tree: DecisionTreeRegressor) -> list[Split]:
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
            splits.append(Split(paths[node], axis, threshold, share, gain))
            paths[below] = (*paths[node], (axis, threshold, -1))
            paths[above] = (*paths[node], (axis, threshold, 1))
    return splits
