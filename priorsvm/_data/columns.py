"""The type of a raw column (numeric, categorical, datetime or duration), and its conversion.

Columns of other libraries are first converted to pandas. Datetimes and durations become numbers of
days, and datetimes count from the start of 1970 in UTC.
"""

import datetime
import re
from contextlib import suppress
from numbers import Real
from typing import Any, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import pyarrow as pa
from narwhals.exceptions import DuplicateError

from priorsvm.exceptions import InputError

# What a column's days stand for: DURATION, NAIVE_DATETIME, or the name of a time zone.
TimeType: TypeAlias = str

DURATION: TimeType = "duration"
NAIVE_DATETIME: TimeType = "date"  # with no time zone, and so taken as UTC

_PANDAS_INDEX = re.compile(r"__index_level_\d+__")  # where Arrow keeps an unnamed pandas index
_TOO_WIDE_FOR_NUMPY = (nw.Int128, nw.UInt128)
_NUMBER_KINDS = {"integer", "floating", "mixed-integer-float", "boolean", "decimal", "empty"}

_DAY = np.timedelta64(1, "D")
_EPOCH = np.datetime64(0, "us")
_MICROSECONDS_IN_A_DAY = 86_400_000_000
_MAX_DAYS = 1e8  # more would overflow as microseconds
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d.*)?")
_DATE_TYPES = (datetime.date, np.datetime64)
_DURATION_TYPES = (datetime.timedelta, np.timedelta64)


def is_dask(X: object) -> bool:
    return hasattr(type(X), "__dask_graph__")


def as_pandas(given: Any, name: str = "X") -> Any:
    """The pandas equivalent of any data frame or series. Whatever else is returned as it is."""
    if given is None or isinstance(given, np.ndarray):
        return given
    if isinstance(given, pd.DataFrame | pd.Series):
        return _without_string_views(given)
    if is_dask(given):
        return as_pandas(given.compute(), name)
    # narwhals reads Arrow's tables and columns, but not the pieces that they are made of.
    if isinstance(given, pa.RecordBatch):
        given = pa.Table.from_batches([given])
    elif isinstance(given, pa.Array):
        given = pa.chunked_array([given])
    try:
        wrapped = nw.from_native(given, pass_through=True, allow_series=True)
    except DuplicateError as error:
        raise InputError(f"{name} repeats a column name. Rename it. {error}") from None
    if isinstance(wrapped, nw.LazyFrame):
        # A query need not give its rows in the same order twice, so they might not match y.
        raise InputError(f"{name} is a lazy frame. Collect its rows first, as with .collect().")
    if isinstance(wrapped, nw.DataFrame):
        names = [column for column in wrapped.columns if not _PANDAS_INDEX.fullmatch(str(column))]
        return pd.DataFrame({column: _series(wrapped.get_column(column)) for column in names})
    if isinstance(wrapped, nw.Series):
        return _series(wrapped)
    return given


def _without_string_views(given: pd.DataFrame | pd.Series) -> pd.DataFrame | pd.Series:
    """pandas can hold Arrow's string_view, but can do almost nothing with it."""
    if isinstance(given, pd.Series):
        if not _is_string_view(given.dtype):
            return given
        return pd.Series(pa.array(given).to_pylist(), given.index, object, given.name)
    positions = [at for at, dtype in enumerate(given.dtypes.tolist()) if _is_string_view(dtype)]
    if positions:
        given = given.copy(deep=False)
    for position in positions:
        given.isetitem(position, _without_string_views(given.iloc[:, position]))
    return given


def _is_string_view(dtype: object) -> bool:
    return isinstance(dtype, pd.ArrowDtype) and pa.types.is_string_view(dtype.pyarrow_dtype)


