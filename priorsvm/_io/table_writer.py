"""Write tables as CSV, xlsx, Markdown, LaTeX or plain text, with all text escaped.

`write_table` writes a frame cell by cell. `PaperTable` lays out means and standard errors.
"""

from __future__ import annotations

import math
import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from priorsvm._data.checks import check_choice, check_count
from priorsvm._expressions.notation import escape_latex
from priorsvm._io.filesystem import PathLike, atomic_write, write_text
from priorsvm.exceptions import FileError

ERROR_SUFFIX = "_se"
P_VALUES = {"p_value": "p", "p_holm": "Holm's p"}  # the columns, with their headings

_MAX_SHEET_ROWS = 2**20
_MAX_CELL_LENGTH = 32_767
_NAN = "–"
_ERROR_DIGITS = 2  # of a typical standard error
_PLAIN_DIGITS = 3  # of the largest number, if there are no standard errors
_MAX_DIGITS = 7  # of the largest number, however small the standard errors
_FIGURE_SPACE = "\u2007"  # as wide as a digit, and Markdown keeps it
_MIN_MARKDOWN_WIDTH = 3

_FORMULA = re.compile(r"(?![-+][\d.]*\Z)(?:[\t\r]|\s*[=+\-@])")  # a signed number is none
_HTML_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", "$": "&#36;", "~": "&#126;"})


def write_table(table: pd.DataFrame, path: PathLike) -> None:
    """Write a table as Markdown, CSV, xlsx or LaTeX.

    Text is escaped, so that no cell acts as markup or as a spreadsheet formula. Markdown and LaTeX
    show four significant digits, and the other formats all of them.

    Parameters
    ----------
    table : DataFrame
        The table to write. A named index becomes the first columns.
    path : str or path-like
        The file, whose suffix selects the format: `.md`, `.csv`, `.xlsx` or `.tex`. An existing
        file is replaced only once the new one is complete.
    """
    formats = {".md": _to_markdown, ".csv": to_csv, ".tex": _to_latex}
    suffix = check_choice("The file's ending", Path(path).suffix.lower(), [*formats, ".xlsx"])
    table = table.reset_index() if any(table.index.names) else table
    if suffix in formats:
        write_text(path, formats[suffix](table))
        return
    with atomic_write(path) as stream:
        write_workbook([table], stream)


def format_cell(value: object) -> str:
    """Text on one line, or a float to four significant digits. NaN and None are empty."""
    if not isinstance(value, float | np.floating):
        return "" if value is None else " ".join(str(value).split())
    number = float(value) + 0.0  # no minus sign on a zero
    if np.isnan(number):
        return ""
    return f"{number:,.0f}" if 1e4 <= abs(number) < 1e12 else f"{number:.4g}"


def format_p_value(p: float) -> str:
    return _NAN if np.isnan(p) else "<0.001" if p < 0.001 else f"{p:.3f}"


# CSV and xlsx


def to_csv(table: pd.DataFrame, header: bool = True, separator: str = ",") -> str:
    """The table as delimited text, in which no cell starts a formula."""
    columns = {
        position: values.map(_escape_formula) if _has_formula(values) else values
        for position, (_, values) in enumerate(table.items())
    }
    names = header and [_escape_formula(name) for name in table.columns]
    return pd.DataFrame(columns).to_csv(
        index=False, sep=separator, header=names, lineterminator="\n"
    )


def _has_formula(values: pd.Series) -> bool:
    if values.dtype.kind in "iufbmM":
        return False
    distinct = values if values.dtype == object else values.unique()  # objects may have no hash
    return any(_FORMULA.match(each) for each in distinct.tolist() if isinstance(each, str))


