"""Decide what a column of cells holds, and make values of it."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from priorsvm._data.bands import are_interval_labels
from priorsvm._data.readings import (
    CODE,
    CONVENTIONS,
    DATE,
    NUMBER,
    TEXT,
    ColumnFormat,
    mask_na_values,
)
from priorsvm._io.tables import dates, numbers
from priorsvm._io.tables.formats import Hints, Known
from priorsvm._io.tables.grid import CELLS, UNCALCULATED
from priorsvm._io.tables.numbers import EXACT, MISSING, NO_NUMBER, matching, replaced
from priorsvm._io.tables.workbook import STORED_POINT
from priorsvm._parallel import thread_map
from priorsvm._warnings import warn
from priorsvm.exceptions import DataWarning, FileError

_ERROR = r"#(?:DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!|SPILL!|CALC!|FORMULA!)"
_MEASURE = r"^[-+]?[0-9][0-9.,]* ?(\pL{1,8})$"  # such as "5 kg"
_SAMPLE = 1000  # cells, which nearly always prove a decimal mark
_MOST_MEASURES = 10  # more are no categories
_TRUTHS = MISSING | {"true", "false"}
_REGION = "[A-Z]{2}|EMEA|APAC|LATAM"  # among which NA is North America or Namibia
_CALENDAR = re.compile(r"(?i)(year|month|week|day|hour|minute|second)s?(?![a-z])")


class Problem(FileError):
    """A cell that cannot be read. If it can be read in two ways, `guess` is an option's value."""

    def __init__(self, message: str, guess: tuple[str, str] | None, cells: list[str]) -> None:
        super().__init__(message)
        self.guess = guess
        self.cells = cells  # the distinct texts that have this problem


