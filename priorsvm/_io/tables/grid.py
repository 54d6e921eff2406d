"""Find the table in a grid of text cells, which come from delimited text or from a workbook.

Titles, repeated headers and totals are skipped. The separator and the header are detected.
"""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice, tee
from statistics import mode, multimode
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow.csv import ConvertOptions, ParseOptions, ReadOptions, read_csv

from priorsvm._io.filesystem import NOT_TEXT
from priorsvm._io.tables.columns import (
    NUMERIC_NA_MARKERS,
    RAW_DTYPE,
    UNCALCULATED,
    ReaderOptions,
    is_number,
    parse_numbers,
    proven_decimals,
)
from priorsvm._parallel import thread_map
from priorsvm._warnings import warn
from priorsvm.exceptions import DataWarning, FileError

Line = tuple[int, list[str]]  # its number in the file, and its cells
_Dialect = dict[str, Any]  # the arguments of csv.reader

SNIFF_LINES = 200  # from which the layout is detected
BATCH_CELLS = 500_000
TOTAL = re.compile(r"(grand |sub-?)?totals?:?|sum(me)?:?|gesamt:?", re.IGNORECASE)
_FILLER = "-=–[]()`\x1a \t\u00a0"  # of rules and underlines, and of units that say "none"
_ROUNDING = 0.01  # by which a sum of shown values may be off
_MIN_ROWS_WITH_TOTAL = 3
_SEPARATORS = "\t;|,"  # a comma is the likeliest to be part of a value, so it loses ties
_BLOCK_SIZE = 2**22  # characters that are read at a time
_MAX_LINE_LENGTH = 2**23
_END = "\0"  # a last line, which a quote that is still open would swallow
_CELL_START = r"(?m)(?:^|[\t;|,]) *"
_NOT_SINGLE = r"""(?:"|'(?!(?:[^'\\\n]|\\.|'')*' *(?:[\t;|,]|$)))"""


class RawTable(NamedTuple):
    """An open file's batches of unparsed rows.

    From a grid, a batch has columns of `RAW_DTYPE`, and its index holds the line numbers. The
    other formats have types of their own, and their rows are numbered from 1.
    """

    batches: Iterator[pd.DataFrame]
    names: list[str] | None = None  # of a grid's columns, with "" where there is none
    usual_decimal: str | None = "."  # the decimal mark that goes with the separator
    is_sparse: bool = False  # so that a column that is absent holds zeros

    @property
    def is_unnamed(self) -> bool:
        return self.names is not None and not any(self.names)


def read_grid(lines: Iterator[Line], options: ReaderOptions) -> RawTable:
    """The table in lines that are split into cells already."""
    top = list(islice(lines, SNIFF_LINES))
    names, above = _find_header(top, options)
    rows = (line for line in chain(top, lines) if line[0] > above)
    return RawTable(_batch_lines(rows, names, options), names)


def read_delimited(first: str, blocks: Iterator[str], options: ReaderOptions) -> RawTable:
    """The table in the first and the further blocks of a text."""
    has_one_column = first[: first.find("\n")] in options.expected  # whose values may hold commas
    separator = options.separator or "\t" * has_one_column
    if declared := re.match(r'"?sep=(.)"?.*', first):  # as spreadsheets write and read
        first, separator = first[declared.end() :], separator or declared[1]
    dialect = _sniff_dialect(first, separator)
    blocks, ahead = tee(chain([first], blocks))
    top = list(islice(_split_lines(ahead, dialect), SNIFF_LINES))
    names, above = _find_header(top, options)
    start = next((number for number, _ in top if number > above), above + 1)
    usual_decimal = {",": ".", " ": ".", ";": ","}.get(dialect["delimiter"])
    return RawTable(_batch_blocks(start, blocks, dialect, names, options), names, usual_decimal)


def read_blocks(text: IO[str]) -> Iterator[str]:
    """Whole lines in Unicode NFC, without the byte order marks of concatenated files."""
    with text:
        while block := text.read(_BLOCK_SIZE).lstrip("\ufeff"):
            rest = text.readline(_MAX_LINE_LENGTH)
            if len(rest) == _MAX_LINE_LENGTH:
                raise FileError(f"it has a line above the limit of {len(rest):,} characters.")
            if _END in block:
                raise FileError(NOT_TEXT)
            yield unicodedata.normalize("NFC", block + rest).replace("\n\ufeff", "\n")


def empty_rows(cells: pd.DataFrame) -> np.ndarray:
    empty = np.ones(len(cells), bool)
    for _, column in cells.items():
        empty[empty] = column[empty].str.strip(_FILLER) == ""
    return empty


# Splitting text into cells


