"""Infer the type of a column of text cells, and parse it as numbers, dates or categories."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from priorsvm._data.categories import are_interval_labels
from priorsvm._data.column_formats import (
    CODE,
    CONVENTIONS,
    DATE,
    NUMBER,
    TEXT,
    ColumnFormat,
    mask_na_values,
)
from priorsvm._io.tables.formats import EXACT_DECIMAL, FormatLookup, ReaderOptions
from priorsvm._io.tables.layout import RAW_DTYPE, UNCALCULATED
from priorsvm._io.tables.parsing import (
    AMBIGUOUS_DATE,
    ANY_NUMBER,
    FULL_DATE,
    INTEGER,
    MAX_EXACT_INTEGER,
    NA_MARKERS,
    NUMERIC_NA_MARKERS,
    UNITS,
    YEAR_MONTH,
    fullmatch,
    keep_dates,
    parse_dates,
    parse_numbers,
    plausible_years,
    required_date_orders,
    required_decimals,
    short_years,
    substitute,
)
from priorsvm._parallel import thread_map
from priorsvm._warnings import warn
from priorsvm.exceptions import DataWarning, FileError

_SPREADSHEET_ERROR = r"#(?:DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!|SPILL!|CALC!|FORMULA!)"
_MEASURE = r"^[-+]?[0-9][0-9.,]* ?(\pL{1,8})$"  # such as "5 kg"
_SAMPLE_SIZE = 1000  # cells, which nearly always determine the decimal mark
_MAX_MEASURES = 10  # more distinct ones are not categories
_BOOLEANS = NA_MARKERS | {"true", "false"}
_REGION = "[A-Z]{2}|EMEA|APAC|LATAM"  # among which NA is North America or Namibia
_CALENDAR = re.compile(r"(?i)(year|month|week|day|hour|minute|second)s?(?![a-z])")


class CellError(FileError):
    """A cell cannot be parsed. If it is ambiguous, `guess` is an option and its likelier value."""

    def __init__(self, message: str, guess: tuple[str, str] | None, cells: list[str]) -> None:
        super().__init__(message)
        self.guess = guess
        self.cells = cells  # the distinct texts that have this problem


class ColumnParser:
    """Parses a column whose index holds line numbers, and infers what its format leaves open.

    A *convention* is a decimal mark, or the order of day and month. `required` holds those that
    some cell requires. If the column is ambiguous, `conventions` holds the two candidates.
    """

    def __init__(self, cells: pd.Series, known: ColumnFormat, options: ReaderOptions) -> None:
        self.format = known
        self.required: set[str] = set()
        self.conventions: set[str] = set()
        self._cells = cells
        self._values: pd.Series | None = None  # if they need no further parsing
        if cells.dtype != RAW_DTYPE and not _needs_parsing(
            mask_na_values(cells, known.na_values), known, options
        ):
            is_code = known.kind == CODE and pd.api.types.infer_dtype(cells) != "mixed"  # no list
            self._values = cells.astype("category") if is_code else cells
            return
        cells = cells if cells.dtype == RAW_DTYPE else cells.astype(RAW_DTYPE).str.strip()
        self._cells = cells.mask(cells.isin(known.na_values))  # they would skew the inference
        if known.kind in (None, NUMBER) and "," not in (known.convention, options.decimal):
            self._parse_with_arrow()
        if self._values is None:
            self._infer_format(options)

    def parse(self, conventions: Collection[str] = (), years: range | None = None) -> pd.Series:
        """The values, given the conventions and the years that remain possible."""
        if len(conventions) == 1:
            self.format = replace(self.format, convention=min(conventions))
        values = self._values
        if values is None:
            if self.format.kind == NUMBER:
                distinct = self._parse_numbers(self.format.convention)
            elif self.format.kind == DATE:
                distinct = self._parse_dates(self.format.convention, years)
            else:
                distinct = self._parse_categories()
            values = pd.Series(distinct, name=self._cells.name).take(self._codes)
        is_parsed = self._cells.dtype == RAW_DTYPE and values.dtype == float
        is_whole = is_parsed and values.equals(values.round())
        if is_whole and abs(values).max(skipna=False) < MAX_EXACT_INTEGER:
            values = values.astype(np.int64)
        return mask_na_values(values.set_axis(self._cells.index), self.format.na_values)

    def _parse_with_arrow(self) -> None:
        """Numbers that need no more than Arrow's parser, as in most columns of a large file."""
        cells = self._cells.mask(self._cells == "")
        required = required_decimals(cells[:_SAMPLE_SIZE])
        with suppress(ValueError):
            values = cells.astype("float64[pyarrow]").astype(float)
            is_plain = "." in required or fullmatch(cells.dropna(), INTEGER).all()
            if is_plain and not np.isinf(values).any():
                self._values, self.required = values, required
                convention = max(required, default=self.format.convention)
                self.format = replace(self.format, kind=NUMBER, convention=convention, unit="")

    def _infer_format(self, options: ReaderOptions) -> None:
        """Infer the type and the convention of any other column from its distinct texts."""
        self._codes, distinct = pd.factorize(self._cells.fillna(""))
        self._texts = texts = pd.Series(distinct)
        self._numeric = fullmatch(texts, ANY_NUMBER)
        self._is_kind_given = self.format.kind is not None
        kind = self.format.kind or self._infer_kind(options.detect_dates)
        convention = self.format.convention
        if kind in (NUMBER, DATE):
            if kind == DATE:
                self.required, given = required_date_orders(texts), options.date_order
                self._is_ambiguous = fullmatch(texts, AMBIGUOUS_DATE)
            else:
                self.required, given = required_decimals(texts), options.decimal
                self._is_ambiguous = self._numeric & fullmatch(texts, ".*[.,].*")
            self.ambiguous = texts[self._is_ambiguous]
            if len(self.ambiguous):
                convention = convention or given or max(self.required, default=None)
                self.conventions = set() if convention else set(CONVENTIONS[kind])
        self.format = replace(self.format, kind=kind, convention=convention)

    def _infer_kind(self, detect_dates: bool) -> str:
        texts = self._texts
        numeric = self._numeric
        words = ~(numeric | self._isin(NUMERIC_NA_MARKERS) | fullmatch(texts, _SPREADSHEET_ERROR))
        rows = np.bincount(self._codes)
        if numeric.any() and not words.any():
            return TEXT if _are_codes(texts[numeric], str(self._cells.name)) else NUMBER
        if self._isin(_BOOLEANS).all():
            return NUMBER
        are_months = fullmatch(texts[words], YEAR_MONTH).all()
        dated = words if are_months else fullmatch(texts, FULL_DATE)
        if detect_dates and rows @ dated > 3 / 4 * (rows @ (words | numeric)):
            return DATE
        if not numeric.any():
            are_measures = words.sum() > _MAX_MEASURES and fullmatch(texts[words], _MEASURE).all()
            has_one_unit = are_measures and substitute(texts[words], _MEASURE, r"\1").nunique() == 1
            return NUMBER if has_one_unit else TEXT
        # Numbers with a few stray words are still numbers, and reading them will name the words.
        in_few_rows = rows @ words <= max(rows @ numeric / 4, 1)
        are_strays = in_few_rows or numeric.sum() >= 3 * words.sum()
        return NUMBER if are_strays and not are_interval_labels(texts[numeric | words]) else TEXT

    def _parse_numbers(self, mark: str | None) -> np.ndarray:
        if self._isin(_BOOLEANS).all():
            is_true = self._isin({"true"})
            is_missing = self._isin(NA_MARKERS)
            return np.where(is_missing, np.nan, is_true) if is_missing.any() else is_true
        problem = "among numbers" if self._numeric.any() else "a number with a unit"
        problem += (
            ". Correct it, give it to --na-values (na_values=) if it means missing, or name the "
            "column with --text (text_columns=) if it holds categories"
        )
        if self._is_kind_given:
            problem = "where a number is needed. Correct it"
        words = ~(self._numeric | self._is_missing(NUMERIC_NA_MARKERS))
        self._raise_if_any(words & ~self._isin(_BOOLEANS), problem)  # the likelier culprits
        self._raise_if_any(words, problem)
        if mark is None and self._is_ambiguous.any():
            likelier = "," if "," in self.ambiguous.iloc[0] else "."
            problem = "which may have a decimal mark or a thousands mark. Give --decimal (decimal=)"
            self._raise_if_any(self._is_ambiguous, problem, ("decimal", likelier))
        values = parse_numbers(self._texts, mark or ".")
        problem = f"but the decimal mark is {mark!r}. Write all its numbers one way"
        self._raise_if_any(self._numeric & np.isnan(values), problem)
        units = substitute(self._texts, f"[^{UNITS}]", "").to_numpy(object)
        unit = units[np.argmax(self._numeric)]
        problem = "whose unit differs from that of the first number. Use one unit"
        self._raise_if_any(self._numeric & (units != unit), problem)
        self.format = replace(self.format, unit=unit)
        return values

    def _parse_dates(self, order: str | None, years: range | None) -> pd.Series:
        if order is None:
            problem = "which may have the day or the month first. Give --date-order (dates=)"
            self._raise_if_any(self._is_ambiguous, problem, ("date_order", "day-first"))
        dates = keep_dates(self._texts)
        short = short_years(dates)
        if years is None and (short >= 0).any():
            years = plausible_years(set(short[short >= 0]), str(self._cells.name))
        years = years or range(0)
        is_ambiguous = ~np.isin(short, [-1, *(year % 100 for year in years)])
        self._raise_if_any(is_ambiguous, "whose century is in doubt. Write years with four digits")
        datetimes = parse_dates(dates, order, years)
        problem = f"which is no {order or 'known'} date. Write it like 2024-01-31"
        problem += ", or give --date-order (dates=)" if order else ""
        is_invalid = datetimes.isna().to_numpy() & ~self._is_missing(NUMERIC_NA_MARKERS)
        self._raise_if_any(is_invalid, problem)
        return datetimes

    def _parse_categories(self) -> pd.Categorical:
        is_missing = self._isin({""}) if self.format.kind == CODE else self._is_missing(NA_MARKERS)
        words = self._texts[~is_missing]
        if fullmatch(words, "[A-Z]{2,5}").all() and fullmatch(words[words != "NO"], _REGION).any():
            problem = "which may be a region. If so, give --text (text_columns=), and else "
            problem += "--na-values NA (na_values=)"
            self._raise_if_any(is_missing & self._isin({"na"}), problem)
        texts = substitute(self._texts, EXACT_DECIMAL, r"\1").mask(is_missing)
        return pd.Categorical(texts.to_numpy(object, na_value=None))

    def _isin(self, words: set[str]) -> np.ndarray:
        return self._texts.str.lower().isin(words).to_numpy(bool)

    def _is_missing(self, markers: set[str]) -> np.ndarray:
        """Whether each text is one of these missing-value markers, or a spreadsheet's error."""
        problem = "a formula with no stored value. Open the workbook and save it again"
        self._raise_if_any(self._isin({UNCALCULATED.lower()}), problem)
        errors = fullmatch(self._texts, _SPREADSHEET_ERROR)
        if errors.any():
            message = f"{self._locate(errors)}, a spreadsheet's error. Such cells count as missing."
            warn(message, DataWarning)
        return errors | self._isin(markers)

    def _raise_if_any(
        self, wrong: np.ndarray, problem: str, guess: tuple[str, str] | None = None
    ) -> None:
        if wrong.any():
            raise CellError(
                f"{self._locate(wrong)}, {problem}.", guess, self._texts[wrong].tolist()
            )

    def _locate(self, marked: np.ndarray) -> str:
        cells = substitute(self._cells[marked[self._codes]], EXACT_DECIMAL, r"\1")
        more = f" (and {len(cells) - 1:,} more)" if len(cells) > 1 else ""
        return f"Column {cells.name!r} has {cells.iloc[0][:40]!r} in line {cells.index[0]}{more}"


