"""From the caller's arrays, data frames and sparse matrices to a `Table`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_array

from priorsvm._data.bands import homes_in_bands
from priorsvm._data.checks import listing
from priorsvm._data.columns import (
    Spelling,
    as_categorical,
    as_floats,
    category_name,
    holds_categories,
    narrow_type,
    parsed,
    rounded_spelling,
    text_as_floats,
)
from priorsvm._data.frames import as_pandas
from priorsvm._data.orders import declared_order, order_for
from priorsvm._data.table import NUMERIC, Matrix, Table, TableLike, first_marked, select_columns
from priorsvm._data.times import TimeType, as_days, time_type_of
from priorsvm.exceptions import InputError

_LARGEST = 1e150  # squares of larger values overflow, which makes a variance infinite unnoticed
_TIMES = "mM"  # numpy's kinds of durations and dates


@lru_cache(maxsize=8)
def default_names(count: int) -> tuple[str, ...]:
    return tuple(f"x{position}" for position in range(count))


def as_table(X: TableLike, name: str = "X") -> Table:
    """Read an array, data frame or sparse matrix. Missing values pass; infinite ones do not."""
    if isinstance(X, Table):
        return X
    X = as_pandas(X, name)
    if isinstance(X, pd.DataFrame):
        table = _from_frame(X, name)
    elif sparse.issparse(X):
        numbers = sparse.csr_array(_checked(X, name, np.float64), copy=True)
        numbers.sum_duplicates()
        numbers.eliminate_zeros()
        table = _of_numbers(numbers, X.dtype)
    else:
        table = _from_array(X, name)
    _require_finite(table, name)
    return table


def conform(
    X: TableLike,
    columns: tuple[str, ...],
    categories: Mapping[str, Sequence[str]],
    clocks: dict[str, TimeType],
    named: bool,
    name: str = "X",
    spelling: Spelling = category_name,
) -> Table:
    """Read rows that must have known columns: by name if both sides have names, else by place.

    `categories` has an entry for each column that is to be text, and `clocks` for each of times.
    """
    X = as_pandas(X, name)
    if named and has_names(X):
        X = _by_name(X, columns, name)
    if clocks and isinstance(X, Table) and (X.columns, X._clocks) == (columns, clocks):
        # Its days are right as they are, and would be rounded on the way through a frame.
        in_days = conform(replace(X, _clocks={}), columns, categories, {}, named, name, spelling)
        return replace(in_days, _clocks=clocks)
    if not (categories or clocks):
        table = as_table(X, name)
        require_width(len(table.columns), columns, name)
        if not (table._texts or table._clocks):
            dtypes = table._dtypes
            if dtypes and table.columns != columns:
                pairs = zip(columns, table.columns, strict=True)
                dtypes = {new: dtypes[old] for new, old in pairs if old in dtypes}
            return replace(table, columns=columns, _named=named, _dtypes=dtypes)

    # Categories are spelt from the values as they came, of which floats would lose some.
    frame = as_frame(X, name)
    require_width(frame.shape[1], columns, name)
    filled = X._filled if isinstance(X, Table) else None
    numbers, texts, orders, dtypes = [], {}, {}, {}
    for column, (_, values) in zip(columns, frame.items(), strict=True):
        if column in clocks:
            numbers.append(as_days(values, clocks[column], column, name))
            continue
        values = _without_times(values, column, name)
        came_as_text = holds_categories(values, column, name)
        if column in categories:
            texts[column] = as_categorical(values, categories[column], spelling)
            homes = homes_in_bands(texts[column].categories, categories[column])
            if homes and spelling is not rounded_spelling:  # release 0.1 knew no bands
                texts[column] = as_categorical(
                    pd.Series(texts[column], dtype=object).replace(homes)
                )
            if order := order_for(texts[column].categories, [declared_order(values, spelling)]):
                orders[column] = order
        elif came_as_text:
            numbers.append(text_as_floats(values, column, name))
        else:
            numbers.append(as_floats(values, column, name))
            dtypes |= _narrow_types([column], [values.dtype])
    matrix = _side_by_side(numbers, len(frame))
    table = Table(columns, matrix, texts, named, filled, orders, clocks, _dtypes=dtypes)
    _require_finite(table, name)
    return table


def _without_times(values: pd.Series, column: str, name: str) -> pd.Series:
    """A column that held no dates or durations in training, and so may hold none now."""
    if not time_type_of(values):
        return values
    if values.notna().any():
        raise InputError(
            f"Column {column!r} of {name} holds dates or durations, but in training it did not. "
            "Give it in the same form both times."
        )
    return pd.Series(np.full(len(values), np.nan))


def _by_name(X: Table | pd.DataFrame, columns: tuple[str, ...], name: str) -> Table | pd.DataFrame:
    """These columns of X, in this order."""
    if tuple(X.columns if isinstance(X, Table) else X.columns.tolist()) == columns:
        return X
    present = pd.Index(X.columns) if isinstance(X, Table) else X.columns
    if not all(column in present for column in columns):
        raise _lacking(columns, present, name)
    return select_columns(X, columns) if isinstance(X, Table) else X[list(columns)]


def _lacking(columns: Sequence[str], present: Sequence[str], name: str) -> InputError:
    absent = [column for column in columns if column not in present]
    return InputError(
        f"{name} lacks the column(s) {listing(absent)} of the training data. "
        f"It has {listing(present)}. Add or rename them."
    )


def require_width(width: int, columns: tuple[str, ...], name: str) -> None:
    if width != len(columns):
        raise InputError(
            f"{name} has {width} features, but priorsvm is expecting {len(columns)} "
            f"features as input: {listing(columns)}."
        )


def as_frame(X: TableLike, name: str = "X") -> pd.DataFrame:
    """Rows that have been through `as_pandas`, as a frame in which no value has been rounded."""
    if isinstance(X, Table) or sparse.issparse(X):
        return as_table(X, name).to_frame()
    if isinstance(X, pd.DataFrame):
        _require_rows_and_names(X, name)
        return X
    return _frame_of_array(X, _as_array(X, name))


def _require_finite(table: Table, name: str) -> None:
    if found := first_marked(table, lambda values: (values > _LARGEST) | (values < -_LARGEST)):
        column, row = found
        raise InputError(
            f"{name} has an infinite or enormous value in column {column!r}, row {row} "
            "(counting from 0). Correct it or drop the row."
        )


def _checked(X: TableLike, name: str, dtype: type | None) -> Matrix:
    try:
        return check_array(
            X, dtype=dtype, accept_sparse="csr", ensure_all_finite=False, input_name=name
        )
    except ValueError as error:
        raise InputError(f"{name} is not a table of rows and columns. {error}") from None


def _from_array(X: TableLike, name: str) -> Table:
    array = _as_array(X, name)
    if array.dtype.kind not in NUMERIC:
        return _from_frame(_frame_of_array(X, array), name)
    return _of_numbers(np.ascontiguousarray(array, dtype=np.float64), array.dtype)


def _of_numbers(numbers: Matrix, given_as: np.dtype) -> Table:
    columns = default_names(numbers.shape[1])
    narrow = narrow_type(given_as)
    return Table(
        columns, numbers, {}, False, _dtypes=dict.fromkeys(columns, narrow) if narrow else {}
    )


def _narrow_types(columns: Iterable[str], dtypes: Iterable[object]) -> dict[str, str]:
    pairs = zip(columns, map(narrow_type, dtypes), strict=True)
    return {column: narrow for column, narrow in pairs if narrow}


def _as_array(X: TableLike, name: str) -> np.ndarray:
    if np.ma.isMaskedArray(X):
        X = np.ma.filled(X.astype(float if X.dtype.kind in "fb" else object), np.nan)
    plain = type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in NUMERIC
    return X if plain else _checked(X, name, None)


def _frame_of_array(X: TableLike, array: np.ndarray) -> pd.DataFrame:
    """The array that was made of X, with a type for each column."""
    if isinstance(X, list | tuple) and array.dtype.kind not in _TIMES:
        # numpy gave all cells one type, which rounds long integers or spells a gap as "nan".
        given = np.array(X, dtype=object)
        if array.dtype.kind in NUMERIC:
            return pd.DataFrame(given, dtype=object)
        array = np.where(pd.isna(given), given, array.astype(object))
    if array.dtype.kind in NUMERIC + _TIMES:
        return pd.DataFrame(array)
    return pd.DataFrame(dict(enumerate(map(parsed, array.astype(object).T))))


def has_names(X: TableLike) -> bool:
    """Whether rows that have been through `as_pandas` came with column names."""
    if isinstance(X, Table):
        return X._named
    return isinstance(X, pd.DataFrame) and any(
        isinstance(column, str) for column in X.columns.tolist()
    )


def labels_of(X: TableLike) -> tuple[str, ...]:
    """The labels of a frame's columns as text, if they are not text themselves and all differ."""
    if isinstance(X, Table):
        return X._labels
    if not isinstance(X, pd.DataFrame) or has_names(X) or not X.columns.is_unique:
        return ()
    return tuple(map(category_name, X.columns))


