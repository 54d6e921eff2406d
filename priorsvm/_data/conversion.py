"""Convert the caller's arrays, data frames and sparse matrices to a `Table`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_array

from priorsvm._data.categories import (
    BOOLEANS_TO_DIGITS,
    as_categorical,
    category_name,
    declared_order,
    orders_for,
)
from priorsvm._data.checks import listing, missing_columns_message
from priorsvm._data.columns import TimeType, as_days, as_pandas, holds_categories, time_type_of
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

Converters = Mapping[str, Callable[[pd.Series], pd.Categorical]]  # for each categorical column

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
        return _from_frame(X, name)
    if sparse.issparse(X):
        numbers = sparse.csr_array(_checked(X, name, np.float64), copy=True)
        numbers.sum_duplicates()
        numbers.eliminate_zeros()
        narrow = _narrow_dtype(X.dtype)
    else:
        array = _as_array(X, name)
        if array.dtype.kind not in NUMERIC:
            return _from_frame(_frame_of_array(X, array), name)
        numbers, narrow = np.ascontiguousarray(array, dtype=np.float64), _narrow_dtype(array.dtype)
    columns = default_names(numbers.shape[1])
    schema = TableSchema(False, narrow_dtypes=dict.fromkeys(columns, narrow) if narrow else {})
    return _check_finite(Table(columns, numbers, {}, schema), name)


def _from_frame(frame: pd.DataFrame, name: str) -> Table:
    named = has_names(frame)
    columns = tuple(frame.columns.tolist()) if named else default_names(frame.shape[1])
    dtypes = frame.dtypes.tolist()
    if all(isinstance(dtype, np.dtype) and dtype.kind in NUMERIC for dtype in dtypes):
        numbers = np.ascontiguousarray(as_frame(frame, name).to_numpy(np.float64))
        pairs = zip(columns, map(_narrow_dtype, dtypes), strict=True)
        schema = TableSchema(named, narrow_dtypes={column: own for column, own in pairs if own})
        table = _check_finite(Table(columns, numbers, {}, schema), name)
    else:
        table = read_columns(frame, columns, {}, {}, named, name, infer_others=True)
    return table if named else with_schema(table, column_labels=column_labels_of(frame))


def as_table_like(
    X: TableLike,
    columns: tuple[str, ...],
    converters: Converters,
    time_types: dict[str, TimeType],
    named: bool,
    name: str = "X",
) -> Table:
    """Read rows that must have known columns: by name if both sides have names, else by position.

    X has been through `as_pandas`. See `read_columns` for the columns' types.
    """
    if named and has_names(X):
        X = select_by_name(X, columns, name)
    types = columns, converters.keys(), time_types
    if isinstance(X, Table) and (X.columns, X.categories.keys(), X.schema.time_types) == types:
        # A frame in between would take far longer, and round the days.
        own = {key: converters[key](pd.Series(values)) for key, values in X._categoricals.items()}
        orders = orders_for({key: own[key].categories for key in own}, X.schema.orders)
        schema = TableSchema(named, orders, time_types, X.schema.narrow_dtypes)
        return _check_finite(replace(X, _categoricals=own, schema=schema), name)
    if not (converters or time_types):
        table = _from_frame(X, name) if isinstance(X, pd.DataFrame) else as_table(X, name)
        require_width(len(table.columns), columns, name)
        if not (table._categoricals or table.schema.time_types):
            return _renamed(table, columns, named)
    return read_columns(X, columns, converters, time_types, named, name)


def read_columns(
    X: TableLike,
    columns: tuple[str, ...],
    converters: Converters,
    time_types: Mapping[str, TimeType],
    named: bool,
    name: str,
    infer_others: bool = False,
) -> Table:
    """Convert X column by column, and give the columns these names.

    Those in `converters` are categorical, and those in `time_types` hold datetimes or durations.
    The others must be numeric, unless their types are to be inferred.
    """
    # Categories are named from the values as they came, since floats would round long integers.
    frame = as_frame(X, name)
    require_width(frame.shape[1], columns, name)
    numbers, categoricals, declared = [], {}, {}
    schema = TableSchema(named)
    for column, (_, values) in zip(columns, frame.items(), strict=True):
        is_inferred = infer_others and column not in converters
        if time_type := time_types.get(column) or time_type_of(values):
            if is_inferred or column in time_types:
                schema.time_types[column] = time_type
                numbers.append(as_days(values, time_type, column, name))
                continue
            if values.notna().any():
                raise InputError(
                    f"Column {column!r} of {name} holds dates or durations, but in training it did "
                    "not. Give it in the same form both times."
                )
            values = pd.Series(np.full(len(values), np.nan))
        is_text = holds_categories(values, column, name)
        if column in converters or (is_inferred and is_text):
            categoricals[column] = converters.get(column, as_categorical)(values)
            declared[column] = declared_order(values)
        else:
            numbers.append(_as_floats(values, is_text, column, name))
            if narrow := _narrow_dtype(values.dtype):
                schema.narrow_dtypes[column] = narrow
    matrix = np.column_stack(numbers) if numbers else np.empty((len(frame), 0))
    table = Table(
        columns, matrix, categoricals, schema, X._imputed if isinstance(X, Table) else None
    )
    schema.orders.update(orders_for(table.categories, declared))
    return _check_finite(table, name)


def _as_floats(values: pd.Series, is_text: bool, column: str, name: str) -> np.ndarray:
    """A column of numbers, with NaN for missing values. New rows may give them as text."""
    if is_text:
        values = pd.Series([BOOLEANS_TO_DIGITS.get(cell, cell) for cell in values], dtype=object)
        if (is_stray := pd.to_numeric(values, errors="coerce").isna() & values.notna()).any():
            row = is_stray.idxmax()
            raise InputError(
                f"Column {column!r} held numbers in training, but {name} has {values[row]!r} in "
                f"row {row} (counting from 0). Correct that value."
            )
    elif isinstance(values.dtype, np.dtype) and values.dtype.kind != "O":
        return values.to_numpy(np.float64)
    try:
        return values.to_numpy(np.float64, na_value=np.nan)
    except OverflowError:
        raise InputError(
            f"{name} has an enormous value in column {column!r}. Correct it, or give the column a "
            "categorical type."
        ) from None


def _narrow_dtype(dtype: object) -> str | None:
    """numpy's name for a type of floats that has less than double precision."""
    own = getattr(dtype, "numpy_dtype", getattr(dtype, "subtype", dtype))
    return own.name if isinstance(own, np.dtype) and own.kind == "f" and own.itemsize < 8 else None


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


