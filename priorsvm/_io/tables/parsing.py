"""Patterns and parsers for numbers and dates as people write them.

Numbers may have either decimal mark, thousands marks, a unit or brackets. Dates come in their usual
spellings, with or without a time of day.
"""

import re
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from priorsvm._data.column_formats import DAY_FIRST, MONTH_FIRST
from priorsvm._warnings import warn
from priorsvm.exceptions import DataWarning

NA_MARKERS = {"", "?", "na", "n/a", "nan", "null", "#n/a", "<na>", r"\n"}
# In a categorical column some of these are categories.
NUMERIC_NA_MARKERS = NA_MARKERS | {
    "-",
    "--",
    "–",
    "—",
    ".",
    "none",
    "missing",
}
MAX_EXACT_INTEGER = 2**53  # from here on, floats skip integers
UNITS = "$€£¥%"
_UNIT = f"[{UNITS}]"
_SPACE = "[ \u00a0\u202f\u2009]"


def _number_pattern(point: str, group: str) -> str:
    grouped = rf"[1-9][0-9]{{0,2}}(?:(?:[{group}'’]|{_SPACE})[0-9]{{3}})+(?:[{point}][0-9]*)?"
    ungrouped = rf"(?:[0-9]+(?:[{point}][0-9]*)?|[{point}][0-9]+)(?:[eE][-+]?[0-9]+)?"
    digits = f"(?:{grouped}|{ungrouped})"
    amount = rf"(?:{_UNIT}{_SPACE}*{digits}|{digits}(?:{_SPACE}*{_UNIT})?)"
    signed = rf"[-+−]?{amount}|{amount}-|\({amount}\)"
    unit_before_sign = rf"{_UNIT}{_SPACE}*(?:-|[-−]{digits}|\({digits}\))"
    return rf"(?:{signed}|{unit_before_sign}|\({digits}\){_SPACE}*{_UNIT})"


_NUMBER_PATTERNS = {
    ".": _number_pattern(".", ","),
    ",": _number_pattern(",", "."),
}  # by decimal mark
INTEGER = "-?[1-9][0-9]{0,14}|0"  # neither a code nor too long for a float
ANY_NUMBER = "|".join(_NUMBER_PATTERNS.values())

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
AMBIGUOUS_DATE = f"(?:[0-9]{{1,2}}[-/.][0-9]{{1,2}}[-/.][0-9]{{4}}|{_SHORT}){_TIME}"
COMPACT_DATE = "(?:19|20)[0-9]{2}(?:0[1-9]|1[0-2])[0-3][0-9]"  # a number, unless a date is expected
FULL_DATE = f"(?:{_YEAR_FIRST}|{_IN_WORDS}){_TIME}|{AMBIGUOUS_DATE}"
_MONTH_NUMBER = "(?:0?[1-9]|1[0-2])"
_CENTURY_YEAR = "(?:19|20)[0-9]{2}"
YEAR_MONTH = (
    f"{_CENTURY_YEAR}[-/]{_MONTH_NUMBER}|(?:{_MONTH_NUMBER}[-/]|{_MONTH}[-/ ]){_CENTURY_YEAR}"
)
_DAY_AND_MONTH = f"(?:(?:{_DAY}|{_MONTH})[-/., ]+){{2}}"
_BIRTH = re.compile("birth|born|dob|geb|nais|nacim|nasc", re.IGNORECASE)
_ABOVE_12 = "(?:1[3-9]|[23][0-9])[-/.]"


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(ANY_NUMBER, cell))


def fullmatch(cells: pd.Series, pattern: str) -> np.ndarray:
    """Whether each cell matches as a whole."""
    found = pc.match_substring_regex(pa.array(cells), f"^(?:{pattern})$")
    return found.fill_null(False).to_numpy(zero_copy_only=False)


def substitute(cells: pd.Series, pattern: str, replacement: str) -> pd.Series:
    """Substitute by Arrow's regex syntax, which pandas follows in some versions only."""
    changed = pc.replace_substring_regex(pa.array(cells), pattern, replacement)
    return pd.Series(changed, cells.index, cells.dtype, cells.name)


def required_decimals(cells: pd.Series) -> set[str]:
    """The decimal marks that some cell requires. "1.234" requires neither."""
    point, comma = (fullmatch(cells, pattern) for pattern in _NUMBER_PATTERNS.values())
    return {mark for mark, only in ((".", point > comma), (",", comma > point)) if only.any()}


def parse_numbers(cells: pd.Series, mark: str) -> np.ndarray:
    """The values, with NaN for cells that are not numbers under this decimal mark."""
    digits = substitute(cells, rf"^[^0-9{mark}]+|[^-+0-9eE{mark}]|-$", "")
    digits = digits.str.replace(",", ".").replace("", "0")  # accountants write "$ -" for zero
    digits = digits.where(fullmatch(cells, _NUMBER_PATTERNS[mark]))
    values = digits.astype("float64[pyarrow]").to_numpy(float, na_value=np.nan)
    return np.where(fullmatch(cells, "[^0-9]*[-−(].*|.*-"), -values, values)


def required_date_orders(cells: pd.Series) -> set[str]:
    """The orders of day and month that some date requires. "01/02/2024" requires neither."""
    patterns = {DAY_FIRST: f"{_ABOVE_12}.*", MONTH_FIRST: f"[0-9]+[-/.]{_ABOVE_12}.*"}
    candidates = cells[fullmatch(cells, AMBIGUOUS_DATE)]
    return {order for order, pattern in patterns.items() if fullmatch(candidates, pattern).any()}


def keep_dates(cells: pd.Series) -> pd.Series:
    """The cells, with missing values in place of all but dates and months."""
    cells = substitute(cells, f"^({_MONTH})[-/ ]([0-9]{{2}})$", r"1 \1 \2")  # as in Feb-21
    return cells.where(fullmatch(cells, f"{FULL_DATE}|{COMPACT_DATE}|{YEAR_MONTH}"))


def short_years(cells: pd.Series) -> np.ndarray:
    """Each date's year if it has two digits, and else -1."""
    pattern = rf"^{_DAY_AND_MONTH}([0-9]{{2}})\b.*"
    return substitute(cells, pattern, r"\1").where(fullmatch(cells, pattern), "-1").to_numpy(int)


def plausible_years(short: set[int], name: str) -> range:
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


def parse_dates(cells: pd.Series, order: str | None, years: range) -> pd.Series:
    """The dates, with NaT for invalid ones. If any names a time zone, all are in UTC."""
    for century in {year // 100 for year in years}:
        ends = "|".join(f"{year % 100:02}" for year in years if year // 100 == century)
        cells = substitute(cells, rf"^({_DAY_AND_MONTH})({ends})\b", rf"\1{century}\2")
    to_year_first = r"\3-\2-\1" if order == DAY_FIRST else r"\3-\1-\2"
    cells = substitute(cells, r"^([0-9]{1,2})[-/.]([0-9]{1,2})[-/.]([0-9]{4})", to_year_first)
    # pandas would take a thirteenth month for a day.
    cells = cells.mask(fullmatch(cells, f"[0-9]{{4}}[-/.]{_ABOVE_12}.*"))
    datetimes = pd.to_datetime(cells.astype(object), format="mixed", errors="coerce", utc=True)
    has_zones = fullmatch(cells, r".*:.*(?i:z|utc|[-+][0-9:]{2,5})").any()
    return datetimes if has_zones else datetimes.dt.tz_localize(None)
