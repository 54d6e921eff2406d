"""Turn columns of text into numbers, where they are numbers."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from priorsvm._data.bands import are_bands
from priorsvm.exceptions import FileError

_MISSING = {"", "?", "na", "n/a", "nan", "null", "#n/a", "<na>", r"\n"}
_MISSING_NUMBER = {"-", "--", "–", "—", ".", "none", "missing"}  # among words, these are words
_SYMBOL = r"[$€£¥%]"
_GAPS = " \u00a0\u202f\u2009'’"
_LONGEST_NUMBER = 400


def _pattern(point: str, group: str) -> re.Pattern[str]:
    whole = rf"[1-9][0-9]{{0,2}}(?:[{group}{_GAPS}][0-9]{{3}})+|[0-9]+"
    return re.compile(
        rf"[-+]?(?:(?:{whole})(?:[{point}][0-9]*)?|[{point}][0-9]+)(?:[eE][-+]?[0-9]+)?"
    )


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
# Nearly every cell of a large file: a number whose point cannot be a thousands mark.
_PLAIN = re.compile(r"-?[0-9]+(?:\.(?:[0-9]{4,}|[0-9]{1,2}))?(?:e[-+]?[0-9]+)?")
_WITH_UNIT = re.compile(r"[-+]?[0-9][0-9.,]* ?([^\W\d]{1,8})")


def is_missing(cell: str) -> bool:
    return cell.lower() in _MISSING


def _bare(cell: str) -> str:
    """Without a currency or percent sign, and with a plain minus."""
    cell = re.sub(rf"^([-+(]?){_SYMBOL}\s?|\s?{_SYMBOL}$", r"\1", cell.replace("−", "-"))
    return f"-{cell[1:-1]}" if cell[:1] == "(" and cell[-1:] == ")" else cell


def _readings(cell: str) -> tuple[float, float]:
    """The cell's value under a decimal point and under a decimal comma, or NaN if that fails."""
    if len(cell) > _LONGEST_NUMBER:
        return np.nan, np.nan
    if _PLAIN.fullmatch(cell):
        value = float(cell)
        return value, np.nan if "." in cell else value
    return _reading(_bare(cell), "."), _reading(_bare(cell), ",")


def _reading(cell: str, mark: str) -> float:
    if not _PATTERNS[mark].fullmatch(cell):
        return np.nan
    return float(re.sub(rf"[^-+0-9eE{mark}]", "", cell).replace(",", "."))


def looks_numeric(cell: str) -> bool:
    return not all(map(math.isnan, _readings(cell)))


class Column:
    """One column's distinct cells, and the decimal marks that they prove."""

    def __init__(
        self, name: str, cells: Sequence[str], line_numbers: Sequence[int], as_text: bool
    ) -> None:
        self.name, self.line_numbers, self.named_as_text = name, line_numbers, as_text
        self.codes, self.cells = pd.factorize(np.array(cells, dtype=object))
        readings = np.fromiter(map(_readings, self.cells), (float, 2), len(self.cells))
        self.values = dict(zip(".,", readings.T, strict=True))
        self.numeric = ~np.isnan(readings).all(axis=1)
        self.holds_numbers = not as_text and self._holds_numbers()
        self.marks = {
            mark
            for mark, other in (".,", ",.")
            if self.holds_numbers and self._unreadable(other).any()
        }

    def series(self, decimal: str | None, usual_mark: str | None) -> pd.Series:
        if self.holds_numbers:
            own = min(sorted(self.marks), key=lambda mark: mark != usual_mark, default=usual_mark)
            return pd.Series(self._numbers(decimal or own)[self.codes])
        words = {cell.lower() for cell in self.cells} - _MISSING
        if words <= {"true", "false"} and not self.named_as_text:
            truths = [np.nan if is_missing(cell) else cell.lower() == "true" for cell in self.cells]
            return pd.Series(np.array(truths)[self.codes])
        texts = np.array([None if is_missing(cell) else cell for cell in self.cells], dtype=object)
        return pd.Series(pd.Categorical(texts[self.codes]))

    def _unreadable(self, mark: str) -> np.ndarray:
        """The cells that are numbers only under the other mark."""
        return self.numeric & np.isnan(self.values[mark])

    def _numbers(self, mark: str | None) -> np.ndarray:
        if mark is None:
            wrong = self.numeric & (self.values["."] != self.values[","])
            problem = "which may have a decimal mark or a thousands mark. Give --decimal (decimal=)"
        else:
            wrong = self._unreadable(mark)
            problem = f"but the decimal mark is {mark!r}. Write all its numbers one way"
        if wrong.any():
            raise self._error(int(np.argmax(wrong)), problem)
        values = self.values[mark or "."]
        whole = (np.abs(values) < 2**53).all() and (values == values.round()).all()
        return values.astype(np.int64 if whole else float)

    def _holds_numbers(self) -> bool:
        """Whether it holds numbers or categories. What lies between the two is an error."""
        numeric, words = self.numeric, ~self.numeric
        gaps = _MISSING | _MISSING_NUMBER
        words[~numeric] = [cell.lower() not in gaps for cell in self.cells[~numeric]]
        remedy = "Correct it, or name the column with --text (text_columns=) if it holds categories"
        if not numeric.any():
            units = {unit and unit[1] for unit in map(_WITH_UNIT.fullmatch, self.cells[words])}
            if words.sum() > 10 and len(units) == 1 and None not in units:
                raise self._error(int(np.argmax(words)), f"a number with a unit. {remedy}")
            return False
        if not words.any():
            self._require_one_unit()
            return True
        if are_bands(self.cells[numeric | words]):
            return False
        rows = np.bincount(self.codes)
        if (
            rows @ words <= 0.25 * (rows @ numeric)
            or numeric.sum() >= 3 * words.sum()
            or rows @ words == 1
        ):
            raise self._error(int(np.argmax(words)), f"among numbers. {remedy}")
        return False

    def _require_one_unit(self) -> None:
        numbers = self.cells[self.numeric]
        if not re.search(_SYMBOL, "".join(numbers)):
            return
        first = re.findall(_SYMBOL, numbers[0])
        for at, cell in zip(np.flatnonzero(self.numeric), numbers, strict=True):
            if re.findall(_SYMBOL, cell) != first:
                raise self._error(
                    int(at), "whose unit differs from that of the first number. Use one unit"
                )

    def _error(self, at: int, problem: str) -> FileError:
        line = self.line_numbers[int(np.argmax(self.codes == at))]
        return FileError(
            f"column {self.name!r} has {self.cells[at][:40]!r} in line {line}, {problem}."
        )