def _series(column: nw.Series[Any]) -> pd.Series:
    # Integers with missing values would become floats, which cannot tell long codes apart.
    if column.dtype.is_integer() and (column.null_count() or column.dtype in _TOO_WIDE_FOR_NUMPY):
        return pd.Series(column.to_list(), dtype=object)
    if isinstance(column.dtype, nw.Enum):
        levels = pd.CategoricalDtype(column.dtype.categories, ordered=True)
        return _series(column.cast(nw.String)).astype(levels)
    # By way of a frame: a lone Arrow column of categories gets one of them in place of each null.
    return column.to_frame().to_pandas().iloc[:, 0].reset_index(drop=True)


def has_categorical_dtype(values: pd.Series) -> bool:
    """Whether the column's type declares categories, in pandas' own way or in Arrow's."""
    if isinstance(values.dtype, pd.ArrowDtype):
        return pa.types.is_dictionary(values.dtype.pyarrow_dtype)
    return isinstance(values.dtype, pd.CategoricalDtype)


def holds_categories(values: pd.Series, column: str, name: str) -> bool:
    """True for text or categories, False for numbers. Anything else is an error."""
    if has_categorical_dtype(values):
        return True
    # Left in, a NaT would make a column of numbers count as mixed.
    kind = pd.api.types.infer_dtype(values.dropna() if values.dtype == object else values)
    if kind in _NUMBER_KINDS:
        return False
    if kind == "string" or all(isinstance(cell, str | Real | np.bool_) for cell in values.dropna()):
        return True
    raise InputError(
        f"Column {column!r} of {name} holds {kind} values, which are neither numbers nor "
        "text, nor all dates. Convert or drop it."
    )


def has_stray_text(
    is_number: np.ndarray, counts: np.ndarray, max_rows: float, numbers_per_word: int
) -> bool:
    """Whether a column is one of numbers with stray words, given its distinct texts' counts.

    It is if words fill at most `max_rows` rows, or if there are so many distinct numbers for each.
    """
    word_rows = counts @ ~is_number
    among_many_numbers = is_number.sum() >= numbers_per_word * (~is_number).sum()
    return bool(is_number.any() and word_rows and (word_rows <= max_rows or among_many_numbers))


def time_type_of(values: pd.Series) -> TimeType | None:
    """The kind of datetimes or durations in the column, or None if it holds neither."""
    if values.dtype.kind == "m":
        return DURATION
    if values.dtype.kind == "M":
        return _zone_name(_without_arrow(values).dt.tz)
    if values.dtype != object:
        return None
    cells = values.to_numpy()
    cells = cells[pd.notna(cells)]
    if not len(cells):
        return None
    if all(isinstance(cell, _DURATION_TYPES) for cell in cells):
        return DURATION
    if not all(isinstance(cell, _DATE_TYPES) for cell in cells):
        return None
    zones = {str(zone): zone for zone in (getattr(cell, "tzinfo", None) for cell in cells)}
    return _zone_name(*zones.values()) if len(zones) == 1 else "UTC"


def _zone_name(zone: datetime.tzinfo | None) -> TimeType:
    """A name by which pandas can find the zone again. A zone without one becomes UTC."""
    if zone is None:
        return NAIVE_DATETIME
    with suppress(KeyError, ValueError):
        pd.Timestamp(0, tz=str(zone))
        return str(zone)
    return "UTC"


def _without_arrow(values: pd.Series) -> pd.Series:
    if isinstance(values.dtype, pd.ArrowDtype):
        return pa.array(values).to_pandas(date_as_object=False)
    return values


