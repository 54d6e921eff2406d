"""A sheet of an xlsx workbook as lines of cells, spelt as a CSV file would spell them."""

import re
import unicodedata
import zipfile
from collections.abc import Collection, Iterator
from decimal import Decimal
from functools import cache
from itertools import islice
from typing import IO, Any

from priorsvm._data.checks import listing, suggestion
from priorsvm._io.filesystem import MAX_BYTES
from priorsvm._io.tables.grid import SNIFFED, UNCALCULATED, Line
from priorsvm.exceptions import FileError

STORED_POINT = r"^(-?[0-9]+\.[0-9]{3})e0$"  # 1.234 gets an exponent, so as not to pass for 1234


def workbook_lines(
    stream: IO[bytes], sheet: str | None, expected: Collection[str], remembered: str | None
) -> Iterator[Line]:
    """The lines of the named sheet, or else of the one that has the table."""
    from openpyxl import load_workbook

    if sum(item.file_size for item in zipfile.ZipFile(stream).infolist()) > MAX_BYTES:
        raise FileError(f"it unpacks to more than {MAX_BYTES:,} bytes, which is the limit.")
    book = load_workbook(stream, read_only=True, data_only=True)
    for page in book.worksheets:
        page.reset_dimensions()  # some writers state a wrong size, which would cut rows off
    tops = {page.title: list(islice(page.values, SNIFFED)) for page in book.worksheets}
    name = _sheet_with_the_table(tops, expected, remembered) if sheet is None else sheet
    if name not in tops:
        raise FileError(f"it has no sheet {name!r}. {suggestion(name, list(tops))}")

    @cache
    def formulas() -> set[str]:
        page = load_workbook(stream, read_only=True)[name]
        page.reset_dimensions()
        return {cell.coordinate for row in page.rows for cell in row if cell.data_type == "f"}

    def spelt(cell: Any) -> str:
        is_unset = cell.value is None and cell.data_type == "n" and hasattr(cell, "coordinate")
        return UNCALCULATED if is_unset and cell.coordinate in formulas() else _as_shown(cell)

    width = max(map(len, tops[name]), default=0)
    for number, row in enumerate(book[name].rows, 1):
        if row:
            yield number, [spelt(cell) for cell in row] + [""] * (width - len(row))


def _sheet_with_the_table(
    tops: dict[str, list[tuple]], expected: Collection[str], remembered: str | None
) -> str:
    """Of those with most of the expected names in one row, the training sheet or the only table."""
    folded = {name.casefold() for name in expected}
    found = {
        name: max((len(folded & {str(cell).casefold() for cell in row}) for row in rows), default=0)
        for name, rows in tops.items()
    }
    best = [name for name in tops if found[name] == max(found.values())]
    if remembered in best:
        return remembered
    tables = [
        name for name in best if sum(len(row) - row.count(None) > 1 for row in tops[name]) > 1
    ]
    if len(tables) > 1:
        raise FileError(
            f"it has tables in the sheets {listing(tables)}. Choose one with --sheet (sheet=)."
        )
    return tables[0] if tables else max(best, key=lambda name: len(tops[name]))


def _as_shown(cell: Any) -> str:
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
    return text + ("e0" if re.match(STORED_POINT, text + "e0") else "") + unit
