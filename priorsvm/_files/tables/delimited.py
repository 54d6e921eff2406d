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

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from priorsvm._files.decoding import NOT_TEXT
from priorsvm._files.tables.grid import FILLER, SNIFFED, Line, batches_of, cells_of
from priorsvm._files.tables.numbers import NO_NUMBER, is_number
from priorsvm.exceptions import FileError

_SEPARATORS = "\t;|,"  # a comma is the likeliest to be part of a value, so it loses ties
_BLOCK = 2**22  # characters that are read at a time
_LONGEST_LINE = 2**23
_END = "\0"  # a last line, which a quote that is still open would swallow
_CELL_START = r"(?m)(?:^|[\t;|,]) *"
_NOT_SINGLE = r"""(?:"|'(?!(?:[^'\\\n]|\\.|'')*' *(?:[\t;|,]|$)))"""


def blocks_of(text: IO[str]) -> Iterator[str]:
    """Whole lines, with composed accents, and without the byte order marks of joined files."""
    with text:
        while block := text.read(_BLOCK).lstrip("\ufeff"):
            rest = text.readline(_LONGEST_LINE)
            if len(rest) == _LONGEST_LINE:
                raise FileError(f"it has a line above the limit of {_LONGEST_LINE:,} characters.")
            if _END in block:
                raise FileError(NOT_TEXT)
            yield unicodedata.normalize("NFC", block + rest).replace("\n\ufeff", "\n")


def dialect_of(first: str, separator: str | None) -> tuple[str, str, str]:
    """The first block without a line that declares the separator, that separator, and the quote."""
    if declared := re.match(r'"?sep=(.)"?.*', first):  # as spreadsheets write and read
        first = first[declared.end() :]
        separator = separator or declared[1]
    # Single quotes, as Weka writes them, count if they always close and no cell has double ones.
    is_single = "'" in first and re.search(f"{_CELL_START}'", first)
    quote = "'" if is_single and not re.search(_CELL_START + _NOT_SINGLE, first) else '"'
    if not separator:
        agreement = {mark: _agreement(first, mark, quote) for mark in _SEPARATORS}
        separator = max(agreement, key=agreement.__getitem__)
        if agreement[separator] < 0.4 and _agreement(first, " ", quote) > 0.5:
            separator = " "
    if len(separator) != 1 or separator in "'\"\\\n\r":
        raise FileError(f"separator must be one character, such as ';'; got {separator!r}.")
    return first, separator, quote


def _agreement(block: str, separator: str, quote: str) -> float:
    """The share of the first lines that it splits into the same number of values."""
    lines = lines_of(block.split("\n", SNIFFED)[:SNIFFED], separator, quote, checks=False)
    widths = Counter(len(cells) for _, cells in lines if "".join(cells).strip())
    return max((widths[width] / widths.total() for width in widths if width > 1), default=0)


def batches_from(
    start: int,
    blocks: Iterator[str],
    separator: str,
    quote: str,
    names: list[str],
    categories: Collection[str],
) -> Iterator[pd.DataFrame]:
    """The rows from line `start` on. Arrow splits them for as long as each line is one full row."""
    text, number, waiting = "", 1, list[pd.DataFrame]()
    for block in blocks:
        *above, text = (text + block).split("\n", max(start - number, 0))
        number += len(above)
        # The last rows are left to `batches_of`, which looks among them for one of sums.
        body, *last = text.rstrip(f'{FILLER}{separator}"\n').rsplit("\n", SNIFFED)
        if len(last) == SNIFFED:
            if quote == "'" or (frame := _split_at_once(body, separator, names, number)) is None:
                break
            yield from waiting
            text, number, waiting = text[len(body) + 1 :], number + len(frame), [frame]
    rest = batches_of(lines_of(chain([text], blocks), separator, quote, number), names, categories)
    yield pd.concat([*waiting, next(rest)])
    yield from rest


def _split_at_once(text: str, separator: str, names: list[str], start: int) -> pd.DataFrame | None:
    """Arrow knows nothing of padded quotes, line numbers or repeated headers."""
    columns = [str(at) for at in range(len(names))]
    # A quote that is still open would swallow this last row.
    content = f"{text}\n{separator * (len(names) - 1)}end".encode()
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(content),
            pyarrow.csv.ReadOptions(column_names=columns),
            pyarrow.csv.ParseOptions(delimiter=separator),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(columns, pa.string())),
        )
    except ValueError:
        return None
    if separator == " " or ' "' in text or len(table) != text.count("\n") + 2:
        return None
    frame = cells_of(table[:-1].columns, range(start, start + len(table) - 1))
    return None if any(names) and (frame[0] == names[0]).any() else frame


def lines_of(
    parts: Iterable[str], separator: str, quote: str, start: int = 1, checks: bool = True
) -> Iterator[Line]:
    texts: Iterable[str] = chain.from_iterable(map(io.StringIO, parts))
    if separator == " ":
        texts = (text.strip().replace("\t", " ") + "\n" for text in texts)
    style: dict[str, Any] = {"quotechar": quote, "escapechar": "\\" if quote == "'" else None}
    reader = csv.reader(chain(texts, [_END]), delimiter=separator, skipinitialspace=True, **style)
    number = start
    try:
        for cells in reader:
            if checks and start + reader.line_num > number + 1:
                _require_one_row(cells, separator, number)
            if cells != [_END]:
                yield number, cells or [""]
            number = start + reader.line_num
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
    alike = sum(all(is_number(row[at]) or row[at] in NO_NUMBER for at in numeric) for row in full)
    if 2 * (alike + (len(first) >= width)) > len(rows) + 1:
        raise FileError(
            f"line {number} opens a quote that takes in what look like further rows. Remove the "
            "quote, or if they are one cell, save the table as xlsx."
        )
