"""Detect a file's format from its content, and read its rows in batches.

A batch is a frame. From text and workbooks its columns have `RAW_DTYPE`, and its index holds the
line numbers. The other formats have types of their own, and their rows are numbered from 1.
"""

import io
import re
import unicodedata
import zipfile
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cache
from itertools import chain, islice, tee
from typing import IO, Any, TypeVar

import numpy as np
import pandas as pd

from priorsvm._data.checks import listing, suggestion
from priorsvm._data.column_formats import (
    CODE,
    NUMBER,
    TEXT,
    ColumnFormat,
    as_na_values,
    mask_na_values,
)
from priorsvm._io.filesystem import MAX_BYTES, decode, peek
from priorsvm._io.tables.delimited import read_batches, read_blocks, sniff_dialect, split_lines
from priorsvm._io.tables.layout import (
    BATCH_CELLS,
    SNIFF_LINES,
    UNCALCULATED,
    Line,
    batch_lines,
    find_header,
)
from priorsvm._warnings import warn
from priorsvm.exceptions import DataWarning, FileError

_MAX_CELLS = 200_000_000
_MAX_COLUMNS = 100_000
_SIGNATURES = {
    "xlsx": rb"PK\x03\x04",
    "Parquet": rb"PAR1\x15",
    "Stata": rb"<stata_dta>|[f-s][\x01\x02]\x01\x00",
    "xport": rb"HEADER RECORD\*{7}LIB",
    "sas7bdat": rb"\x00{12}\xc2\xea\x81\x60",
    "an SPSS file": rb"\$FL[23]@",
    "an old .xls workbook, or has a password": rb"\xd0\xcf\x11\xe0",
}
_ARFF = re.compile(r"(?:[ \t]*(?:%.*)?\n)*+[ \t]*@relation\s", re.IGNORECASE)
_ARFF_DECLARATION = re.compile(
    r"""(?im)^[ \t]*(@attribute|@relation)[ \t]+"""
    r"""('(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|[^\s{]+)[ \t]*([a-z]*)(.*)"""
)
# liac-arff truncates an integer, which to Weka is any number, and has no dates.
_ARFF_TYPES = {"integer": "real", "numeric": "real", "real": "real", "date": "string"}
# Lines with a label alone, and then one with pairs such as 3:0.5.
_LIBSVM = re.compile(
    r"(?:[ \t]*(?:[-+.0-9]+[ \t]*)?(?:#.*)?\n)*+"
    r"[ \t]*[-+.\w]+(?:,[0-9]+)*(?:[ \t]+(?:qid|[0-9]+):\S+)+[ \t]*(?:#.*)?(?:\n|$)"
)

T = TypeVar("T")
FormatLookup = Callable[
    [str], ColumnFormat
]  # what is known of a column, by name, before it is read


@dataclass(frozen=True)
class ReaderOptions:
    """The user's options for reading a file. None means that it is detected."""

    header: bool | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    date_order: str | None = None
    na_values: Mapping[str | None, object] = field(default_factory=dict)  # None for all columns
    detect_dates: bool = True

    def apply_to(self, format_of: ColumnFormat, name: str) -> ColumnFormat:
        """The format of this column, with the missing-value codes and the sheet added."""
        given = (as_na_values(self.na_values.get(key)) for key in (None, name))
        codes = tuple(sorted({*chain(format_of.na_values, *given)}))
        return replace(format_of, na_values=codes, sheet=self.sheet or format_of.sheet)


@dataclass(frozen=True)
class RawTable:
    """An open file's batches of unparsed rows."""

    batches: Iterator[pd.DataFrame]
    names: list[str] | None = None  # of a grid's columns, with "" where there is none
    default_decimal: str | None = "."  # the decimal mark that goes with the separator
    is_sparse: bool = False  # so that a column that is absent holds zeros

    @property
    def is_unnamed(self) -> bool:
        return self.names is not None and not any(self.names)


def open_table(
    stream: IO[bytes],
    options: ReaderOptions,
    expected: Collection[str],
    format_of: FormatLookup,
    categories: Collection[str] | None = None,
) -> RawTable:
    """`expected` are names that the table should have. New rows come with a model's categories."""
    opening = peek(stream, 32)
    kind = next((kind for kind, mark in _SIGNATURES.items() if re.match(mark, opening)), None)
    if kind == "Parquet":
        return _typed_table(kind, _read_parquet(stream, in_batches=categories is not None))
    if kind == "Stata":
        return _typed_table(kind, _read_stata(stream.read(), options, format_of))
    if kind in ("xport", "sas7bdat"):
        return _typed_table(kind, _read_sas(kind, stream.read(), options.encoding, format_of))
    if kind == "xlsx":
        training_sheet = next(
            (sheet for name in expected if (sheet := format_of(name).sheet)), None
        )
        lines = _wrap_errors(kind, _read_workbook(stream, options.sheet, expected, training_sheet))
        top = list(islice(lines, SNIFF_LINES))
        names, above = find_header(top, options.header, expected)
        rows = (line for line in chain(top, lines) if line[0] > above)
        return RawTable(batch_lines(rows, names, categories or ()), names)
    if kind:
        raise FileError(f"it is {kind}. Save it as xlsx or CSV.")
    blocks = read_blocks(decode(stream, options.encoding))
    first = next(blocks, "")
    if _ARFF.match(first):
        return _typed_table("ARFF", _read_arff("".join([first, *blocks])))
    if options.separator is None and _LIBSVM.match(first):
        return _typed_table("LIBSVM", _read_libsvm("".join([first, *blocks])))
    has_one_column = first[: first.find("\n")] in expected  # whose values may hold commas
    first, dialect = sniff_dialect(first, options.separator or "\t" * has_one_column)
    blocks, ahead = tee(chain([first], blocks))
    top = list(islice(split_lines(ahead, dialect), SNIFF_LINES))
    names, above = find_header(top, options.header, expected)
    start = next((number for number, _ in top if number > above), above + 1)
    batches = read_batches(start, blocks, dialect, names, categories or ())
    return RawTable(batches, names, {",": ".", " ": ".", ";": ","}.get(dialect["delimiter"]))


