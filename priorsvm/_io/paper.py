"""Means and standard errors as a table for a paper: LaTeX, Markdown or plain text."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from priorsvm._data.checks import check_count
from priorsvm._io.output import latex_text, markdown_text, shown

ERROR_SUFFIX = "_se"

_UNKNOWN = "–"
_ERROR_DIGITS = 2  # of a typical standard error
_PLAIN_DIGITS = 3  # of the largest number, if there are no errors to go by
_MOST_DIGITS = 7  # of the largest number, however small the errors
_FIGURE_SPACE = "\u2007"  # as wide as a digit, and Markdown keeps it
_LEAST_MARKDOWN_WIDTH = 3

# Characters that pdfLaTeX does not know, or prints as others. Rules and units often have them.
_LATEX_SYMBOLS = {
    "≤": r"$\le$",
    "≥": r"$\ge$",
    "≠": r"$\ne$",
    "≈": r"$\approx$",
    "−": "$-$",
    "∞": r"$\infty$",
    "′": "$'$",
    '"': r'\texttt{"}',
    "`": r"\textasciigrave{}",
}
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"


@dataclass(frozen=True)
class _Column:
    """A heading and its cells as plain text. Numbers have one count of decimals."""

    heading: str
    cells: list[str]
    is_numeric: bool = False
    errors: list[str] | None = None  # "" where a number has none

    @property
    def error_width(self) -> int:
        return max(map(len, self.errors or []), default=0)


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

    columns: list[_Column]
    group_starts: list[int]  # the rows in which the outer level of a nested index changes

    @classmethod
    def of(
        cls,
        frame: pd.DataFrame,
        headings: Mapping[Hashable, str] | None = None,
        decimals: int | None = None,
    ) -> PaperTable:
        """Lay out a frame in which the column `x_se`, if any, holds the standard errors of `x`.

        Parameters
        ----------
        frame : DataFrame
            Its index becomes the first columns, unless it only numbers the rows.
        headings : dict, optional
            For columns and levels of the index. By default "false_alarms" becomes "False alarms",
            so give a heading to any column that a user named.
        decimals : int, optional
            For all but integer columns. By default each column has those of `decimals_for`.
        """
        if decimals is not None:
            check_count("decimals", decimals, at_least=0)
        given = headings or {}

        def heading(name: Hashable) -> str:
            return shown(given[name]) if name in given else _readable(name)

        labels, group_starts = _labels(frame.index)
        columns = [_Column(heading(name), cells) for name, cells in labels]
        paired = {f"{name}{ERROR_SUFFIX}" for name in frame if _is_numeric(frame[name])}
        for name, values in frame.items():
            if not _is_numeric(values):
                columns.append(_Column(heading(name), [_word(value) for value in values]))
            elif name not in paired:
                errors = frame.get(f"{name}{ERROR_SUFFIX}")
                columns.append(_numbers(heading(name), values, errors, decimals))
        return cls(columns, group_starts)

    def latex(self) -> str:
        """A `tabular`, which needs the package booktabs."""
        alignments = "".join("r" if column.is_numeric else "l" for column in self.columns)
        head, *body = (" & ".join(row) + r" \\" for row in _rows(map(_in_latex, self.columns)))
        for row in self.group_starts:
            body[row] = "\\addlinespace\n" + body[row]
        lines = [rf"\begin{{tabular}}{{{alignments}}}", r"\toprule", head, r"\midrule", *body]
        return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])

    def markdown(self) -> str:
        """A pipe table, which is aligned in its source too."""
        columns = []
        for column in self.columns:
            texts = [column.heading, *_with_errors(column, _FIGURE_SPACE)]
            head, *body = _padded(column, [*map(markdown_text, texts)], _LEAST_MARKDOWN_WIDTH)
            rule = "-" * (len(head) - 1) + (":" if column.is_numeric else "-")
            columns.append([head, rule, *body])
        return "".join(f"| {' | '.join(row)} |\n" for row in _rows(columns))

    def text(self) -> str:
        """For a terminal."""
        columns = (_padded(c, [c.heading, *_with_errors(c, " ")]) for c in self.columns)
        return "\n".join("  ".join(row).rstrip() for row in _rows(columns))


def decimals_for(means: ArrayLike, errors: ArrayLike = ()) -> int:
    """Enough decimals for two digits of the median standard error, and one of the smallest."""
    sizes = _positive(np.abs(np.asarray(means, float)))
    errors = _positive(np.asarray(errors, float))
    if not len(sizes) and not len(errors):
        return 0
    largest = max(sizes.max(initial=0), errors.max(initial=0))
    if not len(errors):
        return _decimals_to_show(largest, _PLAIN_DIGITS)
    wanted = max(
        _decimals_to_show(float(np.median(errors)), _ERROR_DIGITS),
        _decimals_to_show(errors.min(), 1),
    )
    return min(wanted, _decimals_to_show(largest, _MOST_DIGITS))


def _positive(values: np.ndarray) -> np.ndarray:
    return values[np.isfinite(values) & (values > 0)]


def _decimals_to_show(number: float, digits: int) -> int:
    return max(digits - 1 - math.floor(math.log10(number)), 0)


# From a frame to plain text


def _readable(name: Hashable) -> str:
    words = shown(name).replace("_", " ")
    is_symbol = len(words.split(" ")[0]) == 1  # such as m, which is not M
    return words if is_symbol else words[:1].upper() + words[1:]


def _word(value: object) -> str:
    return "" if pd.isna(value) is True else shown(value)


def _is_numeric(values: pd.Series) -> bool:
    return values.dtype.kind in "iuf"


def _labels(index: pd.Index) -> tuple[list[tuple[Hashable, list[str]]], list[int]]:
    """Each level's name and cells, and where groups start. An outer label is written once."""
    if index.names == [None] and _is_numeric(index):
        return [], []
    levels = [[_word(label) for label in index.get_level_values(at)] for at in range(index.nlevels)]
    group_starts = []
    if len(levels) > 1:
        outer = levels[0]
        group_starts = [row for row in range(1, len(outer)) if outer[row] != outer[row - 1]]
        firsts = {0, *group_starts}
        levels[0] = [label if row in firsts else "" for row, label in enumerate(outer)]
    return list(zip(index.names, levels, strict=True)), group_starts


