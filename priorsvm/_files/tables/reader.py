"""From a file to a frame: name the columns, drop what is no row, and read each column."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Set
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from priorsvm._data.checks import listing
from priorsvm._data.readings import CODE, DATE, NUMBER, Reading
from priorsvm._files.atomic import PathLike
from priorsvm._files.decoding import opened
from priorsvm._files.tables import dates
from priorsvm._files.tables.columns import Column, PlainColumn, Problem, column_of
from priorsvm._files.tables.formats import Hints, source_of
from priorsvm._files.tables.grid import CELLS, FILLER
from priorsvm._files.tables.numbers import (
    NO_NUMBER,
    dressed_numbers,
    is_number,
    matching,
    proven_marks,
)
from priorsvm._files.tables.workbook import UNCALCULATED
from priorsvm._runtime.notices import warn
from priorsvm.exceptions import DataWarning, FileError

TOTAL = re.compile(r"(grand |sub-?)?totals?:?|sum(me)?:?|gesamt:?", re.IGNORECASE)
_ROUNDING = 0.01  # by which a sum of shown values may be off


@dataclass(frozen=True, eq=False)
class Contents:
    """A table, with line numbers as its index. A column that has a problem is left as text."""

    frame: pd.DataFrame
    readings: dict[str, Reading]
    problems: dict[str, Problem]
    proven: set[str]  # the decimal marks and date orders that the cells themselves show


def read_whole(
    path: PathLike,
    hints: Hints,
    kind_of: Callable[[str], str | None],
    finds_dates: bool,
    expected: Collection[str] = (),
) -> tuple[Contents, bool]:
    """The table, and whether it lacks a header. `expected` are names that it should have."""
    with opened(path) as stream:
        source = source_of(stream, hints, dict.fromkeys(expected), whole=True)
        cells = pd.concat([*source.batches] or [pd.DataFrame()])
        is_unnamed = source.names is not None and not any(source.names)
        if source.names is not None and len(cells):
            is_empty = empty_rows(cells)
            cells = without_total(cells[~is_empty] if is_empty.any() else cells)
            cells = _named(cells, source.names)
        if cells.empty:
            raise FileError("it has no rows.")
        cells = as_expected(cells, expected)
    if is_unnamed:
        message = f"There is no header row, so the columns are called {listing(cells, 3)}."
        warn(message, DataWarning)
    known = {name: Reading(kind_of(name)) for name in cells}
    contents = contents_of(cells, known, hints, source.usual_mark, finds_dates)
    percent = [name for name, how in contents.readings.items() if how.unit == "%"]
    if percent and source.is_workbook:
        message = f"The percentages in {listing(percent)} are read as shown, so 12% is 12."
        warn(message, DataWarning)
    return contents, is_unnamed


def empty_rows(cells: pd.DataFrame) -> np.ndarray:
    is_empty = np.ones(len(cells), bool)
    for _, column in cells.items():
        candidates = column if is_empty.all() else column[is_empty]
        is_empty[is_empty] = candidates.fillna("").str.strip(FILLER) == ""
        if not is_empty.any():
            break
    return is_empty


def without_total(cells: pd.DataFrame, categories: Collection[str] = ()) -> pd.DataFrame:
    """Without a last row that has a word such as "Total", and otherwise only sums."""
    last = [cell.strip() for cell in cells.iloc[-1].fillna("")] if len(cells) > 2 else []
    words = [cell for cell in last if cell.lower() not in NO_NUMBER and not is_number(cell)]
    words = [word for word in words if word != UNCALCULATED]
    if len(words) != 1 or not TOTAL.fullmatch(words[0]) or words[0] in categories:
        return cells
    if (cells.iloc[:-1, last.index(words[0])] == words[0]).any():  # then it is a category too
        return cells
    numeric = (cells.iloc[:, at] for at, cell in enumerate(last) if is_number(cell))
    if UNCALCULATED not in last and not any(map(_ends_in_a_sum, numeric)):
        return cells
    message = f"Line {cells.index[-1]} says {words[0]!r}, so it was taken for sums and left out."
    warn(message, DataWarning)
    return cells.iloc[:-1]


def _ends_in_a_sum(column: pd.Series) -> bool:
    """The last number may exceed the sum of the others, which may be only the last batch."""
    mark = max(proven_marks(column.dropna()), default=".")
    *above, last = dressed_numbers(column.str.strip(), mark)
    return bool(abs(last) >= (1 - _ROUNDING) * abs(np.nansum(above)) > 0)


def _named(cells: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """With a name for each column, and without margins or a saved row index."""
    columns = [column for _, column in cells.items()]
    used = [
        at for at, name in enumerate(names) if name or matching(columns[at], r"(?s).*\S.*").any()
    ]
    kept = []
    for at in used if any(names) or not used else range(used[0], used[-1] + 1):
        column = columns[at]
        counts_rows = not names[at] and matching(column, " *[0-9]+ *").all() and column.is_unique
        if not (counts_rows and any(names)):
            kept.append(column.rename(names[at] or f"x{at - used[0]}"))
    return pd.concat(kept, axis=1) if kept else pd.DataFrame()


def as_expected(cells: pd.DataFrame, expected: Collection[str]) -> pd.DataFrame:
    """With the expected spelling for each name that differs from it only in case."""
    absent = {name.casefold(): name for name in expected if name not in cells}
    cells = cells.rename(
        columns=lambda own: own if own in expected else absent.get(own.casefold(), own)
    )
    for name in cells.columns[cells.columns.duplicated()]:
        raise FileError(f"the header has the name {name!r} twice. Rename one.")
    return cells


def contents_of(
    frame: pd.DataFrame,
    known: Mapping[str, Reading],
    hints: Hints,
    usual_mark: str | None,
    finds_dates: bool,
) -> Contents:
    """Read each column as far as is `known` already, and else as its cells suggest."""

    def examined(name: str) -> PlainColumn | Column:
        cells = frame[name].astype(CELLS)
        return column_of(cells, known[name].kind, hints.decimal, finds_dates)

    values = {name: _as_it_came(column, known[name].kind) for name, column in frame.items()}
    parsed = [name for name in frame if _needs_parsing(frame[name], known[name].kind, finds_dates)]
    with ThreadPoolExecutor(pa.cpu_count()) as threads:  # Arrow lets go of the interpreter
        columns = dict(zip(parsed, threads.map(examined, parsed), strict=True))

    proven: dict[str, set[str]] = defaultdict(set)
    changed: dict[str, set[str]] = defaultdict(set)
    for name, column in columns.items():
        proven[column.kind] |= column.proven
        changed[column.kind] |= column.proven - {known[name].convention}
    given = {NUMBER: hints.decimal, DATE: hints.date_order}
    readings = {}
    problems = {}
    for name, column in columns.items():
        convention = _first_certain(
            {given.get(column.kind)},
            {max(column.proven, default=None)},
            changed[column.kind],  # other columns show that this file is written another way
            {known[name].convention},
            proven[column.kind],
            {usual_mark if column.kind == NUMBER else None},
        )
        try:
            read, readings[name] = column.read(convention)
            values[name] = read.set_axis(frame.index)
        except Problem as problem:
            problems[name] = problem
    return Contents(
        pd.DataFrame(values, copy=False), readings, problems, set().union(*proven.values())
    )


def _as_it_came(column: pd.Series, kind: str | None) -> pd.Series:
    """Formats with types of their own keep them, unless the column is to hold codes."""
    is_typed = column.dtype != CELLS and pd.api.types.infer_dtype(column) != "mixed"  # as lists are
    return column.astype("category") if kind == CODE and is_typed else column


def _needs_parsing(column: pd.Series, kind: str | None, finds_dates: bool) -> bool:
    """Formats with types of their own may still hold numbers or dates as text."""
    if column.dtype == CELLS:
        return True
    if not pd.api.types.is_string_dtype(column.dropna()):
        return False
    if kind is None and finds_dates:
        return bool(matching(column.dropna().astype(CELLS), dates.DATE).all())
    return kind in (NUMBER, DATE)


def _first_certain(*evidence: Set[str | None]) -> str | None:
    """The convention that the strongest evidence points to, unless it points to both."""
    strongest = next((found for found in evidence if found - {None}), {None})
    return next(iter(strongest)) if len(strongest) == 1 else None
