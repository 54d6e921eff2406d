"""Decide what a column of cells holds, and make values of it."""

from __future__ import annotations

import numpy as np
import pandas as pd

from priorsvm._data.bands import are_bands
from priorsvm._data.readings import CODE, DATE, DAY_FIRST, NUMBER, TEXT, Reading
from priorsvm._files.tables import dates, numbers
from priorsvm._files.tables.numbers import EXACT, MISSING, NO_NUMBER, SAMPLE, matching, replaced
from priorsvm._files.tables.workbook import STORED_POINT, UNCALCULATED
from priorsvm._runtime.notices import warn
from priorsvm.exceptions import DataWarning

_ERROR = r"#(?:DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!|SPILL!|CALC!|FORMULA!)"
_MEASURE = r"^[-+]?[0-9][0-9.,]* ?(\pL{1,8})$"  # such as "5 kg"
_MOST_MEASURES = 10  # more are no categories
_TRUTHS = MISSING | {"true", "false"}


class Problem(Exception):
    """A cell that cannot be read. If it can be read in two ways, `guess` is an option's value."""

    def __init__(self, message: str, guess: tuple[str, str] | None) -> None:
        super().__init__(message)
        self.guess = guess


class PlainColumn:
    """Numbers that need no more than Arrow's parser, as in most columns of a large file."""

    kind = NUMBER

    def __init__(self, values: np.ndarray, mark: str | None) -> None:
        self._values = _whole_if_possible(values)
        self._mark = mark
        self.proven = {mark} if mark else set()

    def read(self, convention: str | None) -> tuple[pd.Series, Reading]:
        return pd.Series(self._values, copy=False), Reading(NUMBER, self._mark, "")


def column_of(
    cells: pd.Series, kind: str | None, decimal: str | None, finds_dates: bool
) -> PlainColumn | Column:
    """`cells` has the line numbers as its index. A kind that is None is worked out."""
    if kind in (None, NUMBER):
        mark = max(numbers.proven_marks(cells[:SAMPLE]), default=None)
        values = numbers.plain_numbers(cells, mark)
        if values is not None and (decimal is None or mark in (None, decimal)):
            return PlainColumn(values, mark)
    return Column(cells, kind, finds_dates)


