"""Turn columns of text into numbers, where they are numbers."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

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
_WITH_UNIT = re.compile(r"[-+]?[0-9][0-9.,]* ?([^\W\d]{1,8})")


def is_missing(cell: str) -> bool:
    return cell.lower() in _MISSING


def _bare(cell: str) -> str:
    """Without a currency or percent sign, and with a plain minus."""
    cell = re.sub(rf"^([-+(]?){_SYMBOL}\s?|\s?{_SYMBOL}$", r"\1", cell.replace("−", "-"))
    return f"-{cell[1:-1]}" if cell[:1] == "(" and cell[-1:] == ")" else cell


def _readings(cell: str) -> dict[str, float]:
    """The cell's value under each decimal mark that fits it."""
    if len(cell) > _LONGEST_NUMBER:
        return {}
    if cell.isascii() and cell.isdigit():
        return dict.fromkeys(".,", float(cell))
    cell = _bare(cell)
    return {
        mark: float(re.sub(rf"[^-+0-9eE{mark}]", "", cell).replace(",", "."))
        for mark, pattern in _PATTERNS.items()
        if pattern.fullmatch(cell)
    }


def looks_numeric(cell: str) -> bool:
    return bool(_readings(cell))


class Column:
    """One column's distinct cells, and the decimal marks that they prove."""

    def __init__(
        self, name: str, cells: Sequence[str], line_numbers: Sequence[int], as_text: bool
    ) -> None:
        self.name, self.line_numbers = name, line_numbers
        self.codes, distinct = pd.factorize(np.array(cells, dtype=object))
        self.cells: list[str] = list(distinct)
        self.readings = [{} if as_text else _readings(cell) for cell in self.cells]
        self.as_text = as_text or not self._is_numeric()
        self.boolean = not as_text and {cell.lower() for cell in self.cells} - _MISSING <= {
            "true",
            "false",
        }
        self.marks = {
            next(iter(reading))
            for reading in self.readings
            if len(reading) == 1 and not self.as_text
        }

    def series(self, decimal: str | None, usual_mark: str | None) -> pd.Series:
        if self.as_text:
            if self.boolean:
                truths = [
                    np.nan if is_missing(cell) else cell.lower() == "true" for cell in self.cells
                ]
                return pd.Series(np.array(truths)[self.codes])
            texts = np.array(
                [None if is_missing(cell) else cell for cell in self.cells], dtype=object
            )
            return pd.Series(pd.Categorical(texts[self.codes]))
        mark = decimal or min(self.marks, key=lambda mark: mark != usual_mark, default=usual_mark)
        values = np.array([self._value(at, mark) for at in range(len(self.cells))])
        whole = (np.abs(values) < 2**53).all() and (values == values.round()).all()
        return pd.Series(values.astype(np.int64 if whole else float)[self.codes])

    def _value(self, at: int, mark: str | None) -> float:
        reading = self.readings[at]
        if len(set(reading.values())) > 1 and mark is None:
            raise self._error(
                at, "which may have a decimal mark or a thousands mark. Give --decimal (decimal=)"
            )
        if mark and reading and mark not in reading:
            raise self._error(
                at, f"but the decimal mark is {mark!r}. Write all its numbers one way"
            )
        return reading.get(mark or ".", np.nan) if mark else next(iter(reading.values()), np.nan)

    def _is_numeric(self) -> bool:
        numeric = np.array([bool(reading) for reading in self.readings])
        words = ~numeric & [cell.lower() not in _MISSING | _MISSING_NUMBER for cell in self.cells]
        remedy = "Correct it, or name the column with --text (text_columns=) if it holds categories"
        if not numeric.any():
            units = {
                unit and unit[1]
                for unit in (_WITH_UNIT.fullmatch(self.cells[at]) for at in np.flatnonzero(words))
            }
            if words.sum() > 10 and len(units) == 1 and None not in units:
                raise self._error(int(np.argmax(words)), f"a number with a unit. {remedy}")
            return False
        if not words.any():
            signs = [
                tuple(re.findall(_SYMBOL, cell))
                for cell, known in zip(self.cells, numeric, strict=True)
                if known
            ]
            if len(set(signs)) > 1:
                odd = np.flatnonzero(numeric)[[sign != signs[0] for sign in signs].index(True)]
                raise self._error(
                    int(odd), "whose unit differs from that of the first number. Use one unit"
                )
            return True
        rows = np.bincount(self.codes)
        if (
            rows @ words <= 0.25 * (rows @ numeric)
            or numeric.sum() >= 3 * words.sum()
            or rows @ words == 1
        ):
            raise self._error(int(np.argmax(words)), f"among numbers. {remedy}")
        return False

    def _error(self, at: int, problem: str) -> FileError:
        line = self.line_numbers[int(np.argmax(self.codes == at))]
        return FileError(
            f"column {self.name!r} has {self.cells[at][:40]!r} in line {line}, {problem}."
        )
