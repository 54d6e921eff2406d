"""Text whose values are separated by commas, semicolons, tabs, bars or blanks."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from typing import IO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from priorsvm._files.decoding import NOT_TEXT
from priorsvm._files.tables.grid import SNIFFED, Header, Line
from priorsvm._runtime.notices import warn
from priorsvm.exceptions import DataWarning, FileError

_SEPARATORS = "\t;|,"  # a comma is the likeliest to be part of a value, so it loses ties
_BLOCK = 2**22  # characters that are split at a time
_LONGEST_LINE = 2**23
_END = "\0"  # a last line, which a quote that is still open would swallow


def next_block(text: IO[str]) -> str:
    """Whole lines, with composed accents."""
    block = text.read(_BLOCK).lstrip("\ufeff")
    rest = text.readline(_LONGEST_LINE)
    if len(rest) == _LONGEST_LINE:
        raise FileError(f"it has a line of over {_LONGEST_LINE:,} characters, which is the limit.")
    if _END in block:
        raise FileError(NOT_TEXT)
    return unicodedata.normalize("NFC", block + rest)


def first_lines(block: str, separator: str | None) -> tuple[list[Line], str]:
    """The top of the table, and its separator."""
    top = "\n".join(block.split("\n", SNIFFED)[:SNIFFED])
    if declared := re.match(r'"?sep=(.)"?.*', top):  # as spreadsheets write and read
        top = top[declared.end() :]
        separator = separator or declared[1]
    if not separator:
        agreement = {mark: _agreement(top, mark) for mark in _SEPARATORS}
        separator = max(agreement, key=agreement.__getitem__)
        if agreement[separator] < 0.4 and _agreement(top, " ") > 0.5:
            separator = " "
    if len(separator) != 1 or separator in '"\n\r':
        raise FileError(f"separator must be one character, such as ';'; got {separator!r}.")
    return _split_by_line(top, separator, 1)[0], separator


def _agreement(top: str, separator: str) -> float:
    """The share of the lines that it splits into the same number of values."""
    lines, _ = _split_by_line(top, separator, 1)
    widths = Counter(len(cells) for _, cells in lines if any(cells))
    return max((widths[width] / widths.total() for width in widths if width > 1), default=0)


def frames(block: str, text: IO[str], separator: str, header: Header) -> Iterator[pd.DataFrame]:
    """The rows below the header, a block at a time."""
    number = header.last_line + 1
    block = "".join(block.split("\n", header.last_line)[header.last_line :])
    while block:
        block = block if block.endswith("\n") else block + "\n"
        frame = _split_at_once(block, separator, len(header.names), number)
        if frame is None:
            lines, unfinished = _split_by_line(block, separator, number)
            _warn_of_swallowed_rows(lines, separator, len(header.names))
            yield header.frame(lines)
            number += block.count("\n") - unfinished.count("\n")
        else:
            yield frame
            unfinished = ""
            number += len(frame)
        block = unfinished + next_block(text)
        if unfinished and block == unfinished:
            raise FileError(f"a quote opened in line {number} is never closed.")


def _warn_of_swallowed_rows(lines: list[Line], separator: str, width: int) -> None:
    """Two stray quotes make one cell of all that lies between them."""
    for number, cells in lines:
        if any("\n" in cell and cell.count(separator) >= width - 1 > 0 for cell in cells):
            message = f"A quote opened in line {number} takes in further lines that look like rows."
            warn(f"{message} If they are, remove the quote.", DataWarning)
            return


def _split_at_once(block: str, separator: str, width: int, number: int) -> pd.DataFrame | None:
    """Arrow's split, if each line is one full row. It knows neither padding nor line numbers."""
    if separator == " " or ('"' in block and ' "' in block):
        return None
    names = [str(at) for at in range(width)]
    # A quote that is still open would swallow this last row.
    content = (block + separator * (width - 1) + "end").encode()
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(content),
            pyarrow.csv.ReadOptions(column_names=names),
            pyarrow.csv.ParseOptions(delimiter=separator),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
    except ValueError:
        return None
    count = np.count_nonzero(np.frombuffer(content, np.uint8) == ord("\n"))
    if len(table) != count + 1:
        return None
    frame = table[:count].to_pandas(types_mapper=pd.ArrowDtype)
    return frame.set_axis(range(number, number + count)).set_axis(range(width), axis=1)


def _split_by_line(block: str, separator: str, number: int) -> tuple[list[Line], str]:
    """The rows from line `number` on, and the text of a last one whose quote is still open."""
    texts = io.StringIO(block).readlines()
    if separator == " ":
        texts = [text.strip().replace("\t", " ") + "\n" for text in texts]
    reader = csv.reader([*texts, _END], delimiter=separator, skipinitialspace=True)
    lines = []
    done = 0
    try:
        for cells in reader:
            if reader.line_num <= len(texts):
                lines.append((number + done, [cell.strip() for cell in cells or [""]]))
                done = reader.line_num
    except csv.Error as error:
        raise FileError(
            f"line {number + done} cannot be split ({error}). Is a quote left open?"
        ) from None
    return lines, "".join(texts[done:])
