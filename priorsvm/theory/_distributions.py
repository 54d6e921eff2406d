"""Distributions whose P(y = +1 | x) is known."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit
from scipy.stats import qmc

from priorsvm._data.checks import check_choice, check_count, check_per_row, require_rows
from priorsvm._data.conversion import as_table
from priorsvm.exceptions import InputError
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._compiled import compile_scheme
from priorsvm.schemes._costs import Lin, Original, Utility

Function = Callable[[np.ndarray], ArrayLike]  # of an array with a row for each point
_Confidence = Callable[[np.ndarray, np.ndarray], ArrayLike]  # of points and their labels
_Seed = int | Sequence[int] | np.random.SeedSequence | np.random.Generator | None

_PROBED_POINTS = 256  # on which the caller's functions are tried, so that they fail early
_INTEGRATED_POINTS = 2**18
_CONFIDENCE_NODES = 32  # of the midpoint rule over a range of confidence

# Rejection sampling.
_PROPOSALS_AT_A_TIME = 2**16
_HEADROOM = 1.2  # of the ceiling over the highest density seen
_LEAST_ACCEPTANCE = 1e-4


@dataclass(frozen=True, eq=False)
class Distribution:
    """A way to draw points x from a box and their labels y, with the costs that judge classifiers.

    Parameters
    ----------
    eta : callable
        P(y = +1 | x), for an array with a row per point.
    bounds : sequence of (low, high)
        The box, one pair per dimension. Rules call the dimensions `x0`, `x1`, …
    scheme : Scheme
        States the costs and the region. Equal costs by default.
    density : callable, optional
        Of x, up to a constant factor. Uniform by default.
    confidence : pair of (low, high), or callable
        The ranges from which the confidence of a negative and of a positive label is drawn. Or a
        function of the points X and their labels y = ±1, which gives each a confidence in (0, 1].
    name : str

    Examples
    --------
    >>> ramp = Distribution(lambda X: X[:, 0], [(0, 1)])
    >>> X, y, confidence = ramp.sample(5, seed=0)
    >>> X.shape
    (5, 1)
    """

    eta: Function
    bounds: Sequence[tuple[float, float]]
    scheme: Scheme = field(default_factory=Original)
    density: Function | None = None
    confidence: Sequence[tuple[float, float]] | _Confidence = ((0.8, 1.0), (0.2, 0.8))
    name: str = "custom"

    def __post_init__(self) -> None:
        if not _is_box(np.asarray(self.bounds, float)):
            raise InputError(
                "bounds must list (low, high) for each dimension, as [(-1, 1)]; "
                f"got {self.bounds!r}."
            )
        if not (callable(self.confidence) or _are_ranges(np.asarray(self.confidence, float))):
            raise InputError(
                "confidence must be two (low, high) ranges within (0, 1], or a function of X and "
                f"y; got {self.confidence!r}."
            )
        if not isinstance(self.scheme, Scheme):
            raise InputError(f"scheme must be a Scheme, as from make_scheme; got {self.scheme!r}.")
        compile_scheme(self.scheme)
        probe = self._spread(_PROBED_POINTS)
        self._eta(probe)
        self._density(probe)
        self._confidences(probe)
        self.scheme.costs(as_table(probe))

    @property
    def dimension(self) -> int:
        """The number of coordinates of x."""
        return len(self.bounds)

    def sample(self, size: int, seed: _Seed = None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Independent draws: the points X, the labels ±1, and each label's confidence."""
        random = np.random.default_rng(seed)
        X = self._draw(check_count("size", size), random)
        positive = random.random(size) < self._eta(X)
        y = np.where(positive, 1, -1)
        if callable(self.confidence):
            return X, y, _checked_confidence(self.confidence, X, y)
        low, high = np.asarray(self.confidence)[positive.astype(int)].T
        return X, y, random.uniform(low, high)

    def _confidences(self, X: np.ndarray) -> list[np.ndarray]:
        """Equally likely confidences of a negative label at the points, and of a positive one.

        Each array has the shape (values,), or (values, points) if they depend on x.
        """
        if callable(self.confidence):
            labels = (np.full(len(X), label) for label in (-1, 1))
            return [_checked_confidence(self.confidence, X, y)[None] for y in labels]
        middles = (np.arange(_CONFIDENCE_NODES) + 0.5) / _CONFIDENCE_NODES
        return [low + (high - low) * middles for low, high in self.confidence]

    def _eta(self, X: np.ndarray) -> np.ndarray:
        eta = check_per_row("eta(X)", self.eta(X), len(X))
        require_rows("eta(X)", eta, (eta >= 0) & (eta <= 1), "a probability")
        return eta

    def _density(self, X: np.ndarray) -> np.ndarray:
        if self.density is None:
            return np.ones(len(X))
        density = check_per_row("density(X)", self.density(X), len(X))
        require_rows("density(X)", density, density >= 0, "0 or more")
        return density

    def _spread(self, count: int, seed: int = 0) -> np.ndarray:
        """Evenly spread points in the box."""
        low, high = np.transpose(self.bounds)
        in_unit_cube = qmc.Sobol(self.dimension, seed=seed).random(count)
        return qmc.scale(in_unit_cube, low, high)

    @cached_property
    def _positive_share(self) -> float:
        """P(y = +1)."""
        X = self._spread(_INTEGRATED_POINTS)
        return float(np.average(self._eta(X), weights=self._density(X)))

    def _draw(self, size: int, random: np.random.Generator) -> np.ndarray:
        """Independent points from the density."""
        low, high = np.transpose(self.bounds)
        if self.density is None:
            return random.uniform(low, high, (size, self.dimension))
        heights = self._density(self._spread(_PROPOSALS_AT_A_TIME))
        ceiling = _HEADROOM * heights.max()
        if heights.mean() <= _LEAST_ACCEPTANCE * ceiling:
            raise InputError(
                "density is near zero on almost all of the box. Tighten bounds around its mass."
            )
        # Propose uniform points, and keep each with the chance height/ceiling.
        kept: list[np.ndarray] = []
        while sum(map(len, kept)) < size:
            X = random.uniform(low, high, (_PROPOSALS_AT_A_TIME, self.dimension))
            heights = self._density(X)
            if heights.max() > ceiling:  # a peak was missed, so the draws so far are biased
                ceiling = _HEADROOM * heights.max()
                kept.clear()
            kept.append(X[random.random(len(X)) * ceiling < heights])
        return np.vstack(kept)[:size]


