"""Find the table in a grid of text cells: its header, and the rows below it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from statistics import multimode

import pandas as pd
import pyarrow as pa

from priorsvm._files.tables.numbers import NO_NUMBER, is_number
from priorsvm._runtime.notices import warn
from priorsvm.exceptions import DataWarning, FileError

Line = tuple[int, list[str]]  # its number in the file, and its cells
CELLS = pd.ArrowDtype(pa.string())  # the type of a column that is still as it was typed
SNIFFED = 200  # lines, from which the layout is told
FILLER = "-=–[]()`\x1a \t\u00a0"  # of rules and underlines, and of units that say "none"


@dataclass(frozen=True)
class Header:
    names: list[str]  # "" for a column that has none
    last_line: int  # the rows begin below it

    def frame(self, lines: Iterable[Line]) -> pd.DataFrame:
        """The lines as columns of cells, with their numbers as the index."""
        width = len(self.names)
        needed = max((at + 1 for at, name in enumerate(self.names) if name), default=width)
        rows = {}
        for number, cells in lines:
            if len(cells) >= needed and not any(cells[width:]):
                rows[number] = (cells + [""] * width)[:width]
            elif not _is_filler(cells):
                raise FileError(
                    f"line {number} has {len(cells)} values, where the table has {needed}. Mend "
                    "or remove that line; a value that holds the separator needs quotes."
                )
        return pd.DataFrame(list(rows.values()), list(rows), range(width), dtype=CELLS)


def find_header(lines: list[Line], header: bool | None, expected: Collection[str]) -> Header:
    """From the first lines. `expected` are names that, if seen, give the header away."""
    underlines = {number for number, cells in lines if any(cells) and _is_filler(cells)}
    lines = [(number, cells) for number, cells in lines if not _is_filler(cells)]
    if not lines:
        raise FileError("it is empty.")
    width = max(multimode(len(cells) for _, cells in lines))
    titles = 0 if header is False else _count_titles([cells for _, cells in lines], width)
    top, *body = lines[titles:]
    if header is None:
        folded = {name.casefold() for name in expected}
        header = any(_name(cell).casefold() in folded for cell in top[1]) or _is_header(top, body)
    if not header:
        # What looks like a title may be a row with most values missing.
        is_row = any(is_number(cell) for _, cells in lines[:titles] for cell in cells)
        return Header([""] * width, 0 if is_row else top[0] - 1)

    last_line = top[0]
    if len(body) > 1 and _is_second_header(body[0][1], body[1:]):
        last_line = body[0][0]
        top, skipped = sorted([top, body[0]], key=lambda line: -len({*line[1]} - {""}))
        message = f"The header has two rows. The names are those of line {top[0]}, and line "
        warn(f"{message}{skipped[0]} is skipped.", DataWarning)
    last_line += last_line + 1 in underlines
    names = [_name(cell) for cell in top[1]]
    if len(names) == width - 1 and any(cells[-1] for _, cells in body):
        names = _row_names([cells[0] for _, cells in body]) + names
    return Header(names, last_line)


def _row_names(firsts: list[str]) -> list[str]:
    """A blank name if R has named the rows, but not their column. Else the rows are too long."""
    if len(firsts) > 1 and firsts == [str(at + 1) for at in range(len(firsts))]:
        return [""]
    if len(set(firsts)) < max(len(firsts), 2) or any(map(is_number, firsts)):
        return []
    message = "The header is one name short, so the first column is taken for the rows' names."
    warn(message, DataWarning)
    return [""]


def _name(cell: str) -> str:
    return " ".join(cell.split())


def _is_filler(cells: list[str]) -> bool:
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


def _oddities(first: Sequence[str], body: list[Line]) -> tuple[int, int, int]:
    """How many of a line's cells are words over numbers, numbers over numbers, and repeats."""
    words = numbers = repeats = 0
    for at, cell in enumerate(first):
        below = [cells[at] for _, cells in body if at < len(cells)]
        below = [other for other in below if other.lower() not in NO_NUMBER]
        if cell.lower() in NO_NUMBER:
            continue
        if sum(map(is_number, below)) >= 0.8 * len(below):
            numbers += is_number(cell)
            words += not is_number(cell)
        else:
            repeats += cell in below
    return words, numbers, repeats


def _is_header(top: Line, body: list[Line]) -> bool:
    number, first = top
    words, numbers, repeats = _oddities(first, body)
    if words and words >= numbers:
        return True
    if words or (len(first) > 2 and first[:-1] == [str(at) for at in range(len(first) - 1)]):
        raise FileError(
            f"line {number} may be a header or data. Say which with --header or --no-header "
            "(header=True or False)."
        )
    return not (numbers or repeats)


def _is_second_header(cells: list[str], body: list[Line]) -> bool:
    """Units, or more names. One word alone could be a slip in the first row."""
    words, numbers, repeats = _oddities(cells, body)
    return not (numbers or repeats) and words > ("" not in cells)
