"""Signs that a column is not what it would be taken for."""

from __future__ import annotations

import numpy as np
import pandas as pd

from priorsvm._data.bands import MAX_INTERVALS, parse_interval
from priorsvm._data.checks import listing
from priorsvm._data.columns import normalised
from priorsvm._data.frames import as_pandas, has_categorical_dtype
from priorsvm._data.ranges import ColumnRanges
from priorsvm._data.summary import TableSummary
from priorsvm._data.table import Table, TableLike
from priorsvm._data.times import format_range
from priorsvm._data.wild import MAX_SENTINELS, Histogram, format_values
from priorsvm._warnings import warn
from priorsvm.exceptions import DataWarning, InputError

# Text is taken for numbers with stray words if few of its rows, or of its values, are words.
_MOST_STRAY_SHARE = 0.2
_NUMBERS_PER_STRAY_WORD = 5
_FEW_CATEGORIES = 20  # so few are no sign of an identifier, however short the table


def refuse_stray_text(X: TableLike, table: Table) -> None:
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
    if len(categories) <= MAX_INTERVALS:
        is_stray = is_word & categories.map(parse_interval).isna().to_numpy()
        has_word = np.append(is_stray, False)[values.codes]
    return int(np.argmax(has_word)) if has_word.any() else None


def _is_declared_categorical(X: TableLike, position: int) -> bool:
    X = as_pandas(X)
    return isinstance(X, pd.DataFrame) and has_categorical_dtype(X.iloc[:, position])


def looks_like_identifier(categories: int, rows: int) -> bool:
    return categories > max(rows / 2, _FEW_CATEGORIES)


def warn_of_suspect_categories(table: Table) -> None:
    """Point out spellings that look alike, and columns that look like identifiers."""
    for name, values in table._texts.items():
        categories = values.categories
        warn_of_similar_spellings(f"Column {name!r}", categories)
        if looks_like_identifier(len(categories), len(table)):
            warn(
                f"Column {name!r} has {len(categories)} different texts in {len(table)} "
                f"rows, so few of them repeat. Drop it if it is an identifier or a date.",
                DataWarning,
            )


def warn_of_similar_spellings(subject: str, categories: pd.Index) -> None:
    """Point out categories that differ only in letter case or spacing."""
    alike = categories[categories.astype(str).map(normalised).duplicated(keep=False)]
    if len(alike):
        warn(
            f"{subject} has the spellings {listing(alike)}, which count as different categories. "
            "Make them one if they mean the same.",
            DataWarning,
        )


def warn_of_sentinels(subject: str, values: np.ndarray) -> None:
    """Name what look like codes among numbers that are no features, and so are used as given."""
    for wild in Histogram.of(values, np.ones(len(values))).wild(subject):
        if len(np.unique(codes := values[wild.among(values)])) <= MAX_SENTINELS:
            warn(
                f"{subject} has {format_values(codes)} in {len(codes):,} rows, far from its other values. "
                "If that stands for unknown, correct or drop those rows.",
                DataWarning,
            )


def warn_of_outliers(table: Table, summary: TableSummary) -> None:
    """Name the wild values that the table's summary leaves out."""
    for wild in summary.wild:
        warn_of_column_outliers(table, summary.ranges, wild.column, table[wild.column][wild(table)])


def warn_of_column_outliers(
    layout: Table, ranges: ColumnRanges, name: str, codes: np.ndarray
) -> None:
    """Name these wild values of a column. `ranges` are of the usual values."""
    position = layout._positions[name]
    clock = layout._clocks.get(name)
    usual = format_range(ranges.low[position], ranges.high[position], clock)
    warn(
        f"Column {name!r} runs from {usual}, but also has {format_values(codes, clock)}. Such wild "
        "values have no say in the column's mean and scale. If they stand for unknown, make them "
        "missing, as with na_values. If they are real amounts, take the column's logarithm.",
        DataWarning,
    )