def by_label(
    X: TableLike, columns: tuple[str, ...], labels: tuple[str, ...], name: str
) -> TableLike:
    """A frame with the training columns in their order, where labels on either side are not text.

    `labels` are those of the training frame. Other rows come back as they are.
    """
    if not isinstance(X, pd.DataFrame) or not (labels or labels_of(X)):
        return X
    own = labels_of(X) or tuple(X.columns)
    wanted = labels or columns
    if set(own) >= set(wanted):
        found = X.set_axis(own, axis=1)[list(wanted)]
        return found.set_axis(range(len(wanted)), axis=1) if labels else found
    # Columns that are numbered from 0 are an array's, and go by position.
    if labels and not (_are_positions(labels) or _are_positions(own)):
        raise _lacking(labels, own, name)
    if not has_names(X) and not X.columns.is_monotonic_increasing:
        raise InputError(
            f"{name} has the column labels {listing(own)}, which are out of order and unlike those "
            f"of the training data. To take its columns by position, pass {name}.to_numpy()."
        )
    return X


def _are_positions(labels: Sequence[str]) -> bool:
    return all(label == str(position) for position, label in enumerate(labels))


def _require_rows_and_names(frame: pd.DataFrame, name: str) -> None:
    """The frame must have cells, and either no names or a name of its own for each column."""
    if 0 in frame.shape:
        raise InputError(f"{name} is empty: it has shape {frame.shape}.")
    if not has_names(frame):
        return
    if not all(isinstance(column, str) for column in frame.columns.tolist()):
        raise InputError(
            f"{name} mixes text and other column names. Use {name}.rename(columns=str)."
        )
    if not frame.columns.is_unique:
        repeated = frame.columns[frame.columns.duplicated()]
        raise InputError(f"{name} repeats the column name(s) {listing(repeated)}. Rename them.")