def make_parsers(
    frame: pd.DataFrame, format_of: FormatLookup, options: ReaderOptions
) -> dict[str, ColumnParser]:
    """A parser for each column, from its known format and the user's options."""
    given = [
        (cells, options.apply_to(format_of(name), name), options) for name, cells in frame.items()
    ]
    return dict(zip(frame, thread_map(lambda each: ColumnParser(*each), given), strict=True))


def _needs_parsing(values: pd.Series, known: ColumnFormat, options: ReaderOptions) -> bool:
    """Whether a column of a typed file holds numbers or dates as text."""
    texts = values.dropna()
    if not pd.api.types.is_string_dtype(texts):
        return False
    if known.kind is None and options.detect_dates:
        return bool(fullmatch(texts.astype(RAW_DTYPE), f"{FULL_DATE}|{YEAR_MONTH}").all())
    return known.kind in (NUMBER, DATE)


def _are_codes(texts: pd.Series, name: str) -> bool:
    """Whether they are digits that would lose leading zeros, or their last places, as numbers."""
    suspects = texts[fullmatch(texts, "0[0-9]+|[0-9]{16,}")]
    if _CALENDAR.search(name) and not suspects.str[1:].isin(texts).any():
        suspects = suspects[suspects.str.len() > 2]  # months and hours are padded numbers
    would_lose = any(code[0] == "0" or float(code) >= MAX_EXACT_INTEGER for code in suspects)
    return would_lose and bool(fullmatch(texts, "[0-9]+").all())
