"""Where things go in a chart. The templates draw them."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

_STEPS = (1, 2, 2.5, 5, 10)  # between ticks, times a power of ten
_MOST_INTERVALS = 5
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Axis:
    """Puts the values from `least` to `most` at the positions from `start` to `end`."""

    least: float
    most: float
    start: float
    end: float

    def __call__(self, value: float) -> float:
        along = (value - self.least) / (self.most - self.least)
        return round(float(self.start + along * (self.end - self.start)), 1)

    @property
    def ticks(self) -> list[float]:
        """Round values, from 0 up."""
        step = _step_for(self.most)
        return [at * step for at in range(math.floor(self.most / step + _ROUNDING) + 1)]


@dataclass(frozen=True)
class Plot:
    """Two axes, in a picture that is as wide as a phone."""

    x: Axis
    y: Axis

    width = 360
    height = 290

    @classmethod
    def of(cls, x_most: float, y_most: float, y_least: float = 0.0) -> Plot:
        """The margins leave room for the ticks and the titles."""
        return cls(
            x=Axis(0.0, x_most, start=58, end=cls.width - 20),
            y=Axis(y_least, y_most, start=cls.height - 46, end=10),
        )

    def points(self, xs: Iterable[float], ys: Iterable[float]) -> str:
        """For an SVG polyline."""
        return " ".join(f"{self.x(x)},{self.y(y)}" for x, y in zip(xs, ys, strict=True))


def rounded_up(value: float) -> float:
    """The first tick at or above the value, or 1 if that is not above 0."""
    if value <= 0:
        return 1.0
    step = _step_for(value)
    return step * math.ceil(value / step - _ROUNDING)


def _step_for(most: float) -> float:
    least_step = most / _MOST_INTERVALS * (1 - _ROUNDING)
    power = 10.0 ** math.floor(math.log10(least_step))
    return next(step * power for step in _STEPS if step * power >= least_step)