def _sniff_dialect(block: str, separator: str) -> _Dialect:
    dialect: _Dialect = {"skipinitialspace": True, "escapechar": None}
    # Single quotes, as Weka writes them, count if they always close and no cell has double ones.
    is_single = "'" in block and re.search(f"{_CELL_START}'", block)
    if is_single and not re.search(_CELL_START + _NOT_SINGLE, block):
        dialect |= {"quotechar": "'", "escapechar": "\\"}
    sample = block.split("\n", SNIFF_LINES)[:SNIFF_LINES]

    def consistency(mark: str) -> float:
        """The fraction of the first lines that it splits into the same number of values."""
        lines = _split_lines(sample, dialect | {"delimiter": mark}, None)
        widths = Counter(len(cells) for _, cells in lines if "".join(cells).strip())
        return max((widths[width] / widths.total() for width in widths if width > 1), default=0)

    if not separator:
        separator = max(_SEPARATORS, key=consistency)
        if consistency(separator) < 0.4 and consistency(" ") > 0.5:
            separator = " "
    if len(separator) != 1 or separator in "'\"\\\n\r":
        raise FileError(f"separator must be one character, such as ';'; got {separator!r}.")
    return dialect | {"delimiter": separator}


def _split_lines(parts: Iterable[str], dialect: _Dialect, start: int | None = 1) -> Iterator[Line]:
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


def _split_with_arrow(
    text: str, dialect: _Dialect, names: list[str], line: int
) -> pd.DataFrame | None:
    """None for padded quotes, multi-line rows or repeated headers."""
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
    frame = _raw_frame(table.columns, range(line, line + len(table)))
    has_header = any(names) and (frame[0] == names[0]).any()
    return None if has_header or len(frame) != np.sum(np.asarray(content) == ord("\n")) else frame


# The rows


def _batch_blocks(
    start: int, blocks: Iterator[str], dialect: _Dialect, names: list[str], options: ReaderOptions
) -> Iterator[pd.DataFrame]:
    """The rows from line `start` on. Arrow splits them for as long as each line is one full row."""
    text, number, pending = "", 1, list[pd.DataFrame]()
    for block in blocks:
        *above, text = (text + block).split("\n", max(start - number, 0))
        number += len(above)
        # The last rows are left to `_batch_lines`, which looks among them for a row of totals.
        body, *last = text.rstrip(f'{_FILLER}{dialect["delimiter"]}"\n').rsplit("\n", SNIFF_LINES)
        if len(last) == SNIFF_LINES:
            if (frame := _split_with_arrow(body, dialect, names, number)) is None:
                break
            yield from pending
            text, number, pending = text[len(body) + 1 :], number + len(frame), [frame]
    rest = _batch_lines(_split_lines(chain([text], blocks), dialect, number), names, options)
    yield pd.concat([*pending, next(rest)])
    yield from rest


def _batch_lines(
    lines: Iterable[Line], names: list[str], options: ReaderOptions
) -> Iterator[pd.DataFrame]:
    """Batches of rows, without repeated headers, a row of totals or trailing empty rows."""
    width = len(names)
    needed = max((at + 1 for at, name in enumerate(names) if name), default=width)
    repeated = names if width > 1 and any(names) else None  # in concatenated files
    size = BATCH_CELLS // min(width, 500) + _MIN_ROWS_WITH_TOTAL
    rows: dict[int, tuple[str, ...]] = {}  # tuples spare the garbage collector much work
    for number, cells in lines:
        if len(cells) != width and len(cells) >= needed and _is_filler(cells[width:]):
            cells = (cells + [""] * width)[:width]
        if len(cells) == width and cells != repeated:
            rows[number] = tuple(cells)
        elif len(cells) != width and not _is_filler(cells):
            raise FileError(
                f"line {number} has {len(cells)} values, where the table has {needed}. Correct "
                "or remove that line; a value that holds the separator needs quotes."
            )
        if len(rows) > size and (width == 1 or not _is_filler(cells)):
            last = [rows.popitem() for _ in range(_MIN_ROWS_WITH_TOTAL)]  # these may end in a sum
            yield _raw_frame(zip(*rows.values(), strict=True), list(rows))
            rows = dict(reversed(last))
    while width > 1 and rows and _is_filler(rows[next(reversed(rows))]):
        rows.popitem()
    if not rows:
        raise FileError("it has no rows.")
    frame = _raw_frame(zip(*rows.values(), strict=True), list(rows))
    yield _drop_total(frame, options.categories or ())


def _raw_frame(columns: Iterable[Collection[str]], lines: Collection[int]) -> pd.DataFrame:
    stripped = thread_map(lambda cells: pd.Series(cells, dtype=RAW_DTYPE).str.strip(), [*columns])
    return pd.DataFrame(dict(enumerate(stripped))).set_axis(lines)


def _drop_total(cells: pd.DataFrame, categories: Collection[str]) -> pd.DataFrame:
    """Drop a last row that has a word such as "Total", and otherwise only sums."""
    last = cells.iloc[-1].tolist() if len(cells) >= _MIN_ROWS_WITH_TOTAL else []
    words = [cell for cell in last if not is_number(cell) and cell != UNCALCULATED]
    words = [word for word in words if word.lower() not in NUMERIC_NA_MARKERS]
    if len(words) != 1 or not TOTAL.fullmatch(words[0]) or words[0] in categories:
        return cells
    is_category = (cells.iloc[:-1, last.index(words[0])] == words[0]).any()
    numeric = (cells[at] for at, cell in enumerate(last) if is_number(cell))
    if is_category or not (UNCALCULATED in last or any(map(_ends_in_a_sum, numeric))):
        return cells
    message = f"Line {cells.index[-1]} says {words[0]!r}, so it was taken for sums and left out."
    warn(message, DataWarning)
    return cells.iloc[:-1]