def as_days(values: pd.Series, time_type: TimeType, column: str, name: str) -> np.ndarray:
    """A column of times as days, with NaN where missing. Dates may also come as ISO text."""
    if values.dtype.kind == ("m" if time_type == DURATION else "M"):
        times = pd.Index(_without_arrow(values))
        if time_type == DURATION:
            return times.as_unit("us").to_numpy() / _DAY
        return _days_since_1970(times, time_type)
    codes, uniques = pd.factorize(values)
    days = np.array([days_of(cell, time_type) for cell in uniques], dtype=float)
    if np.isnan(days).any():
        row = int(np.argmax(codes == np.argmax(np.isnan(days))))
        held, remedy = "dates", "dates, or text such as '2020-01-31'"
        if time_type == DURATION:
            held, remedy = "durations", "durations, as with pandas.to_timedelta"
        raise InputError(
            f"Column {column!r} held {held} in training, but {name} has {str(values.iloc[row])!r} "
            f"in row {row} (counting from 0). Give it as {remedy}."
        )
    return np.append(days, np.nan)[codes]  # a missing value's code is −1


def holds_iso_dates(values: pd.Series) -> bool:
    """Whether it is a column of categories that all look like "2020-01-31"."""
    if not isinstance(values.dtype, pd.CategoricalDtype) or values.isna().all():
        return False
    return all(_ISO_DATE.fullmatch(str(text)) for text in values.cat.categories)


def days_of(cell: object, time_type: TimeType) -> float:
    """One value as days, or NaN if it is not a time of this kind."""
    if time_type == DURATION:
        if not isinstance(cell, _DURATION_TYPES):
            return np.nan
        return float(pd.Timedelta(cell).as_unit("us").to_numpy() / _DAY)
    is_iso_text = isinstance(cell, str) and _ISO_DATE.fullmatch(cell)
    if not (is_iso_text or isinstance(cell, _DATE_TYPES)):
        return np.nan
    try:
        timestamp = pd.Timestamp(str(cell) if is_iso_text else cell)
    except ValueError:
        return np.nan
    return float(_days_since_1970(timestamp, time_type))


def _days_since_1970(
    timestamps: pd.Timestamp | pd.DatetimeIndex, time_type: TimeType
) -> np.ndarray:
    """A timestamp without a time zone is taken to be in the column's."""
    if timestamps.tz is None and time_type != NAIVE_DATETIME:
        # An hour that comes twice in autumn is taken as the first.
        timestamps = timestamps.tz_localize(time_type, ambiguous=True, nonexistent="shift_forward")
    if timestamps.tz is not None:
        timestamps = timestamps.tz_convert(None)
    return (timestamps.as_unit("us").to_numpy() - _EPOCH) / _DAY


def as_times(days: np.ndarray, time_type: TimeType) -> pd.Index:
    """The inverse of `as_days`, to the nearest microsecond."""
    microseconds = np.round(np.clip(days, -_MAX_DAYS, _MAX_DAYS) * _MICROSECONDS_IN_A_DAY)
    elapsed = microseconds.astype("timedelta64[us]")
    if time_type == DURATION:
        return pd.TimedeltaIndex(elapsed)
    timestamps = pd.DatetimeIndex(_EPOCH + elapsed)
    if time_type == NAIVE_DATETIME:
        return timestamps
    return timestamps.tz_localize("UTC").tz_convert(time_type)


def format_range(low: float, high: float, time_type: TimeType | None) -> str:
    """A range of numbers or times, for a message."""
    if time_type is None or time_type == DURATION:
        return f"{low:g} to {high:g}{' days' if time_type else ''}"
    return f"{format_value(low, time_type)} to {format_value(high, time_type)}"


def format_value(value: float | str, time_type: TimeType | None) -> str:
    """One cell of a table, for a message."""
    if isinstance(value, str):
        return repr(str(value))
    if pd.isna(value):
        return "missing"
    return f"{value:.10g}" if time_type is None else format_times(np.array([value]), time_type)[0]


def format_times(days: np.ndarray, time_type: TimeType) -> list[str]:
    """Durations in days, and dates with their time of day unless that is midnight."""
    if time_type == DURATION:
        return [f"{each:g} days" for each in days]
    minutes = as_times(days, time_type).tz_localize(None).to_numpy("M8[m]")
    return [str(each).removesuffix("T00:00").replace("T", " ") for each in minutes]
