"""Convert the caller's arrays, data frames and sparse matrices to a `Table`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_array

from priorsvm._data.categories import (
    as_categorical,
    category_name,
    declared_order,
    match_categories,
    match_spellings,
    order_for,
)
from priorsvm._data.checks import listing
from priorsvm._data.columns import (
    TimeType,
    as_days,
    as_floats,
    as_pandas,
    holds_categories,
    infer_numbers,
    narrow_dtype,
    text_as_floats,
    time_type_of,
)
from priorsvm._data.matrices import Matrix
from priorsvm._data.table import (
    NUMERIC,
    Table,
    TableLike,
    TableSchema,
    find_first,
    select_columns,
    with_schema,
)
from priorsvm.exceptions import InputError

_LARGEST = 1e150  # squares of larger values overflow, which silently makes a variance infinite
_TIMES = "mM"  # numpy's kinds of durations and datetimes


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
    time_types: dict[str, TimeType],
    named: bool,
    name: str = "X",
    match: Callable[[pd.Series, Sequence[str]], pd.Categorical] = match_categories,
) -> Table:
    """Read rows that must have known columns: by name if both sides have names, else by position.

    X has been through `as_pandas`.
    `categories` has an entry for each categorical column, to which `match` relates its values.
    `time_types` has one for each column of datetimes or durations.
    """
    if named and has_names(X):
        X = _by_name(X, columns, name)
    is_in_days = isinstance(X, Table) and (X.columns, X.schema.time_types) == (columns, time_types)
    if time_types and is_in_days:  # the days would be rounded on the way through a frame
        plain = with_schema(X, time_types={})
        table = conform(plain, columns, categories, {}, named, name, match)
        return with_schema(table, time_types=time_types)
    if not (categories or time_types):
        table = as_table(X, name)
        require_width(len(table.columns), columns, name)
        if not (table._categoricals or table.schema.time_types):
            return _renamed(table, columns, named)

    # Categories are named from the values as they came, since floats would round long integers.
    frame = as_frame(X, name)
    require_width(frame.shape[1], columns, name)
    numbers, categoricals = [], {}
    schema = TableSchema(named, time_types=time_types)
    for column, (_, values) in zip(columns, frame.items(), strict=True):
        if column in time_types:
            numbers.append(as_days(values, time_types[column], column, name))
            continue
        values = _without_times(values, column, name)
        came_as_text = holds_categories(values, column, name)
        if column in categories:
            categoricals[column] = match(values, categories[column])
            if order := order_for(categoricals[column].categories, [declared_order(values)]):
                schema.orders[column] = order
        elif came_as_text:
            numbers.append(text_as_floats(values, column, name))
        else:
            numbers.append(as_floats(values, column, name))
            schema.narrow_dtypes.update(_narrow_dtypes([column], [values.dtype]))
    imputed = X._imputed if isinstance(X, Table) else None
    table = Table(columns, _side_by_side(numbers, len(frame)), categoricals, schema, imputed)
    _require_finite(table, name)
    return table


def with_known_spellings(table: Table, categories: Mapping[str, Sequence[str]]) -> Table:
    """The table after `match_spellings` in each of these columns."""
    if not categories:
        return table
    own = table._categoricals
    matched = {name: match_spellings(own[name], known) for name, known in categories.items()}
    return replace(table, _categoricals=own | matched)


def _renamed(table: Table, columns: tuple[str, ...], named: bool) -> Table:
    """A numeric table under other column names."""
    if table.schema.named == named and table.columns == columns:
        return table
    dtypes = table.schema.narrow_dtypes
    if dtypes:
        pairs = zip(columns, table.columns, strict=True)
        dtypes = {new: dtypes[old] for new, old in pairs if old in dtypes}
    schema = replace(table.schema, named=named, narrow_dtypes=dtypes)
    return replace(table, columns=columns, schema=schema)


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
        raise _missing_columns_error(columns, present, name)
    return select_columns(X, columns) if isinstance(X, Table) else X[list(columns)]


def _missing_columns_error(columns: Sequence[str], present: Sequence[str], name: str) -> InputError:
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
    if found := find_first(table, lambda values: (values > _LARGEST) | (values < -_LARGEST)):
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
    narrow = narrow_dtype(given_as)
    dtypes = dict.fromkeys(columns, narrow) if narrow else {}
    return Table(columns, numbers, {}, TableSchema(named=False, narrow_dtypes=dtypes))


def _narrow_dtypes(columns: Iterable[str], dtypes: Iterable[object]) -> dict[str, str]:
    pairs = zip(columns, map(narrow_dtype, dtypes), strict=True)
    return {column: narrow for column, narrow in pairs if narrow}


def _as_array(X: TableLike, name: str) -> np.ndarray:
    if np.ma.isMaskedArray(X):
        X = np.ma.filled(X.astype(float if X.dtype.kind in "fb" else object), np.nan)
    plain = type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in NUMERIC
    return X if plain else _checked(X, name, None)


def _frame_of_array(X: TableLike, array: np.ndarray) -> pd.DataFrame:
    """The array that was made of X, with a type for each column."""
    if isinstance(X, list | tuple) and array.dtype.kind not in _TIMES:
        # numpy gave all cells one type, which rounds long integers or turns NaN into "nan".
        given = np.array(X, dtype=object)
        if array.dtype.kind in NUMERIC:
            return pd.DataFrame(given, dtype=object)
        array = np.where(pd.isna(given), given, array.astype(object))
    if array.dtype.kind in NUMERIC + _TIMES:
        return pd.DataFrame(array)
    return pd.DataFrame(dict(enumerate(map(infer_numbers, array.astype(object).T))))


def has_names(X: TableLike) -> bool:
    """Whether rows that have been through `as_pandas` came with column names."""
    if isinstance(X, Table):
        return X.schema.named
    return isinstance(X, pd.DataFrame) and any(isinstance(each, str) for each in X.columns.tolist())


def labels_of(X: TableLike) -> tuple[str, ...]:
    """The labels of a frame's columns as text, if they are not text themselves and all differ."""
    if isinstance(X, Table):
        return X.schema.labels
    if not isinstance(X, pd.DataFrame) or has_names(X) or not X.columns.is_unique:
        return ()
    return tuple(map(category_name, X.columns))