def match_names(cells: pd.DataFrame, expected: Collection[str]) -> pd.DataFrame:
    """Rename the columns that differ from an expected name only in case."""
    absent = {name.strip("'").casefold(): name for name in expected if name not in cells}
    cells = cells.rename(
        columns=lambda own: own if own in expected else absent.get(own.casefold(), own)
    )
    for name in cells.columns[cells.columns.duplicated()]:
        raise FileError(f"the header has the name {name!r} twice. Rename one.")
    return cells


def _wrap_errors(kind: str, items: Iterator[T]) -> Iterator[T]:
    """Turn any error of another library's reader into a `FileError`."""
    try:
        yield from items
    except FileError:
        raise
    except Exception as error:
        # The ARFF reader formats the offending text into its message, which can itself fail.
        cause = f"line {error.line}" if hasattr(error, "line") else " ".join(str(error).split())
        raise FileError(f"it is not a valid {kind} file ({cause[:200]}).") from None


def _typed_table(kind: str, frames: Iterator[pd.DataFrame]) -> RawTable:
    def numbered(first: int = 1) -> Iterator[pd.DataFrame]:
        for frame in _wrap_errors(kind, frames):
            yield frame.set_axis(range(first, first + len(frame))).rename(columns=str)
            first += len(frame)
        if first == 1:
            raise FileError("it has no rows.")

    return RawTable(numbered(), is_sparse=kind == "LIBSVM")


def _read_sas(
    kind: str, content: bytes, encoding: str | None, format_of: FormatLookup
) -> Iterator[pd.DataFrame]:
    """Dates are dates unless numbers are expected, and times of day are seconds."""
    import pyreadstat

    read = pyreadstat.read_xport if kind == "xport" else pyreadstat.read_sas7bdat
    frame, _ = read(io.BytesIO(content), encoding=encoding, disable_datetime_conversion=True)
    dated, _ = read(io.BytesIO(content), encoding=encoding, dates_as_pandas_datetime=True)
    days = [name for name in dated.select_dtypes("datetime") if format_of(name).kind != NUMBER]
    yield frame.assign(**dated[days]).replace("", None)


def _read_stata(
    content: bytes, options: ReaderOptions, format_of: FormatLookup
) -> Iterator[pd.DataFrame]:
    """Only pandas knows all of Stata's dates, and only pyreadstat maps labels to columns."""
    import pyreadstat

    frame = pd.read_stata(io.BytesIO(content), convert_categoricals=False).replace("", None)
    _, metadata = pyreadstat.read_dta(io.BytesIO(content), metadataonly=True)
    for name, labels in metadata.variable_value_labels.items():
        column_format = options.apply_to(format_of(name), name)
        frame[name] = mask_na_values(frame[name], column_format.na_values)
        texts = {value: labels.get(value, value) for value in sorted(frame[name].dropna().unique())}
        labelled = [f"{value:g} = {text}" for value, text in texts.items() if value in labels]
        if column_format.kind in (TEXT, CODE) or (
            column_format.kind is None and len(labelled) == len(texts)
        ):
            order = pd.CategoricalDtype(list(dict.fromkeys(texts.values())), ordered=True)
            frame[name] = frame[name].map(texts).astype(order)
        elif labelled and column_format.kind is None:
            message = f"Column {name!r} is read as numbers, with {listing(labelled, 4)}. Give any "
            warn(message + "that means missing to --na-values (na_values=).", DataWarning)
    yield frame


def _read_parquet(stream: IO[bytes], in_batches: bool) -> Iterator[pd.DataFrame]:
    from pyarrow.parquet import ParquetFile

    file = ParquetFile(stream, buffer_size=2**20)
    indexes = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
    # A RangeIndex is stored as its two ends, which fit only the whole table.
    has_range_index = any(isinstance(index, dict) and index["name"] for index in indexes)
    rows = BATCH_CELLS // len(file.schema_arrow) + 1
    for part in file.iter_batches(rows) if in_batches and not has_range_index else [file.read()]:
        frame = part.to_pandas(integer_object_nulls=in_batches)  # floats would round long codes
        named = [name for name in frame.index.names if name and name not in frame]
        yield frame.reset_index(named) if named else frame