class Column:
    """A column's cells, with line numbers as the index. What `reading` leaves open is worked out.

    A *convention* is a decimal mark, or the order of day and month. `proven` holds those that some
    cell can only be read with. A column that needs one and has none is left with two `conventions`.
    """

    def __init__(self, cells: pd.Series, reading: ColumnFormat, hints: Hints) -> None:
        self.reading = reading
        self.proven: set[str] = set()
        self.conventions: set[str] = set()
        self._cells = cells
        self._values: pd.Series | None = None  # if they need no parsing of ours
        if cells.dtype != CELLS and not _is_spelt(
            mask_na_values(cells, reading.na_values), reading, hints
        ):
            is_code = reading.kind == CODE and pd.api.types.infer_dtype(cells) != "mixed"  # no list
            self._values = cells.astype("category") if is_code else cells
            return
        cells = cells if cells.dtype == CELLS else cells.astype(CELLS).str.strip()
        self._cells = cells.mask(cells.isin(reading.na_values))  # words would hide what it holds
        if reading.kind in (None, NUMBER) and "," not in (reading.convention, hints.decimal):
            self._read_at_once()
        if self._values is None:
            self._examine(hints)

    def read(self, conventions: Collection[str] = (), years: range | None = None) -> pd.Series:
        """The values, given the conventions and the years that remain possible."""
        if len(conventions) == 1:
            self.reading = replace(self.reading, convention=min(conventions))
        values = self._values
        if values is None:
            if self.reading.kind == NUMBER:
                distinct = self._as_numbers(self.reading.convention)
            elif self.reading.kind == DATE:
                distinct = self._as_dates(self.reading.convention, years)
            else:
                distinct = self._as_categories()
            values = pd.Series(distinct, name=self._cells.name).take(self._codes)
        is_parsed = self._cells.dtype == CELLS and values.dtype == float
        if is_parsed and values.equals(values.round()) and abs(values).max(skipna=False) < EXACT:
            values = values.astype(np.int64)
        return mask_na_values(values.set_axis(self._cells.index), self.reading.na_values)

    def _read_at_once(self) -> None:
        """Numbers that need no more than Arrow's parser, as in most columns of a large file."""
        cells = self._cells.mask(self._cells == "")
        proven = numbers.proven_marks(cells[:_SAMPLE])
        with suppress(ValueError):
            values = cells.astype("float64[pyarrow]").astype(float)
            is_plain = "." in proven or matching(cells.dropna(), numbers.WHOLE).all()
            if is_plain and not np.isinf(values).any():
                self._values, self.proven = values, proven
                convention = max(proven, default=self.reading.convention)
                self.reading = replace(self.reading, kind=NUMBER, convention=convention, unit="")

    def _examine(self, hints: Hints) -> None:
        """Any other column is worked through one distinct text at a time."""
        self._codes, distinct = pd.factorize(self._cells.fillna(""))
        self._texts = texts = pd.Series(distinct)
        self._numeric = matching(texts, numbers.EITHER)
        self._is_kind_given = self.reading.kind is not None
        kind = self.reading.kind or self._kind(hints.finds_dates)
        convention = self.reading.convention
        if kind in (NUMBER, DATE):
            if kind == DATE:
                self.proven, given = dates.proven_orders(texts), hints.date_order
                self._depends = matching(texts, dates.EITHER_WAY)
            else:
                self.proven, given = numbers.proven_marks(texts), hints.decimal
                self._depends = self._numeric & matching(texts, ".*[.,].*")
            self.ambiguous = texts[self._depends]
            if len(self.ambiguous):
                convention = convention or given or max(self.proven, default=None)
                self.conventions = set() if convention else set(CONVENTIONS[kind])
        self.reading = replace(self.reading, kind=kind, convention=convention)

    def _kind(self, finds_dates: bool) -> str:
        texts = self._texts
        numeric = self._numeric
        words = ~(numeric | self._among(NO_NUMBER) | matching(texts, _ERROR))
        rows = np.bincount(self._codes)
        if numeric.any() and not words.any():
            return TEXT if _are_codes(texts[numeric], str(self._cells.name)) else NUMBER
        if self._among(_TRUTHS).all():
            return NUMBER
        are_months = matching(texts[words], dates.MONTH).all()
        dated = words if are_months else matching(texts, dates.DATE)
        if finds_dates and rows @ dated > 3 / 4 * (rows @ (words | numeric)):
            return DATE
        if not numeric.any():
            are_measures = words.sum() > _MOST_MEASURES and matching(texts[words], _MEASURE).all()
            has_one_unit = are_measures and replaced(texts[words], _MEASURE, r"\1").nunique() == 1
            return NUMBER if has_one_unit else TEXT
        # Numbers with a few stray words are still numbers, and reading them will name the words.
        in_few_rows = rows @ words <= max(rows @ numeric / 4, 1)
        are_strays = in_few_rows or numeric.sum() >= 3 * words.sum()
        return NUMBER if are_strays and not are_interval_labels(texts[numeric | words]) else TEXT

    def _as_numbers(self, mark: str | None) -> np.ndarray:
        if self._among(_TRUTHS).all():
            truths = self._among({"true"})
            gaps = self._among(MISSING)
            return np.where(gaps, np.nan, truths) if gaps.any() else truths
        problem = "among numbers" if self._numeric.any() else "a number with a unit"
        problem += (
            ". Correct it, give it to --na-values (na_values=) if it means missing, or name the "
            "column with --text (text_columns=) if it holds categories"
        )
        if self._is_kind_given:
            problem = "where a number is needed. Correct it"
        words = ~(self._numeric | self._gaps(NO_NUMBER))
        self._refuse(words & ~self._among(_TRUTHS), problem)  # the likelier culprits
        self._refuse(words, problem)
        if mark is None and self._depends.any():
            shown = "," if "," in self.ambiguous.iloc[0] else "."
            problem = "which may have a decimal mark or a thousands mark. Give --decimal (decimal=)"
            self._refuse(self._depends, problem, ("decimal", shown))
        values = numbers.dressed_numbers(self._texts, mark or ".")
        problem = f"but the decimal mark is {mark!r}. Write all its numbers one way"
        self._refuse(self._numeric & np.isnan(values), problem)
        units = replaced(self._texts, f"[^{numbers.UNITS}]", "").to_numpy(object)
        unit = units[np.argmax(self._numeric)]
        problem = "whose unit differs from that of the first number. Use one unit"
        self._refuse(self._numeric & (units != unit), problem)
        self.reading = replace(self.reading, unit=unit)
        return values

    def _as_dates(self, order: str | None, years: range | None) -> pd.Series:
        if order is None:
            problem = "which may have the day or the month first. Give --date-order (dates=)"
            self._refuse(self._depends, problem, ("date_order", "day-first"))
        spelt = dates.only_dates(self._texts)
        short = dates.short_years(spelt)
        if years is None and (short >= 0).any():
            years = dates.plausible_years(set(short[short >= 0]), str(self._cells.name))
        years = years or range(0)
        is_doubtful = ~np.isin(short, [-1, *(year % 100 for year in years)])
        self._refuse(is_doubtful, "whose century is in doubt. Write years with four digits")
        moments = dates.as_dates(spelt, order, years)
        problem = f"which is no {order or 'known'} date. Write it like 2024-01-31"
        problem += ", or give --date-order (dates=)" if order else ""
        self._refuse(moments.isna().to_numpy() & ~self._gaps(NO_NUMBER), problem)
        return moments

    def _as_categories(self) -> pd.Categorical:
        gaps = self._among({""}) if self.reading.kind == CODE else self._gaps(MISSING)
        words = self._texts[~gaps]
        if matching(words, "[A-Z]{2,5}").all() and matching(words[words != "NO"], _REGION).any():
            problem = "which may be a region. If so, give --text (text_columns=), and else "
            self._refuse(gaps & self._among({"na"}), problem + "--na-values NA (na_values=)")
        texts = replaced(self._texts, STORED_POINT, r"\1").mask(gaps)
        return pd.Categorical(texts.to_numpy(object, na_value=None))

    def _among(self, words: set[str]) -> np.ndarray:
        return self._texts.str.lower().isin(words).to_numpy(bool)

    def _gaps(self, marks: set[str]) -> np.ndarray:
        """The texts that are one of these marks, or a spreadsheet's error."""
        problem = "a formula with no stored value. Open the workbook and save it again"
        self._refuse(self._among({UNCALCULATED.lower()}), problem)
        errors = matching(self._texts, _ERROR)
        if errors.any():
            message = f"{self._place(errors)}, a spreadsheet's error. Such cells count as missing."
            warn(message, DataWarning)
        return errors | self._among(marks)

    def _refuse(
        self, wrong: np.ndarray, problem: str, guess: tuple[str, str] | None = None
    ) -> None:
        if wrong.any():
            raise Problem(f"{self._place(wrong)}, {problem}.", guess, self._texts[wrong].tolist())

    def _place(self, marked: np.ndarray) -> str:
        cells = replaced(self._cells[marked[self._codes]], STORED_POINT, r"\1")
        more = f" (and {len(cells) - 1:,} more)" if len(cells) > 1 else ""
        return f"Column {cells.name!r} has {cells.iloc[0][:40]!r} in line {cells.index[0]}{more}"


