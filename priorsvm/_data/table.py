"""Raw rows with named columns: one form for arrays, data frames and sparse matrices."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, TypeAlias, overload

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils import check_array

from priorsvm._data.checks import listing, suggestion
from priorsvm._data.columns import (
    Spelling,
    as_floats,
    as_text,
    exact_spelling,
    holds_text,
    parsed,
    text_as_floats,
)
from priorsvm._data.frames import as_pandas
from priorsvm._data.orders import Order, declared_order, order_for
from priorsvm._data.times import Clock, as_days, as_times, clock_of
from priorsvm._runtime.threads import spans
from priorsvm.exceptions import InputError

# Neither has a common type that a checker could use, so the names carry the meaning.
Matrix: TypeAlias = Any  # a float64 array or CSR array
TableLike: TypeAlias = Any  # a Table, array, list of rows, sparse matrix or data frame

RowIndex = slice | np.ndarray | list[int]  # an array holds positions or a mask

_CACHED_NUMBERS = 2**15  # 256 kB of floats, which stay in the processor's cache between passes
_LARGEST = 1e150  # squares of larger values overflow, which makes a variance infinite unnoticed
_NUMERIC = "fiub"  # numpy's kinds of floats, signed and unsigned integers, and booleans
_TIMES = "mM"  # and its kinds of durations and dates


@dataclass(frozen=True, eq=False)
class Table:
    """Rows in the caller's own units, as a scheme sees them.

    `X["age"]` is a column as an array, `X[mask]` or `X[indices]` is a table of those rows,
    `len(X)` counts the rows and `X.columns` names the columns. A table is never changed in place.
    A column of dates is an array of days since 1970-01-01, and one of durations is in days too.
    """

    columns: tuple[str, ...]
    _numbers: Matrix  # the numeric columns, in their order; NaN where missing
    _texts: dict[str, pd.Categorical]  # the other columns
    _named: bool  # whether the names are the caller's, and not x0, x1, …
    _filled: Matrix | None = None  # for each of `columns`, true where a gap has been filled
    _orders: dict[str, Order] = field(default_factory=dict)  # of the text columns that have one
    _clocks: dict[str, Clock] = field(default_factory=dict)  # of the columns whose numbers are days

    def __len__(self) -> int:
        return self._numbers.shape[0]

    @overload
    def __getitem__(self, key: str) -> np.ndarray: ...

    @overload
    def __getitem__(self, key: RowIndex) -> Table: ...

    def __getitem__(self, key: str | RowIndex) -> np.ndarray | Table:
        if not isinstance(key, str):
            texts = {name: values[key] for name, values in self._texts.items()}
            numbers = take_rows(self._numbers, key)
            filled = None if self._filled is None else take_rows(self._filled, key)
            return replace(self, _numbers=numbers, _texts=texts, _filled=filled)
        if key in self._texts:
            return np.asarray(self._texts[key], dtype=object)
        return _column_of(self._numbers, self._position(key))

    def assign(self, /, **columns: ArrayLike) -> Table:
        """A copy in which the named columns have new values."""
        numbers = self._numbers.copy()
        texts = dict(self._texts)
        for name, given in columns.items():
            values = np.broadcast_to(given, len(self))
            if name in self._clocks and values.dtype.kind not in _NUMERIC:
                values = as_days(pd.Series(values), self._clocks[name], name, "assign")
            if name in texts:
                texts[name] = as_text(pd.Series(values), texts[name].categories)
            elif sparse.issparse(numbers):
                numbers = _with_sparse_column(numbers, self._position(name), values)
            else:
                numbers[:, self._position(name)] = values
        filled = self._filled
        if filled is not None:
            filled = _masked(filled, np.array([name not in columns for name in self.columns]))
        return replace(self, _numbers=numbers, _texts=texts, _filled=filled)

    def to_frame(self) -> pd.DataFrame:
        """The rows as a dense data frame."""
        frame = pd.DataFrame(dense(self._numbers), columns=list(self._positions))
        for name, clock in self._clocks.items():
            frame[name] = as_times(self[name], clock)
        texts = dict(self._texts)
        for name, values in self._texts.items():
            if name in self._orders and (
                order := order_for(values.categories, [self._orders[name]])
            ):
                texts[name] = values.set_categories(pd.Index(order, dtype=object), ordered=True)
        return pd.concat([frame, pd.DataFrame(texts)], axis=1)[list(self.columns)]

    def _gaps_in(self, name: str) -> np.ndarray:
        """Whether each row came without a value in this column, be it filled in since or not."""
        gaps = self._texts[name].codes < 0 if name in self._texts else np.isnan(self[name])
        if self._filled is not None:
            gaps |= _column_of(self._filled, self.columns.index(name))
        return gaps

    def _with_gaps(self, name: str) -> np.ndarray:
        """The column as it came, with NaN in each gap."""
        return np.where(self._gaps_in(name), np.nan, self[name])

    @property
    def _filled_cells(self) -> Matrix:
        """`_filled`, as a matrix even if nothing has been filled."""
        if self._filled is not None:
            return self._filled
        blank = sparse.csr_array if sparse.issparse(self._numbers) else np.zeros
        return blank((len(self), len(self.columns)), dtype=bool)

    def _blended(self, other: Table, takes_other: np.ndarray) -> Table:
        """The rows with some cells from the other table's.

        `takes_other` has a column for each numeric and then each text column. Its rows are used in
        turn, over and over.
        """
        pattern = np.arange(len(self)) % len(takes_other)
        width = self._numbers.shape[1]
        if sparse.issparse(self._numbers):
            change = sparse.coo_array(other._numbers - self._numbers)
            change.data *= takes_other[pattern[change.row], change.col]
            numbers = sparse.csr_array(self._numbers + change)
        else:
            numbers = np.where(takes_other[pattern, :width], other._numbers, self._numbers)
        texts = {name: values.copy() for name, values in self._texts.items()}
        for column, name in enumerate(texts, start=width):
            taken = takes_other[pattern, column]
            texts[name][taken] = other._texts[name][taken]
        filled = None
        if self._filled is not None or other._filled is not None:
            places = pd.Index([*self._positions, *texts]).get_indexer(self.columns)
            taken = takes_other[:, places]
            filled = _masked(self._filled_cells, ~taken) + _masked(other._filled_cells, taken)
        return replace(self, _numbers=numbers, _texts=texts, _filled=filled)

    @cached_property
    def _positions(self) -> dict[str, int]:
        """Where each numeric column is in `_numbers`."""
        numeric = (name for name in self.columns if name not in self._texts)
        return {name: position for position, name in enumerate(numeric)}

    def _position(self, name: str) -> int:
        if name not in self._positions:
            raise InputError(f"There is no column {name!r}. {suggestion(name, self.columns)}")
        return self._positions[name]


def _column_of(matrix: Matrix, position: int) -> np.ndarray:
    if sparse.issparse(matrix):
        return matrix[:, [position]].toarray().ravel()
    return matrix[:, position].copy()


def _masked(marks: Matrix, mask: np.ndarray) -> Matrix:
    """The marks that the mask lets through. Its rows are used in turn, over and over."""
    mask = np.atleast_2d(mask)
    if not sparse.issparse(marks):
        return marks & mask[np.arange(len(marks)) % len(mask)]
    entries = sparse.coo_array(marks, copy=True)
    entries.data &= mask[entries.row % len(mask), entries.col]
    return sparse.csr_array(entries)


def _with_sparse_column(matrix: Matrix, position: int, values: np.ndarray) -> Matrix:
    column = sparse.csr_array(values[:, None])
    return sparse.hstack([matrix[:, :position], column, matrix[:, position + 1 :]], format="csr")


def dense(matrix: Matrix) -> np.ndarray:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def cached_spans(matrix: np.ndarray) -> list[slice]:
    """Stretches of rows that are small enough for several passes over each to be cheap."""
    return spans(len(matrix), _CACHED_NUMBERS // (matrix.shape[1] + 1))


def take_rows(matrix: Matrix, rows: RowIndex) -> Matrix:
    if isinstance(matrix, np.ndarray) and isinstance(rows, np.ndarray) and rows.dtype.kind == "i":
        return matrix.take(rows, axis=0)  # several times faster than indexing, for narrow rows
    return matrix[rows]


def stack_rows(matrices: Sequence[Matrix]) -> Matrix:
    """The matrices one below the other; sparse if any of them is."""
    if len(matrices) == 1:
        return matrices[0]
    if any(sparse.issparse(matrix) for matrix in matrices):
        return sparse.vstack([sparse.csr_array(matrix) for matrix in matrices], format="csr")
    return np.vstack(matrices)


def join_tables(tables: Sequence[Table]) -> Table:
    """Tables with the same columns, one below the other."""
    texts = {
        name: as_text(pd.Series(np.concatenate([table[name] for table in tables])))
        for name in tables[0]._texts
    }
    numbers = stack_rows([table._numbers for table in tables])
    filled = None
    if any(table._filled is not None for table in tables):
        filled = stack_rows([table._filled_cells for table in tables])
    orders = {}
    for name, values in texts.items():
        if order := order_for(values.categories, (t._orders.get(name, ()) for t in tables)):
            orders[name] = order
    return replace(tables[0], _numbers=numbers, _texts=texts, _filled=filled, _orders=orders)


def as_given(table: Table) -> TableLike:
    """The rows in the form that the caller used, for the caller's own functions."""
    if table._named or table._texts or table._clocks:
        return table.to_frame()
    return table._numbers


