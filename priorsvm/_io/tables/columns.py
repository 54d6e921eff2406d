"""Infer the type of a column of text cells, and parse it as numbers, dates or categories.

Numbers may have either decimal mark, thousands marks, a unit or brackets. Dates come in their usual
spellings, with or without a time of day.
"""

import re
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from priorsvm._data.categories import are_interval_labels
from priorsvm._data.column_formats import (
    CODE,
    CONVENTIONS,
    DATE,
    DAY_FIRST,
    MONTH_FIRST,
    NUMBER,
    TEXT,
    ColumnFormat,
    as_na_values,
    mask_na_values,
)
from priorsvm._data.columns import has_stray_text
from priorsvm._parallel import thread_map
from priorsvm._warnings import warn
from priorsvm.exceptions import DataWarning, FileError

RAW_DTYPE = pd.ArrowDtype(pa.string())  # of a column that has not been parsed
NA_MARKERS = {"", "?", "na", "n/a", "nan", "null", "#n/a", "<na>", r"\n"}
# In a categorical column some of these are categories.
NUMERIC_NA_MARKERS = NA_MARKERS | {"-", "--", "–", "—", ".", "none", "missing"}
# How the cells of a workbook are passed on, where a CSV file has no equivalent.
UNCALCULATED = "#FORMULA!"  # a formula whose value was never stored
EXACT_DECIMAL = r"^(-?[0-9]+\.[0-9]{3})e0$"  # with an exponent, 1.234 is not read as 1234

_SPREADSHEET_ERROR = r"#(?:DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!|SPILL!|CALC!|FORMULA!)"
_MEASURE = r"^[-+]?[0-9][0-9.,]* ?(\pL{1,8})$"  # such as "5 kg"
_SAMPLE_SIZE = 1000  # cells, which nearly always determine the decimal mark
# Typed text is more suspect than a data frame's, so fewer numbers make a word stray.
_ROWS_PER_STRAY_ROW = 4  # at least so many rows with numbers for each row with a word
_NUMBERS_PER_WORD = 3  # or so many distinct numbers for each distinct word
_MAX_MEASURES = 10  # more distinct ones are not categories
_BOOLEANS = NA_MARKERS | {"true", "false"}
_REGION = "[A-Z]{2}|EMEA|APAC|LATAM"  # among which NA is North America or Namibia
_CALENDAR = re.compile(r"(?i)(year|month|week|day|hour|minute|second)s?(?![a-z])")
_MAX_EXACT_INTEGER = 2**53  # from here on, floats skip integers
_INTEGER = "-?[1-9][0-9]{0,14}|0"  # neither a code nor too long for a float
_UNITS = "$€£¥%"
_UNIT = f"[{_UNITS}]"
_SPACE = "[ \u00a0\u202f\u2009]"


def _number_pattern(point: str, group: str) -> str:
    grouped = rf"[1-9][0-9]{{0,2}}(?:(?:[{group}'’]|{_SPACE})[0-9]{{3}})+(?:[{point}][0-9]*)?"
    ungrouped = rf"(?:[0-9]+(?:[{point}][0-9]*)?|[{point}][0-9]+)(?:[eE][-+]?[0-9]+)?"
    digits = f"(?:{grouped}|{ungrouped})"
    amount = rf"(?:{_UNIT}{_SPACE}*{digits}|{digits}(?:{_SPACE}*{_UNIT})?)"
    signed = rf"[-+−]?{amount}|{amount}-|\({amount}\)"
    unit_before_sign = rf"{_UNIT}{_SPACE}*(?:-|[-−]{digits}|\({digits}\))"
    return rf"(?:{signed}|{unit_before_sign}|\({digits}\){_SPACE}*{_UNIT})"


_NUMBER_BY_MARK = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
_NUMBER = "|".join(_NUMBER_BY_MARK.values())

