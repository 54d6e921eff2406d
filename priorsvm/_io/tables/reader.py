"""From a file to a frame: name the columns, and read each."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import pandas as pd

from priorsvm._data.checks import check_choice, listing, suggestion
from priorsvm._data.readings import CODE, CONVENTIONS, DATE, NUMBER, ColumnFormat, attach_formats
from priorsvm._estimators.base import KernelModel
from priorsvm._io.filesystem import PathLike, open_binary
from priorsvm._io.tables.columns import Problem, columns_of
from priorsvm._io.tables.formats import Hints, Known, as_expected, source_of
from priorsvm._io.tables.grid import empty_rows
from priorsvm._io.tables.recall import Recall
from priorsvm._warnings import warn
from priorsvm.exceptions import DataWarning, FileError


@dataclass(frozen=True, eq=False)
class Contents:
    """A table, with line numbers as its index. A column that has a problem is left as text."""

    frame: pd.DataFrame
    readings: dict[str, ColumnFormat]
    problems: dict[str, Problem]
    is_unnamed: bool  # for want of a header


def read_table(
    path: PathLike,
    *,
    header: bool | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    text_columns: Collection[str] | Callable[[str], bool] = (),
    na_values: object = None,
    dates: bool | str = True,
    like: KernelModel | None = None,
) -> pd.DataFrame:
    """Read delimited text (also gzipped), xlsx, ARFF, Parquet, Stata, SAS or LIBSVM format.

    Each option is worked out from the file unless given. Where the file is ambiguous, or a column
    of numbers holds a stray word, a `FileError` names each such column, its line and the remedy.

    Parameters
    ----------
    path : path
    header : bool, optional
        Without a header the columns are `x0`, `x1`, … A LIBSVM file has `label`, `x1`, `x2`, …
    separator : str, optional
        One character; a space stands for any run of blanks.
    decimal : {".", ","}, optional
    encoding : str, optional
    sheet : str, optional
        Needed if a workbook has several sheets with tables.
    text_columns : list of str, or a test on names
        Columns to keep as they were typed, even if a cell looks like a number or says "NA".
    na_values : scalar, list, or dict of them by column, optional
        Further values that mean missing, such as -9. A model fitted on the table remembers them.
    dates : bool, "day-first" or "month-first", default True
        Name the order if the file has only dates such as 01/02/2024. False leaves dates as text.
    like : fitted model, optional
        Read new rows for this model: each of its columns as in training, and any other as text.
    """
    if decimal is not None:
        check_choice("decimal", decimal, CONVENTIONS[NUMBER])
    order = None if isinstance(dates, bool) else check_choice("dates", dates, CONVENTIONS[DATE])
    by_column = na_values if isinstance(na_values, Mapping) else {None: na_values}
    hints = Hints(header, separator, decimal, encoding, sheet, order, by_column, bool(dates))
    if like is not None:
        return Recall(like, hints).table(path)

    listed = [text_columns] if isinstance(text_columns, str) else text_columns
    is_text = listed if callable(listed) else listed.__contains__
    contents = read_whole(
        path, hints, lambda name: ColumnFormat(CODE if is_text(name) else None), ()
    )
    problems = [str(problem) for problem in contents.problems.values()]
    for name in [*by_column, *(() if callable(listed) else listed)]:
        if name is not None and name not in contents.frame:
            hint = suggestion(str(name), list(contents.frame))
            problems.append(f"It has no column {name!r}. {hint}")
    if problems:
        raise FileError(f"Cannot read {path}: " + "\n".join(problems))
    frame = contents.frame.reset_index(drop=True)
    attach_formats(frame, contents.readings)
    return frame


def read_whole(path: PathLike, hints: Hints, known: Known, expected: Collection[str]) -> Contents:
    """`expected` are names that the table should have."""
    with open_binary(path) as stream:
        source = source_of(stream, hints, expected, known)
        cells = pd.concat(source.batches)
        if source.names:
            cells = _named(cells[~empty_rows(cells)], source.names)
        if cells.empty:
            raise FileError("it has no values.")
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
            values[name] = column.read(both & proven or both & usual)
            readings[name] = column.reading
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
