"""Compiled stochastic gradient steps: AdaGrad with an implicit penalty and a running average."""

import math

import numpy as np

from priorsvm._runtime.simd import compiled

_RECENCY = 3.0  # step t weighs t^3 in the average, so that the early ones are soon forgotten


@compiled
def take_steps(
    features: np.ndarray,
    y: np.ndarray,
    cost: np.ndarray,
    margin: np.ndarray,
    shrinkage: np.ndarray,
    iterates: np.ndarray,
    steps_before: int,
    rate: float,
    power: float,
    offset: bool,
) -> None:
    """One step for each row, in place. `power` is the hinge's, or 0 for the logistic loss.

    The rows of `iterates` are the point, its average and its summed squared gradients. In each
    the offset comes first.
    """
    point, average, squares = iterates[0], iterates[1], iterates[2]
    for row in range(len(y)):
        F = point[0]
        for k in range(features.shape[1]):
            F += point[k + 1] * features[row, k]
        t = margin[row] - y[row] * F
        slope = (
            1 / (1 + math.exp(min(-t, 700.0)))
            if power == 0
            else power * t ** (power - 1)
            if t > 0
            else 0.0
        )
        push = cost[row] * slope * y[row]
        share = (_RECENCY + 1) / (steps_before + row + 1 + _RECENCY)
        for k in range(len(point)):
            force = push * (features[row, k - 1] if k else 1.0 * offset)
            squares[k] += force * force
            if squares[k] > 0:
                step = rate / math.sqrt(squares[k])
                point[k] = (point[k] + step * force) / (1 + step * shrinkage[row] * (k > 0))
            average[k] += share * (point[k] - average[k])
