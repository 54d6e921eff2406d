"""Tell a file's format from its content, and give its rows in batches.

A batch is a frame. From text and workbooks its columns are `CELLS`, and its index holds the line
numbers. The other formats have types of their own, and their rows are numbered from 1.
"""

import io
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain, islice, tee
from typing import IO, TypeVar

import numpy as np
import pandas as pd

from priorsvm._data.checks import listing
from priorsvm._data.readings import CODE, NUMBER, TEXT, ColumnFormat, as_na_values, mask_na_values
from priorsvm._io.filesystem import decode, peek
from priorsvm._io.tables.delimited import batches_from, blocks_of, dialect_of, lines_of
from priorsvm._io.tables.grid import BATCH, SNIFFED, batches_of, find_header
from priorsvm._io.tables.workbook import workbook_lines
from priorsvm._warnings import warn
from priorsvm.exceptions import DataWarning, FileError

_MOST_CELLS = 200_000_000
_MOST_COLUMNS = 100_000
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
Known = Callable[[str], ColumnFormat]  # what is known of a column before it is read


@dataclass(frozen=True)
class Hints:
    """What the user says about a file. Whatever is None is worked out."""

    header: bool | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    date_order: str | None = None
    na_values: Mapping[str | None, object] = field(default_factory=dict)  # None for all columns
    finds_dates: bool = True

    def added_to(self, known: ColumnFormat, name: str) -> ColumnFormat:
        given = (as_na_values(self.na_values.get(key)) for key in (None, name))
        codes = tuple(sorted({*chain(known.na_values, *given)}))
        return replace(known, na_values=codes, sheet=self.sheet or known.sheet)


@dataclass(frozen=True)
class Source:
    batches: Iterator[pd.DataFrame]
    names: list[str] | None = None  # of a grid's columns, with "" where there is none
    usual_mark: str | None = "."  # the decimal mark that goes with the separator
    is_sparse: bool = False  # so that a column that is absent holds zeros

    @property
    def is_unnamed(self) -> bool:
        return self.names is not None and not any(self.names)


def source_of(
    stream: IO[bytes],
    hints: Hints,
    expected: Collection[str],
    known: Known,
    categories: Collection[str] | None = None,
) -> Source:
    """`expected` are names that the table should have. New rows come with a model's categories."""
    opening = peek(stream, 32)
    kind = next((kind for kind, mark in _SIGNATURES.items() if re.match(mark, opening)), None)
    if kind == "Parquet":
        return _typed(kind, _from_parquet(stream, in_parts=categories is not None))
    if kind == "Stata":
        return _typed(kind, _from_stata(stream.read(), hints, known))
    if kind in ("xport", "sas7bdat"):
        return _typed(kind, _from_sas(kind, stream.read(), hints.encoding, known))
    if kind == "xlsx":
        remembered = next((sheet for name in expected if (sheet := known(name).sheet)), None)
        lines = _guarded(kind, workbook_lines(stream, hints.sheet, expected, remembered))
        top = list(islice(lines, SNIFFED))
        names, above = find_header(top, hints.header, expected)
        rows = (line for line in chain(top, lines) if line[0] > above)
        return Source(batches_of(rows, names, categories or ()), names)
    if kind:
        raise FileError(f"it is {kind}. Save it as xlsx or CSV.")
    blocks = blocks_of(decode(stream, hints.encoding))
    first = next(blocks, "")
    if _ARFF.match(first):
        return _typed("ARFF", _from_arff("".join([first, *blocks])))
    if hints.separator is None and _LIBSVM.match(first):
        return _typed("LIBSVM", _from_libsvm("".join([first, *blocks])))
    has_one_column = first[: first.find("\n")] in expected  # whose values may hold commas
    first, dialect = dialect_of(first, hints.separator or "\t" * has_one_column)
    blocks, ahead = tee(chain([first], blocks))
    top = list(islice(lines_of(ahead, dialect), SNIFFED))
    names, above = find_header(top, hints.header, expected)
    start = next((number for number, _ in top if number > above), above + 1)
    batches = batches_from(start, blocks, dialect, names, categories or ())
    return Source(batches, names, {",": ".", " ": ".", ";": ","}.get(dialect["delimiter"]))


def as_expected(cells: pd.DataFrame, expected: Collection[str]) -> pd.DataFrame:
    """With the expected spelling for each name that differs from it only in case."""
    absent = {name.strip("'").casefold(): name for name in expected if name not in cells}
    cells = cells.rename(
        columns=lambda own: own if own in expected else absent.get(own.casefold(), own)
    )
    for name in cells.columns[cells.columns.duplicated()]:
        raise FileError(f"the header has the name {name!r} twice. Rename one.")
    return cells