class Column:
    """Any column, worked through one distinct text at a time.

    A *convention* is a decimal mark, or the order of day and month. `proven` holds those that some
    cell can only be read with.
    """

    def __init__(self, cells: pd.Series, kind: str | None, finds_dates: bool) -> None:
        self._cells = cells
        self._codes, distinct = pd.factorize(cells.fillna(""))
        self._texts = pd.Series(distinct).str.strip()
        self._numeric = matching(self._texts, numbers.EITHER)
        self._is_kind_given = kind is not None
        self.kind = kind or self._kind(finds_dates)
        self.proven: set[str] = set()
        if self.kind == NUMBER:
            self.proven = numbers.proven_marks(self._texts)
        elif self.kind == DATE:
            self.proven = dates.proven_orders(self._texts)

    def read(self, convention: str | None) -> tuple[pd.Series, Reading]:
        """The values, and how they were read. The convention is None if it is not known."""
        if self.kind == NUMBER:
            values, reading = self._as_numbers(convention)
        elif self.kind == DATE:
            values, reading = self._as_dates(convention)
        else:
            values, reading = self._as_categories(), Reading(self.kind)
        return pd.Series(values).take(self._codes), reading

    def _kind(self, finds_dates: bool) -> str:
        texts = self._texts
        numeric = self._numeric
        words = ~(numeric | self._among(NO_NUMBER) | matching(texts, _ERROR))
        rows = np.bincount(self._codes)
        if numeric.any() and not words.any():
            return TEXT if _are_codes(texts[numeric]) else NUMBER
        if self._among(_TRUTHS).all():
            return NUMBER
        if finds_dates and rows @ matching(texts, dates.DATE) > 3 / 4 * (rows @ (words | numeric)):
            return DATE
        if not numeric.any():
            are_measures = words.sum() > _MOST_MEASURES and matching(texts[words], _MEASURE).all()
            has_one_unit = are_measures and replaced(texts[words], _MEASURE, r"\1").nunique() == 1
            return NUMBER if has_one_unit else TEXT
        # Numbers with a few stray words are still numbers, and reading them will name the words.
        in_few_rows = rows @ words <= max(rows @ numeric / 4, 1)
        are_strays = in_few_rows or numeric.sum() >= 3 * words.sum()
        return NUMBER if are_strays and not are_bands(texts[numeric | words]) else TEXT

    def _as_numbers(self, mark: str | None) -> tuple[np.ndarray, Reading]:
        if self._among(_TRUTHS).all():
            truths = self._among({"true"})
            gaps = self._among(MISSING)
            return np.where(gaps, np.nan, truths) if gaps.any() else truths, Reading(NUMBER)
        problem = "among numbers" if self._numeric.any() else "a number with a unit"
        problem += (
            ". Correct it, or name the column with --text (text_columns=) if it holds categories"
        )
        if self._is_kind_given:
            problem = "where a number is needed. Correct it"
        words = ~(self._numeric | self._gaps(NO_NUMBER))
        self._refuse(words & ~self._among(_TRUTHS), problem)  # the likelier culprits
        self._refuse(words, problem)
        marked = self._numeric & matching(self._texts, ".*[.,].*")
        if mark is None and marked.any():
            shown = "," if "," in self._texts[marked].iloc[0] else "."
            problem = "which may have a decimal mark or a thousands mark. Give --decimal (decimal=)"
            self._refuse(marked, problem, ("decimal", shown))
        values = numbers.dressed_numbers(self._texts, mark or ".")
        problem = f"but the decimal mark is {mark!r}. Write all its numbers one way"
        self._refuse(self._numeric & np.isnan(values), problem)
        units = replaced(self._texts, f"[^{numbers.UNITS}]", "").to_numpy(object)
        unit = units[np.argmax(self._numeric)]
        problem = "whose unit differs from that of the first number. Use one unit"
        self._refuse(self._numeric & (units != unit), problem)
        return _whole_if_possible(values), Reading(NUMBER, mark if marked.any() else None, unit)

    def _as_dates(self, order: str | None) -> tuple[pd.Series, Reading]:
        either_way = matching(self._texts, dates.EITHER_WAY)
        if order is None:
            problem = "which may have the day or the month first. Give --date-order (dates=)"
            self._refuse(either_way, problem, ("date_order", DAY_FIRST))
        order = order if either_way.any() else None
        moments = dates.as_dates(self._texts, order == DAY_FIRST)
        problem = f"which is no {order or 'known'} date. Write or format it like 2024-01-31"
        self._refuse(moments.isna().to_numpy() & ~self._gaps(NO_NUMBER), problem)
        return moments, Reading(DATE, order)

    def _as_categories(self) -> pd.Categorical:
        gaps = self._among({""}) if self.kind == CODE else self._gaps(MISSING)
        says_na = gaps & matching(self._texts, "NA")
        if says_na.any() and matching(self._texts[~gaps], "[A-Z]{2,5}").all():  # as regions are
            message = f"{self._place(says_na)}, which counts as missing. If it is a category, name "
            warn(message + "the column with --text (text_columns=).", DataWarning)
        texts = replaced(self._texts, STORED_POINT, r"\1").mask(gaps)
        return pd.Categorical(texts.to_numpy(object, na_value=None))

    def _among(self, words: set[str]) -> np.ndarray:
        return self._texts.str.lower().isin(words).to_numpy(bool)

    def _gaps(self, marks: set[str]) -> np.ndarray:
        """The texts that are one of these marks, or a spreadsheet's error."""
        errors = matching(self._texts, _ERROR)
        if errors.any():
            cause = "a spreadsheet's error"
            if self._texts[errors].iloc[0] == UNCALCULATED:
                cause = "a formula with no stored value (a spreadsheet stores it on saving)"
            message = f"{self._place(errors)}, {cause}. Such cells count as missing."
            warn(message, DataWarning)
        return errors | self._among(marks)

    def _refuse(
        self, wrong: np.ndarray, problem: str, guess: tuple[str, str] | None = None
    ) -> None:
        if wrong.any():
            raise Problem(f"{self._place(wrong)}, {problem}.", guess)

    def _place(self, marked: np.ndarray) -> str:
        cells = replaced(self._cells[marked[self._codes]].str.strip(), STORED_POINT, r"\1")
        more = f" (and {len(cells) - 1:,} more)" if len(cells) > 1 else ""
        return (
            f"Column {self._cells.name!r} has {cells.iloc[0][:40]!r} in line {cells.index[0]}{more}"
        )


def _are_codes(texts: pd.Series) -> bool:
    """Whether they are digits that would lose leading zeros, or their last places, as numbers."""
    suspects = texts[matching(texts, "0[0-9]+|[0-9]{16,}")]
    # Months and hours have two digits, and are numbers unless 01 and 1 both occur.
    would_merge = bool(suspects.str[1:].isin(texts).any())
    would_lose = would_merge or any(
        (code[0] == "0" and len(code) > 2) or float(code) >= EXACT for code in suspects
    )
    return would_lose and bool(matching(texts, "[0-9]+").all())


def _whole_if_possible(values: np.ndarray) -> np.ndarray:
    parts = (values[:SAMPLE], values)
    is_whole = all(((part == part.round()) & (abs(part) < EXACT)).all() for part in parts)
    return values.astype(np.int64) if is_whole else values
