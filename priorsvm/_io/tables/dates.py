"""Dates in their usual spellings, with or without a time of day."""

import re
from datetime import date

import numpy as np
import pandas as pd

from priorsvm._data.readings import DAY_FIRST, MONTH_FIRST
from priorsvm._io.tables.numbers import matching, replaced
from priorsvm._warnings import warn
from priorsvm.exceptions import DataWarning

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
EITHER_WAY = f"(?:[0-9]{{1,2}}[-/.][0-9]{{1,2}}[-/.][0-9]{{4}}|{_SHORT}){_TIME}"
COMPACT = "(?:19|20)[0-9]{2}(?:0[1-9]|1[0-2])[0-3][0-9]"  # a number, unless a date is expected
DATE = f"(?:{_YEAR_FIRST}|{_IN_WORDS}){_TIME}|{EITHER_WAY}"
_MONTH_NUMBER = "(?:0?[1-9]|1[0-2])"
_CENTURY_YEAR = "(?:19|20)[0-9]{2}"
MONTH = f"{_CENTURY_YEAR}[-/]{_MONTH_NUMBER}|(?:{_MONTH_NUMBER}[-/]|{_MONTH}[-/ ]){_CENTURY_YEAR}"
_DAY_AND_MONTH = f"(?:(?:{_DAY}|{_MONTH})[-/., ]+){{2}}"
_BIRTH = re.compile("birth|born|dob|geb|nais|nacim|nasc", re.IGNORECASE)
_ABOVE_12 = "(?:1[3-9]|[23][0-9])[-/.]"


def proven_orders(cells: pd.Series) -> set[str]:
    """The orders that some date can only be read in. "01/02/2024" proves neither."""
    proofs = {DAY_FIRST: f"{_ABOVE_12}.*", MONTH_FIRST: f"[0-9]+[-/.]{_ABOVE_12}.*"}
    open_cells = cells[matching(cells, EITHER_WAY)]
    return {order for order, proof in proofs.items() if matching(open_cells, proof).any()}


def only_dates(cells: pd.Series) -> pd.Series:
    """The cells that are dates or months."""
    cells = replaced(cells, f"^({_MONTH})[-/ ]([0-9]{{2}})$", r"1 \1 \2")  # as in Feb-21
    return cells.where(matching(cells, f"{DATE}|{COMPACT}|{MONTH}"))


def short_years(cells: pd.Series) -> np.ndarray:
    """Each date's year if it has two digits, and else -1."""
    pattern = rf"^{_DAY_AND_MONTH}([0-9]{{2}})\b.*"
    return replaced(cells, pattern, r"\1").where(matching(cells, pattern), "-1").to_numpy(int)


def plausible_years(short: set[int], name: str) -> range:
    """The years that keep the dates closest together; none if they may as well be in the future."""
    now = date.today().year
    oldest, latest = (now - 130, now) if _BIRTH.search(name) else (now - 75, now + 10)
    readings = [
        sorted(last - (last - year) % 100 for year in short) for last in range(latest, now - 30, -1)
    ]
    years = min(readings, key=lambda years: years[-1] - years[0])
    if years[0] < oldest or years[-1] - years[0] > 95:
        return range(0)
    message = f"Column {name!r} has no centuries, so its years are taken to be "
    warn(f"{message}from {years[0]} to {years[-1]}.", DataWarning)
    return range(years[0], years[-1] + 1)


def as_dates(spelt: pd.Series, order: str | None, years: range) -> pd.Series:
    """The dates, with NaT for whatever is none. If any names a time zone, all are in UTC."""
    for century in {year // 100 for year in years}:
        ends = "|".join(f"{year % 100:02}" for year in years if year // 100 == century)
        spelt = replaced(spelt, rf"^({_DAY_AND_MONTH})({ends})\b", rf"\1{century}\2")
    to_year_first = r"\3-\2-\1" if order == DAY_FIRST else r"\3-\1-\2"
    spelt = replaced(spelt, r"^([0-9]{1,2})[-/.]([0-9]{1,2})[-/.]([0-9]{4})", to_year_first)
    # Left to itself, the parser would take a thirteenth month for a day.
    spelt = spelt.mask(matching(spelt, f"[0-9]{{4}}[-/.]{_ABOVE_12}.*"))
    moments = pd.to_datetime(spelt.astype(object), format="mixed", errors="coerce", utc=True)
    has_zones = matching(spelt, r".*:.*(?i:z|utc|[-+][0-9:]{2,5})").any()
    return moments if has_zones else moments.dt.tz_localize(None)