_TIME = r"(?:,?[T ][0-9]{1,2}(?::[0-9.:]+)? ?(?i:[ap]m|z|utc|[-+][0-9:]{2,5})?)?"
_MONTH = (
    "(?i:(?:jan|feb)(?:r?uary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|oct(?:ober)?"
    r"|(?:sept?|nov|dec)(?:ember)?)\.?"
)
_DAY = "[0-9]{1,2}(?:st|nd|rd|th)?"
_YEAR = "[0-9]{2}(?:[0-9]{2})?"
_YEAR_FIRST = "[0-9]{4}[-/.][0-9]{1,2}[-/.][0-9]{1,2}"
_IN_WORDS = f"{_DAY}{_MONTH}[0-9]{{4}}|(?:{_DAY}[-. ]+{_MONTH}|{_MONTH} {_DAY})[-, ]+{_YEAR}"
# With a short year, 1.2.10 may be a version, and 24-12-01 may have the year first.
_SHORT = r"[0-9]{1,2}/[0-9]{1,2}/[0-9]{2}|[0-9]{2}\.[0-9]{2}\.[0-9]{2}"
_AMBIGUOUS_DATE = f"(?:[0-9]{{1,2}}[-/.][0-9]{{1,2}}[-/.][0-9]{{4}}|{_SHORT}){_TIME}"
_FULL_DATE = f"(?:{_YEAR_FIRST}|{_IN_WORDS}){_TIME}|{_AMBIGUOUS_DATE}"
COMPACT_DATE = "(?:19|20)[0-9]{2}(?:0[1-9]|1[0-2])[0-3][0-9]"  # a number, unless a date is expected
_MONTH_NUMBER = "(?:0?[1-9]|1[0-2])"
_LONG_YEAR = "(?:19|20)[0-9]{2}"
_YEAR_MONTH = f"{_LONG_YEAR}[-/]{_MONTH_NUMBER}|(?:{_MONTH_NUMBER}[-/]|{_MONTH}[-/ ]){_LONG_YEAR}"
_DAY_AND_MONTH = f"(?:(?:{_DAY}|{_MONTH})[-/., ]+){{2}}"
_BIRTH = re.compile("birth|born|dob|geb|nais|nacim|nasc", re.IGNORECASE)
_ABOVE_12 = "(?:1[3-9]|[23][0-9])[-/.]"
_ORDER_PROOFS = {DAY_FIRST: f"{_ABOVE_12}.*", MONTH_FIRST: f"[0-9]+[-/.]{_ABOVE_12}.*"}


@dataclass
class ReaderOptions:
    """What is known of a file before it is read. None means that it is detected."""

    header: bool | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    date_order: str | None = None
    na_values: dict[str | None, tuple[str, ...]] = field(default_factory=dict)  # None: any column
    detect_dates: bool = True
    expected: dict[str, ColumnFormat] = field(default_factory=dict)  # columns that it should have
    is_text: Callable[[str], bool] = lambda name: False  # whether any other is kept as typed
    categories: set[str] | None = None  # all of a model's, if the rows are new ones for it

    def add_na_values(self, name: str | None, values: object) -> None:
        self.na_values[name] = self.na_values.get(name, ()) + as_na_values(values)

    def format_of(self, name: str) -> ColumnFormat:
        known = self.expected.get(name) or ColumnFormat(CODE if self.is_text(name) else None)
        given = self.na_values.get(None, ()) + self.na_values.get(name, ())
        na_values = tuple(sorted({*known.na_values, *given}))
        return replace(known, na_values=na_values, sheet=self.sheet or known.sheet)


class CellError(FileError):
    """A cell cannot be parsed. If it is ambiguous, `guess` is an option and its likelier value."""

    def __init__(self, message: str, guess: tuple[str, str] | None, cells: list[str]) -> None:
        super().__init__(message)
        self.guess = guess
        self.cells = cells  # the distinct texts that have this problem


