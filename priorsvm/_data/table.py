"""Raw rows with named columns: one form for arrays, data frames and sparse matrices."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeAlias, overload

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from priorsvm._data.checks import suggestion
from priorsvm._data.columns import as_categorical
from priorsvm._data.orders import Order, order_for
from priorsvm._data.times import TimeType, as_days, as_times
from priorsvm._parallel import batch_slices
from priorsvm.exceptions import InputError

# Neither has a common type that a checker could use, so the names carry the meaning.
Matrix: TypeAlias = Any  # a float64 array or CSR array
TableLike: TypeAlias = Any  # a Table, array, list of rows, sparse matrix or data frame

RowIndex = slice | np.ndarray | list[int]  # an array holds positions or a mask

_CACHED_NUMBERS = 2**15  # 256 kB of floats, which stay in the processor's cache between passes
_GOLDEN_RATIO = (5**0.5 - 1) / 2  # its multiples spread evenly, and follow no period of the rows
NUMERIC = "fiub"  # numpy's kinds of floats, signed and unsigned integers, and booleans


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
    _clocks: dict[str, TimeType] = field(
        default_factory=dict
    )  # of the columns whose numbers are days
    _carried: tuple[str, ...] = ()  # the last columns, which rules see but no model learns from
    _labels: tuple[str, ...] = ()  # of a frame's columns, if those were not text, such as years
    _dtypes: dict[str, str] = field(default_factory=dict)  # of columns that came as narrower floats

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
            if name in self._clocks and values.dtype.kind not in NUMERIC:
                values = as_days(pd.Series(values), self._clocks[name], name, "assign")
            if name in texts:
                texts[name] = as_categorical(pd.Series(values), texts[name].categories)
            elif sparse.issparse(numbers):
                numbers = _with_sparse_column(numbers, self._position(name), values)
            else:
                numbers[:, self._position(name)] = values
        filled = self._filled
        if filled is not None:
            filled = _masked(filled, np.array([name not in columns for name in self.columns]))
        dtypes = {name: dtype for name, dtype in self._dtypes.items() if name not in columns}
        return replace(self, _numbers=numbers, _texts=texts, _filled=filled, _dtypes=dtypes)

    def to_frame(self) -> pd.DataFrame:
        """The rows as a dense data frame."""
        frame = pd.DataFrame(dense(self._numbers), columns=list(self._positions))
        if self._dtypes:
            frame = frame.astype(self._dtypes)
        for name, clock in self._clocks.items():
            frame[name] = as_times(self[name], clock)
        texts = dict(self._texts)
        for name, values in self._texts.items():
            if name in self._orders and (
                order := order_for(values.categories, [self._orders[name]])
            ):
                texts[name] = values.set_categories(pd.Index(order, dtype=object), ordered=True)
        return pd.concat([frame, pd.DataFrame(texts)], axis=1)[list(self.columns)]

    def _as_typed(self, name: str) -> np.ndarray:
        """The column in the precision that it came in, to which numpy rounds a rule's constants."""
        return self[name].astype(self._dtypes[name]) if name in self._dtypes else self[name]

    def is_missing(self, name: str) -> np.ndarray:
        """Whether each row came without a value in this column, be it filled in since or not."""
        gaps = self._texts[name].codes < 0 if name in self._texts else np.isnan(self[name])
        if self._filled is not None:
            gaps |= _column_of(self._filled, self.columns.index(name))
        return gaps

    def _with_gaps(self, name: str) -> np.ndarray:
        """The column as it came, with NaN in each gap."""
        return np.where(self.is_missing(name), np.nan, self[name])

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

    @property
    def features(self) -> Table:
        """The table without its carried columns."""
        return select_columns(self, self.columns[: -len(self._carried)]) if self._carried else self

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
    return batch_slices(len(matrix), _CACHED_NUMBERS // (matrix.shape[1] + 1))


def take_rows(matrix: Matrix, rows: RowIndex) -> Matrix:
    if isinstance(matrix, np.ndarray) and isinstance(rows, np.ndarray) and rows.dtype.kind == "i":
        return matrix.take(rows, axis=0)  # several times faster than indexing, for narrow rows
    return matrix[rows]


def systematic_sample(weight: np.ndarray, count: int) -> np.ndarray:
    """The positions of a sample of the rows, each drawn in proportion to its weight."""
    ranks = np.sort(np.modf(np.arange(1, count + 1) * _GOLDEN_RATIO)[0])
    return np.searchsorted(np.cumsum(weight / weight.sum()), ranks)


def stack_rows(matrices: Sequence[Matrix]) -> Matrix:
    """The matrices one below the other; sparse if any of them is."""
    if len(matrices) == 1:
        return matrices[0]
    if any(sparse.issparse(matrix) for matrix in matrices):
        return sparse.vstack([sparse.csr_array(matrix) for matrix in matrices], format="csr")
    return np.vstack(matrices)


def concat_tables(tables: Sequence[Table]) -> Table:
    """Tables with the same columns, one below the other."""
    texts = {
        name: as_categorical(pd.Series(np.concatenate([table[name] for table in tables])))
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
    dtypes = {
        name: dtype
        for name, dtype in tables[0]._dtypes.items()
        if all(table._dtypes.get(name) == dtype for table in tables)
    }
    return replace(
        tables[0], _numbers=numbers, _texts=texts, _filled=filled, _orders=orders, _dtypes=dtypes
    )


def as_given(table: Table) -> TableLike:
    """The rows in the form that the caller used, for the caller's own functions."""
    if table._named or table._texts or table._clocks:
        return table.to_frame()
    return table._numbers


def select_columns(table: Table, columns: tuple[str, ...]) -> Table:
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
        _carried=tuple(name for name in columns if name in table._carried),
        _labels=(),
        _dtypes={name: table._dtypes[name] for name in columns if name in table._dtypes},
    )


def carrying(features: Table, carried: Table) -> Table:
    """The features, followed by further columns of the same rows."""
    filled = None
    if features._filled is not None:
        filled = np.hstack([dense(features._filled), carried._filled_cells])
    return Table(
        features.columns + carried.columns,
        np.hstack([dense(features._numbers), carried._numbers]),
        features._texts | carried._texts,
        features._named,
        filled,
        features._orders | carried._orders,
        features._clocks | carried._clocks,
        carried.columns,
        _dtypes=features._dtypes | carried._dtypes,
    )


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
