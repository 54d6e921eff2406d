"""Tables as Markdown, CSV, LaTeX and workbooks, in which users' text stays text."""

import re
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from priorsvm._data.checks import check_choice
from priorsvm._io.atomic import PathLike, replacing, write_text
from priorsvm.exceptions import FileError

_MOST_ROWS = 2**20  # of a sheet
_LONGEST_CELL = 32_767
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", "$": "&#36;", "~": "&#126;"})
_LATEX = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "±": r"$\pm$",
}


def write_table(table: pd.DataFrame, path: PathLike) -> None:
    """Write a table as `.md`, `.csv`, `.xlsx` or `.tex`, whichever the path ends in.

    Text is escaped, so that no cell acts as markup or as a spreadsheet formula. Markdown and LaTeX
    show four digits, and the others all. A named index becomes the first columns.
    """
    formats = {".md": to_markdown, ".csv": to_csv, ".tex": to_latex}
    suffix = check_choice("The file's ending", Path(path).suffix.lower(), [*formats, ".xlsx"])
    table = table.reset_index() if any(table.index.names) else table
    if suffix in formats:
        write_text(path, formats[suffix](table))
        return
    with replacing(path) as stream:
        write_workbook([table], stream)


def write_workbook(parts: Iterable[pd.DataFrame], stream: IO[bytes]) -> None:
    """One sheet with the parts of a table. Text is stored as text, so it is never a formula."""
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    def cell_of(value: object) -> object:
        if pd.isna(value) is True:
            return None
        if isinstance(value, np.bool_ | np.number):
            value = value.item()
        if isinstance(value, int | float) and abs(value) < (
            1e15 if isinstance(value, int) else np.inf
        ):
            return value  # a spreadsheet would round a longer integer
        text = str(value)
        if len(text) > _LONGEST_CELL or re.search(r"[\x00-\x08\x0b\x0c\x0e-\x1f]", text):
            raise FileError(f"A workbook's cell cannot hold {text[:40]!r}. Write a .csv file.")
        cell = WriteOnlyCell(sheet, text)
        cell.data_type = "s"
        return cell

    book = Workbook(write_only=True)
    rows = 1
    with closing(book.create_sheet()) as sheet:
        for number, part in enumerate(parts):
            rows += len(part)
            if rows > _MOST_ROWS:
                raise FileError(f"A sheet holds at most {_MOST_ROWS:,} rows. Write a .csv file.")
            if number == 0:
                sheet.append([cell_of(name) for name in part.columns])
            for row in part.itertuples(index=False):
                sheet.append([cell_of(value) for value in row])
    book.save(stream)


def shown(value: Any) -> str:
    if not isinstance(value, float | np.floating):
        return "" if value is None else " ".join(str(value).split())
    number = float(value) + 0.0  # no minus sign on a zero
    if np.isnan(number):
        return ""
    return f"{number:,.0f}" if 1e4 <= abs(number) < 1e12 else f"{number:.4g}"


def _cells(table: pd.DataFrame) -> list[list[str]]:
    return [
        [shown(value) for value in row] for row in [table.columns, *table.itertuples(index=False)]
    ]


def _alignments(table: pd.DataFrame, left: str, right: str) -> list[str]:
    return [right if dtype.kind in "iuf" else left for dtype in table.dtypes]


def markdown_text(text: str) -> str:
    """Also guards against GitHub's mathematics and strikethrough."""
    text = re.sub(r"([\\|*`\[\]])", r"\\\1", text)
    text = re.sub(r"(?<![^\W_])_|_(?![^\W_])", r"\\_", text)  # inside a word it is harmless
    return text.translate(_ENTITIES)


def latex_text(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in text)


def to_markdown(table: pd.DataFrame) -> str:
    head, *body = ([markdown_text(cell) for cell in row] for row in _cells(table))
    return "".join(
        f"| {' | '.join(row)} |\n" for row in [head, _alignments(table, "---", "--:"), *body]
    )


def to_latex(table: pd.DataFrame) -> str:
    head, *body = (" & ".join(map(latex_text, row)) + r" \\" for row in _cells(table))
    opening = f"\\begin{{tabular}}{{{''.join(_alignments(table, 'l', 'r'))}}}"
    return "\n".join([opening, r"\hline", head, r"\hline", *body, r"\hline", "\\end{tabular}\n"])


def _inert(value: Any) -> Any:
    """Spreadsheets run text that starts like a formula, unless an apostrophe comes first."""
    if (
        isinstance(value, str)
        and re.match(r"[\t\r]|\s*[=+\-@]", value)
        and not re.fullmatch(r"[-+][\d.]*", value)
    ):
        return "'" + value
    return value


def to_csv(table: pd.DataFrame, header: bool = True, separator: str = ",") -> str:
    columns = {
        at: values if values.dtype.kind in "iufb" else values.map(_inert)
        for at, (_, values) in enumerate(table.items())
    }
    names = header and [_inert(name) for name in table.columns]
    return pd.DataFrame(columns).to_csv(
        index=False, sep=separator, header=names, lineterminator="\n"
    )
