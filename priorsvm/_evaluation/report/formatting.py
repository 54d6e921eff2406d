"""Numbers as text, with three digits and never an exponent."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from priorsvm._expressions.formula import Amount, Formula

_DIGITS = 3
_DECIMALS = 12  # anything smaller is rounding error
_MIN_SHARE = 1e-5  # that is written out
_MAX_SHARE = 0.999


class Estimate(NamedTuple):
    """A value and its 95% confidence interval."""

    value: float
    low: float
    high: float


def count(value: float) -> str:
    """A whole number."""
    return f"{round(value):,}".replace("-", "−")


def number(value: float) -> str:
    """Three significant digits."""
    if abs(value) >= 10 ** (_DIGITS - 1):
        return count(float(f"{value:.{_DIGITS}g}"))
    cleaned = round(float(value), _DECIMALS) + 0.0  # which also turns −0 into 0
    text = np.format_float_positional(cleaned, _DIGITS, fractional=False, trim="-")
    return text.replace("-", "−")


def amount(stated: Amount) -> str:
    """A stated cost, with all its digits."""
    return stated.text if isinstance(stated, Formula) else f"{stated:,.15g}"


def percent(share: float) -> str:
    """A share, which reads 0% or 100% only if it is."""
    share = round(float(share), _DECIMALS)
    if 0 < share < _MIN_SHARE:
        return f"under {number(100 * _MIN_SHARE)}%"
    if _MAX_SHARE < share < 1:
        return f"over {number(100 * _MAX_SHARE)}%"
    return f"{number(100 * share)}%"


def in_thousand(share: float) -> str:
    """How many of 1,000 cases. A few get a decimal, so that a rare class does not read as none."""
    cases = 1000 * share
    return count(cases) if abs(cases) >= 10 else number(float(f"{cases:.2g}"))


def likely(estimate: Estimate, show: Callable[[float], str] = number) -> str:
    value, low, high = map(show, estimate)
    return f"{value} (likely {low} to {high})"


def value_range(values: np.ndarray, show: Callable[[float], str] = number) -> str:
    """One value, or "minimum to maximum"."""
    return " to ".join(dict.fromkeys([show(values.min()), show(values.max())]))


def options(command: str) -> list[str]:
    """The parts of a command, within which a line should not wrap."""
    return re.split(" (?='?--)", command)


def quoted(name: object) -> str:
    """A class, an action or a model, set off from the words around it."""
    return f"“{name}”"
