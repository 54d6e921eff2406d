"""Tables in files: `formats` gives cells, `reader` makes values, and `recall` does it again."""

from collections.abc import Callable, Collection, Mapping

import pandas as pd

from priorsvm._data.checks import check_choice, suggestion
from priorsvm._data.readings import (
    CODE,
    CONVENTIONS,
    DATE,
    NUMBER,
    Reading,
    as_na_values,
    note_readings,
)
from priorsvm._estimators.base import KernelModel
from priorsvm._files.atomic import PathLike
from priorsvm._files.tables.formats import Hints
from priorsvm._files.tables.reader import read_whole
from priorsvm._files.tables.recall import Recall
from priorsvm.exceptions import FileError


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
    codes = {name: as_na_values(given) for name, given in by_column.items()}
    hints = Hints(header, separator, decimal, encoding, sheet, order, codes, bool(dates))
    if like is not None:
        return Recall(like, hints).table(path)

    listed = [text_columns] if isinstance(text_columns, str) else text_columns
    is_text = listed if callable(listed) else listed.__contains__
    contents = read_whole(path, hints, lambda name: Reading(CODE if is_text(name) else None), ())
    problems = [str(problem) for problem in contents.problems.values()]
    for name in [*filter(None, codes), *(() if callable(listed) else listed)]:
        if name not in contents.frame:
            problems.append(f"It has no column {name!r}. {suggestion(name, list(contents.frame))}")
    if problems:
        raise FileError(f"Cannot read {path}: " + "\n".join(problems))
    frame = contents.frame.reset_index(drop=True)
    note_readings(frame, contents.readings)
    return frame
