"""Raw rows with named columns: one form for arrays, data frames and sparse matrices.

A table's private members are for `_data` alone. Other packages use the functions here.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, TypeAlias, overload

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from priorsvm._data.categories import Order, as_categorical, orders_for
from priorsvm._data.checks import listing, suggestion
from priorsvm._data.columns import TimeType, as_days, as_times
from priorsvm._data.matrices import (
    Extremes,
    Matrix,
    RowIndex,
    column_extremes,
    dense,
    stack_rows,
    take_column,
    take_rows,
)
from priorsvm.exceptions import InputError

TableLike: TypeAlias = Any  # a Table, array, list of rows, sparse matrix or data frame

NUMERIC = "fiub"  # numpy's kinds of floats, signed and unsigned integers, and booleans
_MAX_COLUMNS_SEARCHED = 200  # for more missing values to mention; sparse data can have millions


@dataclass(frozen=True)
class TableSchema:
    """What is known of a table's columns besides their names and values."""

    named: bool = True  # whether the names are the caller's, and not x0, x1, …
    orders: dict[str, Order] = field(default_factory=dict)  # of the ordered categorical columns
    time_types: dict[str, TimeType] = field(default_factory=dict)  # of the columns that hold days
    narrow_dtypes: dict[str, str] = field(default_factory=dict)  # of float32 and float16 columns
    column_labels: tuple[str, ...] = ()  # of a frame, if they were not text, such as years
    ignored: tuple[str, ...] = ()  # the last columns, which costs may read but no model learns from


@dataclass(frozen=True, eq=False)
class Table:
    """Rows in the caller's own units, as a scheme sees them.

    `X["age"]` is a column as an array, `X[mask]` or `X[indices]` is a table of those rows, and
    `len(X)` counts the rows. A table is never changed in place. A datetime column is an array of
    days since 1970-01-01, and a duration is in days too. Estimators make tables; users do not.

    Attributes
    ----------
    columns : tuple of str
        The names of the columns. Those of an array are x0, x1, …
    schema : TableSchema
        The orders of categories, the time zones, and which columns are ignored.
    """

    columns: tuple[str, ...]
    _numbers: Matrix  # the numeric columns, in their order; NaN where missing
    _categoricals: dict[str, pd.Categorical]  # the other columns
    schema: TableSchema
    _imputed: Matrix | None = None  # for each of `columns`, true where a value has been imputed

    def __len__(self) -> int:
        return self._numbers.shape[0]

    @overload
    def __getitem__(self, key: str) -> np.ndarray: ...

    @overload
    def __getitem__(self, key: RowIndex) -> Table: ...

    def __getitem__(self, key: str | RowIndex) -> np.ndarray | Table:
        if not isinstance(key, str):
            categoricals = {name: values[key] for name, values in self._categoricals.items()}
            imputed = None if self._imputed is None else take_rows(self._imputed, key)
            numbers = take_rows(self._numbers, key)
            return Table(self.columns, numbers, categoricals, self.schema, imputed)
        if key in self._categoricals:
            return np.asarray(self._categoricals[key], dtype=object)
        return take_column(self._numbers, self._position(key))

    @property
    def numeric_columns(self) -> list[str]:
        """The names of the columns of numbers, datetimes and durations."""
        return list(self._positions)

    @cached_property
    def categories(self) -> dict[str, pd.Index]:
        """The categories of each categorical column, whether these rows have them or not."""
        return {name: values.categories for name, values in self._categoricals.items()}

    @property
    def features(self) -> Table:
        """The table without its ignored columns."""
        n_ignored = len(self.schema.ignored)
        return select_columns(self, self.columns[:-n_ignored]) if n_ignored else self

    @property
    def is_sparse(self) -> bool:
        """Whether the rows came as a sparse matrix."""
        return sparse.issparse(self._numbers)

    def is_missing(self, name: str) -> np.ndarray:
        """Find the rows that came without a value in a column, even if one has been imputed.

        Parameters
        ----------
        name : str
            The column.

        Returns
        -------
        ndarray of bool, shape (n_samples,)
            True where the value was missing.
        """
        if name in self._categoricals:
            missing = self._categoricals[name].codes < 0
        else:
            missing = np.isnan(self[name])
        if self._imputed is not None:
            missing |= take_column(self._imputed, self.columns.index(name))
        return missing

    def assign(self, /, **columns: ArrayLike) -> Table:
        """Return a copy in which the named columns have new values.

        Parameters
        ----------
        **columns : scalar or array-like of shape (n_samples,)
            The new values of existing columns.

        Returns
        -------
        Table
            The copy. The new values do not count as imputed.
        """
        numbers = self._numbers.copy()
        categoricals = dict(self._categoricals)
        schema = self.schema
        for name, given in columns.items():
            values = np.broadcast_to(given, len(self))
            if name in schema.time_types and values.dtype.kind not in NUMERIC:
                values = as_days(pd.Series(values), schema.time_types[name], name, "assign")
            if name in categoricals:
                categoricals[name] = as_categorical(pd.Series(values), self.categories[name])
            elif self.is_sparse:
                at, column = self._position(name), sparse.csr_array(values[:, None])
                numbers = sparse.hstack([numbers[:, :at], column, numbers[:, at + 1 :]], "csr")
            else:
                numbers[:, self._position(name)] = values
        imputed = self._imputed
        if imputed is not None:
            imputed = _masked(imputed, np.array([name not in columns for name in self.columns]))
        if schema.narrow_dtypes:
            kept = {name: own for name, own in schema.narrow_dtypes.items() if name not in columns}
            schema = replace(schema, narrow_dtypes=kept)
        return Table(self.columns, numbers, categoricals, schema, imputed)

    def to_frame(self) -> pd.DataFrame:
        """Convert the rows to a dense data frame.

        Returns
        -------
        DataFrame
            The rows, with datetime, duration and categorical dtypes restored.
        """
        schema = self.schema
        frame = pd.DataFrame(dense(self._numbers), columns=self.numeric_columns)
        if schema.narrow_dtypes:
            frame = frame.astype(schema.narrow_dtypes)
        for name, time_type in schema.time_types.items():
            frame[name] = as_times(self[name], time_type)
        categoricals = dict(self._categoricals)
        ordered = {name: own for name, own in self.categories.items() if name in schema.orders}
        for name, order in orders_for(ordered, schema.orders).items():
            levels = pd.Index(order, dtype=object)
            categoricals[name] = categoricals[name].set_categories(levels, ordered=True)
        return pd.concat([frame, pd.DataFrame(categoricals)], axis=1)[list(self.columns)]

    @property
    def _imputed_mask(self) -> Matrix:
        """`_imputed`, as a matrix even if nothing has been imputed."""
        if self._imputed is not None:
            return self._imputed
        blank = sparse.csr_array if self.is_sparse else np.zeros
        return blank((len(self), len(self.columns)), dtype=bool)

    @cached_property
    def _positions(self) -> dict[str, int]:
        """Where each numeric column is in `_numbers`."""
        numeric = (name for name in self.columns if name not in self._categoricals)
        return {name: position for position, name in enumerate(numeric)}

    def _position(self, name: str) -> int:
        if name not in self._positions:
            raise InputError(f"There is no column {name!r}. {suggestion(name, self.columns)}")
        return self._positions[name]


