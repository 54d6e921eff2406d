"""Losses as functions of a row's shortfall t = margin − y·F − G·v."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, xlogy


@dataclass(frozen=True)
class Hinge:
    """max(t, 0)^power."""

    power: float = 1.0
    overshoot = 0.0  # how far beyond its margin the loss may still push a row

    @property
    def needs_smoothing(self) -> bool:
        return self.power < 2

    @property
    def steepest(self) -> float:
        return 1.0 if self.power == 1 else np.inf

    def value(self, t: np.ndarray) -> np.ndarray:
        return np.maximum(t, 0) ** self.power

    def conjugate(self, slope: np.ndarray) -> np.ndarray:
        q = self.power
        if q == 1:
            return np.zeros_like(slope)
        with np.errstate(over="ignore"):
            return (q - 1) * (slope / q) ** (q / (q - 1))

    def derivatives(self, t: np.ndarray, width: float) -> tuple[np.ndarray, np.ndarray]:
        """Slope and curvature, with the corner rounded by a parabola on 0 < t < width."""
        q = self.power
        if q == 1:
            curvature = ((t > 0) & (t < width)) / width
            return curvature * t + (t >= width), curvature
        slack = np.maximum(t, 0)
        if not self.needs_smoothing:
            rate = q * slack ** (q - 2) * (t > 0)
            return rate * slack, (q - 1) * rate
        rounded = slack < width
        rate = q * np.where(rounded, width, slack) ** (q - 2) * (t > 0)
        return rate * slack, np.where(rounded, rate, (q - 1) * rate)


@dataclass(frozen=True)
class Logistic:
    """log(1 + exp t)."""

    needs_smoothing = False
    steepest = 1.0
    overshoot = 10.0

    def value(self, t: np.ndarray) -> np.ndarray:
        return np.maximum(t, 0) + np.log1p(np.exp(-np.abs(t)))

    def conjugate(self, slope: np.ndarray) -> np.ndarray:
        slope = np.clip(slope, 0, 1)
        return xlogy(slope, slope) + xlogy(1 - slope, 1 - slope)

    def derivatives(self, t: np.ndarray, width: float) -> tuple[np.ndarray, np.ndarray]:
        slope = expit(t)
        return slope, slope * (1 - slope)


Loss = Hinge | Logistic
