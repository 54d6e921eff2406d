"""Exact Shapley values, for functions that are sums of products of one factor per column.

Let a_k be a product's factor on column k at the row, and b_k its mean over the background. Then
column j gets (a_j − b_j)·∫₀¹ Π_{k≠j} (t·a_k + (1 − t)·b_k) dt. With d columns the integrand is a
polynomial of degree d − 1, which Gauss–Legendre quadrature integrates exactly on ⌈d/2⌉ nodes.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.special import roots_legendre
from sklearn.metrics.pairwise import laplacian_kernel, rbf_kernel

from priorsvm._data.matrices import Matrix, dense
from priorsvm._inspection.reference import SEVERAL
from priorsvm._parallel import batch_slices
from priorsvm.kernels._base import TransformedKernel
from priorsvm.kernels._expansion import Expansion
from priorsvm.kernels._learned import ROOT, SoftBoxKernel, WarpedKernel, warp_inputs
from priorsvm.kernels._standard import Gaussian, Laplacian, Linear

_VALUES_AT_A_TIME = 2**15  # stay in the cache
_FACTORS_AT_A_TIME = 2**20
_CENTRES_AT_A_TIME = 512
_MOST_DENSE_INDICATORS = 100  # of one column; less any one row of them, they are nearly all 0
_LEAST_MEAN = 1e-200  # in place of 0, so that a factor can be divided out of its product
_FIRST_NODES = 12  # exact for 24 columns. With more, the nodes double until the sum is right
_QUADRATURE_TOLERANCE = 1e-13


@dataclass(frozen=True, eq=False)
class Split:
    """A function at some rows, as its mean over the background plus a term for each raw column."""

    base: float
    terms: np.ndarray

    def __add__(self, other: Split) -> Split:
        return Split(self.base + other.base, self.terms + other.terms)


@dataclass(frozen=True, eq=False)
class Game:
    """The rows to explain and the background, in the coordinates that a kernel sees."""

    rows: np.ndarray
    background: np.ndarray
    shares: np.ndarray  # as in `Reference`
    owners: np.ndarray  # the raw column behind each coordinate

    def nothing(self) -> Split:
        return Split(0.0, np.zeros((len(self.rows), self.shares.shape[1])))

    def through(self, warp: Callable[[np.ndarray], np.ndarray], mix: Matrix | None) -> Game:
        """In other coordinates. Each reads one of these, or those that its row of `mix` names."""
        owners = self.owners
        if mix is not None:
            # The coordinates of one axis all come from the same raw column.
            owners = owners[np.ravel(abs(mix).argmax(axis=1))]
        return replace(self, rows=warp(self.rows), background=warp(self.background), owners=owners)


def split_exactly(f: Expansion, game: Game) -> Split | None:
    """The Shapley values of f, or None if it has no form that gives them."""
    kernel = f.kernel
    if isinstance(kernel, SoftBoxKernel):
        return _split_boxes(kernel, f.coef @ f.functionals.box_features(kernel), game)
    if f.along is not None:
        return None
    if not len(f.coef):
        return game.nothing()
    if isinstance(kernel, TransformedKernel):
        warped = game.through(kernel.warp, kernel.mix if isinstance(kernel, WarpedKernel) else None)
        return split_exactly(Expansion(kernel.kernel, kernel.warp(f.centres), f.coef), warped)
    if SEVERAL in game.owners:
        return None
    if isinstance(kernel, Linear):
        return _split_linear(f.centres.T @ f.coef, game)
    if isinstance(kernel, Gaussian | Laplacian):
        return _split_radial(kernel, dense(f.centres), f.coef, game)
    return None


def _split_linear(slopes: np.ndarray, game: Game) -> Split:
    base = 0.0
    terms = game.nothing().terms
    for at, owner in enumerate(game.owners):
        mean = game.shares[:, owner] @ (slopes[at] * game.background[:, at])
        terms[:, owner] += slopes[at] * game.rows[:, at] - mean
        base += mean
    return Split(base, terms)


def _split_radial(
    kernel: Gaussian | Laplacian, centres: np.ndarray, coef: np.ndarray, game: Game
) -> Split:
    """Each centre gives a product, with a factor for each raw column."""
    players = np.unique(game.owners)
    coordinates = [np.flatnonzero(game.owners == player) for player in players]
    metric = "sqeuclidean" if isinstance(kernel, Gaussian) else "cityblock"

    def factors(rows: np.ndarray, own: np.ndarray, near: np.ndarray) -> np.ndarray:
        """One raw column's factor, for each of these rows and centres."""
        if len(own) > _MOST_DENSE_INDICATORS:
            left, right = (sparse.csr_array(each[:, own] - near[0, own]) for each in (rows, near))
            if isinstance(kernel, Gaussian):
                return rbf_kernel(left, right, kernel.gamma)
            return laplacian_kernel(left, right, kernel.gamma)
        return np.exp(-kernel.gamma * cdist(rows[:, own], near[:, own], metric))

    base = 0.0
    terms = game.nothing().terms
    for chosen in batch_slices(len(coef), _CENTRES_AT_A_TIME):
        near = centres[chosen]
        means = np.empty((len(players), len(near)))
        for slot, (player, own) in enumerate(zip(players, coordinates, strict=True)):
            used = game.shares[:, player] > 0
            means[slot] = game.shares[used, player] @ factors(game.background[used], own, near)
        base += means.prod(axis=0) @ coef[chosen]
        for at in batch_slices(len(game.rows), _FACTORS_AT_A_TIME // means.size):
            at_rows = np.stack([factors(game.rows[at], own, near) for own in coordinates], axis=1)
            terms[at, players] += product_values(at_rows, means) @ coef[chosen]
    return Split(base, terms)


def _split_boxes(kernel: SoftBoxKernel, theta: np.ndarray, game: Game) -> Split | None:
    """Each box is a product of a few ramps, of which those on one raw column make one factor."""
    game = game.through(lambda X: warp_inputs(X, kernel.mix, kernel.knots).T, kernel.mix)
    weights = theta @ kernel.loadings
    boxes = np.flatnonzero(weights)
    if not len(boxes):
        return game.nothing()
    weights = weights[boxes]

    # `paths` has a column for each box: itself, its parent, and so on, filled up with the root.
    ancestors = [boxes]
    while (parents := kernel.parent[ancestors[-1]]).any():
        ancestors.append(parents)
    paths = np.array(ancestors)
    owners = np.where(paths == ROOT, 0, game.owners[kernel.axis[paths]])  # the root's ramp is 1
    if SEVERAL in owners:
        return None
    slots = (owners[:, None] == owners).argmax(axis=1)  # the first step with the same owner
    each_box = np.arange(len(boxes))

    def factors(axes: np.ndarray) -> np.ndarray:
        ramps = kernel.ramps(axes.T).T
        products = np.ones((len(axes), *paths.shape))
        for step, slot in zip(paths, slots, strict=True):
            products[:, slot, each_box] *= ramps[:, step]
        return products

    rows_at_a_time = _FACTORS_AT_A_TIME // paths.size
    means = np.zeros(paths.shape)
    for at in batch_slices(len(game.background), rows_at_a_time):
        means += (game.shares[at][:, owners] * factors(game.background[at])).sum(axis=0)
    to_columns = sparse.csr_array(
        (np.tile(weights, len(paths)), (np.arange(paths.size), owners.ravel())),
        (paths.size, game.shares.shape[1]),
    )
    terms = game.nothing().terms
    for at in batch_slices(len(game.rows), rows_at_a_time):
        values = product_values(factors(game.rows[at]), means)
        terms[at] = values.reshape(-1, paths.size) @ to_columns
    return Split(means.prod(axis=0) @ weights, terms)


def product_values(factors: np.ndarray, means: np.ndarray) -> np.ndarray:
    """The Shapley value of each factor in [0, 1]. The axes are rows, factors and products."""
    means = np.maximum(means, _LEAST_MEAN)
    enough = math.ceil(len(means) / 2)
    values = np.empty_like(factors)
    for at in batch_slices(len(factors), _VALUES_AT_A_TIME // means.size):
        values[at] = _by_quadrature(factors[at], means, min(_FIRST_NODES, enough))
    nodes = _FIRST_NODES
    while nodes < enough:
        nodes = min(2 * nodes, enough)
        errors = values.sum(axis=1) - (factors.prod(axis=1) - means.prod(axis=0))
        rough = np.flatnonzero(np.abs(errors).max(axis=1) > _QUADRATURE_TOLERANCE)
        if not len(rough):
            break
        values[rough] = _by_quadrature(factors[rough], means, nodes)
    return values


def _by_quadrature(factors: np.ndarray, means: np.ndarray, nodes: int) -> np.ndarray:
    change = factors - means
    integral = np.zeros_like(change)
    blend = np.empty_like(change)
    for t, weight in zip(*_gauss_legendre(nodes), strict=True):
        np.multiply(change, t, out=blend)
        blend += means
        product = weight * blend.prod(axis=1, keepdims=True)
        integral += np.divide(product, blend, out=blend)
    return change * integral


@lru_cache
def _gauss_legendre(nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """The points and weights on [0, 1]."""
    points, weights = roots_legendre(nodes)
    return (points + 1) / 2, weights / 2