def by_label(
    X: TableLike, columns: tuple[str, ...], labels: tuple[str, ...], name: str
) -> TableLike:
    """A frame with the training columns in their order, where labels on either side are not text.

    `labels` are those of the training frame. Other rows come back as they are.
    """
    own = labels_of(X)
    if not isinstance(X, pd.DataFrame) or not (labels or own):
        return X
    own = own or tuple(X.columns)
    wanted = labels or columns
    if set(own) >= set(wanted):
        found = X.set_axis(own, axis=1)[list(wanted)]
        return found.set_axis(range(len(wanted)), axis=1) if labels else found
    # Columns that are numbered from 0 are an array's, and go by position.
    if labels and not (_are_positions(labels) or _are_positions(own)):
        raise _missing_columns_error(labels, own, name)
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
    columns = tuple(frame.columns.tolist()) if named else default_names(frame.shape[1])
    dtypes = frame.dtypes.tolist()
    labels = () if named else labels_of(frame)
    schema = TableSchema(named, narrow_dtypes=_narrow_dtypes(columns, dtypes), labels=labels)
    if all(isinstance(dtype, np.dtype) and dtype.kind in NUMERIC for dtype in dtypes):
        return Table(columns, np.ascontiguousarray(frame.to_numpy(np.float64)), {}, schema)
    numbers, categoricals = [], {}
    for column, (_, values) in zip(columns, frame.items(), strict=True):
        if time_type := time_type_of(values):
            schema.time_types[column] = time_type
            numbers.append(as_days(values, time_type, column, name))
        elif holds_categories(values, column, name):
            categoricals[column] = as_categorical(values)
            if order := order_for(categoricals[column].categories, [declared_order(values)]):
                schema.orders[column] = order
        else:
            numbers.append(as_floats(values, column, name))
    return Table(columns, _side_by_side(numbers, len(frame)), categoricals, schema)


def _side_by_side(columns: list[np.ndarray], n_samples: int) -> np.ndarray:
    return np.column_stack(columns) if columns else np.empty((n_samples, 0))
