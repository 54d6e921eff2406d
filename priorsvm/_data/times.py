"""Dates and durations as numbers of days. Dates count from the start of 1970 in UTC."""

import datetime
import re
from contextlib import suppress
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from priorsvm.exceptions import InputError

# What a column's days stand for: DURATION, DATE, or the name of the time zone of its dates.
TimeType: TypeAlias = str

DURATION: TimeType = "duration"
DATE: TimeType = "date"  # with no time zone, and so taken as UTC

_DAY = np.timedelta64(1, "D")
_EPOCH = np.datetime64(0, "us")
_MICROSECONDS_IN_A_DAY = 86_400_000_000
_MOST_DAYS = 1e8  # more would overflow as microseconds
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d.*)?")
_DATE_TYPES = (datetime.date, np.datetime64)
_DURATION_TYPES = (datetime.timedelta, np.timedelta64)


def time_type_of(values: pd.Series) -> TimeType | None:
    """What kind of times the column holds, if it holds any."""
    if values.dtype == object:
        return _clock_of_objects(values.to_numpy())
    if values.dtype.kind == "m":
        return DURATION
    if values.dtype.kind == "M":
        return _named(_without_arrow(values).dt.tz)
    return None


def _clock_of_objects(cells: np.ndarray) -> TimeType | None:
    cells = cells[pd.notna(cells)]
    if not len(cells):
        return None
    if all(isinstance(cell, _DURATION_TYPES) for cell in cells):
        return DURATION
    if not all(isinstance(cell, _DATE_TYPES) for cell in cells):
        return None
    zones = {str(zone): zone for zone in (getattr(cell, "tzinfo", None) for cell in cells)}
    return _named(*zones.values()) if len(zones) == 1 else "UTC"


def _named(zone: datetime.tzinfo | None) -> TimeType:
    """A name by which pandas can find the zone again. One that has none gives way to UTC."""
    if zone is None:
        return DATE
    with suppress(KeyError, ValueError):
        pd.Timestamp(0, tz=str(zone))
        return str(zone)
    return "UTC"


def _without_arrow(values: pd.Series) -> pd.Series:
    if isinstance(values.dtype, pd.ArrowDtype):
        return pa.array(values).to_pandas(date_as_object=False)
    return values


def as_days(values: pd.Series, clock: TimeType, column: str, name: str) -> np.ndarray:
    """A column of times as days, with NaN in each gap. Dates may also come as ISO text."""
    if values.dtype.kind == ("m" if clock == DURATION else "M"):
        return _days(pd.Index(_without_arrow(values)), clock)
    codes, distinct = pd.factorize(values)
    days = np.array([days_of(cell, clock) for cell in distinct], dtype=float)
    if np.isnan(days).any():
        row = int(np.argmax(codes == np.argmax(np.isnan(days))))
        held, remedy = "dates", "dates, or text such as '2020-01-31'"
        if clock == DURATION:
            held, remedy = "durations", "durations, as with pandas.to_timedelta"
        raise InputError(
            f"Column {column!r} held {held} in training, but {name} has {str(values.iloc[row])!r} "
            f"in row {row} (counting from 0). Give it as {remedy}."
        )
    return np.append(days, np.nan)[codes]  # a gap's code is −1


def holds_iso_dates(values: pd.Series) -> bool:
    """Whether it is a column of categories that all look like "2020-01-31"."""
    if not isinstance(values.dtype, pd.CategoricalDtype) or values.isna().all():
        return False
    return all(_ISO_DATE.fullmatch(str(text)) for text in values.cat.categories)


def days_of(cell: object, clock: TimeType) -> float:
    """One value as days, or NaN if it is not a time of this kind."""
    if clock == DURATION:
        if not isinstance(cell, _DURATION_TYPES):
            return np.nan
        return float(pd.Timedelta(cell).as_unit("us").to_numpy() / _DAY)
    is_iso_text = isinstance(cell, str) and _ISO_DATE.fullmatch(cell)
    if not (is_iso_text or isinstance(cell, _DATE_TYPES)):
        return np.nan
    try:
        moment = pd.Timestamp(str(cell) if is_iso_text else cell)
    except ValueError:
        return np.nan
    return float(_days_since_1970(moment, clock))


def _days(times: pd.Index, clock: TimeType) -> np.ndarray:
    if clock == DURATION:
        return times.as_unit("us").to_numpy() / _DAY
    return _days_since_1970(times, clock)


def _days_since_1970(moments: pd.Timestamp | pd.DatetimeIndex, clock: TimeType) -> np.ndarray:
    """A date that names no time zone is in the clock's."""
    if moments.tz is None and clock != DATE:
        # An hour that comes twice in autumn is taken as the first.
        moments = moments.tz_localize(clock, ambiguous=True, nonexistent="shift_forward")
    if moments.tz is not None:
        moments = moments.tz_convert(None)
    return (moments.as_unit("us").to_numpy() - _EPOCH) / _DAY


def as_times(days: np.ndarray, clock: TimeType) -> pd.Index:
    """Undoes `as_days`, to the nearest microsecond."""
    microseconds = np.round(np.clip(days, -_MOST_DAYS, _MOST_DAYS) * _MICROSECONDS_IN_A_DAY)
    elapsed = microseconds.astype("timedelta64[us]")
    if clock == DURATION:
        return pd.TimedeltaIndex(elapsed)
    moments = pd.DatetimeIndex(_EPOCH + elapsed)
    return moments if clock == DATE else moments.tz_localize("UTC").tz_convert(clock)


def format_range(low: float, high: float, clock: TimeType | None) -> str:
    """A range of numbers or times, for a message."""
    if clock is None:
        return f"{low:g} to {high:g}"
    if clock == DURATION:
        return f"{low:g} to {high:g} days"
    first, last = as_times(np.array([low, high]), clock).tz_localize(None).to_numpy("datetime64[D]")
    return f"{first} to {last}"


def format_value(value: float, clock: TimeType | None) -> str:
    """One number or time, for a message."""
    return f"{value:.10g}" if clock is None else format_range(value, value, clock).split(" to ")[1]