def _guarded(kind: str, items: Iterator[T]) -> Iterator[T]:
    """Other libraries' readers raise all sorts of errors on a damaged file."""
    try:
        yield from items
    except FileError:
        raise
    except Exception as error:
        # The ARFF reader formats the offending text into its message, which can itself fail.
        cause = f"line {error.line}" if hasattr(error, "line") else " ".join(str(error).split())
        raise FileError(f"it is not a valid {kind} file ({cause[:200]}).") from None


def _typed(kind: str, frames: Iterator[pd.DataFrame]) -> Source:
    def numbered(first: int = 1) -> Iterator[pd.DataFrame]:
        for frame in _guarded(kind, frames):
            yield frame.set_axis(range(first, first + len(frame))).rename(columns=str)
            first += len(frame)
        if first == 1:
            raise FileError("it has no rows.")

    return Source(numbered(), is_sparse=kind == "LIBSVM")


def _from_sas(
    kind: str, content: bytes, encoding: str | None, known: Known
) -> Iterator[pd.DataFrame]:
    """Dates are dates unless numbers are expected, and times of day are seconds."""
    import pyreadstat

    read = pyreadstat.read_xport if kind == "xport" else pyreadstat.read_sas7bdat
    frame, _ = read(io.BytesIO(content), encoding=encoding, disable_datetime_conversion=True)
    dated, _ = read(io.BytesIO(content), encoding=encoding, dates_as_pandas_datetime=True)
    days = [name for name in dated.select_dtypes("datetime") if known(name).kind != NUMBER]
    yield frame.assign(**dated[days]).replace("", None)


def _from_stata(content: bytes, hints: Hints, known: Known) -> Iterator[pd.DataFrame]:
    """Only pandas knows all of Stata's dates, and only pyreadstat says whose each label is."""
    import pyreadstat

    frame = pd.read_stata(io.BytesIO(content), convert_categoricals=False).replace("", None)
    _, about = pyreadstat.read_dta(io.BytesIO(content), metadataonly=True)
    for name, labels in about.variable_value_labels.items():
        how = hints.added_to(known(name), name)
        frame[name] = mask_na_values(frame[name], how.na_values)
        texts = {value: labels.get(value, value) for value in sorted(frame[name].dropna().unique())}
        labelled = [f"{value:g} = {text}" for value, text in texts.items() if value in labels]
        if how.kind in (TEXT, CODE) or (how.kind is None and len(labelled) == len(texts)):
            order = pd.CategoricalDtype(list(dict.fromkeys(texts.values())), ordered=True)
            frame[name] = frame[name].map(texts).astype(order)
        elif labelled and how.kind is None:
            message = f"Column {name!r} is read as numbers, with {listing(labelled, 4)}. Give any "
            warn(message + "that means missing to --na-values (na_values=).", DataWarning)
    yield frame


def _from_parquet(stream: IO[bytes], in_parts: bool) -> Iterator[pd.DataFrame]:
    from pyarrow.parquet import ParquetFile

    file = ParquetFile(stream, buffer_size=2**20)
    indexes = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
    # An index that counts evenly is stored as its two ends, which fit only the whole table.
    counts = any(isinstance(index, dict) and index["name"] for index in indexes)
    rows = BATCH // len(file.schema_arrow) + 1
    for part in file.iter_batches(rows) if in_parts and not counts else [file.read()]:
        frame = part.to_pandas(integer_object_nulls=in_parts)  # floats would round long codes
        named = [name for name in frame.index.names if name and name not in frame]
        yield frame.reset_index(named) if named else frame


def _from_arff(text: str) -> Iterator[pd.DataFrame]:
    import arff

    def declared(line: re.Match[str]) -> str:
        return f"{line[1]} {line[2]} {_ARFF_TYPES.get(line[3].lower(), line[3] + line[4].strip())}"

    text, count = _ARFF_DECLARATION.subn(declared, text)
    lines = (line.strip() for line in text.split("\n"))
    # Weka passes over a comma after the last value.
    parsed = arff.load(
        line.removesuffix(",") if line.count(",") >= count - 1 else line for line in lines
    )
    kinds = {name: float if kind == "REAL" else "category" for name, kind in parsed["attributes"]}
    yield pd.DataFrame(parsed["data"], columns=list(kinds)).astype(kinds)


def _from_libsvm(text: str) -> Iterator[pd.DataFrame]:
    from sklearn.datasets import load_svmlight_file

    X, y = load_svmlight_file(io.BytesIO(text.encode()), zero_based=True)
    if X.shape[0] * X.shape[1] > _MOST_CELLS or X.shape[1] > _MOST_COLUMNS:
        raise FileError(
            f"as a table it would have {X.shape[0]:,} by {X.shape[1]:,} cells. Load it with "
            "sklearn.datasets.load_svmlight_file, and give PriorSVC the sparse matrix."
        )
    first = int(0 not in X.indices)
    frame = pd.DataFrame(X[:, first:].toarray(), columns=range(first, X.shape[1])).add_prefix("x")
    frame.insert(0, "label", y.astype(np.int64) if np.isin(y, np.arange(-999, 1000)).all() else y)
    yield frame
