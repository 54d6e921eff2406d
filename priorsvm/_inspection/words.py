"""The main reasons for each prediction, in words that a letter could use."""

from __future__ import annotations

import numpy as np
import pandas as pd

from priorsvm._data.columns import DURATION, as_times
from priorsvm._data.encoder import Encoder
from priorsvm._data.table import Table
from priorsvm._inspection.explanation import BOUNDS, own_name

_LEAST_PUSH = 1e-9  # a smaller term is rounding
_IN_FULL = 1e4  # from here on, six digits would cut the cents off


def reasons_in_words(
    explained: pd.DataFrame, encoder: Encoder, table: Table, towards: np.ndarray, count: int
) -> dict[str, list[str]]:
    """The columns reason_1, reason_2, …, which are empty once nothing more pushes a row its way.

    `towards` is +1 for each row whose prediction a higher score supports, and else −1.
    """
    # A bound can overrule all the columns, and must then not be passed off as their doing.
    bounds = own_name(BOUNDS, encoder.columns)
    names = [name for name in (*encoder.columns, bounds) if name in explained]
    pushes = explained[names].to_numpy() * towards[:, None]
    ranked = np.argsort(-pushes, axis=1, kind="stable")[:, :count]
    is_reason = np.take_along_axis(pushes, ranked, axis=1) > _LEAST_PUSH

    reasons = np.full((len(table), count), "", dtype=object)
    for column, name in enumerate(names):
        rows, ranks = np.nonzero(is_reason & (ranked == column))
        if name == bounds:
            reasons[rows, ranks] = "a stated rule limits the risk in such cases"
        elif len(rows):
            reasons[rows, ranks] = _facts(name, encoder, table[rows])
    return {f"reason_{rank + 1}": reasons[:, rank].tolist() for rank in range(count)}


def _facts(name: str, encoder: Encoder, table: Table) -> list[str]:
    """What each row has in this column. A gap is called one, whatever it was filled with."""
    cells = zip(_values_in_words(name, encoder, table), table.is_missing(name), strict=True)
    return [f"{name} is {'not given' if is_gap else value}" for value, is_gap in cells]


def _values_in_words(name: str, encoder: Encoder, table: Table) -> list[str]:
    values = table[name]
    if name in encoder.categories:
        return values.tolist()
    if (clock := encoder.time_types.get(name)) == DURATION:
        return [f"{days:g} days" for days in values]
    if clock:
        moments = as_times(values, clock).strftime("%Y-%m-%d %H:%M")
        return [moment.removesuffix(" 00:00") for moment in moments]

    position = table.numeric_columns.index(name)
    ranges = encoder.ranges
    shown = [f"{value:.15g}" if abs(value) >= _IN_FULL else f"{value:.6g}" for value in values]
    if (ranges.low[position], ranges.high[position]) == (0, 1):  # as for yes and no
        return shown
    mean = encoder.fill[position]
    average = f"{mean:.0f}" if abs(mean) >= 100 else f"{mean:.3g}"
    return [f"{value} (the average is {average})" for value in shown]