def _masked(marks: Matrix, mask: np.ndarray) -> Matrix:
    """The marks where the mask is true. The mask's rows are repeated cyclically."""
    mask = np.atleast_2d(mask)
    if not sparse.issparse(marks):
        return marks & mask[np.arange(len(marks)) % len(mask)]
    entries = sparse.coo_array(marks, copy=True)
    entries.data &= mask[entries.row % len(mask), entries.col]
    return sparse.csr_array(entries)


def _in_column_order(table: Table, matrix: np.ndarray) -> np.ndarray:
    """From a matrix that has the numeric columns first, and then the categorical ones."""
    if not table._categoricals:
        return matrix
    positions = {name: at for at, name in enumerate([*table._positions, *table._categoricals])}
    return matrix.take([positions[name] for name in table.columns], axis=1)


def numeric_table(columns: tuple[str, ...], numbers: Matrix) -> Table:
    return Table(columns, numbers, {}, TableSchema())


def with_schema(table: Table, **changes: Any) -> Table:
    return replace(table, schema=replace(table.schema, **changes))


def numeric_matrix(table: Table) -> Matrix:
    """The numeric columns side by side. It is not a copy."""
    return table._numbers


def categorical_column(table: Table, name: str) -> pd.Categorical:
    return table._categoricals[name]


def in_given_precision(table: Table, name: str) -> np.ndarray:
    """The column in the dtype that it came in, to which numpy rounds a rule's constants."""
    dtype = table.schema.narrow_dtypes.get(name)
    return table[name].astype(dtype) if dtype else table[name]


def in_input_format(table: Table) -> TableLike:
    """The rows in the form that the caller used, for the caller's own functions."""
    if table.schema.named or table._categoricals or table.schema.time_types:
        return table.to_frame()
    return table._numbers


