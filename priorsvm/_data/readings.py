"""How a column of a file was read. A model keeps this, so as to read new files alike."""

import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import astuple, dataclass, replace

import numpy as np
import pandas as pd

from priorsvm._data.columns import category_name
from priorsvm._data.encoder import Encoder
from priorsvm._data.frames import as_pandas
from priorsvm._data.intake import by_label, has_names
from priorsvm._data.table import Table, TableLike
from priorsvm.exceptions import InputError

NUMBER = "number"  # also true and false
DATE = "date"
TEXT = "text"  # in which "NA" and the like are gaps
CODE = "code"  # text as it was typed, in which only an empty cell is a gap
DAY_FIRST = "day-first"
MONTH_FIRST = "month-first"
CONVENTIONS = {NUMBER: (".", ","), DATE: (DAY_FIRST, MONTH_FIRST)}
_SHRUNK = 30  # no choice of rows makes a column's mean so many times smaller; ÷ 100 does
_HALF_WAY = 10  # between the factors 1 and 100


@dataclass(frozen=True)
class ColumnFormat:
    """A column's kind, and what its cells alone may leave open. None stands for not known."""

    kind: str | None = None
    convention: str | None = None  # the decimal mark, or the order of day and month
    unit: str | None = None  # "%", a currency sign, or "" for none
    na_values: tuple[str, ...] = ()  # that stand for a missing value, besides the usual marks
    sheet: str | None = None  # of a workbook, if the user named one


def as_na_values(given: object) -> tuple[str, ...]:
    """One value or several, as text."""
    values = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    return tuple(category_name(value).strip() for value in values if value is not None)


def is_na(values: pd.Series, na_values: tuple[str, ...]) -> np.ndarray:
    """Whether each value is one of these. Numbers and dates match however they were written."""
    texts = pd.Series(na_values, dtype=object)
    numbers = pd.to_numeric(texts, errors="coerce").dropna()
    if values.dtype.kind in "iuf":
        if values.dtype.kind == "f":
            numbers = numbers.astype(values.dtype)  # 99.9 is another number in single precision
        return values.isin(numbers).to_numpy(bool)
    codes, distinct = pd.factorize(values)
    spelt = pd.Series([category_name(value).strip() for value in distinct], dtype=object)
    found = spelt.str.removesuffix(" 00:00:00").isin(texts.str.removesuffix(" 00:00:00"))
    found |= pd.to_numeric(spelt, errors="coerce").isin(numbers)
    return np.append(found, False)[codes]  # a missing value's code is −1


def mask_na_values(values: pd.Series, na_values: tuple[str, ...]) -> pd.Series:
    """The column with a missing value in place of each of these."""
    if not na_values or not (found := is_na(values, na_values)).any():
        return values
    if values.dtype == "category":
        return values.cat.remove_categories(values[found].unique())
    return values.mask(found)


def attach_formats(frame: pd.DataFrame, readings: Mapping[str, ColumnFormat]) -> None:
    """Send the readings along with the frame. As one string, they are cheap for pandas to copy."""
    sizes = {name: frame[name].abs().mean() for name, how in readings.items() if how.unit == "%"}
    noted = {name: astuple(how) for name, how in readings.items()}
    frame.attrs["readings"] = json.dumps([noted, sizes])


def attached_formats(X: object) -> dict[str, ColumnFormat]:
    """How the columns were read, if X came from `read_table`."""
    if not isinstance(X, pd.DataFrame) or "readings" not in X.attrs:
        return {}
    noted, sizes = json.loads(X.attrs["readings"])
    readings = {name: ColumnFormat(*noted[name]) for name in X.columns if name in noted}
    for name, how in readings.items():
        # One that is back in the column, as after fillna, is a value to be learned.
        codes = tuple(code for code in how.na_values if not is_na(X[name], (code,)).any())
        readings[name] = replace(how, na_values=codes)
    for name in readings.keys() & sizes.keys():
        if X[name].dtype.kind not in "fi" or _SHRUNK * X[name].abs().mean() < sizes[name]:
            readings[name] = replace(readings[name], unit="")  # they have been made shares since
    return readings


def as_in_training(
    X: TableLike, readings: Mapping[str, ColumnFormat], encoder: Encoder
) -> TableLike:
    """New rows, with whatever `read_table` made of the training file's values."""
    if encoder.rounds_categories:  # release 0.1 read a workbook's 12% as 0.12
        X = _with_shares_restored(X, encoder)
    if encoder.categories:
        _require_text(X, encoder.categories)
    return with_na_values(X, readings, encoder.given)


def _require_text(X: TableLike, names: Collection[str]) -> None:
    """Dates would match none of the categories that a model learned from their text."""
    for name, how in attached_formats(X).items():
        if name in names and how.kind == DATE and X[name].dtype.kind == "M":
            raise InputError(
                f"Column {name!r} was text in training, but holds dates here. Give read_table "
                "like=model or dates=False."
            )


def with_na_values(
    X: TableLike, readings: Mapping[str, ColumnFormat], columns: tuple[str, ...]
) -> TableLike:
    """The rows with missing values for the `na_values`. Rows without names have these columns."""
    na_values = {name: how.na_values for name, how in readings.items() if how.na_values}
    if not na_values or isinstance(X, Table):
        return X
    X = by_label(as_pandas(X), columns, (), "X")
    if not has_names(X) and np.shape(X)[1:] != (len(columns),):
        return X  # for the encoder to refuse
    frame = pd.DataFrame(X.toarray() if hasattr(X, "toarray") else X, copy=True)
    for at, name in enumerate(frame.columns if has_names(X) else columns):
        frame.isetitem(at, mask_na_values(frame.iloc[:, at], na_values.get(name, ())))
    return frame


def were_fractions(percentages: pd.Series, encoder: Encoder) -> bool:
    """Whether a model that never saw a percent sign was trained on 0.12 for 12%, and not on 12."""
    numeric = [name for name in encoder.columns if name not in encoder.categories]
    if percentages.name not in numeric:
        return False
    usual = abs(encoder.fill[numeric.index(percentages.name)])
    # Release 0.1 dropped percent signs unrecorded, so its 0.4 may also have been 0.4%.
    may_be_as_shown = encoder.rounds_categories and percentages.abs().mean() < _HALF_WAY * usual
    return bool(usual < 1 and not may_be_as_shown)


def _with_shares_restored(X: TableLike, encoder: Encoder) -> TableLike:
    """The rows with 0.12 for each 12% that `read_table` read, where training had it so."""
    percent = [name for name, how in attached_formats(X).items() if how.unit == "%"]
    shares = {name: X[name] / 100 for name in percent if were_fractions(X[name], encoder)}
    return X.assign(**shares) if shares else X
