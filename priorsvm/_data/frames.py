"""Other libraries' data frames and series, as those of pandas."""

import re
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import pyarrow as pa
from narwhals.exceptions import DuplicateError

from priorsvm.exceptions import InputError

_ROW_NUMBERS = re.compile(r"__index_level_\d+__")  # where Arrow keeps an unnamed pandas index
_TOO_WIDE_FOR_NUMPY = (nw.Int128, nw.UInt128)


def is_dask(X: object) -> bool:
    return hasattr(type(X), "__dask_graph__")


def has_categorical_dtype(values: pd.Series) -> bool:
    """Whether the column's type declares categories, in pandas' own way or in Arrow's."""
    if isinstance(values.dtype, pd.ArrowDtype):
        return pa.types.is_dictionary(values.dtype.pyarrow_dtype)
    return isinstance(values.dtype, pd.CategoricalDtype)


def as_pandas(given: Any, name: str = "X") -> Any:
    """The pandas equivalent of any data frame or series. Whatever else is returned as it is."""
    if given is None or isinstance(given, np.ndarray):
        return given
    if isinstance(given, pd.DataFrame | pd.Series):
        return _without_string_views(given)
    if is_dask(given):
        return as_pandas(given.compute(), name)
    try:
        wrapped = nw.from_native(_chunked(given), pass_through=True, allow_series=True)
    except DuplicateError as error:
        raise InputError(f"{name} repeats a column name. Rename it. {error}") from None
    if isinstance(wrapped, nw.LazyFrame):
        # A query need not give its rows in the same order twice, so they might not match y.
        raise InputError(f"{name} is a lazy frame. Collect its rows first, as with .collect().")
    if isinstance(wrapped, nw.DataFrame):
        names = [column for column in wrapped.columns if not _ROW_NUMBERS.fullmatch(str(column))]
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


def _chunked(given: Any) -> Any:
    """narwhals reads Arrow's tables and columns, but not the pieces that they are made of."""
    if isinstance(given, pa.RecordBatch):
        return pa.Table.from_batches([given])
    if isinstance(given, pa.Array):
        return pa.chunked_array([given])
    return given


def _series(column: nw.Series[Any]) -> pd.Series:
    # Integers with gaps would become floats, which cannot tell long codes apart.
    if column.dtype.is_integer() and (column.null_count() or column.dtype in _TOO_WIDE_FOR_NUMPY):
        return pd.Series(column.to_list(), dtype=object)
    if isinstance(column.dtype, nw.Enum):
        levels = pd.CategoricalDtype(column.dtype.categories, ordered=True)
        return _series(column.cast(nw.String)).astype(levels)
    # By way of a frame: a lone Arrow column of categories gets one of them in place of each null.
    return column.to_frame().to_pandas().iloc[:, 0].reset_index(drop=True)