def _escape_formula(value: object) -> object:
    """Spreadsheets run text that starts like a formula, unless an apostrophe comes first."""
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def write_workbook(batches: Iterable[pd.DataFrame], stream: IO[bytes]) -> None:
    """Write the batches of a table to one sheet. Text is stored as text, and never as a formula."""
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    def to_cell(value: object) -> object:
        if pd.isna(value) is True:
            return None
        if isinstance(value, np.bool_ | np.number):
            value = value.item()
        limit = 1e15 if isinstance(value, int) else np.inf  # spreadsheets round longer integers
        if isinstance(value, int | float) and abs(value) < limit:
            return value
        text = str(value)
        if len(text) > _MAX_CELL_LENGTH or re.search(r"[\x00-\x08\x0b\x0c\x0e-\x1f]", text):
            raise FileError(f"A workbook's cell cannot hold {text[:40]!r}. Write a .csv file.")
        cell = WriteOnlyCell(sheet, text)
        cell.data_type = "s"
        return cell

    book = Workbook(write_only=True)
    n_rows = 1
    with closing(book.create_sheet()) as sheet:
        for number, batch in enumerate(batches):
            n_rows += len(batch)
            if n_rows > _MAX_SHEET_ROWS:
                raise FileError(
                    f"A sheet holds at most {_MAX_SHEET_ROWS:,} rows. Write a .csv file."
                )
            if number == 0:
                sheet.append([to_cell(name) for name in batch.columns])
            for row in batch.itertuples(index=False):
                sheet.append([to_cell(value) for value in row])
    book.save(stream)


# Markdown and LaTeX


def _to_markdown(table: pd.DataFrame) -> str:
    head, *body = ([_escape_markdown(cell) for cell in row] for row in _format_rows(table))
    rule = ["--:" if _is_numeric(values) else "---" for _, values in table.items()]
    return _pipe_table([head, rule, *body])


def _to_latex(table: pd.DataFrame) -> str:
    rows = [[escape_latex(cell) for cell in row] for row in _format_rows(table)]
    return _tabular(rows, [_is_numeric(values) for _, values in table.items()], [r"\hline"] * 3)


def _format_rows(table: pd.DataFrame) -> list[list[str]]:
    rows = [table.columns, *table.itertuples(index=False)]
    return [[format_cell(value) for value in row] for row in rows]


def _is_numeric(values: pd.Series) -> bool:
    return values.dtype.kind in "iuf"