@lru_cache(maxsize=8)
def _default_names(count: int) -> tuple[str, ...]:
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
        table = Table(_default_names(numbers.shape[1]), numbers, {}, False)
    else:
        table = _from_array(X, name)
    _require_finite(table, name)
    return table


def conform(
    X: TableLike,
    columns: tuple[str, ...],
    categories: Mapping[str, Sequence[str]],
    clocks: dict[str, Clock],
    named: bool,
    name: str = "X",
    spelling: Spelling = exact_spelling,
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
        _require_width(len(table.columns), columns, name)
        if not (table._texts or table._clocks):
            return replace(table, columns=columns, _named=named)

    # Categories are spelt from the values as they came, of which floats would lose some.
    frame = as_frame(X, name)
    _require_width(frame.shape[1], columns, name)
    filled = X._filled if isinstance(X, Table) else None
    numbers, texts, orders = [], {}, {}
    for column, (_, values) in zip(columns, frame.items(), strict=True):
        if column in clocks:
            numbers.append(as_days(values, clocks[column], column, name))
            continue
        values = _without_times(values, column, name)
        came_as_text = holds_text(values, column, name)
        if column in categories:
            texts[column] = as_text(values, categories[column], spelling)
            if order := order_for(texts[column].categories, [declared_order(values, spelling)]):
                orders[column] = order
        elif came_as_text:
            numbers.append(text_as_floats(values, column, name))
        else:
            numbers.append(as_floats(values, column, name))
    table = Table(columns, _side_by_side(numbers, len(frame)), texts, named, filled, orders, clocks)
    _require_finite(table, name)
    return table


def _without_times(values: pd.Series, column: str, name: str) -> pd.Series:
    """A column that held no dates or durations in training, and so may hold none now."""
    if not clock_of(values):
        return values
    if values.notna().any():
        raise InputError(
            f"Column {column!r} of {name} holds dates or durations, but in training it did not. "
            "Give it in the same form both times."
        )
    return pd.Series(np.full(len(values), np.nan))


def _by_name(X: Table | pd.DataFrame, columns: tuple[str, ...], name: str) -> Table | pd.DataFrame:
    """These columns of X, in this order."""
    if isinstance(X, Table) and X.columns == columns:
        return X
    present = pd.Index(X.columns) if isinstance(X, Table) else X.columns
    if absent := [column for column in columns if column not in present]:
        raise InputError(
            f"{name} lacks the column(s) {listing(absent)} of the training data. "
            f"It has {listing(present)}. Add or rename them."
        )
    return narrowed(X, columns) if isinstance(X, Table) else X[list(columns)]


def narrowed(table: Table, columns: tuple[str, ...]) -> Table:
    """A dense table of only these columns."""
    positions = [table._positions[name] for name in columns if name not in table._texts]
    numbers = dense(table._numbers[:, positions])
    texts = {name: table._texts[name] for name in columns if name in table._texts}
    filled = table._filled
    if filled is not None:
        filled = dense(filled[:, [table.columns.index(name) for name in columns]])
    orders = {name: order for name, order in table._orders.items() if name in texts}
    clocks = {name: clock for name, clock in table._clocks.items() if name in columns}
    return replace(
        table,
        columns=columns,
        _numbers=numbers,
        _texts=texts,
        _filled=filled,
        _orders=orders,
        _clocks=clocks,
    )


def _require_width(width: int, columns: tuple[str, ...], name: str) -> None:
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


def first_marked(table: Table, test: Callable[[np.ndarray], np.ndarray]) -> tuple[str, int] | None:
    """The column and row of the first number for which an array test holds."""
    numbers = table._numbers
    is_sparse = sparse.issparse(numbers)
    marked = test(numbers.data if is_sparse else numbers)
    if not marked.any():
        return None
    first = int(np.argmax(marked))
    if is_sparse:
        row = int(np.searchsorted(numbers.indptr, first, "right")) - 1
        position = numbers.indices[first]
    else:
        row, position = divmod(first, numbers.shape[1])
    return list(table._positions)[position], row


def empty_cells(table: Table) -> Matrix:
    """For each of the table's columns, true where a gap has yet to be filled."""
    numbers = table._numbers
    if sparse.issparse(numbers):
        entries = (np.isnan(numbers.data), numbers.indices, numbers.indptr)
        empty = sparse.csr_array(entries, shape=numbers.shape, copy=True)
        empty.eliminate_zeros()
        return empty
    if not table._texts:
        return np.isnan(numbers)
    is_text = np.array([name in table._texts for name in table.columns])
    empty = np.empty((len(table), len(is_text)), bool)
    empty[:, ~is_text] = np.isnan(numbers)
    empty[:, is_text] = np.column_stack([text.codes < 0 for text in table._texts.values()])
    return empty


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
    if array.dtype.kind not in _NUMERIC:
        return _from_frame(_frame_of_array(X, array), name)
    numbers = np.ascontiguousarray(array, dtype=np.float64)
    return Table(_default_names(array.shape[1]), numbers, {}, False)


def _as_array(X: TableLike, name: str) -> np.ndarray:
    if np.ma.isMaskedArray(X):
        X = np.ma.filled(X.astype(float if X.dtype.kind in "fb" else object), np.nan)
    plain = type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in _NUMERIC
    return X if plain else _checked(X, name, None)


def _frame_of_array(X: TableLike, array: np.ndarray) -> pd.DataFrame:
    """The array that was made of X, with a type for each column."""
    if isinstance(X, list | tuple) and array.dtype.kind not in _TIMES:
        # numpy gave all cells one type, which rounds long integers or spells a gap as "nan".
        given = np.array(X, dtype=object)
        if array.dtype.kind in _NUMERIC:
            return pd.DataFrame(given, dtype=object)
        array = np.where(pd.isna(given), given, array.astype(object))
    if array.dtype.kind in _NUMERIC + _TIMES:
        return pd.DataFrame(array)
    return pd.DataFrame(dict(enumerate(map(parsed, array.astype(object).T))))


def has_names(X: TableLike) -> bool:
    """Whether rows that have been through `as_pandas` came with column names."""
    if isinstance(X, Table):
        return X._named
    return isinstance(X, pd.DataFrame) and any(isinstance(column, str) for column in X.columns)


def _require_rows_and_names(frame: pd.DataFrame, name: str) -> None:
    """The frame must have cells, and either no names or a name of its own for each column."""
    if 0 in frame.shape:
        raise InputError(f"{name} is empty: it has shape {frame.shape}.")
    if not has_names(frame):
        return
    if not all(isinstance(column, str) for column in frame.columns):
        raise InputError(
            f"{name} mixes text and other column names. Use {name}.rename(columns=str)."
        )
    if not frame.columns.is_unique:
        repeated = frame.columns[frame.columns.duplicated()]
        raise InputError(f"{name} repeats the column name(s) {listing(repeated)}. Rename them.")


def _from_frame(frame: pd.DataFrame, name: str) -> Table:
    _require_rows_and_names(frame, name)
    named = has_names(frame)
    columns = tuple(frame.columns) if named else _default_names(frame.shape[1])
    if all(isinstance(dtype, np.dtype) and dtype.kind in _NUMERIC for dtype in frame.dtypes):
        return Table(columns, np.ascontiguousarray(frame.to_numpy(np.float64)), {}, named)
    numbers, texts, orders, clocks = [], {}, {}, {}
    for column, (_, values) in zip(columns, frame.items(), strict=True):
        if clock := clock_of(values):
            clocks[column] = clock
            numbers.append(as_days(values, clock, column, name))
        elif holds_text(values, column, name):
            texts[column] = as_text(values)
            if order := order_for(texts[column].categories, [declared_order(values)]):
                orders[column] = order
        else:
            numbers.append(as_floats(values, column, name))
    return Table(
        columns, _side_by_side(numbers, len(frame)), texts, named, _orders=orders, _clocks=clocks
    )


def _side_by_side(columns: list[np.ndarray], rows: int) -> np.ndarray:
    return np.column_stack(columns) if columns else np.empty((rows, 0))
