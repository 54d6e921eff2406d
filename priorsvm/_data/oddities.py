"""Signs that a column is not what it would be taken for."""

from __future__ import annotations

import unicodedata

import numpy as np
import pandas as pd
from scipy import sparse

from priorsvm._data.bands import MOST_BANDS, band_of
from priorsvm._data.checks import listing
from priorsvm._data.encoder import MOST_CATEGORIES
from priorsvm._data.frames import as_pandas, is_categorical
from priorsvm._data.summary import Summary
from priorsvm._data.table import Table, TableLike
from priorsvm._data.times import span_in_words
from priorsvm._runtime.notices import warn
from priorsvm.exceptions import DataWarning, InputError

# Text is taken for numbers with stray words if few of its rows, or of its values, are words.
_MOST_STRAY_SHARE = 0.2
_NUMBERS_PER_STRAY_WORD = 5
_FEW_CATEGORIES = 20  # so few are no sign of an identifier, however short the table

WILD_VALUE = ".*That distorts its mean and scale"  # matches the warning
_SUSPECT_DEVIATIONS = 5
_TAIL = 0.02  # of the rows at each end, which are left out of a column's usual span
_ROWS_FOR_THE_SPAN = 1000  # at least; of twice as many or more, it is taken from a sample
_WILD_SPANS = 200  # skewed real columns come some tens of spans out


def refuse_stray_words(X: TableLike, table: Table) -> None:
    """A column of numbers with a stray word in it must not quietly become categories."""
    for name, values in table._texts.items():
        row = _stray_word(values)
        if row is not None and not _is_declared_categorical(X, table.columns.index(name)):
            raise InputError(
                f"Column {name!r} holds numbers, but also {values[row]!r} in row {row} (counting "
                "from 0). Correct that value or make it NaN; if the column is meant as categories, "
                'give it a categorical type, as with .astype("category") in pandas.'
            )


def _stray_word(values: pd.Categorical) -> int | None:
    """The first row with a word, if the column is mostly numbers. Bands are no stray words."""
    categories = pd.Series(values.categories, dtype=object)
    is_word = pd.to_numeric(categories, errors="coerce").isna().to_numpy()
    has_word = np.append(is_word, False)[values.codes]  # a gap's code is −1
    if is_word.all() or not has_word.any():
        return None
    in_few_rows = has_word.mean() <= _MOST_STRAY_SHARE
    among_many_numbers = (~is_word).sum() >= _NUMBERS_PER_STRAY_WORD * is_word.sum()
    if not (in_few_rows or among_many_numbers):
        return None
    if len(categories) <= MOST_BANDS:
        is_stray = is_word & categories.map(band_of).isna().to_numpy()
        has_word = np.append(is_stray, False)[values.codes]
    return int(np.argmax(has_word)) if has_word.any() else None


def _is_declared_categorical(X: TableLike, position: int) -> bool:
    X = as_pandas(X)
    return isinstance(X, pd.DataFrame) and is_categorical(X.iloc[:, position])


def looks_like_names(categories: int, rows: int) -> bool:
    return categories > max(rows / 2, _FEW_CATEGORIES)


def warn_of_odd_categories(table: Table) -> None:
    """Point out spellings that look alike, and columns that look like identifiers."""
    for name, values in table._texts.items():
        categories = values.categories
        folded = pd.Index([_folded(category) for category in categories])
        alike = categories[folded.duplicated(keep=False)]
        if len(alike):
            warn(
                f"Column {name!r} has the spellings {listing(alike)}, which count as different "
                "categories. Make them one if they mean the same.",
                DataWarning,
            )
        if looks_like_names(len(categories), len(table)):
            fate = "each of which becomes a category"
            if len(categories) > MOST_CATEGORIES:
                fate = "so few of them repeat"
            warn(
                f"Column {name!r} has {len(categories)} different texts in {len(table)} "
                f"rows, {fate}. Drop it if it is an identifier or a date.",
                DataWarning,
            )


def warn_of_wild_values(table: Table, summary: Summary) -> None:
    """Point out a value so far from the rest that it sets its column's mean and scale."""
    if sparse.issparse(table._numbers):
        return
    ranges = summary.ranges
    furthest = np.maximum(ranges.high - summary.mean, summary.mean - ranges.low)
    # This test is free, and spares nearly every column the quantiles.
    suspects = furthest**2 * summary.weight > _SUSPECT_DEVIATIONS**2 * summary.scatter
    positions = np.flatnonzero(suspects)
    if not len(positions):
        return
    lows, highs = _usual_spans(table._numbers, positions)
    below = lows - ranges.low[positions]
    above = ranges.high[positions] - highs
    is_wild = (lows < highs) & (_WILD_SPANS * (highs - lows) < np.maximum(below, above))
    for at in np.flatnonzero(is_wild):
        name = list(table._positions)[positions[at]]
        low, high = lows[at], highs[at]
        wild = (ranges.low if below[at] >= above[at] else ranges.high)[positions[at]]
        clock = table._clocks.get(name)
        warn(
            f"Column {name!r} runs from {span_in_words(low, high, clock)} in nearly all rows, "
            f"but also has {span_in_words(wild, wild, clock).split(' to ')[0]}. That distorts "
            "its mean and scale. If it is a slip or stands for a gap, make it missing.",
            DataWarning,
        )


def _usual_spans(numbers: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """A row of these columns' low ends and a row of their high ends, without the tails."""
    sample = numbers[:: max(len(numbers) // _ROWS_FOR_THE_SPAN, 1)]
    ordered = np.sort(sample.T[positions])  # gaps come last
    last = len(sample) - 1 - np.isnan(ordered).sum(axis=1)
    places = np.rint([_TAIL * last, (1 - _TAIL) * last]).astype(np.intp)
    return ordered[np.arange(len(positions)), places]


def _folded(text: str) -> str:
    """The text without the differences that a reader would overlook."""
    return unicodedata.normalize("NFKC", text).casefold().strip(" .")