def _pipe_table(rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _tabular(
    rows: Iterable[Sequence[str]],
    is_numeric: list[bool],
    rules: list[str],
    group_starts: Iterable[int] = (),
) -> str:
    """A LaTeX `tabular`. The three rules go above the headings, below them and at the end."""
    head, *body = (" & ".join(row) + r" \\" for row in rows)
    for row in group_starts:
        body[row] = "\\addlinespace\n" + body[row]
    alignment = "".join("r" if numeric else "l" for numeric in is_numeric)
    top, middle, bottom = rules
    lines = [rf"\begin{{tabular}}{{{alignment}}}", top, head, middle, *body, bottom]
    return "\n".join([*lines, "\\end{tabular}\n"])


def _escape_markdown(text: str) -> str:
    """Also guards against GitHub's mathematics and strikethrough."""
    text = re.sub(r"([\\|*`\[\]])", r"\\\1", text)
    text = re.sub(r"(?<![^\W_])_|_(?![^\W_])", r"\\_", text)  # inside a word it is harmless
    return text.translate(_HTML_ENTITIES)


# Means and standard errors


@dataclass(frozen=True)
class _FormattedColumn:
    """A heading and its cells as plain text. All its numbers have the same decimals."""

    heading: str
    cells: list[str]
    is_numeric: bool = False
    errors: Sequence[str] = ()  # "" where a number has no standard error
    decimals: int = 0

    def with_errors(self, space: str) -> list[str]:
        """The heading and cells. Errors have one width, so right alignment aligns the digits."""
        width = max(map(len, self.errors), default=0)
        if not width:
            return [self.heading, *self.cells]
        tails = (
            f" ± {error.rjust(width, space)}" if error else space * (len(" ± ") + width)
            for error in self.errors
        )
        return [self.heading, *(cell + tail for cell, tail in zip(self.cells, tails, strict=True))]

    def pad(self, texts: list[str], min_width: int = 0) -> list[str]:
        width = max(min_width, *map(len, texts))
        return [text.rjust(width) if self.is_numeric else text.ljust(width) for text in texts]

    def markdown(self) -> list[str]:
        texts = [_escape_markdown(text) for text in self.with_errors(_FIGURE_SPACE)]
        head, *body = self.pad(texts, _MIN_MARKDOWN_WIDTH)
        return [head, "-" * (len(head) - 1) + (":" if self.is_numeric else "-"), *body]

    def latex(self) -> list[str]:
        if not self.is_numeric:
            return [escape_latex(text) for text in [self.heading, *self.cells]]
        widest = max(self.errors, key=len, default="")
        cells = [escape_latex(self.heading)]
        for cell, error in zip(self.cells, self.errors, strict=True):
            if error:
                padding = widest[: len(widest) - len(error)]
                cell += r" \pm " + (rf"\phantom{{{padding}}}" if padding else "") + error
            elif widest:
                cell += rf"\phantom{{{{}} \pm {widest}}}"
            cell = re.sub(r",(?=\d)", "{,}", cell)
            cell = cell.replace("∞", r"\infty").replace(_NAN, r"\mbox{--}")
            cells.append(f"${cell}$")
        return cells


@dataclass(frozen=True)
class PaperTable:
    """A table with readable headings, aligned digits, and mean ± standard error in one column.

    Examples
    --------
    >>> frame = pd.DataFrame({"cost": [0.51234, 12.3], "cost_se": [0.021, 0.034]}, ["ours", "SVC"])
    >>> print(PaperTable.of(frame.rename_axis("model")).text())
    Model            Cost
    ours    0.512 ± 0.021
    SVC    12.300 ± 0.034
    """

    columns: list[_FormattedColumn]
    group_starts: list[int]  # the rows in which the outer level of a nested index changes

    @classmethod
    def of(
        cls,
        frame: pd.DataFrame,
        headings: Mapping[Hashable, str] | None = None,
        decimals: int | None = None,
    ) -> PaperTable:
        """Lay out a frame in which the column `x_se`, if any, holds the standard errors of `x`.

        The index becomes the first columns, unless it only numbers the rows. `ci_low` and `ci_high`
        become one column, with the decimals of the column before them, and p-values have three.
        Other columns of floats have `decimals`, by default those of `decimals_for`.

        "false_alarms" is headed "False alarms", so give `headings` for any name that a user chose.
        """
        if decimals is not None:
            check_count("decimals", decimals, at_least=0)

        def heading(name: Hashable) -> str:
            if headings and name in headings:
                return format_cell(headings[name])
            words = format_cell(name).replace("_", " ")
            is_symbol = len(words.split(" ")[0]) == 1  # such as m, which is not M
            return words if is_symbol else words[:1].upper() + words[1:]

        levels, group_starts = _format_index(frame.index)
        columns = [_FormattedColumn(heading(name), cells) for name, cells in levels]
        error_names = {f"{name}{ERROR_SUFFIX}" for name in frame if _is_numeric(frame[name])}
        for name, values in frame.items():
            if not _is_numeric(values):
                columns.append(_FormattedColumn(heading(name), _format_labels(values)))
            elif name in P_VALUES:
                cells = [format_p_value(p) for p in values]
                columns.append(_FormattedColumn(P_VALUES[name], cells, True, [""] * len(cells)))
            elif name == "ci_low":
                columns.append(_format_intervals(values, frame["ci_high"], columns[-1].decimals))
            elif name not in {*error_names, "ci_high"}:
                errors = frame.get(f"{name}{ERROR_SUFFIX}")
                columns.append(_format_numbers(heading(name), values, errors, decimals))
        return cls(columns, group_starts)

    def latex(self) -> str:
        """A `tabular`, which needs the package booktabs."""
        rows = zip(*(column.latex() for column in self.columns), strict=True)
        is_numeric = [column.is_numeric for column in self.columns]
        rules = [r"\toprule", r"\midrule", r"\bottomrule"]
        return _tabular(rows, is_numeric, rules, self.group_starts)

    def markdown(self) -> str:
        """A pipe table, which is aligned in its source too."""
        return _pipe_table(zip(*(column.markdown() for column in self.columns), strict=True))

    def text(self) -> str:
        """Aligned columns for a terminal."""
        columns = (column.pad(column.with_errors(" ")) for column in self.columns)
        return "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True))


def decimals_for(means: ArrayLike, errors: ArrayLike = ()) -> int:
    """Enough decimals for two digits of the median standard error, and one of the smallest."""

    def positive(values: np.ndarray) -> np.ndarray:
        return values[np.isfinite(values) & (values > 0)]

    def decimals(number: float, digits: int) -> int:
        return max(digits - 1 - math.floor(math.log10(number)), 0)

    sizes = positive(np.abs(np.asarray(means, float)))
    errors = positive(np.asarray(errors, float))
    if not len(sizes) and not len(errors):
        return 0
    largest = max(sizes.max(initial=0), errors.max(initial=0))
    if not len(errors):
        return decimals(largest, _PLAIN_DIGITS)
    wanted = max(decimals(float(np.median(errors)), _ERROR_DIGITS), decimals(errors.min(), 1))
    return min(wanted, decimals(largest, _MAX_DIGITS))


def _format_labels(labels: Iterable[object]) -> list[str]:
    return ["" if pd.isna(label) is True else format_cell(label) for label in labels]


def _format_index(index: pd.Index) -> tuple[list[tuple[Hashable, list[str]]], list[int]]:
    """Each level's name and cells, and where groups start. An outer label is written once."""
    if index.names == [None] and _is_numeric(index):
        return [], []
    levels = [_format_labels(index.get_level_values(level)) for level in range(index.nlevels)]
    group_starts = []
    if len(levels) > 1:
        outer = levels[0]
        group_starts = [row for row in range(1, len(outer)) if outer[row] != outer[row - 1]]
        firsts = {0, *group_starts}
        levels[0] = [label if row in firsts else "" for row, label in enumerate(outer)]
    return list(zip(index.names, levels, strict=True)), group_starts


def _format_numbers(
    heading: str, values: pd.Series, errors: pd.Series | None, decimals: int | None
) -> _FormattedColumn:
    means = values.to_numpy(float, na_value=np.nan)
    sems = np.full(len(means), np.nan)
    if errors is not None:
        sems = np.where(np.isfinite(means), errors.to_numpy(float, na_value=np.nan), np.nan)
    if errors is None and values.dtype.kind != "f":
        decimals = 0
    elif decimals is None:
        are_counts = errors is None and np.array_equal(means, means.round(), equal_nan=True)
        decimals = 0 if are_counts else decimals_for(means, sems)

    def fixed(number: float, nan: str) -> str:  # z: no minus sign on a zero
        return nan if np.isnan(number) else f"{number:z,.{decimals}f}".replace("inf", "∞")

    cells = [fixed(mean, _NAN) for mean in means]
    return _FormattedColumn(heading, cells, True, [fixed(sem, "") for sem in sems], decimals)


def _format_intervals(lows: pd.Series, highs: pd.Series, decimals: int) -> _FormattedColumn:
    """An end that rounds to zero keeps its sign, which shows whether the interval excludes 0."""
    cells = [
        _NAN if np.isnan(low) else f"({low:,.{decimals}f}, {high:,.{decimals}f})"
        for low, high in zip(lows, highs, strict=True)
    ]
    return _FormattedColumn("95% CI", cells, True, [""] * len(cells))
