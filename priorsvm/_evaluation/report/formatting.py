"""Numbers as text, with three digits and never an exponent, and as positions in SVG charts."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

_DIGITS = 3
_DECIMALS = 12  # anything smaller is rounding error
_MIN_SHARE = 1e-5  # that is written out
_MAX_SHARE = 0.999
_TICK_STEPS = (1, 2, 2.5, 5, 10)  # times a power of ten
_MAX_TICK_INTERVALS = 5
_TICK_TOL = 1e-9


def count(value: float) -> str:
    """A whole number."""
    return f"{round(value):,}".replace("-", "−")


def number(value: float) -> str:
    """Three significant digits, or the whole number if that is longer."""
    if abs(value) >= 10 ** (_DIGITS - 1):
        return count(value)
    cleaned = round(float(value), _DECIMALS) + 0.0  # which also turns −0 into 0
    text = np.format_float_positional(cleaned, _DIGITS, fractional=False, trim="-")
    return text.replace("-", "−")


def signed(text: str) -> str:
    """A formatted number, with a plus sign if it is above 0."""
    return text if text == "0" or text.startswith("−") else f"+{text}"


def percent(share: float) -> str:
    """A share, which reads 0% or 100% only if it is."""
    share = round(float(share), _DECIMALS)
    if 0 < share < _MIN_SHARE:
        return f"under {number(100 * _MIN_SHARE)}%"
    if _MAX_SHARE < share < 1:
        return f"over {number(100 * _MAX_SHARE)}%"
    return f"{number(100 * share)}%"


def in_thousand(share: float) -> str:
    """How many of 1,000 rows. A few get a decimal, so that a rare class does not read as none."""
    rows = 1000 * share
    if abs(rows) >= 10:
        return count(rows)
    return number(float(f"{rows:.2g}"))


def per_thousand(cost: float) -> str:
    """The cost of 1,000 rows, from that of one."""
    return number(1000 * cost)


def value_range(values: np.ndarray, show: Callable[[float], str]) -> str:
    """One value, or "minimum to maximum"."""
    return " to ".join(dict.fromkeys([show(values.min()), show(values.max())]))


def quoted(name: object) -> str:
    """A class or an action, set off from the words around it."""
    return f"“{name}”"


@dataclass(frozen=True)
class LinearScale:
    """Maps the values from `vmin` to `vmax` to the positions from `start` to `end`."""

    vmin: float
    vmax: float
    start: float
    end: float

    def __call__(self, value: float) -> float:
        fraction = (value - self.vmin) / (self.vmax - self.vmin)
        return round(float(self.start + fraction * (self.end - self.start)), 1)

    @property
    def ticks(self) -> list[float]:
        """Round values, from 0 up."""
        step = _tick_step(self.vmax)
        return [i * step for i in range(math.floor(self.vmax / step + _TICK_TOL) + 1)]


class ChartAxes:
    """The scales of a chart as wide as a phone. Its margins leave room for ticks and titles."""

    width = 360
    height = 290

    def __init__(self, xmax: float, ymax: float, ymin: float = 0.0) -> None:
        self.x = LinearScale(0.0, xmax, start=58, end=self.width - 20)
        self.y = LinearScale(ymin, ymax, start=self.height - 46, end=10)

    def points(self, xs: Iterable[float], ys: Iterable[float]) -> str:
        """The `points` attribute of an SVG polyline."""
        return " ".join(f"{self.x(x)},{self.y(y)}" for x, y in zip(xs, ys, strict=True))


def ceil_to_tick(value: float) -> float:
    """The first tick at or above the value, or 1 if that is not above 0."""
    if value <= 0:
        return 1.0
    step = _tick_step(value)
    return step * math.ceil(value / step - _TICK_TOL)


def _tick_step(vmax: float) -> float:
    smallest = vmax / _MAX_TICK_INTERVALS * (1 - _TICK_TOL)
    power = 10.0 ** math.floor(math.log10(smallest))
    return next(step * power for step in _TICK_STEPS if step * power >= smallest)
