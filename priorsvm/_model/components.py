"""The connected parts of the set where a one-class function is at least 0.

Two points are joined if the segment between them stays in that set (Ben-Hur, Horn, Siegelmann and
Vapnik). Testing all pairs would take quadratic time, so near ones are tested first, and then only
those that could join two parts.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.neighbors import NearestNeighbors

from priorsvm._parallel import batch_slices

Inside = Callable[[np.ndarray], np.ndarray]  # whether each point is in the set

_NEIGHBOURS = 8
_STEPS_PER_WIDTH = 10  # along a segment; the function cannot change much within one
_STEP_LIMITS = (3, 200)
_SEGMENTS_AT_A_TIME = 2000
_MOST_PARTS_PAIRED = 200  # beyond this the width is far too small, and near pairs must do


@dataclass(frozen=True, eq=False)
class CorePoints:
    """The points in the set, and the number of each one's part."""

    points: np.ndarray
    labels: np.ndarray

    @classmethod
    def of(
        cls, points: np.ndarray, weight: np.ndarray, is_inside: Inside, width: float
    ) -> CorePoints:
        """The heaviest part gets the number 0. `width` is the kernel's, in the points' units."""
        everyone = np.arange(len(points))
        links = _Links(points, is_inside, width)
        labels = links.joined(everyone, *_near_pairs(points, everyone, everyone))
        while 1 < (parts := labels.max() + 1) <= _MOST_PARTS_PAIRED:
            pairs = [
                _near_pairs(points, everyone[labels == part], everyone[labels != part])
                for part in range(parts)
            ]
            labels = links.joined(labels, *np.hstack(pairs))
            if labels.max() + 1 == parts:
                break
        by_weight = np.argsort(-np.bincount(labels, weight), kind="stable")
        return cls(points, np.argsort(by_weight)[labels])

    def nearest(self, X: np.ndarray) -> np.ndarray:
        """For each row, the part of the nearest point."""
        index = NearestNeighbors(n_neighbors=1).fit(self.points)
        return self.labels[index.kneighbors(X, return_distance=False)[:, 0]]


def _near_pairs(points: np.ndarray, starts: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Each start with each of its nearest candidates, as two rows. The very nearest come first."""
    count = min(_NEIGHBOURS, len(candidates))
    index = NearestNeighbors(n_neighbors=count).fit(points[candidates])
    ends = candidates[index.kneighbors(points[starts], return_distance=False)]
    return np.array([np.tile(starts, count), ends.T.ravel()])


@dataclass(frozen=True, eq=False)
class _Links:
    points: np.ndarray
    is_inside: Inside
    width: float

    def joined(self, labels: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """The points' parts, after joining those that one of these segments connects."""
        for at in batch_slices(len(starts), _SEGMENTS_AT_A_TIME):
            is_news = labels[starts[at]] != labels[ends[at]]
            first, second = starts[at][is_news], ends[at][is_news]
            if not len(first):
                continue
            holds = self._stay_inside(self.points[first], self.points[second])
            edges = (np.ones(holds.sum()), (labels[first[holds]], labels[second[holds]]))
            graph = sparse.coo_array(edges, shape=(labels.max() + 1,) * 2)
            labels = connected_components(graph, directed=False)[1][labels]
        return labels

    def _stay_inside(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Whether each segment does. Its middle is likeliest to fail, and is tried first."""
        holds = self.is_inside((first + second) / 2)
        if not holds.any():
            return holds
        first, second = first[holds], second[holds]
        widths = np.linalg.norm(second - first, axis=1) / self.width
        steps = np.clip(np.ceil(_STEPS_PER_WIDTH * widths), *_STEP_LIMITS).astype(int)
        segment = np.repeat(np.arange(len(steps)), steps)
        openings = np.cumsum(steps) - steps
        along = (np.arange(len(segment)) - openings[segment] + 0.5) / steps[segment]
        tried = first[segment] + along[:, None] * (second - first)[segment]
        holds[holds] = np.logical_and.reduceat(self.is_inside(tried), openings)
        return holds
