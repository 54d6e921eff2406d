"""Text that names bands of numbers, such as 1, 2, 3 and ">4", or "<18", "18-64" and "65+"."""

import math
import re
import sys
from collections.abc import Collection
from itertools import pairwise

MAX_INTERVALS = 30  # more are measurements with a stray "<0.5", and would make poor categories

Band = tuple[float, float]  # its lowest and its highest number

_NUMBER = r"(-?\d+(?:\.\d+)?)"
_SINGLE = re.compile(_NUMBER)
_BETWEEN = re.compile(rf"{_NUMBER} ?(?:-|–|to) ?{_NUMBER}")
_ABOVE = re.compile(
    rf"(?:>=?|≥|over|above|more than|at least) ?{_NUMBER}"
    rf"|{_NUMBER} ?(?:\+|(?:or |and )?(?:more|over|above))"
)
_BELOW = re.compile(
    rf"(?:<=?|≤|under|below|less than|up to|at most) ?{_NUMBER}"
    rf"|{_NUMBER} (?:or|and) (?:less|fewer|under|below)"
)
_INCLUDES_ITS_END = re.compile(r"[+=≥≤]|\b(?:or|and|at|up to)\b", re.IGNORECASE)
_BEYOND_ALL = {
    "more": (sys.float_info.max, math.inf),
    "less": (-math.inf, -sys.float_info.max),
    "fewer": (-math.inf, -sys.float_info.max),
}


def parse_interval(text: str) -> Band | None:
    """The numbers that the text stands for, if it is a number or a band."""
    text = text.strip().lower()
    if _SINGLE.fullmatch(text):
        return float(text), float(text)
    if found := _BETWEEN.fullmatch(text):
        low, high = map(float, found.groups())
        return (low, high) if low < high else None
    if found := _ABOVE.fullmatch(text):
        return float(found[1] or found[2]), math.inf
    if found := _BELOW.fullmatch(text):
        return -math.inf, float(found[1] or found[2])
    return _BEYOND_ALL.get(text)


def are_interval_labels(categories: Collection[str]) -> bool:
    """Whether the categories are a few numbers and bands, and not just numbers."""
    if len(categories) > MAX_INTERVALS or not all(map(parse_interval, categories)):
        return False
    return not all(_SINGLE.fullmatch(category.strip()) for category in categories)


def band_order(categories: Collection[str]) -> tuple[str, ...]:
    """Bands from the lowest up. Those that share more than an end have no order."""
    if not are_interval_labels(categories):
        return ()
    ranked = sorted((band, text) for text in categories if (band := parse_interval(text)))
    for (lower, _), (upper, _) in pairwise(ranked):
        if lower == upper or lower[1] > upper[0]:
            return ()
    return tuple(text for _, text in ranked)


def homes_in_bands(values: Collection[str], bands: Collection[str]) -> dict[str, str]:
    """The band for each number that is no category itself, but lies clearly in just one."""
    if not are_interval_labels(bands):
        return {}
    homes = {}
    for value in set(values).difference(bands):
        if _SINGLE.fullmatch(value):
            holding = [text for text in bands if _holds(text, float(value))]
            if len(holding) == 1:
                homes[value] = holding[0]
    return homes


def _holds(text: str, number: float) -> bool:
    """The number 4 is in "4+" and in "2-4", but not in ">4" or "under 4"."""
    band = parse_interval(text)
    assert band
    low, high = band
    includes_its_ends = math.isfinite(high - low) or bool(_INCLUDES_ITS_END.search(text))
    return low < number < high or (includes_its_ends and number in band)
