"""Find the table in a grid of text cells: its separator, its header and its rows."""

from __future__ import annotations

import csv
import io
import re
import warnings
from collections import Counter
from dataclasses import dataclass
from itertools import islice

from priorsvm._data.checks import listing
from priorsvm._files.cells import is_missing, looks_numeric
from priorsvm.exceptions import DataWarning, FileError

Line = tuple[int, list[str]]  # its number in the file, and its cells
_SEPARATORS = "\t;|,"  # a comma is the likeliest to be part of a value, so it loses ties
_SNIFFED = 200


@dataclass(frozen=True)
class Grid:
    names: list[str]
    columns: list[tuple[str, ...]]
    line_numbers: list[int]
    has_header: bool


def split_text(text: str, separator: str | None) -> tuple[list[Line], str]:
    if declared := re.match(r'"?sep=(.)"?[^\n]*\n', text):  # as spreadsheets write and read
        text, separator = text[declared.end() - 1 :], separator or declared[1]
    separator = separator or _likeliest_separator(text)
    if len(separator) != 1 or separator in '"\n\r':
        raise FileError(f"separator must be one character, such as ';'; got {separator!r}.")
    return _split(text, separator), separator


def _split(text: str, separator: str, most: int | None = None) -> list[Line]:
    if separator == " ":
        text = "\n".join(line.strip().replace("\t", " ") for line in text.split("\n"))
    # Padding after a closing quote is harmless, but a quote that never closes swallows rows.
    reader = csv.reader(io.StringIO(text + "\n\0"), delimiter=separator, skipinitialspace=True)
    lines, start = [], 1
    try:
        for cells in islice(reader, most):
            if cells and cells[-1].endswith("\0"):
                if cells != ["\0"] and most is None:
                    raise FileError(f"a quote opened in line {start} is never closed.")
                break
            if any(cells := [cell.strip() for cell in cells]):
                lines.append((start, cells))
            start = reader.line_num + 1
    except csv.Error as error:
        if most is None:
            raise FileError(
                f"line {start} cannot be split ({error}). Is a quote left open?"
            ) from None
    return lines


def _likeliest_separator(text: str) -> str:
    def agreement(separator: str) -> float:
        widths = Counter(len(cells) for _, cells in _split(text[: 2**22], separator, _SNIFFED))
        return max((count for width, count in widths.items() if width > 1), default=0) / max(
            widths.total(), 1
        )

    best = max(_SEPARATORS, key=agreement)
    return " " if agreement(best) < 0.4 and agreement(" ") > max(agreement(best), 0.5) else best


def find_table(lines: list[Line], header: bool | None) -> Grid:
    # Rows of dashes underline a header, or say that no column has a unit.
    lines = [line for line in lines if "".join(line[1]).strip("-=–[]() ")]
    if not lines:
        raise FileError("it is empty.")
    lines, width = _without_empty_margin(lines)
    titles = 0 if header is False else _count_titles(lines, width)
    if header is None:
        header = _is_header(lines[titles:])
    # Without a header, what looks like a title may be a row with most values missing.
    if not header and any(looks_numeric(cell) for _, cells in lines[:titles] for cell in cells):
        titles = 0
    lines = lines[titles:]
    width = len(lines[0][1]) if header else width
    for number, cells in lines:
        if len(cells) < width or any(cells[width:]):
            raise FileError(
                f"line {number} has {len(cells)} values, where the table has {width}. Mend or "
                "remove that line; a value that holds the separator needs quotes."
            )
    given = lines[0][1] if header else [""] * width
    lines = lines[header:]
    if not lines:
        raise FileError("it has a header but no rows.")
    columns = zip(*(cells[:width] for _, cells in lines), strict=True)
    kept = {}
    for at, (name, values) in enumerate(zip(given, columns, strict=True)):
        name = " ".join(name.split())
        if header and not name and (not any(values) or _counts_rows(values)):
            continue
        name = name or f"x{at}"
        if name in kept:
            raise FileError(f"the header has the name {name!r} twice. Rename one.")
        kept[name] = values
    if not kept:
        raise FileError("it has no columns with a name or a value.")
    if not header:
        warnings.warn(
            f"There is no header row, so the columns are called {listing(kept, 3)}.",
            DataWarning,
            stacklevel=5,
        )
    return Grid(list(kept), list(kept.values()), [number for number, _ in lines], header)


def _without_empty_margin(lines: list[Line]) -> tuple[list[Line], int]:
    """Drop the empty columns that spreadsheets leave on either side."""
    left = min(next(at for at, cell in enumerate(cells) if cell) for _, cells in lines)
    right = max(
        len(cells) - next(at for at, cell in enumerate(reversed(cells)) if cell)
        for _, cells in lines
    )
    lines = [(number, cells[left:right]) for number, cells in lines]
    widths = Counter(len(cells) for _, cells in lines)
    return lines, max(widths, key=lambda width: (widths[width], width))


def _count_titles(lines: list[Line], width: int) -> int:
    for count, (_, cells) in enumerate(lines):
        filled = sum(map(bool, cells))
        is_title = filled <= width / 2 and (cells[0] or width > 2)
        if (
            not (is_title or (cells[0].startswith("#") and len(cells) != width))
            and len(cells) >= width
        ):
            return count
    return 0


def _is_header(lines: list[Line]) -> bool:
    (number, first), body = lines[0], [cells for _, cells in lines[1:_SNIFFED]]
    words = numbers = repeats = 0
    for at, cell in enumerate(first):
        below = [cells[at] for cells in body if at < len(cells) and not is_missing(cells[at])]
        if is_missing(cell):
            continue
        if sum(map(looks_numeric, below)) >= 0.8 * len(below):
            numbers += looks_numeric(cell)
            words += not looks_numeric(cell)
        else:
            repeats += cell in below
    if words and words >= numbers:
        return True
    if words or (len(first) > 2 and first[:-1] == [str(at) for at in range(len(first) - 1)]):
        raise FileError(
            f"line {number} may be a header or data. Say which with --header or --no-header "
            "(header=True or False)."
        )
    return not (numbers or repeats)


def _counts_rows(values: tuple[str, ...]) -> bool:
    """An unnamed column of distinct whole numbers is a saved row index."""
    return all(value.isdigit() for value in values) and len(set(values)) == len(values)
