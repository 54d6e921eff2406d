"""Read a table from any of the usual formats, which is told by content and not by name."""

from __future__ import annotations

import io
import re
import zipfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

import numpy as np
import pandas as pd

from priorsvm._data.checks import check_choice, listing, suggestion
from priorsvm._files.atomic import PathLike
from priorsvm._files.cells import Column
from priorsvm._files.decoding import MOST_BYTES, decode, read_bytes
from priorsvm._files.grid import Line, find_table, split_text
from priorsvm.exceptions import FileError

_ARFF = re.compile(r"^[ \t]*@relation\b", re.IGNORECASE | re.MULTILINE)
_LIBSVM = re.compile(r"^[-+]?[0-9.]+(?:[ \t]+[0-9]+:[-+0-9.eE]+)+[ \t]*(?:#.*)?$", re.MULTILINE)
_MOST_CELLS = 200_000_000


def read_table(
    path: PathLike,
    *,
    header: bool | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    text_columns: Collection[str] | Callable[[str], bool] = (),
) -> pd.DataFrame:
    """Read delimited text (also gzipped), xlsx, ARFF, Parquet or LIBSVM format.

    Each option is worked out from the file unless given. Where the file is ambiguous, or a column
    of numbers holds a stray word, a `FileError` names the line and the remedy.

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
        Columns to keep as categories even if they look like numbers.
    """
    if decimal is not None:
        check_choice("decimal", decimal, [".", ","])
    listed = [text_columns] if isinstance(text_columns, str) else text_columns
    is_text = listed if callable(listed) else listed.__contains__
    content = read_bytes(path)
    binary = content.startswith((b"PAR1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"))
    text = "" if binary else decode(content, path, encoding)
    try:
        if content.startswith(b"\xd0\xcf"):
            raise FileError(
                "it is an old .xls workbook, or has a password. Save it as xlsx or CSV."
            )
        if binary and content.startswith(b"PK"):
            frame = _from_lines(_workbook_lines(content, sheet), header, decimal, ".", is_text)
        elif binary:
            with _reading("Parquet"):
                frame = pd.read_parquet(io.BytesIO(content))
            frame = frame.reset_index(drop=not any(frame.index.names)).rename(columns=str)
        elif _ARFF.search(text):
            frame = _from_arff(text)
        elif separator is None and _LIBSVM.search(text[: 2**20]):
            frame = _from_libsvm(text)
        else:
            lines, separator = split_text(text, separator)
            frame = _from_lines(lines, header, decimal, "." if separator in ", " else None, is_text)
        if frame.empty:
            raise FileError("it has no rows.")
        for name in () if callable(listed) else listed:
            if name not in frame:
                raise FileError(f"it has no column {name!r}. {suggestion(name, list(frame))}")
    except FileError as error:
        raise FileError(f"Cannot read {path}: {error}") from None
    for name in filter(is_text, frame.columns):
        frame[name] = frame[name].astype("category")
    return frame


@contextmanager
def _reading(kind: str) -> Iterator[None]:
    """Other libraries' readers raise all sorts of errors on a damaged file."""
    try:
        yield
    except FileError:
        raise
    except Exception as error:
        try:
            cause = " ".join(str(error).split())[:200]
        except (TypeError, ValueError):  # the ARFF reader formats the offending text into its own
            cause = f"line {getattr(error, 'line', '?')}"
        raise FileError(f"it is not a valid {kind} file ({cause}).") from None


def _from_lines(
    lines: list[Line],
    header: bool | None,
    decimal: str | None,
    usual_mark: str | None,
    is_text: Callable[[str], bool],
) -> pd.DataFrame:
    grid = find_table(lines, header)
    columns = [
        Column(name, cells, grid.line_numbers, is_text(name))
        for name, cells in zip(grid.names, grid.columns, strict=True)
    ]
    if marks := set().union(*(column.marks for column in columns)):
        usual_mark = marks.pop() if len(marks) == 1 else None
    frame = pd.DataFrame({column.name: column.series(decimal, usual_mark) for column in columns})
    if not grid.has_header:
        frame.attrs["layout"] = "unnamed"
    return frame


def _workbook_lines(content: bytes, sheet: str | None) -> list[Line]:
    from openpyxl import load_workbook

    with _reading("xlsx"):
        if (
            sum(item.file_size for item in zipfile.ZipFile(io.BytesIO(content)).infolist())
            > MOST_BYTES
        ):
            raise FileError(f"it unpacks to more than {MOST_BYTES:,} bytes, which is the limit.")
        sheets = {}
        for page in load_workbook(io.BytesIO(content), read_only=True, data_only=True).worksheets:
            page.reset_dimensions()  # some writers state a wrong size, which would cut rows off
            rows = [[_spelled(value) for value in row] for row in page.iter_rows(values_only=True)]
            width = max(map(len, rows), default=0)
            sheets[page.title] = [
                (at, row + [""] * (width - len(row))) for at, row in enumerate(rows, 1) if any(row)
            ]
    if sheet is not None:
        if sheet not in sheets:
            raise FileError(f"it has no sheet {sheet!r}. {suggestion(sheet, list(sheets))}")
        return sheets[sheet]
    tables = [
        name
        for name, lines in sheets.items()
        if sum(sum(map(bool, cells)) > 1 for _, cells in lines) > 1
    ]
    if len(tables) > 1:
        raise FileError(
            f"it has tables in the sheets {listing(tables)}. Choose one with --sheet (sheet=)."
        )
    return sheets[tables[0]] if tables else max(sheets.values(), key=len, default=[])


def _spelled(value: object) -> str:
    text = "" if value is None else str(value).strip()
    # A stored 1.234 must not be open to a reading as one thousand and more.
    return (
        text + "0"
        if isinstance(value, float) and re.fullmatch(r"-?[0-9]+\.[0-9]{3}", text)
        else text
    )


def _from_arff(text: str) -> pd.DataFrame:
    import arff

    with _reading("ARFF"):
        parsed = arff.loads("\n".join(line.strip() for line in text.split("\n")))
        frame = pd.DataFrame(parsed["data"], columns=[name for name, _ in parsed["attributes"]])
        kinds = {
            name: float if kind in ("NUMERIC", "REAL", "INTEGER") else "category"
            for name, kind in parsed["attributes"]
        }
        return frame.astype(kinds)


def _from_libsvm(text: str) -> pd.DataFrame:
    from sklearn.datasets import load_svmlight_file

    with _reading("LIBSVM"):
        X, y = load_svmlight_file(io.BytesIO(text.encode()), zero_based=True)
    if X.shape[0] * X.shape[1] > _MOST_CELLS or X.shape[1] > 100_000:
        raise FileError(
            f"as a table it would have {X.shape[0]:,} by {X.shape[1]:,} cells. Load it with "
            "sklearn.datasets.load_svmlight_file, and give PriorSVC the sparse matrix."
        )
    first = int(0 not in X.indices)
    frame = pd.DataFrame(
        X[:, first:].toarray(), columns=[f"x{at}" for at in range(first, X.shape[1])]
    )
    frame.insert(0, "label", y.astype(np.int64) if np.isin(y, np.arange(-999, 1000)).all() else y)
    frame.attrs["layout"] = "sparse"
    return frame
