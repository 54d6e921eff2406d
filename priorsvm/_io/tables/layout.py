"""Find the table in a grid of text cells: skip titles and totals, and detect the header."""

import re
from collections.abc import Collection, Iterable, Iterator
from statistics import multimode

import numpy as np
import pandas as pd
import pyarrow as pa

from priorsvm._io.tables.parsing import (
    NUMERIC_NA_MARKERS,
    is_number,
    parse_numbers,
    required_decimals,
)
from priorsvm._parallel import thread_map
from priorsvm._warnings import warn
from priorsvm.exceptions import DataWarning, FileError

Line = tuple[int, list[str]]  # its number in the file, and its cells
RAW_DTYPE = pd.ArrowDtype(pa.string())  # of a column that has not been parsed
SNIFF_LINES = 200  # lines, from which the layout is detected
BATCH_CELLS = 500_000  # cells
UNCALCULATED = "#FORMULA!"  # stands for a formula whose value was never stored
TOTAL = re.compile(r"(grand |sub-?)?totals?:?|sum(me)?:?|gesamt:?", re.IGNORECASE)
FILLER = "-=–[]()`\x1a \t\u00a0"  # of rules and underlines, and of units that say "none"
_ROUNDING = 0.01  # by which a sum of shown values may be off
_MIN_ROWS_WITH_TOTAL = 3


def batch_lines(
    lines: Iterable[Line], names: list[str], categories: Collection[str]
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
            last = [
                rows.popitem() for _ in range(_MIN_ROWS_WITH_TOTAL)
            ]  # a sum needs rows above it
            yield raw_frame(zip(*rows.values(), strict=True), list(rows))
            rows = dict(reversed(last))
    while width > 1 and rows and _is_filler(rows[next(reversed(rows))]):
        rows.popitem()
    if not rows:
        raise FileError("it has no rows.")
    yield _drop_total(raw_frame(zip(*rows.values(), strict=True), list(rows)), categories)


def raw_frame(columns: Iterable[Collection[str]], line_numbers: Collection[int]) -> pd.DataFrame:
    stripped = thread_map(
        lambda column: pd.Series(column, dtype=RAW_DTYPE).str.strip(), list(columns)
    )
    return pd.DataFrame(dict(enumerate(stripped))).set_axis(line_numbers)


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
    *above, last = parse_numbers(column, max(required_decimals(column), default="."))
    return bool(abs(last) >= (1 - _ROUNDING) * abs(np.nansum(above)) > 0)


def empty_rows(cells: pd.DataFrame) -> np.ndarray:
    empty = np.ones(len(cells), bool)
    for _, column in cells.items():
        empty[empty] = column[empty].str.strip(FILLER) == ""
    return empty


def find_header(
    lines: list[Line], header: bool | None, expected: Collection[str]
) -> tuple[list[str], int]:
    """The names ("" for none), and the last line above the rows. `expected` names mark a header."""
    lines = [(number, [" ".join(cell.split()) for cell in cells]) for number, cells in lines]
    underlines = {number for number, cells in lines if any(cells) and _is_filler(cells)}
    lines = [(number, cells) for number, cells in lines if not _is_filler(cells)]
    if not lines:
        raise FileError("it is empty.")
    width = max(multimode(len(cells) for _, cells in lines))
    titles = 0 if header is False else _count_titles([cells for _, cells in lines], width)
    top, *body = lines[titles:]
    if header is None:
        folded = {name.casefold() for name in expected}
        header = any(cell.casefold() in folded for cell in top[1]) or _is_header(top, body)
    if not header:
        # What looks like a title may be a row with most values missing.
        is_row = any(is_number(cell) for _, cells in lines[:titles] for cell in cells)
        return [""] * width, 0 if is_row else top[0] - 1

    last_line = top[0]
    if len(body) > 1 and _is_second_header(body[0][1], body[1:]):
        last_line = body[0][0]
        top, skipped = sorted([top, body[0]], key=lambda line: -len({*line[1]} - {""}))
        message = f"The header has two rows. The names are those of line {top[0]}, and line "
        warn(f"{message}{skipped[0]} is skipped.", DataWarning)
    names = top[1]
    if len(names) == width - 1 and any(cells[-1] for _, cells in body):
        names = _row_names([cells[0] for _, cells in body]) + names
    return names, last_line + (last_line + 1 in underlines)


def _row_names(firsts: list[str]) -> list[str]:
    """A blank name if R has named the rows, but not their column. Else the rows are too long."""
    if len(firsts) > 1 and firsts == [str(at + 1) for at in range(len(firsts))]:
        return [""]
    if len(set(firsts)) < max(len(firsts), 2) or any(map(is_number, firsts)):
        return []
    message = "The header is one name short, so the first column is taken for the rows' names."
    warn(message, DataWarning)
    return [""]


def _is_filler(cells: Iterable[str]) -> bool:
    return not "".join(cells).strip(FILLER)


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


def _header_evidence(first: list[str], body: list[Line]) -> tuple[int, int, int]:
    """How many of a line's cells are words over numbers, numbers over numbers, and repeats."""
    words = numbers = repeats = 0
    for at, cell in enumerate(first):
        below = [cells[at] for _, cells in body if at < len(cells)]
        below = [other for other in below if other.lower() not in NUMERIC_NA_MARKERS]
        if cell.lower() in NUMERIC_NA_MARKERS:
            continue
        if sum(map(is_number, below)) >= 0.8 * len(below):
            numbers += is_number(cell)
            words += not is_number(cell)
        else:
            repeats += cell in below
    return words, numbers, repeats


def _is_header(top: Line, body: list[Line]) -> bool:
    number, first = top
    words, numbers, repeats = _header_evidence(first, body)
    if words and words >= numbers:
        return True
    counts_up = len(first) > 2 and first[:-1] == [str(at) for at in range(len(first) - 1)]
    if words or counts_up:
        raise FileError(
            f"line {number} may be a header or data. Say which with --header or --no-header "
            "(header=True or False)."
        )
    return not (numbers or repeats)


def _is_second_header(cells: list[str], body: list[Line]) -> bool:
    """Units, or more names. One word alone could be a typo in the first row."""
    words, numbers, repeats = _header_evidence(cells, body)
    return not (numbers or repeats) and words > ("" not in cells)
