"""Distributions whose P(y = +1 | x) is known."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit
from scipy.stats import qmc

from priorsvm._data.checks import check_choice, check_count, check_per_row, require_rows
from priorsvm.exceptions import InputError
from priorsvm.schemes._base import Scheme, statement_of
from priorsvm.schemes._lin import Lin
from priorsvm.schemes._original import Original
from priorsvm.schemes._utility import Utility

Function = Callable[[np.ndarray], Any]


@dataclass(frozen=True, eq=False)
class Distribution:
    """A law of (x, y) on a box, with the costs by which classifiers are judged on it.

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
    confidence : pair of (low, high)
        The ranges from which the confidence of a negative and of a positive label is drawn.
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
    confidence: Sequence[tuple[float, float]] = ((0.8, 1.0), (0.2, 0.8))
    name: str = "custom"

    def __post_init__(self) -> None:
        box, ranges = np.asarray(self.bounds, float), np.asarray(self.confidence, float)
        if (
            box.ndim != 2
            or box.shape[1] != 2
            or not (np.isfinite(box).all() and (box[:, 0] < box[:, 1]).all())
        ):
            raise InputError(
                "bounds must list (low, high) for each dimension, as [(-1, "
                f"1)]; got {self.bounds!r}."
            )
        if ranges.shape != (2, 2) or not all(0 < low <= high <= 1 for low, high in ranges):
            raise InputError(
                f"confidence must be two (low, high) ranges within (0, 1]; got {self.confidence!r}."
            )
        if not isinstance(self.scheme, Scheme):
            raise InputError(f"scheme must be a Scheme, as from make_scheme; got {self.scheme!r}.")
        statement_of(self.scheme)
        probe = self._spread(256)
        self._eta(probe), self._density(probe), self.scheme.costs(probe)

    @property
    def dimension(self) -> int:
        return len(self.bounds)

    def sample(self, size: int, seed: Any = None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Independent draws: the points X, the labels ±1, and each label's confidence."""
        random = np.random.default_rng(seed)
        X = self._draw(check_count("size", size), random)
        positive = random.random(size) < self._eta(X)
        low, high = np.asarray(self.confidence)[positive.astype(int)].T
        return X, np.where(positive, 1, -1), random.uniform(low, high)

    def _eta(self, X: np.ndarray) -> np.ndarray:
        eta = check_per_row("eta(X)", self.eta(X), len(X))
        require_rows("eta(X)", eta, (eta >= 0) & (eta <= 1), "a probability")
        return eta

    def _density(self, X: np.ndarray) -> np.ndarray:
        density = check_per_row(
            "density(X)", 1.0 if self.density is None else self.density(X), len(X)
        )
        require_rows("density(X)", density, density >= 0, "0 or more")
        return density

    def _spread(self, count: int, seed: int = 0) -> np.ndarray:
        """Evenly spread points in the box."""
        return qmc.scale(
            qmc.Sobol(self.dimension, seed=seed).random(count), *np.transpose(self.bounds)
        )

    @cached_property
    def _positive_share(self) -> float:
        X = self._spread(2**18)
        return float(np.average(self._eta(X), weights=self._density(X)))

    def _draw(self, size: int, random: np.random.Generator) -> np.ndarray:
        low, high = np.transpose(self.bounds)
        if self.density is None:
            return random.uniform(low, high, (size, self.dimension))
        heights = self._density(self._spread(2**16))
        ceiling, kept = 1.2 * heights.max(), [np.empty((0, self.dimension))]
        if heights.mean() <= 1e-4 * ceiling:
            raise InputError(
                "density is near zero on almost all of the box. Tighten bounds around its mass."
            )
        while sum(map(len, kept)) < size:
            X = random.uniform(low, high, (2**16, self.dimension))
            heights = self._density(X)
            if heights.max() > ceiling:  # a peak was missed, so the draws so far are biased
                ceiling, kept = 1.2 * heights.max(), kept[:1]
            kept.append(X[random.random(len(X)) * ceiling < heights])
        return np.vstack(kept)[:size]


def _gaussian_classes(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    positive = np.exp(-(X**2).sum(axis=1) / 2)
    negative = np.exp(-((X[:, 0] - 2) ** 2) / 4 - (X[:, 1] - 2) ** 2 / 2) / np.sqrt(2)
    return 0.4 * positive, 0.6 * negative


def _utility(region: str, fp_cost: float, fn_cost: float, region_cost: float) -> Scheme:
    return Utility(region, region_cost, fp_cost, fn_cost)


_LINE, _SQUARE = [(-1, 1)], [(-1, 1), (-1, 1)]
_NAMED: dict[str, Callable[[], tuple[Any, ...]]] = {
    "vee": lambda: (lambda X: np.abs(X[:, 0]), _LINE, _utility("x0 >= 0", 1, 2, 4)),
    "wave": lambda: (
        lambda X: 0.5 + 0.45 * np.sin(2 * np.pi * X[:, 0]),
        _LINE,
        _utility("x0 >= 0", 4, 1, 2),
    ),
    "disc": lambda: (
        lambda X: expit(3 * X[:, 0]),
        _SQUARE,
        _utility("(x0 + 0.4)**2 + x1**2 <= 0.25", 1, 2, 4),
    ),
    "ring": lambda: (
        lambda X: (1 + X[:, 0]) / 2,
        _SQUARE,
        _utility("0.25 <= x0**2 + x1**2 <= 1", 3, 1, 9),
    ),
    "gaussians": lambda: (
        lambda X: _gaussian_classes(X)[0] / sum(_gaussian_classes(X)),
        [(-6, 10), (-6, 8)],
        Lin(fn_cost=2, prevalence=0.1),
        lambda X: sum(_gaussian_classes(X)),
    ),
    "checkerboard": lambda: (lambda X: np.floor(2 * X).sum(axis=1) % 2 == 0, _SQUARE),
}
NAMES = list(_NAMED)


def make_distribution(name: str) -> Distribution:
    """One of "vee", "wave", "disc", "ring", "gaussians" and "checkerboard"."""
    return Distribution(*_NAMED[check_choice("distribution", name, NAMES)](), name=name)  # type: ignore[misc]


def as_distribution(distribution: str | Distribution) -> Distribution:
    return (
        distribution if isinstance(distribution, Distribution) else make_distribution(distribution)
    )