def columns_of(frame: pd.DataFrame, known: Known, hints: Hints) -> dict[str, Column]:
    """Each column, examined in the light of what is known of it and what the user says."""
    given = [(cells, hints.added_to(known(name), name), hints) for name, cells in frame.items()]
    return dict(zip(frame, thread_map(lambda each: Column(*each), given), strict=True))


def _is_spelt(values: pd.Series, known: ColumnFormat, hints: Hints) -> bool:
    """Formats with types of their own may still hold numbers or dates as text."""
    texts = values.dropna()
    if not pd.api.types.is_string_dtype(texts):
        return False
    if known.kind is None and hints.finds_dates:
        return bool(matching(texts.astype(CELLS), f"{dates.DATE}|{dates.MONTH}").all())
    return known.kind in (NUMBER, DATE)


def _are_codes(texts: pd.Series, name: str) -> bool:
    """Whether they are digits that would lose leading zeros, or their last places, as numbers."""
    suspects = texts[matching(texts, "0[0-9]+|[0-9]{16,}")]
    if _CALENDAR.search(name) and not suspects.str[1:].isin(texts).any():
        suspects = suspects[suspects.str.len() > 2]  # months and hours are padded numbers
    would_lose = any(code[0] == "0" or float(code) >= EXACT for code in suspects)
    return would_lose and bool(matching(texts, "[0-9]+").all())