def _from_frame(frame: pd.DataFrame, name: str) -> Table:
    _require_rows_and_names(frame, name)
    named = has_names(frame)
    columns = tuple(frame.columns) if named else default_names(frame.shape[1])
    types = frame.dtypes.tolist()
    layout = Table(
        columns, None, {}, named, _labels=labels_of(frame), _dtypes=_narrow_types(columns, types)
    )
    if all(isinstance(dtype, np.dtype) and dtype.kind in NUMERIC for dtype in types):
        return replace(layout, _numbers=np.ascontiguousarray(frame.to_numpy(np.float64)))
    numbers, texts, orders, clocks = [], {}, {}, {}
    for column, (_, values) in zip(columns, frame.items(), strict=True):
        if clock := time_type_of(values):
            clocks[column] = clock
            numbers.append(as_days(values, clock, column, name))
        elif holds_categories(values, column, name):
            texts[column] = as_categorical(values)
            if order := order_for(texts[column].categories, [declared_order(values)]):
                orders[column] = order
        else:
            numbers.append(as_floats(values, column, name))
    matrix = _side_by_side(numbers, len(frame))
    return replace(layout, _numbers=matrix, _texts=texts, _orders=orders, _clocks=clocks)


def _side_by_side(columns: list[np.ndarray], rows: int) -> np.ndarray:
    return np.column_stack(columns) if columns else np.empty((rows, 0))