def select_by_name(
    X: Table | pd.DataFrame, columns: tuple[str, ...], name: str
) -> Table | pd.DataFrame:
    """These columns of X, in this order."""
    if tuple(X.columns if isinstance(X, Table) else X.columns.tolist()) == columns:
        return X
    present = pd.Index(X.columns) if isinstance(X, Table) else X.columns
    if not all(column in present for column in columns):
        raise InputError(missing_columns_message(name, columns, present))
    return select_columns(X, columns) if isinstance(X, Table) else X[list(columns)]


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
    if not isinstance(X, pd.DataFrame):
        return _frame_of_array(X, _as_array(X, name))
    if 0 in X.shape:
        raise InputError(f"{name} is empty: it has shape {X.shape}.")
    are_names = {isinstance(column, str) for column in X.columns.tolist()}
    if len(are_names) > 1:
        raise InputError(
            f"{name} mixes text and other column names. Use {name}.rename(columns=str)."
        )
    if any(are_names) and not X.columns.is_unique:
        repeated = X.columns[X.columns.duplicated()]
        raise InputError(f"{name} repeats the column name(s) {listing(repeated)}. Rename them.")
    return X


def _check_finite(table: Table, name: str) -> Table:
    if found := find_first(table, lambda values: (values > _LARGEST) | (values < -_LARGEST)):
        column, row = found
        raise InputError(
            f"{name} has an infinite or enormous value in column {column!r}, row {row} "
            "(counting from 0). Correct it or drop the row."
        )
    return table


def _checked(X: TableLike, name: str, dtype: type | None) -> Matrix:
    try:
        return check_array(
            X, dtype=dtype, accept_sparse="csr", ensure_all_finite=False, input_name=name
        )
    except ValueError as error:
        raise InputError(f"{name} is not a table of rows and columns. {error}") from None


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
    return pd.DataFrame(dict(enumerate(map(_infer_numbers, array.astype(object).T))))


def _infer_numbers(cells: np.ndarray) -> pd.Series:
    """Numbers if all cells parse as such, since a mixed array stores its numbers as text."""
    present = pd.notna(cells)
    values = np.where(present, cells, np.array(None))
    if pd.notna(pd.to_numeric([str(cell) for cell in cells[present]], errors="coerce")).all():
        # An integer keeps all its digits, since it may turn out to be a category.
        values[present] = [
            int(cell) if str(cell).removeprefix("-").isdecimal() else float(cell)
            for cell in cells[present]
        ]
    return pd.Series(values, dtype=object)


def has_names(X: TableLike) -> bool:
    """Whether rows that have been through `as_pandas` came with column names."""
    if isinstance(X, Table):
        return X.schema.named
    return isinstance(X, pd.DataFrame) and any(isinstance(each, str) for each in X.columns.tolist())


def column_labels_of(X: TableLike) -> tuple[str, ...]:
    """The labels of a frame's columns as text, if they are not text themselves and all differ."""
    if isinstance(X, Table):
        return X.schema.column_labels
    if not isinstance(X, pd.DataFrame) or has_names(X) or not X.columns.is_unique:
        return ()
    return tuple(map(category_name, X.columns))


def select_by_label(
    X: TableLike, columns: tuple[str, ...], labels: tuple[str, ...], name: str
) -> TableLike:
    """A frame with the training columns in their order, where labels on either side are not text.

    `labels` are those of the training frame. Other rows come back as they are.
    """
    own = column_labels_of(X)
    if not isinstance(X, pd.DataFrame) or not (labels or own):
        return X
    own = own or tuple(X.columns)
    wanted = labels or columns
    if set(own) >= set(wanted):
        found = X.set_axis(own, axis=1)[list(wanted)]
        return found.set_axis(range(len(wanted)), axis=1) if labels else found
    # Columns that are numbered from 0 are an array's, and go by position.
    if labels and not (_are_positions(labels) or _are_positions(own)):
        raise InputError(missing_columns_message(name, labels, own))
    if not has_names(X) and not X.columns.is_monotonic_increasing:
        raise InputError(
            f"{name} has the column labels {listing(own)}, which are out of order and unlike those "
            f"of the training data. To take its columns by position, pass {name}.to_numpy()."
        )
    return X


def _are_positions(labels: Sequence[str]) -> bool:
    return all(label == str(position) for position, label in enumerate(labels))
