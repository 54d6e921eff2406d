"""Numbers as a reader wants them: three digits, and never an exponent."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

THOUSAND = 1000  # rows, to which costs and counts are scaled
_DIGITS = 3
_DECIMALS = 12  # anything smaller is left over from rounding
_RAREST = 1e-5  # the least share that is spelt out
_COMMONEST = 0.999


def count(value: float) -> str:
    """A whole number."""
    return f"{round(value):,}".replace("-", "−")


def amount(value: float) -> str:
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
    if 0 < share < _RAREST:
        return f"under {amount(100 * _RAREST)}%"
    if _COMMONEST < share < 1:
        return f"over {amount(100 * _COMMONEST)}%"
    return f"{amount(100 * share)}%"


def in_thousand(share: float) -> str:
    """How many of 1,000 rows. A few get a decimal, so that a rare class does not read as none."""
    rows = THOUSAND * share
    if abs(rows) >= 10:
        return count(rows)
    return amount(float(f"{rows:.2g}"))


def per_thousand(cost: float) -> str:
    """The cost of 1,000 rows, from that of one."""
    return amount(THOUSAND * cost)


def span(values: np.ndarray, show: Callable[[float], str]) -> str:
    """One value, or "least to most"."""
    return " to ".join(dict.fromkeys([show(values.min()), show(values.max())]))


def quoted(name: object) -> str:
    """A class or an action, set off from the words around it."""
    return f"“{name}”"
