"""Text whose values are separated by commas, semicolons, tabs, bars or blanks."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import chain
from statistics import mode
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow.csv import ConvertOptions, ParseOptions, ReadOptions, read_csv

from priorsvm._io.filesystem import NOT_TEXT
from priorsvm._io.tables.layout import FILLER, SNIFF_LINES, Line, batch_lines, raw_frame
from priorsvm._io.tables.parsing import NUMERIC_NA_MARKERS, is_number
from priorsvm.exceptions import FileError

Dialect = dict[str, Any]  # the arguments of csv.reader

_SEPARATORS = "\t;|,"  # a comma is the likeliest to be part of a value, so it loses ties
_BLOCK_SIZE = 2**22  # characters that are read at a time
_MAX_LINE_LENGTH = 2**23
_END = "\0"  # a last line, which a quote that is still open would swallow
_CELL_START = r"(?m)(?:^|[\t;|,]) *"
_NOT_SINGLE = r"""(?:"|'(?!(?:[^'\\\n]|\\.|'')*' *(?:[\t;|,]|$)))"""


def read_blocks(text: IO[str]) -> Iterator[str]:
    """Whole lines in Unicode NFC, without the byte order marks of concatenated files."""
    with text:
        while block := text.read(_BLOCK_SIZE).lstrip("\ufeff"):
            rest = text.readline(_MAX_LINE_LENGTH)
            if len(rest) == _MAX_LINE_LENGTH:
                raise FileError(
                    f"it has a line above the limit of {_MAX_LINE_LENGTH:,} characters."
                )
            if _END in block:
                raise FileError(NOT_TEXT)
            yield unicodedata.normalize("NFC", block + rest).replace("\n\ufeff", "\n")


def sniff_dialect(first: str, separator: str | None) -> tuple[str, Dialect]:
    """The first block without a line that declares the separator, and the dialect."""
    if declared := re.match(r'"?sep=(.)"?.*', first):  # as spreadsheets write and read
        first = first[declared.end() :]
        separator = separator or declared[1]
    # Single quotes, as Weka writes them, count if they always close and no cell has double ones.
    is_single = "'" in first and re.search(f"{_CELL_START}'", first)
    dialect: Dialect = {"skipinitialspace": True, "escapechar": None}
    if is_single and not re.search(_CELL_START + _NOT_SINGLE, first):
        dialect |= {"quotechar": "'", "escapechar": "\\"}
    if not separator:
        consistency = {mark: _consistency(first, mark, dialect) for mark in _SEPARATORS}
        separator = max(consistency, key=consistency.__getitem__)
        if consistency[separator] < 0.4 and _consistency(first, " ", dialect) > 0.5:
            separator = " "
    if len(separator) != 1 or separator in "'\"\\\n\r":
        raise FileError(f"separator must be one character, such as ';'; got {separator!r}.")
    return first, dialect | {"delimiter": separator}


def _consistency(block: str, separator: str, dialect: Dialect) -> float:
    """The fraction of the first lines that it splits into the same number of values."""
    lines = split_lines(
        block.split("\n", SNIFF_LINES)[:SNIFF_LINES], dialect | {"delimiter": separator}, None
    )
    widths = Counter(len(cells) for _, cells in lines if "".join(cells).strip())
    return max((widths[width] / widths.total() for width in widths if width > 1), default=0)


def read_batches(
    start: int, blocks: Iterator[str], dialect: Dialect, names: list[str], words: Collection[str]
) -> Iterator[pd.DataFrame]:
    """The rows from line `start` on. Arrow splits them for as long as each line is one full row."""
    text, number, pending = "", 1, list[pd.DataFrame]()
    for block in blocks:
        *above, text = (text + block).split("\n", max(start - number, 0))
        number += len(above)
        # The last rows are left to `batch_lines`, which looks among them for a row of totals.
        body, *last = text.rstrip(f'{FILLER}{dialect["delimiter"]}"\n').rsplit("\n", SNIFF_LINES)
        if len(last) == SNIFF_LINES:
            if (frame := _split_with_arrow(body, dialect, names, number)) is None:
                break
            yield from pending
            text, number, pending = text[len(body) + 1 :], number + len(frame), [frame]
    rest = batch_lines(split_lines(chain([text], blocks), dialect, number), names, words)
    yield pd.concat([*pending, next(rest)])
    yield from rest


def _split_with_arrow(
    text: str, dialect: Dialect, names: list[str], line: int
) -> pd.DataFrame | None:
    """Split with Arrow. None for padded quotes, multi-line rows or repeated headers."""
    separator, types = dialect["delimiter"], {str(at): pa.string() for at in range(len(names))}
    if separator == " " or dialect["escapechar"] or ('"' in text and ' "' in text):
        return None
    # A quote that is still open would swallow this last row.
    content = pa.py_buffer(f"{text}\n{separator * (len(names) - 1)}end".encode())
    try:
        options = ReadOptions(column_names=list(types)), ParseOptions(delimiter=separator)
        table = read_csv(content, *options, ConvertOptions(column_types=types))[:-1]
    except ValueError:
        return None
    frame = raw_frame(table.columns, range(line, line + len(table)))
    has_header = any(names) and (frame[0] == names[0]).any()
    return None if has_header or len(frame) != np.sum(np.asarray(content) == ord("\n")) else frame


def split_lines(parts: Iterable[str], dialect: Dialect, start: int | None = 1) -> Iterator[Line]:
    """The rows from line `start` on. With None they are a sample, and may end within a quote."""
    texts: Iterable[str] = chain.from_iterable(map(io.StringIO, parts))
    if dialect["delimiter"] == " ":
        texts = (text.strip().replace("\t", " ") + "\n" for text in texts)
    reader = csv.reader(chain(texts, [_END]), **dialect)
    number = first = start or 1
    try:
        for cells in reader:
            if start and first + reader.line_num > number + 1:
                _require_one_row(cells, dialect["delimiter"], number)
            if cells != [_END]:
                yield number, cells or [""]
            number = first + reader.line_num
    except csv.Error as error:
        raise FileError(f"line {number} cannot be split ({error}). Is a quote left open?") from None


def _require_one_row(cells: list[str], separator: str, number: int) -> None:
    """Refuse a row most of whose lines are full rows themselves, with numbers where it has."""
    if cells[-1].endswith(_END):
        raise FileError(f"a quote opened in line {number} is never closed.")
    texts = separator.join(cells).split("\n")
    first, *rows = (text.split(separator.strip(" ") or None) for text in texts)
    rows = [[cell.strip().lower() for cell in row] for row in rows if "".join(row).strip()]
    width = len(cells)
    numeric = [at for at, cell in enumerate(cells) if is_number(cell.strip())]
    if number == 1:  # a title, which says nothing of the rows below
        width, numeric = max(width, mode(map(len, rows or [cells])), 2), []
    full = [row for row in rows if len(row) == width]
    alike = sum(
        all(is_number(row[at]) or row[at] in NUMERIC_NA_MARKERS for at in numeric) for row in full
    )
    if 2 * (alike + (len(first) >= width)) > len(rows) + 1:
        raise FileError(
            f"line {number} opens a quote that takes in what look like further rows. Remove the "
            "quote, or if they are one cell, save the table as xlsx."
        )