class ColumnParser:
    """Parses a column whose index holds line numbers, and infers what its format leaves open.

    A *convention* is a decimal mark, or the order of day and month. `proven` holds those that
    some cell requires. If the cells `ambiguous` are left in doubt, `candidates` holds both.
    """

    def __init__(self, cells: pd.Series, options: ReaderOptions) -> None:
        self.format = known = options.format_of(cells.name)
        self.proven: set[str] = set()
        self.candidates: set[str] = set()
        self._values: pd.Series | None = None  # if they need no further parsing
        self._cells = cells
        if cells.dtype != RAW_DTYPE:
            if not _needs_parsing(mask_na_values(cells, known.na_values), known.kind, options):
                is_code = known.kind == CODE and pd.api.types.infer_dtype(cells) != "mixed"  # lists
                self._values = cells.astype("category") if is_code else cells
                return
            cells = cells.astype(RAW_DTYPE).str.strip()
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
        if is_whole and abs(values).max(skipna=False) < _MAX_EXACT_INTEGER:
            values = values.astype(np.int64)
        return mask_na_values(values.set_axis(self._cells.index), self.format.na_values)

    def _parse_with_arrow(self) -> None:
        """Numbers that need no more than Arrow's parser, as in most columns of a large file."""
        cells = self._cells.mask(self._cells == "")
        with suppress(ValueError):
            values = cells.astype("float64[pyarrow]").astype(float)
            proven = proven_decimals(cells[:_SAMPLE_SIZE])
            is_plain = "." in proven or fullmatch(cells.dropna(), _INTEGER).all()
            if is_plain and not np.isinf(values).any():
                self._values, self.proven = values, proven
                convention = max(proven, default=self.format.convention)
                self.format = replace(self.format, kind=NUMBER, convention=convention, unit="")

    def _infer_format(self, options: ReaderOptions) -> None:
        """Infer the type and the convention of any other column from its distinct texts."""
        self._codes, distinct = pd.factorize(self._cells.fillna(""))
        self._texts = texts = pd.Series(distinct)
        self._is_number = fullmatch(texts, _NUMBER)
        self._is_kind_given = self.format.kind is not None
        kind = self.format.kind or self._infer_kind(options.detect_dates)
        self.format = replace(self.format, kind=kind)
        if kind == NUMBER:
            self._is_ambiguous = self._is_number & fullmatch(texts, ".*[.,].*")
            self.ambiguous, given = texts[self._is_ambiguous], options.decimal
            self.proven = proven_decimals(texts)
        elif kind == DATE:
            self._is_ambiguous = fullmatch(texts, _AMBIGUOUS_DATE)
            self.ambiguous, given = texts[self._is_ambiguous], options.date_order
            proofs = _ORDER_PROOFS.items()
            self.proven = {key for key, proof in proofs if fullmatch(self.ambiguous, proof).any()}
        if kind in CONVENTIONS and len(self.ambiguous):
            convention = self.format.convention or given or max(self.proven, default=None)
            self.candidates = set() if convention else set(CONVENTIONS[kind])
            self.format = replace(self.format, convention=convention)

    def _infer_kind(self, detect_dates: bool) -> str:
        texts, numbers, counts = self._texts, self._is_number, np.bincount(self._codes)
        present = ~(self._isin(NUMERIC_NA_MARKERS) | fullmatch(texts, _SPREADSHEET_ERROR))
        words = present & ~numbers
        if numbers.any() and not words.any():
            return TEXT if _are_codes(texts[numbers], self._cells.name) else NUMBER
        if self._isin(_BOOLEANS).all():
            return NUMBER
        dates = (
            words if fullmatch(texts[words], _YEAR_MONTH).all() else fullmatch(texts, _FULL_DATE)
        )
        if detect_dates and counts @ dates > 3 / 4 * (counts @ present):
            return DATE
        # Numbers with stray words, or all with one unit, are numbers. Parsing will name the words.
        max_rows = max(counts @ (present & numbers) / _ROWS_PER_STRAY_ROW, 1)
        is_stray = has_stray_text(numbers[present], counts[present], max_rows, _NUMBERS_PER_WORD)
        if is_stray and not are_interval_labels(texts[present]):
            return NUMBER
        if numbers.any() or words.sum() <= _MAX_MEASURES:
            return TEXT
        are_measures = fullmatch(texts[words], _MEASURE).all()
        has_one_unit = are_measures and _substitute(texts[words], _MEASURE, r"\1").nunique() == 1
        return NUMBER if has_one_unit else TEXT

    def _parse_numbers(self, mark: str | None) -> np.ndarray:
        if self._isin(_BOOLEANS).all():
            is_true, is_missing = self._isin({"true"}), self._isin(NA_MARKERS)
            return np.where(is_missing, np.nan, is_true) if is_missing.any() else is_true
        problem = "among numbers" if self._is_number.any() else "a number with a unit"
        problem += (
            ". Correct it, give it to --na-values (na_values=) if it means missing, or name the "
            "column with --text (text_columns=) if it holds categories"
        )
        if self._is_kind_given:
            problem = "where a number is needed. Correct it"
        words = ~(self._is_number | self._is_missing(NUMERIC_NA_MARKERS))
        self._refuse(words & ~self._isin(_BOOLEANS), problem)  # the likelier culprits
        self._refuse(words, problem)
        if mark is None and len(self.ambiguous):
            likelier = "," if "," in self.ambiguous.iloc[0] else "."
            problem = "which may have a decimal mark or a thousands mark. Give --decimal (decimal=)"
            self._refuse(self._is_ambiguous, problem, ("decimal", likelier))
        values = parse_numbers(self._texts, mark or ".")
        problem = f"but the decimal mark is {mark!r}. Write all its numbers one way"
        self._refuse(self._is_number & np.isnan(values), problem)
        units = _substitute(self._texts, f"[^{_UNITS}]", "").to_numpy(object)
        self.format = replace(self.format, unit=units[np.argmax(self._is_number)])
        problem = "whose unit differs from that of the first number. Use one unit"
        self._refuse(self._is_number & (units != self.format.unit), problem)
        return values

    def _parse_dates(self, order: str | None, years: range | None) -> pd.Series:
        """If any date names a time zone, all are in UTC."""
        if order is None:
            problem = "which may have the day or the month first. Give --date-order (dates=)"
            self._refuse(self._is_ambiguous, problem, ("date_order", DAY_FIRST))
        texts = _substitute(self._texts, f"^({_MONTH})[-/ ]([0-9]{{2}})$", r"1 \1 \2")  # Feb-21
        texts = texts.where(fullmatch(texts, f"{_FULL_DATE}|{COMPACT_DATE}|{_YEAR_MONTH}"))
        texts = self._with_centuries(texts, years)
        year_first = r"\3-\2-\1" if order == DAY_FIRST else r"\3-\1-\2"
        texts = _substitute(texts, r"^([0-9]{1,2})[-/.]([0-9]{1,2})[-/.]([0-9]{4})", year_first)
        # pandas would take a thirteenth month for a day.
        texts = texts.mask(fullmatch(texts, f"[0-9]{{4}}[-/.]{_ABOVE_12}.*"))
        dates = pd.to_datetime(texts.astype(object), format="mixed", errors="coerce", utc=True)
        problem = f"which is no {order or 'known'} date. Write it like 2024-01-31"
        problem += ", or give --date-order (dates=)" if order else ""
        self._refuse(dates.isna().to_numpy() & ~self._is_missing(NUMERIC_NA_MARKERS), problem)
        has_zones = fullmatch(texts, r".*:.*(?i:z|utc|[-+][0-9:]{2,5})").any()
        return dates if has_zones else dates.dt.tz_localize(None)

    def _with_centuries(self, texts: pd.Series, years: range | None) -> pd.Series:
        """The dates, with each year of two digits replaced by the one among `years`."""
        pattern = rf"^{_DAY_AND_MONTH}([0-9]{{2}})\b.*"
        if not (is_short := fullmatch(texts, pattern)).any():
            return texts
        short = _substitute(texts, pattern, r"\1").where(is_short, "0").to_numpy(int)
        if years is None:
            years = _plausible_years(set(short[is_short]), self._cells.name)
        in_doubt = is_short & ~np.isin(short, [year % 100 for year in years])
        self._refuse(in_doubt, "whose century is in doubt. Write years with four digits")
        for century in {year // 100 for year in years}:
            ends = "|".join(f"{year % 100:02}" for year in years if year // 100 == century)
            texts = _substitute(texts, rf"^({_DAY_AND_MONTH})({ends})\b", rf"\1{century}\2")
        return texts

    def _parse_categories(self) -> pd.Categorical:
        is_missing = self._isin({""}) if self.format.kind == CODE else self._is_missing(NA_MARKERS)
        words = self._texts[~is_missing]
        if fullmatch(words, "[A-Z]{2,5}").all() and fullmatch(words[words != "NO"], _REGION).any():
            problem = "which may be a region. If so, give --text (text_columns=), and else "
            self._refuse(is_missing & self._isin({"na"}), problem + "--na-values NA (na_values=)")
        texts = _substitute(self._texts, EXACT_DECIMAL, r"\1").mask(is_missing)
        return pd.Categorical(texts.to_numpy(object, na_value=None))

    def _isin(self, words: set[str]) -> np.ndarray:
        return self._texts.str.lower().isin(words).to_numpy(bool)

    def _is_missing(self, markers: set[str]) -> np.ndarray:
        """Whether each text is one of these missing-value markers, or a spreadsheet's error."""
        problem = "a formula with no stored value. Open the workbook and save it again"
        self._refuse(self._isin({UNCALCULATED.lower()}), problem)
        if (errors := fullmatch(self._texts, _SPREADSHEET_ERROR)).any():
            message = f"{self._locate(errors)}, a spreadsheet's error. Such cells count as missing."
            warn(message, DataWarning)
        return errors | self._isin(markers)

    def _refuse(self, wrong: np.ndarray, why: str, guess: tuple[str, str] | None = None) -> None:
        """Raise if any of the distinct texts is wrong."""
        if wrong.any():
            raise CellError(f"{self._locate(wrong)}, {why}.", guess, self._texts[wrong].tolist())

    def _locate(self, marked: np.ndarray) -> str:
        cells = _substitute(self._cells[marked[self._codes]], EXACT_DECIMAL, r"\1")
        more = f" (and {len(cells) - 1:,} more)" if len(cells) > 1 else ""
        return f"Column {cells.name!r} has {cells.iloc[0][:40]!r} in line {cells.index[0]}{more}"


def make_parsers(
    frame: pd.DataFrame, options: ReaderOptions
) -> tuple[dict[str, ColumnParser], set[str]]:
    """A parser for each column, and the conventions that some cell of the frame requires."""
    parsers = thread_map(lambda cells: ColumnParser(cells, options), [frame[key] for key in frame])
    proven = {convention for parser in parsers for convention in parser.proven}
    return dict(zip(frame, parsers, strict=True)), proven


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(_NUMBER, cell))


def proven_decimals(cells: pd.Series) -> set[str]:
    """The decimal marks that some cell requires. "1.234" requires neither."""
    point, comma = (fullmatch(cells, pattern) for pattern in _NUMBER_BY_MARK.values())
    return {mark for mark, only in ((".", point > comma), (",", comma > point)) if only.any()}


def parse_numbers(cells: pd.Series, mark: str) -> np.ndarray:
    """The values, with NaN for cells that are not numbers under this decimal mark."""
    digits = _substitute(cells, rf"^[^0-9{mark}]+|[^-+0-9eE{mark}]|-$", "")
    digits = digits.str.replace(",", ".").replace("", "0")  # accountants write "$ -" for zero
    digits = digits.where(fullmatch(cells, _NUMBER_BY_MARK[mark]))
    values = digits.astype("float64[pyarrow]").to_numpy(float, na_value=np.nan)
    return np.where(fullmatch(cells, "[^0-9]*[-−(].*|.*-"), -values, values)


def fullmatch(cells: pd.Series, pattern: str) -> np.ndarray:
    """Whether each cell matches as a whole."""
    found = pc.match_substring_regex(pa.array(cells), f"^(?:{pattern})$")
    return found.fill_null(False).to_numpy(zero_copy_only=False)


def _substitute(cells: pd.Series, pattern: str, replacement: str) -> pd.Series:
    """Substitute by Arrow's regex syntax, which pandas follows in some versions only."""
    changed = pc.replace_substring_regex(pa.array(cells), pattern, replacement)
    return pd.Series(changed, cells.index, cells.dtype, cells.name)


def _needs_parsing(values: pd.Series, kind: str | None, options: ReaderOptions) -> bool:
    """Whether a column of a typed file holds numbers or dates as text."""
    texts = values.dropna()
    if not pd.api.types.is_string_dtype(texts):
        return False
    if kind is None and options.detect_dates:
        return bool(fullmatch(texts.astype(RAW_DTYPE), f"{_FULL_DATE}|{_YEAR_MONTH}").all())
    return kind in (NUMBER, DATE)


def _are_codes(texts: pd.Series, name: str) -> bool:
    """Whether they are digits that would lose leading zeros, or their last places, as numbers."""
    suspects = texts[fullmatch(texts, "0[0-9]+|[0-9]{16,}")]
    if _CALENDAR.search(name) and not suspects.str[1:].isin(texts).any():
        suspects = suspects[suspects.str.len() > 2]  # months and hours are padded numbers
    would_lose = any(code[0] == "0" or float(code) >= _MAX_EXACT_INTEGER for code in suspects)
    return would_lose and bool(fullmatch(texts, "[0-9]+").all())


def _plausible_years(short: set[int], name: str) -> range:
    """The years that keep the dates closest together; none if they may as well be in the future."""
    now = date.today().year
    oldest, latest = (now - 130, now) if _BIRTH.search(name) else (now - 75, now + 10)
    candidates = [
        sorted(last - (last - year) % 100 for year in short) for last in range(latest, now - 30, -1)
    ]
    years = min(candidates, key=lambda years: years[-1] - years[0])
    if years[0] < oldest or years[-1] - years[0] > 95:
        return range(0)
    message = f"Column {name!r} has no centuries, so its years are taken to be "
    warn(f"{message}from {years[0]} to {years[-1]}.", DataWarning)
    return range(years[0], years[-1] + 1)