def _numbers(
    heading: str, values: pd.Series, errors: pd.Series | None, decimals: int | None
) -> _Column:
    means = values.to_numpy(float, na_value=np.nan)
    spreads = np.full(len(means), np.nan)
    if errors is not None:
        spreads = np.where(np.isfinite(means), errors.to_numpy(float, na_value=np.nan), np.nan)
    if errors is None and values.dtype.kind != "f":
        decimals = 0
    elif decimals is None:
        are_counts = errors is None and np.array_equal(means, means.round(), equal_nan=True)
        decimals = 0 if are_counts else decimals_for(means, spreads)
    cells = [_fixed(mean, decimals) for mean in means]
    error_cells = ["" if np.isnan(error) else _fixed(error, decimals) for error in spreads]
    return _Column(heading, cells, is_numeric=True, errors=error_cells)


def _fixed(number: float, decimals: int) -> str:
    if np.isnan(number):
        return _UNKNOWN
    return f"{number:z,.{decimals}f}".replace("inf", "∞")  # z: no minus sign on a zero


# From plain text to each format


def _rows(columns: Iterable[list[str]]) -> list[tuple[str, ...]]:
    return list(zip(*columns, strict=True))


def _padded(column: _Column, texts: list[str], least: int = 0) -> list[str]:
    width = max(least, *map(len, texts))
    return [text.rjust(width) if column.is_numeric else text.ljust(width) for text in texts]


def _with_errors(column: _Column, space: str) -> list[str]:
    """The cells, with errors of one width, so that aligning them right aligns the digits."""
    width = column.error_width
    if not width:
        return column.cells
    tails = (
        f" ± {error.rjust(width, space)}" if error else space * (len(" ± ") + width)
        for error in column.errors or []
    )
    return [cell + tail for cell, tail in zip(column.cells, tails, strict=True)]


def _in_latex(column: _Column) -> list[str]:
    """The heading and the cells."""
    if not column.is_numeric:
        return [_latex(text) for text in [column.heading, *column.cells]]
    errors = column.errors or []
    widest = max(errors, key=len, default="")
    cells = []
    for number, error in zip(column.cells, errors, strict=True):
        tail = ""
        if error:
            padding = widest[: len(widest) - len(error)]
            tail = rf" \pm {_phantom(padding)}{error}"
        elif widest:
            tail = _phantom(rf"{{}} \pm {widest}")
        cells.append(f"${_maths(number + tail)}$")
    return [_latex(column.heading), *cells]


def _phantom(maths: str) -> str:
    return rf"\phantom{{{maths}}}" if maths else ""


def _maths(numbers: str) -> str:
    return numbers.replace(",", "{,}").replace("∞", r"\infty").replace(_UNKNOWN, r"\mbox{--}")


def _latex(text: str) -> str:
    escaped = "".join(map(_latex_character, text))
    return re.sub("-(?=-)", "-{}", escaped)  # or two hyphens would become a dash


def _latex_character(character: str) -> str:
    if character not in _GREEK:
        return _LATEX_SYMBOLS.get(character) or latex_text(character)
    name = unicodedata.name(character).split()[-1].replace("LAMDA", "LAMBDA")
    return f"$\\{name.capitalize() if character.isupper() else name.lower()}$"