def _checked_confidence(function: _Confidence, X: np.ndarray, y: np.ndarray) -> np.ndarray:
    name = "confidence(X, y)"
    try:
        inspect.signature(function).bind(X, y)
    except TypeError:
        raise InputError("confidence must be a function of two arguments, X and y.") from None
    confidence = check_per_row(name, function(X, y), len(X))
    if not np.array_equal(confidence, check_per_row(name, function(X, y), len(X))):
        raise InputError(
            f"{name} gave other values for the same rows, so a scheme's limit cannot be worked "
            "out from it. For random confidences, give a (low, high) range for each class."
        )
    require_rows(name, confidence, (confidence > 0) & (confidence <= 1), "above 0 and at most 1")
    return confidence


def _are_ranges(ranges: np.ndarray) -> bool:
    return ranges.shape == (2, 2) and all(0 < low <= high <= 1 for low, high in ranges)


def _is_box(bounds: np.ndarray) -> bool:
    if bounds.ndim != 2 or bounds.shape[1] != 2:
        return False
    low, high = bounds.T
    return bool(np.isfinite(bounds).all() and (low < high).all())


_LINE = [(-1, 1)]
_SQUARE = [(-1, 1), (-1, 1)]


def _vee() -> Distribution:
    costs = Utility("x0 >= 0", region_cost=4, fp_cost=1, fn_cost=2)
    return Distribution(lambda X: np.abs(X[:, 0]), _LINE, costs, name="vee")


def _wave() -> Distribution:
    def eta(X: np.ndarray) -> np.ndarray:
        return 0.5 + 0.45 * np.sin(2 * np.pi * X[:, 0])

    costs = Utility("x0 >= 0", region_cost=2, fp_cost=4, fn_cost=1)
    return Distribution(eta, _LINE, costs, name="wave")


def _disc() -> Distribution:
    costs = Utility("(x0 + 0.4)**2 + x1**2 <= 0.25", region_cost=4, fp_cost=1, fn_cost=2)
    return Distribution(lambda X: expit(3 * X[:, 0]), _SQUARE, costs, name="disc")


def _ring() -> Distribution:
    costs = Utility("0.25 <= x0**2 + x1**2 <= 1", region_cost=9, fp_cost=3, fn_cost=1)
    return Distribution(lambda X: (1 + X[:, 0]) / 2, _SQUARE, costs, name="ring")


def _gaussians() -> Distribution:
    """Sampling bias: positives are 40% of a sample, and 10% of the population."""

    def positives(X: np.ndarray) -> np.ndarray:
        return 0.4 * np.exp(-(X**2).sum(axis=1) / 2)

    def negatives(X: np.ndarray) -> np.ndarray:
        exponent = -((X[:, 0] - 2) ** 2) / 4 - (X[:, 1] - 2) ** 2 / 2
        return 0.6 * (np.exp(exponent) / np.sqrt(2))

    def density(X: np.ndarray) -> np.ndarray:
        return positives(X) + negatives(X)

    def eta(X: np.ndarray) -> np.ndarray:
        return positives(X) / density(X)

    costs = Lin(fn_cost=2, prevalence=0.1)
    return Distribution(eta, [(-6, 10), (-6, 8)], costs, density, name="gaussians")


def _checkerboard() -> Distribution:
    def is_black(X: np.ndarray) -> np.ndarray:
        return np.floor(2 * X).sum(axis=1) % 2 == 0

    return Distribution(is_black, _SQUARE, name="checkerboard")


_NAMED = {
    "vee": _vee,
    "wave": _wave,
    "disc": _disc,
    "ring": _ring,
    "gaussians": _gaussians,
    "checkerboard": _checkerboard,
}
NAMES = list(_NAMED)


def make_distribution(name: str) -> Distribution:
    """One of "vee", "wave", "disc", "ring", "gaussians" and "checkerboard"."""
    return _NAMED[check_choice("distribution", name, NAMES)]()


def as_distribution(distribution: str | Distribution) -> Distribution:
    """The distribution itself, or the one of that name."""
    if isinstance(distribution, Distribution):
        return distribution
    return make_distribution(distribution)
