"""From a file to a frame: name the columns, and read each."""

from collections.abc import Collection
from dataclasses import dataclass

import pandas as pd

from priorsvm._data.checks import listing
from priorsvm._data.readings import Reading
from priorsvm._files.atomic import PathLike
from priorsvm._files.decoding import opened
from priorsvm._files.tables.columns import Problem, columns_of
from priorsvm._files.tables.formats import Hints, Known, source_of
from priorsvm._files.tables.grid import empty_rows
from priorsvm._runtime.notices import warn
from priorsvm.exceptions import DataWarning, FileError


@dataclass(frozen=True, eq=False)
class Contents:
    """A table, with line numbers as its index. A column that has a problem is left as text."""

    frame: pd.DataFrame
    readings: dict[str, Reading]
    problems: dict[str, Problem]
    is_unnamed: bool  # for want of a header


def read_whole(path: PathLike, hints: Hints, known: Known, expected: Collection[str]) -> Contents:
    """`expected` are names that the table should have."""
    with opened(path) as stream:
        source = source_of(stream, hints, expected, known)
        cells = pd.concat(source.batches)
        if source.names:
            cells = _named(cells[~empty_rows(cells)], source.names)
        if cells.empty:
            raise FileError("it has no rows.")
        cells = as_expected(cells, expected)
    if source.is_unnamed:
        message = f"There is no header row, so the columns are called {listing(cells, 3)}."
        warn(message, DataWarning)
    columns = columns_of(cells, known, hints)
    proven = set().union(*(column.proven for column in columns.values()))
    usual = {"."} & {source.usual_mark}  # semicolons are too weak a sign of decimal commas
    values, readings, problems = dict(cells.items()), {}, {}
    for name, column in columns.items():
        both = column.conventions
        try:
            values[name], readings[name] = (
                column.read(both & proven or both & usual),
                column.reading,
            )
        except Problem as problem:
            problems[name] = problem
    return Contents(pd.DataFrame(values, copy=False), readings, problems, source.is_unnamed)


def _named(cells: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """With a name for each column, and without margins or a saved row index."""
    used = [at for at, name in enumerate(names) if name or (cells[at] != "").any()]
    if any(names):
        numbered = [at for at in used if not names[at] and cells[at].str.isdecimal().all()]
        kept = [at for at in used if not (at in numbered and cells[at].is_unique)]
    else:
        kept = list(range(min(used, default=0), max(used, default=-1) + 1))
    return cells[kept].set_axis([names[at] or f"x{at - used[0]}" for at in kept], axis=1)


def as_expected(cells: pd.DataFrame, expected: Collection[str]) -> pd.DataFrame:
    """With the expected spelling for each name that differs from it only in case."""
    absent = {name.strip("'").casefold(): name for name in expected if name not in cells}
    cells = cells.rename(
        columns=lambda own: own if own in expected else absent.get(own.casefold(), own)
    )
    for name in cells.columns[cells.columns.duplicated()]:
        raise FileError(f"the header has the name {name!r} twice. Rename one.")
    return cells
