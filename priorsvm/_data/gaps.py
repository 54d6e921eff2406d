"""Finding a table's missing values, and refusing them where they are not to be filled."""

from __future__ import annotations

import numpy as np
import pandas as pd

from priorsvm._data.checks import listing
from priorsvm._data.table import Table, first_marked
from priorsvm.exceptions import InputError

_MOST_COLUMNS_SEARCHED = 200  # for further gaps to mention; sparse data can have millions


def missing_columns(table: Table, names: tuple[str, ...]) -> list[str]:
    """Those of the named columns that have a gap."""
    return [name for name in names if name in table.columns and pd.isna(table[name]).any()]


def first_missing(table: Table) -> tuple[str, int] | None:
    """The column and row of a missing value, if there is any."""
    if found := first_marked(table, np.isnan):
        return found
    for column, values in table._texts.items():
        if (values.codes < 0).any():
            return column, int(np.argmin(values.codes))
    return None


def require_complete(table: Table, name: str = "X") -> None:
    """Refuse a table with gaps, and say where they are."""
    table = table.features
    found = first_missing(table)
    if not found:
        return
    column, row = found
    where = f"column {column!r}, row {row} (counting from 0)"
    with_gaps = missing_columns(table, table.columns[:_MOST_COLUMNS_SEARCHED])
    if others := [other for other in with_gaps if other != column]:
        where += f", and others in {listing(others)}"
    raise InputError(
        f"{name} has a missing value (NaN) in {where}. Fill them in, drop the rows, or fit with "
        'missing="impute".'
    )