def extremes_of(table: Table, weight: np.ndarray) -> Extremes:
    """The minimum and maximum of each numeric column, over the rows that have weight."""
    numbers = table._numbers if weight.all() else take_rows(table._numbers, np.flatnonzero(weight))
    return column_extremes(numbers)


def select_columns(table: Table, columns: tuple[str, ...]) -> Table:
    """A dense table of only these columns."""

    def selected(by_column: Mapping[str, Any]) -> dict[str, Any]:
        return {name: by_column[name] for name in columns if name in by_column}

    positions = [table._positions[name] for name in columns if name not in table._categoricals]
    imputed = table._imputed
    if imputed is not None:
        imputed = dense(imputed[:, [table.columns.index(name) for name in columns]])
    old = table.schema
    schema = TableSchema(
        old.named,
        selected(old.orders),
        selected(old.time_types),
        selected(old.narrow_dtypes),
        ignored=tuple(name for name in columns if name in old.ignored),
    )
    numbers = dense(table._numbers[:, positions])
    return Table(columns, numbers, selected(table._categoricals), schema, imputed)


def with_ignored_columns(features: Table, ignored: Table) -> Table:
    """The features, followed by the ignored columns of the same rows."""
    imputed = None
    if features._imputed is not None:
        imputed = np.hstack([dense(features._imputed), ignored._imputed_mask])
    left, right = features.schema, ignored.schema
    schema = TableSchema(
        left.named,
        left.orders | right.orders,
        left.time_types | right.time_types,
        left.narrow_dtypes | right.narrow_dtypes,
        ignored=ignored.columns,
    )
    numbers = np.hstack([dense(features._numbers), ignored._numbers])
    categoricals = features._categoricals | ignored._categoricals
    return Table(features.columns + ignored.columns, numbers, categoricals, schema, imputed)


def concat_tables(tables: Sequence[Table]) -> Table:
    """Tables with the same columns, one below the other."""
    first = tables[0]
    categoricals = {
        name: as_categorical(pd.Series(np.concatenate([table[name] for table in tables])))
        for name in first._categoricals
    }
    imputed = None
    if any(table._imputed is not None for table in tables):
        imputed = stack_rows([table._imputed_mask for table in tables])
    categories = {name: values.categories for name, values in categoricals.items()}
    orders = orders_for(categories, *(table.schema.orders for table in tables))
    dtypes = {
        name: dtype
        for name, dtype in first.schema.narrow_dtypes.items()
        if all(table.schema.narrow_dtypes.get(name) == dtype for table in tables)
    }
    schema = replace(first.schema, orders=orders, narrow_dtypes=dtypes)
    numbers = stack_rows([table._numbers for table in tables])
    return Table(first.columns, numbers, categoricals, schema, imputed)


def mix_tables(table: Table, other: Table, takes_other: np.ndarray) -> Table:
    """The table with some cells taken from the same rows of another.

    `takes_other` has a column for each numeric and then each categorical column. Its rows are
    repeated cyclically.
    """
    pattern = np.arange(len(table)) % len(takes_other)
    n_numeric = table._numbers.shape[1]
    if table.is_sparse:
        change = sparse.coo_array(other._numbers - table._numbers)
        change.data *= takes_other[pattern[change.row], change.col]
        numbers = sparse.csr_array(table._numbers + change)
    else:
        numbers = np.where(takes_other[pattern, :n_numeric], other._numbers, table._numbers)
    categoricals = {name: values.copy() for name, values in table._categoricals.items()}
    for column, name in enumerate(categoricals, start=n_numeric):
        taken = takes_other[pattern, column]
        categoricals[name][taken] = other._categoricals[name][taken]
    imputed = None
    if table._imputed is not None or other._imputed is not None:
        taken = _in_column_order(table, takes_other)
        imputed = _masked(table._imputed_mask, ~taken) + _masked(other._imputed_mask, taken)
    return Table(table.columns, numbers, categoricals, table.schema, imputed)


def take_cells(table: Table, sources: np.ndarray) -> Table:
    """Rows whose cell (i, j) comes from row sources[i, j] of a dense table."""
    is_numeric = np.array([name in table._positions for name in table.columns])
    numbers = np.take_along_axis(table._numbers, sources[:, is_numeric], axis=0)
    categoricals = {
        name: values[sources[:, table.columns.index(name)]]
        for name, values in table._categoricals.items()
    }
    imputed = np.take_along_axis(table._imputed_mask, sources, axis=0)
    return Table(table.columns, numbers, categoricals, table.schema, imputed)


def assign_keeping_missing(table: Table, name: str, value: ArrayLike) -> Table:
    """As `Table.assign`, but the rows that came without a value still count as missing."""
    return replace(table.assign(**{name: value}), _imputed=table._imputed)