def _ends_in_a_sum(column: pd.Series) -> bool:
    """The last number may exceed the sum of the others, which may be only the last batch."""
    *above, last = parse_numbers(column, max(proven_decimals(column), default="."))
    return bool(abs(last) >= (1 - _ROUNDING) * abs(np.nansum(above)) > 0)


def _is_filler(cells: Iterable[str]) -> bool:
    return not "".join(cells).strip(_FILLER)


# The header


def _find_header(lines: list[Line], options: ReaderOptions) -> tuple[list[str], int]:
    """The names ("" for none), and the last line above the rows."""
    lines = [(number, [" ".join(cell.split()) for cell in cells]) for number, cells in lines]
    underlines = {number for number, cells in lines if any(cells) and _is_filler(cells)}
    lines = [(number, cells) for number, cells in lines if not _is_filler(cells)]
    if not lines:
        raise FileError("it is empty.")
    rows, header = [cells for _, cells in lines], options.header
    width = max(multimode(map(len, rows)))
    n_titles = 0 if header is False else _count_titles(rows, width)
    last_line, names = lines[n_titles]
    body = rows[n_titles + 1 :]
    if header is None:
        expected = {name.casefold() for name in options.expected}
        has_expected_name = any(name.casefold() in expected for name in names)
        header = has_expected_name or _is_header(names, body, last_line)
    if not header:
        # What looks like a title may be a row with most values missing.
        is_row = any(map(is_number, chain(*rows[:n_titles])))
        return [""] * width, 0 if is_row else last_line - 1

    if len(body) > 1 and _is_second_header(body[0], body[1:]):
        both = lines[n_titles : n_titles + 2]
        (used, names), (skipped, _) = sorted(both, key=lambda line: -len({*line[1]} - {""}))
        last_line = max(used, skipped)
        message = f"The header has two rows. The names are those of line {used}, and line "
        warn(f"{message}{skipped} is skipped.", DataWarning)
    is_short = len(names) == width - 1 and any(cells[-1] for cells in body)
    if is_short and _are_row_names([cells[0] for cells in body]):
        names = ["", *names]
    return names, last_line + (last_line + 1 in underlines)


def _count_titles(rows: list[list[str]], width: int) -> int:
    """Titles and comments fill at most half of the columns, or are too short for the table."""
    columns = len({at for cells in rows for at, cell in enumerate(cells) if cell and at < width})
    has_row_names = len(rows) > 1 and any(map(is_number, rows[1]))  # so no header is to come
    for count, cells in enumerate(rows):
        is_sparse = sum(map(bool, cells)) <= columns / 2 and (cells[0] or columns > 2)
        is_comment = cells[0].startswith("#") and len(cells) != width
        is_short = len(cells) < columns - has_row_names
        if not (is_sparse or is_comment or is_short):
            return count
    return 0


def _header_evidence(first: list[str], body: list[list[str]]) -> tuple[int, int, int]:
    """How many of a line's cells are words over numbers, numbers over numbers, and repeats."""
    words = numbers = repeats = 0
    for at, cell in enumerate(first):
        if cell.lower() in NUMERIC_NA_MARKERS:
            continue
        below = [cells[at] for cells in body if at < len(cells)]
        below = [other for other in below if other.lower() not in NUMERIC_NA_MARKERS]
        if sum(map(is_number, below)) >= 0.8 * len(below):
            numbers += is_number(cell)
            words += not is_number(cell)
        else:
            repeats += cell in below
    return words, numbers, repeats


def _is_header(first: list[str], body: list[list[str]], line: int) -> bool:
    words, numbers, repeats = _header_evidence(first, body)
    if words and words >= numbers:
        return True
    counts_up = len(first) > 2 and first[:-1] == [str(at) for at in range(len(first) - 1)]
    if words or counts_up:
        raise FileError(
            f"line {line} may be a header or data. Say which with --header or --no-header "
            "(header=True or False)."
        )
    return not (numbers or repeats)


def _is_second_header(cells: list[str], body: list[list[str]]) -> bool:
    """Units, or more names. One word alone could be a typo in the first row."""
    words, numbers, repeats = _header_evidence(cells, body)
    return not (numbers or repeats) and words > ("" not in cells)


def _are_row_names(firsts: list[str]) -> bool:
    """Whether R has named the rows, but not their column. Else the rows are too long."""
    if len(set(firsts)) < max(len(firsts), 2):
        return False
    if any(map(is_number, firsts)):
        return firsts == [str(at + 1) for at in range(len(firsts))]
    message = "The header is one name short, so the first column is taken for the rows' names."
    warn(message, DataWarning)
    return True