def _read_arff(text: str) -> Iterator[pd.DataFrame]:
    import arff

    def declared(line: re.Match[str]) -> str:
        return f"{line[1]} {line[2]} {_ARFF_TYPES.get(line[3].lower(), line[3] + line[4].strip())}"

    text, count = _ARFF_DECLARATION.subn(declared, text)
    lines = (line.strip() for line in text.split("\n"))
    # Weka ignores a comma after the last value.
    parsed = arff.load(
        line.removesuffix(",") if line.count(",") >= count - 1 else line for line in lines
    )
    kinds = {name: float if kind == "REAL" else "category" for name, kind in parsed["attributes"]}
    yield pd.DataFrame(parsed["data"], columns=list(kinds)).astype(kinds)


def _read_libsvm(text: str) -> Iterator[pd.DataFrame]:
    from sklearn.datasets import load_svmlight_file

    X, y = load_svmlight_file(io.BytesIO(text.encode()), zero_based=True)
    if X.shape[0] * X.shape[1] > _MAX_CELLS or X.shape[1] > _MAX_COLUMNS:
        raise FileError(
            f"as a table it would have {X.shape[0]:,} by {X.shape[1]:,} cells. Load it with "
            "sklearn.datasets.load_svmlight_file, and give PriorSVC the sparse matrix."
        )
    first = int(0 not in X.indices)
    frame = pd.DataFrame(X[:, first:].toarray(), columns=range(first, X.shape[1])).add_prefix("x")
    frame.insert(0, "label", y.astype(np.int64) if np.isin(y, np.arange(-999, 1000)).all() else y)
    yield frame


EXACT_DECIMAL = (
    r"^(-?[0-9]+\.[0-9]{3})e0$"  # 1.234 gets an exponent, so that it is not read as 1234
)


def _read_workbook(
    stream: IO[bytes], sheet: str | None, expected: Collection[str], training_sheet: str | None
) -> Iterator[Line]:
    """The rows of the named or detected sheet, with cells as a CSV file would hold them."""
    from openpyxl import load_workbook

    if sum(item.file_size for item in zipfile.ZipFile(stream).infolist()) > MAX_BYTES:
        raise FileError(f"it unpacks to more than {MAX_BYTES:,} bytes, which is the limit.")
    book = load_workbook(stream, read_only=True, data_only=True)
    for worksheet in book.worksheets:
        worksheet.reset_dimensions()  # some writers state a wrong size, which would cut rows off
    heads = {
        worksheet.title: list(islice(worksheet.values, SNIFF_LINES))
        for worksheet in book.worksheets
    }
    name = _find_sheet(heads, expected, training_sheet) if sheet is None else sheet
    if name not in heads:
        raise FileError(f"it has no sheet {name!r}. {suggestion(name, list(heads))}")

    @cache
    def formulas() -> set[str]:
        worksheet = load_workbook(stream, read_only=True)[name]
        worksheet.reset_dimensions()
        return {cell.coordinate for row in worksheet.rows for cell in row if cell.data_type == "f"}

    def cell_text(cell: Any) -> str:
        is_unset = cell.value is None and cell.data_type == "n" and hasattr(cell, "coordinate")
        return UNCALCULATED if is_unset and cell.coordinate in formulas() else _displayed_text(cell)

    width = max(map(len, heads[name]), default=0)
    for number, row in enumerate(book[name].rows, 1):
        if row:
            yield number, [cell_text(cell) for cell in row] + [""] * (width - len(row))


def _find_sheet(
    heads: dict[str, list[tuple]], expected: Collection[str], training_sheet: str | None
) -> str:
    """Of those with most of the expected names in one row, the training sheet or the only table."""
    folded = {name.casefold() for name in expected}
    found = {
        name: max((len(folded & {str(cell).casefold() for cell in row}) for row in rows), default=0)
        for name, rows in heads.items()
    }
    best = [name for name in heads if found[name] == max(found.values())]
    if training_sheet in best:
        return training_sheet
    tables = [
        name for name in best if sum(len(row) - row.count(None) > 1 for row in heads[name]) > 1
    ]
    if len(tables) > 1:
        raise FileError(
            f"it has tables in the sheets {listing(tables)}. Choose one with --sheet (sheet=)."
        )
    return tables[0] if tables else max(best, key=lambda name: len(heads[name]))


def _displayed_text(cell: Any) -> str:
    """Every digit of the value, with the percent sign or the leading zeros of its format."""
    text = "" if cell.value is None else unicodedata.normalize("NFC", str(cell.value).strip())
    if cell.is_date:
        return text.removesuffix(" 00:00:00")
    if cell.data_type != "n" or not text:
        return text
    style = re.sub(r'"[^"]*"|[\\_*].', "", cell.number_format)  # without its literal text
    if re.fullmatch("00+", style):
        return text.zfill(len(style))
    unit = "%" if "%" in style else ""
    if unit:
        text = f"{Decimal(text).scaleb(2):f}"
    return text + ("e0" if re.match(EXACT_DECIMAL, text + "e0") else "") + unit