def has_imputed_values(table: Table) -> bool:
    return table._imputed is not None


def without_imputed_values(table: Table) -> Table:
    """The inverse of `fill_missing`."""
    if table._imputed is None:
        return table
    marked = np.flatnonzero(table._imputed.sum(axis=0))
    names = [table.columns[position] for position in marked]
    return table.assign(**{n: np.where(table.is_missing(n), np.nan, table[n]) for n in names})


def find_first(table: Table, test: Callable[[np.ndarray], np.ndarray]) -> tuple[str, int] | None:
    """The column and row of the first number for which an elementwise test holds."""
    numbers = table._numbers
    marked = test(numbers.data if table.is_sparse else numbers)
    if not marked.any():
        return None
    first = int(np.argmax(marked))
    if table.is_sparse:
        row = int(np.searchsorted(numbers.indptr, first, "right")) - 1
        position = numbers.indices[first]
    else:
        row, position = divmod(first, numbers.shape[1])
    return table.numeric_columns[position], row


def first_missing(table: Table) -> tuple[str, int] | None:
    """The column and row of a missing value that has not been imputed, if there is any."""
    if found := find_first(table, np.isnan):
        return found
    for column, values in table._categoricals.items():
        if (values.codes < 0).any():
            return column, int(np.argmin(values.codes))
    return None


def missing_columns(table: Table, names: tuple[str, ...]) -> list[str]:
    """Those of the named columns that have a missing value that has not been imputed."""
    return [name for name in names if name in table.columns and pd.isna(table[name]).any()]


def require_complete(table: Table, name: str = "X") -> None:
    """Refuse missing values among the features, and say where they are."""
    table = table.features
    found = first_missing(table)
    if not found:
        return
    column, row = found
    where = f"column {column!r}, row {row} (counting from 0)"
    incomplete = missing_columns(table, table.columns[:_MAX_COLUMNS_SEARCHED])
    if others := [other for other in incomplete if other != column]:
        where += f", and others in {listing(others)}"
    raise InputError(
        f"{name} has a missing value (NaN) in {where}. Fill them in, drop the rows, or fit with "
        'missing="impute".'
    )


def fill_missing(table: Table, means: np.ndarray, modes: Mapping[str, str]) -> Table:
    """The table with these values imputed. It records which cells were missing."""
    numbers, imputed = table._numbers, table._imputed
    if first_missing(table):
        if table.is_sparse:
            numbers = numbers.copy()
            is_nan = np.isnan(numbers.data)
            missing = sparse.csr_array((is_nan, numbers.indices, numbers.indptr), numbers.shape)
            numbers.data[is_nan] = means[numbers.indices[is_nan]]
        else:
            is_nan = np.isnan(numbers)
            others = (values.codes < 0 for values in table._categoricals.values())
            missing = _in_column_order(table, np.column_stack([is_nan, *others]))
            numbers = np.where(is_nan, means, numbers)
        imputed = table._imputed_mask + missing
    categoricals = {}
    for name, values in table._categoricals.items():
        if modes[name] not in values.categories:
            values = values.set_categories(sorted({*values.categories, modes[name]}))
        categoricals[name] = values.fillna(modes[name]) if (values.codes < 0).any() else values
    return Table(table.columns, numbers, categoricals, table.schema, imputed)


def table_to_fields(table: Table) -> dict[str, Any]:
    """The table as a model file stores it. The keys, with the schema's, are part of the format."""
    values = {"numbers": table._numbers, "categoricals": table._categoricals}
    return {"columns": table.columns, **values, "imputed": table._imputed, **vars(table.schema)}


def table_from_fields(stored: Mapping[str, Any]) -> Table:
    """The inverse of `table_to_fields`. It raises ValueError if the fields are inconsistent."""
    schema = TableSchema(*(stored[each.name] for each in fields(TableSchema)))
    values = stored["numbers"], stored["categoricals"]
    table = Table(stored["columns"], *values, schema, stored["imputed"])
    columns, mask = table._categoricals.values(), table._imputed_mask
    names = [*schema.orders.values(), *table.categories.values()]
    if not (
        set(schema.narrow_dtypes.values()) <= {"float16", "float32"}
        and all(isinstance(order, tuple) for order in schema.orders.values())
        and all(isinstance(name, str) for own in names for name in own)
        and all(len(own) == len(table) for own in columns)
        and (mask.shape, mask.dtype) == ((len(table), len(table.columns)), bool)
    ):
        raise ValueError("its parts do not fit together")
    return table
